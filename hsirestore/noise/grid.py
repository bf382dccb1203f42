"""Rows and columns that only repeat the one before, as after enlarging by nearest neighbour.

Their noise would pass for scene, so `denoise` works on the image without them, and repeats its result in the same way.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.layout import Shape
from hsirestore._core.regions import Region

_LONGEST = 8  # lines; a longer run of equal ones is fill
_LEAST = 0.05  # the share of the lines that must be copies


class Grid(NamedTuple):
    """For each row and each column of the image, its number among the distinct ones."""

    rows: Tensor
    columns: Tensor

    @property
    def size(self) -> tuple[int, int]:
        return int(self.rows[-1]) + 1, int(self.columns[-1]) + 1

    def under(self, region: Region) -> Region:
        """The distinct pixels that a region shows."""
        numbers = (lines[side] for lines, side in zip(self, region, strict=True))
        return Region(*(slice(int(lines[0]), int(lines[-1]) + 1) for lines in numbers))

    def distinct(self, x: Tensor, region: Region) -> Tensor:
        """The region's `(…, h, w)` values without the copies."""
        for axis, lines, side in zip((-2, -1), self, region, strict=True):
            firsts = torch.searchsorted(lines[side], lines[side].unique())
            x = x if len(firsts) == x.shape[axis] else x.index_select(axis, firsts.to(x.device))
        return x

    def repeated(self, x: Tensor, region: Region) -> Tensor:
        """The inverse of `distinct`."""
        for axis, lines, side in zip((-2, -1), self, region, strict=True):
            numbers = lines[side] - lines[side][0]
            x = x if len(numbers) == x.shape[axis] else x.index_select(axis, numbers.to(x.device))
        return x


def line_hashes(x: Tensor, region: Region, shape: Shape) -> Tensor:
    """What a region's `(bands, h, w)` values add to a hash of each row of the image, and then of each column."""
    bits = x.view(getattr(torch, f"int{8 * x.itemsize}"))
    pixels = torch.zeros_like(bits[0])
    for band in bits:
        torch.add(band, pixels, alpha=31, out=pixels)
    pixels = pixels.cpu().long()
    pixels ^= pixels >> 23  # the bits of small whole numbers end in zeros
    rows, columns = (torch.arange(side.start, side.stop) for side in region)
    hashes = torch.zeros(shape[2] + shape[3], dtype=torch.int64)
    hashes[rows], hashes[shape[2] + columns] = (pixels * (columns + 1)).sum(1), (pixels.T * (rows + 1)).sum(1)
    return hashes


def find_grid(hashes: Tensor, shape: Shape) -> Grid:
    def numbered(lines: Tensor) -> Tensor:
        _, run, lengths = lines.unique_consecutive(return_inverse=True, return_counts=True)
        is_copy = (run.diff(prepend=run[:1] - 1) == 0) & (lengths[run] <= _LONGEST)
        return torch.cumsum(~is_copy | (is_copy.float().mean() < _LEAST), 0) - 1

    return Grid(*map(numbered, hashes.split(list(shape[2:]))))
