"""Training losses, each a module with a function beside it, called as `loss(pred, target, mask=None)`.

The cubes are `(bands, H, W)` or `(N, bands, H, W)` tensors. `mask` is true where valid, per pixel or per value, and
NaN in `target` counts as masked. A loss is a mean over what is valid, and 0 if nothing is. It is computed in float32
or better, never waits for the device, and has finite gradients for equal cubes, zero spectra and flat patches.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_number
from hsirestore.cubes.pairs import as_pair

__all__ = [
    "GradientLoss",
    "HybridLoss",
    "ResidualMSELoss",
    "SAMLoss",
    "gradient_loss",
    "hybrid_loss",
    "residual_mse_loss",
    "sam_loss",
]


def sam_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean over pixels of the angle between the spectra, over π (SSAformer's equation 7, without its minus sign).

    A zero target spectrum is left out, and a zero prediction counts as a right angle.

    >>> sam_loss(torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.ones(2, 1, 1))
    tensor(0.2500)
    """
    return _angle(_prepare(pred, target, mask))


def gradient_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean of `| ‖∇pred‖ − ‖∇target‖ |` (SSAformer's equations 8 to 10).

    ∇ holds the forward differences along the width, the height and the bands. A difference that would leave the
    cube or touch a masked value is 0.

    >>> gradient_loss(torch.tensor([[[0.0, 3.0]]]), torch.zeros(1, 1, 2))
    tensor(1.5000)
    """
    return _edges(_prepare(pred, target, mask))


def hybrid_loss(
    pred: Tensor,
    target: Tensor,
    mask: Tensor | None = None,
    *,
    spectral_weight: float = 0.5,
    gradient_weight: float = 0.1,
) -> Tensor:
    """`L1 + spectral_weight · sam_loss + gradient_weight · gradient_loss` (SSAformer's equation 11).

    >>> hybrid_loss(torch.full((3, 4, 4), 0.75), torch.full((3, 4, 4), 0.5))
    tensor(0.2500)
    """
    if not torch.compiler.is_compiling():
        check_number("spectral_weight", spectral_weight)
        check_number("gradient_weight", gradient_weight)
    cubes = _prepare(pred, target, mask)
    absolute = _mean((cubes.pred - cubes.target).abs(), cubes.valid)
    return absolute + spectral_weight * _angle(cubes) + gradient_weight * _edges(cubes)


def residual_mse_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean squared error: the denoising paper's equation 6 as a mean.

    `pred` is the restored cube, since the error in the predicted noise equals the error in the cube.

    >>> residual_mse_loss(torch.full((3, 4, 4), 0.5), torch.zeros(3, 4, 4))
    tensor(0.2500)
    """
    cubes = _prepare(pred, target, mask)
    return _mean((cubes.pred - cubes.target).square(), cubes.valid)


class SAMLoss(nn.Module):
    """`sam_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return sam_loss(pred, target, mask)


class GradientLoss(nn.Module):
    """`gradient_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return gradient_loss(pred, target, mask)


class HybridLoss(nn.Module):
    """`hybrid_loss` as a module."""

    def __init__(self, spectral_weight: float = 0.5, gradient_weight: float = 0.1) -> None:
        super().__init__()
        self.spectral_weight = check_number("spectral_weight", spectral_weight)
        self.gradient_weight = check_number("gradient_weight", gradient_weight)

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return hybrid_loss(
            pred, target, mask, spectral_weight=self.spectral_weight, gradient_weight=self.gradient_weight
        )


class ResidualMSELoss(nn.Module):
    """`residual_mse_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return residual_mse_loss(pred, target, mask)


class _Cubes(NamedTuple):
    """`(N, bands, H, W)` each. Both cubes are 0 where not valid, so nothing there can reach a value or a gradient."""

    pred: Tensor
    target: Tensor
    valid: Tensor
    faintest: float  # the least spectrum whose direction gets its full gradient


def _prepare(pred: Tensor, target: Tensor, mask: Tensor | None) -> _Cubes:
    for name, cube in (("pred", pred), ("target", target)):
        if not isinstance(cube, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, got {type(cube).__name__}")
    pair = as_pair(pred, target, mask=mask)
    x, y = pair.pred.read(), pair.target.read()
    valid = ~y.isnan()
    faintest = torch.finfo(pred.dtype if pair.pred.is_float else x.dtype).tiny
    return _Cubes(x.where(valid, 0), y.where(valid, 0), valid, faintest)


def _angle(cubes: _Cubes) -> Tensor:
    pred, target = _direction(cubes.pred, cubes.faintest), _direction(cubes.target, cubes.faintest)
    counted = (cubes.target != 0).any(1)
    # Unlike arccos, this form is exact for small angles, and its gradient is finite at 0 and at π.
    angle = 2 * torch.atan2(_length(pred - target), _length(pred + target).where(counted, 1))
    return _mean(angle, counted) / math.pi


def _direction(x: Tensor, faintest: float) -> Tensor:
    """Unit spectra, and zeros for a zero spectrum. The gradient, which grows as 1 / |x|, stays within the dtype."""
    peak = x.detach().abs().amax(1, keepdim=True)
    scaled = x.detach() / peak.where(peak != 0, 1) + (x - x.detach()) / peak.clamp(min=faintest).where(peak != 0, 1)
    return scaled / _length(scaled)[:, None].clamp(min=0.5)


def _edges(cubes: _Cubes) -> Tensor:
    def steepness(x: Tensor) -> Tensor:
        steps = []
        for axis, padding in ((3, (0, 1)), (2, (0, 0, 0, 1)), (1, (0, 0, 0, 0, 0, 1))):
            count = x.shape[axis] - 1
            both = cubes.valid.narrow(axis, 0, count) & cubes.valid.narrow(axis, 1, count)
            steps.append(F.pad(x.diff(dim=axis).where(both, 0), padding))
        return _length(torch.stack(steps, 1))

    return _mean((steepness(cubes.pred) - steepness(cubes.target)).abs(), cubes.valid)


def _length(x: Tensor) -> Tensor:
    """The L2 norm along axis 1, safe from overflow, with a gradient of 0 at 0."""
    peak = x.detach().abs().amax(1)
    nonzero = peak > torch.finfo(x.dtype).tiny
    return (x / peak.where(nonzero, 1)[:, None]).square().sum(1).where(nonzero, 1).sqrt() * peak


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values.where(counted, 0) / counted.sum().clamp(min=1)).sum()
