"""Noise that was clipped at a floor, which raises the mean of dark areas.

For a truth z deviations above the floor, the clipped value has the mean `m(z) = z Φ(z) + φ(z)` and the second moment
`z m(z) + Φ(z)`, where Φ and φ are the normal distribution and its density.
"""

import math

import torch
from torch import Tensor

_TURNS = 8  # of finding σ from the heights, and the heights from σ


def unclipped(height: Tensor) -> Tensor:
    """The inverse of m, for heights above the floor in deviations. Nothing is put below the floor."""
    lowest = 1 / math.sqrt(2 * math.pi)  # m(0)
    wanted = height.clamp(min=lowest)
    z = wanted
    for _ in range(3):  # Newton's steps, which m's convexity makes safe
        z = z - (_mean(z) - wanted) / _below(z)
    return z


def deviation_before_clipping(height: Tensor, observed: Tensor) -> Tensor:
    """Each band's σ, from `(bands, n)` denoised heights above the floor and the deviation of the clipped noise."""
    sigma = observed[:, None]
    for _ in range(_TURNS):
        z = unclipped(height / sigma)
        variance = z * _mean(z) + _below(z) - _mean(z).square()
        sigma = observed[:, None] / variance.clamp(1 / 2 - 1 / (2 * math.pi), 1).mean(1, keepdim=True).sqrt()
    return sigma[:, 0]


def _below(z: Tensor) -> Tensor:
    return (1 + torch.erf(z / math.sqrt(2))) / 2


def _mean(z: Tensor) -> Tensor:
    return z * _below(z) + torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)
