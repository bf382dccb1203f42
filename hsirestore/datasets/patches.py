"""Random patches of any scenes, for training."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter
from torch import Tensor
from torch.utils.data import Dataset

from hsirestore._core.checks import check_integer
from hsirestore._core.layout import Array
from hsirestore._core.ordering import transposed_images
from hsirestore._core.regions import ALL, Region
from hsirestore._core.seeding import next_seed, seeded
from hsirestore.datasets.images import Image, Scaling, images_of, share_bad_bands
from hsirestore.datasets.scenes import Scenes, entries_of

_TRIES = 20  # at random, after which a scene is searched once for every square that is free of no-data
_FAR_APART = 2_654_435_761  # 2³² over the golden ratio, so that the items of two seeds do not meet
_FLIPS = [(), (1,), (2,), (1, 2)]


class Patches(Dataset[tuple[Tensor, ...]]):
    """Random squares as `(degraded, clean)` pairs of float32 `(bands, h, w)` tensors on the CPU.

    Every place in every scene is equally likely, but for those that touch no-data. Bands that a scene marks as bad are
    left out of all scenes with its band count. Draws follow torch's seed, and differ in each worker and epoch.

    Args:
        scenes: A folder, files, cubes of any kind, or `(file, variable)` for a stack of images. Only the square is
            read, wherever the format allows.
        size: The side of a clean square.
        degradation: Maps the clean tensor to the degraded one, as the modules of `degrade` do. If it gives a tuple,
            such as `(coarse, guide)`, an item has all of that before the clean tensor.
        length: The items in an epoch; by default, as many as would tile the scenes.
        data_range: What the values are divided by; `"max"` for each scene's maximum; or `"band"`, which maps each band
            of each scene to [0, 1]. Without it, they must be floats that run from about 0 to 1.
        bands: Take a random run of so many adjacent bands, as scenes with different band counts need.
        augment: Turn and flip each square at random.
        seed: Give each item the same square and noise every time, as for validation.
        in_memory: Read the files once, and hold them in their stored type.
        variable: Which array to take from a MAT or `.npz` file that holds several.
        band_axis: Where an array, or one in such a file, has its bands.

    Examples:
        >>> from hsirestore import degrade, io
        >>> patches = Patches(io.sample(), 32, degrade.BicubicDownsample(4), data_range=10000)
        >>> len(patches), [tuple(cube.shape) for cube in patches[0]]
        (9, [(200, 8, 8), (200, 32, 32)])
    """

    def __init__(
        self,
        scenes: Scenes,
        size: int,
        degradation: Callable[[Tensor], Any],
        *,
        length: int | None = None,
        data_range: Scaling = None,
        bands: int | None = None,
        augment: bool = True,
        seed: int | None = None,
        in_memory: bool = False,
        variable: str | None = None,
        band_axis: int | None = None,
    ) -> None:
        if not callable(degradation):
            raise TypeError(f"degradation must be a module or a function, got {type(degradation).__name__}")
        self.size, self.degradation = check_integer("size", size), degradation
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        images = images_of(entries_of(scenes, variable, band_axis), data_range, in_memory)
        share_bad_bands(images)
        fewest, most = min(images, key=lambda image: image.bands), max(images, key=lambda image: image.bands)
        if bands is not None:
            bands = check_integer("bands", bands, 1, fewest.bands)
        elif fewest.bands != most.bands:
            raise ValueError(
                f"scene {fewest.name} has {fewest.bands} good bands and scene {most.name} has {most.bands}, so their "
                f"patches cannot be batched; pass bands={fewest.bands} or fewer, for a random run of adjacent bands"
            )
        self._squares = Squares([[image] for image in images], self.size, augment, bands)
        tiles = sum((image.height // self.size) * (image.width // self.size) for image in images)
        self._length = tiles if length is None else check_integer("length", length)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        with seeded_for_item(self.seed, range(self._length)[index]):
            (clean,), is_free = self._squares.draw(0, len(self._squares.groups))
            if not is_free:
                raise ValueError(
                    f"no {self.size}×{self.size} square of the scenes is free of no-data; "
                    "take a smaller size, or mark empty bands as bad"
                )
            degraded = self.degradation(clean.clone())
        return (*degraded, clean) if isinstance(degraded, tuple) else (degraded, clean)

    def __repr__(self) -> str:
        return f"Patches({len(self)} of {self.size}×{self.size} pixels from {len(self._squares.groups)} scenes)"


def seeded_for_item(seed: int | None, index: int) -> AbstractContextManager[None]:
    """With the index, ranks that share torch's seed still differ."""
    start = next_seed() if seed is None else seed * _FAR_APART
    return seeded((start + index) % 2**32, repeatable=seed is not None)


class Squares:
    """Random squares of groups of images that show the same ground. The last of each is the finest.

    A square has `size` of its pixels, and starts on a grid whose step is a whole number of every image's pixels.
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
            gaps = [image.gaps().reshape(height, -1, width, image.width // width).any((1, 3)) for image in group]
            is_touched = maximum_filter(np.any(gaps, 0), side, origin=-(side // 2))
            self._free[number] = np.flatnonzero(~is_touched[:rows, :columns])
        return self._free[number]
