"""The one fit of "low rank plus noise": with its noise whitened, the scene is what rises above the noise's edge.

Its cost grows with the cube of the bands. So many bands are fitted in parts, or within a subspace.
"""

import math

import torch
from torch import Tensor

from hsirestore._core.algebra import mix, noise_edge, principal_axes, second_moments

LEAST_NOISE = 3e-4  # in standard units; a cleaner band would exhaust float32 once whitened
ENOUGH_PIXELS = 4096  # for any statistic of a band or of a spectrum
MANY_BANDS = 24  # with fewer, the scene's rank may be as large as the band count
_MOST_BANDS = 256  # that are fitted together
_MARGIN = 1.1  # on the noise's edge


def band_runs(bands: int, samples: float = math.inf) -> list[slice]:
    """Runs of adjacent bands that are quick to fit, and have four samples for each band."""
    size = max(min(bands if bands <= _MOST_BANDS else _MOST_BANDS // 2, samples // 4), 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in torch.arange(bands).tensor_split(math.ceil(bands / size))]


def band_sets(bands: int, samples: float = math.inf) -> list[slice]:
    """As many sets as there are runs, each of which spans the whole spectrum."""
    count = len(band_runs(bands, samples))
    return [slice(first, bands, count) for first in range(count)]


def principal_components(white: Tensor, count: int | None = None) -> tuple[Tensor, Tensor]:
    """The second moments of `(bands, n)` along their principal axes, strongest first, and those axes.

    They are sums over `count`, which is n by default. Of very many bands, only the leading axes are found: those among
    the slow cosines along the spectrum and what one step of power iteration makes of these.
    """
    bands, scale = len(white), white.shape[1] / (count or white.shape[1] or 1)
    if bands <= _MOST_BANDS:
        return principal_axes(second_moments(white) * scale)
    waves = torch.arange(_MOST_BANDS // 2)
    smooth = (math.pi / bands * (torch.arange(bands)[:, None] + 0.5) * waves).cos().float()
    # They are turned to their principal axes, or the strongest would drown the rest in the step.
    smooth = smooth @ principal_axes(second_moments(mix(smooth.T, white)))[1].float()
    stepped = mix(white, mix(smooth[:, : len(waves) // 2].T, white).T).cpu()
    basis = torch.linalg.qr(torch.cat([smooth, stepped], 1).double()).Q
    variances, axes = principal_axes(second_moments(mix(basis.T.float(), white)) * scale)
    return variances, basis @ axes


def scene_loadings(variances: Tensor, axes: Tensor, samples: float, most: int | None = None) -> Tensor:
    """`(bands, rank)`: of the principal axes of whitened samples, those with scene, each as long as its deviation."""
    rank = int((variances[:most] > _MARGIN * noise_edge(len(axes), samples)).sum())
    return axes[:, :rank] * (variances[:rank] - 1).sqrt()


def unique_variance(covariance: Tensor, count: int) -> Tensor:
    """Each band's residual variance, regressed on the others of its run."""
    parts = []
    for run in band_runs(len(covariance), count):
        block = covariance[run, run]
        ridge = torch.diag(1e-10 * block.diagonal() + 1e-12)
        parts.append(count / (count - len(block)) / (block + ridge).inverse().diagonal())
    return torch.cat(parts)
