import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from hsirestore import degrade
from hsirestore._core.resample import enlarge
from tests.helpers import DEVICES, external

sides = st.integers(1, 14)


def matrix(old, new, zoom):
    """imresize along one axis, as MATLAB's manual describes it."""
    result, width = np.zeros((new, old)), min(zoom, 1)
    mirrored = [*range(old), *reversed(range(old))]
    for row in range(new):
        centre = (row + 0.5) / zoom - 0.5
        for place in range(math.floor(centre - 2 / width), math.ceil(centre + 2 / width) + 1):
            x = abs(place - centre) * width
            weight = 1.5 * x**3 - 2.5 * x**2 + 1 if x <= 1 else -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2 if x < 2 else 0
            result[row, mirrored[place % (2 * old)]] += weight
    return result / result.sum(1, keepdims=True)


def test_real_matlab_outputs():
    pairs = np.load(external("data/imresize/matlab_pairs.npz"))
    names = [name.removesuffix("__in") for name in pairs if name.endswith("__in")]
    assert len(names) == 8
    for name in names:
        expected = pairs[f"{name}__out"]
        np.testing.assert_allclose(
            degrade.resize(pairs[f"{name}__in"][None], expected.shape, band_axis=0)[0], expected, atol=1e-11
        )


@pytest.mark.parametrize("device", DEVICES)
def test_the_borders_are_matlabs(device):
    halved = degrade.bicubic_downsample(torch.arange(8.0, device=device).expand(1, 2, 8), 2)
    assert halved.tolist() == [[[0.44921875, 2.48828125, 4.51171875, 6.55078125]]]


@given(sides, sides, sides, sides)
def test_resize_equals_a_plain_matrix_and_keeps_a_constant(height, width, tall, wide):
    cube = np.random.default_rng(0).random((2, height, width))
    expected = matrix(height, tall, tall / height) @ cube @ matrix(width, wide, wide / width).T
    np.testing.assert_allclose(degrade.resize(cube, (tall, wide), band_axis=0), expected, atol=1e-12)
    np.testing.assert_allclose(degrade.resize(cube * 0 + 7, (tall, wide), band_axis=0), 7)


@given(sides, st.sampled_from([1, 1.5, 2, 3, 8]))
def test_a_scale_rounds_the_size_up_and_keeps_its_own_spacing(side, scale):
    cube = np.random.default_rng(0).random((1, side, side))
    for function, zoom in ((degrade.bicubic_downsample, 1 / scale), (degrade.bicubic_upsample, scale)):
        axis = matrix(side, math.ceil(side * zoom - 1e-9), zoom)
        np.testing.assert_allclose(function(cube, scale, band_axis=0), axis @ cube @ axis.T, atol=1e-12)


def test_torch_agrees_away_from_the_borders():
    cube = torch.rand(2, 3, 64, 48)
    expected = F.interpolate(cube, scale_factor=0.25, mode="bicubic", antialias=True)
    torch.testing.assert_close(degrade.bicubic_downsample(cube, 4)[..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2])


def test_resizing_is_differentiable_and_compiles():
    cube = torch.rand(2, 5, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: degrade.resize(x, (3, 9)), cube)
    compiled = torch.compile(degrade.BicubicDownsample(2), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(cube), degrade.bicubic_downsample(cube, 2))


@pytest.mark.parametrize("zoom", [0.25, 4])
def test_no_data_neither_spreads_nor_enters_a_pixel(zoom):
    cube = torch.full((1, 16, 16), 5.0)
    cube[:, :, :8] = torch.nan
    side = int(16 * zoom)
    left, right = degrade.resize(cube, (side, side)).chunk(2, 2)
    assert left.isnan().all()
    torch.testing.assert_close(right, torch.full_like(right, 5))


def test_taps_from_inference_mode_or_of_fake_tensors_do_not_spoil_later_calls():
    cube = torch.rand(1, 2, 19, 23, requires_grad=True)
    with FakeTensorMode():
        assert enlarge(torch.empty(cube.shape), 3).shape == (1, 2, 57, 69)
    with torch.inference_mode():
        enlarge(cube, 3), degrade.bicubic_upsample(cube, 3)
    results = enlarge(cube, 3), degrade.bicubic_upsample(cube, 3)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), cube) for x in results))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_cuda_graph_of_an_enlargement_outlives_the_kept_taps():
    cube, graph = torch.rand(1, 2, 9, 9, device="cuda"), torch.cuda.CUDAGraph()
    expected = enlarge(cube, 2)
    with torch.cuda.graph(graph):
        found = enlarge(cube, 2)
    for side in range(1, 99):
        enlarge(cube.new_ones(1, 1, side, side), 2)
    graph.replay()
    assert found.equal(expected)
