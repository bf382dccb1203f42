"""Module twins of the degradations, for `nn.Sequential` and data pipelines.

Each takes its function's arguments after the cube, checks them at once, and degrades in training and evaluation mode
alike.

>>> from torch import nn
>>> pipeline = nn.Sequential(BicubicDownsample(4), GaussianNoise(sigma=(0.01, 0.05)))
>>> pipeline(torch.rand(31, 64, 64)).shape
torch.Size([31, 16, 16])
"""

from collections.abc import Sequence

from numpy.typing import ArrayLike
from torch import Generator, Tensor

from hsirestore._core.batches import Mask
from hsirestore.degrade import dropping, noise, presets, resizing, sensors, spectral
from hsirestore.degrade._levels import Level, Per
from hsirestore.degrade._random import Bands
from hsirestore.degrade.base import Degradation, RandomDegradation
from hsirestore.degrade.psf import PSF


class Downsample(Degradation):
    """`downsample` as a module."""

    function = resizing.downsample

    def __init__(
        self,
        scale: int,
        *,
        psf: PSF | None = None,
        offset: int | None = None,
        mask: Mask = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(scale=scale, psf=psf, offset=offset, mask=mask, band_axis=band_axis)


class RandomDownsample(RandomDegradation):
    """`random_downsample` as a module."""

    function = resizing.random_downsample

    def __init__(
        self,
        scale: int,
        mtf: float | tuple[float, float] = (0.15, 0.45),
        *,
        isotropic: bool = True,
        offset: int | None = None,
        mask: Mask = None,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(
            scale=scale,
            mtf=mtf,
            isotropic=isotropic,
            offset=offset,
            mask=mask,
            generator=generator,
            band_axis=band_axis,
        )


class SpectralResponse(Degradation):
    """`spectral_response` as a module."""

    function = spectral.spectral_response

    def __init__(
        self,
        matrix: Tensor | ArrayLike | None = None,
        *,
        centres: Tensor | ArrayLike | None = None,
        fwhm: Tensor | ArrayLike | None = None,
        wavelengths: Tensor | ArrayLike | None = None,
        mask: Mask = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(
            matrix=matrix, centres=centres, fwhm=fwhm, wavelengths=wavelengths, mask=mask, band_axis=band_axis
        )


class BicubicDownsample(Degradation):
    """`bicubic_downsample` as a module."""

    function = resizing.bicubic_downsample

    def __init__(self, scale: float, *, band_axis: int | None = None) -> None:
        super().__init__(scale=scale, band_axis=band_axis)


class BicubicUpsample(Degradation):
    """`bicubic_upsample` as a module."""

    function = resizing.bicubic_upsample

    def __init__(self, scale: float, *, band_axis: int | None = None) -> None:
        super().__init__(scale=scale, band_axis=band_axis)


class Resize(Degradation):
    """`resize` as a module."""

    function = resizing.resize

    def __init__(self, size: Sequence[int], *, band_axis: int | None = None) -> None:
        super().__init__(size=size, band_axis=band_axis)


class GaussianNoise(RandomDegradation):
    """`gaussian_noise` as a module."""

    function = noise.gaussian_noise

    def __init__(
        self, sigma: Level, *, per: Per = "band", generator: Generator | None = None, band_axis: int | None = None
    ) -> None:
        super().__init__(sigma=sigma, per=per, generator=generator, band_axis=band_axis)


class ImpulseNoise(RandomDegradation):
    """`impulse_noise` as a module."""

    function = noise.impulse_noise

    def __init__(
        self,
        density: float = 0.2,
        *,
        bands: Bands = None,
        data_range: float | None = None,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(density=density, bands=bands, data_range=data_range, generator=generator, band_axis=band_axis)


class DeadlineNoise(RandomDegradation):
    """`deadline_noise` as a module."""

    function = noise.deadline_noise

    def __init__(
        self,
        *,
        bands: Bands = None,
        lines: int | tuple[int, int] = (3, 10),
        width: int | tuple[int, int] = (1, 3),
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(bands=bands, lines=lines, width=width, generator=generator, band_axis=band_axis)


class StripeNoise(RandomDegradation):
    """`stripe_noise` as a module."""

    function = noise.stripe_noise

    def __init__(
        self,
        amplitude: float = 0.25,
        *,
        bands: Bands = None,
        fraction: float | tuple[float, float] = (0.05, 0.15),
        data_range: float | None = None,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(
            amplitude=amplitude,
            bands=bands,
            fraction=fraction,
            data_range=data_range,
            generator=generator,
            band_axis=band_axis,
        )


class PoissonNoise(RandomDegradation):
    """`poisson_noise` as a module."""

    function = noise.poisson_noise

    def __init__(
        self,
        peak: float = 100.0,
        *,
        data_range: float | None = None,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(peak=peak, data_range=data_range, generator=generator, band_axis=band_axis)


class NoiseCase(RandomDegradation):
    """`noise_case` as a module."""

    function = noise.noise_case

    def __init__(
        self,
        case: int,
        *,
        data_range: float | None = None,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(case=case, data_range=data_range, generator=generator, band_axis=band_axis)


class NoisePreset(RandomDegradation):
    """`noise_preset` as a module."""

    function = presets.noise_preset

    def __init__(
        self,
        name: str,
        *,
        data_range: float | None = None,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(name=name, data_range=data_range, generator=generator, band_axis=band_axis)


class ClippedNoise(RandomDegradation):
    """`clipped_noise` as a module."""

    function = sensors.clipped_noise

    def __init__(
        self,
        sigma: Level,
        *,
        per: Per = "band",
        floor: float = 0.0,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(sigma=sigma, per=per, floor=floor, generator=generator, band_axis=band_axis)


class CorrelatedNoise(RandomDegradation):
    """`correlated_noise` as a module."""

    function = sensors.correlated_noise

    def __init__(
        self,
        sigma: Level,
        *,
        per: Per = "band",
        band_blur: float = 1.0,
        pixel_blur: float = 0.0,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(
            sigma=sigma, per=per, band_blur=band_blur, pixel_blur=pixel_blur, generator=generator, band_axis=band_axis
        )


class DeadColumnNoise(RandomDegradation):
    """`dead_column_noise` as a module."""

    function = sensors.dead_column_noise

    def __init__(self, columns: int = 4, *, generator: Generator | None = None, band_axis: int | None = None) -> None:
        super().__init__(columns=columns, generator=generator, band_axis=band_axis)


class GainStripeNoise(RandomDegradation):
    """`gain_stripe_noise` as a module."""

    function = sensors.gain_stripe_noise

    def __init__(
        self, sigma: Level = 0.1, *, per: Per = "band", generator: Generator | None = None, band_axis: int | None = None
    ) -> None:
        super().__init__(sigma=sigma, per=per, generator=generator, band_axis=band_axis)


class OffsetStripeNoise(RandomDegradation):
    """`offset_stripe_noise` as a module."""

    function = sensors.offset_stripe_noise

    def __init__(
        self,
        sigma: Level,
        *,
        per: Per = "band",
        band_blur: float = 0.0,
        angle: float = 0.0,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(
            sigma=sigma, per=per, band_blur=band_blur, angle=angle, generator=generator, band_axis=band_axis
        )


class ResampledNoise(RandomDegradation):
    """`resampled_noise` as a module."""

    function = sensors.resampled_noise

    def __init__(
        self,
        sigma: Level,
        *,
        per: Per = "band",
        angle: float = 12.0,
        generator: Generator | None = None,
        band_axis: int | None = None,
    ) -> None:
        super().__init__(sigma=sigma, per=per, angle=angle, generator=generator, band_axis=band_axis)


class DropPixels(RandomDegradation):
    """`drop_pixels` as a module."""

    function = dropping.drop_pixels

    def __init__(
        self, fraction: float, *, per: Per = "image", generator: Generator | None = None, band_axis: int | None = None
    ) -> None:
        super().__init__(fraction=fraction, per=per, generator=generator, band_axis=band_axis)


class DropBands(RandomDegradation):
    """`drop_bands` as a module."""

    function = dropping.drop_bands

    def __init__(self, bands: Bands, *, generator: Generator | None = None, band_axis: int | None = None) -> None:
        super().__init__(bands=bands, generator=generator, band_axis=band_axis)
