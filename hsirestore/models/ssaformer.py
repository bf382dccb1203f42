"""SSAformer, the super-resolution network."""

from typing import Any

from torch import Tensor, nn

from hsirestore._core.checks import check_choice, check_integer
from hsirestore._core.resample import enlarge
from hsirestore.models._convolutions import branch_gain, conv3x3
from hsirestore.models._layers import ChannelNorm, channels_last, check_input, detail_and_contrast, pixel_shuffles
from hsirestore.models.spatial_spectral import SpatialSpectralGroup


class SSAformer(nn.Module):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`, at any height and width.

    From *SSAformer: Spatial–Spectral Aggregation Transformer for Hyperspectral Image Super-Resolution*
    (doi:10.3390/rs16101766). The defaults give the paper's parameter counts.

    Args:
        bands: The number of bands.
        scale: 2, 3, 4 or 8.
        dim: Feature channels.
        groups: How many `SpatialSpectralGroup`s.
        depth: Blocks in each group.
        heads: Attention heads.
        window: The side of a query window.
        overlap: How much wider a key window is, as a share of `window`.
        upsample_dim: Channels in the upsampler.
        spatial: Keep the spatial attention (SAB).
        spectral: Keep the spectral attention (SEB).
        deformable: Keep the deformable convolutions in SEB.
        mlp_ratio: The width of each MLP, over `dim`.
        pool: The side of SEB's pooled grid.
        confined: Keep SEB's offsets on that grid, so that its gates cannot die. It is on, unless `paper` is.
        paper: Use the paper's exact arithmetic: attention to zeros beyond the image, gates that can die, and branches
            that start at full size. Unless you state them, `paper` and `confined` follow the weights that you load.
        spectral_scale: The weight of SEB beside SAB.
        bicubic_skip: Predict the difference from bicubic enlargement, starting near zero. It is not in the paper,
            adds no parameters, and makes short training far more effective.
        local_contrast: Show the network each band's detail over its local contrast, and scale what it adds to match,
            so that it works in any units. It is not in the paper, adds no parameters, and needs `bicubic_skip`.
        checkpointing: Recompute each block in the backward pass, to save memory.

    Examples:
        >>> model = SSAformer(31, 4, dim=16, groups=1, depth=1)
        >>> model(torch.rand(1, 31, 17, 23)).shape
        torch.Size([1, 31, 68, 92])
    """

    def __init__(
        self,
        bands: int,
        scale: int,
        *,
        dim: int = 180,
        groups: int = 4,
        depth: int = 6,
        heads: int = 4,
        window: int = 5,
        overlap: float = 0.5,
        upsample_dim: int = 64,
        spatial: bool = True,
        spectral: bool = True,
        deformable: bool = True,
        mlp_ratio: float = 4.0,
        pool: int = 1,
        confined: bool | None = None,
        paper: bool | None = None,
        spectral_scale: float = 0.01,
        bicubic_skip: bool = False,
        local_contrast: bool = False,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.bands, self.scale = check_integer("bands", bands), check_choice("scale", scale, (2, 3, 4, 8))
        for name, value in (("dim", dim), ("groups", groups), ("upsample_dim", upsample_dim)):
            check_integer(name, value)
        if local_contrast and not bicubic_skip:
            raise ValueError("local_contrast=True predicts detail alone, so it needs bicubic_skip=True")
        self.bicubic_skip, self.local_contrast = bicubic_skip, local_contrast
        group: dict[str, Any] = {
            "dim": dim,
            "depth": depth,
            "heads": heads,
            "window": window,
            "overlap": overlap,
            "mlp_ratio": mlp_ratio,
            "pool": pool,
            "confined": confined,
            "paper": paper,
            "spectral_scale": spectral_scale,
            "spatial": spatial,
            "spectral": spectral,
            "deformable": deformable,
            "checkpointing": checkpointing,
        }
        self.config = group | {
            "bands": bands,
            "scale": self.scale,
            "groups": groups,
            "upsample_dim": upsample_dim,
            "bicubic_skip": bicubic_skip,
            "local_contrast": local_contrast,
        }

        self.shallow = conv3x3(bands, dim)
        self.deep = nn.Sequential(
            ChannelNorm(dim),
            *(SpatialSpectralGroup(**group) for _ in range(groups)),
            ChannelNorm(dim),
            conv3x3(dim, dim, gain=branch_gain(paper)),
        )
        self.upsample = nn.Sequential(
            conv3x3(dim, upsample_dim), nn.LeakyReLU(), *pixel_shuffles(upsample_dim, self.scale)
        )
        self.output = conv3x3(upsample_dim, bands, gain=0.01 if bicubic_skip else 1)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, bands, H, W", self.bands)
        if self.local_contrast:
            detail, contrast = detail_and_contrast(x)
            result = self._network(detail) * enlarge(contrast, self.scale)
        else:
            result = self._network(x)
        return (enlarge(x, self.scale) + result if self.bicubic_skip else result).contiguous()

    def _network(self, x: Tensor) -> Tensor:
        shallow = self.shallow(channels_last(x))
        result: Tensor = self.output(self.upsample(shallow + self.deep(shallow)))
        return result
