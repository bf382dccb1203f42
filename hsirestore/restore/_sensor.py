"""A PSF at one scale: reducing by it, and undoing it. Images here are `(channels, h, w)`."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.caching import cached
from hsirestore._core.regions import spans
from hsirestore._core.resample import enlarge, mirrored
from hsirestore._core.stencil import Stencil, outer
from hsirestore.degrade.psf import PSF

SCENE_SLOPE = 3  # the power of the frequency by which a typical scene fades
_WEAKEST = 0.05  # the response under which a frequency is only partly restored; an MTF of 0.3 stays above 0.08
_ALIASED = 0.7  # and the same as a share of what the sensor passes there, aliases included
_LOPSIDED = 0.4  # the weight of a PSF's asymmetry; chosen on turned and off-centre kernels
_RINGING = 12  # coarse pixels, within which the inverse of a usual PSF dies away
_CACHED = 2**19  # values that a CPU transforms at once


class Sensor:
    """If its stencil has weights for each band, so have its responses, and its images must have those bands."""

    def __init__(self, stencil: Stencil) -> None:
        self.stencil, self.scale = stencil, stencil.scale
        self.is_per_band = stencil.factors[0].ndim + len(stencil.factors) > 3
        # How many coarse pixels apart `reduced(enlarged(x))` can link two pixels.
        self.reach = 2 + math.ceil((max(stencil.size) - self.scale) / 2 / self.scale)

    @staticmethod
    def of(psf: PSF, scale: int) -> "Sensor":
        stencil = psf.stencil(scale, (scale - 1) / 2)
        return Sensor(replace(stencil, factors=tuple(factor.detach().cpu() for factor in stencil.factors)))

    def of_bands(self, bands: slice | Tensor) -> "Sensor":
        if not self.is_per_band:
            return self
        return Sensor(replace(self.stencil, factors=tuple(factor[bands] for factor in self.stencil.factors)))

    @cached_property
    def common(self) -> "Sensor":
        """With the mean blur of the bands, for whatever mixes them."""
        if not self.is_per_band:
            return self
        return Sensor(replace(self.stencil, factors=tuple(factor.mean(0) for factor in self.stencil.factors)))

    def as_common(self, coarse: Tensor) -> Tensor:
        """What the `common` sensor would have seen."""
        if not self.is_per_band:
            return coarse
        size = padded_size(coarse)
        response, parts = self.common.response(size), []
        for bands in spans(len(coarse), 8):  # so that few of their own responses are held
            own = self.of_bands(bands)
            parts.append(filtered(coarse[bands], 1 + (response - own.response(size)) * own.inverse(size)))
        return torch.cat(parts)

    def reduced(self, fine: Tensor) -> Tensor:
        _, height, width = fine.shape
        return self.stencil.filter((height, width), (height // self.scale, width // self.scale)).apply(fine[None])[0]

    def enlarged(self, coarse: Tensor) -> Tensor:
        return enlarge(coarse[None], self.scale)[0]

    def undone(self, coarse: Tensor) -> Tensor:
        """The image whose bicubic enlargement reduces to `coarse`. Iterated back-projection ends up there."""
        return filtered(coarse, self.inverse(padded_size(coarse)))

    def unseen(self, fine: Tensor) -> Tensor:
        """The part of `fine` that the sensor does not see, since it reduces to 0."""
        return fine - self.enlarged(self.undone(self.reduced(fine)))

    def as_bicubic(self, coarse: Tensor) -> Tensor:
        """What a bicubic reduction would have given, by Hussein, Tirer and Giryes's correction filter."""
        size = padded_size(coarse)
        return filtered(coarse, self.inverse(size) * Sensor.of(PSF.bicubic(), self.scale).response(size))

    def power(self, down: Tensor, across: Tensor, slope: float) -> tuple[Tensor, Tensor]:
        """On a grid of frequencies, in cycles a coarse pixel: the power of a scene with and without the blur.

        The scene fades as this power of the frequency. The nearest aliases are added in.
        """
        down, across = (torch.cat([frequency, frequency - frequency.sign()]) for frequency in (down, across))
        weights = outer(self.stencil.factors).to(torch.complex128)
        rows, columns = (
            (2j * math.pi * frequency[:, None].double() * torch.arange(side) / self.scale).exp()
            for frequency, side in zip((down, across), self.stencil.size, strict=True)
        )
        scene = down[:, None].hypot(across).clamp(min=1e-3) ** -slope
        blurred = scene * (rows @ weights @ columns.T).abs().square().float()
        first, second = (x.unflatten(-1, (2, -1)).unflatten(-3, (2, -1)).sum((-4, -2)) for x in (blurred, scene))
        return first, second

    def response(self, size: tuple[int, int]) -> Tensor:
        """Of `reduced(enlarged(x))`, at the frequencies of `rfft2`, as `(1 or bands, …)`."""
        point, near = torch.ones(1, 1, 1, dtype=torch.float32), slice(self.reach, -self.reach)
        fine = self.enlarged(F.pad(point, [2 * self.reach] * 4))
        echo = self.reduced(fine.expand(len(self.stencil.factors[0]) if self.is_per_band else 1, -1, -1))[:, near, near]
        whole = F.pad(echo, (0, -echo.shape[2] % size[1], 0, -echo.shape[1] % size[0]))
        wrapped = whole.unflatten(2, (-1, size[1])).unflatten(1, (-1, size[0])).sum((1, 3))
        spectrum: Tensor = torch.fft.rfft2(wrapped.roll((-self.reach, -self.reach), (1, 2)))
        return spectrum

    @lru_cache(maxsize=8)  # noqa: B019, since it holds on to only so many sensors
    def inverse(self, size: tuple[int, int]) -> Tensor:
        """Of the `response`, except where that is so weak that mostly noise or aliases would be amplified."""
        response, (blurred, scene) = self.response(size), self.power(*frequencies(size), SCENE_SLOPE)
        # A mirrored border shows the PSF mirrored too, and their difference must not be amplified either.
        flipped = response.flip(1).roll(1, 1)
        asymmetry = torch.maximum((response - flipped).abs(), (response - flipped.conj()).abs())
        least = (_ALIASED**2 * blurred / scene).clamp(min=_WEAKEST**2) + _LOPSIDED * asymmetry.square()
        return response.conj() / response.abs().square().maximum(least)


def frequencies(size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Those of `rfft2`, down and across."""
    return torch.fft.fftfreq(size[0], dtype=torch.float32), torch.fft.rfftfreq(size[1], dtype=torch.float32)


def padded_size(x: Tensor) -> tuple[int, int]:
    """With room for the ringing on each side, and quick for an FFT."""
    tall, wide = (math.ceil((size + 2 * _RINGING) / 16) * 16 for size in x.shape[1:])
    return tall, wide


def filtered(x: Tensor, response: Tensor) -> Tensor:
    """`x`, with mirrored borders, times a `response` at the frequencies of its `padded_size`, or a stack of them."""
    (channels, height, width), size = x.shape, padded_size(x)
    (pixels,), result = _padding(height, width, *size, x.device), x.new_empty(*response.shape[:-3], *x.shape)
    response = response.to(x.device).expand(*response.shape[:-3], channels, -1, -1)
    for run in spans(channels, max(1, _CACHED // len(pixels)) if x.is_cpu else channels):
        padded = x[run].flatten(1).gather(1, pixels.expand(run.stop - run.start, -1)).view(-1, *size)
        whole = torch.fft.irfft2(torch.fft.rfft2(padded) * response[..., run, :, :], size)
        result[..., run, :, :] = whole[..., _RINGING : _RINGING + height, _RINGING : _RINGING + width]
    return result


@cached
def _padding(height: int, width: int, tall: int, wide: int, device: torch.device) -> tuple[Tensor]:
    """Which pixel of an image each one of the padded image is."""
    rows, columns = (mirrored(torch.arange(new) - _RINGING, old) for new, old in ((tall, height), (wide, width)))
    return ((rows[:, None] * width + columns).flatten().to(device),)
