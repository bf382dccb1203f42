import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from hsirestore import tiled


@given(st.integers(1, 40), st.integers(1, 40), st.integers(3, 20), st.integers(0, 12))
@example(37, 53, 16, 4)
def test_a_pointwise_model_gives_the_whole_images_result(height, width, tile, overlap):
    cube = torch.rand(2, 3, height, width)
    for model in (nn.Identity(), nn.Sequential(nn.Conv2d(3, 5, 1), nn.Upsample(scale_factor=3))):
        torch.testing.assert_close(tiled(model, cube, tile=tile, overlap=min(overlap, tile - 1)), model(cube))


def test_overlaps_are_blended_and_not_cut():
    ramp = torch.arange(28.0).expand(1, 4, 28)
    levels = tiled(lambda x: x.mean() + 0 * x, ramp, tile=16, overlap=4)[0, 0]
    assert (levels[0], levels[-1]) == pytest.approx((7.5, 19.5))
    assert (levels[11:17].diff() > 0).all()


def test_the_model_and_the_cube_are_left_as_they_were():
    model = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(3), nn.Dropout().eval()).double()
    cube = np.random.default_rng(0).normal(size=(9, 9, 3)).astype("f4")
    before = cube.copy()
    result = tiled(model, cube, tile=4, overlap=1, band_axis=-1)
    np.testing.assert_allclose(result, before.clip(0), atol=1e-4)
    np.testing.assert_array_equal(cube, before)
    assert (result.dtype, model[1].training, model[2].training, model[1].num_batches_tracked) == ("f4", True, False, 0)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="overlap must be from 0 to 3"):
        tiled(nn.Identity(), torch.rand(1, 9, 9), tile=4, overlap=4)
    with pytest.raises(ValueError, match="whole factor"):
        tiled(nn.Conv2d(1, 1, 3), torch.rand(1, 9, 9), tile=6, overlap=2)
