"""The network behind `upscale`."""

import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.resample import enlarge
from hsirestore.models._base import Network
from hsirestore.models._layers import NEAR_ZERO, channels_last, conv3x3, detail_and_contrast


class BandUpscaler(Network):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)` band by band, for any band count and units.

    `depth` residual blocks of two 3×3 convolutions see a band's detail over its local contrast, and correct its bicubic
    enlargement by any whole `scale`.

    >>> BandUpscaler(3, dim=8, depth=1)(torch.rand(1, 4, 5, 7)).shape
    torch.Size([1, 4, 15, 21])
    """

    def __init__(self, scale: int, *, dim: int = 32, depth: int = 6) -> None:
        super().__init__(locals())
        self.scale = check_integer("scale", scale)
        self.shallow = conv3x3(1, dim)
        self.blocks = nn.ModuleList(
            nn.Sequential(conv3x3(dim, dim), nn.ReLU(), conv3x3(dim, dim, gain=NEAR_ZERO)) for _ in range(depth)
        )
        self.output = conv3x3(dim, scale**2, gain=NEAR_ZERO)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        detail, contrast = detail_and_contrast(x.flatten(0, 1).unsqueeze(1))
        features = channels_last(self.shallow(detail))
        for block in self.blocks:
            features = features + block(features)
        bicubic = enlarge(x, self.scale)
        return bicubic + F.pixel_shuffle(self.output(features) * contrast, self.scale).reshape_as(bicubic)
