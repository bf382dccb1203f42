"""Blind denoising of any cube with the shipped weights, and which values that fills in."""

import os
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from hsirestore._core.algebra import mix, principal_axes
from hsirestore._core.batches import Mask
from hsirestore._core.checks import ArgumentError, check_number
from hsirestore._core.devices import CPU, on_device
from hsirestore._core.layout import Shape, Zoom
from hsirestore._core.method import Pass, Window
from hsirestore._core.regions import Region
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene, blank
from hsirestore.cubes.source import Cube, SceneSource, Source
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.fitting import Fit, Fitted, NoiseFitter
from hsirestore.noise.lines import places_in
from hsirestore.noise.low_rank import BandNoise
from hsirestore.noise.model import NoiseModel
from hsirestore.noise.reading import Reading
from hsirestore.noise.repeats import Marked, in_long_runs
from hsirestore.restore._estimating import Estimator, fit_estimator
from hsirestore.restore._networks import NetworkMethod
from hsirestore.runner import Output, run

NoiseLike: TypeAlias = NoiseModel | Tensor | ArrayLike | None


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
    given, strength = _given_noise(noise, source), check_number("strength", strength, 0, 1)
    options = _Options(given, strength, stripes, impulses, dead_lines, clipping)
    method = _Denoising(options, model, source.shape, source.work_device(device))
    result: Cube = run(method, source, Output(out, dtype, overwrite), progress)
    return result


@recorded
def filled_mask(
    cube: Cube,
    *,
    noise: NoiseLike = None,
    impulses: bool = True,
    dead_lines: bool = True,
    mask: Mask = None,
    band_axis: int | None = None,
    progress: bool = True,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Cube:
    """True for each value that `denoise`, with the same arguments, takes for a defect and replaces by an estimate.

    The result is the same kind of cube, of booleans. A `Scene`, or the file at `out`, holds 1 and 0.

    >>> cube = torch.linspace(0, 1, 30)[:, None, None] + 0.01 * torch.randn(30, 40, 40)
    >>> cube[7, 20, 25] = 9
    >>> bool(filled_mask(cube)[7, 20, 25])
    True
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    options = _Options(_given_noise(noise, source), impulses=impulses, dead_lines=dead_lines)
    flags = _Flags(
        source.data, source.axes, source.nodata, source.bad_bands, source.mask, work=source.work, cube=source
    )
    output = Output(out, None if out is None else "uint8", overwrite, holds_values=False)
    result: Cube = run(_Flagging(options, None, source.shape, CPU), flags, output, progress)
    return result


def _given_noise(noise: NoiseLike, source: Source) -> Tensor | None:
    """As a `NoiseFitter` takes it."""
    bands = source.shape[1]
    if noise is None:
        return None
    if isinstance(noise, NoiseModel):
        if len(noise.sigma) != bands:
            raise ArgumentError("", "noise", f" is a model of {len(noise.sigma)} bands, but the cube has {bands}")
        own = noise.wavelengths
        centres = None if own is None else source.describe().wavelengths
        if own is not None and centres is not None and not np.allclose(centres, own, atol=5):
            warnings.warn("the noise model and the cube have different wavelengths", stacklevel=3)
        covariance = torch.from_numpy(np.nan_to_num(noise.covariance))
        if (correlation := BandNoise.of(covariance).correlation) is None:
            return covariance
        variances, axes = principal_axes(correlation)
        valid = axes * variances.clamp(min=0) @ axes.T  # one that was cut off at some lag, or rounded, may not be
        scale = (covariance.diagonal() / valid.diagonal()).sqrt()
        return valid * scale * scale[:, None]

    sigma = noise.numpy(force=True) if isinstance(noise, Tensor) else np.asarray(noise)
    if sigma.dtype.kind not in "fiu":
        raise TypeError(f"noise must be a NoiseModel, a σ, or one σ a band; got {noise!r}")
    if sigma.shape not in ((), (bands,)):
        raise ArgumentError("", "noise", f" must be one σ, or one for each of {bands} bands; got shape {sigma.shape}")
    if len(wrong := sigma[~(sigma >= 0) | np.isinf(sigma)]):
        raise ArgumentError("", "noise", f" must be finite and at least 0, got {wrong[0]}")
    return torch.from_numpy(np.full(bands, sigma, np.float64)).square()


class _Options(NamedTuple):
    noise: Tensor | None = None
    strength: float = 1.0
    stripes: bool = True
    impulses: bool = True
    dead_lines: bool = True
    clipping: bool = True

    def filled(self, x: Marked) -> Tensor:
        """The values that the wanted repairs replace."""
        filled = torch.zeros_like(x.values, dtype=torch.bool)
        stuck = x.lost.expand_as(filled) if x.stuck is None else x.stuck | x.lost
        if self.impulses != self.dead_lines:
            stuck = stuck & (in_long_runs(stuck) == self.dead_lines)
        if self.impulses:
            filled.view(len(filled), -1)[x.impulses] = True
        return filled | stuck if self.impulses or self.dead_lines else filled

    def staying(self, x: Marked) -> Tensor:
        """What broadcasts to the values: no-data, fill, saturation, and defects that are not to be repaired."""
        stays = ~(x.usable | x.lost)
        if x.unknown is not None:
            stays = stays | (x.unknown if x.stuck is None else x.unknown & ~x.stuck)
        return stays if self.impulses and self.dead_lines else stays | (_Options().filled(x) & ~self.filled(x))


class _Denoising(NetworkMethod, NoiseFitter):
    label = "denoising"
    margin = 16

    def __init__(self, options: _Options, model: ComponentDenoiser | None, shape: Shape, device: torch.device) -> None:
        super().__init__("component-denoiser", model, shape, device)
        self.options, self.given = options, options.noise

    def fit(self, shape: Shape) -> list[Pass]:
        return super().fit(shape) if self.options.strength else []

    def finish(self, fitted: Fitted) -> tuple[Reading, Estimator | None]:
        return fitted.reading, fit_estimator(fitted, cast(ComponentDenoiser, self.network).components)

    def apply(self, fit: Fit, window: Window, x: Tensor) -> Tensor:
        if not self.options.strength or not fit.parts:
            return window.owns.within(window.reads).of(x).clone()
        reads, owns = fit.grid.under(window.reads), fit.grid.under(window.owns)
        x = fit.grid.distinct(x.transpose(0, 1), window.reads)  # (bands, 1, h, w), as the steps take a sample
        result = own = owns.within(reads).of(x)
        for reading, estimator in fit.parts:
            scene, stays = self._restored(reading, on_device(estimator, self.device), x, reads, owns)
            result = reading.written(scene, stays, result)
        if self.options.strength < 1:
            result = torch.lerp(own, result, self.options.strength)
        return fit.grid.repeated(result, window.owns).transpose(0, 1)

    def _restored(
        self, reading: Reading, estimator: Estimator, x: Tensor, reads: Region, owns: Region
    ) -> tuple[Tensor, Tensor]:
        """The live bands of what the window owns, in standard units, and where the measured values are to stay."""
        inner, marked = owns.within(reads), reading.read(x, places_in(reads), self.device)
        values, usable, lost = marked.values[:, 0], marked.usable[0], marked.lost[0]
        scene = inner.of(estimator.estimate(cast(ComponentDenoiser, self.network), values, usable, lost))
        if self.options.clipping:
            estimator.unclip(scene)
        estimator.keep_sums(scene, inner.of(values), inner.of(usable))
        scene = scene[:, None] if self.options.stripes else reading.with_stripes(scene[:, None], places_in(owns))
        stays = inner.of(self.options.staying(marked))
        if not estimator.confidence:  # so that the change of units does not round what was left alone
            stays = stays | (scene == reading.units.standardise(inner.of(x)).to(self.device))
        return scene, stays


class _Flagging(_Denoising):
    """It fits the same defects and cuts an image alike, but estimates nothing."""

    label = "finding defects"
    keeps_bad_bands = False

    def finish(self, fitted: Fitted) -> tuple[Reading, None]:
        return fitted.reading, None

    def apply(self, fit: Fit, window: Window, x: Tensor) -> Tensor:
        x = fit.grid.distinct(x[0, :, None].cpu(), window.reads)
        flags, places = torch.zeros_like(x, dtype=torch.float32), places_in(fit.grid.under(window.reads))
        for reading, _ in fit.parts:
            flags[reading.units.live] += self.options.filled(reading.read(x, places, CPU))
            flags[reading.is_derived] += mix(reading.weights.abs(), flags) > 0.1  # other weights are rounding
        flags = fit.grid.repeated((flags > 0) & ~x.isnan(), window.reads)
        return window.owns.within(window.reads).of(flags).transpose(0, 1).float()


@dataclass(frozen=True)
class _Flags(Source):
    """Reads as `cube` does, but its results have no units and no no-data."""

    cube: Source = field(kw_only=True)

    @property
    def result_dtype(self) -> Any:
        return torch.uint8 if isinstance(self.data, Tensor) else np.dtype(np.uint8)

    @property
    def kept_nodata(self) -> None:
        return None

    def describe(self) -> Scene:
        scene = replace(self.cube.describe(), nodata=None, scale_factor=None, offset=None, reflectance_scale=None)
        return replace(scene, data=blank(self.shape[1:], np.dtype(np.uint8)))

    def wrap(self, values: Any, zoom: Zoom = (1, 1)) -> Any:
        if isinstance(self.cube, SceneSource):
            return replace(self.cube, scene=self.describe()).wrap(values, zoom)
        flags = self.cube.wrap(values != 0, zoom)
        return flags.drop_attrs(deep=False).drop_encoding() if self.cube.has_metadata else flags
