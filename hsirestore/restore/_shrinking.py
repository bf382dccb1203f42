"""Denoising the components as images: the strong ones by the network, and the faint ones by a linear filter."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import local_mean
from hsirestore.models import ComponentDenoiser

GUIDES = 4  # the leading components, which go along with every later group
_FAINT = 0.8  # the variance of its structure under which a later group gains too little from the network


def shrink(network: ComponentDenoiser, images: Tensor, structure: Tensor, level: Tensor, correlation: Tensor) -> Tensor:
    """Any number of `(count, h, w)` components, whose noise has the deviation `level` at each pixel.

    `structure` is each one's variance beyond that of its finest detail.
    """

    def through_network(group: Tensor) -> Tensor:
        x = F.pad(group, (0, 0, 0, 0, 0, network.components - len(group)))
        result: Tensor = network(x[None], level[None, None], correlation[None])
        return result[0, : len(group)]

    guides = min(GUIDES, network.components // 2)
    strong = int(((structure > _FAINT) * torch.arange(1, len(images) + 1, device=images.device)).max())
    results, done = [through_network(images[: network.components])], network.components
    while done < strong:
        group = torch.cat([images[:guides], images[done:][: network.components - guides]])
        results.append(through_network(group)[guides:])
        done += network.components - guides
    if done < len(images):
        results.append(_wiener(images[done:], level))
    return torch.cat(results)


def _wiener(images: Tensor, level: Tensor) -> Tensor:
    """Each of three scales is kept as far as its local energy exceeds that of noise."""
    impulse = F.pad(images.new_ones(1, 1, 1), [8] * 4)
    result = torch.zeros_like(images)
    for scale, response in zip(_scales(images), _scales(impulse), strict=True):
        noise = response.square().sum() * level.square()
        coarse = local_mean(F.avg_pool2d(scale[None].square(), 4, ceil_mode=True), 7)
        energy = coarse[0].repeat_interleave(4, 1).repeat_interleave(4, 2)[:, : images.shape[1], : images.shape[2]]
        result += scale * (1 - noise / energy.clamp(min=1e-12)).clamp(min=0)
    return result


def _scales(images: Tensor) -> list[Tensor]:
    near = local_mean(images[None], 3)
    wide = local_mean(local_mean(near, 3), 3)
    return [images - near[0], (near - wide)[0], wide[0]]
