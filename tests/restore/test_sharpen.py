"""`sharpen` and its steps, on the sample scene with guides that are made from it."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from hsirestore import degrade, io, sharpen, upscale
from hsirestore._core import algebra, method
from hsirestore._core.placement import Placement
from hsirestore._core.regions import Region
from hsirestore.cubes.guides import as_guide
from hsirestore.cubes.kinds import as_source
from hsirestore.degrade import PSF
from hsirestore.restore import _pairing, _registration
from hsirestore.restore._sensor import Sensor
from tests.helpers import binned, enlarged, psnr, real_cube

GAUSSIAN = PSF.gaussian(mtf=0.3)
SHARP = real_cube(step=6, side=96)
SMALL = degrade.downsample(SHARP, 4, psf=GAUSSIAN)
PAN, RGB = SHARP[:9].mean(0, keepdim=True), binned(SHARP[:9], 3)
INNER = np.s_[:, 4:-4, 4:-4]


@pytest.fixture
def pairings(monkeypatch):
    """What each call finds of its guide."""
    found, fit = [], _pairing.fit_pairing
    monkeypatch.setattr(_pairing, "fit_pairing", lambda *given: found.append(fit(*given)) or found[-1])
    return found


@pytest.fixture(scope="module")
def unguided():
    return upscale(SMALL, 4, psf=GAUSSIAN)


@pytest.fixture(scope="module")
def guided():
    return sharpen(SMALL, RGB)


def scenes(top=0, left=0, bottom=96, right=96):
    """The cube, and the guide over part of its ground, each in its own units and with no-data of its own."""
    cube = io.Scene((SMALL * 9000).numpy(), crs="EPSG:32633", transform=(40, 0, 5000, 0, -40, 9000), nodata=-9999)
    guide = io.Scene(
        (RGB * 60000 + 1).numpy().astype("u2"), crs=cube.crs, transform=(10, 0, 5000, 0, -10, 9000), nodata=0
    )
    return cube, guide.crop(slice(top, bottom), slice(left, right))


def test_a_guide_is_worth_decibels_and_the_result_reduces_to_the_cube(unguided, guided):
    with_pan = sharpen(SMALL, PAN[0])
    assert psnr(guided, SHARP) - 2 > psnr(with_pan, SHARP) > psnr(unguided, SHARP) + 1
    for result in (guided, with_pan):
        assert psnr(degrade.downsample(result, 4, psf=GAUSSIAN), SMALL) > 60


@pytest.mark.parametrize(
    ("scale", "psf", "shift"),
    [
        (2, GAUSSIAN, (2, -2)),
        (3, PSF.gaussian((0.2, 0.45)), (-0.5, 1.3)),
        (4, PSF.box(), (0, 0)),
        (6, PSF.bicubic(), (2, 1)),
    ],
    ids=str,
)
def test_the_blur_and_the_shift_are_found(scale, psf, shift, pairings):
    small, guide = degrade.downsample(SHARP, scale, psf=psf), ndimage.shift(RGB, (0, *shift), mode="reflect")
    result = sharpen(small.numpy(), guide, band_axis=0)
    assert pairings[0].shift == pytest.approx(shift, abs=0.1)
    assert psnr(pairings[0].sensor.reduced(SHARP), small) > 55
    assert (
        psnr(torch.from_numpy(result)[INNER], SHARP[INNER])
        > psnr(upscale(small, scale, psf=psf)[INNER], SHARP[INNER]) + 2
    )


def test_a_shift_that_changes_over_the_scene_is_followed():
    rows, columns = np.mgrid[:96, :96]
    guide = torch.from_numpy(ndimage.map_coordinates(PAN[0], [rows, columns + (columns - 48) / 48], mode="reflect"))[
        None
    ]
    sensor, weights = Sensor.of(GAUSSIAN, 3), (torch.ones(1), torch.ones_like(PAN))
    found = _registration.without_drift(10 * guide, sensor.reduced(10 * PAN), *weights, sensor) / 10
    assert psnr(found[INNER], PAN[INNER]) > psnr(guide[INNER], PAN[INNER]) + 6


def test_the_units_of_both_carry_through(guided):
    gains = torch.tensor([1e-20, -3, 1e9]).double()[:, None, None]
    result = sharpen(SMALL * 1e4 - 3e4, (RGB + 50) * gains)
    torch.testing.assert_close(((result + 3e4) / 1e4).clamp(min=0), guided, atol=2e-3, rtol=0)


@pytest.mark.parametrize("guide", [torch.rand(3, 96, 96), PAN.flip(1).mT, torch.ones(96, 96), PAN * torch.nan])
def test_a_guide_of_no_use_gives_upscales_result(guide, unguided):
    with pytest.warns(UserWarning, match="the result is upscale's"):
        assert sharpen(SMALL, guide, psf=GAUSSIAN).equal(unguided)


@pytest.mark.parametrize("fault", ["missing", "another scene", "a cloud", "unmarked fill"])
def test_where_the_guide_fails_the_network_stands_in(fault, guided, unguided):
    guide, (bad, good) = RGB.clone(), (np.s_[:, :, :30], np.s_[:, :, 48:])
    guide[bad] = {
        "missing": torch.nan,
        "another scene": RGB.flip(1, 2)[bad],
        "a cloud": 2 + RGB.mT[bad],
        "unmarked fill": 0,
    }[fault]
    result = sharpen(SMALL, guide)
    assert psnr(result[bad], SHARP[bad]) > psnr(unguided[bad], SHARP[bad]) - 0.5
    assert psnr(result[good], SHARP[good]) > psnr(guided[good], SHARP[good]) - (2.5 if fault == "a cloud" else 1.5)


def test_no_data_in_the_cube_stays_and_specks_in_the_guide_are_bridged(guided):
    mask = torch.ones(SMALL.shape, dtype=torch.bool)
    mask[:, :5, :7] = mask[20] = False
    result = sharpen(SMALL.where(mask, -9999), RGB.where(torch.rand(96, 96) > 0.01, torch.nan), mask=mask)
    assert result.isnan().equal(torch.from_numpy(~enlarged(mask, 4)))
    assert (result - guided).abs().nanmean() < 0.3 * (guided - SHARP).abs().mean()


def test_noise_in_the_cube_is_not_blown_up():
    noisy = degrade.gaussian_noise(SMALL, 0.03)
    assert psnr(sharpen(noisy, RGB), SHARP) > psnr(upscale(noisy, 4, psf=GAUSSIAN), SHARP) + 1


def test_each_image_of_a_batch_has_its_own_guide(guided):
    result = sharpen(
        torch.stack([SMALL.flip(1), SMALL]).movedim(1, -1), torch.stack([RGB.flip(1), RGB]).movedim(1, -1), band_axis=-1
    )
    torch.testing.assert_close(result[1].movedim(-1, 0), guided, atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore:the guide does not")
@pytest.mark.parametrize(("shape", "scale"), [((1, 1, 1), 2), ((1, 9, 9), 3), ((9, 1, 40), 2), ((200, 5, 4), 16)])
def test_any_shape(shape, scale):
    sharp = torch.rand(shape[0], shape[1] * scale, shape[2] * scale)
    result = sharpen(degrade.downsample(sharp, scale), sharp.mean(0))
    assert result.shape == sharp.shape
    assert -2 < result.min() <= result.max() < 3


def test_scenes_are_matched_by_their_maps(guided):
    cube, guide = scenes(top=10, left=7, right=90)
    result = sharpen(cube.crop(slice(0, 22), slice(3, 24)), guide)
    assert (result.transform, result.data.shape) == ((10, 0, 5120, 0, -10, 9000), (28, 88, 84))
    shared = np.s_[:, 24:80, 8:66]
    found, sharp, best = (
        x[shared] for x in (torch.from_numpy(result.data) / 9000, SHARP[:, :, 12:], guided[:, :, 12:])
    )
    assert psnr(found, sharp) > psnr(best, sharp) - 0.7


def test_a_fraction_of_a_pixel_between_the_maps_is_only_a_first_guess(pairings):
    cube, guide = scenes()
    sharpen(cube, replace(guide, transform=(10, 0, 5014, 0, -10, 9000)))
    assert pairings[0].shift == pytest.approx((0, 1), abs=0.05)  # the map said -1.4, and the nearest pixel is -1


@pytest.mark.parametrize("kind", ["lazy", "lazy cube", "lazy guide", "xarray", "files"])
def test_every_kind_gives_the_same_in_windows(kind, monkeypatch):
    sharp = torch.cat([SHARP[:12], SHARP[:12].flip(1)], 1)[:, :160, :48]
    cube = replace(scenes()[0], data=degrade.downsample(sharp, 2, psf=GAUSSIAN).numpy(), bad_bands=np.arange(12) == 7)
    guide = replace(scenes()[1], data=(binned(sharp[:6], 2)[:, 5:60] * 9000 + 1).numpy().astype("u2"))
    guide = replace(guide, transform=(20, 0, 5000, 0, -20, 8900))
    expected = sharpen(cube, guide)
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    lazy_cube, lazy_guide = (replace(x, data=da.from_array(x.data, (5, 33, 17))) for x in (cube, guide))
    if kind == "files":
        io.write("cube.hdr", cube), io.write("guide.tif", guide)
        with io.open("cube.hdr") as first, io.open("guide.tif") as second:
            found = io.read(sharpen(first, second, out="out.tif"))
    elif kind == "xarray":
        found = io.Scene.from_xarray(sharpen(cube.to_xarray().chunk(y=20), guide.to_xarray()))
    else:
        found = sharpen(cube if kind == "lazy guide" else lazy_cube, guide if kind == "lazy cube" else lazy_guide)
        assert isinstance(found.data, da.Array) == (kind != "lazy guide")
    assert np.abs(found.values() - expected.values()).mean() < 5e-4
    assert found.values()[7].tolist() == enlarged(cube.data[7], 2).tolist()
    assert found.bounds == cube.bounds


@given(st.integers(-30, 30), st.integers(-12, 20), st.integers(1, 12))
def test_a_guide_is_laid_out_on_any_region(corner, start, length):
    guide, region = torch.rand(1, 10, 3), Region(slice(start, start + length), slice(0, 3))
    placement = Placement(2, (10, 3), (corner, 0))
    expected = torch.nn.functional.pad(guide, (0, 0, 99, 99), value=torch.nan)[:, 99 + corner + start :][:, :length]
    found = placement.laid_out(placement.in_guide(region).of(guide), region)
    torch.testing.assert_close(found, expected, equal_nan=True)


def test_the_small_filters_equal_scipys():
    x = torch.rand(2, 9, 11)
    np.testing.assert_allclose(
        algebra.detail(x), x.numpy() - ndimage.uniform_filter(x, (1, 3, 3), mode="nearest"), atol=1e-6
    )
    binomial = np.outer(*[[1, 4, 6, 4, 1]] * 2)[None] / 256
    np.testing.assert_allclose(_registration.nearby(x), ndimage.convolve(x, binomial, mode="nearest"), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transform": (15, 0, 5000, 0, -15, 9000)}, "got 2.66667 and 2.66667"),
        ({"transform": (10, 0, 5000, 0, -20, 9000)}, "got 2 and 4"),
        ({"transform": (10, 0, 5000, 0, 10, 8040)}, "turned or mirrored"),
        ({"transform": (10, 1, 5000, 1, -10, 9000)}, "turned or mirrored"),
        ({"transform": (40, 0, 5000, 0, -40, 9000)}, "2 to 16 times as fine"),
        ({"transform": (10, 0, 5960, 0, -10, 9000)}, "do not overlap"),
        ({"crs": "EPSG:32632"}, "coordinate systems are EPSG:32633 and EPSG:32632"),
        ({"transform": None, "data": np.ones((1, 90, 90))}, "got 90×90 and 24×24 pixels"),
        ({"transform": None, "data": np.ones((1, 12, 12))}, "whole multiple"),
        ({"data": np.ones((99, 96, 96))}, "does the cube come first"),
        ({"data": np.where(np.eye(96), -3.4e38, 1)[None]}, "if that is no-data"),
        ({"data": np.full((1, 96, 96), np.inf)}, "guide must be finite"),
    ],
)
def test_a_guide_that_does_not_fit_is_named(change, message):
    cube, guide = scenes()
    with pytest.raises(ValueError, match=message):
        sharpen(cube, replace(guide, **change))


def test_a_guide_is_placed_to_a_fraction_of_a_pixel_along_each_axis():
    cube, guide = scenes()
    moved = replace(guide, transform=(10, 0, 5014, 0, -10, 9023))
    placement = as_guide(moved, as_source(cube), None, 16)[1]
    assert (*placement.corner, *placement.rest) == pytest.approx((2, -1, 0.3, -0.4))


@pytest.mark.parametrize("hold", [np.asarray, da.from_array])
def test_a_bad_band_of_the_guide_has_no_say(hold):
    cube, pan = io.Scene(hold(SMALL[:4, :12, :12].numpy())), SHARP[:1, :48, :48].numpy()
    spoilt = io.Scene(np.concatenate([pan, np.full_like(pan, np.inf)]), bad_bands=[False, True])
    np.testing.assert_array_equal(sharpen(cube, spoilt).values(), sharpen(cube, io.Scene(pan)).values())
