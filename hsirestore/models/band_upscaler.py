"""The network behind `upscale`."""

import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.resample import enlarge
from hsirestore.models._convolutions import NEAR_ZERO, conv3x3
from hsirestore.models._layers import channels_last, check_input, detail_and_contrast


class BandUpscaler(nn.Module):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)` band by band, for any band count and units.

    Residual blocks of two 3×3 convolutions see a band's detail over its local contrast, and correct its bicubic
    enlargement.

    Args:
        scale: A whole factor.
        dim: Feature channels.
        depth: Residual blocks.

    Examples:
        >>> BandUpscaler(3, dim=8, depth=1)(torch.rand(1, 4, 5, 7)).shape
        torch.Size([1, 4, 15, 21])
    """

    def __init__(self, scale: int, *, dim: int = 32, depth: int = 6) -> None:
        super().__init__()
        given = {"scale": scale, "dim": dim, "depth": depth}
        self.config = {name: check_integer(name, value) for name, value in given.items()}
        self.scale = self.config["scale"]
        self.shallow = conv3x3(1, dim)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv3x3(dim, dim), nn.ReLU(), conv3x3(dim, dim, gain=NEAR_ZERO)) for _ in range(depth)
        )
        self.output = conv3x3(dim, scale**2, gain=NEAR_ZERO)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, bands, H, W", None)
        detail, contrast = detail_and_contrast(x.flatten(0, 1).unsqueeze(1))
        features = channels_last(self.shallow(detail))
        for block in self.blocks:
            features = features + block(features)
        bicubic = enlarge(x, self.scale)
        return bicubic + F.pixel_shuffle(self.output(features) * contrast, self.scale).reshape_as(bicubic)
