"""The spatial attention block (SAB)."""

from torch import Tensor

from hsirestore._core.checks import check_positive
from hsirestore.models._base import Block
from hsirestore.models._layers import ChannelNorm, branch_gain, mlp
from hsirestore.models.overlapping_attention import OverlappingCrossAttention


class SpatialAttentionBlock(Block):
    """SAB: `y = x + OCA(LayerNorm(x))`, then `y + MLP(LayerNorm(y))`. Maps `(N, dim, H, W)` to the same shape.

    It starts close to passing `x` through. The options but `mlp_ratio` are those of `OverlappingCrossAttention`.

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
        super().__init__(dim)
        self.attention_norm = ChannelNorm(dim)
        self.attention = OverlappingCrossAttention(dim, heads=heads, window=window, overlap=overlap, paper=paper)
        self.mlp_norm = ChannelNorm(dim)
        self.mlp = mlp(dim, check_positive("mlp_ratio", mlp_ratio), gain=branch_gain(paper))

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))
