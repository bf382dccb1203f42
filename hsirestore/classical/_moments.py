"""The means and covariances of a cube's spectra, and of the differences between neighbouring pixels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import spectra_at
from hsirestore._core.devices import CPU, moved, wide_device
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window, square_windows
from hsirestore.classical._method import standardised
from hsirestore.noise.survey import Units


class Moments(NamedTuple):
    """In float64 and on the CPU."""

    pixels: int
    total: Tensor  # (bands,)
    products: Tensor  # (bands, bands)

    @staticmethod
    def of(x: Tensor, valid: Tensor) -> "Moments":
        spectra = moved(spectra_at(x, valid), wide_device(x.device), torch.float64)
        return Moments(spectra.shape[1], spectra.sum(1).to(CPU), (spectra @ spectra.T).to(CPU))

    def plus(self, other: "Moments") -> "Moments":
        return Moments(self.pixels + other.pixels, self.total + other.total, self.products + other.products)

    @property
    def mean(self) -> Tensor:
        return self.total / max(self.pixels, 1)

    @property
    def covariance(self) -> Tensor:
        return (self.products - self.total.outer(self.mean)) / max(self.pixels - 1, 1)


class Gathering(Pass):
    """It turns `Units` into `finish(units, spectra, differences)`, whose moments are in standard units.

    A pixel counts if most of its bands have data. The others are filled in from the pixels around.
    """

    def __init__(self, device: torch.device, finish: Callable[[Units, Moments, Moments], Any]) -> None:
        self.device, self.finish = device, finish

    def windows(self, shape: Shape) -> Sequence[Window]:
        return [window._replace(reads=window.owns.extended(1, *shape[2:])) for window in square_windows(shape)]

    def measure(self, known: Units, window: Window, *values: Tensor) -> tuple[Moments, Moments]:
        x, (height, width) = standardised(known, values[0], self.device), window.owns.size
        valid = (2 * values[0][0, known.live.to(values[0].device)].isnan().sum(0) < len(x)).to(self.device)
        down = Moments.of(x[:, :, :width].diff(dim=1), valid[1:, :width] & valid[:-1, :width])
        across = Moments.of(x[:, :height].diff(dim=2), valid[:height, 1:] & valid[:height, :-1])
        return Moments.of(x[:, :height, :width], valid[:height, :width]), down.plus(across)

    def merge(self, earlier: tuple[Moments, Moments], later: tuple[Moments, Moments]) -> tuple[Moments, Moments]:
        return earlier[0].plus(later[0]), earlier[1].plus(later[1])

    def conclude(self, known: Units, total: tuple[Moments, Moments]) -> Any:
        return self.finish(known, *total)
