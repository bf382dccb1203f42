"""The weights with which a sensor's pixel sees the finer ones around it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.caching import cached
from hsirestore._core.devices import CPU, uploaded
from hsirestore._core.filters import Correlation, Filter, Separable
from hsirestore._core.resample import mirrored


@dataclass(frozen=True)
class Stencil:
    """Along each axis, the middle of the weights of coarse pixel i lies at the fine pixel `scale · i + centre`.

    The `factors` are `(…, h)` down and `(…, w)` across, or one of `(…, h, w)`. Any first axes count the bands, or the
    images and then the bands.
    """

    scale: int
    centre: float
    factors: tuple[Tensor, ...]
    is_box: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.factors[0].shape[-1 if len(self.factors) == 2 else -2], self.factors[-1].shape[-1]

    def filter(self, old: tuple[int, int], new: tuple[int, int]) -> Filter:
        """From `old` fine pixels, which are mirrored at the borders, to `new` coarse ones."""
        height, width = map(int, self.size)
        rows, row_taps = _pixels(self.scale, self.centre, height, old[0], new[0])
        columns, column_taps = _pixels(self.scale, self.centre, width, old[1], new[1])
        if len(self.factors) == 1:
            return Correlation(rows, columns, self.factors[0], self.scale)
        is_whole = old == (self.scale * new[0], self.scale * new[1]) and 2 * self.centre == self.scale - 1
        down, across = (factor.unsqueeze(-2) for factor in self.factors)
        return Separable((row_taps, down), (column_taps, across), self.is_box and is_whole)


def outer(factors: tuple[Tensor, ...]) -> Tensor:
    """The weights as `(…, h, w)`."""
    return factors[0] if len(factors) == 1 else factors[0][..., None] * factors[1][..., None, :]


def stacked(weights: Sequence[Tensor]) -> Tensor:
    """The same factor of each band, padded to one size around their middles."""
    like = ([x for x in weights if not x.is_cpu] or weights)[0]
    size = [max(sides) for sides in zip(*(x.shape for x in weights), strict=True)]
    margins = ([(size[axis] - x.shape[axis]) // 2 for axis in (-1, -1, -2, -2)[: 2 * x.ndim]] for x in weights)
    padded = [F.pad(uploaded(x, like.device, like.dtype), by) for x, by in zip(weights, margins, strict=True)]
    return torch.stack(padded)


@cached
def _pixels(scale: int, centre: float, side: int, old: int, new: int) -> tuple[Tensor, Tensor]:
    """The fine pixels that a stencil passes along one axis; and as `(new, side)`, those of each step."""
    first = round(centre - (side - 1) / 2)
    line = mirrored(torch.arange(first, first + scale * (new - 1) + side, device=CPU), old)
    return line, line.unfold(0, side, scale).contiguous()
