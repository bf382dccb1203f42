"""Every block, network and resizing function under `torch.func`, second derivatives and `torch.jit.trace`."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

from hsirestore import degrade, models
from tests.helpers import shaken
from tests.test_every_module import FLAT, NETWORKS

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:`torch.jit", "ignore:There is a perf"
)

RESIZING = {
    "bicubic_upsample": (partial(degrade.BicubicUpsample, 2), FLAT),
    "bicubic_downsample": (partial(degrade.BicubicDownsample, 2), FLAT),
    "resize": (partial(degrade.Resize, (5, 11)), FLAT),
    "downsample": (lambda: degrade.Downsample(2, psf=degrade.PSF.box()), FLAT),
}
EVERYTHING = NETWORKS | RESIZING
STEP = 1e-7


@pytest.fixture(params=list(EVERYTHING))
def case(request):
    build, shape = EVERYTHING[request.param]
    return shaken(build()).double(), torch.rand(shape, dtype=torch.float64)


def energy(function, x):
    return function(x).square().sum()


def gradient(module, x, **options):
    x = x if x.requires_grad else x.clone().requires_grad_()
    return torch.autograd.grad(energy(module, x), x, **options)[0]


def test_gradients_for_each_sample_equal_a_loop(case):
    module, x = case
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}

    def loss(weights, image):
        return energy(partial(torch.func.functional_call, module, weights), image[None])

    for_weights, for_images = torch.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(weights, x)
    for index, image in enumerate(x.requires_grad_()):
        expected = torch.autograd.grad(loss(weights, image), [image, *weights.values()])
        torch.testing.assert_close([for_images[index], *(each[index] for each in for_weights.values())], list(expected))


def test_an_ensemble_under_vmap_equals_its_members(case):
    module, x = case
    weights = {name: torch.stack([weight, 1.1 * weight]).detach() for name, weight in module.named_parameters()}
    member = partial(torch.func.functional_call, module)
    with torch.no_grad():
        found = torch.vmap(member)(weights, torch.stack([x, x.flip(-1)]))
        torch.testing.assert_close(found[0], module(x))
        torch.testing.assert_close(found[1], member({name: both[1] for name, both in weights.items()}, x.flip(-1)))


def test_forward_mode_equals_a_finite_difference(case):
    module, x = case
    push = torch.randn_like(x)
    expected = (module(x + STEP * push) - module(x - STEP * push)) / (2 * STEP)
    torch.testing.assert_close(torch.func.jvp(module, (x,), (push,))[1], expected, atol=1e-5, rtol=1e-4)
    with forward_ad.dual_level(), torch.no_grad():
        found = forward_ad.unpack_dual(module(forward_ad.make_dual(x, push))).tangent
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("is_trained", [False, True])
def test_second_derivatives_equal_a_finite_difference(case, is_trained):
    module, x = case
    module, push = module if is_trained else module.requires_grad_(False), torch.randn_like(x)
    expected = (gradient(module, x + STEP * push) - gradient(module, x - STEP * push)) / (2 * STEP)
    (found,) = torch.autograd.grad(gradient(module, x.requires_grad_(), create_graph=True), x, push)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_trace_runs_at_other_sizes(name):
    build, shape = NETWORKS[name]
    module = shaken(build()).eval()
    with torch.no_grad():
        traced = torch.jit.trace(module, torch.rand(1, *shape[1:-2], 16, 16), check_trace=False)
        for size in (33, 41), (7, 6):
            x = torch.rand(*shape[:-2], *size)
            torch.testing.assert_close(traced(x), module(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", RESIZING)
def test_traced_resizing_refuses_another_size_and_keeps_no_data_apart(name):
    module, x = RESIZING[name][0](), torch.rand(FLAT)
    traced = torch.jit.trace(module, x)
    x[..., :3, :] = torch.nan
    for _ in range(3):  # a trace is optimised after its first calls
        torch.testing.assert_close(traced(x), module(x), equal_nan=True)
    for size in (33, 41), (1, 9):
        with pytest.raises(RuntimeError, match="unflatten"):
            traced(torch.rand(2, 8, *size))


def test_checkpointing_under_a_transform():
    model, x = shaken(models.SpatialSpectralGroup(8, depth=1, checkpointing=True)), torch.rand(FLAT)
    torch.testing.assert_close(torch.func.grad(partial(energy, model))(x), gradient(model, x))


def test_no_data_stays_apart_under_vmap():
    x = torch.rand(2, 3, 12, 12)
    x[1, :, :5] = torch.nan
    smaller = partial(degrade.bicubic_downsample, scale=2)
    torch.testing.assert_close(torch.vmap(smaller)(x), smaller(x), equal_nan=True)
