"""The spatial–spectral attention block (SSAB) and group (SSAG)."""

from typing import Any

from torch import Tensor, nn

from hsirestore._core.checks import check_integer, check_positive
from hsirestore.models._base import Block
from hsirestore.models._layers import NEAR_ZERO, ChannelNorm, branch_gain, conv3x3, mlp, run
from hsirestore.models.spatial_attention import SpatialAttentionBlock
from hsirestore.models.spectral_attention import DeformableSpectralAttention


class SpatialSpectralBlock(Block):
    """SSAB: spatial and spectral attention side by side, then an MLP. Maps `(N, dim, H, W)` to the same shape.

    With `n = LayerNorm(x)`, it computes `y = x + (SAB(n) − n) + spectral_scale · SEB(n)` and returns
    `y + MLP(LayerNorm(y))`. SAB carries its own identity path, which is taken out so that it counts once.
    `spatial`, `spectral` and `deformable` keep SAB, SEB and its deformable convolutions, as in the paper's Table 4.
    `heads`, `window` and `overlap` are as in `OverlappingCrossAttention`, and `pool` and `confined` as in
    `ChannelAttention`. Each MLP is `mlp_ratio` times as wide as `dim`.

    It starts close to passing `x` through. With `paper=True` its branches start at full size, and SAB and SEB have the
    paper's arithmetic.

    >>> SpatialSpectralBlock(16)(torch.rand(1, 16, 9, 9)).shape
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
        pool: int = 1,
        spectral_scale: float = 0.01,
        spatial: bool = True,
        spectral: bool = True,
        deformable: bool = True,
        confined: bool | None = None,
        paper: bool | None = None,
    ) -> None:
        super().__init__(dim)
        self.spectral_scale = check_positive("spectral_scale", spectral_scale)
        self.norm = ChannelNorm(dim) if spatial or spectral else nn.Identity()
        self.spatial = (
            SpatialAttentionBlock(dim, heads=heads, window=window, overlap=overlap, mlp_ratio=mlp_ratio, paper=paper)
            if spatial
            else None
        )
        gate: dict[str, Any] = {"pool": pool, "deformable": deformable, "confined": confined, "paper": paper}
        start = 1.0 if paper else min(1.0, NEAR_ZERO / spectral_scale)  # `spectral_scale` may do that already
        self.spectral = DeformableSpectralAttention(dim, init_scale=start, **gate) if spectral else None
        self.mlp_norm = ChannelNorm(dim)
        self.mlp = mlp(dim, check_positive("mlp_ratio", mlp_ratio), gain=branch_gain(paper))

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        normed = self.norm(x)
        if self.spatial is not None:
            x = x + (self.spatial(normed) - normed)
        if self.spectral is not None:
            x = x.add(self.spectral(normed), alpha=self.spectral_scale)
        return x + self.mlp(self.mlp_norm(x))


class SpatialSpectralGroup(Block):
    """SSAG: `depth` blocks and a 3×3 convolution, inside a residual connection. Maps `(N, dim, H, W)` to the same.

    Other options go to each `SpatialSpectralBlock`. `checkpointing` recomputes each block in the backward pass.

    >>> SpatialSpectralGroup(16, depth=2, heads=2)(torch.rand(1, 16, 9, 9)).shape
    torch.Size([1, 16, 9, 9])
    """

    def __init__(self, dim: int, *, depth: int = 6, checkpointing: bool = False, **block_options: Any) -> None:
        super().__init__(dim)
        self.checkpointing = checkpointing
        depth = check_integer("depth", depth)
        self.blocks = nn.ModuleList(SpatialSpectralBlock(dim, **block_options) for _ in range(depth))
        self.conv = conv3x3(dim, dim, gain=branch_gain(block_options.get("paper")))

    def forward(self, x: Tensor) -> Tensor:
        deep = x = self._checked(x)
        for block in self.blocks:
            deep = run(block, deep, self.checkpointing)
        return x + self.conv(deep)
