"""The random noise of a sample that is free of defects: between bands, and over the scene."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import second_moments, spectra_at, whole_squares
from hsirestore.noise.covariance import MANY_BANDS, BandNoise, diagonal_detail, fit_band_noise
from hsirestore.noise.noisy_runs import with_noisy_runs
from hsirestore.noise.prediction import LEAST_NOISE
from hsirestore.noise.spatial import Spatial, calibrated, fit_spatial, independent
from hsirestore.noise.texture import noise_beneath_texture

_OVERLAP = 2.25  # details share pixels, so it takes this many to be worth one independent sample
_LEAST_DETAILS = 32  # squares of four usable pixels, from which their detail gives a variance
_PATCHY = 0.8  # the share of a band that is measured, under which its estimates may mislead
_RESAMPLED_BANDS = 12  # from which resampled noise can be told from texture
_SHARED = 1.4  # a pixel's variance over that of its diagonal detail, from which neighbours clearly share their noise
_ALIKE = 0.16  # the spread of its log level, with two of its errors added, within which it is the same everywhere
_AS_TEXTURE = 3  # the same ratio; bilinear resampling gives up to 2.3


def fit_random_noise(x: Tensor, usable: Tensor, lacking: Tensor, given: BandNoise | None) -> tuple[BandNoise, Spatial]:
    """From `(bands, patches, side, side)`. Each band is `lacking` this variance, as its filled values have no noise.

    If the noise between bands is `given`, only the rest is fitted.
    """
    whole, patches = whole_squares(usable), x.index_select(1, usable.flatten(1).all(1).nonzero()[:, 0])
    # With too few squares of four pixels, as in a single row, the spectra themselves must do.
    has_detail = int(whole.sum()) >= _LEAST_DETAILS
    samples = spectra_at(diagonal_detail(x), whole) if has_detail else x[:, usable] - x[:, usable].mean(1, keepdim=True)
    count = int(samples.shape[1] / (_OVERLAP if has_detail else 1))

    def fit(samples: Tensor, may_share: bool) -> tuple[BandNoise, Spatial]:
        covariance = second_moments(samples) + torch.diag(lacking.double())
        noise = given or fit_band_noise(covariance, count, may_share)
        if not has_detail:
            return noise, independent(len(x))
        return noise, fit_spatial(patches, covariance, noise.whitening()[0])

    noise, spatial = fit(samples, may_share=True)
    # Noise that neighbours share looks like texture, and only being the same everywhere tells it apart.
    is_resampled = (
        spatial.variance > _SHARED
        and len(x) >= _RESAMPLED_BANDS
        and spatial.spread * (1 + math.sqrt(4 / patches.shape[1])) < _ALIKE
    )
    if spatial.variance > (_AS_TEXTURE if len(x) >= MANY_BANDS else _SHARED) and not is_resampled:
        noise, spatial = fit(samples, may_share=False)[0], independent(len(x))
    if spatial.is_uneven:  # fit again, or the noisiest places would decide alone
        level = F.avg_pool2d(spatial.level(x, usable), 2, 1)[whole]
        noise, spatial = fit(samples / level * level.square().mean().sqrt(), may_share=True)
        spatial = calibrated(spatial, x, usable) if spatial.is_uneven else spatial
    if given is not None:
        return given, spatial
    noise = with_noisy_runs(noise, patches, spatial.probes)
    if len(x) < MANY_BANDS:
        noise = _beneath_texture(patches, noise, spatial, trusting=is_resampled)
    return noise._replace(sigma=noise.sigma * spatial.variance**0.5), spatial


def within_measured(noise: BandNoise, spatial: Spatial, x: Tensor, measured: Tensor) -> BandNoise:
    """No band has more noise than its `measured` values have detail, however rough the estimates between them are."""
    whole = whole_squares(measured)
    count = whole.sum((1, 2, 3))
    detail = (diagonal_detail(x).mul_(whole).square_().sum((1, 2, 3)) / count * spatial.variance).sqrt()
    is_patchy = (count >= _LEAST_DETAILS) & (count < _PATCHY * count.max())
    ceiling = detail.clamp(min=LEAST_NOISE).where(is_patchy, torch.inf)
    sound, correlation = noise.sigma <= ceiling, noise.correlation
    if correlation is not None:  # what seemed shared was the other bands' noise, in the estimates
        correlation = (correlation * sound * sound[:, None]).fill_diagonal_(1)
    return noise._replace(sigma=noise.sigma.minimum(ceiling), correlation=correlation)


def _beneath_texture(patches: Tensor, noise: BandNoise, spatial: Spatial, trusting: bool) -> BandNoise:
    if not patches.shape[1]:
        return BandNoise(torch.full_like(noise.sigma, LEAST_NOISE), None, confidence=0)
    level = (
        spatial.level(patches, torch.ones_like(patches[0], dtype=torch.bool)).square().mean((1, 2), keepdim=True).sqrt()
    )
    ceiling, confidence = noise_beneath_texture(patches / level, trusting)
    return BandNoise(noise.sigma.minimum(ceiling).clamp(min=LEAST_NOISE), None, confidence)
