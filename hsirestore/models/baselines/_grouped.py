"""What SSPSR and MSDformer share: overlapping groups of bands, and residual blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.layout import MAX_BANDS
from hsirestore.models._convolutions import conv1x1, conv3x3
from hsirestore.models.baselines._checkpoints import Rule

_RESIDUAL_SCALE = 0.1
_REDUCTION = 16  # of the channels, inside their attention

RESIDUAL_RULES = [Rule("gate", "conv_du")]


class BandGroups:
    """Runs of `size` bands that share `overlap` with the next. The last one slides back to fit."""

    def __init__(self, bands: int, size: int, overlap: int) -> None:
        check_integer("overlap", overlap, 0, check_integer("group_size", size) - 1)
        self.size = min(size, check_integer("bands", bands, 1, MAX_BANDS))
        self.starts = [*range(0, bands - self.size, size - overlap), bands - self.size]

    def split(self, x: Tensor) -> list[Tensor]:
        return [x[:, start : start + self.size] for start in self.starts]

    def summed(self, parts: Sequence[Tensor]) -> Tensor:
        """`(N, size, H, W)` for each group, added up in the groups' own bands."""
        total = parts[0]
        for earlier, start, part in zip(self.starts[:-1], self.starts[1:], parts[1:], strict=True):
            shared = earlier + self.size - start
            total = torch.cat([total[:, :start], total[:, start:] + part[:, :shared], part[:, shared:]], 1)
        return total

    def cover(self, x: Tensor) -> Tensor:
        """How many groups hold each band of `x`, as `(1, bands, 1, 1)`."""
        return self.summed(self.split(torch.ones_like(x[:1, :, :1, :1])))


class Residual(nn.Module):
    """`x + 0.1 · body(x)`."""

    def __init__(self, *body: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.body(x), alpha=_RESIDUAL_SCALE)


def spatial_residual(dim: int) -> Residual:
    return Residual(conv3x3(dim, dim), nn.ReLU(), conv3x3(dim, dim))


def spectral_residual(dim: int) -> Residual:
    return Residual(conv1x1(dim, dim), nn.ReLU(), conv1x1(dim, dim), _ChannelAttention(dim))


class _ChannelAttention(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        squeezed = max(dim // _REDUCTION, 1)
        self.gate = nn.Sequential(conv1x1(dim, squeezed), nn.ReLU(), conv1x1(squeezed, dim), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x * self.gate(x.mean((2, 3), keepdim=True))
        return result
