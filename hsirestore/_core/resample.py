"""Resampling `(…, N, bands, H, W)` float tensors by their rows and columns, and the taps of MATLAB's bicubic."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.caching import cached, kept
from hsirestore._core.devices import CPU, has_float64
from hsirestore._core.fused import fused_or_plain
from hsirestore._core.tracing import is_eager, one_fx_node

# Which input rows make each output row, as (new, taps), and their weights. Those may differ by image and band, and
# broadcast to (N, bands, new, taps).
Taps = tuple[Tensor, Tensor]
_SMALL = 2**23  # values, up to which an H100 gathers all taps sooner than it sums bags


def resample(x: Tensor, size: tuple[int, int], zoom: tuple[float, float]) -> Tensor:
    """Resample to `size`, with `zoom` output pixels for each input pixel along the height and the width."""
    return filtered(x, taps(x.shape[-2], size[0], zoom[0]), taps(x.shape[-1], size[1], zoom[1]))


def filtered(x: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Make each output row and column from its taps."""
    if is_small(x) or len(rows[0]) > x.shape[-2]:  # in the order that saves a copy, or transposes the smaller images
        return _mix_rows(_mix_rows(x.mT, *columns).mT, *rows)
    return _mix_rows(_mix_rows(x, *rows).mT, *columns).mT.contiguous()


def is_small(x: Tensor, copies: int = 4) -> bool:
    """Whether its device takes longer to launch an operation on so many `copies` of it than to run one."""
    return not x.is_cpu and is_eager() and x.numel() * copies <= _SMALL


@one_fx_node
def enlarge(x: Tensor, scale: int) -> Tensor:
    """Enlarge by a whole factor. The taps are made on the device, from whole numbers, so a graph keeps a free size."""
    rows, columns = (_whole_taps(old, scale, x.dtype, x.device) for old in x.shape[-2:])
    return _mix_rows(_mix_rows(x.mT, *columns).mT, *rows)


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
    if is_small(x, index.numel() // x.shape[-2]):  # a matrix product would spread NaN, and might be done in TF32
        rows = torch.unflatten(x.index_select(-2, index.flatten()), -2, index.shape)
        return (rows * weight.unsqueeze(-1)).sum(-2, dtype=x.dtype)  # which autocast would widen
    if is_eager() and has_float64(x.device):  # older MPS has no bags either
        return fused_or_plain(partial(_as_bags, index), partial(_tap_by_tap, index), x, weight)
    return _tap_by_tap(index, x, weight)


def _as_bags(index: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """A weighted sum of rows is an embedding bag, which takes one pass over memory."""
    *planes, height, width = x.shape
    starts = torch.arange(0, math.prod(planes) * height, height, device=x.device).view(-1, 1, 1)
    rows = (starts + index).flatten(0, 1)
    weights = weight.expand(*planes, *index.shape).reshape(rows.shape)
    mixed = F.embedding_bag(rows, x.contiguous().view(-1, width), per_sample_weights=weights, mode="sum")
    return mixed.view(*planes, -1, width)


def _tap_by_tap(index: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    total = x.index_select(-2, index[:, 0]) * weight[..., :1]
    for tap in range(1, index.shape[1]):
        total = total + x.index_select(-2, index[:, tap]) * weight[..., tap, None]
    return total
