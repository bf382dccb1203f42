"""Random patches of any scenes, for training."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import maximum_filter
from torch import Tensor
from torch.utils.data import Dataset

from hsirestore._core.checks import check_integer, check_positive
from hsirestore._core.devices import CPU, moved
from hsirestore._core.method import square_windows
from hsirestore._core.regions import ALL, Region
from hsirestore.cubes.lazy import in_memory
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.cubes.source import Source
from hsirestore.datasets.scenes import Entry, Scenes, entries_of, seeded

_TRIES = 20  # at random, after which a scene is searched once for every patch that is free of no-data
_HELD_BYTES = 2**32  # of files that give no less than whole bands, which are then read only once


class Patches(Dataset[tuple[Tensor, Tensor]]):
    """Random squares as `(degraded, clean)` pairs of float32 `(bands, h, w)` tensors on the CPU.

    Every place in every scene is equally likely, but for those that touch no-data. Bands that a scene marks as bad are
    left out of all scenes with its band count. Draws follow torch's seed, and differ in each worker and epoch.

    Args:
        scenes: A folder, files, or cubes of any kind. Only the square is read, wherever the format allows.
        size: The side of a clean square.
        degradation: Maps the clean tensor to the degraded one, as the modules of `degrade` do.
        length: The items in an epoch; by default, as many as would tile the scenes.
        data_range: What the values are divided by.
        augment: Turn and flip each square at random.
        seed: Give each item the same square and noise every time, as for validation.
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
        degradation: Callable[[Tensor], Tensor],
        *,
        length: int | None = None,
        data_range: float = 1.0,
        augment: bool = True,
        seed: int | None = None,
        variable: str | None = None,
        band_axis: int | None = None,
    ) -> None:
        if not callable(degradation):
            raise TypeError(f"degradation must be a module or a function, got {type(degradation).__name__}")
        self.size, self.degradation, self.augment = check_integer("size", size), degradation, augment
        self.data_range = check_positive("data_range", data_range)
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        self._entries, self._good, self._free = list[Entry](), dict[int, Tensor](), dict[int, Tensor]()
        places, tiles, room = [], 0, _HELD_BYTES
        for entry in entries_of(scenes, variable, band_axis):
            with entry.opened() as source:
                _, bands, height, width = source.shape
                if min(height, width) < size:
                    raise ValueError(f"scene {entry.name} has {height}×{width} pixels, too few for a size of {size}")
                good = self._good.setdefault(bands, torch.ones(bands, dtype=torch.bool, device=CPU))
                if source.bad_bands is not None:
                    good &= torch.from_numpy(~in_memory(source.bad_bands))
                if not good.any():
                    raise ValueError(f"with scene {entry.name}, every band is marked as bad")
                if isinstance(entry.place, Path) and _comes_whole(source.data):
                    room -= math.prod(source.shape) * source.data.dtype.itemsize
                    entry = entry._replace(place=replace(source, data=source.data[:])) if room >= 0 else entry  # type: ignore[arg-type]
                self._entries.append(entry)
            places.append((height - size + 1) * (width - size + 1))
            tiles += (height // size) * (width // size)
        self._places = torch.tensor(places, dtype=torch.float64, device=CPU)
        self._length = tiles if length is None else check_integer("length", length)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        index = range(len(self))[index]
        draw = int(torch.randint(2**62, (), device=CPU)) if self.seed is None else self.seed
        with seeded(draw, index):  # with the index, ranks that share torch's seed still differ
            clean = self._clean()
            if self.augment:
                turns = _below(8)
                clean = (clean.flip(2) if turns >= 4 else clean).rot90(turns, (1, 2))
            return self.degradation(clean.clone(memory_format=torch.contiguous_format)), clean.contiguous()

    def __repr__(self) -> str:
        return f"Patches({len(self)} of {self.size}×{self.size} pixels from {len(self._entries)} scenes)"

    def _clean(self) -> Tensor:
        for _ in range(_TRIES):
            with self._entries[int(self._places.multinomial(1))].opened() as source:
                x = self._square(source, *(_below(side - self.size + 1) for side in source.shape[2:]))
            if x.isfinite().all():
                return x
        weights = torch.tensor([len(self._free_corners(n)) for n in range(len(self._entries))], device=CPU).double()
        if not weights.any():
            raise ValueError(
                f"no {self.size}×{self.size} square of the scenes is free of no-data; "
                "take a smaller size, or mark empty bands as bad"
            )
        number = int(weights.multinomial(1))
        with self._entries[number].opened() as source:
            return self._square(source, *self._free[number][_below(len(self._free[number]))].tolist())

    def _square(self, source: Source, top: int, left: int) -> Tensor:
        return self._read(source, Region(slice(top, top + self.size), slice(left, left + self.size))) / self.data_range

    def _read(self, source: Source, region: Region) -> Tensor:
        return moved(source.read(ALL, region)[0].detach(), CPU, torch.float32)[self._good[source.shape[1]]]

    def _free_corners(self, number: int) -> Tensor:
        """`(squares, 2)`: where each square without no-data starts."""
        if number not in self._free:
            with self._entries[number].opened() as source:
                gaps = np.empty(source.shape[2:], bool)
                for window in square_windows(source.shape):
                    gaps[window.reads] = ~self._read(source, window.reads).isfinite().all(0).numpy()
            touched = maximum_filter(gaps, self.size, mode="constant", cval=True, origin=-(self.size // 2))
            self._free[number] = torch.from_numpy(np.argwhere(~touched).astype(np.int32))
        return self._free[number]


def _comes_whole(data: Any) -> bool:
    return not isinstance(data, OnDisk) or data.block[1:] == data.shape[1:]


def _below(count: int) -> int:
    return int(torch.randint(count, (), device=CPU))
