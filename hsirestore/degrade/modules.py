"""Module twins of the degradations, for `nn.Sequential` and data pipelines.

Each takes its function's arguments after the cube, checks them at once, and degrades in training and evaluation mode
alike.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from torch import Generator

from hsirestore._core.batches import Mask
from hsirestore.degrade import noise, resizing, sensors, spectral
from hsirestore.degrade._options import Bands, Level, Numbers, Per
from hsirestore.degrade.base import Degradation
from hsirestore.degrade.psf import PSF


class Downsample(Degradation, function=resizing.downsample):
    """`downsample` as a module."""

    scale: int
    _: KW_ONLY
    psf: PSF | None = None
    offset: int | None = None
    mask: Mask = None
    band_axis: int | None = None


class RandomDownsample(Degradation, function=resizing.random_downsample):
    """`random_downsample` as a module."""

    scale: int
    mtf: float | tuple[float, float] = (0.15, 0.45)
    _: KW_ONLY
    isotropic: bool = True
    offset: int | None = None
    mask: Mask = None
    generator: Generator | None = None
    band_axis: int | None = None


class SpectralResponse(Degradation, function=spectral.spectral_response):
    """`spectral_response` as a module."""

    matrix: Numbers | None = None
    _: KW_ONLY
    centres: Numbers | None = None
    fwhm: Numbers | None = None
    wavelengths: Numbers | None = None
    mask: Mask = None
    band_axis: int | None = None


class BicubicDownsample(Degradation, function=resizing.bicubic_downsample):
    """`bicubic_downsample` as a module."""

    scale: float
    _: KW_ONLY
    band_axis: int | None = None


class BicubicUpsample(Degradation, function=resizing.bicubic_upsample):
    """`bicubic_upsample` as a module."""

    scale: float
    _: KW_ONLY
    band_axis: int | None = None


class Resize(Degradation, function=resizing.resize):
    """`resize` as a module."""

    size: Sequence[int]
    _: KW_ONLY
    band_axis: int | None = None


class GaussianNoise(Degradation, function=noise.gaussian_noise):
    """`gaussian_noise` as a module."""

    sigma: Level
    _: KW_ONLY
    per: Per = "band"
    generator: Generator | None = None
    band_axis: int | None = None


class ImpulseNoise(Degradation, function=noise.impulse_noise):
    """`impulse_noise` as a module."""

    density: float = 0.2
    _: KW_ONLY
    bands: Bands = None
    data_range: float | None = None
    generator: Generator | None = None
    band_axis: int | None = None


class DeadlineNoise(Degradation, function=noise.deadline_noise):
    """`deadline_noise` as a module."""

    _: KW_ONLY
    bands: Bands = None
    lines: int | tuple[int, int] = (3, 10)
    width: int | tuple[int, int] = (1, 3)
    generator: Generator | None = None
    band_axis: int | None = None


class StripeNoise(Degradation, function=noise.stripe_noise):
    """`stripe_noise` as a module."""

    amplitude: float = 0.25
    _: KW_ONLY
    bands: Bands = None
    fraction: float | tuple[float, float] = (0.05, 0.15)
    data_range: float | None = None
    generator: Generator | None = None
    band_axis: int | None = None


class PoissonNoise(Degradation, function=noise.poisson_noise):
    """`poisson_noise` as a module."""

    peak: float = 100.0
    _: KW_ONLY
    data_range: float | None = None
    generator: Generator | None = None
    band_axis: int | None = None


class NoiseCase(Degradation, function=noise.noise_case):
    """`noise_case` as a module."""

    case: int
    _: KW_ONLY
    data_range: float | None = None
    generator: Generator | None = None
    band_axis: int | None = None


class NoisePreset(Degradation, function=noise.noise_preset):
    """`noise_preset` as a module."""

    name: str
    _: KW_ONLY
    data_range: float | None = None
    generator: Generator | None = None
    band_axis: int | None = None


class ClippedNoise(Degradation, function=sensors.clipped_noise):
    """`clipped_noise` as a module."""

    sigma: Level
    _: KW_ONLY
    per: Per = "band"
    floor: float = 0.0
    generator: Generator | None = None
    band_axis: int | None = None


class CorrelatedNoise(Degradation, function=sensors.correlated_noise):
    """`correlated_noise` as a module."""

    sigma: Level
    _: KW_ONLY
    per: Per = "band"
    band_blur: float = 1.0
    pixel_blur: float = 0.0
    generator: Generator | None = None
    band_axis: int | None = None


class DeadColumnNoise(Degradation, function=sensors.dead_column_noise):
    """`dead_column_noise` as a module."""

    columns: int = 4
    _: KW_ONLY
    generator: Generator | None = None
    band_axis: int | None = None


class GainStripeNoise(Degradation, function=sensors.gain_stripe_noise):
    """`gain_stripe_noise` as a module."""

    sigma: Level = 0.1
    _: KW_ONLY
    per: Per = "band"
    generator: Generator | None = None
    band_axis: int | None = None


class OffsetStripeNoise(Degradation, function=sensors.offset_stripe_noise):
    """`offset_stripe_noise` as a module."""

    sigma: Level
    _: KW_ONLY
    per: Per = "band"
    band_blur: float = 0.0
    angle: float = 0.0
    generator: Generator | None = None
    band_axis: int | None = None


class ResampledNoise(Degradation, function=sensors.resampled_noise):
    """`resampled_noise` as a module."""

    sigma: Level
    _: KW_ONLY
    per: Per = "band"
    angle: float = 12.0
    generator: Generator | None = None
    band_axis: int | None = None


class DropPixels(Degradation, function=sensors.drop_pixels):
    """`drop_pixels` as a module."""

    fraction: float
    _: KW_ONLY
    per: Per = "image"
    generator: Generator | None = None
    band_axis: int | None = None


class DropBands(Degradation, function=sensors.drop_bands):
    """`drop_bands` as a module."""

    bands: Bands
    _: KW_ONLY
    generator: Generator | None = None
    band_axis: int | None = None
