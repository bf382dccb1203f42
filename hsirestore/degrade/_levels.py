"""Options that are a number, a range to draw from, or one value a band."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.checks import check_number
from hsirestore._core.devices import moved
from hsirestore._core.layout import Array
from hsirestore.degrade._dice import Dice

Level: TypeAlias = float | tuple[float, float] | Tensor | Array
Number = TypeVar("Number", int, float)


def checked_level(name: str, level: Level) -> Callable[[Dice], Tensor]:
    """What draws the level, so that it broadcasts over `(N, bands, H, W)`."""
    if not isinstance(level, Tensor | np.ndarray):
        low, high = bounds_of(name, level, check_number, 0)
        return lambda dice: low + (high - low) * dice.uniform()
    levels = level if isinstance(level, Tensor) else torch.from_numpy(level.astype(float))
    if not levels.is_meta and not (levels.isfinite() & (levels >= 0)).all():
        raise ValueError(f"{name} must be finite and at least 0, got {levels}")

    def for_each_band(dice: Dice) -> Tensor:
        bands = dice.like.shape[1]
        if levels.shape not in ((), (bands,)):
            raise ValueError(f"{name} must have one value a band, shape ({bands},), got {tuple(levels.shape)}")
        return moved(levels, dice.like.device, dice.like.dtype).reshape(-1, 1, 1)

    return for_each_band


def bounds_of(
    name: str, value: object, check: Callable[[str, object, int], Number], least: int
) -> tuple[Number, Number]:
    """A number, or a `(low, high)` tuple, as a checked pair."""
    low, high = value if isinstance(value, tuple) and len(value) == 2 else (value, value)
    if isinstance(low, Sequence):
        raise TypeError(f"{name} must be a number or a (low, high) tuple, got {value!r}")
    bounds = check(name, low, least), check(name, high, least)
    if bounds[0] > bounds[1]:
        raise ValueError(f"{name} must be (low, high) with low <= high, got {value!r}")
    return bounds
