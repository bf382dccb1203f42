"""What SSPSR and MSDformer share: overlapping groups of bands, and residual blocks."""

from collections.abc import Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.layout import MAX_BANDS
from hsirestore.models._layers import Sequential, conv1x1, conv3x3


class BandGroups:
    """Runs of `size` bands that share `overlap` with the next. The last one slides back to fit."""

    def __init__(self, bands: int, size: int, overlap: int) -> None:
        check_integer("overlap", overlap, 0, check_integer("group_size", size) - 1)
        self.size = min(size, check_integer("bands", bands, 1, MAX_BANDS))
        self.starts = [*range(0, bands - self.size, size - overlap), bands - self.size]

    def split(self, x: Tensor) -> list[Tensor]:
        return [x[:, start : start + self.size] for start in self.starts]

    def averaged(self, parts: Sequence[Tensor]) -> Tensor:
        """From `(N, size, H, W)` for each group to all the bands, each as the mean of the groups that hold it."""
        places = [(0, 0, 0, 0, start, self.starts[-1] - start) for start in self.starts]
        ones = [torch.ones_like(parts[0][:1, :, :1, :1])] * len(parts)
        return reduce(torch.add, map(F.pad, parts, places)) / reduce(torch.add, map(F.pad, ones, places))


class Residual(nn.Module):
    """`x + 0.1 · body(x)`."""

    def __init__(self, *body: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.body(x), alpha=0.1)


def spatial_residual(dim: int) -> Residual:
    return Residual(conv3x3(dim, dim), nn.ReLU(), conv3x3(dim, dim))


def spectral_residual(dim: int) -> Residual:
    return Residual(conv1x1(dim, dim), nn.ReLU(), conv1x1(dim, dim), _ChannelAttention(dim))


class _ChannelAttention(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        squeezed = max(dim // 16, 1)
        self.gate = Sequential(conv1x1(dim, squeezed), nn.ReLU(), conv1x1(squeezed, dim), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3), keepdim=True))
