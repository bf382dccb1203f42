"""The spectral attention block (SEB)."""

from typing import Any

import torch
from torch import Tensor, nn

from hsirestore.models._base import Block
from hsirestore.models._layers import branch_gain, conv3x3
from hsirestore.models.channel_attention import ChannelAttention
from hsirestore.models.deform_conv import DeformConv2d


class DeformableSpectralAttention(Block):
    """SEB: two 3×3 convolutions, and a `ChannelAttention` as their `gate`. Maps `(N, dim, H, W)` to the same shape.

    Use it as `x + block(x)`: its second convolution starts at `init_scale` times the usual size, which is 0.02, or 1
    with `paper=True`. The other options go to the gate.

    >>> DeformableSpectralAttention(16, pool=4)(torch.rand(1, 16, 9, 9)).shape
    torch.Size([1, 16, 9, 9])
    """

    def __init__(
        self,
        dim: int,
        *,
        pool: int = 1,
        deformable: bool = True,
        confined: bool | None = None,
        init_scale: float | None = None,
        paper: bool | None = None,
    ) -> None:
        super().__init__(dim)
        hidden, gain = max(dim // 3, 1), branch_gain(paper, init_scale)
        self.features = nn.Sequential(conv3x3(dim, hidden), nn.GELU(), conv3x3(hidden, dim, gain=gain))
        self.gate = ChannelAttention(dim, deformable=deformable, pool=pool, confined=confined, paper=paper)

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(self.features(self._checked(x)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a block that 0.2.0 pickled, the gate is a bare sequence of layers."""
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if isinstance(layers := state["_modules"]["gate"], nn.Sequential):
            deformable, confined = (isinstance(layers[0], kind) for kind in (DeformConv2d, _ConfinedPointwise))
            with torch.device("meta"):
                self.gate = ChannelAttention(self.dim, deformable=deformable, pool=state["pool"], confined=confined)
            self.gate.requires_grad_(next(layers.parameters()).requires_grad)
            self.gate.load_state_dict(layers.state_dict(keep_vars=True), assign=True)


class _ConfinedPointwise(DeformConv2d):
    """How such a pickle names a confined layer."""
