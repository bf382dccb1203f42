"""QRNN3D, a denoising baseline."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hsirestore._core.tracing import one_fx_node
from hsirestore.models.baselines._checkpoints import Checkpoint
from hsirestore.models.baselines._unet3d import UNET_NAMES, UNet3d, resizing


class QRNN3D(UNet3d):
    """Maps a noisy `(N, bands, H, W)` cube, from 0 to 1, to the clean cube. Any band count.

    From *3-D Quasi-Recurrent Neural Network for Hyperspectral Image Denoising* (doi:10.1109/TNNLS.2020.2978756). In
    each layer of a U-Net, a 3-D convolution gives a candidate and a forget gate, which are pooled along the bands.
    Layers run up and down the bands by turns, and the two end layers run both ways. As in the authors' code, batch
    norm comes before every convolution, the first included. The size is halved `levels` times, and `dim` doubled.

    >>> QRNN3D(dim=4)(torch.rand(1, 9, 5, 7)).shape
    torch.Size([1, 9, 5, 7])
    """

    def __init__(self, *, dim: int = 16, levels: int = 2) -> None:
        super().__init__(locals())

        def layer(number: int, inputs: int, outputs: int) -> nn.Module:
            return _Layer(inputs, resizing(inputs, outputs, maps=2), is_reversed=[number % 2 == 1])

        embed = _Layer(1, nn.Conv3d(1, 3 * dim, 3, padding=1, bias=False), is_reversed=[False, True])
        self._assemble(embed, layer, _Layer(dim, nn.Conv3d(dim, 3, 3, padding=1), is_reversed=[False, True]))

    @staticmethod
    def arguments_in(theirs: Checkpoint) -> dict[str, Any]:
        _, dim = theirs.channels("encoder.layers.0.conv.conv.weight")
        return {"dim": dim, "levels": theirs.count("encoder.layers") // 2}

    def converted(self, key: str, tensor: Tensor) -> Tensor:
        # At a stride of 1, a transposed convolution is a plain one with its kernel turned about.
        return tensor.transpose(0, 1).flip(2, 3, 4) if key.endswith("deconv.weight") else tensor

    their_names: ClassVar = {
        r"^(encode\.\d+)\.conv\.1": r"\1.conv.conv",
        r"^(decode\.\d*[13579])\.conv\.1": r"\1.conv.upsample_conv.conv3d",
        r"^(decode\.\d+)\.conv\.1": r"\1.conv.deconv",
        "^embed.conv": "embed.conv.conv",
        "^output.conv": "output.conv.deconv",
        "norm": "conv.bn",
        "^embed": "feature_extractor",
        "^output": "reconstructor",
    } | UNET_NAMES


class _Layer(nn.Module):
    """`conv` gives the candidate, and then a forget gate for each direction."""

    def __init__(self, inputs: int, conv: nn.Module, is_reversed: list[bool]) -> None:
        super().__init__()
        self.is_reversed = is_reversed
        self.norm = nn.BatchNorm3d(inputs)
        self.conv = conv

    def forward(self, x: Tensor) -> Tensor:
        parts = self.conv(self.norm(x)).chunk(1 + len(self.is_reversed), 1)
        candidate = parts[0].tanh()
        pooled = [_pooled(candidate, parts[1 + n].sigmoid(), backwards) for n, backwards in enumerate(self.is_reversed)]
        return sum(pooled[1:], pooled[0])


@one_fx_node
def _pooled(candidate: Tensor, forget: Tensor, backwards: bool) -> Tensor:
    """`h_b = f_b · h_(b−1) + (1 − f_b) · z_b` along the bands, from `h = 0`."""
    order = slice(None, None, -1 if backwards else 1)
    states = [torch.zeros_like(candidate[:, :, 0])]
    for z, f in zip(candidate.unbind(2)[order], forget.unbind(2)[order], strict=True):
        states.append(torch.lerp(z, states[-1], f))
    return torch.stack(states[1:][order], 2)
