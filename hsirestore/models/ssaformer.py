"""SSAformer, the super-resolution network."""

from torch import Tensor, nn

from hsirestore._core.checks import check_choice, check_integer
from hsirestore._core.resample import enlarge
from hsirestore.models._base import Network
from hsirestore.models._layers import ChannelNorm, branch_gain, channels_last, conv3x3, detail_and_contrast, upsampler
from hsirestore.models.spatial_spectral import SpatialSpectralGroup


class SSAformer(Network):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`, at any height and width.

    From *SSAformer: Spatial–Spectral Aggregation Transformer for Hyperspectral Image Super-Resolution*
    (doi:10.3390/rs16101766). The defaults give the paper's parameter counts. The arguments that are not listed here go
    to each `SpatialSpectralGroup`, and on to its `SpatialSpectralBlock`s.

    Args:
        scale: 2, 3, 4 or 8.
        groups: How many `SpatialSpectralGroup`s.
        upsample_dim: Channels in the upsampler.
        paper: Use the paper's exact arithmetic: attention to zeros beyond the image, gates that can die, and branches
            that start at full size. Unless you state them, `paper` and `confined` follow the weights that you load.
        bicubic_skip: Predict the difference from bicubic enlargement, starting near zero. It is not in the paper,
            adds no parameters, and makes short training far more effective.
        local_contrast: Show the network each band's detail over its local contrast, and scale what it adds to match,
            so that it works in any units. It is not in the paper, adds no parameters, and needs `bicubic_skip`.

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
        super().__init__(locals())
        self.bands, self.scale = self.config["bands"], check_choice("scale", scale, (2, 3, 4, 8))
        check_integer("upsample_dim", upsample_dim)
        if local_contrast and not bicubic_skip:
            raise ValueError("local_contrast=True predicts detail alone, so it needs bicubic_skip=True")
        self.bicubic_skip, self.local_contrast = bicubic_skip, local_contrast
        own = ("bands", "scale", "groups", "upsample_dim", "bicubic_skip", "local_contrast")
        group = {name: value for name, value in self.config.items() if name not in own}

        self.shallow = conv3x3(bands, dim)
        self.deep = nn.Sequential(
            ChannelNorm(dim),
            *(SpatialSpectralGroup(**group) for _ in range(groups)),
            ChannelNorm(dim),
            conv3x3(dim, dim, gain=branch_gain(paper)),
        )
        self.upsample = nn.Sequential(conv3x3(dim, upsample_dim), nn.LeakyReLU())
        self.upsample.extend(upsampler(upsample_dim, self.scale))
        self.output = conv3x3(upsample_dim, bands, gain=0.01 if bicubic_skip else 1)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        detail, contrast = detail_and_contrast(x) if self.local_contrast else (x, None)
        shallow = self.shallow(channels_last(detail))
        result = self.output(self.upsample(shallow + self.deep(shallow)))
        if contrast is not None:
            result = result * enlarge(contrast, self.scale)
        return (enlarge(x, self.scale) + result if self.bicubic_skip else result).contiguous()
