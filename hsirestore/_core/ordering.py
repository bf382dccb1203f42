"""The order in memory of `(N, bands, H, W)`, on which the speed of a CPU depends several times over."""

import torch.nn.functional as F
from torch import Tensor


def has_bands_last(x: Tensor) -> bool:
    return x.stride(1) == 1 and x.shape[1] > 1


def bands_last(x: Tensor) -> Tensor:
    """With each spectrum in one piece, which suits convolutions."""
    if x.stride(3) != 1:
        return x.movedim(1, -1).contiguous().movedim(-1, 1)
    images, bands, height, width = x.shape
    lines = x.transpose(1, 2).reshape(images * height, -1)  # one at a time, so that each thread keeps to its own
    return _transposed(lines.contiguous(), bands).view(images, height, width, bands).movedim(-1, 1)


def empty_by_line(like: Tensor, memory: Tensor | None) -> Tensor:
    """With the bands of each row in one piece, from which `bands_last` takes a single pass."""
    images, bands, height, width = like.shape
    return (like.new_empty(like.shape) if memory is None else memory).view(images, height, bands, width).transpose(1, 2)


def bands_first(x: Tensor) -> Tensor:
    """With each row of a band in one piece, which suits sums over a band."""
    if not has_bands_last(x):
        return x
    return _transposed(x.movedim(1, -1).contiguous(), x.shape[2] * x.shape[3]).view(x.shape)


def transposed_images(x: Tensor) -> Tensor:
    """`x.mT.contiguous()`, for contiguous `(images, H, W)`."""
    return _transposed(x, x.shape[1]).view(-1, x.shape[2], x.shape[1])


def _transposed(x: Tensor, rows: int) -> Tensor:
    """Each of `x` as a matrix. Shuffling the channels of one pixel is torch's only vectorised transposition."""
    return F.channel_shuffle(x.view(len(x), 1, 1, -1).permute(0, 3, 1, 2), rows)
