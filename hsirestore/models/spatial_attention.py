"""The spatial attention block (SAB)."""

from torch import Tensor, nn

from hsirestore._core.checks import check_integer, check_positive
from hsirestore.models._convolutions import branch_gain
from hsirestore.models._layers import ChannelNorm, channels_last, check_input, mlp
from hsirestore.models.overlapping_attention import OverlappingCrossAttention


class SpatialAttentionBlock(nn.Module):
    """SAB: `y = x + OCA(LayerNorm(x))`, then `y + MLP(LayerNorm(y))`. Maps `(N, dim, H, W)` to the same shape.

    It starts close to passing `x` through. `paper` is as in `OverlappingCrossAttention`.

    >>> import torch
    >>> SpatialAttentionBlock(16, heads=2, window=4)(torch.rand(1, 16, 9, 9)).shape
    torch.Size([1, 16, 9, 9])
    """

    def __init__(
        self,
        dim: int,
        *,
        heads: int = 4,
        window: int = 5,
        overlap: float = 0.5,
        mlp_ratio: float = 4.0,
        paper: bool | None = None,
    ) -> None:
        super().__init__()
        self.dim = check_integer("dim", dim)
        self.attention_norm = ChannelNorm(dim)
        self.attention = OverlappingCrossAttention(dim, heads=heads, window=window, overlap=overlap, paper=paper)
        self.mlp_norm = ChannelNorm(dim)
        self.mlp = mlp(dim, check_positive("mlp_ratio", mlp_ratio), gain=branch_gain(paper))

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, dim, H, W", self.dim)
        x = channels_last(x)
        x = x + self.attention(self.attention_norm(x))
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result
