"""The dense connected module (DCM)."""

import torch
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore.models._base import Block
from hsirestore.models._layers import NEAR_ZERO, conv1x1, conv3x3


class DenseConnectedModule(Block):
    """DCM, the denoising paper's equations 2 and 3. Maps `(N, dim, H, W)` to the same shape.

    `Fₗ = ReLU(conv3×3([x, F₁, …, Fₗ₋₁]))` for each of the `layers`, then `conv1×1([x, F₁, …])`. Each layer adds
    `growth` channels, half of `dim` by default. The last convolution starts close to passing `x` through.

    >>> DenseConnectedModule(16)(torch.rand(1, 16, 5, 7)).shape
    torch.Size([1, 16, 5, 7])
    """

    def __init__(self, dim: int, *, layers: int = 3, growth: int | None = None) -> None:
        super().__init__(dim)
        layers = check_integer("layers", layers)
        growth = max(dim // 2, 1) if growth is None else check_integer("growth", growth)
        self.layers = nn.ModuleList(conv3x3(dim + layer * growth, growth) for layer in range(layers))
        self.fuse = conv1x1(dim + layers * growth, dim, gain=NEAR_ZERO, passing=dim)

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        for layer in self.layers:
            x = torch.cat([x, layer(x).relu()], 1)
        return self.fuse(x)
