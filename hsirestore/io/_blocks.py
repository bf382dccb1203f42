"""Reading windows from a file that only gives large blocks, such as compressed tiles, strips or whole pages."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore.cubes.on_disk import Box, OnDisk, size_of
from hsirestore.io.raw import Raw, scratch

# Times a window's size, beyond which the blocks that it touches are kept. Plain ones cost little to read again.
_WASTE, _PLAIN_WASTE = 3, 16
_LEAST_UNIT = 2**18  # values; smaller blocks are unpacked several at a time
_MOST_BYTES = 2**42  # that any scene may declare
_SMALL_BYTES, _BEST_PACKING = 2**30, 10_000  # beyond the first, a scene may be at most so many times its file's size


def check_plausible(shape: Sequence[int], itemsize: int, file_bytes: int) -> None:
    """Refuse a size that no scene has, or that no compression brings down to the file's."""
    declared = math.prod(shape) * itemsize
    if declared > min(_MOST_BYTES, max(_SMALL_BYTES, _BEST_PACKING * file_bytes)):
        size = " × ".join(map(str, shape))
        raise ValueError(f"it declares {size} values, an absurd {declared} bytes for a file of {file_bytes}")


@dataclass
class Stored:
    """An array of any shape that is read when it is sliced."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Any], Any]
    chunks: tuple[int, ...] | None = None  # if they are compressed
    unwritten: Any = None  # what the file gives for a value that was never written

    def __getitem__(self, index: Any) -> Any:
        return self.read(index)


def as_cube(stored: Any, axes: Sequence[int], file_bytes: int, number: int = 0) -> Any:
    """That image of a stack, a cube, or one band, with its `axes` in our order. An array in memory stays one."""
    check_plausible(stored.shape, stored.dtype.itemsize, file_bytes)
    image, count = (number,) * (len(stored.shape) == 4), min(len(stored.shape), 3)
    if isinstance(stored, np.ndarray):
        return stored[image].transpose(axes)

    def in_order(sizes: Sequence[int]) -> list[int]:
        return [(1, *sizes)[axis - 3] for axis in axes]

    def read(box: Box) -> NDArray[Any]:
        values = stored[image + tuple(box[axes.index(axis)] for axis in range(3 - count, 3))]
        return np.ascontiguousarray((values if count == 3 else values[None]).transpose(axes))

    cube, chunks = OnDisk(in_order(stored.shape), stored.dtype, read), getattr(stored, "chunks", None)
    return cube if chunks is None else Unpacking(cube, in_order(chunks))


class Unpacking(OnDisk):
    """Each block is decoded once, into a temporary file. So time grows in proportion to the scene, and memory does not.

    A window that fits its blocks well is read directly.
    """

    def __init__(self, packed: OnDisk, block: Sequence[int], is_compressed: bool = True) -> None:
        unit = list(map(min, block, packed.shape))
        super().__init__(packed.shape, packed.dtype, block=unit)
        self.packed, self.waste = packed, _WASTE if is_compressed else _PLAIN_WASTE
        for axis in (0, 2, 1):
            unit[axis] = min(unit[axis] * max(1, _LEAST_UNIT // math.prod(unit)), self.shape[axis])
        self.unit, self.kept = unit, set[tuple[int, ...]]()
        self.store: Raw | None = None

    def read(self, box: Box) -> NDArray[Any]:
        missing = set(product(*_starts(box, self.unit))) - self.kept
        touched = math.prod(len(starts) * starts.step for starts in _starts(box, self.block))
        is_whole = size_of(box) == self.shape
        if missing and (is_whole or touched <= max(self.waste * math.prod(size_of(box)), _LEAST_UNIT)):
            return self.packed.read(box)
        self.store = self.store or scratch(self.shape, self.dtype)
        for corner in sorted(missing):
            sides = zip(corner, self.unit, self.shape, strict=True)
            unit = tuple(slice(start, min(start + side, size)) for start, side, size in sides)
            self.store.write(unit, self.packed.read(unit))
            self.kept.add(corner)
        return self.store.read(box)


def _starts(box: Box, block: Sequence[int]) -> list[range]:
    """Along each axis, where the blocks that the box touches start."""
    return [range(side.start // step * step, side.stop, step) for side, step in zip(box, block, strict=True)]
