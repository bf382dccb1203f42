"""Values that lie uncompressed in a file, at fixed strides."""

import math
import weakref
from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hsirestore._core.regions import spans
from hsirestore.cubes.on_disk import Box, OnDisk, size_of

INTERLEAVES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}  # bands, rows and columns, the slowest first
_SKIPPED = 4096  # bytes between two runs, up to which reading them is quicker than one more call
_AT_ONCE = 2**22  # bytes


def packed_strides(shape: Sequence[int], itemsize: int, order: Sequence[int]) -> list[int]:
    """In bytes, for axes that lie in this order without gaps."""
    return [itemsize * math.prod(shape[other] for other in order[order.index(axis) + 1 :]) for axis in range(3)]


class Raw(OnDisk):
    def __init__(
        self, file: IO[bytes], shape: Sequence[int], dtype: DTypeLike, strides: Sequence[int], offset: int = 0
    ) -> None:
        super().__init__(shape, dtype)
        self.file, self.stored, self.writeable = file, np.dtype(dtype), file.writable()
        self.strides, self.offset = list(strides), offset
        self.order = sorted(range(3), key=lambda axis: -strides[axis])

    @staticmethod
    def new(file: IO[bytes], shape: Sequence[int], dtype: DTypeLike, order: Sequence[int] = (0, 1, 2)) -> "Raw":
        """Zeros, from where the file stands."""
        itemsize, offset = np.dtype(dtype).itemsize, file.tell()
        file.truncate(offset + math.prod(shape) * itemsize)
        return Raw(file, shape, dtype, packed_strides(shape, itemsize, order), offset)

    def read(self, box: Box) -> NDArray[Any]:
        values = np.empty(size_of(box), self.dtype)
        for start, lines, step in self._pieces(box, values):
            span = np.empty((len(lines) - 1) * step + self._extent(lines), np.uint8)
            self._fill(span, start)
            lines[...] = self._view(span, lines, step)
        return values

    def write(self, box: Box, values: NDArray[Any]) -> None:
        for start, lines, step in self._pieces(box, values):
            span = np.empty((len(lines) - 1) * step + self._extent(lines), np.uint8)
            if span.nbytes != lines.nbytes:
                self._fill(span, start)
            self._view(span, lines, step)[...] = lines
            self.file.seek(start)
            self.file.write(span.data)

    def _pieces(self, box: Box, values: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any], int]]:
        """Runs of lines that lie close together: where each starts, its part of `values`, and the step of its lines."""
        first = self.offset + sum(side.start * stride for side, stride in zip(box, self.strides, strict=True))
        planes, (plane_step, step, _) = values.transpose(self.order), (self.strides[axis] for axis in self.order)
        count = max(1, _AT_ONCE // step) if step - self._extent(planes) <= _SKIPPED else 1
        for number, plane in enumerate(planes):
            for lines in spans(len(plane), count):
                yield first + number * plane_step + lines.start * step, plane[lines], step

    def _extent(self, lines: NDArray[Any]) -> int:
        """The bytes of one line."""
        return int((lines.shape[-1] - 1) * self.strides[self.order[2]] + self.stored.itemsize)

    def _view(self, span: NDArray[np.uint8], lines: NDArray[Any], step: int) -> NDArray[Any]:
        return np.ndarray(lines.shape, self.stored, span.data, strides=(step, self.strides[self.order[2]]))

    def _fill(self, span: NDArray[np.uint8], start: int) -> None:
        self.file.seek(start)
        if self.file.readinto(span.data) != span.nbytes:  # type: ignore[attr-defined]
            raise ValueError(f"{self.name} ends before its data does")


def scratch(shape: Sequence[int], dtype: DTypeLike) -> Raw:
    """In a temporary file without a name, which goes when the result does."""
    file = TemporaryFile()  # noqa: SIM115
    data = Raw.new(file, shape, dtype, INTERLEAVES["bil"])
    weakref.finalize(data, file.close)
    return data
