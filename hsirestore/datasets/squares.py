"""Random squares of one image, or of several that show the same ground."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import accumulate

import numpy as np
from scipy.ndimage import maximum_filter
from torch import Tensor

from hsirestore._core.layout import Array
from hsirestore._core.ordering import transposed_images
from hsirestore._core.regions import ALL, Region
from hsirestore._core.seeding import next_seed, seeded
from hsirestore.datasets.images import Image

_TRIES = 20  # at random, after which a scene is searched once for every square that is free of no-data
_FAR_APART = 2_654_435_761  # 2³² over the golden ratio, so that the items of two seeds do not meet
_FLIPS = [(), (1,), (2,), (1, 2)]


def seeded_for_item(seed: int | None, index: int) -> AbstractContextManager[None]:
    """With the index, ranks that share torch's seed still differ."""
    start = next_seed() if seed is None else seed * _FAR_APART
    return seeded((start + index) % 2**32, repeatable=seed is not None)


class Squares:
    """In each group, the last image is the finest, and a square has `size` of its pixels.

    Squares start on a grid whose step is a whole number of every image's pixels.
    """

    def __init__(self, groups: Sequence[Sequence[Image]], size: int, augment: bool, bands: int | None = None) -> None:
        self.groups, self.size, self.augment, self.bands = groups, size, augment, bands
        self._steps = [math.lcm(*(group[-1].height // image.height for image in group)) for group in groups]
        self._grids, self._free = list[tuple[int, int]](), dict[int, Array]()
        for (*_, finest), step in zip(groups, self._steps, strict=True):
            if min(finest.height, finest.width) < size:
                pixels = f"{finest.height}×{finest.width} pixels"
                raise ValueError(f"scene {finest.name} has {pixels}, too few for a size of {size}")
            if size % step:
                raise ValueError(f"size must be a multiple of the scale of {finest.label}, which is {step}; got {size}")
            self._grids.append(((finest.height - size) // step + 1, (finest.width - size) // step + 1))
        self._starts = [0, *accumulate(map(math.prod, self._grids))]  # of each group's places, among all

    def draw(self, first: int, stop: int) -> tuple[list[Tensor], bool]:
        """From any place in this run of groups, and whether it is free of no-data, as it is if any place is."""
        for _ in range(_TRIES):
            rest, place = divmod(next_seed(), self._starts[stop] - self._starts[first])
            number = bisect_right(self._starts, self._starts[first] + place) - 1
            squares, is_free = self._at(number, self._starts[first] + place - self._starts[number], rest)
            if is_free:
                return squares, True
        ends = [*accumulate(len(self._free_places(number)) for number in range(first, stop))]
        if not ends[-1]:
            return squares, False
        rest, place = divmod(next_seed(), ends[-1])
        among = bisect_right(ends, place)
        return self._at(first + among, int(self._free[first + among][place - ends[among]]), rest)

    def _at(self, number: int, place: int, random: int) -> tuple[list[Tensor], bool]:
        group, step, (random, turn) = self.groups[number], self._steps[number], divmod(random, 8 if self.augment else 1)
        row, column = divmod(place, self._grids[number][1])
        squares, bands, is_free = [], ALL, True
        for image in group:
            ratio = group[-1].height // image.height
            top, left, side = row * step // ratio, column * step // ratio, self.size // ratio
            if self.bands is not None:
                bands = slice(start := random % (image.bands - self.bands + 1), start + self.bands)
            region = Region(slice(top, top + side), slice(left, left + side))
            if image.may_have_gaps:
                x = image.read(region)
                x, is_free = x[bands], is_free and math.isfinite(x.sum().item())
            else:
                x = image.read(region, bands)
            x = x.flip(_FLIPS[turn % 4]).contiguous()  # a copy, even with no flip
            squares.append(image.scale(transposed_images(x) if turn >= 4 else x, bands))
        return squares, is_free

    def _free_places(self, number: int) -> Array:
        if number not in self._free:
            group, step, (rows, columns) = self.groups[number], self._steps[number], self._grids[number]
            height, width, side = group[-1].height // step, group[-1].width // step, self.size // step
            gaps = np.any(
                [image.gaps().reshape(height, -1, width, image.width // width).any((1, 3)) for image in group], 0
            )
            self._free[number] = np.flatnonzero(~maximum_filter(gaps, side, origin=-(side // 2))[:rows, :columns])
        return self._free[number]
