"""Giving back the rare spectra that lie outside the principal components."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import AROUND

# In deviations of the energy that plain noise has outside the components:
_WORTH_A_LOOK = 3
_SAME = 3  # two residuals that differ by no more than noise are of one material
_SURE = 4, 8  # from the first to the second, the share that is given back rises from none to all
_NARROW = 5.5  # deviations of one value, from which it is a narrow feature, and comes back whole


def rare_spectra(residual: Tensor, freedom: int, lone: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows and columns at which `residual` is too large to be noise, and the `(bands, n)` part to give back.

    `residual` is `(bands, h, w)`, with unit noise in `freedom` directions. The `lone` pixels get all of theirs.
    """
    height, width = lone.shape
    energy, scatter = _energy(residual), math.sqrt(2 * freedom)
    row, column = ((lone | (energy > freedom + _WORTH_A_LOOK * scatter)) & (freedom > 0)).nonzero(as_tuple=True)
    own = residual[:, row, column]
    if not len(row):
        return row, column, own

    def neighbour(down: int, across: int) -> Tensor:
        inside = (row + down >= 0) & (row + down < height) & (column + across >= 0) & (column + across < width)
        spectra: Tensor = residual[:, (row + down).clamp(0, height - 1), (column + across).clamp(0, width - 1)]
        return spectra.mul_(inside)

    neighbours = [neighbour(*step) for step in AROUND]
    distances = torch.stack([(other - own).square_().sum(0) / 2 for other in neighbours])
    around = torch.stack([F.pad(energy, (1, 1, 1, 1))[row + 1 + down, column + 1 + across] for down, across in AROUND])

    # Noise can be stronger in one pixel than the map of its level says. Then the residual is rough along the
    # spectrum, unlike every neighbour's, and matched in size by most of them.
    rough = own.diff(dim=0).square().sum(0) / 2
    middle = around.sort(0).values[3]  # the median, which itself is not deterministic on CUDA
    level = torch.stack([rough, distances.amin(0), middle]).amin(0).div(freedom).clamp(min=1)

    # Neighbours of the same material are averaged, so that it comes back with less of the noise.
    total, count = own.clone(), torch.ones_like(level)
    for spectra, distance, other in zip(neighbours, distances, around, strict=True):
        is_near = distance < level * (freedom + _SAME * scatter)
        is_alike = is_near & (2 * distance < energy[row, column] + other - 2 * scatter)
        total += spectra * is_alike
        count += is_alike
    pooled = total.square().sum(0) / count / level
    sureness = ((pooled - freedom) / scatter - _SURE[0]).div(_SURE[1] - _SURE[0]).clamp(0, 1)
    share = ((1 - freedom / pooled) * sureness).nan_to_num()
    return row, column, own.where(lone[row, column] | (own.abs() > _NARROW * level.sqrt()), total * (share / count))


def _energy(x: Tensor) -> Tensor:
    """The sum of squares over the bands, without a copy of them all."""
    total = torch.zeros_like(x[0])
    for band in x:
        total.addcmul_(band, band)
    return total
