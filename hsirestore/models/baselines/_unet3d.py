"""The U-Net that QRNN3D and HSDT share. Its features are `(N, channels, bands, H, W)`."""

from collections.abc import Callable
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore.models._layers import cropped_like, pad_to_multiple
from hsirestore.models.baselines._checkpoints import Baseline

UNET_NAMES = {"^encode": "encoder.layers", "^decode": "decoder.layers"}


class UNet3d(Baseline):
    """`2 · levels + 1` layers each way. Each adds a skip, as does the input.

    `layer(number, inputs, outputs)` builds one, numbered through the encoder and on through the decoder.
    """

    def _assemble(self, embed: nn.Module, layer: Callable[[int, int, int], nn.Module], output: nn.Module) -> None:
        levels = check_integer("levels", self.config["levels"], 1, 5)
        widths = [self.config["dim"] * 2 ** (number // 2) for number in range(2 * levels + 2)]
        layers = [layer(number, *sizes) for number, sizes in enumerate([*pairwise(widths), *pairwise(widths[::-1])])]
        self.multiple, self.embed = 2**levels, embed
        self.encode, self.decode = nn.ModuleList(layers[: 2 * levels + 1]), nn.ModuleList(layers[2 * levels + 1 :])
        self.output = output

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        features, skips = self.embed(pad_to_multiple(x, self.multiple)[:, None]), []
        for layer in self.encode:
            skips.append(features)
            features = layer(features)
        for layer in self.decode:
            features = layer(features) + skips.pop()
        return x + cropped_like(self.output(features)[:, 0], x)


def resizing(inputs: int, outputs: int, maps: int = 1) -> nn.Sequential:
    """A 3×3×3 convolution to `maps · outputs` channels. The size halves where the channels grow, and the reverse."""
    conv = nn.Conv3d(inputs, maps * outputs, 3, (1, 2, 2) if outputs > inputs else 1, 1, bias=False)
    return nn.Sequential(_Doubling() if outputs < inputs else nn.Identity(), conv)


class _Doubling(nn.Module):
    """Linear interpolation of each band, with aligned corners."""

    def forward(self, x: Tensor) -> Tensor:
        doubled = F.interpolate(x.flatten(1, 2), scale_factor=2.0, mode="bilinear", align_corners=True)
        by_band: Tensor = doubled.unflatten(1, (x.shape[1], x.shape[2]))
        return by_band
