"""Walking through two cubes in blocks, so that memory stays small and the work stays in the cache."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from hsirestore._cubes import ALL, Array, Batch, CubeLike, as_mask, as_pair
from hsirestore._regions import Region, regions, spans, with_progress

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
            raise ValueError("target must be finite, but holds infinity; mark such values as NaN or through mask=")
        return Block(self.pred.where(valid, 0), self.target.where(valid, 0), valid)


@dataclass(frozen=True)
class Pair:
    pred: Batch
    target: Batch
    mask: Tensor | None
    progress: bool

    @staticmethod
    def of(
        pred: CubeLike, target: CubeLike, mask: Tensor | Array | None, band_axis: int | None, progress: bool = False
    ) -> "Pair":
        first, second = as_pair(pred, target, band_axis)
        return Pair(first, second, as_mask(mask, second), progress)

    def blocks(self, overhang: int = 0) -> Iterator[tuple[slice, Region, Block]]:
        """Each block's images and region, and its values with up to `overhang` more rows and columns."""
        count, bands, height, width = self.target.shape
        pixels = max(_READ[_kind(self.target.device)] // bands, 1024)
        wide = math.ceil(width / math.ceil(width / max(pixels // 64, math.isqrt(pixels))))
        tall = min(height, max(pixels // wide, 1))
        dtype = torch.promote_types(self.pred.exact_dtype, self.target.exact_dtype)
        steps = product(spans(count, max(pixels // (height * width), 1)), regions(height, width, tall, wide))

        for images, region in with_progress(list(steps), "scoring", self.progress):
            rows, columns = (slice(side.start, side.stop + overhang) for side in region)
            pred, target = (cube.read(images, rows, columns).detach().to(dtype) for cube in (self.pred, self.target))
            valid = None if self.mask is None else self.mask[images, :, rows, columns]
            yield images, region, Block(pred, target, valid)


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


def wide_device(device: torch.device) -> torch.device:
    """Where float64 work for `device` is done: MPS has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def widen(x: Tensor) -> Tensor:
    return x.to(wide_device(x.device)).double()


def _kind(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else "gpu"
