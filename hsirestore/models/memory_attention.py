"""Attention to a learned memory."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer, check_positive
from hsirestore.models._base import Block
from hsirestore.models._layers import along_channels, branch_gain, conv1x1


class MemoryAttention(Block):
    """The denoising paper's equation 5: `softmax(Q S) Sᵀ`, for each pixel alone. Maps `(N, dim, H, W)` to the same.

    The query `Q` has `width` channels, half of `dim` by default, and the memory `S` holds `slots` learned vectors of
    that width. `scale` multiplies the scores. A 1×1 convolution brings what was recalled back to `dim`.
    Use the block as `x + block(x)`: that convolution starts at `init_scale` times the usual size, 0.02 by default.

    >>> MemoryAttention(16)(torch.rand(1, 16, 5, 7)).shape
    torch.Size([1, 16, 5, 7])
    """

    def __init__(
        self,
        dim: int,
        *,
        slots: int = 16,
        width: int | None = None,
        scale: float = 1.0,
        init_scale: float | None = None,
    ) -> None:
        super().__init__(dim)
        self.scale = check_positive("scale", scale)
        width = max(dim // 2, 1) if width is None else check_integer("width", width)
        self.query = conv1x1(dim, width)
        self.memory = nn.Parameter(torch.empty(width, check_integer("slots", slots, 2)))
        self.reset_parameters()
        self.project = conv1x1(width, dim, gain=branch_gain(init_scale=init_scale))

    def reset_parameters(self) -> None:
        """Each slot's score starts with the variance of one of the query's channels."""
        nn.init.normal_(self.memory, std=len(self.memory) ** -0.5 / self.scale)

    def forward(self, x: Tensor) -> Tensor:
        memory = self.memory[:, :, None, None]
        scores = F.conv2d(self.query(self._checked(x)), memory.transpose(0, 1) * self.scale)
        weights = along_channels(lambda last: last.softmax(-1), scores)
        return self.project(F.conv2d(weights, memory))
