"""The random noise of a sample that is free of defects: between bands, and over the scene."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import spectra_at, whole_squares
from hsirestore.noise.cleaning import Cleaned
from hsirestore.noise.covariance import BandNoise, diagonal_detail, fit_band_noise
from hsirestore.noise.low_rank import LEAST_NOISE, MANY_BANDS
from hsirestore.noise.prediction import Predictor
from hsirestore.noise.spatial import Spatial, calibrated, fit_spatial, independent
from hsirestore.noise.texture import noise_beneath_texture

_OVERLAP = 2.25  # details share pixels, so it takes this many to be worth one independent sample
_LEAST_DETAILS = 32  # squares of four usable pixels, from which their detail gives a variance
_ALIKE = 0.16  # the spread of the noise's log level, with two of its errors added, within which it is even
_AS_TEXTURE = 1.4, 3  # with few bands and with many: a pixel's variance over that of its detail. Bilinear gives 2.3.


def fit_random_noise(sample: Cleaned, predictor: Predictor, given: BandNoise | None) -> tuple[BandNoise, Spatial]:
    """If the noise between bands is `given`, only the rest is fitted."""
    x, usable, has_many = sample.values, sample.marks.usable, len(sample.values) >= MANY_BANDS
    whole, is_whole = whole_squares(usable), usable.flatten(1).all(1)
    patches = x if is_whole.all() else x.index_select(1, is_whole.nonzero()[:, 0])
    # A filled value has no noise, so its band lacks some.
    measured = sample.marks.measured(x)
    filled = sample.impulses[0].bincount(minlength=len(x)) + (usable & ~measured).flatten(1).sum(1)
    lacking = (filled / usable.sum() * predictor.deviation.to(x.device)[:, 0].square()).cpu()
    if int(whole.sum()) < _LEAST_DETAILS:  # as in a single row: the spectra themselves must do
        spectra = spectra_at(x, usable)
        centred = spectra - spectra.mean(1, keepdim=True)
        noise = given or (fit_band_noise(centred, spectra.shape[1], None, lacking) if has_many else _unknown(len(x)))
        return noise, independent(len(x))

    def fit(level: Tensor | None, may_share: bool = has_many and patches.shape[1] > 1) -> tuple[BandNoise, Spatial]:
        fine = spectra_at(diagonal_detail(x), whole)
        coarse = diagonal_detail(2 * F.avg_pool2d(patches, 2)).flatten(1) if may_share else None
        if level is not None:
            weight = level[usable].square().mean().sqrt() / level
            fine *= F.avg_pool2d(weight, 2, 1)[whole]
            coarse = None if coarse is None else coarse * F.avg_pool2d(weight[is_whole], 4, 2).flatten()
        noise = given or fit_band_noise(fine, int(fine.shape[1] / _OVERLAP), coarse, lacking)
        return noise, fit_spatial(patches, fine, noise)

    noise, spatial = fit(None)
    # Noise that neighbours share looks like texture, and only being the same everywhere tells it apart.
    is_even = 2 * len(x) >= MANY_BANDS and spatial.spread * (1 + math.sqrt(4 / max(patches.shape[1], 1))) < _ALIKE
    is_resampled = is_even and spatial.variance > _AS_TEXTURE[0]
    if spatial.variance > _AS_TEXTURE[has_many] and not is_resampled:
        noise, spatial = fit(None, may_share=False)[0], independent(len(x))
    if spatial.is_uneven:  # fit again, or the noisiest places would decide alone
        noise, spatial = fit(spatial.level(x, usable))
        spatial = calibrated(spatial, x, usable) if spatial.is_uneven else spatial
    if given is not None:
        return given, spatial
    if not has_many and not patches.shape[1]:
        return _unknown(len(x)), spatial
    if not has_many:
        level = spatial.level(patches, usable[is_whole]).square().mean((1, 2), keepdim=True).sqrt()
        ceiling, confidence = noise_beneath_texture((patches / level).cpu(), trusting=is_resampled)
        noise = BandNoise(noise.sigma.minimum(ceiling).clamp(min=LEAST_NOISE), None, confidence)
    if sample.marks.unknown is not None:
        noise = _within_measured(noise, x, whole_squares(measured))
    return noise._replace(sigma=noise.sigma * spatial.variance**0.5), spatial


def _within_measured(noise: BandNoise, x: Tensor, whole: Tensor) -> BandNoise:
    """A band that is partly estimated has no more noise than its `whole` squares have detail, and shares none."""
    count = whole.sum((1, 2, 3))
    detail = (diagonal_detail(x).mul_(whole).square_().sum((1, 2, 3)) / count).cpu()
    is_sound = ((count < _LEAST_DETAILS) | (count > 0.8 * count.max())).cpu() | (noise.sigma.square() <= detail)
    covariance = noise.covariance() * is_sound * is_sound[:, None] + torch.diag(detail.where(~is_sound, 0))
    return BandNoise.of(covariance)._replace(confidence=noise.confidence)


def _unknown(bands: int) -> BandNoise:
    return BandNoise(torch.full((bands,), LEAST_NOISE, dtype=torch.float64), None, confidence=0)
