"""Giving back what was removed but is too large to be noise: rare spectra, and features that show in a few bands.

Both work in place on what was removed, as contiguous `(bands, h, w)` in units of each value's noise.
"""

import torch
from torch import Tensor

from hsirestore._core.algebra import around, cell_sums, mix, per_band
from hsirestore.noise.low_rank import SIGNIFICANT
from hsirestore.noise.prediction import CACHED
from hsirestore.restore._components import Components

_WORTH_A_LOOK = {1: 3.2, 2: 2.7, 4: 2}  # the z-score that is, for cells of each side in pixels
_SPANS = [0, 1, 0], [1, 1, 0], [0, 1, 1], [1, 1, 1]  # the cells that a box may cover along an axis


def give_back_rare_spectra(
    removed: Tensor, basis: Components, whiten: Tensor | None, lone: Tensor, swing: float
) -> None:
    """Those that lie outside the components. The `lone` pixels get back all that does.

    `whiten` makes the bands independent. Resampled noise is up to `swing` times as strong in a pixel as around it.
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
    """Those in boxes of up to 3 bands by 3×3 cells whose sum is significant, such as a gas plume or a fire.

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
