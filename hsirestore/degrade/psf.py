"""A sensor's point spread function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TypeAlias, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.caching import cached
from hsirestore._core.checks import ArgumentError
from hsirestore._core.devices import CPU, widened
from hsirestore._core.resample import cubic
from hsirestore._core.stencil import Stencil, outer, stacked
from hsirestore.degrade._options import Learnable, Numbers, real_numbers, snapshot

MAX_FWHM, MAX_KERNEL = 16, 255  # in coarse pixels, and in fine ones
FWHM_IN_SIGMAS = math.sqrt(8 * math.log(2))
_TRUNCATE = 4  # deviations, as in SciPy
_MARGIN = 1e-4  # by which a learned width is kept within its limits

PerAxis: TypeAlias = float | tuple[float, float] | Tensor


class PSF(Learnable, ABC):
    """How a sensor blurs the scene. `downsample` simulates it, and `upscale` and `sharpen` undo it.

    Make one with `PSF.gaussian`, `PSF.box`, `PSF.bicubic`, `PSF.from_kernel` or `PSF.per_band`. Gradients reach any
    tensor that it was made from. It is a module, so an `nn.Parameter` is learned with the network that holds it.

    >>> PSF.box().kernel(2).tolist()
    [[0.25, 0.25], [0.25, 0.25]]
    """

    _is_constant = True

    @staticmethod
    def gaussian(mtf: PerAxis | None = None, *, fwhm: PerAxis | None = None) -> "PSF":
        """A Gaussian of one of two widths, each a number or a pair `(down, across)`.

        `mtf` is the response at the coarse grid's Nyquist frequency, between 0 and 1; satellites have about 0.3.
        `fwhm` is the full width at half maximum, in coarse pixels.
        """
        if (mtf is None) == (fwhm is None):
            raise ValueError("a Gaussian PSF takes either mtf or fwhm")
        return _Gaussian("mtf", mtf) if fwhm is None else _Gaussian("fwhm", fwhm)

    @staticmethod
    def box() -> "PSF":
        """The mean over each coarse pixel, as when a detector's pixels are binned."""
        return _Box()

    @staticmethod
    def bicubic() -> "PSF":
        """That of `bicubic_downsample`, and of the papers."""
        return _Bicubic()

    @staticmethod
    def from_kernel(kernel: Numbers) -> "PSF":
        """The image of a point, in fine pixels, of any height and width. It is scaled to sum to 1.

        Its middle is put on each sample. Where that would lie between two fine pixels, their results are averaged.
        """
        return _Kernel(kernel)

    @staticmethod
    def per_band(psfs: Iterable["PSF"]) -> "PSF":
        """One for each band of the cube, bad ones included. To be learned, each needs a parameter of its own.

        >>> PSF.per_band([PSF.gaussian(mtf) for mtf in (0.34, 0.32, 0.3, 0.22)]).kernel(4).shape
        torch.Size([4, 20, 20])
        """
        return _PerBand(psfs)

    def kernel(self, scale: int) -> Tensor:
        """The image of a point in fine pixels, centred on a coarse pixel, in float64; or one for each band."""
        return outer(self._factors(scale, (scale - 1) / 2 % 1)).flip(-2, -1)

    def for_bands(self, count: int) -> "PSF":
        """Itself, once it is seen to suit a cube of so many bands."""
        return self

    def stencil(self, scale: int, centre: float) -> Stencil:
        """The weights of the sample at the fine pixel `scale · i + centre`."""
        factors = _kept_factors(self, scale, centre % 1) if self._is_constant else self._factors(scale, centre % 1)
        return Stencil(scale, centre, factors, isinstance(self, _Box))

    @abstractmethod
    def _factors(self, scale: int, phase: float) -> tuple[Tensor, ...]:
        """Those of a `Stencil`, around a point that lies on a fine pixel or, with a `phase` of 0.5, between two."""


@cached
def _kept_factors(psf: PSF, scale: int, phase: float) -> tuple[Tensor, ...]:
    return psf._factors(scale, phase)


def check_psf(psf: object) -> PSF:
    if not isinstance(psf, PSF):
        examples = "PSF.gaussian(mtf=0.3) or PSF.from_kernel(kernel)"
        raise TypeError(f"psf must be a degrade.PSF, such as {examples}; got {type(psf).__name__}")
    return psf


def sigma_of_mtf(mtf: Tensor) -> Tensor:
    """In coarse pixels. A Gaussian's response is exp(−2 (π σ f)²), and Nyquist's frequency is 1/2."""
    return (-2 * mtf.log()).sqrt() / math.pi


def gaussian_line(sigma: Tensor, widest: float, phase: float) -> Tensor:
    """`(…, taps)`, for deviations in fine pixels of at most `widest`, around a point at this `phase` of a pixel."""
    distance = _distances(int(_TRUNCATE * widest + 0.5) + 0.5, phase, sigma.dtype, sigma.device)
    is_beyond = distance > (_TRUNCATE * sigma[..., None] + 0.5).floor() + 0.5
    return (-0.5 * (distance / sigma[..., None]).square()).masked_fill(is_beyond, -torch.inf).softmax(-1)


class _Gaussian(PSF):
    def __init__(self, name: str, width: PerAxis | None) -> None:
        super().__init__()
        self.name, self.limit = name, 1 if name == "mtf" else MAX_FWHM
        values, self._is_constant = _checked(name, width)
        if values.shape not in ((), (2,)):
            raise ArgumentError("", name, f" must be a number or a pair (down, across), got {tuple(values.shape)}")
        if not values.is_meta and not all(0 < side < self.limit for side in values.flatten().tolist()):
            unit = "" if name == "mtf" else " coarse pixels"
            raise ArgumentError("", name, f" must be between 0 and {self.limit}{unit}, got {values.tolist()}")
        setattr(self, name, values if self._is_constant else width)
        self._sigmas = self._sigma().tolist() if self._is_constant else None  # a graph cannot read them from a tensor

    def _factors(self, scale: int, phase: float) -> tuple[Tensor, ...]:
        sigma = self._sigma()
        sides = self._sigmas or ([1.0, 1.0] if sigma.is_meta else sigma.tolist())
        return tuple(gaussian_line(scale * sigma[axis], scale * sides[axis], phase) for axis in (0, 1))

    def _sigma(self) -> Tensor:
        """Down and across, in coarse pixels. A learned width that has left its limits still gets its gradient."""
        width = widened(getattr(self, self.name)).expand(2)
        if not self._is_constant:
            width = width + (width.clamp(_MARGIN, self.limit - _MARGIN) - width).detach()
        return sigma_of_mtf(width) if self.name == "mtf" else width / FWHM_IN_SIGMAS

    def __repr__(self) -> str:
        if (sigma := self._sigma()).is_meta:
            return "PSF.gaussian(…)"
        down, across = (f"{math.exp(-((math.pi * side) ** 2) / 2):.3g}" for side in sigma.tolist())
        return f"PSF.gaussian(mtf={down if down == across else f'({down}, {across})'})"


class _Box(PSF):
    def _factors(self, scale: int, phase: float) -> tuple[Tensor, ...]:
        covered = (scale / 2 + 0.5 - _distances(scale / 2, phase)).clamp(max=1)
        return (covered / scale,) * 2

    def __repr__(self) -> str:
        return "PSF.box()"


class _Bicubic(PSF):
    def _factors(self, scale: int, phase: float) -> tuple[Tensor, ...]:
        return (cubic(_distances(2 * scale - 0.5, phase) / scale) / scale,) * 2

    def __repr__(self) -> str:
        return "PSF.bicubic()"


class _Kernel(PSF):
    def __init__(self, kernel: Numbers) -> None:
        super().__init__()
        values, self._is_constant = _checked("kernel", kernel)
        if values.ndim != 2 or not 0 < min(values.shape) <= max(values.shape) <= MAX_KERNEL:
            raise ValueError(f"kernel must be 2-D, and 1 to {MAX_KERNEL} pixels a side; got {tuple(values.shape)}")
        if not values.is_meta and values.sum() <= 1e-6 * values.abs().sum():
            raise ValueError("kernel must have a sum above 0")
        self.weights = values if self._is_constant else cast(Tensor, kernel)

    def _factors(self, scale: int, phase: float) -> tuple[Tensor, ...]:
        weights = widened(self.weights).flip(0, 1)  # a blur is a convolution
        for _ in range(2):
            if (phase - (weights.shape[1] - 1) / 2) % 1:
                weights = F.pad(weights, (0, 1)) + F.pad(weights, (1, 0))
            weights = weights.T
        return (weights / weights.sum(),)

    def __repr__(self) -> str:
        return f"PSF.from_kernel(<{'×'.join(map(str, self.weights.shape))}>)"


class _PerBand(PSF):
    def __init__(self, psfs: Iterable[PSF]) -> None:
        super().__init__()
        if not isinstance(psfs, Iterable):
            raise TypeError(f"psfs must be a list with a PSF for each band, got {psfs!r}")
        each = [check_psf(psf) for psf in psfs]
        if not each or any(isinstance(psf, _PerBand) for psf in each):
            raise ValueError("psfs must hold one PSF for each band, and none of them made by per_band")
        self.psfs, self._is_constant = nn.ModuleList(each), all(psf._is_constant for psf in each)

    def for_bands(self, count: int) -> PSF:
        if count != len(self.psfs):
            raise ArgumentError("", "psf", f" is for {len(self.psfs)} bands, but the cube has {count}")
        return self

    def _factors(self, scale: int, phase: float) -> tuple[Tensor, ...]:
        bands = [cast(PSF, psf)._factors(scale, phase) for psf in self.psfs]
        if any(len(factors) == 1 for factors in bands):
            bands = [(outer(factors),) for factors in bands]
        return tuple(map(stacked, zip(*bands, strict=True)))

    def __repr__(self) -> str:
        return f"PSF.per_band(<{len(self.psfs)}>)"


def _checked(name: str, value: Numbers | None) -> tuple[Tensor, bool]:
    """A finite copy of the values, and whether it can stand for them from now on."""
    is_learned = isinstance(value, Tensor) and (value.requires_grad or value.is_meta or isinstance(value, nn.Parameter))
    return real_numbers(name, snapshot(value)).to(torch.float64, copy=True), not is_learned


def _distances(reach: float, phase: float, dtype: torch.dtype = torch.float64, device: torch.device = CPU) -> Tensor:
    """Of each fine pixel within `reach` of a point at this `phase`."""
    first, last = math.ceil(phase - reach), math.floor(phase + reach)
    return (torch.arange(first, last + 1, dtype=dtype, device=device) - phase).abs()
