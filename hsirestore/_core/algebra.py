"""Small steps of linear algebra on spectra. Images here are `(bands, …)`."""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.tracing import one_fx_node

AROUND = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]  # a pixel's neighbours


def mix(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply each spectrum by `matrix`. A diagonal one may be given as its diagonal, which is far quicker."""
    if matrix.ndim == 1:
        return per_band(matrix, x) * x
    return (matrix @ x.flatten(1)).view(len(matrix), *x.shape[1:])


def per_band(values: Tensor, like: Tensor) -> Tensor:
    """One value a band, shaped to broadcast over `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def spectra_at(x: Tensor, pixels: Tensor) -> Tensor:
    """`x[:, pixels]` for a mask of pixels, which a CPU does several times faster this way."""
    return x.flatten(1).gather(1, pixels.flatten().nonzero().T.expand(len(x), -1))


def with_spectra(x: Tensor, pixels: Tensor, spectra: Tensor) -> Tensor:
    """A copy of `x` that has `spectra` at a mask of pixels."""
    return x.flatten(1).scatter(1, pixels.flatten().nonzero().T.expand_as(spectra), spectra).view_as(x)


def whole_squares(mask: Tensor, side: int = 2, stride: int = 1) -> Tensor:
    """Which squares of the last two axes are set all over, laid out as by `avg_pool2d`."""
    for axis in (-2, -1):
        mask = reduce(torch.logical_and, mask.unfold(axis, side, stride).unbind(-1))
    return mask


@one_fx_node
def local_mean(x: Tensor, side: int) -> Tensor:
    """The mean of the pixels in the odd square around each pixel."""
    # With padding of its own, a channels-last `avg_pool2d` has a wrong gradient on CUDA in some releases.
    total, count = (
        F.avg_pool2d(F.pad(part, [side // 2] * 4), side, stride=1) for part in (x, torch.ones_like(x[:1, :1]))
    )
    return total / count


def any_along(mask: Tensor, axis: int) -> Tensor:
    """`mask.any(axis)`, which a CPU does many times faster on bytes."""
    return mask.view(torch.uint8).amax(axis).bool() if mask.shape[axis] else mask.any(axis)


def cosine_transform(x: Tensor) -> Tensor:
    """The orthonormal DCT-II of `(…, side, side)`."""
    number = torch.arange(x.shape[-1], dtype=x.dtype, device=x.device)
    cosines = F.normalize((math.pi * number[:, None] * (number + 0.5) / len(number)).cos())
    return cosines @ x @ cosines.T


def steps(patches: Tensor) -> Tensor:
    """`(bands, n)`: the differences between neighbours in `(bands, patches, h, w)`."""
    return torch.cat([patches.diff(dim=axis).flatten(1) for axis in (2, 3)], 1)


def second_moments(spectra: Tensor) -> Tensor:
    """`x xᵀ` averaged over the columns of `(bands, n)`, in float64."""
    wide = spectra.double()
    return wide @ wide.T / max(wide.shape[1], 1)


def principal_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The variances, strongest first, and their axes as columns."""
    variances, axes = torch.linalg.eigh(covariance)
    return variances.flip(0), axes.flip(1)


def leading_components(x: Tensor, most: int) -> Tensor:
    """The matrix that turns `(bands, n)` into its leading components, as orthonormal rows. Each band counts alike."""
    size = x.norm(dim=1).clamp(min=1e-9)
    variances, axes = principal_axes(x @ x.T / size / size[:, None])
    count = min(most, int((variances > 1e-5 * variances[0].clamp(min=1)).sum()))  # fainter ones may be rounding
    matrix: Tensor = (axes[:, :count] / variances[:count].sqrt()).T / size
    return matrix


def noise_edge(bands: int, samples: float) -> float:
    """The largest variance that unit noise shows along any axis, by the Marchenko–Pastur law."""
    return (1 + math.sqrt(bands / max(samples, 1))) ** 2
