"""What the classical methods share: finding the bands that vary, and working around no-data."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hsirestore._core.devices import moved, plain_settings
from hsirestore._core.gaps import fill_gaps
from hsirestore._core.layout import Shape
from hsirestore._core.method import Method, Pass, Window
from hsirestore._core.regions import regions
from hsirestore._core.values import check_scale
from hsirestore.noise.survey import Survey, Surveying, Units, fit_units

_WHOLE_VALUES = 2**25  # up to which an image is solved whole, as the papers do; 512 × 512 × 128


@dataclass
class Classical(Method):
    device: torch.device

    def settings(self) -> AbstractContextManager[object]:
        return plain_settings(self.device)


class UnitSurvey(Surveying):
    """It concludes the `Units`, and refuses a cube that is far past its `white`."""

    def __init__(self, shape: Shape, white: float | None = None) -> None:
        super().__init__(shape)
        self.white = white

    def conclude(self, known: None, total: Survey) -> Units:
        live = total.high > total.low
        units = fit_units(total, live)
        if self.white is None:
            return units
        check_scale(torch.cat([total.low[live], total.high[live]]), self.white)
        return units._replace(spread=torch.full_like(units.spread, self.white))


def standardised(units: Units, x: Tensor, device: torch.device) -> Tensor:
    """The live bands of `(1, bands, h, w)`, without gaps."""
    return fill_gaps(units.standardise(x[0]).to(device))


def put_back(units: Units, x: Tensor, standard: Tensor) -> Tensor:
    """`x`, with its live bands replaced wherever they have data."""
    result = x.clone()
    result[0, units.live.to(x.device)] = units.to_cube(standard, x.device)
    return result.masked_fill_(x.isnan(), torch.nan)


@dataclass
class Thresholding(Classical):
    """A method for bands from 0 to 1. A large image is cut into equal parts, each solved with a margin."""

    margin = 32
    white: float

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [UnitSurvey(shape, self.white)]

    def windows(self, shape: Shape) -> Sequence[Window]:
        _, bands, height, width = shape
        pixels = _WHOLE_VALUES // bands
        wide = math.ceil(width / math.ceil(width / max(math.isqrt(pixels), pixels // height)))
        tall = math.ceil(height / math.ceil(height / (pixels // wide)))
        return [
            Window(core.grown(self.margin, height, width), core, core) for core in regions(height, width, tall, wide)
        ]

    def apply(self, fitted: Any, window: Window, x: Tensor) -> Tensor:
        units, core = self.units_of(fitted), window.owns.within(window.reads)
        if not units.live.any():
            return core.of(x).clone()
        level = moved(units.centre / self.white, self.device, torch.float32)[:, None, None]
        solved = self.solve(standardised(units, x, self.device) + level, fitted)
        return put_back(units, core.of(x), core.of(solved) - level)

    def units_of(self, fitted: Any) -> Units:
        units: Units = fitted
        return units

    @abstractmethod
    def solve(self, x: Tensor, fitted: Any) -> Tensor:
        """The clean `(bands, h, w)` cube."""
