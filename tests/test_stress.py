"""Awkward cubes through every function that takes one. Each gives the right answer or a clear error."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from hsirestore import degrade, denoise, inpaint, losses, metrics, plot, tiled, upscale

pytestmark = pytest.mark.filterwarnings("ignore::hsirestore.metrics.ScoreWarning")

# Each takes a cube and the value of white, and scales with both.
CUBE_FUNCTIONS = {
    "bicubic_downsample": lambda x, _: degrade.bicubic_downsample(x, 2),
    "bicubic_upsample": lambda x, _: degrade.bicubic_upsample(x, 2),
    "resize": lambda x, _: degrade.resize(x, (5, 3)),
    "gaussian_noise": lambda x, white: degrade.gaussian_noise(x, white / 10),
    "impulse_noise": lambda x, white: degrade.impulse_noise(x, data_range=white),
    "deadline_noise": lambda x, _: degrade.deadline_noise(x),
    "stripe_noise": lambda x, white: degrade.stripe_noise(x, data_range=white),
    "noise_case": lambda x, white: degrade.noise_case(x, 4, data_range=white),
    "tiled": lambda x, _: tiled(torch.nn.Identity(), x, tile=8, overlap=2),
    "denoise": lambda x, _: denoise(x),
    "inpaint": lambda x, _: inpaint(x),
    "upscale": lambda x, _: upscale(x, 2),
}
LOSSES = [losses.sam_loss, losses.gradient_loss, losses.hybrid_loss, losses.residual_mse_loss]
SCORES = [metrics.psnr, metrics.ssim, metrics.sam, partial(metrics.ergas, scale=1), metrics.cc, metrics.rmse]
SHAPES = [(1, 12, 12), (5, 1, 1), (1, 1, 1), (2000, 2, 2)]
DTYPES = ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float64"]
each_function = pytest.mark.parametrize("function", CUBE_FUNCTIONS.values(), ids=CUBE_FUNCTIONS)


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


@each_function
@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_shapes_give_finite_cubes(function, shape):
    result = function(torch.rand(shape), 1)
    assert len(result) == shape[0]
    assert result.isfinite().all()


@each_function
def test_every_real_dtype_gives_the_float_answer(function):
    cube = torch.randint(100, (3, 9, 9))
    expected = seeded(function, cube.float(), 100)
    for dtype in (getattr(torch, name) for name in DTYPES):
        result = seeded(function, cube.to(dtype), 100)
        assert result.dtype == (dtype if dtype.is_floating_point else torch.float32)
        torch.testing.assert_close(result.float(), expected, atol=0.05, rtol=0.01)


@each_function
@pytest.mark.parametrize("size", [2.0**-100, 2.0**100])
def test_tiny_and_huge_values_scale_the_result(function, size):
    cube = torch.rand(9, 9, 9)
    torch.testing.assert_close(seeded(function, cube * size, size) / size, seeded(function, cube, 1), atol=1e-4, rtol=0)


@each_function
def test_all_no_data_stays_so_and_infinity_is_never_spread_as_a_number(function):
    assert function(torch.full((9, 9, 9), torch.nan), 1).isnan().all()
    cube = torch.rand(9, 30, 30)
    cube[:, 4:] = torch.inf
    try:
        outcome = not function(cube, 1).isfinite().all()
    except ValueError as error:
        outcome = "inf" in str(error)
    assert outcome


@pytest.mark.parametrize(
    "call",
    list(CUBE_FUNCTIONS.values())
    + [lambda x, _, function=function: function(x, x) for function in [*LOSSES, *SCORES, metrics.evaluate, plot.report]]
    + [lambda x, _: degrade.poisson_noise(x), lambda x, _: plot.false_colour(x)],
)
def test_an_empty_batch_and_unreal_values_are_refused(call):
    with pytest.raises(ValueError, match="must not be empty"):
        call(torch.ones(0, 3, 12, 12), 1)
    for dtype in (torch.bool, torch.complex64):
        with pytest.raises(TypeError, match="real numbers"):
            call(torch.ones(3, 12, 12, dtype=dtype), 1)


@pytest.mark.parametrize("function", [*LOSSES, *SCORES, metrics.evaluate, plot.report])
def test_swapped_axes_in_one_cube_are_refused(function):
    cube = torch.rand(13, 12, 14)
    with pytest.raises(ValueError, match=r"same (shape|number of bands)"):
        function(cube.permute(1, 2, 0), cube)


@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_shapes_give_the_right_scores(shape):
    target = torch.rand(shape) * 0.8 + 0.1
    scores = dict(metrics.evaluate(target + 0.1, target, scale=1))
    assert (scores["psnr"], scores["rmse"]) == pytest.approx((20, 0.1), rel=1e-5)
    assert scores["cc"] == pytest.approx(1 if shape[1] > 1 else math.nan, nan_ok=True)
    assert math.isnan(scores["ssim"]) == (shape[1] < 11)
    assert [float(loss(target + 0.1, target)) for loss in LOSSES[1::2]] == pytest.approx([0, 0.01], abs=1e-6)
    assert np.isfinite(plot.false_colour(target)).all()
