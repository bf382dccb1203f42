"""A few means of adjacent bands, which a one-band network enlarges, and from which every band takes its detail."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hsirestore._core.resample import resample

_RIDGE = 0.05  # spreads each band over several groups, which averages their errors
_APART = 1.6  # by which each group's difference from their mean is stretched, so that the network heeds colour too


class Groups(NamedTuple):
    of_bands: Tensor  # (groups, bands)
    to_bands: Tensor  # (bands, groups): by ridge regression of their fine detail


def by_network(network: nn.Module, images: Tensor, scale: int) -> Tensor:
    """`(n, h, w)` enlarged by `scale`, whatever the network's own is.

    Each is turned, mirrored and negated in its own way, so that the network's errors differ and average out.
    """
    results, size = [], (images.shape[1] * scale, images.shape[2] * scale)
    for number, image in enumerate(images):
        turns, is_mirrored = number % 4, (number + number // 4) % 2
        view = (-image.flip(1) if is_mirrored else image).rot90(turns)
        result = network(view[None, None])[0, 0].rot90(-turns)
        result = -result.flip(1) if is_mirrored else result
        if result.shape != size:
            result = resample(result[None, None], size, (size[0] / len(result), size[1] / result.shape[1]))[0, 0]
        results.append(result)
    return torch.stack(results)


def fit_groups(patches: Tensor, extent: Tensor, count: int, known: Tensor | None) -> Groups:
    """From a `(bands, patches, h, w)` sample with NaN for no-data, and each band's range.

    The groups are of what is left once the matrix `known` has taken its part of each spectrum.
    """
    valid = (~patches.isnan()).flatten(1).sum(1, keepdim=True)
    detail = torch.cat([patches.diff(dim=axis).flatten(1) for axis in (2, 3)], 1)
    if known is not None:
        detail -= known @ detail.nan_to_num()
    # Each band counts alike, by the size of its detail. The floor keeps a band from swamping its group with
    # something that the sample missed, and a band with gaps, whose filling is no detail, counts for less.
    size = detail.square().nanmean(1, keepdim=True).nan_to_num().sqrt().maximum(extent[:, None] / 100)
    weight = ((valid / valid.max()).square() / size).double()
    band, group = torch.arange(len(detail)), torch.arange(count)[:, None]
    # With fewer bands than groups, a band comes round again, and is seen from another side.
    member = (band * count // len(band) == group) | (band == group * len(band) // count) & (len(band) < count)
    means = member / member.sum(1, keepdim=True) * weight.T
    of_bands = means.mean(0).lerp(means, _APART)
    grouped = of_bands @ detail.nan_to_num_().double()
    covariance = grouped @ grouped.T
    ridge = torch.diag(_RIDGE * covariance.diagonal() + 1e-3)
    to_bands = torch.linalg.solve(covariance + ridge, grouped @ detail.T.double()).T
    return Groups((of_bands if known is None else of_bands - of_bands @ known.double()).float(), to_bands.float())
