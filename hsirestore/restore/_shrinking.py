"""Denoising the components as images: the strong ones by the network, and the faint ones by a linear filter."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import cell_sums, local_mean
from hsirestore.models import ComponentDenoiser


def shrink(network: ComponentDenoiser, images: Tensor, level: Tensor, correlation: Tensor) -> Tensor:
    """Any number of `(count, h, w)` components, whose noise has the deviation `level` at each pixel."""
    strong, faint = images[: network.components], images[network.components :]
    padded = F.pad(strong, (0, 0, 0, 0, 0, network.components - len(strong)))
    clean: Tensor = network(padded[None], level[None, None], correlation[None])[0, : len(strong)]
    return torch.cat([clean, _wiener(faint, level)]) if len(faint) else clean


def _wiener(images: Tensor, level: Tensor) -> Tensor:
    """Each of three scales is kept as far as its local energy exceeds that of noise."""
    impulse = F.pad(images.new_ones(1, 1, 1), [8] * 4)
    result, pixels = torch.zeros_like(images), local_mean(cell_sums(cell_sums(torch.ones_like(level)[None, None])), 7)
    for scale, response in zip(_scales(images), _scales(impulse), strict=True):
        noise = response.square().sum() * level.square()
        coarse = local_mean(cell_sums(cell_sums(scale[None].square())), 7) / pixels
        energy = coarse[0].repeat_interleave(4, 1).repeat_interleave(4, 2)[:, : images.shape[1], : images.shape[2]]
        result += scale * (1 - noise / energy.clamp(min=1e-12)).clamp(min=0)
    return result


def _scales(images: Tensor) -> list[Tensor]:
    near = local_mean(images[None], 3)
    wide = local_mean(local_mean(near, 3), 3)
    return [images - near[0], (near - wide)[0], wide[0]]
