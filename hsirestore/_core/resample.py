"""Resampling `(…, N, bands, H, W)` float tensors by their rows and columns, and the taps of MATLAB's bicubic."""

import math
from functools import partial, reduce
from itertools import repeat

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.caching import cached, kept
from hsirestore._core.devices import CPU
from hsirestore._core.fused import fused_or_plain
from hsirestore._core.tracing import is_eager, is_traced, one_fx_node

# Which input rows make each output row, as (new, taps), and their weights. Those may differ by image and band, and
# broadcast to (N, bands, new, taps).
Taps = tuple[Tensor, Tensor]
_GATHERED = 2**23  # values that are read at once, for all taps


def resample(x: Tensor, size: tuple[int, int], zoom: tuple[float, float]) -> Tensor:
    """Resample to `size`, with `zoom` output pixels for each input pixel along the height and the width."""
    return filtered(x, taps(x.shape[-2], size[0], zoom[0]), taps(x.shape[-1], size[1], zoom[1]))


def filtered(x: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Make each output row and column from its taps."""
    if is_small(x) or len(rows[0]) > x.shape[-2]:  # in the order that saves a copy, or transposes the smaller images
        return _mix_rows(_mix_rows(x.mT, *columns).mT, *rows)
    return _mix_rows(_mix_rows(x, *rows).mT, *columns).mT.contiguous()


def is_small(x: Tensor) -> bool:
    """Whether it is on a device that takes longer to launch an operation on it than to run one."""
    return not x.is_cpu and is_eager() and x.numel() <= _GATHERED // 4


@one_fx_node
def enlarge(x: Tensor, scale: int) -> Tensor:
    """Enlarge by a whole factor. The taps are made on the device, from whole numbers, so a graph keeps a free size."""
    rows, columns = (_whole_taps(old, scale, x.dtype, x.device) for old in x.shape[-2:])
    return _mix_rows(_mix_rows(x.mT, *columns).mT, *rows)


def zoomed_size(height: int, width: int, zoom: float) -> tuple[int, int]:
    """The size after a zoom, rounded up as MATLAB does."""
    tall, wide = (math.ceil(round(size * zoom, 9)) for size in (height, width))  # 50 * 1.1 is a hair above 55
    return tall, wide


@cached
def taps(old: int, new: int, zoom: float) -> Taps:
    """For an axis that goes from `old` pixels to `new`."""
    stretch = max(1.0, 1 / zoom)  # the kernel widens when shrinking, against aliasing
    centre = (torch.arange(new, dtype=torch.float64, device=CPU)[:, None] + 0.5) / zoom - 0.5
    index = (centre - 2 * stretch).floor().long() + 1 + torch.arange(math.ceil(4 * stretch), device=CPU)
    return _weighted(index, (index - centre).abs() / stretch, old)


@cached
def _whole_taps(old: int, scale: int, dtype: torch.dtype, device: torch.device) -> Taps:
    centre = 2 * torch.arange(old * scale, device=device)[:, None] + 1 - scale  # in 1 / (2 scale) of a pixel
    index = (centre + 2 * scale) // (2 * scale) - 2 + torch.arange(4, device=device)
    distance = (2 * scale * index - centre).abs().to(torch.promote_types(dtype, torch.float32)) / (2 * scale)
    return _weighted(index, distance, old)


def cubic(distance: Tensor) -> Tensor:
    """Keys' kernel with a = −0.5."""
    inner = (1.5 * distance - 2.5) * distance * distance + 1
    outer = -0.5 * (distance - 1) * (2 - distance).clamp(min=0).square()
    return torch.where(distance <= 1, inner, outer)


def mirrored(index: Tensor, size: int) -> Tensor:
    """Indices that lie past `size` pixels, mirrored at the borders with the edge repeated."""
    period = torch.full_like(index, 2 * size)
    index = index.remainder(period)
    return torch.minimum(index, period - 1 - index)


def _weighted(index: Tensor, distance: Tensor, old: int) -> Taps:
    """The taps at `index`, which may lie past the `old` pixels, and at this `distance` from their centre."""
    weight = cubic(distance)
    return mirrored(index, old), weight / weight.sum(1, keepdim=True)


def _mix_rows(x: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """`out[..., i, :] = sum over k of weight[i, k] * x[..., index[i, k], :]`."""
    index, weight = kept(index, x.device), kept(weight, x.device, x.dtype)
    if torch.compiler.is_compiling() or is_traced():
        return _gathered(index, x, weight)
    step = max(1, _GATHERED * x.shape[-2] // max(1, x.numel() * len(index)))  # taps
    if x.is_cpu or (x.is_cuda and step < index.shape[1]):
        return fused_or_plain(partial(_as_bags, index), partial(_gathered, index, step=step), x, weight)
    return _gathered(index, x, weight, step)


def _as_bags(index: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """A weighted sum of rows is an embedding bag, which takes one pass over memory. Older MPS has none."""
    *planes, height, width = x.shape
    starts = torch.arange(0, math.prod(planes) * height, height, device=x.device).view(-1, 1, 1)
    rows = (starts + index).flatten(0, 1)
    weights = weight.expand(*planes, *index.shape).reshape(rows.shape)
    mixed = F.embedding_bag(rows, x.contiguous().view(-1, width), per_sample_weights=weights, mode="sum")
    return mixed.view(*planes, -1, width)


def _gathered(index: Tensor, x: Tensor, weight: Tensor, step: int | None = None) -> Tensor:
    """All taps at once, or `step` at a time. A matrix product would spread NaN, and might be done in TF32."""
    if step and step < index.shape[1]:
        return reduce(torch.add, map(_gathered, index.split(step, -1), repeat(x), weight.split(step, -1)))
    rows = torch.unflatten(x.index_select(-2, index.flatten()), -2, index.shape)
    return (rows * weight.unsqueeze(-1)).sum(-2, dtype=x.dtype)  # which autocast would widen
