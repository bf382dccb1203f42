"""Linear filters from one grid of `(N, bands, H, W)` to another, which can be cut into regions and mind no-data."""

from dataclasses import dataclass
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.caching import kept
from hsirestore._core.devices import widened, without_autocast
from hsirestore._core.regions import ALL, Region, spans
from hsirestore._core.resample import Taps, filtered, is_small
from hsirestore._core.tracing import is_eager

_CACHED = 2**21  # values that a CPU filters at once, so that the steps between reuse their memory
_POOLED = 2**19  # values, up to which a CPU pools faster than it filters


@dataclass(frozen=True)
class Separable:
    rows: Taps
    columns: Taps
    is_binning: bool = False  # whether the taps are the mean of each whole square

    @property
    def size(self) -> tuple[int, int]:
        return len(self.rows[0]), len(self.columns[0])

    def apply(self, x: Tensor) -> Tensor:
        if self.is_binning and not (x.is_cpu and x.numel() > _POOLED):
            return F.avg_pool2d(x.flatten(0, -4), self.rows[0].shape[1]).view(*x.shape[:-2], *self.size)
        are_alike = self.rows[1].ndim == self.columns[1].ndim == 2
        is_learned = x.requires_grad or self.rows[1].requires_grad or self.columns[1].requires_grad
        if not x.is_cpu or not is_eager() or is_learned or not are_alike:
            return filtered(x, self.rows, self.columns)
        (images, bands, height, width), (tall, wide) = x.shape, self.size
        step = max(1, _CACHED // max(height * width, tall * wide))
        if images * bands <= step:
            return filtered(x, self.rows, self.columns)
        planes, result = x.reshape(1, -1, height, width), x.new_empty(1, images * bands, tall, wide)
        for run in spans(images * bands, step):
            result[:, run] = filtered(planes[:, run], self.rows, self.columns)
        return result.view(images, bands, tall, wide)

    def part(self, region: Region, images: slice = ALL) -> tuple[Region, "Separable"]:
        """What a region of the result reads, and the filter from the one to the other."""
        reads, sides = [], []
        for (index, weight), owned in zip((self.rows, self.columns), region, strict=True):
            reads.append(_around(index[owned]))
            weight = weight.expand(*weight.shape[:-2], *index.shape)[..., owned, :]
            sides.append((index[owned] - reads[-1].start, weight[images] if weight.ndim == 4 else weight))
        return Region(*reads), Separable(sides[0], sides[1])


@dataclass(frozen=True)
class Correlation:
    """The `kernel`, `(h, w)` or `(bands, h, w)`, steps by `stride` over these `rows` and `columns` of an image."""

    rows: Tensor
    columns: Tensor
    kernel: Tensor
    stride: int

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.kernel.shape[-2:]
        return (len(self.rows) - height) // self.stride + 1, (len(self.columns) - width) // self.stride + 1

    def apply(self, x: Tensor) -> Tensor:
        *planes, bands, _, width = x.shape
        rows, columns = kept(self.rows, x.device), kept(self.columns, x.device)
        pixels = torch.add(columns, rows[:, None], alpha=width).view(-1).expand(*planes, bands, -1)
        padded = x.flatten(-2).gather(-1, pixels).view(-1, bands, len(rows), len(columns))
        padded = padded if x.is_cpu else widened(padded)  # a GPU may convolve float32 in TF32
        kernel = kept(self.kernel, x.device, padded.dtype).expand(bands, -1, -1)[:, None]
        with without_autocast(x):
            return torch.unflatten(F.conv2d(padded, kernel, stride=self.stride, groups=bands).to(x.dtype), 0, planes)

    def part(self, region: Region, images: slice = ALL) -> tuple[Region, "Correlation"]:
        """What a region of the result reads, and the filter from the one to the other."""
        rows, columns = (
            index[self.stride * owned.start : self.stride * (owned.stop - 1) + side]
            for index, owned, side in zip((self.rows, self.columns), region, self.kernel.shape[-2:], strict=True)
        )
        reads = Region(_around(rows), _around(columns))
        return reads, Correlation(rows - reads.rows.start, columns - reads.columns.start, self.kernel, self.stride)


Filter: TypeAlias = Separable | Correlation


def around_no_data(x: Tensor, linear: Filter) -> Tensor:
    """The result of weights that sum to 1, where NaN enters no valid pixel, and what lies mostly on NaN is NaN."""
    if x.is_cpu and is_eager() and not (result := linear.apply(x)).sum().isnan():
        return result
    # Off the CPU, each filter also takes a stack of batches.
    parts = (part(x).to(x.dtype) for part in (without_nan, torch.isnan))
    filled, lost = linear.apply(torch.stack([*parts])) if is_small(x) else map(linear.apply, parts)
    return made_up(filled, lost, lost >= 0.51)


def without_nan(x: Tensor) -> Tensor:
    return x.nan_to_num(0, torch.inf, -torch.inf)


def made_up(filled: Tensor, lost: Tensor, is_unknown: Tensor) -> Tensor:
    """A weighted sum, scaled up for the share of its weight that was `lost` to no-data."""
    return (filled / (1 - lost).clamp(min=0.25)).masked_fill_(is_unknown, torch.nan)


def _around(index: Tensor) -> slice:
    return slice(int(index.min()), int(index.max()) + 1)
