import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import losses, metrics

ALL = [losses.SAMLoss(), losses.GradientLoss(), losses.HybridLoss(), losses.ResidualMSELoss()]
# Two bands, one row and two pixels: the spectra are (3, 0) and (0, 4), against (1, 1) twice.
PRED, TARGET = torch.tensor([[[3.0, 0.0]], [[0.0, 4.0]]]), torch.ones(2, 1, 2)
EDGES = (math.hypot(3, 3) + 4 + 4 + 0) / 4  # the steps from each value; the target is flat


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.SAMLoss(), 0.25),
        (losses.GradientLoss(), EDGES),
        (losses.ResidualMSELoss(), (4 + 1 + 1 + 9) / 4),
        (losses.HybridLoss(), (2 + 1 + 1 + 3) / 4 + 0.5 * 0.25 + 0.1 * EDGES),
        (losses.HybridLoss(2, 3), (2 + 1 + 1 + 3) / 4 + 2 * 0.25 + 3 * EDGES),
    ],
)
def test_values_worked_out_by_hand(loss, expected):
    assert loss(PRED, TARGET).item() == pytest.approx(expected)
    assert loss(PRED.mT[None], TARGET.mT[None]).item() == pytest.approx(expected)


@pytest.mark.parametrize("loss", ALL)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["equal", "zeros", "zero pred", "zero target", "flat", "opposite", "faint"])
def test_values_and_gradients_are_finite(loss, dtype, kind):
    x = torch.rand(3, 2, 2, dtype=torch.float64)
    pred, target = {
        "equal": (x, x),
        "zeros": (0 * x, 0 * x),
        "zero pred": (0 * x, x),
        "zero target": (x, 0 * x),
        "flat": (0 * x + 0.5, 0 * x + 0.25),
        "opposite": (-x, x),
        "faint": (x.flip(0) * torch.finfo(dtype).tiny / 100, x),
    }[kind]
    pred = pred.to(dtype, copy=True).requires_grad_()
    value = loss(pred, target.to(dtype))
    value.backward()
    assert value.isfinite()
    assert pred.grad.isfinite().all()
    assert kind not in ("equal", "zeros") or value == 0


@pytest.mark.parametrize("loss", ALL)
def test_gradients_match_finite_differences(loss):
    pred, target = torch.rand(2, 2, 3, 3, 4, dtype=torch.float64)
    assert torch.autograd.gradcheck(loss, (pred.requires_grad_(), target.requires_grad_()))


@pytest.mark.parametrize("loss", ALL)
@given(st.integers(1, 5), st.integers(1, 5))
def test_a_mask_equals_a_crop_whatever_lies_under_it(loss, height, width):
    pred, target = torch.rand(2, 2, 3, 6, 6)
    mask = torch.zeros(2, 6, 6, dtype=torch.bool)
    mask[:, :height, :width] = True
    expected = loss(pred[..., :height, :width], target[..., :height, :width])
    spoilt = pred.where(mask[:, None], torch.nan).requires_grad_()
    torch.testing.assert_close(loss(spoilt, target, mask), expected)
    torch.testing.assert_close(loss(pred, target.where(mask[:, None], torch.nan)), expected)
    assert torch.autograd.grad(loss(spoilt, target, mask), spoilt)[0].isfinite().all()


@pytest.mark.parametrize("loss", ALL)
def test_nothing_valid_gives_zero_and_a_nan_prediction_gives_nan(loss):
    assert loss(PRED, TARGET, torch.zeros(1, 2, dtype=torch.bool)) == 0
    assert loss(PRED.where(PRED != 3, torch.nan), TARGET).isnan()
    with pytest.raises(ValueError, match="same shape"):
        loss(PRED, TARGET[:1])


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_sam_loss_is_the_metric_over_pi_at_any_size(size):
    pred, target = torch.randn(2, 5, 4, 4)
    pred[:, 0, 0] = target[:, 1, 1] = 0
    torch.testing.assert_close(losses.sam_loss(pred * size, target * size), metrics.sam(pred, target) / 180)
    torch.testing.assert_close(
        losses.gradient_loss(pred * size, target * size) / size, losses.gradient_loss(pred, target)
    )
