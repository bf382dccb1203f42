"""What `evaluate` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor

from hsirestore._core.layout import Array

Value = TypeVar("Value", float, Tensor, Array)
USUAL = ("psnr", "ssim", "sam", "ergas", "cc", "rmse")
NAMES = (*USUAL, "mrae", "uiqi", "q2n")
_NOT_CHOSEN: Any = None


class ScoreWarning(UserWarning):
    """Part of a cube was left out of a score, or made it infinite."""


@dataclass(frozen=True, repr=False)
class Scores(Generic[Value]):
    """The scores, as `scores.psnr` or `scores["psnr"]`: tensors for tensors, and otherwise floats or arrays.

    It prints as a table, and `dict(scores)` or `scores.to_dict()` gives plain floats, or lists of them by image. An
    attribute is `None` if that score was not chosen, and so is `ergas` without a scale.
    """

    UNITS: ClassVar[dict[str, str]] = {"psnr": "dB", "sam": "degrees"}

    psnr: Value = _NOT_CHOSEN
    ssim: Value = _NOT_CHOSEN
    sam: Value = _NOT_CHOSEN
    ergas: Value | None = None
    cc: Value = _NOT_CHOSEN
    rmse: Value = _NOT_CHOSEN
    mrae: Value = _NOT_CHOSEN
    uiqi: Value = _NOT_CHOSEN
    q2n: Value = _NOT_CHOSEN
    names: tuple[str, ...] = USUAL  # the chosen ones, in their order

    def __getitem__(self, name: str) -> Value:
        if name not in self.names:
            raise KeyError(f"{name!r} is not among the chosen scores, which are {', '.join(self.names)}")
        value: Value = getattr(self, name)
        return value

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for name in self.names:
            value = getattr(self, name)
            yield name, value.tolist() if isinstance(value, Tensor | np.ndarray) else value

    def to_dict(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        def cells(name: str, values: float | list[float] | None) -> str:
            if values is None:
                return f"{'-':>10}  pass scale (1 for denoising)"
            style = "#10.4g" if name == "rmse" else "10.4f"
            return "".join(f"{value:{style}}  " for value in np.atleast_1d(values)) + self.UNITS.get(name, "")

        return "\n".join(f"{name.upper():<6}{cells(name, value)}".rstrip() for name, value in self)


class ScoresInRadians(Scores[Value]):
    UNITS: ClassVar[dict[str, str]] = Scores.UNITS | {"sam": "radians"}
