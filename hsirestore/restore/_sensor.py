"""A PSF at one scale: reducing by it, and undoing it as far as the noise allows. Images are `(channels, h, w)`."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import cosine_transform, detail, mix, noise_edge, principal_axes, second_moments
from hsirestore._core.caching import cached
from hsirestore._core.regions import spans
from hsirestore._core.resample import enlarge, mirrored
from hsirestore._core.stencil import Stencil, outer
from hsirestore.degrade.psf import PSF
from hsirestore.noise.low_rank import LEAST_NOISE, MANY_BANDS, fit_band_noise
from hsirestore.noise.survey import PATCH

_SCENE_SLOPE = 3  # the power of the frequency by which a typical scene fades
_WEAKEST = 0.05  # the response under which a frequency is only partly restored; an MTF of 0.3 stays above 0.08
_ALIASED = 0.7  # and the same as a share of what the sensor passes there, aliases included
_LOPSIDED = 0.4  # the weight of a PSF's asymmetry; chosen on turned and off-centre kernels
_RINGING = 12  # coarse pixels, within which the inverse of a usual PSF dies away
_CACHED = 2**19  # values that a CPU transforms at once
_MIDDLE, _FINEST = 5, 10  # the sum of a cosine's two wave numbers, which run from 0 to 7, from which it counts as such
_SMOOTHING, _USUAL = 1 / 3, 2  # the share of its detail that the noise loses, up to so many σ
_TELLING = 3  # the ratio of middle to finest detail, from which blurred noise can be told from noise that is not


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
        size = _padded_size(coarse)
        response, parts = self.common.response(size), []
        for bands in spans(len(coarse), 8):  # so that few of their own responses are held
            own = self.of_bands(bands)
            parts.append(_filtered(coarse[bands], 1 + (response - own.response(size)) * own.inverse(size)))
        return torch.cat(parts)

    def reduced(self, fine: Tensor) -> Tensor:
        _, height, width = fine.shape
        return self.stencil.filter((height, width), (height // self.scale, width // self.scale)).apply(fine[None])[0]

    def enlarged(self, coarse: Tensor) -> Tensor:
        return enlarge(coarse[None], self.scale)[0]

    def undone(self, coarse: Tensor) -> Tensor:
        """The image whose bicubic enlargement reduces to `coarse`. Iterated back-projection ends up there."""
        return _filtered(coarse, self.inverse(_padded_size(coarse)))

    def unseen(self, fine: Tensor) -> Tensor:
        """The part of `fine` that the sensor does not see, since it reduces to 0."""
        return fine - self.enlarged(self.undone(self.reduced(fine)))

    def as_bicubic(self, coarse: Tensor) -> Tensor:
        """What a bicubic reduction would have given, by Hussein, Tirer and Giryes's correction filter."""
        size = _padded_size(coarse)
        return _filtered(coarse, self.inverse(size) * Sensor.of(PSF.bicubic(), self.scale).response(size))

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
        response, (blurred, scene) = self.response(size), self.power(*_frequencies(size), _SCENE_SLOPE)
        # A mirrored border shows the PSF mirrored too, and their difference must not be amplified either.
        flipped = response.flip(1).roll(1, 1)
        asymmetry = torch.maximum((response - flipped).abs(), (response - flipped.conj()).abs())
        least = (_ALIASED**2 * blurred / scene).clamp(min=_WEAKEST**2) + _LOPSIDED * asymmetry.square()
        return response.conj() / response.abs().square().maximum(least)


def _frequencies(size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Those of `rfft2`, down and across."""
    return torch.fft.fftfreq(size[0], dtype=torch.float32), torch.fft.rfftfreq(size[1], dtype=torch.float32)


def _padded_size(x: Tensor) -> tuple[int, int]:
    """With room for the ringing on each side, and quick for an FFT."""
    tall, wide = (math.ceil((size + 2 * _RINGING) / 16) * 16 for size in x.shape[1:])
    return tall, wide


def _filtered(x: Tensor, response: Tensor) -> Tensor:
    """`x`, with mirrored borders, times a `response` at the frequencies of its `_padded_size`, or a stack of them."""
    (channels, height, width), size = x.shape, _padded_size(x)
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


class Signal(NamedTuple):
    """The part of a cube that is safe to sharpen: a Wiener filter over principal components and frequencies."""

    sigma: Tensor  # (bands,): of the noise
    analyse: Tensor  # (components, bands): to the components that rise above the noise, which is 1 in each
    compose: Tensor  # (bands, components): and back
    share: Tensor  # (components, PATCH, PATCH): how much of each cosine is scene

    def split(self, x: Tensor, sensor: Sensor) -> tuple[Tensor, Tensor]:
        """The scene in `(bands, h, w)`, which is to be sharpened, and the noise that is only to be enlarged.

        This is no denoiser: the noise is all that the sharpened scene leaves of the cube, smoothed about as much as by
        bilinear enlargement. That keeps local sums, and takes only a noise's worth from a rare spectrum among it.
        """
        down, across = (_between_cosines(side.abs()).to(x.device) for side in _frequencies(_padded_size(x)))
        share = down @ self.share @ across.T
        covered = (share * sensor.inverse(_padded_size(x)).abs().to(x.device)).clamp(max=1)
        scene, rest = _filtered(mix(self.analyse, x), torch.stack([share, covered]))
        noise, limit = mix(-self.compose, rest).add_(x), _USUAL * self.sigma.view(-1, 1, 1)
        return mix(self.compose, scene), noise.sub_(detail(noise.clamp(-limit, limit)), alpha=_SMOOTHING)


def fit_signal(patches: Tensor, sensor: Sensor) -> Signal | None:
    """From a `(bands, patches, PATCH, PATCH)` sample without gaps. `None` if it shows no noise.

    Noise that was added after the blur is as strong in the finest detail as anywhere, and the blurred scene is far
    weaker there. So the noise is what the other bands leave unexplained of a band's finest detail, less what its
    coarser detail leads one to expect of the scene.
    """
    waves, order = cosine_transform(patches), torch.arange(PATCH)[:, None] + torch.arange(PATCH)
    zones = order >= _FINEST, (order >= _MIDDLE) & (order < _FINEST)
    samples = [waves[..., zone].flatten(1) for zone in zones]
    finest, middle = (fit_band_noise(x, x.shape[1]).sigma.square() for x in samples)
    # For a scene of power s, finest = noise + s and middle = noise + fading · s. Only a significant s is believed.
    chance = 2 * math.sqrt(sum(2 / x.shape[1] for x in samples))
    scene = (middle - (1 + chance) * finest).clamp(min=0) / (_fading(sensor, *zones, len(waves)) - 1)
    sigma = (finest - scene).clamp(min=LEAST_NOISE**2).sqrt()
    if not (sigma > 2 * LEAST_NOISE).any():
        return None

    varying = waves[..., order > 0].flatten(1)
    variances, axes = principal_axes(second_moments(varying) / sigma / sigma[:, None])
    axes = axes[:, : max(1, int((variances > noise_edge(*varying.shape)).sum()))]
    analyse = (axes.T / sigma).float()
    power = mix(analyse, waves).square().mean(1)
    # Each cosine is averaged with those around it, on a log scale since the power falls steeply.
    power = F.avg_pool2d(F.pad(power.clamp(min=1e-9).log(), [1] * 4, "replicate"), 3, 1).exp()
    return Signal(sigma.float(), analyse, mix(sigma, axes).float(), (1 - 1 / power).clamp(min=0))


def _fading(sensor: Sensor, finest: Tensor, middle: Tensor, bands: int) -> float:
    """The ratio of middle to finest detail in what is unique to a band of the scene, aliases included.

    With many bands that is a fine grain, as even over the frequencies as noise until the sensor blurs it.
    """
    frequency = (torch.arange(PATCH) + 0.5) / (2 * PATCH)

    def ratio(slope: int) -> float:
        folded = sensor.power(frequency, frequency, slope)[0]
        return max(float(folded[middle].mean() / folded[finest].mean()), 1.1)  # its excess over 1 is a divisor

    return ratio(0) if bands >= MANY_BANDS and ratio(0) > _TELLING else ratio(_SCENE_SLOPE)


def _between_cosines(frequency: Tensor) -> Tensor:
    """`(frequencies, PATCH)`: the weights that interpolate linearly among the cosines."""
    place = (2 * PATCH * frequency).clamp(max=PATCH - 1)
    return (1 - (place[:, None] - torch.arange(PATCH)).abs()).clamp(min=0)
