"""Stored values that stay in a file until they are sliced."""

import os
from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hsirestore._core.regions import ALL, shifted
from hsirestore.cubes.lazy import in_memory
from hsirestore.cubes.storing import has_mask

Box: TypeAlias = tuple[slice, ...]  # bands, rows and columns, each with a start and a stop and no step


class OnDisk:
    """Sliced as `[bands, rows, columns]`, it gives a NumPy array in native byte order."""

    ndim = 3
    writeable = False

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        read: Callable[[Box], Any] = lambda _: NotImplemented,
        masked: bool = False,
        block: Sequence[int] = (1, 1, 1),
    ) -> None:
        """`read` gives a part that is not empty, which may be `masked`. A `block` is the least that the file gives."""
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype).newbyteorder("=")
        self._read, self.masked, self.block = read, masked, tuple(block)
        self.scene_nodata: float | None = None  # passed on without its scene, the data still says what is no-data
        self.name, self.closed, self._process, self._lock = "the file", False, os.getpid(), RLock()

    def read(self, box: Box) -> NDArray[Any]:
        return np.asanyarray(self._read(box), self.dtype)

    def write(self, box: Box, values: NDArray[Any]) -> None:
        raise ValueError(f"{self.name} is open for reading; to write, use io.create")

    def __getitem__(self, index: Any) -> NDArray[Any]:
        sides = index if isinstance(index, tuple) else (index,)
        bands, rows, columns = ranges = self._ranges(sides)
        if not all(ranges):
            return np.empty([len(side) for side in ranges], self.dtype)
        with self._lock:
            self._check_open()
            runs = [rows] if rows.step == 1 else [range(row, row + 1) for row in rows]
            parts = [self.read(tuple(map(_around, (bands, run, columns)))) for run in runs]
        values = parts[0] if len(parts) == 1 else (np.ma.concatenate if self.masked else np.concatenate)(parts, 1)
        taken: NDArray[Any] = values[:: bands.step, :, :: columns.step]
        return taken[tuple(ALL if isinstance(side, slice) else 0 for side in sides)]

    def __setitem__(self, index: tuple[slice, ...], values: NDArray[Any]) -> None:
        ranges = self._ranges(index if isinstance(index, tuple) else (index,))
        if any(side.step != 1 for side in ranges):
            raise TypeError(f"data on disk is written by slices without steps, such as [:, 0:64, 0:64]; got {index}")
        if values.shape != (shape := tuple(map(len, ranges))):
            raise ValueError(f"the values must have the slice's shape {shape}, got {values.shape}")
        with self._lock:
            self._check_open()
            if values.size:
                self.write(tuple(map(_around, ranges)), values.astype(self.dtype, casting="safe", copy=False))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[ALL], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def _ranges(self, sides: tuple[Any, ...]) -> list[range]:
        if len(sides) > 3 or not all(isinstance(side, slice | int | np.integer) for side in sides):
            raise TypeError(f"data on disk takes three slices, such as [:, 0:64, 0:64]; got {sides}")
        taken = (range(size)[side] for side, size in zip((*sides, ALL, ALL, ALL), self.shape, strict=False))
        return [side if isinstance(side, range) else range(side, side + 1) for side in taken]

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError(f"{self.name} is closed; use the scene inside its `with` block, or io.read")
        if self._process != os.getpid():  # forked workers would move each other's place in the file
            raise ValueError(f"{self.name} was opened by another process; give each worker its path")


def part(whole: Any, bands: Sequence[int], rows: slice, columns: slice) -> OnDisk:
    """Some of the bands, in any order, of a rectangle of other data."""
    masked = has_mask(whole)

    def read(box: Box) -> Any:
        chosen, sides = np.array(bands[box[0]]), (shifted(box[1], rows.start), shifted(box[2], columns.start))
        runs = np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
        parts = [in_memory(whole[(slice(run[0], run[-1] + 1), *sides)]) for run in runs]
        return (np.ma.concatenate if masked else np.concatenate)(parts)

    return OnDisk((len(bands), *size_of((rows, columns))), whole.dtype, read, masked)


def size_of(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def _around(side: range) -> slice:
    return slice(min(side[0], side[-1]), max(side[0], side[-1]) + 1)
