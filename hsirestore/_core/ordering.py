"""The order in memory of `(N, bands, H, W)`, on which the speed of a CPU depends several times over."""

import torch.nn.functional as F
from torch import Tensor


def has_bands_last(x: Tensor) -> bool:
    return x.stride(1) == 1 and x.shape[1] > 1


def bands_last(x: Tensor) -> Tensor:
    """With each spectrum in one piece, which suits convolutions."""
    images, bands, height, width = x.shape
    pixels = _transposed(x, bands).view(images, height, width, bands) if x.is_contiguous() else x.movedim(1, -1)
    return pixels.contiguous().movedim(-1, 1)


def bands_first(x: Tensor) -> Tensor:
    """With each row of a band in one piece, which suits sums over a band."""
    if not has_bands_last(x):
        return x
    return _transposed(x.movedim(1, -1).contiguous(), x.shape[2] * x.shape[3]).view(x.shape)


def _transposed(x: Tensor, rows: int) -> Tensor:
    """Each image as a matrix. Shuffling the channels of one pixel is torch's only vectorised transposition."""
    return F.channel_shuffle(x.view(len(x), 1, 1, -1).permute(0, 3, 1, 2), rows)
