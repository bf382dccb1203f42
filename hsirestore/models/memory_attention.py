"""Attention to a learned memory."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._checks import check_integer
from hsirestore.models._layers import channels_last, check_input


class MemoryAttention(nn.Module):
    """The denoising paper's equation 5: `softmax(Q S) Sᵀ`, for each pixel alone. Maps `(N, dim, H, W)` to the same.

    The query `Q` has half the feature width, and the memory `S` holds `slots` learned vectors of that width. A 1×1
    convolution brings what was recalled back to `dim`.

    >>> MemoryAttention(16)(torch.rand(1, 16, 5, 7)).shape
    torch.Size([1, 16, 5, 7])
    """

    def __init__(self, dim: int, *, slots: int = 16) -> None:
        super().__init__()
        self.dim = check_integer("dim", dim)
        half = max(dim // 2, 1)
        self.query = nn.Conv2d(dim, half, 1)
        self.memory = nn.Parameter(torch.randn(half, check_integer("slots", slots, 2)) * half**-0.5)
        self.project = nn.Conv2d(half, dim, 1)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, dim, H, W", self.dim)
        # The linear maps on each side of the softmax are multiplied out first, which halves the passes over x.
        keys = self.memory.T @ self.query.weight.flatten(1)
        key_bias = None if self.query.bias is None else self.memory.T @ self.query.bias
        values = self.project.weight.flatten(1) @ self.memory
        scores = F.conv2d(channels_last(x), keys[..., None, None], key_bias)
        weights = scores.permute(0, 2, 3, 1).softmax(-1).permute(0, 3, 1, 2)
        return F.conv2d(channels_last(weights), values[..., None, None], self.project.bias)
