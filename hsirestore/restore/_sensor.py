"""A PSF at one scale: reducing by it, and undoing it. Images here are `(channels, h, w)`."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.resample import enlarge, mirrored, summed
from hsirestore.degrade.psf import PSF, Stencil

SCENE_SLOPE = 3  # the power of the frequency by which a typical scene fades
_WEAKEST = 0.05  # the response under which a frequency is only partly restored; an MTF of 0.3 stays above 0.08
_ALIASED = 0.7  # and the same as a share of what the sensor passes there, aliases included
_LOPSIDED = 0.4  # the weight of a PSF's asymmetry; chosen on turned and off-centre kernels
_RINGING = 12  # coarse pixels, within which the inverse of a usual PSF dies away


class Sensor:
    def __init__(self, psf: PSF, scale: int) -> None:
        self.scale, terms = scale, psf.terms(scale, (scale - 1) / 2)
        self.terms = [[Stencil(first, weight.detach()) for first, weight in term] for term in terms]
        # How many coarse pixels apart `reduced(enlarged(x))` can link two pixels.
        self.reach = 2 + math.ceil(max(-stencil.first for term in terms for stencil in term) / scale)

    def reduced(self, fine: Tensor) -> Tensor:
        sizes = [(self.scale, size, size // self.scale) for size in fine.shape[1:]]
        terms = [(rows.taps(*sizes[0]), columns.taps(*sizes[1])) for rows, columns in self.terms]
        return summed(fine[None], terms)[0]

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
        return filtered(coarse, self.inverse(size) * Sensor(PSF.bicubic(), self.scale).response(size))

    def power(self, down: Tensor, across: Tensor, slope: float) -> tuple[Tensor, Tensor]:
        """On a grid of frequencies, in cycles a coarse pixel: the power of a scene with and without the blur.

        The scene fades as this power of the frequency. The nearest aliases are added in.
        """
        down, across = (torch.cat([frequency, frequency - frequency.sign()]) for frequency in (down, across))

        def along(axis: int, frequency: Tensor) -> Tensor:
            def response(first: int, weight: Tensor) -> Tensor:
                place = (first + torch.arange(len(weight))) / self.scale
                return (weight * (2j * math.pi * frequency[:, None] * place).exp()).sum(1)

            return torch.stack([response(*term[axis]) for term in self.terms])

        scene = down[:, None].hypot(across).clamp(min=1e-3) ** -slope
        blurred = scene * (along(0, down).T @ along(1, across)).abs().square().float()
        first, second = (power.view(2, len(down) // 2, 2, -1).sum((0, 2)) for power in (blurred, scene))
        return first, second

    def response(self, size: tuple[int, int]) -> Tensor:
        """Of `reduced(enlarged(x))`, at the frequencies of `rfft2`."""
        point, near = (
            F.pad(torch.ones(1, 1, 1, dtype=torch.float32), [2 * self.reach] * 4),
            slice(self.reach, -self.reach),
        )
        echo = self.reduced(self.enlarged(point))[0, near, near]
        whole = F.pad(echo, (0, -len(echo) % size[1], 0, -len(echo) % size[0]))
        wrapped = whole.view(-1, size[0], whole.shape[1] // size[1], size[1]).sum((0, 2))
        spectrum: Tensor = torch.fft.rfft2(wrapped.roll((-self.reach, -self.reach), (0, 1)))
        return spectrum

    def inverse(self, size: tuple[int, int]) -> Tensor:
        """Of the `response`, except where that is so weak that mostly noise or aliases would be amplified."""
        return _inverse(self, size)


@lru_cache(maxsize=8)
def _inverse(sensor: Sensor, size: tuple[int, int]) -> Tensor:
    response = sensor.response(size)
    blurred, scene = sensor.power(*frequencies(size), SCENE_SLOPE)
    # A mirrored border shows the PSF mirrored too, and their difference must not be amplified either.
    flipped = response.flip(0).roll(1, 0)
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
    """`x`, with mirrored borders, times a `response` at the frequencies of its `padded_size`."""
    (height, width), size = x.shape[1:], padded_size(x)
    rows, columns = (
        mirrored(torch.arange(new, device=x.device) - _RINGING, old) for new, old in zip(size, x.shape[1:], strict=True)
    )
    padded = x.gather(2, columns.expand(len(x), height, -1)).index_select(1, rows)
    result: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded).mul_(response.to(x.device)), size)
    return result[:, _RINGING : _RINGING + height, _RINGING : _RINGING + width]
