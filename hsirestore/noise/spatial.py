"""How the noise varies over the scene, and how neighbouring pixels share it. Both are read off probes: directions in
the spectrum that hold noise alone.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, whole_squares
from hsirestore.noise.covariance import BandNoise, diagonal_detail
from hsirestore.noise.low_rank import ENOUGH_PIXELS, MANY_BANDS, principal_components

_PROBES = 3, 32  # the least and the most, of a third of the bands. Without any, the noise is taken for even and white.
_UNEVEN = 0.08  # the spread of the patches' log level, beyond chance, from which the level is mapped
_LEVELS = 0.03, 30  # the least and the most, relative to the whole image's
_REPEATED = 1e-6  # a detail this faint is of pixels that georectification has repeated
_SAMPLES = 250  # the least number of values behind each pixel's level


class Spatial(NamedTuple):
    probes: Tensor  # (probes, bands): each gives a diagonal detail of unit variance
    variance: float  # of a pixel's noise, over that of the diagonal detail
    correlation: Tensor  # (2,): between neighbours, down and across
    blocks: float  # the variance of a 4×4 block's mean, over what independent pixels would give
    spread: float = 0.0  # the deviation of the patches' log level, beyond chance

    @property
    def is_uneven(self) -> bool:
        return self.spread > _UNEVEN

    def level(self, x: Tensor, usable: Tensor) -> Tensor:
        """The noise's relative deviation at each pixel of `(bands, n, h, w)`, as `(n, h, w)`."""
        if not self.is_uneven or min(x.shape[2:]) < 2:
            return torch.ones_like(x[0])
        energy = diagonal_detail(mix(self.probes, x)).square().mean(0)
        whole = whole_squares(usable) & (energy > _REPEATED)
        # A median keeps the edge of a mosaic sharp, and is not moved by a rare material's few pixels.
        energy = _median_of_five(_median_of_five(energy.where(whole, torch.nan)).mT).mT
        side = max(2, round((_SAMPLES / 8 / len(self.probes)) ** 0.5)) // 2 * 2  # even, which centres it on the pixels
        total, count = (
            F.avg_pool2d(F.pad(part, [side // 2] * 4), side, 1)
            for part in (energy.nan_to_num(), (~energy.isnan()).float())
        )
        return (total / count).nan_to_num(1).sqrt().clamp(*_LEVELS)


def calibrated(spatial: Spatial, x: Tensor, usable: Tensor) -> Spatial:
    """With its probes scaled so that the noise, divided by the level, has the variance that it should.

    A median is lower than a mean, and far lower where georectification has repeated pixels.
    """
    noise = mix(spatial.probes, x)[:, usable]
    even = (noise - noise.mean(1, keepdim=True)) / spatial.level(x, usable)[usable]
    return spatial._replace(probes=spatial.probes * (even.square().mean(1).cpu().median() / spatial.variance).sqrt())


def independent(bands: int) -> Spatial:
    """Noise of one level, that no two pixels share."""
    return Spatial(torch.zeros(0, bands).float(), 1.0, torch.zeros(2).float(), 1.0)


def fit_spatial(x: Tensor, detail: Tensor, bands: BandNoise) -> Spatial:
    """From `(bands, patches, side, side)`, whose patches have no gaps, and `(bands, n)` of the diagonal detail."""
    count = min(_PROBES[1], len(x) // 3)
    if count < _PROBES[0] or x.shape[1] < 2:
        return independent(len(x))
    # The components of middling strength are clear of the scene, and chance has not made them strong or weak.
    # Among few bands, only the weakest are.
    spectra = x.flatten(1)[:, :: x[0].numel() // (4 * ENOUGH_PIXELS) | 1]
    whiten = bands.whitening()[0]
    axes = principal_components(mix(whiten, spectra - spectra.mean(1, keepdim=True)))[1]
    middle = min(axes.shape[1], spectra.shape[1]) // 2 if len(x) >= MANY_BANDS else len(x) - (count + 1) // 2
    probes = mix(whiten.t(), axes[:, max(middle - count // 2, 0) :][:, :count]).T.float()
    probes /= mix(probes, detail).square().mean(1, keepdim=True).clamp(min=1e-9).sqrt().cpu()
    noise = mix(probes, x)
    noise -= noise.mean((1, 2, 3), keepdim=True)

    by_patch = diagonal_detail(noise).square().mean((0, 2, 3)).clamp(min=1e-12).sqrt()
    by_chance = (1 / (count * (x.shape[2] - 1) ** 2)) ** 0.5
    spread = float((by_patch.log().var() - by_chance**2).clamp(min=0).sqrt())
    noise /= by_patch[:, None, None]

    def typical(products: Tensor) -> Tensor:
        return products.mean((1, 2, 3)).cpu().median()  # a probe that holds some scene has no say

    variance = typical(noise.square())
    if not variance > _REPEATED**0.5:  # most patches are constant, and show no noise
        return independent(len(x))
    neighbours = typical(noise[:, :, 1:] * noise[:, :, :-1]), typical(noise[..., 1:] * noise[..., :-1])
    blocks = typical(F.avg_pool2d(noise, 4).square()) * 16 / variance
    return Spatial(
        probes,
        float(variance),
        torch.stack(neighbours) / variance,
        max(float(blocks), 1),
        spread,
    )


def _median_of_five(x: Tensor) -> Tensor:
    """Along the last axis, passing over NaN."""
    windows = F.pad(x, (2, 2), value=torch.nan).unfold(-1, 5, 1)
    count = (~windows.isnan()).sum(-1, keepdim=True)
    ordered = windows.nan_to_num(torch.inf).sort(-1).values
    middle = (ordered.gather(-1, ((count - 1) // 2).clamp(min=0)) + ordered.gather(-1, count // 2)) / 2
    return middle.where(count > 0, torch.nan)[..., 0]
