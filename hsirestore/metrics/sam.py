"""The spectral angle: how far the spectrum at each pixel points away from the target's, whatever its brightness."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange, Range
from hsirestore.metrics._score import Bounds, Measured, Partial, Score, Sums, Tally, average, moderate, root
from hsirestore.metrics._scoring import CubeLike, Result, overloaded, scored


class Triangle(NamedTuple):
    """A target spectrum is a part along the predicted one, plus a part across it. Lengths are `(N, 1, H, W)`."""

    angle: Tensor  # in radians
    across: Tensor
    residual: Tensor  # (N, bands, H, W): the part across
    pred_power: Tensor  # ‖p‖²
    target_power: Tensor  # NaN for a NaN prediction, which is then never left out


def spectral_angle(pred: Tensor, target: Tensor) -> Triangle:
    """`arccos(⟨p, t⟩ / (‖p‖ ‖t‖))` for `(N, bands, H, W)`, as `atan2(across, along)`.

    That is exact near 0 and π, where arccos loses half its digits and has no gradient. A zero prediction gives π / 2.
    """
    power, product = _dot(pred, pred), _dot(pred, target)
    nonzero_power = power + (power == 0)
    residual = torch.addcmul(target, pred, product / nonzero_power, value=-1)
    along, across = product / nonzero_power.sqrt(), root(residual_power := _dot(residual, residual))
    target_power = torch.addcmul(residual_power, along, along)
    angle = torch.atan2(across, along + (target_power == 0))  # which has no gradient at the origin
    return Triangle(angle, across, residual, power, target_power)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


@overloaded
def sam(
    pred: CubeLike,
    target: CubeLike,
    *,
    degrees: bool = True,
    data_range: Range = None,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: Literal["mean", "image", "pixel"] = "mean",
) -> Result:
    """Spectral angle: `arccos(⟨p, t⟩ / (‖p‖ ‖t‖))` across each pixel's valid bands, then the mean over pixels.

    A zero target spectrum is left out, and a zero prediction counts as 90°.

    >>> sam(torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.ones(2, 1, 1))
    tensor(45.)
    """
    return scored([SAM(degrees, reduction == "pixel")], pred, target, reduction, mask, band_axis, data_range)[0]


@dataclass
class SAM(Score):
    name, higher_is_better, loss, reductions = "sam", False, "SAMLoss", ("mean", "image", "pixel")
    is_physical, bands_at_once = True, None
    degrees: bool = True
    keeps_map: bool = False

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        angle, _, _, pred_power, target_power = spectral_angle(cubes.pred, cubes.target)

        def bounds() -> Bounds:
            powers = torch.cat([pred_power, target_power], 1)
            return moderate(powers if cubes.valid is None else powers + ~cubes.valid.any(1, keepdim=True))

        return self.summed(angle[:, 0], target_power[:, 0] != 0), bounds

    def summed(self, angle: Tensor, defined: Tensor) -> Sums:
        """From `(N, H, W)` radians, which are 0 where they are not defined."""
        angle = widened(angle) * (180 / math.pi) if self.degrees else widened(angle)
        if self.keeps_map:
            return {"map": angle.where(defined, torch.nan)}
        return {"total": angle.sum((1, 2)), "pixels": defined.sum((1, 2))}

    def by_image(self, tally: Tally) -> Partial:
        return average(tally.sums["total"], tally.sums["pixels"], tally.is_ordinary)
