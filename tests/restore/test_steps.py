"""Each step from a cube without defects to its estimate, on a cube whose answer is known."""

from types import SimpleNamespace

import pytest
import torch

from hsirestore import degrade, denoise, models
from hsirestore._core import gaps
from hsirestore._core.method import Window
from hsirestore._core.regions import regions
from hsirestore.noise.random_noise import INDEPENDENT
from hsirestore.restore import _components, _estimating, denoising
from tests.helpers import psnr, smooth_scene


def test_the_components_span_the_scene_and_no_noise(monkeypatch):
    fits, finish = [], denoising._Denoising.finish
    monkeypatch.setattr(denoising._Denoising, "finish", lambda *given: fits.append(finish(*given)) or fits[0])
    denoise(degrade.gaussian_noise(smooth_scene(), 0.01))
    reading, estimator = fits[0]
    basis, units = estimator.components, reading.units
    scene = ((units.standardise(smooth_scene()) - basis.mean) / estimator.sigma).flatten(1)
    assert len(basis.analyse) in (9, 10)  # its five materials, and four spares
    assert (basis.spectra @ basis.analyse @ scene - scene).norm() < 0.01 * scene.norm()


@pytest.mark.parametrize(("bands", "side"), [(60, 40), (200, 40), (200, 96)])
def test_the_noise_floor_is_the_strongest_component_of_plain_noise(bands, side):
    noise = torch.randn(4, bands, side, side)
    pixels, blocks = noise.flatten(2), torch.nn.functional.avg_pool2d(noise, 4, 2).flatten(2)
    covariance = pixels @ pixels.mT / pixels.shape[2] + 2 * blocks @ blocks.mT / blocks.shape[2]
    floor, _ = _components.noise_floor(bands, pixels.shape[2], blocks.shape[2], INDEPENDENT)
    assert torch.linalg.eigvalsh(covariance)[:, -1].mean() == pytest.approx(floor, rel=0.025)


def test_of_axes_that_look_like_noise_the_smooth_one_comes_first():
    turn = torch.linalg.qr(torch.randn(40, 40).double()).Q
    first = _components._smoothest(turn, torch.randn(40).double(), turn)[:, 0]
    assert first.diff().norm() < 0.3 < turn.diff(dim=0).norm(dim=0).min()


def test_faint_components_keep_their_structure_and_lose_their_noise():
    wave = (torch.arange(64.0) / 8).sin().expand(1, 64, 64)
    clean = torch.cat([torch.zeros(13, 64, 64), 0.5 * wave])
    network = models.pretrained("component-denoiser")
    found = _components.shrink(network, clean + torch.randn_like(clean), torch.ones(64, 64), torch.zeros(2))
    assert found[12].std() < 0.08
    assert (found[13] - clean[13]).std() < 0.2


def test_the_network_follows_the_level_of_the_noise():
    network, x, level = (
        models.pretrained("component-denoiser"),
        3 * torch.randn(1, 12, 20, 20),
        torch.rand(1, 1, 20, 20) + 1,
    )
    torch.testing.assert_close(network(5 * x, 5 * level), 5 * network(x, level), atol=1e-3, rtol=0)


def test_a_rare_spectrum_comes_back_and_noise_does_not():
    removed, rare = torch.randn(100, 30, 30), 3 * (torch.arange(100.0) / 5).sin()
    removed[:, 10:12, 10:12] += rare[:, None, None]
    left, none = removed.clone(), SimpleNamespace(analyse=torch.zeros(1, 100), spectra=torch.zeros(100, 1))
    _estimating.give_back_rare_spectra(left, none, None, torch.zeros(30, 30, dtype=torch.bool), 1)
    given = removed - left
    assert (given[:, 10:12, 10:12] - rare[:, None, None]).std() < 0.6
    given[:, 10:12, 10:12] = 0
    assert given.std() < 0.02


@pytest.mark.parametrize(("size", "rows", "columns"), [(6, 2, 2), (1.5, 10, 10), (5, 1, 30), (-5, 30, 1)])
def test_a_feature_in_one_band_comes_back_and_noise_does_not(size, rows, columns):
    removed, place = torch.randn(20, 50, 51), (slice(10, 10 + rows), slice(14, 14 + columns))
    removed[7][place] += size
    left = removed.clone()
    _estimating.give_back_features(left, torch.ones(2, 20), torch.zeros(20), torch.zeros(2))
    given = removed - left
    assert given[7][place].mean() / size > 0.8
    assert not any(part.any() for part in (given[:, 44:, 48:], given[:5], given[10:]))


def test_lines_are_bridged_straight_across():
    plane = torch.arange(9.0)[:, None] * 2 + torch.arange(12.0) * 3
    lost = torch.zeros(9, 12, dtype=torch.bool)
    lost[:, 2], lost[:, 6:9] = True, True
    torch.testing.assert_close(
        gaps.interpolated(plane.masked_fill(lost, 99)[None], lost, ~lost)[0, 3:-3], plane[3:-3], atol=0.3, rtol=0
    )


def test_under_one_fit_a_windows_margin_shows_it_all_that_has_a_say(monkeypatch):
    noisy = degrade.gaussian_noise(smooth_scene(side=96, step=6), 0.1)
    whole = denoise(noisy)

    def windows(self, shape):
        return [Window(core.grown(self.margin, 96, 96), core, core) for core in regions(96, 96, 32, 96)]

    monkeypatch.setattr(denoising._Denoising, "windows", windows)
    assert psnr(denoise(noisy), whole) > 75
