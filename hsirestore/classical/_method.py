"""What the classical methods share: finding the bands that vary and their moments, and working around no-data."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import spectra_at
from hsirestore._core.devices import in_float64, moved, plain_settings
from hsirestore._core.gaps import fill_gaps
from hsirestore._core.layout import Shape
from hsirestore._core.method import Method, Pass, Window, square_windows
from hsirestore._core.regions import regions
from hsirestore._core.values import check_scale
from hsirestore.noise.survey import Survey, Surveying, Units, fit_units

Fit = tuple[Units, Any]  # and what a method learns from the moments, if it needs them
_WHOLE_VALUES = 2**25  # up to which an image is solved whole, as the papers do; 512 × 512 × 128


class UnitSurvey(Surveying):
    """It concludes the `Units`, and refuses a cube that is far past its `white`."""

    def __init__(self, shape: Shape, white: float | None = None) -> None:
        super().__init__(shape)
        self.white = white

    def conclude(self, known: None, total: Survey) -> Fit:
        units = fit_units(total, total.high > total.low)
        if self.white is not None:
            check_scale(torch.cat([total.low[units.live], total.high[units.live]]), self.white)
            units = units._replace(spread=torch.full_like(units.spread, self.white))
        return units, None


@dataclass
class Moments(Pass):
    """It calls `learn(units, spectra, differences)`, where the differences are those between neighbouring pixels.

    Each of the two is `Σ (1, x) (1, x)ᵀ` in standard units, in float64 and on the CPU: a count, sums and products.
    A pixel counts if most of its bands have data. The others are filled in from the pixels around.
    """

    device: torch.device
    learn: Callable[[Units, Tensor, Tensor], Any]

    def windows(self, shape: Shape) -> Sequence[Window]:
        return [window._replace(reads=window.owns.extended(1, *shape[2:])) for window in square_windows(shape)]

    def measure(self, known: Fit, window: Window, *values: Tensor) -> Tensor:
        (units, _), cube, (height, width) = known, values[0][0], window.owns.size
        x = fill_gaps(units.standardise(cube).to(self.device))
        valid = (2 * cube[units.live.to(cube.device)].isnan().sum(0) < len(x)).to(self.device)
        down = _products(x[:, :, :width].diff(dim=1), valid[1:, :width] & valid[:-1, :width])
        across = _products(x[:, :height].diff(dim=2), valid[:height, 1:] & valid[:height, :-1])
        return torch.stack([_products(x[:, :height, :width], valid[:height, :width]), down + across])

    def merge(self, earlier: Tensor, later: Tensor) -> Tensor:
        return earlier + later

    def conclude(self, known: Fit, total: Tensor) -> Fit:
        return known[0], self.learn(known[0], *total)


def _products(x: Tensor, valid: Tensor) -> Tensor:
    spectra = in_float64(spectra_at(x, valid))
    moments = F.pad((spectra @ spectra.T).cpu(), (1, 0, 1, 0), value=spectra.shape[1])
    moments[0, 1:] = moments[1:, 0] = spectra.sum(1).cpu()
    return moments


@dataclass
class Classical(Method):
    """It replaces the live bands, wherever they have data."""

    device: torch.device

    def settings(self) -> AbstractContextManager[object]:
        return plain_settings(self.device)

    def apply(self, fitted: Fit, window: Window, x: Tensor) -> Tensor:
        (units, learned), core = fitted, window.owns.within(window.reads)
        result = core.of(x).clone()
        if units.live.any():
            origin = moved(self.origin(units, learned), self.device, torch.float32)[:, None, None]
            solved = self.solve(fill_gaps(units.standardise(x[0]).to(self.device)) - origin, learned)
            result[0, units.live.to(x.device)] = units.to_cube(core.of(solved) + origin, x.device)
        return result.masked_fill_(core.of(x).isnan(), torch.nan)

    @abstractmethod
    def origin(self, units: Units, learned: Any) -> Tensor:
        """The spectrum that `solve` sees as 0, in standard units."""

    @abstractmethod
    def solve(self, x: Tensor, learned: Any) -> Tensor:
        """The clean `(bands, h, w)` cube, from one without gaps."""


@dataclass
class Thresholding(Classical):
    """A method for bands from 0 to 1. A large image is cut into equal parts, each solved with a margin."""

    margin = 32
    white: float

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [UnitSurvey(shape, self.white)]

    def origin(self, units: Units, learned: Any) -> Tensor:
        return -units.centre / self.white

    def windows(self, shape: Shape) -> Sequence[Window]:
        _, bands, height, width = shape
        pixels = _WHOLE_VALUES // bands
        wide = math.ceil(width / math.ceil(width / max(math.isqrt(pixels), pixels // height)))
        tall = math.ceil(height / math.ceil(height / (pixels // wide)))
        cores = regions(height, width, tall, wide)
        return [Window(core.grown(self.margin, height, width), core, core) for core in cores]
