"""From a window that is free of defects to the estimate of its scene. All is in standard units."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, spectra_at, whole_squares
from hsirestore._core.gaps import bridge_lines, fill_gaps
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.cleaning import Cleaned, Noise
from hsirestore.noise.clipping import deviation_before_clipping, unclipped
from hsirestore.noise.covariance import MANY_BANDS
from hsirestore.noise.spatial import Spatial
from hsirestore.noise.survey import Survey
from hsirestore.restore._components import Components, fit_components
from hsirestore.restore._features import features_in
from hsirestore.restore._rare import rare_spectra
from hsirestore.restore._shrinking import shrink

_KEPT = 0.4  # the most of the removed noise that is kept; half as much where few components or none are dropped
_CLEAN_BAND = 2.5  # a band's deviation over its noise, under which it keeps less, since no detector leans on it
_KEPT_FROM = 0.055, 0.095  # the share of the noise that is left in any case, over which that rises from nothing
_ENOUGH_PIXELS = 4096  # to find the σ of clipped noise
_HALF_WITHIN = 0.6745  # deviations, of a normal distribution's mean


class Estimator(NamedTuple):
    components: Components
    spatial: Spatial
    sigma: Tensor  # (bands, 1, 1)
    most_kept: Tensor  # (bands, 1, 1): see `kept`
    confidence: float
    unevenness: Tensor  # (bands,): see `features_in`
    neighbours: Tensor  # (bands − 1,): the noise's correlation between them
    floor: Tensor  # (bands,): where the noise was clipped, or NaN
    unclipped_sigma: Tensor  # (bands,)
    low: Tensor  # (bands, 1, 1): what no estimate may pass, since no measurement does
    high: Tensor
    counts_photons: Tensor  # (bands, 1, 1)

    def estimate(self, network: ComponentDenoiser, x: Tensor, usable: Tensor, lost: Tensor) -> Tensor:
        """The scene in `(bands, h, w)`, also at its `lost` pixels."""
        basis, spatial = self.components, self.spatial
        level = spatial.level(x[:, None], usable[None])[0]
        white = mix(basis.whiten, x - basis.mean)
        images = mix(basis.axes.T, white)

        whole = _whole(images, usable, lost) - basis.black
        clean = shrink(network, whole, basis.variances - basis.details - 1, level, spatial.correlation) + basis.black
        if lost.any():
            clean = bridge_lines(clean, lost, usable)
        scene = mix(basis.spectra, clean).add_(basis.mean)

        weight = usable / level
        residual = white.flatten(1).addmm_(basis.axes, images.flatten(1), alpha=-1).view_as(x).mul_(weight)
        row, column, rare = rare_spectra(residual, len(x) - len(images), basis.is_lone(images * weight))
        scene[:, row, column] += basis.colour @ (rare * level[row, column])

        removed = torch.sub(x, scene, out=white).mul_(weight).div_(self.sigma)
        (bands, features), kept = features_in(removed, self.unevenness, self.neighbours), self.kept(level)
        removed.mul_(kept).index_add_(0, bands, features * (1 - kept[bands]))
        scene.addcmul_(removed.mul_(level), self.sigma)
        return scene if self.confidence else torch.where(usable, x, scene)

    def kept(self, level: Tensor) -> Tensor:
        """The share of what is removed that goes back in.

        A detector that whitens the cube needs some noise in every direction, or the little that was given back becomes
        false alarms. That is cheap where little is gained, which is where the scene's own detail is strong.
        """
        details, (least, most) = self.components.details[:, None, None], _KEPT_FROM
        level = level if self.spatial.is_uneven else level[:1, :1]
        left = (details / (details + level.square())).sum(0) / len(self.sigma)
        return 1 - self.confidence * (1 - self.most_kept * ((left - least) / (most - least)).clamp(0, 1).square())

    def with_sums(self, scene: Tensor, x: Tensor, usable: Tensor) -> Tensor:
        """In place, scale each band of photon counts about its least value, to the sum that it has in `x`."""
        if self.counts_photons.any():
            wanted, found = ((part - self.low).mul_(usable).sum((1, 2), keepdim=True) for part in (x, scene))
            gain = (wanted.clamp(min=0) / found).where(self.counts_photons & (found > 0), 1)
            scene.sub_(self.low).mul_(gain).add_(self.low)
        return scene

    def within_range(self, scene: Tensor, unclip: bool) -> Tensor:
        """In place, take out the bias of clipped noise, and keep each band within what was measured of it."""
        for band in (~self.floor.isnan() & unclip).nonzero()[:, 0].tolist():
            floor, sigma = self.floor[band], self.unclipped_sigma[band]
            scene[band] = floor + sigma * unclipped((scene[band] - floor) / sigma)
        return scene.clamp_(self.low, self.high)


def fit_estimator(survey: Survey, noise: Noise, sample: Cleaned, room: int) -> Estimator:
    """For a network with `room` for so many components at once."""
    x, usable, reading = sample.values, sample.marks.usable, noise.defects.reading
    sigma, correlation, floor = noise.bands.sigma.float(), noise.bands.correlation, reading.repeats.floor
    level = noise.spatial.level(x, usable)
    basis = fit_components(x, usable, level, noise, room)
    mean = basis.mean[..., None]
    projected = mix(basis.spectra, mix(basis.axes.T, mix(basis.whiten, x - mean))).add_(mean)

    unclipped_sigma = sigma
    if not floor.isnan().all():
        heights = spectra_at(projected, usable)[:, :_ENOUGH_PIXELS] - floor[:, None]
        unclipped_sigma = deviation_before_clipping(heights, sigma)

    is_cut_short = correlation is None and len(basis.variances) < len(x) >= MANY_BANDS
    spectra = spectra_at(x, usable)
    deviation = spectra.sub_(basis.mean[:, 0]).square_().mean(1).sqrt()
    most_kept = (_KEPT if is_cut_short else _KEPT / 2) * (deviation / sigma / _CLEAN_BAND).clamp(max=1)
    return Estimator(
        components=basis,
        spatial=noise.spatial,
        sigma=sigma[:, None, None],
        most_kept=most_kept[:, None, None],
        confidence=noise.bands.confidence,
        unevenness=(_block_deviation((x - projected).div_(level), usable) / sigma).clamp(min=noise.spatial.blocks**0.5),
        neighbours=x.new_zeros(len(x) - 1) if correlation is None else correlation.diagonal(1).float(),
        floor=floor,
        unclipped_sigma=unclipped_sigma,
        low=reading.units.standardise(survey.low)[:, None, None],
        high=reading.units.standardise(survey.high)[:, None, None],
        counts_photons=reading.repeats.photon[:, None, None] > 0,
    )


def _block_deviation(residual: Tensor, usable: Tensor) -> Tensor:
    """For each band, the deviation that independent pixels would need for their 4×4 means to vary as these do."""
    blocks = spectra_at(F.avg_pool2d(residual, 4), whole_squares(usable, 4, 4))
    return 4 * blocks.abs().nanmedian(1).values / _HALF_WITHIN if blocks.shape[1] else blocks.new_zeros(len(blocks))


def _whole(images: Tensor, usable: Tensor, lost: Tensor) -> Tensor:
    """The components without gaps, which would make edges."""
    if lost.any():
        images, usable = bridge_lines(images, lost, usable), usable | lost
    return fill_gaps(images.where(usable, torch.nan))
