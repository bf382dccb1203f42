"""Checking the options of degradations: numbers, ranges to draw from, and tensors that may be learned."""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hsirestore._core.checks import ArgumentError, check_choice, check_integer, check_number, check_positive
from hsirestore._core.devices import is_readable
from hsirestore._core.layout import Array

Numbers: TypeAlias = Tensor | ArrayLike
Level: TypeAlias = float | tuple[float, float] | Tensor | Array
Per: TypeAlias = Literal["band", "image"]
Bands: TypeAlias = int | Sequence[int] | None
Number = TypeVar("Number", int, float)


class DataRange:
    """What a caller `stated` as `data_range`, and the value of `white`, which is 1 by default."""

    def __init__(self, stated: float | None) -> None:
        self.stated, self.white = stated, 1.0 if stated is None else check_positive("data_range", stated)


def checked_sigma(sigma: Level, per: Per) -> Tensor | tuple[float, float]:
    """The levels themselves, or the range that they are drawn from."""
    check_choice("per", per, ("band", "image"))
    if not isinstance(sigma, (Tensor, np.ndarray)):
        return bounds_of("sigma", sigma, check_number, 0)
    levels = real_numbers("sigma", sigma)
    if is_fixed(levels) and (levels < 0).any():
        raise ValueError(f"sigma must be at least 0, got {levels}")
    return levels


def checked_bands(bands: Bands) -> int | list[int] | None:
    if bands is None or not isinstance(bands, Iterable):
        return None if bands is None else check_integer("bands", bands, 0)
    indices = bands.tolist() if isinstance(bands, Tensor) else bands
    return [check_integer("an index in bands", band, -sys.maxsize) for band in indices]


def bounds_of(name: str, value: object, check: Callable[..., Number], *limits: int) -> tuple[Number, Number]:
    """A number, or a `(low, high)` tuple, as a checked pair."""
    if isinstance(value, (float, int)) or not isinstance(value, Sequence):
        return (check(name, value, *limits),) * 2
    if not isinstance(value, tuple) or len(value) != 2:
        raise TypeError(f"{name} must be a number or a (low, high) tuple, got {value!r}")
    low, high = check(name, value[0], *limits), check(name, value[1], *limits)
    if low > high:
        raise ValueError(f"{name} must be (low, high) with low <= high, got {value!r}")
    return low, high


def real_numbers(name: str, value: Numbers | None) -> Tensor:
    """A float tensor as it is, and anything else in float64."""
    if not isinstance(value, Tensor):
        if isinstance(value, (tuple, list)) and any(getattr(each, "requires_grad", False) for each in value):
            raise TypeError(f"to be learned, {name} must be one tensor, and not a list of them")
        if np.asarray(value).dtype.kind not in "fiu":
            raise TypeError(f"{name} must hold real numbers, got {value!r}")
        value = torch.from_numpy(np.array(value, np.float64))
    numbers = value if value.is_floating_point() else value.cpu().double()
    if is_fixed(numbers) and not numbers.isfinite().all():
        raise ArgumentError("", name, " must be finite")
    return numbers


def is_fixed(values: Tensor) -> bool:
    """Whether they are checked in every call. That must neither wait for a GPU, nor stop a training run."""
    return is_readable(values) and not values.requires_grad


def snapshot(value: Any) -> Any:
    """A tensor's present values, for which `is_fixed` holds."""
    return value.detach().cpu() if isinstance(value, Tensor) and not value.is_meta else value


class Learnable(nn.Module):
    """A module whose options may be parameters. A `state_dict` of version 1 lacks those, which then stay."""

    _version = 2

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
        own = dict(self.named_parameters(prefix.removesuffix("."), recurse=False))
        if metadata.get("version", 1) < 2 and (missing := sorted(own.keys() - state.keys())):
            if "version" not in metadata:
                warnings.warn(f"the weights lack {', '.join(missing)}, as those of 0.2.0 do; it stays", stacklevel=1)
            state = own | state
        super()._load_from_state_dict(state, prefix, metadata, *rest)
