"""The shift that is left between a guide and a cube at each place, since no two cameras agree over a whole scene."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import local_mean, mix
from hsirestore.restore._guide import detail, nearby
from hsirestore.restore._sensor import Sensor

_SIDE = 7  # coarse pixels; two means of this side make the neighbourhood that shares a drift
_STIFFNESS = 0.2  # the weight of no drift, for a unit of mismatch; from 0.05 to 0.3 scored alike
_FARTHEST = 2  # fine pixels
_ROUNDS = 2  # of measuring the drift and warping by it


def without_drift(fine: Tensor, predicted: Tensor, strength: Tensor, weight: Tensor, sensor: Sensor) -> Tensor:
    """The guide's `(channels, H, W)` warped so that they reduce to `predicted`, by Lucas and Kanade's method.

    Channels count by their `strength`, and pixels by their `(1, H, W)` weight.
    """
    counts = nearby(sensor.reduced(weight)).clamp(0, 1) ** 8  # so steep that a pixel near a gap has almost no say
    warped = fine
    drift = fine.new_zeros(2, *predicted.shape[1:])

    def pooled(products: Tensor) -> Tensor:
        return local_mean(local_mean((mix(strength[None], products) * counts)[None], _SIDE), _SIDE)[0, 0]

    for _ in range(_ROUNDS):
        down, across = (detail(sensor.reduced(slope)) for slope in torch.gradient(warped, dim=(1, 2)))
        miss = detail(predicted - sensor.reduced(warped))
        prior = _STIFFNESS * pooled(miss.square()) + 1e-4
        miss += drift[0] * down + drift[1] * across  # as without the drift so far, so that the prior acts on all of it
        a, b, c = pooled(down * down) + prior, pooled(down * across), pooled(across * across) + prior
        u, v = pooled(down * miss), pooled(across * miss)
        drift = (torch.stack([c * u - b * v, a * v - b * u]) / (a * c - b * b)).clamp(-_FARTHEST, _FARTHEST)
        warped = _warped(fine, sensor.enlarged(drift))
    return warped


def _warped(x: Tensor, drift: Tensor) -> Tensor:
    """`x` at each pixel's place plus its `(2, H, W)` drift, which is down and across."""
    height, width = x.shape[1:]
    rows = (torch.arange(height, device=x.device, dtype=x.dtype)[:, None] + 0.5 + drift[0]) * (2 / height) - 1
    columns = (torch.arange(width, device=x.device, dtype=x.dtype) + 0.5 + drift[1]) * (2 / width) - 1
    return F.grid_sample(x[None], torch.stack([columns, rows], -1)[None], "bicubic", "border", align_corners=False)[0]
