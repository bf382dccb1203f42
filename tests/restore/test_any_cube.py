"""What `denoise` and `upscale` both promise."""

from functools import partial

import numpy as np
import pytest
import torch

from hsirestore import degrade, denoise, upscale
from hsirestore._core import method
from tests.helpers import DEVICES, psnr, real_cube

both = pytest.mark.parametrize(
    ("restore", "scale"),
    [(denoise, 1), (partial(upscale, scale=2), 2), (partial(upscale, scale=2, psf=degrade.PSF.gaussian(0.4)), 2)],
    ids=["denoise", "upscale", "upscale with a PSF"],
)


def noisy(side=24):
    return degrade.gaussian_noise(real_cube(step=6, side=side), 0.05)


def enlarged(mask, scale):
    return mask.repeat_interleave(scale, -1).repeat_interleave(scale, -2)


@both
@pytest.mark.parametrize(("gain", "shift"), [(1e4, -3e3), (1e-30, 0), (1e30, 1e30)])
def test_units_carry_through(restore, scale, gain, shift):
    cube = noisy()
    torch.testing.assert_close((restore(cube * gain + shift) - shift) / gain, restore(cube), atol=1e-3, rtol=0)


@both
def test_float64_keeps_small_detail_on_a_large_offset(restore, scale):
    cube = noisy().double()
    torch.testing.assert_close(restore(cube + 1e9) - 1e9, restore(cube), atol=1e-3, rtol=0)


@both
@pytest.mark.parametrize("device", DEVICES)
def test_repeatable_and_without_side_effects(restore, scale, device):
    cube = noisy().requires_grad_()
    before, state = cube.clone(), torch.get_rng_state()
    first = restore(cube, device=device)
    with torch.autocast("cpu", torch.bfloat16):
        assert restore(cube, device=device).equal(first)
    assert (first.device.type, first.requires_grad) == ("cpu", False)
    assert cube.equal(before)
    assert torch.get_rng_state().equal(state)


@both
@pytest.mark.parametrize(("dtype", "returned"), [(">i2", "f4"), ("u8", "f4"), ("f2", "f2"), (">f8", "f8")])
def test_arrays_come_back_in_their_layout(restore, scale, dtype, returned):
    cube = (noisy()[:, :20] * 500 + 500).round()
    result = restore(cube.permute(1, 2, 0).numpy().astype(dtype), band_axis=-1)
    assert result.dtype == returned
    np.testing.assert_allclose(result, restore(cube).permute(1, 2, 0), atol=0.6)


@both
def test_the_default_dtype_changes_nothing(restore, scale):
    cubes = [degrade.noise_case(noisy(), 4), noisy()[::7]]
    expected = list(map(restore, cubes))
    torch.set_default_dtype(torch.float64)
    try:
        found = list(map(restore, cubes))
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@both
def test_each_image_of_a_batch_is_alone(restore, scale):
    batch = torch.stack([noisy(), 100 * noisy()])
    torch.testing.assert_close(restore(batch)[1], restore(batch[1]))


@both
def test_no_data_enters_nothing_and_stays_no_data(restore, scale):
    cube = (noisy(40) * 1000).short()
    valid = torch.rand(cube.shape) > 0.01
    valid[3] = valid[:, :9, :13] = False
    result = restore(cube.where(valid, -32768), mask=valid)
    assert result.isnan().equal(~enlarged(valid, scale))
    torch.testing.assert_close(restore(cube.float().where(valid, torch.nan)), result, equal_nan=True)
    assert (result - restore(cube)).abs().nanmean() < 15  # well below the noise of 50
    assert restore(cube, mask=torch.zeros(40, 40, dtype=torch.bool)).isnan().all()


@both
def test_constant_bands_pass_through(restore, scale):
    cube = noisy()
    cube[2], cube[7] = 0, 0.3
    cube[9] *= torch.where(torch.rand(24, 24) < 0.1, 1, 1e-19)  # as where a product was clipped and then resampled
    result = restore(cube)
    assert result.abs().max() < 2
    assert (result[2] == 0).all()
    assert (result[7] == cube[7, 0, 0]).all()
    assert (restore(torch.full((3, 9, 9), 7.0)) == 7).all()


@both
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (50, 1, 1), (1, 20, 20), (2, 1, 40), (9, 40, 1), (30, 3, 5), (425, 10, 10), (2000, 6, 6)]
)
def test_any_shape(restore, scale, shape):
    result = restore(torch.rand(shape))
    assert result.shape == (shape[0], shape[1] * scale, shape[2] * scale)
    assert -2 < result.min() <= result.max() < 3


@both
def test_tiles_leave_no_seams(restore, scale, monkeypatch):
    cube = degrade.stripe_noise(noisy(70), bands=5)
    whole = restore(cube)
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    assert psnr(restore(cube), whole) > 50


@both
def test_out_is_filled_but_may_not_be_the_cube(restore, scale):
    cube = noisy().numpy()
    out = np.lib.format.open_memmap("out.npy", "w+", "f4", (len(cube), 24 * scale, 24 * scale))
    assert restore(cube, band_axis=0, out=out) is out
    np.testing.assert_array_equal(out, restore(cube, band_axis=0))
    with pytest.raises(ValueError, match="out must"):
        restore(cube, band_axis=0, out=cube[:])


@both
@pytest.mark.parametrize(
    ("value", "options", "message"),
    [(torch.inf, {}, "infinity"), (3.4e38, {}, "if that is no-data"), (0, {"device": "abacus"}, "device 'abacus'")],
)
def test_bad_input_is_named(restore, scale, value, options, message):
    cube = noisy()
    cube[0, 0, 0] = value
    with pytest.raises(ValueError, match=message):
        restore(cube, **options)
    with pytest.raises(ValueError, match="at most 4096 bands"):
        restore(torch.rand(5000, 2, 2))
