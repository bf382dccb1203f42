"""`PSF`, `downsample` and `spectral_response`, against SciPy and values worked out by hand."""

import math
import pickle
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from hsirestore import degrade, io
from hsirestore.degrade import PSF, downsample, spectral_response
from tests.helpers import mapped_scene

PSFS = [PSF.gaussian(0.3), PSF.gaussian(fwhm=(0.7, 2)), PSF.box(), PSF.bicubic()]
PSFS += [PSF.from_kernel(np.outer([1, 2, 1], [1, 3, 3, 1]))]


def cube(height=23, width=18):
    return torch.rand(2, height, width, dtype=torch.float64)


@pytest.mark.parametrize(("scale", "offset"), [(1, None), (3, None), (5, None), (2, 0), (4, 0), (4, 3)])
def test_a_gaussian_equals_scipys(scale, offset):
    x, sigma, start = cube(30, 15), np.array([0.4939, 0.3748]) * scale, scale // 2 if offset is None else offset
    expected = ndimage.gaussian_filter(x, [0, *sigma], mode="reflect")[:, start::scale, start::scale]
    np.testing.assert_allclose(downsample(x, scale, psf=PSF.gaussian((0.3, 0.5)), offset=offset), expected, atol=1e-4)


@given(st.integers(1, 5), st.integers(0, 4), st.integers(0, 4), st.integers(0, 99))
def test_any_odd_kernel_is_convolved_as_scipy_does(scale, down, across, seed):
    random = np.random.default_rng(seed)
    x, kernel, offset = cube(), random.random((2 * down + 1, 2 * across + 1)), int(random.integers(scale))
    expected = ndimage.convolve(x, kernel[None] / kernel.sum(), mode="reflect")[:, offset::scale, offset::scale]
    np.testing.assert_allclose(downsample(x, scale, psf=PSF.from_kernel(kernel), offset=offset), expected)


@pytest.mark.parametrize("scale", [2, 3, 4, 7])
@pytest.mark.parametrize("psf", PSFS, ids=repr)
def test_samples_lie_at_the_coarse_pixels_centres(psf, scale):
    rows, columns = np.mgrid[: 12 * scale, : 12 * scale] + 0.5
    found = downsample(np.stack([rows, columns]), scale, psf=psf, band_axis=0)
    np.testing.assert_allclose(found[:, 5:7, 5:7], (np.mgrid[5:7, 5:7] + 0.5) * scale)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_box_is_binning_and_the_default_is_matlabs(scale):
    x = cube(24, 12)
    means = x.view(2, 24 // scale, scale, -1, scale).mean((2, 4))
    torch.testing.assert_close(downsample(x, scale, psf=PSF.box()), means)
    torch.testing.assert_close(downsample(x[:, :-1], scale, psf=PSF.box())[:, :-1], means[:, :-1])
    x = cube()
    torch.testing.assert_close(downsample(x, scale), degrade.bicubic_downsample(x, scale))


@pytest.mark.parametrize("scale", [3, 4])
def test_a_gaussian_has_its_stated_response_and_width(scale):
    wave = (math.pi * (torch.arange(20.0 * scale) + 0.5) / scale).sin().expand(1, 1, -1)
    assert downsample(wave, scale, psf=PSF.gaussian(mtf=0.25))[0, 0, 10] == pytest.approx(0.25, abs=1e-3)
    profile = PSF.gaussian(fwhm=2).kernel(3).sum(0)
    assert profile[len(profile) // 2 + 3] / profile.max() == pytest.approx(0.5)


def test_a_kernel_comes_back_as_it_was_given_and_any_psf_through_its_kernel():
    kernel, x = torch.rand(3, 5, dtype=torch.float64), cube()
    torch.testing.assert_close(PSF.from_kernel(kernel).kernel(3), kernel / kernel.sum())
    for psf in PSFS:
        twin = pickle.loads(pickle.dumps(PSF.from_kernel(psf.kernel(4))))
        torch.testing.assert_close(downsample(x, 4, psf=twin), downsample(x, 4, psf=psf))


def test_gradients_reach_the_cube_and_the_sensor_past_no_data():
    mask = torch.rand(7, 6) > 0.2
    x, kernel, mtf, matrix = (torch.rand(shape).double().requires_grad_() for shape in ((3, 7, 6), (3, 2), (), (2, 3)))
    wavelengths, centres = [400, 450, 520], torch.tensor([430.0, 500]).double().requires_grad_()
    for function, argument in (
        (lambda x, k: downsample(x, 2, psf=PSF.from_kernel(k), mask=mask), kernel),
        (lambda x, m: downsample(x, 2, psf=PSF.gaussian(0.3 + m / 100), mask=mask), mtf),
        (lambda x, m: spectral_response(x, m, mask=mask), matrix),
        (lambda x, c: spectral_response(x, centres=c, fwhm=60, wavelengths=wavelengths), centres),
    ):
        assert torch.autograd.gradcheck(lambda *given, f=function: f(*given).nan_to_num(), (x, argument))


def test_no_data_enters_no_sample():
    x, mask = torch.tensor([[[1.0, 3, 5, 9e9], [9e9, 2, 9e9, 9e9]]]), torch.tensor([[1, 1, 1, 0], [0, 1, 0, 0]]) > 0
    torch.testing.assert_close(
        degrade.Downsample(2, psf=PSF.box(), mask=mask)(x), torch.tensor([[[2, torch.nan]]]), equal_nan=True
    )


@pytest.mark.parametrize("offset", [None, 0, 2])
@pytest.mark.parametrize("kind", ["scene", "xarray"])
def test_the_map_puts_each_sample_where_it_was_taken(kind, offset):
    rows, columns = np.mgrid[:40, :40] + 0.5
    scene = io.Scene(np.stack([600 + 30 * columns, 900 - 30 * rows]), transform=(30, 0, 600, 0, -30, 900))
    found = downsample(scene if kind == "scene" else scene.to_xarray(), 4, psf=PSF.gaussian(0.3), offset=offset)
    found = found.to_xarray() if kind == "scene" else found
    np.testing.assert_allclose(found[:, 5, 4], [found.x[4], found.y[5]])
    assert float(found.spatial_ref.attrs["GeoTransform"].split()[0]) == pytest.approx(float(found.x[0]) - 60)


def test_a_matrix_is_used_as_it_is():
    x, matrix = cube(), np.array([[2.0, 1], [1, -1], [0, 3]])
    np.testing.assert_allclose(degrade.SpectralResponse(matrix)(x), np.tensordot(matrix, x, 1))
    x[0, 0, 0] = torch.nan
    assert spectral_response(x, matrix)[:, 0, 0].isnan().tolist() == [True, True, False]
    assert spectral_response(x, [[1, 3]])[0, 0, 0] == pytest.approx(4 * x[1, 0, 0])


def test_gaussian_bands_equal_scipys_and_uneven_sampling_does_not_bias_them():
    x = torch.rand(101, 2, 2, dtype=torch.float64)
    found = spectral_response(x, centres=[600, 700], fwhm=50, wavelengths=np.arange(101) * 5 + 400)
    np.testing.assert_allclose(found, ndimage.gaussian_filter1d(x, 10 / 2.35482, 0, truncate=9)[[40, 60]], atol=1e-6)
    uneven = torch.cat([torch.arange(400.0, 600, 5), torch.arange(600.0, 800, 8)]).flip(0)
    mean = spectral_response(uneven[:, None, None], centres=600, fwhm=80, wavelengths=uneven)
    assert float(mean) == pytest.approx(600, abs=0.1)


@pytest.mark.parametrize("kind", ["scene", "xarray", "lazy"])
@pytest.mark.parametrize("count", [2, 17])
def test_new_bands_are_described_and_bad_ones_left_out(kind, count):
    scene, centres = mapped_scene(scale_factor=1e-4), np.linspace(800, 1000, count)
    given = {"scene": scene, "xarray": scene.to_xarray(), "lazy": replace(scene, data=da.from_array(scene.data, 9))}
    found = spectral_response(given[kind], centres=centres, fwhm=600)
    found = io.Scene.from_xarray(found) if kind == "xarray" else found
    good = spectral_response(
        scene.values(),
        centres=centres,
        fwhm=600,
        wavelengths=scene.wavelengths,
        band_axis=0,
        mask=np.broadcast_to(~scene.bad_bands[:, None, None], scene.data.shape),
    )
    np.testing.assert_allclose(found.values(), good, rtol=1e-5)
    assert np.isnan(good).sum() == count * 24
    assert (found.wavelengths.tolist(), set(found.fwhm), set(found.scale_factor)) == (centres.tolist(), {600}, {1e-4})
    assert (found.bad_bands, found.bounds) == (None, scene.bounds)


def test_bands_in_different_units_are_mixed_as_physical_values():
    scene = io.Scene(np.full((2, 1, 1), 100, "i2"), scale_factor=[0.1, 0.01], offset=[0, 5])
    found = spectral_response(scene, [[0.5, 0.5]])
    assert (found.data.item(), found.scale_factor, found.offset) == (8, None, None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (PSF.gaussian, "either mtf or fwhm"),
        (lambda: PSF.gaussian(0.3, fwhm=1), "either mtf or fwhm"),
        (lambda: PSF.gaussian(30), "mtf must be between 0 and 1"),
        (lambda: PSF.gaussian(math.nan), "mtf must be finite"),
        (lambda: PSF.gaussian(fwhm=[1, 2, 3]), "a number or a pair"),
        (lambda: PSF.gaussian(fwhm=1e9), "between 0 and 16"),
        (lambda: PSF.from_kernel([1, 2, 1]), "must be 2-D"),
        (lambda: PSF.from_kernel(np.ones((3, 999))), "1 to 255"),
        (lambda: PSF.from_kernel([[1, -1]]), "sum above 0"),
        (lambda: PSF.from_kernel("box"), "real numbers"),
        (lambda: downsample(cube(), 2, psf=np.ones((3, 3))), "PSF.from_kernel"),
        (lambda: PSF.per_band(PSF.box()), "a list"),
        (lambda: PSF.per_band([0.3, 0.2]), "PSF.gaussian"),
        (lambda: PSF.per_band([PSF.per_band(PSFS)]), "one PSF for each band"),
        (lambda: downsample(cube(), 2, psf=PSF.per_band(PSFS)), "psf is for 5 bands, but the cube has 2"),
        (lambda: downsample(cube(), 2.5), "scale must be an integer"),
        (lambda: downsample(cube(), 2, offset=2), "offset must be from 0 to 1"),
        (lambda: spectral_response(cube()), "either a matrix"),
        (lambda: spectral_response(cube(), np.ones((2, 3))), r"\(new bands, 2\)"),
        (lambda: spectral_response(cube(), centres=[500], fwhm=9), "states no wavelengths"),
        (lambda: spectral_response(mapped_scene(), centres=[0.55], fwhm=0.05), "run from 420 to 2400"),
        (lambda: spectral_response(mapped_scene(), centres=[550], fwhm=0), "fwhm above 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("psfs", [PSFS[:4], PSFS], ids=["separable", "with a kernel"])
@pytest.mark.parametrize(("scale", "offset"), [(2, None), (3, None), (4, 1)])
def test_each_band_gets_its_own_psf(psfs, scale, offset, monkeypatch):
    x, options = torch.rand(2, len(psfs), 23, 18, dtype=torch.float64), {"scale": scale, "offset": offset}
    x[0, :, 5:9, 3] = torch.nan
    expected = torch.cat([downsample(x[:, [band]], psf=psf, **options) for band, psf in enumerate(psfs)], 1)
    torch.testing.assert_close(downsample(x, psf=PSF.per_band(psfs), **options), expected, equal_nan=True)
    monkeypatch.setattr("hsirestore.degrade._other_cubes.WINDOW_VALUES", 300)
    lazy = downsample(da.from_array(x.numpy()), psf=PSF.per_band(psfs), band_axis=1, **options)
    assert lazy.npartitions > 4
    np.testing.assert_allclose(lazy.compute(), expected)


def test_a_cube_that_is_filtered_in_runs_of_bands():
    x = torch.rand(3, 11, 300, 301)
    torch.testing.assert_close(downsample(x, 3), downsample(x.clone().requires_grad_(), 3))


@pytest.mark.parametrize("centre", [1250, 1330, 1340, 1360, 1400, 1440, 1470])
def test_bands_that_were_removed_count_as_bad_ones(centre):
    wavelengths = np.arange(400.0, 2500, 10)
    data, is_gone = np.random.default_rng(0).random((210, 1, 1)), (wavelengths >= 1350) & (wavelengths <= 1450)
    marked = spectral_response(io.Scene(data, wavelengths=wavelengths, bad_bands=is_gone), centres=centre, fwhm=80)
    shorter = io.Scene(data[~is_gone], wavelengths=wavelengths[~is_gone])
    assert np.isnan(marked.data.item()) == (1345 < centre < 1455)
    if np.isnan(marked.data.item()):
        with pytest.raises(ValueError, match=rf"lacks half or more .*{centre}.*with a gap there"):
            spectral_response(shorter, centres=centre, fwhm=80)
    else:
        assert spectral_response(shorter, centres=centre, fwhm=80).data.item() == pytest.approx(marked.data.item())


def test_a_coarser_spectrometer_is_no_gap_but_the_ends_are():
    wavelengths = torch.cat([torch.arange(400.0, 1000, 2), torch.arange(1000.0, 1800, 12)])
    found = spectral_response(wavelengths[:, None, None], centres=[1000, 1500], fwhm=100, wavelengths=wavelengths)
    assert found.flatten().tolist() == pytest.approx([1000, 1500], abs=0.5)
    with pytest.raises(ValueError, match="run from 400 to 1792"):
        spectral_response(wavelengths[:, None, None], centres=1850, fwhm=100, wavelengths=wavelengths)
