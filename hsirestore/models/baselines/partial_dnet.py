"""Partial-DNet, a denoising baseline."""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from hsirestore._core.resample import mirrored
from hsirestore._core.tracing import may_need_gradient, one_fx_node
from hsirestore.models._layers import channels_last, conv1x1, conv3x3
from hsirestore.models.baselines._checkpoints import Baseline

_NEIGHBOURS = 36
_SHALLOW, _GROWTH = 64, 48  # channels of the first features, and of each later layer
_ESTIMATOR = [1, *[32] * 4, *[48] * 5, *[32] * 5]  # channels up to its last convolution
_THEIR_LAYERS = [f"conv{stage}.{2 * n}" for stage, count in enumerate((4, 1, 2, 2, 1, 4, 1), 1) for n in range(count)]
_AT_ONCE = 2**17  # pixels of all bands in flight, without gradients; each takes about 4 kB


class PartialDNet(Baseline):
    """Maps a noisy `(N, bands, H, W)` cube, from 0 to 1, to the clean cube. Any band count.

    From *Partial-DNet: A Novel Blind Denoising Model with Noise Intensity Estimation for HSI*
    (doi:10.1109/TGRS.2021.3071799). `estimator` maps a band to its noise, whose mean is the band's level. `denoiser`
    maps a band, its 36 neighbours and their levels to the clean band. The authors train the two apart.

    As in their code, the first and last 18 bands see the end 36, themselves included. A cube of fewer bands, which
    their code refuses, is mirrored along its bands.

    >>> PartialDNet()(torch.rand(1, 5, 4, 7)).shape
    torch.Size([1, 5, 4, 7])
    """

    def __init__(self) -> None:
        super().__init__({})
        layers = [layer for sizes in pairwise(_ESTIMATOR) for layer in (conv3x3(*sizes), nn.ReLU())]
        self.estimator = nn.Sequential(*layers, _LevelConv(_ESTIMATOR[-1], 1, 3, padding=1), nn.ReLU())
        self.denoiser = _BandDenoiser()

    def noise_levels(self, x: Tensor) -> Tensor:
        """Each band's σ, as `(N, bands, 1, 1)`."""
        self._check(x)
        maps = [self.estimator(part[:, None]) for part in _in_runs(x.flatten(0, 1), x)]
        return torch.cat(maps).mean((2, 3), keepdim=True).reshape_as(x[:, :, :1, :1])

    def forward(self, x: Tensor) -> Tensor:
        levels = self.noise_levels(x).to(x.dtype).expand_as(x)
        results = []
        for seen in _in_runs(_with_neighbours(x), x):
            values, planes = (cube.flatten(0, 1)[seen] for cube in (x, levels))
            results.append(self.denoiser(values[:, :1], planes[:, :1], values[:, 1:], planes[:, 1:]))
        return torch.cat(results).reshape_as(x)

    def converted(self, key: str, tensor: Tensor) -> Tensor:
        return tensor.flatten(1, 2) if key == "f3_2.weight" else tensor

    their_prefix = "estimator[./]"
    their_names: ClassVar = {
        **{rf"^estimator\.{2 * number}\.": f"{name}." for number, name in enumerate(_THEIR_LAYERS)},
        "^denoiser.": "",
        "embed_band": "f_3",
        "embed_neighbours": "f3_2",
        **{f"blocks.{number}": f"block{number + 1}" for number in range(4)},
        **{f"plain.{number}": f"layer{number + 1}.layer1.0" for number in range(5)},
        **{f"dilated.{number}": f"layer{number + 1}.layer2.0" for number in range(5)},
        "fuse": "concat.0",
        "output": "out.0",
        "gate.0": "ca.fc1",
        "gate.2": "ca.fc2",
    }


class _LevelConv(nn.Conv2d):
    """It starts at a usual level of noise. From below 0, the ReLU that follows would never learn."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            nn.init.constant_(self.bias, 0.1)


class _BandDenoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        squeeze = conv1x1(_NEIGHBOURS, _NEIGHBOURS // 8, bias=False)
        self.gate = nn.Sequential(squeeze, nn.ReLU(), conv1x1(_NEIGHBOURS // 8, _NEIGHBOURS, bias=False))
        self.embed_band = conv3x3(2, _SHALLOW // 2)
        self.embed_neighbours = conv3x3(2 * _NEIGHBOURS, _SHALLOW // 2)
        self.blocks = nn.ModuleList(_PartlyDense(_SHALLOW + (_GROWTH if number else 0)) for number in range(4))
        self.output = conv3x3(4 * _GROWTH + _SHALLOW, 1)

    def forward(self, band: Tensor, level: Tensor, neighbours: Tensor, levels: Tensor) -> Tensor:
        by_value, by_noise = (self.gate(x.mean((2, 3), keepdim=True)) for x in (neighbours, levels))
        own = self.embed_band(channels_last(torch.cat([band, level], 1)))
        gated = neighbours * (by_value + by_noise).sigmoid()
        around = self.embed_neighbours(channels_last(torch.cat([gated, levels], 1)))
        shallow = torch.cat([own, around], 1).relu()
        outputs: list[Tensor] = []
        for block in self.blocks:
            outputs.append(block(torch.cat([*outputs[-1:], shallow], 1)))
        return self.output(torch.cat([*outputs, shallow], 1))


class _PartlyDense(nn.Module):
    """Each layer sees the block's input and the layer before it. Half of its channels are dilated."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        inputs = [dim] + [dim + _GROWTH] * 4
        self.plain = nn.ModuleList(conv3x3(size, _GROWTH // 2) for size in inputs)
        self.dilated = nn.ModuleList(nn.Conv2d(size, _GROWTH // 2, 3, padding=2, dilation=2) for size in inputs)
        self.fuse = conv1x1(dim + len(inputs) * _GROWTH, _GROWTH)

    def forward(self, x: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for plain, dilated in zip(self.plain, self.dilated, strict=True):
            seen = torch.cat([x, *outputs[-1:]], 1)
            outputs.append(torch.cat([plain(seen), dilated(seen)], 1).relu())
        return self.fuse(torch.cat([x, *outputs], 1))


@one_fx_node
def _with_neighbours(x: Tensor) -> Tensor:
    """`(N · bands, 37)`: each band of the flattened batch, and then its neighbours."""
    (images, bands), half = x.shape[:2], _NEIGHBOURS // 2
    band, step = torch.arange(bands, device=x.device)[:, None], torch.arange(_NEIGHBOURS, device=x.device)
    at_an_end = torch.where(band < half, step, step + bands - _NEIGHBOURS)
    neighbours = torch.where((band < half) | (band >= bands - half), at_an_end, band - half + step + (step >= half))
    seen = torch.cat([band, mirrored(neighbours, bands)], 1)
    return (torch.arange(images, device=x.device)[:, None, None] * bands + seen).flatten(0, 1)


def _in_runs(each_band: Tensor, x: Tensor) -> list[Tensor]:
    """A few bands at a time. With gradients every activation is kept anyway, and a graph has no loop."""
    if may_need_gradient() or torch.compiler.is_compiling() or isinstance(x, Proxy):
        return [each_band]
    return list(each_band.split(max(1, _AT_ONCE // int(x.shape[2] * x.shape[3]))))
