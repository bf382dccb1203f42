"""The spectral attention block (SEB)."""

import torch
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._layers import channels_last, check_input, conv3x3
from hsirestore.models.deform_conv import DeformConv2d


class DeformableSpectralAttention(nn.Module):
    """SEB: two 3×3 convolutions, whose output channels are scaled by a gate. Maps `(N, dim, H, W)` to the same shape.

    The gate is `sigmoid(DC(ReLU(DC(pooled features))))`, with 1×1 deformable convolutions (DC).

    `pool=1` is the paper. Its pooled map is a single pixel, so the offsets have nowhere to go: they can only fade
    that one sample, and an offset past one pixel stops its gradient. `pool=p` pools to a p×p grid, where they can
    move, and averages the gate; the parameters are the same. `deformable=False` uses plain 1×1 convolutions.

    Training often pushes the offsets off the map, and the gate is then a constant 0.5 for good. `confined=True` keeps
    every sample on the map and its mask from 0.5 to 1.5, with the same parameters. It is not in the paper.

    >>> DeformableSpectralAttention(16, pool=4)(torch.rand(1, 16, 9, 9)).shape
    torch.Size([1, 16, 9, 9])
    """

    def __init__(self, dim: int, *, pool: int = 1, deformable: bool = True, confined: bool = False) -> None:
        super().__init__()
        self.dim, self.pool = check_integer("dim", dim), check_integer("pool", pool, 1, 64)
        hidden, squeezed = max(dim // 3, 1), max(dim // 30, 6)  # with fewer than 6, every ReLU may start dead

        def pointwise(inputs: int, outputs: int) -> nn.Module:
            if not deformable:
                return nn.Conv2d(inputs, outputs, 1)
            return (_ConfinedPointwise if confined else DeformConv2d)(inputs, outputs, 1, bias=False)

        self.features = nn.Sequential(conv3x3(dim, hidden), nn.GELU(), conv3x3(hidden, dim))
        self.gate = nn.Sequential(pointwise(dim, squeezed), nn.ReLU(), pointwise(squeezed, dim), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, dim, H, W", self.dim)
        features: Tensor = self.features(channels_last(x))
        gate: Tensor = self.gate(_pooled(features, self.pool))
        return features * gate.mean((2, 3), keepdim=True)


@one_fx_node
def _pooled(x: Tensor, pool: int) -> Tensor:
    """`adaptive_avg_pool2d`, written with products so that it exports with a free height and width."""
    if pool == 1:
        return x.mean((2, 3), keepdim=True)
    cell = torch.arange(pool, device=x.device)
    for _ in range(2):
        size = x.shape[-1]
        pixel = torch.arange(size, device=x.device)[:, None]
        inside = ((pixel + 1) * pool > cell * size) & (pixel * pool < (cell + 1) * size)
        x = (x @ (inside.to(x.dtype) / inside.sum(0))).mT
    return x


class _ConfinedPointwise(DeformConv2d):
    """A 1×1 DC whose samples slow down as they near the edge of the map, and never pass it."""

    def _sampling(self, offset: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        return _confined(offset), 0.5 + logits.sigmoid()


@one_fx_node
def _confined(offset: Tensor) -> Tensor:
    rows, columns = (torch.arange(side, device=offset.device, dtype=offset.dtype) + 0.5 for side in offset.shape[2:])
    before = torch.stack(torch.meshgrid(rows, columns, indexing="ij"))  # from each pixel's centre to the edge
    room = torch.where(offset < 0, before, before.flip(1, 2))
    return room * (offset / room).tanh()
