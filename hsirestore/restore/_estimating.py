"""From a window that is free of defects to the estimate of its scene. All is in standard units."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, mixed_into, spectra_at, whole_squares
from hsirestore._core.devices import CPU, on_device
from hsirestore._core.gaps import fill_gaps, interpolated
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.clipping import deviation_before_clipping, unclipped
from hsirestore.noise.fitting import Fitted
from hsirestore.noise.impulses import photon_tail
from hsirestore.noise.low_rank import MANY_BANDS
from hsirestore.noise.spatial import Spatial
from hsirestore.restore._components import Components, fit_components
from hsirestore.restore._giving_back import give_back_features, give_back_rare_spectra
from hsirestore.restore._shrinking import shrink

_KEPT = 0.4  # the most of the removed noise that is kept; half as much where few components or none are dropped
_KEPT_FROM = 0.055, 0.095  # the share of the noise that is left in any case, over which that rises from nothing
_PATCHES = 128  # of the sample, which are enough to measure what the components leave
_HALF_WITHIN = 0.6745  # deviations, of a normal distribution's mean


class Estimator(NamedTuple):
    components: Components
    spatial: Spatial
    sigma: Tensor  # (bands, 1, 1)
    whiten: Tensor | None  # (bands, bands), for values over their σ, if the bands share noise
    most_kept: float  # see `estimate`
    confidence: float
    deviations: Tensor  # (2, bands): see `give_back_features`
    neighbours: Tensor  # (bands,)
    floor: Tensor  # (bands,): where the noise was clipped, or NaN
    unclipped_sigma: Tensor  # (bands,)
    low: Tensor  # (bands, 1, 1): the least measurement
    counts_photons: Tensor  # (bands, 1, 1)

    def estimate(self, network: ComponentDenoiser, x: Tensor, usable: Tensor, lost: Tensor) -> Tensor:
        """The scene in `(bands, h, w)`, also at its `lost` pixels.

        A detector that whitens the cube needs some noise in every direction, or the little that is given back becomes
        false alarms. So some is kept where that is cheap, which is where the scene's own detail is strong.
        """
        basis, spatial = self.components, self.spatial
        level = spatial.level(x[:, None], usable[None])[0]
        analyse = basis.analyse / self.sigma[:, 0, 0]
        images = mix(analyse, x).sub_(mix(analyse, basis.mean))

        whole = fill_gaps(interpolated(images, lost, usable).where(usable | lost, torch.nan)) - basis.black
        clean = interpolated(shrink(network, whole, level, spatial.correlation) + basis.black, lost, usable)
        removed = mixed_into(torch.addcmul(-basis.mean / self.sigma, x, 1 / self.sigma), -basis.spectra, clean)
        if spatial.is_uneven or not usable.all():
            removed *= usable / level

        lone = basis.is_lone(images * usable / level)
        give_back_rare_spectra(removed, basis, self.whiten, lone, max(spatial.variance, 1))
        give_back_features(removed, self.deviations, self.neighbours, spatial.correlation)

        details = basis.details[:, None, None]
        left = (details / (details + level.square())).sum(0)  # in how many directions the noise stays in any case
        least, most = _KEPT_FROM
        kept = self.most_kept * ((left / len(x) - least) / (most - least)).clamp(0, 1).square()
        scene = torch.addcmul(x, removed.mul_(self.confidence * (kept - 1) * level), self.sigma, out=removed)
        if lost.any():
            scene[:, lost] = mix(basis.spectra, clean[:, lost]) * self.sigma[:, 0] + basis.mean[:, 0]
        return scene

    def with_sums(self, scene: Tensor, x: Tensor, usable: Tensor) -> Tensor:
        """In place, scale each band of photon counts about its least value, to the sum that it has in `x`."""
        if self.counts_photons.any():
            wanted, found = (
                (part - self.low).mul_(usable).sum((1, 2), keepdim=True) for part in (x, scene.clamp_(min=self.low))
            )
            gain = (wanted.clamp(min=0) / found).where(self.counts_photons & (found > 0), 1)
            scene.sub_(self.low).mul_(gain).add_(self.low)
        return scene

    def unclip(self, scene: Tensor) -> None:
        """In place, take out the bias of clipped noise."""
        for band in (~self.floor.isnan()).nonzero()[:, 0].tolist():
            floor, sigma = self.floor[band], self.unclipped_sigma[band]
            scene[band] = floor + sigma * unclipped((scene[band] - floor) / sigma)


def fit_estimator(fitted: Fitted, room: int) -> Estimator:
    """For a network with `room` for so many components."""
    (survey, noise, sample, _), reading = fitted, fitted.noise.defects.reading
    sigma, correlation, floor = noise.bands.sigma.float(), noise.bands.correlation, reading.repeats.floor
    level = noise.spatial.level(sample.values, sample.marks.usable)
    basis = on_device(fit_components(sample.values, sample.marks.usable, level, noise, room), CPU)

    x, usable, level = (part[..., :_PATCHES, :, :].cpu() for part in (sample.values, sample.marks.usable, level))
    centred = mix(1 / sigma, x - basis.mean[..., None])
    residual = centred - mix(basis.spectra, mix(basis.analyse, centred))
    in_blocks = _block_deviation(residual / level, usable).clamp(min=noise.spatial.blocks**0.5)
    unclipped_sigma, is_clipped = sigma.clone(), ~floor.isnan()
    heights = spectra_at((x - mix(sigma, residual))[is_clipped], usable) - floor[is_clipped, None]
    unclipped_sigma[is_clipped] = deviation_before_clipping(heights, sigma[is_clipped])
    # Noise has a longer tail if it was clipped, is counted, or varies over the scene.
    in_pixels = (
        unclipped_sigma / sigma * photon_tail(reading.repeats.photon / sigma) * min(1 + noise.spatial.spread / 2, 1.2)
    )
    is_cut_short = noise.bands.neighbours().median() < 1 / 3 and len(basis.variances) < len(x) >= MANY_BANDS
    return Estimator(
        components=basis,
        spatial=noise.spatial,
        sigma=sigma[:, None, None],
        whiten=None if correlation is None else (noise.bands.whitening()[0] * sigma).float(),
        most_kept=_KEPT if is_cut_short else _KEPT / 2,
        confidence=noise.bands.confidence,
        deviations=torch.stack([in_pixels, in_blocks]),
        neighbours=noise.bands.neighbours().float(),
        floor=floor,
        unclipped_sigma=unclipped_sigma,
        low=reading.units.standardise(survey.low)[:, None, None],
        counts_photons=reading.repeats.photon[:, None, None] > 0,
    )


def _block_deviation(residual: Tensor, usable: Tensor) -> Tensor:
    """For each band, the deviation that independent pixels would need for their 4×4 means to vary as these do."""
    blocks = spectra_at(F.avg_pool2d(residual, 4), whole_squares(usable, 4, 4))
    return 4 * blocks.abs().nanmedian(1).values / _HALF_WITHIN if blocks.shape[1] else blocks.new_zeros(len(blocks))
