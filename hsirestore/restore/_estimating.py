"""From a window without defects to its scene, in standard units. What is too large to be noise is given back."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import around, cell_sums, mix, mixed_into, per_band, ramp, spectra_at, whole_squares
from hsirestore._core.devices import CPU, on_device
from hsirestore._core.gaps import fill_gaps, interpolated
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.fitting import Fitted
from hsirestore.noise.low_rank import MANY_BANDS, SIGNIFICANT
from hsirestore.noise.prediction import CACHED, photon_tail
from hsirestore.noise.random_noise import Spatial
from hsirestore.restore._components import Components, fit_components, shrink

_KEPT = 0.4  # the most of the removed noise that is kept; half as much where few components or none are dropped
_KEPT_FROM = 0.055, 0.095  # the share of the noise that is left in any case, over which that rises from nothing
_PATCHES = 128  # of the sample, which are enough to measure what the components leave
_WORTH_A_LOOK = {1: 3.2, 2: 2.7, 4: 2}  # the z-score that is, for cells of each side in pixels
_SPANS = [0, 1, 0], [1, 1, 0], [0, 1, 1], [1, 1, 1]  # the cells that a box may cover along an axis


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
    of_bands = sigma[:, None, None], low, photon[:, None, None] > 0, floor, unclipped_sigma, neighbours, deviations
    return Estimator(basis, spatial, *of_bands, whiten, kept, noise.confidence)


def give_back_rare_spectra(
    removed: Tensor, basis: Components, whiten: Tensor | None, lone: Tensor, swing: float
) -> None:
    """In place, from what was `removed`, as contiguous `(bands, h, w)` in units of each value's noise.

    Rare spectra lie outside the components, and the `lone` pixels get back all that does. `whiten` makes the bands
    independent. Resampled noise is up to `swing` times as strong in a pixel as around it.
    """
    removed, lone, shape, freedom = removed.flatten(1), lone.flatten(), lone.shape, len(removed) - len(basis.analyse)
    scatter = (2 * freedom) ** 0.5  # of the energy that plain noise has there
    energy = torch.zeros_like(removed[0])
    for band in removed if whiten is None else mix(whiten, removed):  # without a copy of them all
        energy.addcmul_(band, band)
    pixels = ((lone | (energy > len(removed) + 2 * scatter)) & (freedom > 0)).nonzero()[:, 0]
    index, inside = around(pixels, shape, (1, 1))
    spectra = removed[:, index] * inside  # the pixel itself is the fifth of nine
    spectra -= mix(basis.spectra, mix(basis.analyse, spectra))
    white = spectra if whiten is None else mix(whiten, spectra)
    energies, distances = white.square().sum(0), (white - white[:, 4, None]).square_().sum(0) / 2

    # Noise can be stronger in one pixel than the map of its level says. Then it is rough along the spectrum, unlike
    # every neighbour's, and matched in size by most of them.
    rough = white[:, 4].diff(dim=0).square().sum(0) / 2
    level = rough.minimum(swing * energies.sort(0).values[3].minimum(distances.sort(0).values[1]))
    level = level.div(freedom).clamp(min=1)

    # Neighbours of the same material are averaged, so that it comes back with less of the noise.
    is_alike = (distances < level * (freedom + 3 * scatter)) & (2 * distances < energies[4] + energies - 2 * scatter)
    count = is_alike.sum(0)
    pooled = (white * is_alike).sum(1).square().sum(0) / count / level
    sureness = ((pooled - freedom) / scatter / SIGNIFICANT * 3 / 2 - 1).clamp(0, 1)  # a half at the significant z-score
    share = ((1 - freedom / pooled) * sureness / count).nan_to_num()
    removed[:, pixels] -= spectra[:, 4].where(lone[pixels], (spectra * is_alike).sum(1) * share)


def give_back_features(removed: Tensor, deviations: Tensor, neighbours: Tensor, correlation: Tensor) -> None:
    """Likewise, boxes of up to 3 bands by 3×3 cells whose sum is significant, such as a gas plume or a fire.

    `deviations`, `(2, bands)`, is how much more than independent noise the pixels vary, and the larger cells. The noise
    has the correlation `neighbours`, `(bands,)`, between bands, and `correlation` between pixels, down and across.
    """
    cells, values, (_, height, width) = removed, removed.view(-1), removed.shape
    values[_in_significant_boxes(cells, 1, deviations[0], neighbours, correlation)] = 0
    for side in list(_WORTH_A_LOOK)[1:]:
        cells = cell_sums(cells).div_(2)
        found = _in_significant_boxes(cells, side, deviations[1], neighbours, 0 * correlation)
        band, row, column = torch.unravel_index(found[:, None, None], cells.shape)
        within = torch.arange(side, device=cells.device)
        rows = (row * side + within[:, None]).clamp(max=height - 1)
        columns = (column * side + within).clamp(max=width - 1)
        pixels = ((band * height + rows) * width + columns).flatten()
        neighbourhoods, _ = around(pixels, removed.shape, (0, 1, 1))
        values[pixels] -= values[neighbourhoods].mean(0)  # only the local mean comes back


def _in_significant_boxes(
    cells: Tensor, side: int, deviation: Tensor, neighbours: Tensor, correlation: Tensor
) -> Tensor:
    """The flat index of the cells in them. Only boxes around a cell that is worth a look are tested."""
    step = max(CACHED // cells[0].numel(), 1) if cells.is_cpu else len(cells)
    parts = zip(cells.split(step), per_band(_WORTH_A_LOOK[side] * deviation, cells).split(step), strict=True)
    centres = torch.cat([part.abs() > least for part, least in parts]).flatten().nonzero()[:, 0]
    band, (index, inside) = centres // cells[0].numel(), around(centres, cells.shape, (1, 1, 1))

    spans = torch.tensor(_SPANS, dtype=cells.dtype).to(cells.device)
    boxes, lengths = torch.kron(spans, torch.kron(spans, spans)), spans.sum(1, keepdim=True)
    # The variance of a sum of values, none of which correlate more than neighbours do.
    along, down, across = (lengths + lengths * (lengths - 1) * rho.clamp(min=0) for rho in (neighbours, *correlation))
    variances = (along[:, None] * torch.kron(down, across)).flatten(0, 1)
    sizes = mix(boxes, cells.flatten()[index] * inside).square_().div_(SIGNIFICANT**2 * variances[:, band])
    some = (sizes.amax(0) > deviation[band].square()).nonzero()[:, 0]

    variance = deviation[band[some]].square()
    if side == 1:  # shot noise is stronger where its own band is bright, so the frame around a box has a say too
        square = cells.flatten()[around(centres[some], cells.shape, (1, 2, 2))[0]].unflatten(0, (3, 5, 5))
        frame = torch.cat([square[:, ::4], square[:, :, ::4].transpose(1, 2)]).diff(dim=2)
        variance = variance.maximum(frame.square().mean((0, 1, 2)) / 2)
    covered = mix(boxes.T, (sizes[:, some] > variance).to(cells.dtype)) > 0
    found: Tensor = index[:, some][covered & inside[:, some]].unique()
    return found


def _clipped_mean(z: Tensor) -> Tensor:
    """Of normal noise on a truth z deviations above the floor: `m = z Φ(z) + φ(z)`. The second moment is `z m + Φ`."""
    mean: Tensor = z * torch.special.ndtr(z) + torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)
    return mean


def unclipped(height: Tensor) -> Tensor:
    """The inverse of m, by Newton's steps, which its convexity makes safe. Nothing is put below the floor."""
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
