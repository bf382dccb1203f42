"""Weighted means over the square sliding windows of `(N, bands, H, W)`.

A window's weights are the outer product of symmetric `taps`.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.caching import cached
from hsirestore._core.devices import CPU, has_exact_products, is_readable, widened, without_autocast
from hsirestore._core.ordering import bands_last

_SMALL = 2**21  # values times the sum of the sides; below it, a CPU takes longer to set up a convolution than to run it


def gaussian_taps(side: int, sigma: float) -> tuple[float, ...]:
    weights = [math.exp(-(((tap - side // 2) / sigma) ** 2) / 2) for tap in range(side)]
    return tuple(weight / sum(weights) for weight in weights)


def sliding_mean(x: Tensor, taps: tuple[float, ...], padding: int = 0) -> Tensor:
    """The mean of each whole window, once `x` is padded with so many zeros."""
    # A CPU has no fast convolution in float64, and a compiler does better with the plain sum.
    if torch.compiler.is_compiling() or (x.is_cpu and x.dtype == torch.float64):
        return _along(_along(F.pad(x, [padding] * 4) if padding else x, taps, -2), taps, -1)

    if _is_small(x):
        with without_autocast(x):
            down, across = _banded(taps, int(x.shape[-2]), int(x.shape[-1]), padding)
            return down @ (x @ across.T)

    mean = bands_last(x) if x.is_cpu else widened(x)  # a GPU may convolve float32 in TF32, which has too few digits
    across, down = _kernels(taps, int(x.shape[1]), mean.dtype, x.device)
    with without_autocast(x):
        for weight, zeros in ((across, (0, padding)), (down, (padding, 0))):
            mean = F.conv2d(mean, weight, padding=zeros, groups=len(weight))
    return mean.to(x.dtype)


def sliding_means(images: list[Tensor], taps: tuple[float, ...]) -> list[Tensor]:
    """Of each. Compiled for a CPU, their first passes share one tensor, whose memory a loop can use again."""
    if not (torch.compiler.is_compiling() and images[0].is_cpu):
        return [sliding_mean(x, taps) for x in images]
    return [_along(x, taps, -1) for x in torch.stack([_along(x, taps, -2) for x in images]).unbind()]


def _along(x: Tensor, taps: tuple[float, ...], axis: int) -> Tensor:
    length = x.shape[axis] - len(taps) + 1
    total = x.narrow(axis, 0, length) * taps[0]
    for shift in range(1, len(taps)):
        total.add_(x.narrow(axis, shift, length), alpha=taps[shift])
    return total


def whole_windows(valid: Tensor, taps: tuple[float, ...]) -> Tensor:
    """Which windows are valid all over."""
    return sliding_mean((~valid).float(), taps) < min(taps) ** 2 / 2


def likes_bands_last(x: Tensor) -> bool:
    """Whether `sliding_mean` would put `x` in that order in memory."""
    return is_readable(x) and x.dtype == torch.float32 and not _is_small(x)


def _is_small(x: Tensor) -> bool:
    """Whether two products of matrices are quicker, and allowed all their digits."""
    return x.is_cpu and x.numel() * (x.shape[-2] + x.shape[-1]) <= _SMALL and has_exact_products()


@cached
def _kernels(taps: tuple[float, ...], bands: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along a row, and down a column. A GPU would wait for an upload."""
    line = torch.stack([torch.full((), tap, dtype=dtype, device=device) for tap in taps])
    return line.repeat(bands, 1, 1, 1), line[:, None].repeat(bands, 1, 1, 1)


@cached
def _banded(taps: tuple[float, ...], height: int, width: int, padding: int) -> tuple[Tensor, ...]:
    """For each side, the `(windows, size)` matrix that has the taps along each row."""
    line = torch.tensor(taps, dtype=torch.float32, device=CPU)
    return tuple(F.pad(line, [size - len(taps) + padding] * 2).unfold(0, size, 1).flip(0) for size in (height, width))
