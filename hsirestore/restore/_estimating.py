"""From a window that is free of defects to the estimate of its scene. All is in standard units."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, mixed_into, ramp, spectra_at, whole_squares
from hsirestore._core.devices import CPU, on_device
from hsirestore._core.gaps import fill_gaps, interpolated
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.fitting import Fitted
from hsirestore.noise.low_rank import MANY_BANDS, SIGNIFICANT
from hsirestore.noise.prediction import photon_tail
from hsirestore.noise.random_noise import Spatial
from hsirestore.restore._components import Components, fit_components, shrink
from hsirestore.restore._giving_back import give_back_features, give_back_rare_spectra

_KEPT = 0.4  # the most of the removed noise that is kept; half as much where few components or none are dropped
_KEPT_FROM = 0.055, 0.095  # the share of the noise that is left in any case, over which that rises from nothing
_PATCHES = 128  # of the sample, which are enough to measure what the components leave


class Estimator(NamedTuple):
    components: Components
    spatial: Spatial
    sigma: Tensor  # (bands, 1, 1)
    low: Tensor  # (bands, 1, 1): the least measurement
    counts_photons: Tensor  # (bands, 1, 1)
    floor: Tensor  # (bands,): where the noise was clipped, or NaN
    unclipped_sigma: Tensor  # (bands,)
    neighbours: Tensor  # (bands,)
    deviations: Tensor  # (2, bands): see `give_back_features`
    whiten: Tensor | None  # (bands, bands), for values over their σ, if the bands share noise
    most_kept: float  # see `estimate`
    confidence: float

    def estimate(self, network: ComponentDenoiser, x: Tensor, usable: Tensor, lost: Tensor) -> Tensor:
        """The scene in `(bands, h, w)`, also at its `lost` pixels.

        A detector that whitens the cube needs some noise in every direction, or the little that is given back becomes
        false alarms. So some is kept where that is cheap, which is where the scene's own detail is strong.
        """
        basis, spatial = self.components, self.spatial
        level, analyse = spatial.level(x[:, None], usable[None])[0], basis.analyse / self.sigma[:, 0, 0]
        images = mix(analyse, x).sub_(mix(analyse, basis.mean))
        whole = fill_gaps(interpolated(images, lost, usable).where(usable | lost, torch.nan)) - basis.black
        clean = interpolated(shrink(network, whole, level, spatial.correlation) + basis.black, lost, usable)
        removed = mixed_into(torch.addcmul(-basis.mean / self.sigma, x, 1 / self.sigma), -basis.spectra, clean)
        if spatial.is_uneven or not usable.all():
            removed *= usable / level

        # A pixel that makes up a quarter of a component by itself has nothing to be averaged with.
        energy = ((images * usable / level).square() / basis.variances[:, None, None]).sum(0)
        lone = energy > basis.pixels / 4 + SIGNIFICANT * len(images)
        give_back_rare_spectra(removed, basis, self.whiten, lone, max(spatial.variance, 1))
        give_back_features(removed, self.deviations, self.neighbours, spatial.correlation)

        details = basis.details[:, None, None]
        left = (details / (details + level.square())).sum(0)  # in how many directions the noise stays in any case
        kept = self.most_kept * ramp(left / len(x), *_KEPT_FROM).square()
        scene = torch.addcmul(x, removed.mul_(self.confidence * (kept - 1) * level), self.sigma, out=removed)
        if lost.any():
            scene[:, lost] = mix(basis.spectra, clean[:, lost]) * self.sigma[:, 0] + basis.mean[:, 0]
        return scene

    def keep_sums(self, scene: Tensor, x: Tensor, usable: Tensor) -> None:
        """In place, scale each band of photon counts about its least value, to the sum that it has in `x`."""
        if self.counts_photons.any():
            scene.clamp_(min=self.low)
            wanted, found = ((part - self.low).mul_(usable).sum((1, 2), keepdim=True) for part in (x, scene))
            gain = (wanted.clamp(min=0) / found).where(self.counts_photons & (found > 0), 1)
            scene.sub_(self.low).mul_(gain).add_(self.low)

    def unclip(self, scene: Tensor) -> None:
        """In place, take out the bias of clipped noise, which raises the mean of dark areas."""
        for band in (~self.floor.isnan()).nonzero()[:, 0].tolist():
            floor, sigma = self.floor[band], self.unclipped_sigma[band]
            scene[band] = floor + sigma * unclipped((scene[band] - floor) / sigma)


def fit_estimator(fitted: Fitted, room: int) -> Estimator:
    """For a network with `room` for so many components."""
    survey, reading, sample, _, noise, spatial, _ = fitted
    sigma, floor, photon = noise.sigma.float(), reading.repeats.floor, reading.repeats.photon
    level = spatial.level(sample.values, sample.usable)
    basis = on_device(fit_components(fitted, level, room), CPU)

    x, usable, level = (part[..., :_PATCHES, :, :].cpu() for part in (sample.values, sample.usable, level))
    centred = mix(1 / sigma, x - basis.mean[..., None])
    residual = centred - mix(basis.spectra, mix(basis.analyse, centred))
    unclipped_sigma, is_clipped = sigma.clone(), ~floor.isnan()
    heights = spectra_at((x - mix(sigma, residual))[is_clipped], usable) - floor[is_clipped, None]
    unclipped_sigma[is_clipped] = deviation_before_clipping(heights, sigma[is_clipped])
    # Noise has a longer tail if it was clipped, is counted, or varies over the scene.
    in_pixels = unclipped_sigma / sigma * photon_tail(photon / sigma) * min(1 + spatial.spread / 2, 1.2)
    # The deviation that independent pixels would need for their 4×4 means to vary as these do, by their median.
    blocks = spectra_at(F.avg_pool2d(residual / level, 4), whole_squares(usable, 4, 4))
    in_blocks = 4 * blocks.abs().nanmedian(1).values / 0.6745 if blocks.shape[1] else torch.zeros_like(sigma)
    deviations = torch.stack([in_pixels, in_blocks.clamp(min=spatial.blocks**0.5)])

    whiten = None if noise.correlation is None else (noise.whitening()[0] * sigma).float()
    low, neighbours = reading.units.standardise(survey.low)[:, None, None], noise.neighbours().float()
    kept = _KEPT if neighbours.median() < 1 / 3 and len(basis.analyse) < len(x) >= MANY_BANDS else _KEPT / 2
    per_band = sigma[:, None, None], low, photon[:, None, None] > 0, floor, unclipped_sigma, neighbours, deviations
    return Estimator(basis, spatial, *per_band, whiten, kept, noise.confidence)


def _clipped_mean(z: Tensor) -> Tensor:
    """For a truth z deviations above the floor, `m = z Φ(z) + φ(z)`. The second moment is `z m + Φ(z)`."""
    mean: Tensor = z * torch.special.ndtr(z) + torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)
    return mean


def unclipped(height: Tensor) -> Tensor:
    """Its inverse, by Newton's steps, which its convexity makes safe. Nothing is put below the floor."""
    z = wanted = height.clamp(min=1 / math.sqrt(2 * math.pi))
    for _ in range(3):
        z = z - (_clipped_mean(z) - wanted) / torch.special.ndtr(z)
    return z


def deviation_before_clipping(height: Tensor, observed: Tensor) -> Tensor:
    """Each band's σ, from `(bands, n)` denoised heights above the floor and the deviation of the clipped noise."""
    sigma = observed
    for _ in range(8):
        z = unclipped(height / sigma[:, None])
        variance = z * _clipped_mean(z) + torch.special.ndtr(z) - _clipped_mean(z).square()
        sigma = observed / variance.clamp(1 / 2 - 1 / (2 * math.pi), 1).mean(1).sqrt()
    return sigma
