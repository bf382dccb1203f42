"""Checks on options. Each error names the argument, what was expected and what came."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from numbers import Integral, Real
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class ArgumentError(ValueError):
    """An error whose message has an argument's name in its middle, so that a command can spell that as its option."""

    def __init__(self, before: str, argument: str = "", after: str = "") -> None:
        super().__init__(before + argument + after)
        self.before, self.argument, self.after = before, argument, after


class OutputExistsError(ArgumentError, FileExistsError):
    """A file is in the way, and `overwrite` would replace it."""


def check_absent(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise OutputExistsError(f"{path} exists; to replace it, pass ", "overwrite=True")


@contextmanager
def prefixing_errors(prefix: str) -> Iterator[None]:
    """Put `prefix`, such as a file's name, in front of a `ValueError`."""
    try:
        yield
    except ArgumentError as error:
        error.before = prefix + error.before
        error.args = (error.before + error.argument + error.after,)
        raise
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from error


def check_integer(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an int from `low` to `high`, inclusive."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    check_number(name, value, low, high)
    return int(value)


def check_number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """Return `value` as a finite float from `low` to `high`, inclusive."""
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (low <= float(value) <= high and float(value) < math.inf):
        expected = f"finite and at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ArgumentError("", name, f" must be {expected}, got {value!r}")
    return float(value)


def check_positive(name: str, value: object) -> float:
    """Return `value` as a finite float above zero."""
    number = check_number(name, value)
    if number == 0:
        raise ArgumentError("", name, f" must be above 0, got {value!r}")
    return number


def check_range(name: str, value: object) -> tuple[float, float]:
    """Return the low end and the span of `value`, which is a span from 0, or a pair of ends."""
    if not isinstance(value, (tuple, list)):
        return 0.0, check_positive(name, _item(value))
    ends = [check_number(name, _item(end), -math.inf) for end in value]
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1]:
        raise ArgumentError("", name, f" must be (low, high) with low < high, got {value!r}")
    return ends[0], ends[1] - ends[0]


def _item(value: Any) -> object:
    """The number in a scalar tensor, such as `target.max()`."""
    return value.item() if not isinstance(value, (int, float)) and getattr(value, "ndim", None) == 0 else value


def check_choice(name: str, value: object, choices: Sequence[T]) -> T:
    """Return the one of `choices` that equals `value`."""
    for choice in choices:
        if value == choice:
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def as_runs(chosen: Iterable[bool]) -> str:
    """The indices that are `chosen`, for a message.

    >>> as_runs([True, False, True, True, True])
    '0, 2-4'
    """
    runs = ([index for index, _ in run] for is_chosen, run in groupby(enumerate(chosen), itemgetter(1)) if is_chosen)
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into its install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'this feature needs {error.name}: pip install "hsirestore[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from error
