"""A few means of adjacent bands, which a one-band network enlarges, and from which every band takes its detail."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hsirestore._core.resample import resample

_GROUPS = 8
_RIDGE = 0.05  # spreads each band over several groups, which averages their errors
_APART = 1.6  # by which each group's difference from their mean is stretched, so that the network heeds colour too


class Groups(NamedTuple):
    of_bands: Tensor  # (groups, bands)
    to_bands: Tensor  # (bands, groups): by ridge regression of their fine detail


def by_network(network: nn.Module, images: Tensor, scale: int) -> Tensor:
    """`(n, h, w)` enlarged by `scale`, whatever the network's own is. Off the CPU, they go through it together.

    Each is mirrored and negated in its own way, so that the network's errors differ and average out.
    """
    batches = _views(images)[:, None].split(1 if images.is_cpu else len(images))
    fine = _views(torch.cat([network(batch)[:, 0] for batch in batches]))
    size, zoom = (images.shape[1] * scale, images.shape[2] * scale), scale * images.shape[1] / fine.shape[1]
    return fine if zoom == 1 else resample(fine[None], size, (zoom, zoom))[0]


def _views(images: Tensor) -> Tensor:
    """Eight ways to look at an image, in turn. Each undoes itself."""
    flipped = (image.flip([[], [0, 1], [0], [1]][number % 4]) for number, image in enumerate(images))
    return torch.stack([-image if (number + number // 4) % 2 else image for number, image in enumerate(flipped)])


def fit_groups(covariance: Tensor, worth: Tensor, extent: Tensor, known: Tensor | None) -> Groups:
    """From the covariance of the bands' detail, how much each band should count, and its range.

    The groups are of what is left once the matrix `known` has taken its part of each spectrum.
    """
    left = torch.eye(len(worth), dtype=covariance.dtype) - (0 if known is None else known)
    covariance = left @ covariance @ left.T
    # The floor keeps a band from swamping its group with something that the sample missed.
    weight = worth.square() / covariance.diagonal().clamp(min=0).sqrt().maximum(extent / 100)
    band, group = torch.arange(len(worth)), torch.arange(_GROUPS)[:, None]
    # With fewer bands than groups, a band comes round again, and is seen from another side.
    member = (band * _GROUPS // len(band) == group) | (band == group * len(band) // _GROUPS) & (len(band) < _GROUPS)
    means = member / member.sum(1, keepdim=True) * weight
    of_bands = means.mean(0).lerp(means, _APART)
    grouped = of_bands @ covariance @ of_bands.T
    ridge = torch.diag(_RIDGE * grouped.diagonal() + 1e-7)
    to_bands = torch.linalg.solve(grouped + ridge, of_bands @ covariance).T
    return Groups((of_bands @ left).float(), to_bands.float())
