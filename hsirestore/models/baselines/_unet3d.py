"""The U-Net that QRNN3D and HSDT share. Its features are `(N, channels, bands, H, W)`."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore.models._layers import check_input, cropped_like, pad_to_multiple
from hsirestore.models.baselines._checkpoints import Rule, Shapes


class Step(NamedTuple):
    """One layer's place in the U-Net."""

    number: int  # through the encoder, and on through the decoder
    inputs: int
    outputs: int
    size: Literal["same", "half", "double"]

    def conv(self, outputs: int) -> nn.Sequential:
        """A 3×3×3 convolution without bias, which also changes the size."""
        conv = nn.Conv3d(self.inputs, outputs, 3, (1, 2, 2) if self.size == "half" else 1, 1, bias=False)
        return nn.Sequential(_Doubling() if self.size == "double" else nn.Identity(), conv)


class UNet3d(nn.Module):
    """`2 · levels + 1` layers each way, of which every second changes the size. Each adds a skip, as does the input."""

    def __init__(
        self, dim: int, levels: int, embed: nn.Module, layer: Callable[[Step], nn.Module], output: nn.Module
    ) -> None:
        super().__init__()
        self.multiple, count = 2 ** check_integer("levels", levels, 1, 5), 2 * levels + 1
        widths = [dim * 2 ** (number // 2) for number in range(count + 1)]
        self.embed = embed
        self.encode = nn.ModuleList(
            layer(Step(n, widths[n], widths[n + 1], "half" if n % 2 else "same")) for n in range(count)
        )
        self.decode = nn.ModuleList(
            layer(Step(count + n, widths[-1 - n], widths[-2 - n], "double" if n % 2 else "same")) for n in range(count)
        )
        self.output = output

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, bands, H, W", None)
        features, skips = self.embed(pad_to_multiple(x, self.multiple)[:, None]), []
        for layer in self.encode:
            skips.append(features)
            features = layer(features)
        for layer in self.decode:
            features = layer(features) + skips.pop()
        return x + cropped_like(self.output(features)[:, 0], x)


class _Doubling(nn.Module):
    """Linear interpolation of each band, with aligned corners."""

    def forward(self, x: Tensor) -> Tensor:
        doubled = F.interpolate(x.flatten(1, 2), scale_factor=2.0, mode="bilinear", align_corners=True)
        result: Tensor = doubled.unflatten(1, (x.shape[1], x.shape[2]))
        return result


def levels_in(shapes: Shapes) -> int:
    return len(shapes.numbers(r"encoder\.layers\.(\d+)")) // 2


UNET_RULES = [Rule("^encode", "encoder.layers"), Rule("^decode", "decoder.layers")]
