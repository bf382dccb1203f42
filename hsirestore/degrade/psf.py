"""A sensor's point spread function."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from hsirestore._core.checks import ArgumentError
from hsirestore._core.devices import CPU
from hsirestore._core.resample import Taps, cubic, mirrored
from hsirestore.degrade._numbers import real_numbers

MAX_FWHM, MAX_KERNEL = 16, 255  # in coarse pixels, and in fine ones
_FWHM = math.sqrt(8 * math.log(2))  # of a Gaussian, in deviations
_TRUNCATE = 4  # deviations, as in SciPy

PerAxis: TypeAlias = float | tuple[float, float] | Tensor


class Stencil(NamedTuple):
    """Along one axis, coarse pixel i is the sum over k of `weight[k] · fine[scale · i + first + k]`."""

    first: int
    weight: Tensor

    def taps(self, scale: int, old: int, new: int) -> Taps:
        """For `old` fine pixels, which are mirrored at the borders, and `new` coarse ones."""
        starts = scale * torch.arange(new, device=CPU)[:, None] + self.first
        return mirrored(starts + torch.arange(len(self.weight), device=CPU), old), self.weight.expand(new, -1)


class PSF(ABC):
    """How a sensor blurs the scene. `downsample` simulates it, and `upscale` and `sharpen` undo it.

    Make one with `PSF.gaussian`, `PSF.box`, `PSF.bicubic` or `PSF.from_kernel`. Gradients reach any tensor that it
    was made from.

    >>> PSF.box().kernel(2).tolist()
    [[0.25, 0.25], [0.25, 0.25]]
    """

    @staticmethod
    def gaussian(mtf: PerAxis | None = None, *, fwhm: PerAxis | None = None) -> "PSF":
        """A Gaussian of one of these two widths, each a number or a pair `(down, across)`.

        Args:
            mtf: The response at the coarse grid's Nyquist frequency, between 0 and 1. Satellites have about 0.3.
            fwhm: The full width at half maximum, in coarse pixels.
        """
        if mtf is not None and fwhm is None:
            response = _per_axis("mtf", mtf, "between 0 and 1", 1)
            return _Gaussian((-2 * response.log()).sqrt() / math.pi)  # the response is exp(−2 (π σ f)²), at f = 1/2
        if fwhm is not None and mtf is None:
            return _Gaussian(_per_axis("fwhm", fwhm, f"between 0 and {MAX_FWHM} coarse pixels", MAX_FWHM) / _FWHM)
        raise ValueError("a Gaussian PSF takes either mtf or fwhm")

    @staticmethod
    def box() -> "PSF":
        """The mean over each coarse pixel, as when a detector's pixels are binned."""
        return _Box()

    @staticmethod
    def bicubic() -> "PSF":
        """That of `bicubic_downsample`, and of the papers."""
        return _Bicubic()

    @staticmethod
    def from_kernel(kernel: Tensor | ArrayLike) -> "PSF":
        """The image of a point, in fine pixels, of any height and width. It is scaled to sum to 1.

        Its middle is put on each sample. Where that would lie between two fine pixels, their results are averaged.
        """
        weights = real_numbers("kernel", kernel)
        if weights.ndim != 2 or not 0 < min(weights.shape) <= max(weights.shape) <= MAX_KERNEL:
            raise ValueError(f"kernel must be 2-D, and 1 to {MAX_KERNEL} pixels a side; got {tuple(weights.shape)}")
        if weights.sum() <= 1e-6 * weights.abs().sum():
            raise ValueError("kernel must have a sum above 0")
        return _Kernel(weights / weights.sum())

    def kernel(self, scale: int) -> Tensor:
        """The image of a point in fine pixels, centred on a coarse pixel, in float64."""
        terms = self.terms(scale, (scale - 1) / 2)
        top = min(rows.first for rows, _ in terms)
        height = max(rows.first + len(rows.weight) for rows, _ in terms) - top
        parts = [
            F.pad(rows.weight, (rows.first - top, height + top - rows.first - len(rows.weight))).outer(columns.weight)
            for rows, columns in terms
        ]
        return torch.stack(parts).sum(0).flip(0, 1)

    @abstractmethod
    def terms(self, scale: int, centre: float) -> list[tuple[Stencil, Stencil]]:
        """Separable filters, down and across, whose sum gives the sample at the fine pixel `scale · i + centre`."""


def check_psf(psf: object) -> PSF:
    if not isinstance(psf, PSF):
        examples = "PSF.gaussian(mtf=0.3) or PSF.from_kernel(kernel)"
        raise TypeError(f"psf must be a degrade.PSF, such as {examples}; got {type(psf).__name__}")
    return psf


@dataclass(frozen=True, eq=False, repr=False)
class _Gaussian(PSF):
    sigma: Tensor  # (2,): down and across, in coarse pixels

    def terms(self, scale: int, centre: float) -> list[tuple[Stencil, Stencil]]:
        def stencil(sigma: Tensor) -> Stencil:
            first, distance = _around(centre, int(_TRUNCATE * sigma.item() + 0.5) + 0.5)
            return Stencil(first, (-(distance / sigma).square() / 2).softmax(0))

        return [(stencil(scale * self.sigma[0]), stencil(scale * self.sigma[1]))]

    def __repr__(self) -> str:
        down, across = (f"{value:.3g}" for value in (-(math.pi * self.sigma).square() / 2).exp().tolist())
        return f"PSF.gaussian(mtf={down if down == across else f'({down}, {across})'})"


class _Box(PSF):
    def terms(self, scale: int, centre: float) -> list[tuple[Stencil, Stencil]]:
        first, distance = _around(centre, scale / 2)
        covered = (scale / 2 + 0.5 - distance).clamp(max=1)
        return [(Stencil(first, covered / scale),) * 2]

    def __repr__(self) -> str:
        return "PSF.box()"


class _Bicubic(PSF):
    def terms(self, scale: int, centre: float) -> list[tuple[Stencil, Stencil]]:
        first, distance = _around(centre, 2 * scale - 0.5)
        return [(Stencil(first, cubic(distance / scale) / scale),) * 2]

    def __repr__(self) -> str:
        return "PSF.bicubic()"


@dataclass(frozen=True, eq=False, repr=False)
class _Kernel(PSF):
    weights: Tensor

    def terms(self, scale: int, centre: float) -> list[tuple[Stencil, Stencil]]:
        weights = self.weights.flip(0, 1)  # a blur is a convolution
        for _ in range(2):
            if (centre - (weights.shape[1] - 1) / 2) % 1:
                weights = (F.pad(weights, (0, 1)) + F.pad(weights, (1, 0))) / 2
            weights = weights.T
        top, left = (round(centre - (side - 1) / 2) for side in weights.shape)
        return [(Stencil(top + step, row.new_ones(1)), Stencil(left, row)) for step, row in enumerate(weights)]

    def __repr__(self) -> str:
        return f"PSF.from_kernel(<{'×'.join(map(str, self.weights.shape))}>)"


def _around(centre: float, reach: float) -> tuple[int, Tensor]:
    """The first fine pixel within `reach` of `centre`, and the distance of each."""
    first, last = math.ceil(centre - reach), math.floor(centre + reach)
    return first, (torch.arange(first, last + 1, dtype=torch.float64, device=CPU) - centre).abs()


def _per_axis(name: str, value: PerAxis, expected: str, high: float) -> Tensor:
    values = real_numbers(name, value)
    if values.shape not in ((), (2,)):
        raise ArgumentError("", name, f" must be a number or a pair (down, across), got shape {tuple(values.shape)}")
    if not ((values > 0) & (values < high)).all():
        raise ArgumentError("", name, f" must be {expected}, got {values.tolist()}")
    return values.expand(2)
