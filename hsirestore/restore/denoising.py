"""Blind denoising of any cube with the shipped weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_number
from hsirestore._core.devices import on_device
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, Source
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.cleaning import Noise
from hsirestore.noise.fitting import Fitted, Given, noise_passes, places
from hsirestore.restore._estimating import Estimator, fit_estimator
from hsirestore.restore._given_noise import NoiseLike, given_noise
from hsirestore.restore._networks import NetworkMethod
from hsirestore.restore._repairs import Repairs, lost_pixels, staying_values
from hsirestore.restore.filled import MARGIN
from hsirestore.runner import Output, run


@recorded
def denoise(
    cube: Cube,
    *,
    noise: NoiseLike = None,
    strength: float = 1.0,
    stripes: bool = True,
    impulses: bool = True,
    dead_lines: bool = True,
    clipping: bool = True,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    model: ComponentDenoiser | None = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Cube:
    """Remove noise, stripes, impulses and dead lines, for any band count, size and units.

    It needs to be told nothing. It measures the noise, repairs the values that are not measurements, denoises the
    principal components with a small network, and gives back what was too large to be noise. Constant and bad bands,
    fill and saturated values pass through, and the same input gives the same output.

    Args:
        cube: Any kind of cube, which comes back as the same kind. Each image of a batch is treated alone.
        noise: A `NoiseModel`, a σ, or one σ a band, in the cube's units. By default it is estimated. A band whose σ is
            0 passes through.
        strength: From 0, which gives the input back, to 1. It scales every change.
        stripes: Remove stripes, at any angle.
        impulses: Fill in impulses, and scattered stuck values. `filled_mask` says which values were filled.
        dead_lines: Fill in dead rows and columns.
        clipping: Remove the bias of noise that was clipped at a floor.
        mask: True where valid, per pixel or per value. No-data, NaN included, comes back as NaN.
        band_axis: Where an array has its bands.
        device: Where to work; by default, where the cube is. The result is on the cube's device.
        progress: Show a bar if the work takes long.
        model: A float32 network on `device`, to use in place of the shipped one.
        out: What to fill tile by tile and return: a float array such as a memory map, a scene from `io.create`, or
            the path of a file.
        dtype: The type of that file, if not floats.
        overwrite: Replace that file if it is there.

    Examples:
        >>> clean = torch.linspace(0, 1, 40) * torch.linspace(0.2, 0.8, 50)[:, None, None].expand(50, 40, 1)
        >>> restored = denoise(clean + 0.1 * torch.randn(50, 40, 40))
        >>> bool((restored - clean).std() < 0.02)
        True
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    if model is not None and not isinstance(model, ComponentDenoiser):
        raise TypeError(f"model must be a ComponentDenoiser, got {type(model).__name__}; run others with tiled()")
    options = _Options(
        given_noise(noise, source),
        check_number("strength", strength, 0, 1),
        Repairs(stripes, impulses, dead_lines, clipping),
    )
    result: Cube = run(_Denoising(options, model, source, device), source, Output(out, dtype, overwrite), progress)
    return result


class _Options(NamedTuple):
    noise: Given | None
    strength: float
    repairs: Repairs


class _Fit(NamedTuple):
    noise: Noise
    estimator: Estimator
    extremes: Tensor  # (2, bands, 1, 1, 1): each live band's least and greatest value, in the cube's units


class _Denoising(NetworkMethod):
    label = "denoising"
    margin = MARGIN

    def __init__(
        self, options: _Options, model: ComponentDenoiser | None, source: Source, device: torch.device | str | None
    ) -> None:
        super().__init__("component-denoiser", model, source.shape, source.work_device(device))
        self.options = options

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return noise_passes(shape, self.device, self.finish, self.options.noise) if self.options.strength else []

    def finish(self, fitted: Fitted) -> _Fit | None:
        survey, noise, sample = fitted
        if noise is None or sample is None:
            return None
        estimator = fit_estimator(survey, noise, sample, cast(ComponentDenoiser, self.network).components)
        extremes = torch.stack([survey.low, survey.high])[:, noise.defects.reading.units.live, None, None, None]
        return _Fit(noise, estimator, extremes)

    def apply(self, fit: _Fit | None, window: Window, x: Tensor) -> Tensor:
        x, inner = x.transpose(0, 1), window.owns.within(window.reads)  # (bands, 1, h, w), as the steps take a sample
        if fit is None:
            return inner.of(x).transpose(0, 1).clone()
        defects, repairs = fit.noise.defects, self.options.repairs
        cleaned = defects.clean(x.contiguous(), *places(window.reads), self.device)
        lost = lost_pixels(cleaned)

        estimator = on_device(fit.estimator, self.device)
        scene = estimator.estimate(
            cast(ComponentDenoiser, self.network), cleaned.values[:, 0], cleaned.marks.usable[0], lost[0]
        )
        scene = estimator.within_range(inner.of(scene), repairs.clipping)
        scene = estimator.with_sums(scene, inner.of(cleaned.values[:, 0]), inner.of(cleaned.marks.usable[0]))[:, None]
        if not repairs.stripes:
            scene = scene + inner.of(cleaned.measured - cleaned.destriped).nan_to_num()

        stays = staying_values(cleaned, lost, repairs)
        stays = None if stays is None else inner.of(stays)
        if not estimator.confidence:  # so that the change of units does not round what was left alone
            stays = (scene == inner.of(cleaned.measured)) | (False if stays is None else stays)
        result = _in_cube(fit, scene, inner.of(x), stays)
        if self.options.strength < 1:
            result = torch.lerp(inner.of(x), result, self.options.strength)
        return result.transpose(0, 1)


def _in_cube(fit: _Fit, scene: Tensor, x: Tensor, stays: Tensor | None) -> Tensor:
    """The live bands of `scene` among all of `x`, in its units, and with its own values wherever those stay."""
    reading, (low, high) = fit.noise.defects.reading, fit.extremes.to(x.device)
    result = reading.units.to_cube(scene, x.device).clamp_(low, high)  # or rounding would turn a 0 into −1e-9
    is_live = reading.units.live.to(x.device)
    if stays is not None or x.sum().isnan():
        own = x[is_live]
        result = torch.where(own.isnan() if stays is None else own.isnan() | stays.to(x.device), own, result)
    if reading.units.live.all():
        return result
    whole, twins = x.index_put((is_live,), result), reading.twins.to(x.device)
    return torch.where(x == x[twins], whole[twins], whole)
