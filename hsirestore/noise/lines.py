"""Families of parallel lines, along which stripes may run, and sums along them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.regions import Region

_COSINES = 3  # slow ones, along each line
LONG = 128  # pixels, beyond which a scene may repeat itself along a line

Places = tuple[Tensor, Tensor]  # the rows of some `(n, h, w)` pixels, as `(n, h, 1)`, and their columns, as `(n, 1, w)`


def places_in(region: Region) -> Places:
    rows, columns = (torch.arange(side.start, side.stop) for side in region)
    return rows[None, :, None], columns[None, None]


class Lines(NamedTuple):
    """The lines at `angle`, in radians from the columns, in an image of this size."""

    angle: float
    height: int
    width: int
    spacing: float = 1.0  # from one to the next, in pixels
    phase: float = 0.5  # how far into the first line the image starts, as a share of that

    @property
    def are_narrow(self) -> bool:
        """Whether they are far narrower than a pixel, so that each holds only some of the pixels along it."""
        return self.spacing < 0.5

    @property
    def total(self) -> int:
        return int(self._extent(self.angle) / self.spacing + self.phase) + 1

    @property
    def length(self) -> float:
        return self._extent(self.angle - math.pi / 2) + 1

    def through(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Which line each pixel lies on, in a shape that broadcasts over the pixels."""
        if self.angle in (0, math.pi / 2):
            rows, columns = (rows, columns.new_zeros(())) if self.angle else (rows.new_zeros(()), columns)
        return (self._position(self.angle, rows, columns) / self.spacing + self.phase).long().clamp(0, self.total - 1)

    def weights(self, rows: Tensor, columns: Tensor) -> Tensor:
        """`(1 + cosines, …)`: 1, and each cosine at the pixels' places along their lines."""
        along = (self._position(self.angle - math.pi / 2, rows, columns) + 0.5) / self.length
        turns = [k * along for k in range(1, _COSINES + 1)]
        if self.length > LONG:  # a scene that repeats itself is hidden from slow cosines, but not from a chirp
            turns[-1] = 4 * self.length / LONG * along.square()
        return torch.stack([torch.ones_like(along), *(math.sqrt(2) * (math.pi * t).cos() for t in turns)]).float()

    def _position(self, angle: float, rows: Tensor, columns: Tensor) -> Tensor:
        """The distance across lines at `angle`, from the first that touches the image."""
        down, across = -math.sin(angle), math.cos(angle)
        first = min(0, down * (self.height - 1)) + min(0, across * (self.width - 1))
        return rows.double() * down + columns.double() * across - first

    def _extent(self, angle: float) -> float:
        return abs(math.sin(angle)) * (self.height - 1) + abs(math.cos(angle)) * (self.width - 1)


class LineSums(NamedTuple):
    """Sums of some quantities along some of a family's lines."""

    lines: Tensor  # (lines,): which
    sums: Tensor  # (lines, k, quantities)

    @staticmethod
    def of(index: Tensor, values: Tensor, weights: Tensor) -> "LineSums":
        """From each pixel's line, `(pixels, quantities)` and `(k, pixels)` weights."""
        order = index.argsort(stable=True)
        lines, counts = index[order].unique_consecutive(return_counts=True)
        starts = counts.cumsum(0) - counts
        sums = [
            torch.nn.functional.embedding_bag(order, values, starts, mode="sum", per_sample_weights=row[order])
            for row in weights
        ]
        return LineSums(lines, torch.stack(sums, 1).double())

    def merged(self, other: "LineSums") -> "LineSums":
        lines, places = torch.cat([self.lines, other.lines]).unique(return_inverse=True)
        sums = self.sums.new_zeros(len(lines), *self.sums.shape[1:])
        return LineSums(lines, sums.index_add_(0, places, torch.cat([self.sums, other.sums])))

    def whole(self, count: int) -> Tensor:
        """`(k, quantities, count)`: the sums of all the lines, with zeros for those that nothing was seen of."""
        return self.sums.new_zeros(count, *self.sums.shape[1:]).index_copy_(0, self.lines, self.sums).permute(1, 2, 0)
