"""Two cubes in blocks, so that memory stays small and the work stays in the cache."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from hsirestore._core.devices import wide_device
from hsirestore._core.layout import Shape
from hsirestore._core.regions import ALL, Region, regions, spans

# Values read at once, and values worked on at once. A GPU needs far larger blocks to stay busy.
_READ = {"cpu": 2**23, "gpu": 2**26}
_WORK = {"cpu": 2**20, "gpu": 2**25}

T = TypeVar("T")


class Block(NamedTuple):
    """Matching `(n, bands, h, w)` parts of the two cubes. Where `valid` is false, both hold 0."""

    pred: Tensor
    target: Tensor
    valid: Tensor | None  # None if all is valid

    def part(self, bands: slice = ALL, rows: slice = ALL, columns: slice = ALL) -> "Block":
        index = (ALL, bands, rows, columns)
        return Block(self.pred[index], self.target[index], None if self.valid is None else self.valid[index])

    def split(self, axis: int, step: int | None = None) -> Iterator[tuple[slice, "Block"]]:
        """Parts of the working size, cut along the bands (1) or the rows (2)."""
        size = self.target.shape[axis]
        step = step or max(1, _WORK[_kind(self.target.device)] * size // self.target.numel())
        for span in spans(size, step):
            yield span, self.part(bands=span) if axis == 1 else self.part(rows=span)

    def in_double(self) -> "Block":
        valid = None if self.valid is None else self.valid.to(wide_device(self.valid.device))
        return Block(widen(self.pred), widen(self.target), valid)

    def masked(self) -> "Block":
        """With the target's NaNs made invalid, and zeros wherever invalid."""
        valid = ~self.target.isnan() if self.valid is None else ~self.target.isnan() & self.valid
        if self.target.isinf().logical_and_(valid).any():
            raise ValueError("target must be finite, but holds infinity; mark such values as no-data")
        return Block(self.pred.where(valid, 0), self.target.where(valid, 0), valid)


def block_plan(shape: Shape, device: torch.device, multiple: int = 1) -> tuple[list[slice], list[Region]]:
    """The groups of images, and the regions of each, that make one block. Regions start at a `multiple`."""
    count, bands, height, width = shape
    pixels = max(_READ[_kind(device)] // bands, 1024)
    wide = math.ceil(width / math.ceil(width / max(pixels // 64, math.isqrt(pixels))))
    tall = min(height, max(pixels // wide, 1))
    tall, wide = (math.ceil(side / multiple) * multiple for side in (tall, wide))
    return spans(count, max(pixels // (height * width), 1)), regions(height, width, tall, wide)


def carefully(measure: Callable[[Block], tuple[T, Tensor]], block: Block) -> T:
    """Call `measure`, which also says whether its result can be trusted, as cheaply as gives the right answer.

    Most blocks hold no NaN and are of moderate size, so they need neither a mask nor float64.
    """
    if block.valid is None or block.valid.all():
        result, trusted = measure(block._replace(valid=None))
        if trusted:
            return result
    block = block.masked()
    result, trusted = measure(block)
    return result if trusted or block.target.dtype == torch.float64 else measure(block.in_double())[0]


def is_moderate(squares: Tensor) -> Tensor:
    """Where a float32 sum of squares has neither overflowed nor lost its terms to underflow."""
    return (squares > 1e-24) & (squares < 1e36)


def widen(x: Tensor) -> Tensor:
    return x.to(wide_device(x.device)).double()


def _kind(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else "gpu"
