"""`estimate_psf`, and `upscale` without a PSF, on the sample scene, which no network was trained on."""

import re

import dask.array as da
import numpy as np
import pytest
import torch

from hsirestore import degrade, denoise, estimate_psf, io, sharpen, upscale
from hsirestore.degrade import PSF
from hsirestore.restore import _blur
from tests.helpers import binned, external, gain, psnr, real_cube, smooth_scene

SHARP = real_cube(step=2, side=96)
OPTICS = [PSF.bicubic(), *map(PSF.gaussian, (0.15, 0.3, 0.45))]


def mtfs(psf):
    """Down and across, from its `repr`."""
    found = [float(number) for number in re.findall(r"0\.\d+", repr(psf))]
    return found[0], found[-1]


@pytest.mark.parametrize("sigma", [0, 0.01])
@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("psf", OPTICS, ids=str)
def test_it_gains_most_of_what_knowing_the_blur_would(psf, scale, sigma):
    small = degrade.gaussian_noise(degrade.downsample(SHARP, scale, psf=psf), sigma)
    blind, told = (gain(upscale(small, scale, psf=given), small, SHARP) for given in (None, psf))
    assert blind > max(0.8 * told, 0.3)


@pytest.mark.parametrize("scale", [2, 3, 4, 6])
@pytest.mark.parametrize("mtf", [0.15, 0.3])
def test_the_estimate_is_near_the_mtf_and_is_what_upscale_uses(scale, mtf):
    small = degrade.downsample(SHARP, scale, psf=PSF.gaussian(mtf))
    found = estimate_psf(small, scale)
    assert mtfs(found) == pytest.approx((mtf, mtf), abs=0.09)
    assert upscale(small, scale).equal(upscale(small, scale, psf=found))


def test_each_axis_has_its_own_blur():
    small = degrade.downsample(SHARP, 2, psf=PSF.gaussian((0.15, 0.45)))
    down, across = mtfs(estimate_psf(small, 2))
    assert down < 0.22 < 0.34 < across
    assert mtfs(estimate_psf(small.mT, 2)) == (across, down)


def test_units_gaps_bad_bands_and_the_kind_of_cube_leave_the_estimate():
    small = degrade.downsample(SHARP, 2, psf=PSF.gaussian(0.3))
    expected, spoilt = estimate_psf(small, 2), small.clone()
    lazy = da.from_array(small.permute(1, 2, 0).numpy() * 1e4 - 300, 20)
    assert repr(estimate_psf(lazy, 2, band_axis=-1)) == repr(expected)
    spoilt[:, :5, :9], spoilt[3], spoilt[9, ::2], spoilt[20:24] = -9999, 0, torch.nan, torch.randn(4, 48, 48)
    assert mtfs(estimate_psf(spoilt, 2)) == pytest.approx(mtfs(expected), abs=0.045)


def test_a_denoised_cube_is_not_taken_for_a_more_blurred_one():
    small = denoise(degrade.gaussian_noise(degrade.downsample(SHARP, 2, psf=PSF.gaussian(0.4)), 0.02))
    assert min(mtfs(estimate_psf(small, 2))) > 0.28
    assert gain(upscale(small, 2), small, SHARP) > 0.5


@pytest.mark.parametrize("zoom", [1.5, 2, 3])
def test_repeated_pixels_are_not_taken_for_blur(zoom):
    cube = torch.nn.functional.interpolate(SHARP[None, ::4, :32, :32], scale_factor=zoom)[0]
    assert upscale(cube, 2).max() < 1.3 * cube.max()


@pytest.mark.parametrize("gaps", ["columns", "scattered"])
def test_gaps_in_every_patch_still_leave_most_of_the_gain(gaps):
    small = degrade.downsample(SHARP, 2, psf=PSF.gaussian(0.2))
    valid = (torch.arange(48) % 8 > 0).expand(48, 48) if gaps == "columns" else torch.rand(48, 48) > 0.2
    assert gain(upscale(small, 2, psf=estimate_psf(small, 2, mask=valid)), small, SHARP) > 1.5 * gain(
        upscale(small, 2, psf=PSF.bicubic()), small, SHARP
    )


@pytest.mark.parametrize("cube", [torch.rand(9, 5, 30), torch.ones(3, 20, 20), torch.full((3, 9, 9), torch.nan)])
def test_with_nothing_to_go_by_it_is_bicubic(cube):
    assert repr(estimate_psf(cube, 2)) == "PSF.bicubic()"


@pytest.mark.parametrize(
    ("cube", "scale", "message"), [(torch.rand(2, 3, 9, 9), 2, "one image"), (torch.rand(3, 9, 9), 1, "from 2 to 16")]
)
def test_bad_input_is_named(cube, scale, message):
    with pytest.raises(ValueError, match=message):
        estimate_psf(cube, scale)


@pytest.mark.parametrize("mtf", [0.2, 0.4])
def test_the_table_of_losses_is_near_what_a_wrong_mtf_costs(mtf):
    sharp, true = smooth_scene(96, 6), PSF.gaussian(0.3)
    small = degrade.downsample(sharp, 2, psf=true)
    lost = psnr(upscale(small, 2, psf=true), sharp) - psnr(upscale(small, 2, psf=PSF.gaussian(mtf)), sharp)
    assert 0.5 * lost < _blur._losses(2)[_blur.MTFS.index(0.3), _blur.MTFS.index(mtf)] < 2 * lost


@pytest.mark.parametrize("sigma", [0.02, 0.05])
@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("name", ["sample", "samson"])
def test_noise_never_takes_it_below_bicubic(name, scale, sigma):
    cube = SHARP if name == "sample" else torch.from_numpy(np.load(external("data/test/samson.npz"))["cube"] * 1.0)
    sharp = binned(cube / cube.max(), 32).float()[:, :92, :92]
    small = degrade.gaussian_noise(degrade.bicubic_downsample(sharp, scale), sigma)
    assert gain(upscale(small, scale), small, sharp) > 0


def test_the_history_records_the_blur_and_the_noise():
    small = 1000 * degrade.gaussian_noise(degrade.downsample(smooth_scene(96), 2, psf=PSF.gaussian(0.3)), 0.02)
    scene = io.Scene(small.numpy())
    result = upscale(scene, 2)
    entry, noise = result.tags["hsirestore history"].split(", noise: ")
    assert entry.endswith(f"upscale(scale: 2) found psf: {estimate_psf(small, 2)}")
    assert float(noise) == pytest.approx(20, rel=0.1)
    np.testing.assert_array_equal(result.data, upscale(small, 2))
    assert scene.tags is None
    assert "found" not in upscale(scene, 2, psf=PSF.box()).tags["hsirestore history"]


def test_sharpen_with_a_guide_of_no_use_finds_the_blur_too():
    small = degrade.downsample(SHARP[::4], 4, psf=PSF.gaussian(0.2))
    with pytest.warns(UserWarning, match="the result is upscale's"):
        assert sharpen(small, torch.ones(96, 96)).equal(upscale(small, 4))
