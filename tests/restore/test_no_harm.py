"""What is real stays, and what only looks like a measurement misleads no estimate."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter1d

from hsirestore import degrade, denoise, estimate_noise, filled_mask
from hsirestore._core import method
from hsirestore.noise import survey
from tests.helpers import binned, real_cube, smooth_scene, stored


def rms(x):
    return float(x.square().nanmean().sqrt())


def noisy(clean, sigma=0.01):
    return degrade.gaussian_noise(clean, sigma)


@pytest.mark.parametrize("bands", [8, 50])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    "rows", [[10, 11, 12, 33, 34, 60, 61, 62], [row for row in range(96) if row % 6 < 3]], ids=["beds", "crops"]
)
def test_layers_stay_while_the_stripes_across_them_go(rows, turned, bands):
    clean, layers, stripes = binned(smooth_scene(96), bands), torch.zeros(bands, 96, 96), torch.randn(bands, 1, 96) / 50
    layers[:, rows] = 0.1 * torch.randn(bands, 1, 1)
    cube = noisy(clean + layers + stripes)
    change = (denoise(cube.mT).mT if turned else denoise(cube)) - clean
    contrast = layers - layers.mean(1, keepdim=True)
    assert (change * contrast).sum() / contrast.square().sum() > 0.9
    assert rms((change - layers).mean(1)) < 0.6 * rms(stripes)


@pytest.mark.parametrize("bands", [12, 82])
def test_broad_stripes_of_each_bands_own_are_no_layers(bands):
    clean, stripes = binned(smooth_scene(), bands), 0.03 * torch.randn(bands, 1, 32).repeat_interleave(2, 2)
    assert rms((denoise(noisy(clean + stripes)) - clean).mean(1)) < 0.7 * rms(stripes)


def test_odd_and_even_columns_that_differ_are_stripes():
    clean = smooth_scene()
    stripes = 0.03 * torch.randn(82, 1, 1) * (-1) ** torch.arange(64)
    assert rms((denoise(noisy(clean + stripes)) - clean).mean(1)) < 0.3 * rms(stripes)


def onto_more_bands(cube):
    spectra = F.interpolate(cube.flatten(1).T[None], size=3 * len(cube) // 2, mode="linear", align_corners=True)
    return spectra[0].T.unflatten(1, cube.shape[1:])


def with_means(cube, bands):
    return cube.index_copy(0, bands, (cube[bands - 1] + cube[bands + 1]) / 2)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize(
    "derive",
    [onto_more_bands, lambda x: with_means(x, torch.arange(2, 80, 5)), lambda x: with_means(x, torch.tensor([20]))],
    ids=["interpolated", "every fifth", "one"],
)
def test_bands_that_were_derived_from_others_are_cleaned_too(derive, rounded):
    clean = 1000 * smooth_scene()
    cube, clean = derive(noisy(clean, 50)), derive(clean)
    cube = cube.round() if rounded else cube
    assert rms(denoise(cube) - clean) < 0.4 * rms(cube - clean)
    assert np.median(estimate_noise(cube).sigma / (cube - clean).std((1, 2)).numpy()) == pytest.approx(1, abs=0.1)


def test_a_band_without_scene_passes_through_and_a_faint_one_is_restored():
    clean = smooth_scene()
    cube = noisy(clean)
    cube[10], cube[11], cube[50] = torch.randn(64, 64), (9 * torch.randn(64, 64)).clamp(0, 1), noisy(clean, 1)[50]
    restored = denoise(cube)
    assert restored[10:12].equal(cube[10:12])
    assert estimate_noise(cube).bad_bands.nonzero()[0].tolist() == [10, 11, 50]
    assert rms(restored[50] - clean[50]) < 0.5 * clean[50].std()


def test_dark_bands_under_the_same_noise_as_the_others_are_cleaned():
    clean = smooth_scene()
    clean[30:40] /= 100
    assert rms((denoise(noisy(clean, 0.1)) - clean)[30:40]) < 0.02


def test_no_data_in_a_dead_line_stays_no_data():
    cube = noisy(smooth_scene())
    cube[:, 10:40, 20], cube[5, 15, 20] = 0, torch.nan
    assert denoise(cube).isnan().equal(cube.isnan())


def test_clipped_noise_in_real_absorption_bands_is_listed_and_not_painted_over():
    cube, empty = stored("noisy/neon_harv"), np.r_[195:208, 286:311]
    assert estimate_noise(cube).bad_bands[empty].all()
    assert denoise(cube)[empty].equal(cube[empty])


@pytest.mark.parametrize(("bands", "down", "across"), [(16, 2, 2), (16, 3, 3), (82, 3, 1), (82, 1.5, 1.5)])
def test_repeated_pixels_are_denoised_as_one(bands, down, across, monkeypatch):
    def repeated(x):
        return F.interpolate(x[None], scale_factor=(down, across))[0, :, :, 1:]

    clean = binned(smooth_scene(48), bands)
    cube = noisy(clean, 0.02)
    alone = rms(denoise(cube) - clean)
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    assert np.median(estimate_noise(repeated(cube)).sigma) == pytest.approx(0.02, rel=0.2)
    assert rms(denoise(repeated(cube)) - repeated(clean)) < 1.1 * alone
    assert filled_mask(repeated(cube)).shape == repeated(cube).shape


def test_rows_that_hold_the_same_values_in_other_bands_are_no_copies():
    cube = torch.rand(9, 30, 1).repeat_interleave(2, 1)
    cube[:, 1::2] = cube[:, 1::2].flip(0)
    assert denoise(cube).equal(cube)


@pytest.mark.parametrize("move", [lambda x: x.flip(2), lambda x: x[:, 1:, 1:]], ids=["flipped", "cropped"])
def test_the_fit_does_not_hang_on_where_the_patches_fall(move):
    cube = stored("test/pavia_centre_100")
    restored = denoise(cube)
    assert np.median(estimate_noise(move(cube)).sigma / estimate_noise(cube).sigma) == pytest.approx(1, abs=0.15)
    assert rms(denoise(move(cube)) - move(restored)) < 0.4 * rms(restored - cube)


@pytest.mark.parametrize("width", [0.64, 1.5])
def test_a_faint_spectral_line_in_two_pixels_is_kept(width):
    clean, lines = smooth_scene(96), torch.zeros(82, 96, 96)
    for number in range(24):
        row, column = 5 + number // 5 * 17, 5 + number % 5 * 17 + number % 2
        profile = (-((torch.arange(82) - 8 - number) ** 2) / (2 * width**2)).exp()
        lines[:, row, column : column + 2] = 0.25 * profile[:, None]
    change = denoise(noisy(clean + lines, 0.05)) - clean
    assert (change * lines).sum() / lines.square().sum() > 0.75
    assert rms(change - lines) < 0.025


@pytest.mark.parametrize("scene", ["test/samson", "test/hydice_urban"])
def test_a_few_pixels_that_tie_are_no_saturation(scene):
    cube = stored(scene)
    clipped = cube.minimum(cube.flatten(1).quantile(0.97, 1)[:, None, None])
    assert estimate_noise(cube).findings["saturated_bands"] == 0
    assert estimate_noise(clipped).findings["saturated_bands"] > 0.9 * len(cube)


def test_a_glint_that_reaches_the_sensors_ceiling_in_many_bands_stays():
    cube = noisy(smooth_scene(), 0.02)
    cube[20:30, 30, 30:32] = 2
    assert denoise(cube)[20:30, 30, 30:32].eq(2).all()


def test_the_teeth_of_a_rescaled_histogram_are_not_stuck():
    assert filled_mask(stored("test/jasper_ridge")).float().mean() < 1e-3


@pytest.mark.parametrize(
    ("left", "right"), [(np.s_[:55], np.s_[55:]), (np.s_[:], np.s_[:20]), (np.s_[:50], np.s_[30:])]
)
@pytest.mark.parametrize("seam", [45, 89])
def test_each_part_of_a_mosaic_of_other_bands_gains_as_it_would_alone(left, right, seam):
    clean, mosaic = smooth_scene(96), torch.full((82, 96, 96), torch.nan)
    cube, halves = noisy(clean, 0.03), [np.s_[left, :, :seam], np.s_[right, :, seam:]]
    for half in halves:
        mosaic[half] = cube[half]
    restored = denoise(mosaic)
    assert restored.isnan().equal(mosaic.isnan())
    assert np.median(estimate_noise(mosaic).sigma) == pytest.approx(0.03, rel=0.15)
    for half in halves:
        assert rms((restored - clean)[half]) < 1.3 * rms(denoise(cube[half]) - clean[half])


@pytest.mark.parametrize(("run", "blur"), [(np.s_[10:18], 1), (np.s_[10:18], 2), (np.s_[52:], 1), (np.s_[52:], 2)])
def test_a_run_of_bands_that_share_loud_noise_is_cleaned_and_spoils_no_others(run, blur):
    clean = smooth_scene(96)
    quiet, shared = noisy(clean), torch.from_numpy(gaussian_filter1d(torch.randn(102, 96, 96).numpy(), blur, 0))[10:-10]
    is_loud = torch.zeros(82, dtype=torch.bool).index_fill(0, torch.arange(82)[run], True)
    error = denoise(quiet + 0.2 * shared / shared.std() * is_loud[:, None, None]) - clean
    assert rms(error[is_loud]) < 0.1
    assert rms(error[~is_loud]) < 1.25 * rms((denoise(quiet) - clean)[~is_loud])


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("water", "most"), [(np.s_[:, 48:], 0.5), (np.s_[:, :, 48:], 1.2)], ids=["below", "beside"])
def test_stripes_of_gain_are_not_deepened_over_dark_water(water, most, sampled, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_PATCHES", 128 if sampled else 1024)
    clean, land = 0.25 + smooth_scene(96) / 2, np.s_[:, :48, :48]
    clean[water] = 0.03 + clean[water] / 100
    cube = noisy(clean * (1 + 0.03 * torch.randn(82, 1, 96)), 0.002)
    restored = denoise(cube)
    for ground, share in ((land, 0.7), (water, most)):  # a straight shore along the lines is the worst case
        assert rms((restored - clean)[ground].mean(1)) < share * rms((cube - clean)[ground].mean(1))


@pytest.mark.parametrize("seed", range(24))
def test_mixtures_of_faults_leave_a_finite_cube_with_its_own_gaps(seed):
    torch.manual_seed(seed)
    cube = noisy(binned(smooth_scene(24), [5, 18, 31, 60][seed % 4]), [0.001, 0.03, 0.3][seed % 3])
    for fault in (
        lambda x: x.clamp(0.1, 0.4),
        lambda x: (3 * x).round(),
        lambda x: degrade.gain_stripe_noise(x),
        lambda x: x.repeat_interleave(2, seed % 3),
        lambda x: x.where(torch.rand_like(x) > 0.5, torch.nan),
        lambda x: x.index_fill(1, torch.arange(8), -9999),
    ):
        cube = fault(cube) if torch.rand(()) < 0.5 else cube
    assert denoise(cube).isfinite().equal(cube.isfinite())


def test_very_many_bands_gain_more_than_few():
    clean = binned(smooth_scene(40), 60)
    many = clean.repeat_interleave(10, 0)
    assert rms(denoise(noisy(many, 0.1)) - many) < 0.7 * rms(denoise(noisy(clean, 0.1)) - clean)


def test_products_in_lower_precision_change_nothing_that_needs_its_digits(monkeypatch):
    cube = noisy(real_cube(), 0.001)
    expected = denoise(cube)
    # As TF32 would, whatever this processor has.
    rounded = lambda x: x.half().float() if x.dtype == torch.float32 else x  # noqa: E731
    monkeypatch.setattr(torch.Tensor, "__matmul__", lambda a, b: torch.matmul(rounded(a), rounded(b)))
    monkeypatch.setattr(torch.Tensor, "addmm_", lambda x, a, b: x.add_(a @ b))
    monkeypatch.setattr(torch, "get_float32_matmul_precision", lambda: "high")
    assert rms(denoise(cube) - expected) < 0.02 * rms(cube - expected)
