"""The random noise of a sample that is free of defects: between bands, and over the scene.

Its level, and how neighbouring pixels share it, are read off probes: directions in the spectrum that hold noise alone.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import cosine_transform, mix, ramp, second_moments, spectra_at, whole_squares
from hsirestore.noise import low_rank
from hsirestore.noise.low_rank import LEAST_NOISE, MANY_BANDS, BandNoise, diagonal_detail, fit_band_noise
from hsirestore.noise.repeats import Marked

_OVERLAP = 2.25  # details share pixels, so it takes this many to be worth one independent sample
_LEAST_DETAILS = 32  # squares of four usable pixels, from which their detail gives a variance
_UNEVEN = 0.08  # the spread of the patches' log level, beyond chance, from which the level is mapped
_ALIKE = 0.16  # the same with two of its errors added, within which the noise is surely even
_REPEATED = 1e-6  # a detail this faint is of pixels that georectification has repeated
_AS_TEXTURE = 1.4, 3  # with few bands and with many: a pixel's variance over that of its detail. Bilinear gives 2.3.
_THIRDS = 0, 0.43, 0.65, 1  # of the highest frequency: the edges of coarse, middle and fine detail


class Spatial(NamedTuple):
    probes: Tensor  # (probes, bands): each gives a diagonal detail of unit variance
    correlation: Tensor  # (2,): between neighbours, down and across
    variance: float = 1.0  # of a pixel's noise, over that of the diagonal detail
    blocks: float = 1.0  # the variance of a 4×4 block's mean, over what independent pixels would give
    spread: float = 0.0  # the deviation of the patches' log level, beyond chance

    @property
    def is_uneven(self) -> bool:
        return self.spread > _UNEVEN

    def level(self, x: Tensor, usable: Tensor) -> Tensor:
        """The noise's relative deviation at each pixel of `(bands, n, h, w)`, as `(n, h, w)`."""
        if not self.is_uneven or min(x.shape[2:]) < 2:
            return torch.ones_like(x[0])
        energy = diagonal_detail(mix(self.probes, x)).square().mean(0)
        energy = energy.where(whole_squares(usable) & (energy > _REPEATED), torch.nan)
        # A median keeps the edge of a mosaic sharp, and is not moved by a rare material's few pixels.
        energy = _median_of_five(_median_of_five(energy).mT).mT
        # About 250 values lie behind each pixel's level. An even side centres the mean on the pixels.
        side, parts = max(2, round((250 / 8 / len(self.probes)) ** 0.5)) // 2 * 2, (energy.nan_to_num(), energy >= 0)
        total, count = (F.avg_pool2d(F.pad(part.float(), [side // 2] * 4), side, 1) for part in parts)
        return (total / count).nan_to_num(1).sqrt().clamp(0.03, 30)


# Noise of one level, that no two pixels share.
INDEPENDENT = Spatial(torch.zeros(0, device="cpu").float(), torch.zeros(2, device="cpu").float())


def _median_of_five(x: Tensor) -> Tensor:
    """Along the last axis, passing over NaN."""
    windows = F.pad(x, (2, 2), value=torch.nan).unfold(-1, 5, 1)
    count = (~windows.isnan()).sum(-1, keepdim=True)
    ordered = windows.nan_to_num(torch.inf).sort(-1).values
    middle = (ordered.gather(-1, ((count - 1) // 2).clamp(min=0)) + ordered.gather(-1, count // 2)) / 2
    return middle.where(count > 0, torch.nan)[..., 0]


def fit_random_noise(sample: Marked, deviation: Tensor, given: BandNoise | None) -> tuple[BandNoise, Spatial]:
    """A filled value lacks its band's `deviation`. If the noise between bands is `given`, only the rest is fitted."""
    x, usable, measured, has_many = sample.values, sample.usable, sample.measured(), len(sample.values) >= MANY_BANDS
    whole, is_whole = whole_squares(usable), usable.flatten(1).all(1)
    patches = x if is_whole.all() else x.index_select(1, is_whole.nonzero()[:, 0])
    filled = sample.impulses[0].bincount(minlength=len(x)) + (usable & ~measured).flatten(1).sum(1)
    lacking = (filled / usable.sum() * deviation.square()).cpu()
    unknown = BandNoise(torch.full((len(x),), LEAST_NOISE, dtype=torch.float64), None, confidence=0)
    if int(whole.sum()) < _LEAST_DETAILS:  # as in a single row: the spectra themselves must do
        spectra = spectra_at(x, usable)
        centred = spectra - spectra.mean(1, keepdim=True)
        return given or (fit_band_noise(centred, spectra.shape[1], None, lacking) if has_many else unknown), INDEPENDENT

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
        noise, spatial = fit(None, may_share=False)[0], INDEPENDENT
    if spatial.is_uneven:  # fit again, or the noisiest places would decide alone
        noise, spatial = fit(spatial.level(x, usable))
    if spatial.is_uneven:  # the level's median is lower than a mean, and far lower where pixels were repeated
        probed = mix(spatial.probes, x)[:, usable]
        variance = ((probed - probed.mean(1, keepdim=True)) / spatial.level(x, usable)[usable]).square().mean(1)
        spatial = spatial._replace(probes=spatial.probes * (variance.cpu().median() / spatial.variance).sqrt())
    if given or not (has_many or patches.shape[1]):
        return given or unknown, spatial
    if not has_many:
        level = spatial.level(patches, usable[is_whole]).square().mean((1, 2), keepdim=True).sqrt()
        ceiling, confidence = noise_beneath_texture((patches / level).cpu(), trusting=is_resampled)
        noise = BandNoise(noise.sigma.minimum(ceiling).clamp(min=LEAST_NOISE), None, confidence)
    if sample.unknown is not None:
        noise = _within_measured(noise, x, whole_squares(measured))
    return noise._replace(sigma=noise.sigma * spatial.variance**0.5), spatial


def _within_measured(noise: BandNoise, x: Tensor, whole: Tensor) -> BandNoise:
    """A band that is partly estimated has no more noise than its `whole` squares have detail, and shares none."""
    count = whole.sum((1, 2, 3))
    detail = (diagonal_detail(x).mul_(whole).square_().sum((1, 2, 3)) / count).cpu()
    is_sound = ((count < _LEAST_DETAILS) | (count > 0.8 * count.max())).cpu() | (noise.sigma.square() <= detail)
    covariance = noise.covariance() * is_sound * is_sound[:, None] + torch.diag(detail.where(~is_sound, 0))
    return BandNoise.of(covariance)._replace(confidence=noise.confidence)


def fit_spatial(x: Tensor, detail: Tensor, bands: BandNoise) -> Spatial:
    """From `(bands, patches, side, side)`, whose patches have no gaps, and `(bands, n)` of the diagonal detail."""
    count = min(32, len(x) // 3)  # of probes
    if count < 3 or x.shape[1] < 2:
        return INDEPENDENT
    # The components of middling strength are clear of the scene, and chance has not made them strong or weak.
    # Among few bands, only the weakest are.
    spectra, whiten = x.flatten(1)[:, :: x[0].numel() // (4 * low_rank.ENOUGH_PIXELS) | 1], bands.whitening()[0]
    axes = low_rank.principal_components(mix(whiten, spectra - spectra.mean(1, keepdim=True)))[1]
    middle = min(axes.shape[1], spectra.shape[1]) // 2 if len(x) >= MANY_BANDS else len(x) - (count + 1) // 2
    probes = mix(whiten.t(), axes[:, max(middle - count // 2, 0) :][:, :count]).T.float()
    probes /= mix(probes, detail).square().mean(1, keepdim=True).clamp(min=1e-9).sqrt().cpu()
    noise = mix(probes, x)
    noise -= noise.mean((1, 2, 3), keepdim=True)

    by_patch = diagonal_detail(noise).square().mean((0, 2, 3)).clamp(min=1e-12).sqrt()
    spread = float((by_patch.log().var() - 1 / (count * (x.shape[2] - 1) ** 2)).clamp(min=0).sqrt())  # less chance's
    noise /= by_patch[:, None, None]

    def typical(products: Tensor) -> Tensor:
        return products.mean((1, 2, 3)).cpu().median()  # a probe that holds some scene has no say

    variance = typical(noise.square())
    if not variance > _REPEATED**0.5:  # most patches are constant, and show no noise
        return INDEPENDENT
    neighbours = typical(noise[:, :, 1:] * noise[:, :, :-1]), typical(noise[..., 1:] * noise[..., :-1])
    blocks = typical(F.avg_pool2d(noise, 4).square()) * 16 / variance
    return Spatial(probes, torch.stack(neighbours) / variance, float(variance), max(float(blocks), 1), spread)


def noise_beneath_texture(x: Tensor, trusting: bool = False) -> tuple[Tensor, float]:
    """A cautious σ for each of a few bands of `(bands, patches, 8, 8)` without gaps, and how far to act on it.

    Noise is as strong in the finest detail as in coarser detail, and a scene is weaker. The finest detail of the
    flattest patches is therefore a ceiling on the noise. Unless it is `trusting`, it believes that only as far as
    coarser detail is no stronger. The numbers were chosen on training scenes, binned to 1 to 16 bands, so that a
    variance is seldom 2.5 times too large.
    """
    waves = cosine_transform(x)[:, :, 1:, 1:].flatten(2)  # without those that stripes reach
    frequency = (torch.arange(1, 8)[:, None] + torch.arange(1, 8)).flatten() / 14
    thirds = [(low < frequency) & (frequency <= high) for low, high in pairwise(_THIRDS)]
    # Each band is regressed on the others, which takes most of the scene out, and puts some of their noise in.
    covariance = second_moments(waves.flatten(1))
    precision = (covariance + torch.diag(1e-9 * covariance.diagonal() + 1e-12)).inverse()
    regression = (precision / precision.diagonal()[:, None]).float()
    power = mix(regression, waves).square()
    coarse, middle, fine = (power[:, :, third].mean(2) for third in thirds)

    coarse = coarse.where(fine > 0, torch.nan)  # a constant patch says nothing of the noise
    flattest = coarse <= coarse.nanquantile(0.3, 1, keepdim=True)
    count = flattest.sum(1).clamp(min=1)
    middle, fine = ((part * flattest).sum(1) / count for part in (middle, fine))
    error = (2 / count.float() * sum(1 / int(third.sum()) for third in thirds[1:])).sqrt()  # of their ratio
    is_level = ramp(middle / fine + 3 * error, 1.45, 1.2)
    is_all_noise = (1.5 * fine / coarse.nanmedian(1).values).clamp(max=1) ** 3
    is_overwhelming = ramp(fine / x.flatten(1).var(1), 0.08, 0.16)  # no scene has so much of its variance there
    trust = is_level.maximum(is_all_noise).maximum(is_overwhelming).nan_to_num()
    trust = trust.minimum(trust.median()).clamp(min=float(trusting))

    # A residual holds the noise of several bands. Only where it is all noise can that be shared out among them.
    fine = fine.clamp(min=1e-12)
    even = shared_out = fine / regression.square().sum(1)
    for _ in range(10):
        shared_out = shared_out * fine / (regression.square() @ shared_out)
    sigma = torch.where(trust > 0.9, shared_out, shared_out.minimum(even)).mul(trust).clamp(min=1e-12).sqrt()
    if len(x) >= 8:
        return sigma, 1.0
    # With fewer, the gain outweighs the risk only if a filter could remove much of the typical patch's finest noise.
    white = waves / sigma[:, None, None]
    power = mix(low_rank.principal_components(white.flatten(1))[1].T, white)[:, :, thirds[2]].square().mean(2)
    return sigma, float(ramp((1 / power.clamp(min=1)).mean(0).median(), 0.35, 0.65))
