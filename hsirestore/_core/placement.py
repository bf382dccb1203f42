"""Where a guide lies on the fine grid of a cube."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.regions import Region, shifted


class Placement(NamedTuple):
    """The fine grid is the cube's, with `scale` pixels for each of its own along a side."""

    scale: int
    size: tuple[int, int]  # the guide's height and width
    corner: tuple[int, int] = (0, 0)  # the guide's row and column that lie nearest to the fine grid's first
    rest: tuple[float, float] = (0, 0)  # and how far beyond them that lies

    def in_guide(self, fine: Region) -> Region:
        """What the guide has of a region of the fine grid, or one pixel if it has none."""
        sides = []
        for side, start, size in zip(fine, self.corner, self.size, strict=True):
            first = min(max(side.start + start, 0), size - 1)
            sides.append(slice(first, min(max(side.stop + start, first + 1), size)))
        return Region(*sides)

    def laid_out(self, values: Tensor, fine: Region) -> Tensor:
        """The `(bands, h, w)` values of `in_guide(fine)` over the whole of `fine`, with NaN beyond the guide."""
        if values.isinf().any():
            raise ValueError("guide must be finite, but holds infinity; mark such values as no-data")
        result = values.new_full((len(values), *fine.size), torch.nan)
        held = Region(*(shifted(side, -start) for side, start in zip(self.in_guide(fine), self.corner, strict=True)))
        if all(whole.start <= part.start < whole.stop for part, whole in zip(held, fine, strict=True)):
            held.within(fine).of(result).copy_(values)
        return result

    def covered(self, height: int, width: int) -> Region:
        """The pixels of a cube of this size that the guide covers. It may be empty."""
        sides = zip(self.corner, self.size, (height, width), strict=True)
        return Region(
            *(slice(max(-(at // self.scale), 0), min((size - at) // self.scale, end)) for at, size, end in sides)
        )
