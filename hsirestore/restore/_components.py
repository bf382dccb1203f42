"""The principal components that `denoise` works on, and the spectra that turn them back into bands."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore.restore._subspace import MANY_BANDS, mix
from hsirestore.restore._survey import squares

_BLOCK_WEIGHT = 2
# Ways to predict a band from those around it: a cubic through four, and the means of six and of fourteen.
_PREDICTORS = ([-1, 4, 0, 4, -1], [1] * 3 + [0] + [1] * 3, [1] * 7 + [0] + [1] * 7)


@dataclass(frozen=True)
class Components:
    axes: Tensor  # (bands, count): orthonormal directions in whitened units, strongest first
    spectra: Tensor  # (bands, count): the axes, with less of the noise that the sample left in them
    energies: Tensor  # (count, 1, 1): the sample's sum of squares along each axis
    pixels: Tensor  # in the sample

    def to(self, device: torch.device) -> "Components":
        return Components(*(field.to(device) for field in vars(self).values()))

    def is_lone(self, images: Tensor) -> Tensor:
        """The pixels that make up much of a component by themselves, and so have nothing to be averaged with."""
        return (images.square() / self.energies).sum(0) > 0.25 + 5 * len(images) / self.pixels


def fit_components(white: Tensor, usable: Tensor, noise: Tensor, rank: int) -> Components:
    """From the whitened sample, each band's `(bands, 1)` noise in the cube's units, and the least count to keep."""
    bands, pixels = len(white), usable.sum()
    # A component too faint to show in single pixels often shows in the means of 4×4 blocks, so both have a say.
    whole = F.avg_pool2d(squares(usable).float(), 4, 2) == 1
    blocks, spectra = F.avg_pool2d(squares(white), 4, 2)[:, whole].double(), white.flatten(1).double()
    weight = _BLOCK_WEIGHT if blocks.shape[1] else 0
    energy = spectra @ spectra.T / pixels + weight * blocks @ blocks.T / max(blocks.shape[1], 1)
    strengths, axes = (part.flip(-1) for part in torch.linalg.eigh(energy))

    # Noise alone reaches the Marchenko–Pastur edge, for as many independent samples as the two terms are worth.
    share = weight / 16
    ratio = bands * ((1 + 2 * share) / int(pixels) + 2 * share**2 / max(blocks.shape[1], 1)) / (1 + share) ** 2
    above = int((strengths / (1 + share) > (1 + math.sqrt(ratio)) ** 2).sum())
    count = bands if bands < MANY_BANDS else max(above, rank, 1)
    axes = axes[:, :count].float()
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # the sign is otherwise arbitrary

    energies = mix(axes.T, white).square().sum((1, 2)).clamp(min=1)
    error = 1 / (energies - pixels).clamp(min=0.3 * pixels)  # the variance of each entry of an axis
    smooth = _smoothed(axes * noise, error * noise.square()) / noise if bands >= 2 * MANY_BANDS else axes
    return Components(axes, smooth.float(), energies[:, None, None], pixels)


def _smoothed(curves: Tensor, variance: Tensor) -> Tensor:
    """Pull each column towards what its neighbouring bands predict, as far as the gap looks like its own `variance`.

    A real absorption feature leaves a far larger gap, and stays.
    """

    def filtered(x: Tensor, taps: list[int]) -> Tensor:
        kernel = torch.tensor(taps, dtype=x.dtype)[None, None] / sum(taps)
        return F.conv1d(F.pad(x.T[:, None], [len(taps) // 2] * 2, "reflect"), kernel)[:, 0].T

    best, most = curves, torch.zeros_like(curves)
    for taps in _PREDICTORS:
        weight = 1 / variance if min(taps) >= 0 else torch.ones_like(variance)
        gap = curves - filtered(curves * weight, taps) / filtered(weight, taps)
        pull = (1 / filtered(gap.square() / variance, [1] * 21)).clamp(max=1 - 1 / len(taps))
        best, most = torch.where(pull > most, curves - pull * gap, best), most.maximum(pull)
    return best
