"""Finding real features that show in only a few bands, such as a gas plume or a fire.

Where what was removed has a mean, over a few pixels and bands, that noise would not have, it was not noise.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import any_along

_SIGNIFICANT = 5.5  # deviations; about one place in 25 million is this far out by chance
# The rectangles that are tested, in blocks of 2×2 pixels, and the smaller ones, in pixels, whose means come back.
_SHAPES = {(4, 4): (3, 3), (2, 2): (3, 3), (1, 4): (1, 5), (4, 1): (5, 1), (1, 1): (1, 1)}


def features_in(removed: Tensor, unevenness: Tensor, correlation: Tensor) -> tuple[Tensor, Tensor]:
    """The bands of `(bands, h, w)` that hold a feature, and for each of those the part of `removed` to give back.

    `removed` is in units of each value's noise. `unevenness`, `(bands,)`, is how much more the means of its blocks
    vary than those of independent values would. `correlation`, `(bands − 1,)`, is that between neighbouring bands.
    """
    height, width = removed.shape[1:]
    blocks = F.avg_pool2d(removed, 2, ceil_mode=True, divisor_override=2).div_(unevenness[:, None, None])
    # A narrow absorption shows in a band, and half as much in the two beside it. That sum has a variance of
    # 1.5 + 2ρ₁ + ρ₂ / 2, for correlations ρ at one and two bands, and ρ₂ is taken to be no more than ρ₁.
    padded = F.pad(blocks, (0, 0, 0, 0, 1, 1))
    shared = F.pad(correlation, (0, 1)).clamp(min=0)[:, None, None]
    peaks = (padded[:-2] + padded[2:]).mul_(0.5).add_(blocks).div_((1.5 + 2.5 * shared).sqrt())

    places = {shape: _significant(blocks, peaks, *shape) for shape in _SHAPES}
    bands = any_along(torch.stack([any_along(found.flatten(1), 1) for found in places.values()]), 0).nonzero()[:, 0]
    left = removed[bands]
    for shape, (tall, wide) in _SHAPES.items():
        some = any_along(places[shape][bands].flatten(1), 1).nonzero()[:, 0]
        if len(some):
            where = places[shape][bands[some]].repeat_interleave(2, 1).repeat_interleave(2, 2)[:, :height, :width]
            mirrored = F.pad(left[some], (wide // 2, wide // 2, tall // 2, tall // 2), "replicate")
            left[some] -= _sums(mirrored, tall, wide)[:, :height, :width] * where / (tall * wide)
    return bands, removed[bands] - left


def _significant(blocks: Tensor, peaks: Tensor, tall: int, wide: int) -> Tensor:
    """The blocks that lie in a significant rectangle of this size, or beside one, where a feature's rim is faint."""
    found = torch.zeros(len(blocks) + 2, *blocks.shape[1:], dtype=torch.bool, device=blocks.device)
    for scores, steps in ((blocks, (1,)), (peaks, (0, 1, 2)))[: 2 if tall == wide else 1]:
        sums, least = _sums(scores, tall, wide).abs(), _SIGNIFICANT * (tall * wide) ** 0.5
        bands = (sums.amax((1, 2)) > least).nonzero()[:, 0]
        if len(bands):
            hits = F.pad((sums[bands] > least).float(), (2, 2, 2, 2))
            covered = _sums(hits, tall + 2, wide + 2, before=True)[:, 3:-1, 3:-1] > 0
            for step in steps:
                found[bands + step] |= covered
    return found[1:-1]


def _sums(x: Tensor, tall: int, wide: int, before: bool = False) -> Tensor:
    """The sum over the rectangle that starts at each place of `(bands, h, w)`, or that ends there."""
    x = F.pad(x, (wide - 1, 0, tall - 1, 0) if before else (0, wide - 1, 0, tall - 1))
    for axis, size in ((1, tall), (2, wide)):
        first, *others = x.unfold(axis, size, 1).unbind(-1)
        x = sum(others, first)
    return x
