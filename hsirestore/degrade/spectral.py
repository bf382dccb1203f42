"""What a sensor with fewer, wider bands would see."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hsirestore._core.devices import moved
from hsirestore._core.layout import Shape
from hsirestore._core.method import Method, Window
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.masks import Mask
from hsirestore.cubes.scene import Scene, blank
from hsirestore.cubes.source import Cube
from hsirestore.cubes.units import physical_units
from hsirestore.degrade._numbers import real_numbers
from hsirestore.runner import Output, run
from hsirestore.runner.steps import without_bad_bands

_WIDEST_STEP = 2  # times the usual one between wavelengths; a wider step is a gap, which no band stands for


@recorded
def spectral_response(
    cube: Cube,
    matrix: Tensor | ArrayLike | None = None,
    *,
    centres: Tensor | ArrayLike | None = None,
    fwhm: Tensor | ArrayLike | None = None,
    wavelengths: Tensor | ArrayLike | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
) -> Cube:
    """Mix the bands by a `matrix`, or average them under Gaussians with these `centres` and widths.

    Gradients flow to the cube and to each of those. No-data and bad bands enter nothing: a new band is scaled up for
    the weight that they take from it, and is NaN if that is half or more, or if it has negative weights.

    Args:
        cube: Any kind of cube. If its bands have different scales or offsets, the result is in physical units.
        matrix: `(new bands, bands)`, used as it is.
        centres: Of the new bands, in nanometres.
        fwhm: Their full widths at half maximum: one for all, or one each.
        wavelengths: Of the cube's bands, if it does not state them.
        mask: True where valid, per pixel or per value.
        band_axis: Where an array has its bands.

    Examples:
        >>> cube = torch.linspace(400, 700, 31)[:, None, None]
        >>> spectral_response(cube, centres=[500, 600], fwhm=40, wavelengths=cube.flatten()).flatten().round().tolist()
        [500.0, 600.0]
    """
    if (centres is None, fwhm is None) != (matrix is not None,) * 2:
        raise ValueError("spectral_response takes either a matrix, or centres and fwhm")
    if matrix is not None:
        weights = real_numbers("matrix", matrix)
    else:
        middles, widths = _checked_gaussians(centres, fwhm)

    source = as_source(cube, band_axis=band_axis, mask=mask)
    bands, described = source.shape[1], dict[str, Any]()
    scene = source.describe() if source.has_metadata else Scene(blank((bands, 1, 1), np.dtype(float)))
    if matrix is None:
        if wavelengths is None and scene.wavelengths is None:
            raise ValueError("cube states no wavelengths, so pass wavelengths, or a matrix")
        own = real_numbers("wavelengths", scene.wavelengths if wavelengths is None else wavelengths)
        if own.shape != (bands,):
            raise ValueError(f"wavelengths must have one value for each of {bands} bands, got {tuple(own.shape)}")
        weights = _gaussians(own, middles, widths)
        described = {"wavelengths": middles.numpy(force=True), "fwhm": widths.numpy(force=True)}
    if weights.ndim != 2 or weights.shape[1] != bands or not len(weights):
        raise ValueError(f"matrix must have shape (new bands, {bands}), got {tuple(weights.shape)}")

    units = physical_units(scene)
    if units is not None and _still_hold(units, weights):
        kept = scene.metadata.keys() & {"scale_factor", "offset", "reflectance_scale"}
        units, described = None, described | {name: np.ravel(scene.metadata[name])[0] for name in kept}
    method = _Mixing(weights, None if units is None else torch.from_numpy(units))
    if source.is_lazy or source.is_large_file:
        mixed = run(method, source, Output(may_spill=True))
    else:
        mixed = source.give_back(method.mixed(without_bad_bands(source.read(), source.bad_bands)))
    result: Cube = source.with_bands(mixed, Scene(blank((len(weights), 1, 1), np.dtype(float)), **described))
    return result


def _checked_gaussians(centres: Tensor | ArrayLike | None, fwhm: Tensor | ArrayLike | None) -> tuple[Tensor, Tensor]:
    middles, widths = torch.atleast_1d(real_numbers("centres", centres)), real_numbers("fwhm", fwhm)
    if middles.ndim != 1 or not len(middles) or widths.shape not in ((), middles.shape) or (widths <= 0).any():
        raise ValueError(f"centres must be a list, and fwhm above 0, for all or for each; got {middles} and {widths}")
    return middles, widths


def _gaussians(wavelengths: Tensor, centres: Tensor, fwhm: Tensor) -> Tensor:
    """Rows that sum to 1, in which each band counts by the stretch of the spectrum that it stands for."""
    distance = (wavelengths - centres[:, None]) / fwhm[..., None]
    if (unseen := distance.abs().amin(1) > 1).any():
        raise ValueError(
            f"cube has no band within the fwhm of {centres[unseen].tolist()} nm; "
            f"its wavelengths run from {wavelengths.min():g} to {wavelengths.max():g}"
        )
    levels, place, count = np.unique(wavelengths.numpy(force=True), return_inverse=True, return_counts=True)
    steps = np.gradient(levels) if len(levels) > 1 else np.ones(1)
    stretch = torch.from_numpy((steps.clip(max=_WIDEST_STEP * np.median(steps)) / count)[place])
    return (stretch.log() - 4 * math.log(2) * distance.square()).softmax(1)


def _still_hold(units: Any, weights: Tensor) -> bool:
    """Whether the stored values can be mixed as they are, and keep their gain and offset."""
    are_means = np.allclose(weights.sum(1).numpy(force=True), 1)
    return bool((units == units[:, :1]).all()) and (are_means or not units[1, 0])


class _Mixing(Method):
    label = "mixing bands"
    keeps_bad_bands = False

    def __init__(self, weights: Tensor, units: Tensor | None) -> None:
        self.weights, self.units = weights, units

    def result_shape(self, shape: Shape) -> Shape:
        return shape[0], len(self.weights), *shape[2:]

    def apply(self, fitted: None, window: Window, x: Tensor) -> Tensor:
        return self.mixed(x)

    def mixed(self, x: Tensor) -> Tensor:
        weights, gaps = moved(self.weights, x.device, x.dtype), x.isnan()
        if self.units is not None:
            gain, offset = moved(self.units, x.device, x.dtype)[:, :, None, None]
            x = x * gain + offset
        sizes = weights.abs()
        lost = torch.einsum("mb,nbhw->nmhw", sizes / sizes.sum(1, keepdim=True).clamp(min=1e-30), gaps.to(x.dtype))
        total = torch.einsum("mb,nbhw->nmhw", weights, x.masked_fill(gaps, 0))
        is_known = torch.where((weights >= 0).all(1)[:, None, None], lost < 0.5, lost == 0)
        return (total / (1 - lost).clamp(min=0.5)).where(is_known, torch.nan)
