"""Blind denoising of any cube with the shipped weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.algebra import mix
from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_number
from hsirestore._core.devices import on_device
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore._core.regions import Region
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, Source
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.cleaning import Defects
from hsirestore.noise.fitting import Fit, Fitted, Given, noise_passes
from hsirestore.noise.lines import places_in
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


class _Part(NamedTuple):
    defects: Defects
    estimator: Estimator
    extremes: Tensor  # (2, all bands): each band's least and greatest value, in the cube's units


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

    def finish(self, fitted: Fitted) -> _Part:
        estimator = fit_estimator(fitted, cast(ComponentDenoiser, self.network).components)
        return _Part(fitted.noise.defects, estimator, torch.stack([fitted.survey.low, fitted.survey.high]))

    def apply(self, fit: Fit | None, window: Window, x: Tensor) -> Tensor:
        if fit is None or not fit.parts:
            return window.owns.within(window.reads).of(x).clone()
        reads, owns = fit.grid.under(window.reads), fit.grid.under(window.owns)
        x = fit.grid.distinct(x.transpose(0, 1), window.reads)  # (bands, 1, h, w), as the steps take a sample
        result = own = owns.within(reads).of(x)
        for part in fit.parts:
            result = _in_cube(part, *self._restored(part, x, reads, owns), result)
        if self.options.strength < 1:
            result = torch.lerp(own, result, self.options.strength)
        return fit.grid.repeated(result, window.owns).transpose(0, 1)

    def _restored(self, part: _Part, x: Tensor, reads: Region, owns: Region) -> tuple[Tensor, Tensor | None]:
        """The live bands of what the window owns, in standard units, and where the measured values are to stay."""
        repairs, inner, estimator = self.options.repairs, owns.within(reads), on_device(part.estimator, self.device)
        cleaned = part.defects.clean(x, places_in(reads), self.device)
        values, usable, lost = cleaned.values[:, 0], cleaned.marks.usable[0], lost_pixels(cleaned)
        scene = inner.of(estimator.estimate(cast(ComponentDenoiser, self.network), values, usable, lost[0]))
        if repairs.clipping:
            estimator.unclip(scene)
        scene = estimator.with_sums(scene, inner.of(values), inner.of(usable))[:, None]
        if not repairs.stripes:
            scene = part.defects.with_stripes(scene, places_in(owns))

        stays = staying_values(cleaned, lost, repairs)
        stays = None if stays is None else inner.of(stays)
        if not estimator.confidence:  # so that the change of units does not round what was left alone
            is_same = scene == part.defects.reading.units.standardise(inner.of(x)).to(self.device)
            stays = is_same if stays is None else is_same | stays
        return scene, stays


def _in_cube(part: _Part, scene: Tensor, stays: Tensor | None, x: Tensor) -> Tensor:
    """The live bands of `scene` among all of `x`, in its units, and with its own values wherever those stay.

    No estimate leaves the range that was measured in its band.
    """
    _, derived, units, _ = part.defects.reading
    (low, high), is_live = part.extremes[..., None, None, None].to(x.device), units.live.to(x.device)
    result = units.to_cube(scene, x.device).clamp_(low[is_live], high[is_live])
    own = x if units.live.all() else x[is_live]
    if stays is not None or own.sum().isnan():
        result = torch.where(own.isnan() if stays is None else stays.to(x.device) | own.isnan(), own, result)
    if units.live.all():
        return result
    whole, is_derived = x.index_put((is_live,), result), derived.bands.to(x.device)
    change = mix(derived.weights[:, units.live], (result - own).nan_to_num())
    followed = (x[is_derived] + change).clamp(low[is_derived], high[is_derived])
    return whole.index_put_((is_derived,), followed.where(change != 0, x[is_derived]))
