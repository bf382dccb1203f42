"""3D-FCNN, a super-resolution baseline."""

from typing import ClassVar

import torch
from einops import rearrange
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.resample import enlarge, mirrored
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._layers import Sequential
from hsirestore.models.baselines._checkpoints import Baseline


class FCNN3D(Baseline):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`, for any band count and any whole scale up to 16.

    From *Hyperspectral Image Spatial Super-Resolution via 3D Full Convolutional Neural Network*
    (doi:10.3390/rs9111139). The cube is enlarged by bicubic and mirrored at its ends, and `body` maps that to the
    result, with no skip. `body` is the authors' network: it pads nothing, so each side loses 4 bands and 6 pixels.

    >>> FCNN3D(2)(torch.rand(1, 5, 4, 7)).shape
    torch.Size([1, 5, 8, 14])
    """

    def __init__(self, scale: int) -> None:
        super().__init__(locals())
        self.scale = check_integer("scale", scale, 1, 16)
        self.body = _Body()

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        result: Tensor = self.body(_with_margins(enlarge(x, self.scale)))
        return result

    def converted(self, key: str, tensor: Tensor) -> Tensor:
        return rearrange(tensor, "h w bands inputs outputs -> outputs inputs bands h w") if "kernel" in key else tensor

    their_prefix = r"(model_weights/)?conv3d_\d/(?=conv3d)"  # in Keras's file, each layer's name comes twice
    their_names: ClassVar = {
        **{f"body.layers.{2 * number}.": f"conv3d_{number + 1}/" for number in range(4)},
        "weight": "kernel:0",
        "bias": "bias:0",
    }


class _Body(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = Sequential(
            *(nn.Conv3d(1, 64, (7, 9, 9)), nn.ReLU()),
            *(nn.Conv3d(64, 32, 1), nn.ReLU()),
            *(nn.Conv3d(32, 9, 1), nn.ReLU()),
            nn.Conv3d(9, 1, (3, 5, 5)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x[:, None])[:, 0]


@one_fx_node
def _with_margins(x: Tensor) -> Tensor:
    for axis, margin in ((1, 4), (2, 6), (3, 6)):  # what `body` takes from each end of the bands, rows and columns
        size = x.shape[axis]
        x = x.index_select(axis, mirrored(torch.arange(-margin, size + margin, device=x.device), size))
    return x
