"""Telling noise from texture where there are too few bands for the spectrum to do it.

Noise is as strong in the finest detail as in coarser detail, and a scene is weaker. The finest detail of the flattest
patches is therefore a ceiling on the noise, and it is trusted only as far as coarser detail is no stronger. The
constants were chosen on training scenes, binned to 1 to 16 bands, so that a variance is seldom 2.5 times too large.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import cosine_transform, mix, principal_axes, second_moments

_FLATTEST = 0.3  # the share of patches that is used
_THIRDS = 0, 0.43, 0.65, 1  # of the highest frequency: the edges of coarse, middle and fine detail
_LEVEL, _STEEP = 1.2, 1.45  # middle over fine detail, with three of its errors added: all is noise, and none is
_COARSE = 1.5  # coarse over fine detail, up to which all is noise; beyond it the trust falls with the cube
_WORTH_IT = 0.35, 0.65  # the share of removable noise, over which the gain comes to outweigh the risk of texture
_SAFE_BANDS = 8  # from which that risk is gone
_STRONG = 0.08, 0.16  # of a band's whole variance, which no scene has in the finest detail of its flattest patches
_MIDDLE_WAVES, _FINE_WAVES = 19, 15  # that a patch has in those two thirds
_ALL_NOISE = 0.9  # the trust from which a residual is taken to hold no scene
_TURNS = 10  # of sharing a residual's noise out among the bands


class Detail(NamedTuple):
    """The mean power of each third of the frequencies, as `(images, patches)`."""

    coarse: Tensor
    middle: Tensor
    fine: Tensor

    @staticmethod
    def of(waves: Tensor) -> "Detail":
        side = math.isqrt(waves.shape[2]) + 1
        frequency = (torch.arange(1, side)[:, None] + torch.arange(1, side)).flatten() / (2 * side - 2)
        thirds = ((low < frequency) & (frequency <= high) for low, high in pairwise(_THIRDS))
        return Detail(*(waves[:, :, third].square().mean(2) for third in thirds))


def cosine_waves(x: Tensor) -> Tensor:
    """The cosine transform of `(images, patches, side, side)`, flat, without the waves that stripes reach."""
    return cosine_transform(x)[:, :, 1:, 1:].flatten(2)


def noise_beneath_texture(x: Tensor, trusting: bool = False) -> tuple[Tensor, float]:
    """A cautious σ for each band of `(bands, patches, side, side)` without gaps, and how far to act on it.

    If it is `trusting`, the result is the ceiling itself.
    """
    # Each band is regressed on the others, which takes most of the scene out, and puts some of their noise in.
    waves = cosine_waves(x)
    covariance = second_moments(waves.flatten(1))
    precision = (covariance + torch.diag(1e-9 * covariance.diagonal() + 1e-12)).inverse()
    regression = (precision / precision.diagonal()[:, None]).float()
    detail = Detail.of(mix(regression, waves))

    coarse = detail.coarse.where(detail.fine > 0, torch.nan)  # a constant patch says nothing of the noise
    flattest = coarse <= coarse.nanquantile(_FLATTEST, 1, keepdim=True)
    count = flattest.sum(1).clamp(min=1)
    middle, fine = ((part * flattest).sum(1) / count for part in (detail.middle, detail.fine))
    error = (2 / count.float() * (1 / _MIDDLE_WAVES + 1 / _FINE_WAVES)).sqrt()  # of their ratio
    is_level = ((_STEEP - middle / fine - 3 * error) / (_STEEP - _LEVEL)).clamp(0, 1)
    is_all_noise = (_COARSE * fine / coarse.nanmedian(1).values).clamp(max=1) ** 3
    is_overwhelming = ((fine / x.flatten(1).var(1) - _STRONG[0]) / (_STRONG[1] - _STRONG[0])).clamp(0, 1)
    trust = is_level.maximum(is_all_noise).maximum(is_overwhelming).nan_to_num()
    trust = trust.minimum(trust.median()).clamp(min=float(trusting))

    # A residual holds the noise of several bands. Only where it is all noise can that be shared out among them.
    fine = fine.clamp(min=1e-12)
    even = shared_out = fine / regression.square().sum(1)
    for _ in range(_TURNS):
        shared_out = shared_out * fine / (regression.square() @ shared_out)
    sigma = torch.where(trust > _ALL_NOISE, shared_out, shared_out.minimum(even)).mul(trust).clamp(min=1e-12).sqrt()
    if len(x) >= _SAFE_BANDS:
        return sigma, 1.0
    least, enough = _WORTH_IT
    return sigma, float(((_removable(waves / sigma[:, None, None]) - least) / (enough - least)).clamp(0, 1))


def _removable(white: Tensor) -> Tensor:
    """The share of the noise in the finest detail that a filter could remove, in the typical patch."""
    axes = principal_axes(second_moments(white.flatten(1)))[1]
    return (1 / Detail.of(mix(axes.T.float(), white)).fine.clamp(min=1)).mean(0).median()
