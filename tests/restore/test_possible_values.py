"""`upscale` and `sharpen` give no negative reflectance, and keep fill and wild bands out of the data."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import degrade, sharpen, upscale
from hsirestore._core import method
from hsirestore.degrade import PSF
from tests.helpers import psnr, real_cube

GAUSSIAN = PSF.gaussian(mtf=0.3)
SHARP = real_cube(step=6, side=96) + 0.1
SMALL, PAN = degrade.downsample(SHARP, 4, psf=GAUSSIAN), SHARP[:9].mean(0)


def shore():
    sharp = SHARP + 0.3
    sharp[:, 20:75, 30:50] = 0.002 + 0.002 * torch.rand(len(sharp), 55, 20)
    return sharp


@pytest.mark.parametrize(("scale", "psf"), [(2, None), (3, GAUSSIAN)], ids=str)
def test_dark_water_goes_no_lower_than_it_was_measured(scale, psf, monkeypatch):
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    small = degrade.downsample(shore(), scale, psf=GAUSSIAN)
    small[:, 3:6, 3:6] = torch.nan
    assert degrade.bicubic_upsample(small, scale).nan_to_num().min() < 0
    lowest = [x.nan_to_num(9).amin((1, 2)) for x in (upscale(small, scale, psf=psf), small)]
    torch.testing.assert_close(*lowest, atol=0, rtol=0)


@given(st.integers(1, 9), st.integers(1, 20), st.integers(1, 20), st.integers(2, 5), st.floats(-5, 5))
def test_no_band_goes_below_its_least_value(bands, height, width, scale, shift):
    cube = torch.rand(bands, height, width) ** 4 + shift
    assert (upscale(cube, scale).amin((1, 2)) >= cube.amin((1, 2))).all()


def test_sharpen_stops_at_zero_in_a_band_that_has_no_negative_value():
    sharp = shore()
    small, pan = degrade.downsample(sharp, 4, psf=GAUSSIAN), sharp[:9].mean(0)
    result, free = sharpen(small, pan), sharpen(small - 9, pan) + 9
    assert free.min() < -0.01
    torch.testing.assert_close(result, free.clamp(min=0), atol=2e-3, rtol=0)
    assert result.min() == 0


@pytest.mark.parametrize("width", [1, 10])
@pytest.mark.parametrize("value", [-9999, 0, 65535, -3.4e38])
@pytest.mark.parametrize("bands", [1, 3, 28])
def test_unmarked_fill_stays_and_is_as_if_it_were_marked(bands, value, width):
    cube, valid = (5000 * SHARP[:bands, :40, :40]).round(), torch.arange(40).expand(40, 40) >= width
    result, marked = upscale(cube.where(valid, value), 2), upscale(cube, 2, mask=valid)
    torch.testing.assert_close(result, marked.nan_to_num(value), atol=1, rtol=0)


@pytest.mark.parametrize("value", [-9999, 65535])
@pytest.mark.parametrize("kind", ["8 bits", "photons"])
def test_so_is_fill_beside_small_integers(kind, value):
    cube = (200 * SHARP[:, :40, :40] ** 3).round() if kind == "8 bits" else torch.poisson(3 * SHARP[:, :40, :40])
    valid = torch.arange(40).expand(40, 40) >= 16
    result, marked = upscale(cube.where(valid, value), 2), upscale(cube, 2, mask=valid)
    torch.testing.assert_close(result, marked.nan_to_num(value), atol=0.1, rtol=0)


def test_so_is_a_speck_of_fill_in_few_bands():
    cube, valid = 5000 * SHARP[:3], torch.ones(96, 96, dtype=torch.bool)
    valid[40:42, 50:52] = False
    torch.testing.assert_close(upscale(cube.where(valid, -9999), 2), upscale(cube, 2, mask=valid).nan_to_num(-9999))


def chart(bands, shapes):
    """A few discs of exact spectra on black, or many squares."""
    if shapes > 5:
        return torch.rand(bands, 4)[
            :, torch.randint(4, (8, 8)).repeat_interleave(13, 0).repeat_interleave(13, 1)[:96, :96]
        ]
    place, sharp = torch.arange(96.0), torch.zeros(bands, 96, 96)
    for centre in torch.linspace(24, 72, shapes):
        sharp[:, (place[:, None] - centre).hypot(place - 30 - centre % 37) < 17] = 0.2 + 0.8 * torch.rand(bands, 1)
    return sharp


@pytest.mark.parametrize("psf", [PSF.box(), GAUSSIAN], ids=str)
@pytest.mark.parametrize(("bands", "shapes"), [(3, 1), (3, 5), (20, 1), (20, 5), (12, 64)])
def test_the_flat_areas_of_a_chart_are_no_fill(bands, shapes, psf):
    sharp = chart(bands, shapes)
    small = degrade.downsample(sharp, 4, psf=psf)
    bicubic = psnr(degrade.bicubic_upsample(small, 4), sharp)
    assert psnr(upscale(small, 4, psf=psf), sharp) > bicubic + 2
    assert psnr(sharpen(small, sharp.mean(0), psf=psf), sharp) > bicubic + 6


@pytest.mark.parametrize("kind", ["clipped", "common", "saturated"])
def test_nor_are_values_that_recur_among_their_like(kind):
    cube = (1000 * SHARP[:9, :48, :48]).round()
    middle = cube.flatten(1).median(1).values[:, None, None]
    common = cube.where((cube - middle).abs() > 9, middle)
    cube = {"clipped": cube.maximum(middle - 30), "common": common, "saturated": cube.minimum(middle + 30)}[kind]
    result, jittered = (upscale(x, 2, psf=GAUSSIAN) for x in (cube, cube + 0.01 * torch.rand_like(cube)))
    assert (result - jittered).abs().max() < 2


def test_so_is_fill_that_differs_by_band_or_lies_in_only_some(monkeypatch):
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    cube, valid = SHARP[:, :40, :40], torch.ones(28, 40, 40, dtype=torch.bool)
    valid[:, :9], valid[14:, :, :12] = False, False
    fill = -torch.arange(1.0, 29)[:, None, None]
    result, marked = upscale(cube.where(valid, fill), 2), upscale(cube, 2, mask=valid)
    torch.testing.assert_close(result, fill.where(marked.isnan(), marked), atol=1e-3, rtol=0)


def test_a_grey_scene_in_many_bands_is_no_fill():
    small = degrade.bicubic_downsample(SHARP[5:6], 2)
    grey, alone = (upscale(x, 2, psf=PSF.bicubic()) for x in (small.expand(6, -1, -1), small))
    assert psnr(grey, SHARP[5:6]) == pytest.approx(psnr(alone, SHARP[5:6]), abs=0.2)


@pytest.mark.parametrize("width", [48, 72])
@pytest.mark.parametrize("edge", ["hard", "blurred", "blurred, with rounding errors"])
def test_sharpen_keeps_a_background_of_zeros_and_sharpens_the_rest(edge, width):
    is_scene = torch.arange(96) >= width
    small = SMALL * is_scene[::4] if edge == "hard" else degrade.downsample(SHARP * is_scene, 4, psf=GAUSSIAN)
    dust = 1e-9 * edge.endswith("errors")
    result = sharpen(*(x + dust * torch.rand_like(x) for x in (small, PAN * is_scene)))
    assert result.isfinite().all()
    assert result[..., : width - 8].abs().max() <= (0.01 if dust else 0)
    ours, whole = (psnr(x[..., width + 8 :], SHARP[..., width + 8 :]) for x in (result, sharpen(SMALL, PAN)))
    assert ours > whole - 0.6


@pytest.mark.parametrize("value", [0, -9999])
def test_unmarked_fill_in_the_guide_is_as_if_it_were_marked(value):
    result, marked = (sharpen(SMALL, PAN.where(torch.arange(96) >= 50, x)) for x in (value, torch.nan))
    torch.testing.assert_close(result, marked)


@pytest.mark.parametrize("wild", [slice(3, None, 8), slice(24, 32)], ids=["apart", "together"])
@pytest.mark.parametrize("psf", [PSF.bicubic(), GAUSSIAN], ids=str)
def test_wild_bands_cost_the_others_little(psf, wild):
    sharp, good = real_cube(step=2, side=96)[:60], torch.ones(60, dtype=torch.bool)
    small = degrade.downsample(sharp, 2, psf=psf)
    spoilt, good[wild] = small.clone(), False
    spoilt[wild] = torch.distributions.StudentT(2).sample((8, 48, 48))
    assert psnr(upscale(spoilt, 2)[good], sharp[good]) > psnr(upscale(small, 2)[good], sharp[good]) - 0.5
