"""Options that are a number, a range to draw from, or one value for each band or image."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias, TypeVar

import numpy as np
from torch import Tensor

from hsirestore._core.checks import check_choice, check_number
from hsirestore._core.devices import uploaded
from hsirestore._core.layout import Array
from hsirestore.degrade._numbers import is_fixed, real_numbers
from hsirestore.degrade._random import RandomSource

Level: TypeAlias = float | tuple[float, float] | Tensor | Array
Per: TypeAlias = Literal["band", "image"]
Number = TypeVar("Number", int, float)


def checked_per(per: Per) -> Per:
    choices: tuple[Per, Per] = ("band", "image")
    return check_choice("per", per, choices)


def checked_sigma(sigma: Level, per: Per) -> Callable[[RandomSource], Tensor | float]:
    """What draws the noise's level and notes it. That broadcasts over `(N, bands, H, W)`."""
    per = checked_per(per)
    if isinstance(sigma, (Tensor, np.ndarray)):
        levels = real_numbers("sigma", sigma)
        if is_fixed(levels) and (levels < 0).any():
            raise ValueError(f"sigma must be at least 0, got {levels}")
        return partial(_given, levels, per)
    return partial(_drawn, *bounds_of("sigma", sigma, check_number, 0), per)


def _drawn(low: float, high: float, per: Per, random: RandomSource) -> Tensor | float:
    share = random.uniform()  # even for one number, so that a seed gives the same noise at every level
    level = low if low == high else low + (high - low) * (share if per == "band" else share[:, :1])
    random.note("sigma", level, per)
    return level


def _given(levels: Tensor, per: Per, random: RandomSource) -> Tensor:
    count, each = (random.shape[1], "a band") if per == "band" else (random.count, "an image")
    if levels.shape not in ((), (count,)):
        raise ValueError(f'with per="{per}", sigma must have one value {each}, ({count},); got {tuple(levels.shape)}')
    levels = uploaded(levels, random.like.device, random.like.dtype).expand(count)[:, None, None]
    levels = levels if per == "band" else levels[random.images, None]
    random.note("sigma", levels, per)
    return levels


def bounds_of(
    name: str, value: object, check: Callable[[str, object, int], Number], least: int
) -> tuple[Number, Number]:
    """A number, or a `(low, high)` tuple, as a checked pair."""
    if isinstance(value, (float, int)) or not isinstance(value, Sequence):
        return (check(name, value, least),) * 2
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"{name} must be a number or a (low, high) tuple, got {value!r}")
    low, high = check(name, value[0], least), check(name, value[1], least)
    if low > high:
        raise ValueError(f"{name} must be (low, high) with low <= high, got {value!r}")
    return low, high
