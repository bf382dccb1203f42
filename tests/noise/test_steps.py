"""Each step of measuring the noise, on a cube whose answer is known."""

import math

import pytest
import scipy.ndimage
import scipy.stats
import torch
import torch.nn.functional as F
from einops import rearrange
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import degrade, denoise
from hsirestore._core import algebra, gaps, method
from hsirestore.cubes.kinds import as_source
from hsirestore.noise import low_rank, prediction, random_noise, repeats, stripes
from hsirestore.noise.lines import Lines, SlantSearch
from hsirestore.noise.low_rank import BandNoise
from hsirestore.noise.stripes import LineSums
from hsirestore.noise.survey import Surveying
from hsirestore.restore import _estimating
from hsirestore.runner import gather
from tests.helpers import smooth_scene

ROWS, COLUMNS = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
EVERY_PIXEL = torch.ones(1, 64, 64, dtype=torch.bool)


def patches(cube):
    return rearrange(cube, "b (i h) (j w) -> b (i j) h w", h=8, w=8)


def white(sigma, bands):
    return BandNoise(torch.full((bands,), sigma, dtype=torch.float64), None)


def test_the_survey_sees_the_extremes_of_every_window_and_knows_where_its_patches_lie(monkeypatch):
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    cube = torch.rand(2, 70, 45)
    cube[0, 69, 44] = cube[0, 3, 3] = 2
    source = as_source(cube)
    (survey,) = gather(Surveying(source.shape), [None], [source], [slice(0, 1)])
    assert (survey.low.tolist(), survey.at_high.tolist()) == (cube.amin((1, 2)).tolist(), [2, 1])
    rows, columns = torch.broadcast_tensors(*survey.places())
    inside = (rows < 70) & (columns < 45)
    assert survey.patches[:, inside].equal(cube[:, rows[inside], columns[inside]])
    assert (inside.sum(), survey.patches[:, ~inside].isnan().all()) == (70 * 45, True)


def test_each_repeated_value_gets_its_meaning():
    cube = degrade.gaussian_noise(smooth_scene()[10:17], 0.05) + 1
    cube[0, :24, :24] = 1.3
    cube[1] = cube[1].clamp(max=cube[1].quantile(0.95))
    cube[2][torch.rand(64, 64) < 0.05] = 3
    cube[3, :, 20:22] = 0
    cube[4] = cube[4].clamp(min=cube[4].quantile(0.2))
    cube[5] = 7 + 2 * torch.poisson(cube[5] - 0.8)
    high = cube.amax((1, 2))
    found = repeats.find_repeats(patches(cube), cube.amin((1, 2)), high, (cube == high[:, None, None]).sum((1, 2)))
    bands = {
        name: (values > 0 if name == "photon" else ~values.isnan()).view(-1, 7).any(0).nonzero()[:, 0].tolist()
        for name, values in found._asdict().items()
    }
    assert bands == {"staying": [0], "ceiling": [1], "stuck": [2, 3], "floor": [4], "photon": [5]}
    assert (found.stuck[0, 2:4].tolist(), found.photon[5]) == ([3, 0], 2)


def test_only_a_thin_line_inside_the_image_is_dead():
    flat = torch.zeros(1, 40, 40, dtype=torch.bool)
    flat[0, :, 10:13] = flat[0, 30, 2:] = True
    expected = flat.clone()
    flat[0, :, :2] = flat[0, :20, 20:25] = flat[0, 5:8, 32:35] = True  # a border, an area and a blob
    assert repeats.dead_lines(flat, absent=torch.zeros_like(flat))[..., 2:].equal(expected[..., 2:])


def test_a_prediction_is_the_conditional_mean():
    spectra = torch.randn(20, 3) @ torch.randn(3, 20000) + 0.1 * torch.randn(20, 20000)
    predictor, unknown = prediction.fit_predictor(spectra, torch.ones(20)), torch.arange(20) % 7 == 0
    full, centred = spectra.cov(), spectra - spectra.mean(1, keepdim=True)
    change = (
        full[unknown][:, ~unknown] @ torch.linalg.solve(full[~unknown][:, ~unknown], centred[~unknown])
        - centred[unknown]
    )
    filled = predictor.filled(spectra, unknown[:, None].expand_as(spectra))
    assert (filled[unknown] - spectra[unknown] - change).std() < 0.02
    assert filled[~unknown].equal(spectra[~unknown])
    assert predictor.z_scores(spectra).std().item() == pytest.approx(0.95, abs=0.05)


def test_lone_impulses_are_found_and_features_are_not():
    clean = smooth_scene()[:, None]
    x = clean + 0.01 * torch.randn_like(clean)
    x[10, 0, 5, 5] += 0.5
    x[20, 0, 9, 9:11] += 0.5  # two pixels
    x[30:32, 0, 40, 40] -= 0.5  # two bands
    common = torch.rand(64, 64) < 0.1
    x[40, 0][common] += 0.2 + torch.rand(int(common.sum()))
    model = prediction.fit_impulses(x, None, EVERY_PIXEL, torch.zeros(len(x)), None)
    repaired = x.clone()
    model.repair(repaired, None, EVERY_PIXEL)
    assert model.rate[40].item() == pytest.approx(0.1, abs=0.025)
    assert (repaired - clean)[[10, 40]].abs().max() < 0.06
    assert repaired[20, 0, 9, 9:11].equal(x[20, 0, 9, 9:11])
    assert repaired[30:32, 0, 40, 40].equal(x[30:32, 0, 40, 40])


@pytest.mark.parametrize("blur", [0, 0.6, 1])
def test_the_covariance_is_found_beside_a_scene(blur):
    sigma = torch.linspace(0.02, 0.06, 82)
    noise = degrade.correlated_noise(torch.zeros(82, 64, 64), sigma, band_blur=blur)
    x = torch.einsum("bk,khw->bhw", torch.rand(82, 3), smooth_scene()[10::30]) + noise
    fine, coarse = (low_rank.diagonal_detail(side * F.avg_pool2d(x, side)).flatten(1) for side in (1, 2))
    found = low_rank.fit_band_noise(fine, fine.shape[1] // 2, coarse)
    assert (found.covariance() - noise.flatten(1).cov()).norm() < 0.35 * noise.flatten(1).cov().norm()
    assert (found.sigma / sigma).median() == pytest.approx(1, abs=0.05)
    assert (found.correlation is None) == (blur == 0)
    whiten, colour = found.whitening()
    torch.testing.assert_close(algebra.mix(colour, algebra.mix(whiten, fine.double())), fine.double())


def test_with_few_bands_noise_is_told_from_texture():
    ramp = patches((ROWS + COLUMNS)[None] * torch.tensor([0.01, 0.02])[:, None, None])
    sigma, confidence = random_noise.noise_beneath_texture(ramp + 0.05 * torch.randn_like(ramp))
    assert (sigma.tolist(), confidence) == (pytest.approx([0.05] * 2, rel=0.15), 1)
    grain = degrade.correlated_noise(torch.zeros(2, 64, 64), 1, band_blur=0, pixel_blur=0.7)
    sigma, confidence = random_noise.noise_beneath_texture(patches(grain))
    assert (sigma.max() < 0.02, confidence) == (True, 0)


def test_probes_show_how_pixels_share_their_noise_and_where_it_is_stronger():
    def fitted(noise):
        x = smooth_scene() + noise
        return random_noise.fit_spatial(patches(x), low_rank.diagonal_detail(x).flatten(1), white(1, 82)), x

    draws = 0.05 * torch.randn(82, 65, 64)
    shared, _ = fitted((draws[:, 1:] + draws[:, :-1]) / 2)
    assert (shared.correlation.tolist(), shared.variance) == (
        pytest.approx([0.5, 0], abs=0.03),
        pytest.approx(2, rel=0.05),
    )
    assert not shared.is_uneven
    mosaic, x = fitted(draws[:, 1:] * torch.where(COLUMNS < 32, 1, 4))
    level = mosaic.level(x[:, None], EVERY_PIXEL)[0]
    assert (level[:, 34:].mean() / level[:, :30].mean()).item() == pytest.approx(4, rel=0.05)


@given(st.floats(0, math.pi), st.sampled_from([1, 0.25]))
def test_line_sums_equal_a_loop(angle, spacing):
    lines, values = Lines(angle, 5, 7, spacing), torch.rand(35, 2)
    index = lines.through(ROWS[:5, :7], COLUMNS[:5, :7]).expand(5, 7).flatten()
    halves = (LineSums.of(index[part], values[part], torch.ones(1, 35)[:, part]) for part in (slice(20), slice(20, 35)))
    expected = torch.stack([values[index == line].sum(0) for line in range(lines.total)])
    torch.testing.assert_close(LineSums.merged(*halves).whole(lines.total)[0].T.float(), expected)


@pytest.mark.parametrize("degrees", [2, 12, 45, 77, 120, None])
def test_the_slant_of_stripes_is_found(degrees):
    values = torch.randn(6, 64, 64)
    values = values if degrees is None else degrade.offset_stripe_noise(values, 1, angle=degrees) / 2**0.5
    found = SlantSearch(values.flatten(1), ROWS.flatten(), COLUMNS.flatten(), 64, 64).lines()
    assert found is None if degrees is None else math.degrees(found.angle) == pytest.approx(degrees, abs=0.5)


@pytest.mark.parametrize(("size", "blur", "left"), [(0.04, 0, 0.3), (0.04, 4, 0.5), (0, 0, None)])
def test_the_stripes_are_found_and_no_others(size, blur, left):
    true = degrade.offset_stripe_noise(torch.zeros(82, 64, 64), size, band_blur=blur)
    x = degrade.gaussian_noise(smooth_scene() + true, 0.02)
    found = (denoise(x, stripes=False) - denoise(x)).mean(1)
    assert not found.any() if left is None else (found - true[:, 0]).std() < left * size


@pytest.mark.parametrize("black", [-2, -5, None])
def test_a_stripe_grows_with_the_distance_to_black_if_it_is_of_gain(black):
    clean, lines, sizes = smooth_scene(), Lines(0, 64, 64), 0.03 * torch.randn(82, 1, 64)
    x = degrade.gaussian_noise(clean + sizes * (1 if black is None else 1 - clean / black), 0.002)
    predictor = prediction.fit_predictor(degrade.gaussian_noise(clean, 0.01).flatten(1), torch.ones(82))
    places = ROWS[None, :, :1], COLUMNS[None, :1]
    sample = repeats.Marked(x[:, None], EVERY_PIXEL, ~EVERY_PIXEL)
    family = stripes.fit_stripes(lines, sizes[:, 0], x.mean(1), sample, places, predictor)
    assert family.slope.median().item() == pytest.approx(
        0 if black is None else 1 / (float(clean.mean()) - black), abs=0.06
    )
    again = x[:, None].clone()
    family.take_from(again, places)
    torch.testing.assert_close(family.added_to(again, places)[:, 0], x)


@pytest.mark.parametrize("freedom", [20, 100, 5000])
def test_the_bound_on_a_variance_has_the_stated_rate_of_false_alarms(freedom):
    exact = scipy.stats.chi2.isf(low_rank.FALSE_ALARMS / 2, freedom) / freedom
    assert low_rank.variance_bound(freedom) == pytest.approx(exact, rel=0.02)


def test_the_leading_components_of_very_many_bands_are_the_exact_ones():
    x = torch.randn(600, 5) * torch.tensor([30, 10, 3, 1, 0.3]) @ torch.randn(5, 2000) + torch.randn(600, 2000)
    variances, axes = low_rank.principal_components(x)
    exact, exact_axes = algebra.principal_axes(algebra.second_moments(x))
    torch.testing.assert_close(variances[:5], exact[:5], rtol=0.05, atol=0)
    assert ((axes[:, :5] * exact_axes[:, :5]).sum(0).abs() > 0.97).all()


def test_the_bias_of_clipping_is_undone():
    truth = torch.linspace(0, 3, 30)[:, None]
    clipped = (0.5 * (truth + torch.randn(30, 100_000))).clamp(min=0)
    means = clipped.mean(1)
    sigma = _estimating.deviation_before_clipping(means[None], (clipped - means[:, None]).std()[None])
    assert sigma.item() == pytest.approx(0.5, rel=0.01)
    torch.testing.assert_close(_estimating.unclipped(means / sigma), truth[:, 0], atol=0.03, rtol=0)


@given(st.integers(0, 999), st.sampled_from([(2, 1), (4, 2), (4, 4)]))
def test_the_quick_ways_with_masks_equal_the_obvious_ones(seed, square):
    torch.manual_seed(seed)
    x, mask = torch.randn(3, 2, 9, 11), torch.rand(2, 9, 11) > seed / 2000
    assert algebra.spectra_at(x, mask).equal(x[:, mask])
    changed = x.clone()
    algebra.put_spectra(changed, mask, -x[:, mask])
    assert changed.equal(torch.where(mask, -x, x))
    torch.testing.assert_close(algebra.cell_sums(x), F.avg_pool2d(x, 2, ceil_mode=True, divisor_override=1))
    torch.testing.assert_close(algebra.local_mean(x, 5), F.avg_pool2d(x, 5, 1, 2, count_include_pad=False))
    assert gaps.opened(mask, 2, 3).tolist() == scipy.ndimage.binary_opening(mask, torch.ones(1, 2, 3)).tolist()
    assert algebra.whole_squares(mask, *square).equal(torch.nn.functional.avg_pool2d(mask.float(), *square) == 1)


@given(st.integers(0, 999), st.integers(1, 20))
def test_flat_pixels_against_a_loop(seed, bands):
    torch.manual_seed(seed)
    x = (torch.rand(bands, 50) < 0.1).float().masked_fill(torch.rand(bands, 50) < torch.rand(50), torch.nan)
    known = [spectrum[~spectrum.isnan()].tolist() for spectrum in x.T]
    assert gaps.flat_pixels(x).tolist() == [len(set(values)) == 1 and len(values) >= 4 for values in known]
