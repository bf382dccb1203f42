"""Each step of measuring the noise, on a cube whose answer is known."""

import math

import pytest
import torch
from einops import rearrange
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import degrade
from hsirestore._core import algebra, method
from hsirestore._core.algebra import second_moments
from hsirestore.cubes.kinds import as_source
from hsirestore.noise import (
    clipping,
    covariance,
    gains,
    impulses,
    prediction,
    repeats,
    slant,
    spatial,
    stripes,
    texture,
)
from hsirestore.noise.covariance import BandNoise
from hsirestore.noise.lines import Lines, LineSums
from hsirestore.noise.survey import Surveying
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
    assert predictor.surprise(spectra).std().item() == pytest.approx(0.95, abs=0.05)


def test_lone_impulses_are_found_and_features_are_not():
    clean = smooth_scene()[:, None]
    x = clean + 0.01 * torch.randn_like(clean)
    x[10, 0, 5, 5] += 0.5
    x[20, 0, 9, 9:11] += 0.5  # two pixels
    x[30:32, 0, 40, 40] -= 0.5  # two bands
    common = torch.rand(64, 64) < 0.1
    x[40, 0][common] += 0.2 + torch.rand(int(common.sum()))
    model = impulses.fit_impulses(x, None, EVERY_PIXEL, torch.zeros(len(x)))._replace(usual_size=0)
    repair = model.repair(x, None, EVERY_PIXEL)
    assert model.rate[40].item() == pytest.approx(0.1, abs=0.025)
    assert (repair.values - clean)[[10, 40]].abs().max() < 0.06
    assert repair.values[20, 0, 9, 9:11].equal(x[20, 0, 9, 9:11])
    assert repair.values[30:32, 0, 40, 40].equal(x[30:32, 0, 40, 40])


@pytest.mark.parametrize("blur", [0, 0.6, 1])
def test_the_covariance_is_found_beside_a_scene(blur):
    sigma = torch.linspace(0.02, 0.06, 82)
    noise = degrade.correlated_noise(torch.zeros(82, 64, 64), sigma, band_blur=blur)
    detail = covariance.diagonal_detail(smooth_scene() + noise).flatten(1)
    found = covariance.fit_band_noise(second_moments(detail), detail.shape[1] // 2)
    assert (found.covariance() - noise.flatten(1).cov()).norm() < 0.35 * noise.flatten(1).cov().norm()
    assert (found.sigma / sigma).median() == pytest.approx(1, abs=0.05)
    assert (found.correlation is None) == (blur == 0)
    whiten, colour = found.whitening()
    torch.testing.assert_close(colour @ whiten, torch.eye(82).double())


def test_with_few_bands_noise_is_told_from_texture():
    ramp = patches((ROWS + COLUMNS)[None] * torch.tensor([0.01, 0.02])[:, None, None])
    sigma, confidence = texture.noise_beneath_texture(ramp + 0.05 * torch.randn_like(ramp))
    assert (sigma.tolist(), confidence) == (pytest.approx([0.05] * 2, rel=0.15), 1)
    grain = degrade.correlated_noise(torch.zeros(2, 64, 64), 1, band_blur=0, pixel_blur=0.7)
    sigma, confidence = texture.noise_beneath_texture(patches(grain))
    assert (sigma.max() < 0.02, confidence) == (True, 0)


def test_probes_show_how_pixels_share_their_noise_and_where_it_is_stronger():
    def fitted(noise):
        x = smooth_scene() + noise
        detail = second_moments(covariance.diagonal_detail(x).flatten(1))
        return spatial.fit_spatial(patches(x), detail, torch.eye(82).double()), x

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
    torch.testing.assert_close(LineSums.merged(*halves).whole(lines.total)[:, 0].float(), expected)


@pytest.mark.parametrize("degrees", [2, 12, 45, 77, 120, None])
def test_the_slant_of_stripes_is_found(degrees):
    values = torch.randn(6, 64, 64)
    values = values if degrees is None else degrade.offset_stripe_noise(values, 1, angle=degrees) / 2**0.5
    found = slant.find_slant(slant.Pixels(values.flatten(1), ROWS.flatten(), COLUMNS.flatten(), 64, 64))
    assert found is None if degrees is None else math.degrees(found.angle) == pytest.approx(degrees, abs=0.5)


@pytest.mark.parametrize(("size", "blur", "left"), [(0.04, 0, 0.3), (0.04, 4, 0.5), (0, 0, None)])
def test_the_wiener_filter_finds_the_stripes_and_no_others(size, blur, left):
    true, lines = degrade.offset_stripe_noise(torch.zeros(82, 64, 64), size, band_blur=blur), Lines(0, 64, 64)
    x = degrade.gaussian_noise(smooth_scene() + true, 0.02)
    sums = stripes.StripeSums.of(lines, torch.cat([x.flatten(1), torch.ones(1, 4096)]).T.contiguous(), ROWS, COLUMNS)
    found = stripes.fit_stripes(lines, sums, white(0.02, 82), torch.ones(82))
    assert found is None if left is None else (found - true[:, 0]).std() < left * size


def test_gains_are_found_from_the_slope_of_each_column():
    clean, error, lines = smooth_scene(), torch.zeros(82, 64), Lines(0, 64, 64)
    error[40] = 0.1 * torch.randn(64)
    x = degrade.gaussian_noise(clean * (1 + error[:, None]), 0.005)
    predictor = prediction.fit_predictor(degrade.gaussian_noise(clean, 0.005).flatten(1), torch.ones(82))
    sums = gains.gain_sums(lines, x.flatten(1), EVERY_PIXEL, ROWS, COLUMNS, predictor)
    found = gains.fit_gains(lines, sums, error * clean.mean(1), None)
    assert (found.error - error)[40].std() < 0.015
    assert found.error.any(1).nonzero().tolist() == [[40]]


def test_the_bias_of_clipping_is_undone():
    truth = torch.linspace(0, 3, 30)[:, None]
    clipped = (0.5 * (truth + torch.randn(30, 100_000))).clamp(min=0)
    means = clipped.mean(1)
    sigma = clipping.deviation_before_clipping(means[None], (clipped - means[:, None]).std()[None])
    assert sigma.item() == pytest.approx(0.5, rel=0.01)
    torch.testing.assert_close(clipping.unclipped(means / sigma), truth[:, 0], atol=0.03, rtol=0)


@given(st.integers(0, 999), st.sampled_from([(2, 1), (4, 2), (4, 4)]))
def test_the_quick_ways_with_masks_equal_the_obvious_ones(seed, square):
    torch.manual_seed(seed)
    x, mask = torch.randn(3, 2, 9, 11), torch.rand(2, 9, 11) > seed / 2000
    assert algebra.spectra_at(x, mask).equal(x[:, mask])
    assert algebra.with_spectra(x, mask, -x[:, mask]).equal(torch.where(mask, -x, x))
    assert algebra.whole_squares(mask, *square).equal(torch.nn.functional.avg_pool2d(mask.float(), *square) == 1)


@given(st.integers(0, 999), st.integers(1, 20))
def test_flat_pixels_against_a_loop(seed, bands):
    torch.manual_seed(seed)
    x = (torch.rand(bands, 50) < 0.1).float().masked_fill(torch.rand(bands, 50) < torch.rand(50), torch.nan)
    known = [spectrum[~spectrum.isnan()].tolist() for spectrum in x.T]
    assert repeats.flat_pixels(x).tolist() == [len(set(values)) == 1 and len(values) >= 4 for values in known]
