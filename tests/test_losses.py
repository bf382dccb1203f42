import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import losses, metrics
from tests.helpers import pair, real_cube

ANY_SIZE = [losses.SAMLoss(), losses.GradientLoss(), losses.HybridLoss(), losses.ResidualMSELoss()]
ANY_SIZE += [losses.ERGASLoss(4), losses.MRAELoss()]
ALL = [*ANY_SIZE, losses.SSIMLoss(window="uniform")]
EVERY = pytest.mark.parametrize("loss", [*ALL, lambda x, _, mask=None: losses.total_variation_loss(x, mask)])
# Two bands, one row and two pixels: the spectra are (3, 0) and (0, 4), against (1, 1) twice.
PRED, TARGET = torch.tensor([[[3.0, 0.0]], [[0.0, 4.0]]]), torch.ones(2, 1, 2)
EDGES = (math.hypot(3, 3) + 4 + 4 + 0) / 4  # the steps from each value; the target is flat


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.SAMLoss(), 0.25),
        (losses.GradientLoss(), EDGES),
        (losses.ResidualMSELoss(), (4 + 1 + 1 + 9) / 4),
        (losses.MRAELoss(), (2 + 1 + 1 + 3) / 4),
        (losses.ERGASLoss(4), 25 * math.sqrt((4 + 1 + 1 + 9) / 4)),
        (losses.HybridLoss(), (2 + 1 + 1 + 3) / 4 + 0.5 * 0.25 + 0.1 * EDGES),
        (losses.HybridLoss(2, 3), (2 + 1 + 1 + 3) / 4 + 2 * 0.25 + 3 * EDGES),
    ],
)
def test_values_worked_out_by_hand(loss, expected):
    assert loss(PRED, TARGET).item() == pytest.approx(expected)
    assert loss(PRED.mT[None], TARGET.mT[None]).item() == pytest.approx(expected)


@EVERY
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    "kind", ["equal", "zeros", "zero pred", "zero target", "flat", "opposite", "faint", "dark target"]
)
def test_values_and_gradients_are_finite(loss, dtype, kind):
    x = torch.rand(3, 7, 8, dtype=torch.float64)
    pred, target = {
        "equal": (x, x),
        "zeros": (0 * x, 0 * x),
        "zero pred": (0 * x, x),
        "zero target": (x, 0 * x),
        "flat": (0 * x + 0.5, 0 * x + 0.25),
        "opposite": (-x, x),
        "dark target": (x, x * 1e-7),
        "faint": (x.flip(0) * torch.finfo(dtype).tiny / 100, x),
    }[kind]
    pred = pred.to(dtype, copy=True).requires_grad_()
    value = loss(pred, target.to(dtype))
    value.backward()
    assert value.isfinite()
    assert pred.grad.isfinite().all()
    assert kind not in ("equal", "zeros") or loss not in ALL or value == 0


@EVERY
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("for_target", [False, True])
def test_two_derivatives_match_finite_differences(loss, masked, for_target):
    pred, target = 0.5 + torch.rand(2, 2, 2, 8, 9, dtype=torch.float64)
    mask = torch.arange(72).view(8, 9) > 0 if masked else None
    cubes = pred.requires_grad_(), target.requires_grad_(for_target)
    assert torch.autograd.gradcheck(lambda *x: loss(*x, mask), cubes, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda *x: loss(*x, mask), cubes, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("loss", [losses.HybridLoss(), losses.SAMLoss(), losses.SSIMLoss((-1, 3))])
@pytest.mark.parametrize("shape", [(1, 3, 13, 12), (5, 20, 64, 50), (1, 37, 130, 128), (2, 1, 130, 128)])
@pytest.mark.parametrize("kind", ["plain", "masked", "channels-last"])
def test_a_gradient_by_hand_is_that_of_autograd_and_keeps_three_cubes(loss, shape, kind):
    pred, target = pair(*shape)
    pred[0, :, 0, 0] = target[0, :, 1, 1] = 0
    mask = torch.rand(shape) > 0.001 if kind == "masked" else None
    pred = (pred.contiguous(memory_format=torch.channels_last) if kind == "channels-last" else pred).requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        value = loss(pred, target, mask)
    assert sum(x.numel() for x in saved if x.is_floating_point()) <= 3 * pred.numel()
    expected = loss(pred.double(), target.double().requires_grad_(), mask)
    found, gradient = (torch.autograd.grad(3 * x, pred)[0] for x in (value, expected))
    assert value.item() == pytest.approx(expected.item(), rel=1e-5)
    assert ((found - gradient).abs() > 1e-3 * gradient.abs().mean()).float().mean() < 1e-4  # where two slopes tie


@EVERY
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_under_vmap_and_torch_func(loss):
    pred, target = (x.double() for x in pair(3, 2, 8, 8))
    target[0, 0, 0, 0], masks = torch.nan, torch.arange(64).view(8, 8) > torch.arange(3).view(3, 1, 1)

    def one_by_one(function, *stacks):
        return torch.stack([function(*each) for each in zip(*stacks, strict=True)])

    def gradient(x, *rest):
        return torch.autograd.grad(loss(x := x.clone().requires_grad_(), *rest), x)[0]

    for cubes in ((pred, target), (pred, target, masks), (pred.float(), target.float())):
        torch.testing.assert_close(torch.vmap(loss)(*cubes), one_by_one(loss, *cubes))
        torch.testing.assert_close(torch.vmap(torch.func.grad(loss))(*cubes), one_by_one(gradient, *cubes))
        total = torch.vmap(loss)(leaf := cubes[0].clone().requires_grad_(), *cubes[1:]).sum()
        torch.testing.assert_close(torch.autograd.grad(total, leaf)[0], one_by_one(gradient, *cubes))
    torch.testing.assert_close(torch.vmap(loss, (0, None))(pred, target[1]), one_by_one(loss, pred, target[[1] * 3]))
    expected = torch.autograd.functional.hessian(lambda x: loss(x, target[1]), pred[1])
    torch.testing.assert_close(torch.func.hessian(loss)(pred[1], target[1]), expected)


@EVERY
def test_second_derivatives_are_finite_at_the_kinks(loss):
    x = torch.rand(3, 8, 8)
    for pred, target in ((x, x), (0 * x, x), (x, 0 * x), (0 * x + 0.5, 0 * x + 0.25)):
        pred = pred.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(pred, target), pred, create_graph=True)
        assert torch.autograd.grad((gradient.square() + 0 * pred).sum(), pred)[0].isfinite().all()


@pytest.mark.filterwarnings("ignore::hsirestore.metrics.ScoreWarning")
@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
@pytest.mark.parametrize("masked", [False, True])
def test_a_loss_agrees_with_the_score_of_its_name(size, masked):
    target = real_cube(step=20, side=40).unflatten(2, (2, 20)).movedim(2, 0) * size
    pred, mask = target + 0.05 * size * torch.randn_like(target), torch.rand(target.shape) > 0.004 * masked
    mask[0, 1], target[1, 2] = not masked, 0
    cubes, options = (pred[:, None], target[:, None]), {"mask": mask[:, None] if masked else None}
    for loss, score in (
        (losses.SSIMLoss(size), 1 - metrics.ssim(*cubes, data_range=size, **options)),
        (losses.SSIMLoss((-size, size)), 1 - metrics.ssim(*cubes, data_range=(-size, size), **options)),
        (losses.ERGASLoss(2), metrics.ergas(*cubes, scale=2, **options)),
        (losses.MRAELoss(), metrics.mrae(*cubes, **options)),
    ):
        assert loss(*cubes, **options).item() == pytest.approx(score.item(), rel=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("loss", ALL)
def test_a_teachers_output_as_the_target_and_a_trace(loss):
    pred, target = pair(2, 3, 8, 8)
    with torch.inference_mode():
        taught = target.clone()
    expected = torch.autograd.grad(loss(pred.requires_grad_(), target), pred)
    torch.testing.assert_close(torch.autograd.grad(loss(pred, taught), pred), expected)
    torch.testing.assert_close(
        torch.autograd.grad(torch.jit.trace(loss, pair(2, 3, 8, 8))(pred, target), pred), expected
    )


def test_total_variation_is_a_mean_along_each_axis():
    x = torch.rand(2, 3, 4, 5)
    bands, rows, columns = (x.diff(dim=axis).abs().mean() for axis in (1, 2, 3))
    torch.testing.assert_close(losses.TotalVariationLoss(2, 3)(x), 2 * (rows + columns) + 3 * bands)
    assert losses.total_variation_loss(torch.ones(1, 1, 1)) == 0
    with pytest.raises(TypeError, match="mask must be boolean"):
        losses.TotalVariationLoss()(x, x)


def test_the_ssim_loss_stays_bounded_far_beyond_its_range():
    target = 5000.0 * (torch.arange(40) > 20).expand(3, 40, 40)
    value = losses.ssim_loss((target + 0.01 * torch.randn(3, 40, 40)).requires_grad_(), target)
    assert -1 < value < 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.SSIMLoss(0), "data_range must be above 0"),
        (lambda: losses.SSIMLoss((1, -1)), "low < high"),
        (lambda: losses.ERGASLoss(0.25), "scale must be"),
        (lambda: losses.TotalVariationLoss(-1), "spatial_weight"),
        (lambda: losses.ssim_loss(PRED, TARGET), "11×11 pixels, got 1×2"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@EVERY
@given(st.integers(7, 11), st.integers(7, 11))
def test_a_mask_equals_a_crop_whatever_lies_under_it(loss, height, width):
    pred, target = torch.rand(2, 2, 3, 12, 12)
    mask = torch.zeros(2, 12, 12, dtype=torch.bool)
    mask[:, :height, :width] = True
    expected = loss(pred[..., :height, :width], target[..., :height, :width])
    spoilt = pred.where(mask[:, None], torch.nan).requires_grad_()
    torch.testing.assert_close(loss(spoilt, target, mask), expected)
    if loss in ALL:
        torch.testing.assert_close(loss(pred, target.where(mask[:, None], torch.nan)), expected)
    assert torch.autograd.grad(loss(spoilt, target, mask), spoilt)[0].isfinite().all()


@pytest.mark.parametrize("loss", ALL)
def test_nothing_valid_gives_zero_and_a_nan_prediction_gives_nan(loss):
    pred, target = pair(2, 8, 8)
    nothing = loss(pred.requires_grad_(), target, torch.zeros(8, 8, dtype=torch.bool))
    assert nothing == 0
    assert not torch.autograd.grad(nothing, pred)[0].any()
    assert loss(pred.where(pred != pred.max(), torch.nan), target).isnan()
    with pytest.raises(ValueError, match="same shape"):
        loss(pred, target[:1])


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_sam_loss_is_the_metric_over_pi_at_any_size(size):
    pred, target = torch.randn(2, 5, 4, 4)
    pred[:, 0, 0] = target[:, 1, 1] = 0
    torch.testing.assert_close(losses.sam_loss(pred * size, target * size), metrics.sam(pred, target) / 180)
    torch.testing.assert_close(
        losses.gradient_loss(pred * size, target * size) / size, losses.gradient_loss(pred, target)
    )
