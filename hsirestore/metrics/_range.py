"""The range of possible values, and the checks that a target lies in it."""

import math
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Index
from hsirestore._core.checks import ArgumentError, check_choice, check_range
from hsirestore._core.devices import is_readable, moved, widened

Range: TypeAlias = float | tuple[float, float] | Tensor | Literal["band_max"] | None
LEAST, MOST = -0.5, 2  # of a target on a scale of 0 to 1, which leaves room for noise and for glints


class DataRange(NamedTuple):
    low: float = 0.0
    span: float | Tensor = 1.0  # a tensor is (N, bands)
    is_assumed: bool = False  # the caller stated none, so the target must be seen to run from 0 to 1
    clamps: bool = False  # the prediction
    units: Tensor | None = None  # (2, bands): the gain and offset that make a scene's values physical

    def part(self, index: Index) -> "DataRange":
        span = self.span[index[:2]] if isinstance(self.span, Tensor) else self.span
        units = None if self.units is None else self.units[:, index[1]]
        return DataRange(self.low, span, self.is_assumed, self.clamps, units)

    def span_for(self, x: Tensor) -> float | Tensor:
        """To broadcast over `(N, bands, H, W)`."""
        return moved(self.span, x.device, x.dtype)[..., None, None] if isinstance(self.span, Tensor) else self.span

    def above_zero(self, x: Tensor, valid: Tensor | None) -> Tensor:
        """Values as their height above the true zero, still in stored units, where whole numbers cancel exactly."""
        if self.units is None and not self.low:
            return x
        x = x - self.low if self.units is None else x + (self.units[1] / self.units[0]).to(x)[:, None, None]
        return x if valid is None else x.where(valid, 0)

    def prepared(self, cubes: Cubes, is_physical: bool) -> Cubes:
        """With the prediction clamped if that was asked, and in a multiple of physical units if `is_physical`."""
        pred, target, valid = cubes
        if self.clamps:
            pred = pred.clamp(min=self.low).clamp(max=self.low + self.span_for(pred))
            pred = pred if valid is None else pred.where(valid, 0)
        if is_physical:
            pred, target = self.above_zero(pred, valid), self.above_zero(target, valid)
        if is_physical and self.units is not None:
            gain = (self.units[0] / self.units[0].abs().max()).to(target)[:, None, None]
            pred, target = pred.mul_(gain), target.mul_(gain)
        return Cubes(pred, target, valid)

    def check(self, least: float, most: float) -> None:
        """Refuse a target with these extremes, if it is infinite or not on the assumed scale."""
        if least == -math.inf or most == math.inf:
            raise ValueError("target must be finite, but holds infinity; mark such values as no-data")
        if self.is_assumed and (least < LEAST or most > MOST):
            reach = f"{most:g}" if most > MOST else f"{-least:g} below zero"
            raise _needed(f"target reaches {reach}, so it is not on a scale of 0 to 1")


def stated_range(data_range: Range, target: Tensor, is_needed: bool, clamp: bool) -> DataRange:
    """A caller's `data_range` for `(N, bands, …)`. The span of `"band_max"` is left to be measured."""
    if data_range is None:
        if is_needed and not target.is_floating_point():
            raise _needed("target holds integers")
        return DataRange(0.0, 1.0, is_needed, clamp)
    if isinstance(data_range, str):
        check_choice("data_range", data_range, ["band_max"])
        return DataRange(clamps=clamp)
    if isinstance(data_range, Tensor) and data_range.numel() == 1:
        if not is_readable(data_range):
            return DataRange(0.0, widened(data_range.detach().reshape(1, 1)).expand(target.shape[:2]), False, clamp)
        data_range = data_range.item()
    return DataRange(*check_range("data_range", data_range), False, clamp)


def _needed(reason: str) -> ArgumentError:
    how = ' with the span of possible values, such as 255 or 10000, with its ends, such as (-1, 1), or with "band_max"'
    return ArgumentError(f"{reason}: pass ", "data_range", how)


def extremes(cubes: Cubes) -> dict[str, Tensor]:
    """The least and the greatest value in each band of the target."""
    _, target, valid = cubes
    return {
        "low": (target if valid is None else target.where(valid, torch.inf)).amin((2, 3)),
        "high": (target if valid is None else target.where(valid, -torch.inf)).amax((2, 3)),
    }
