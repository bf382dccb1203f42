"""Which values `denoise` fills in."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.algebra import mix
from hsirestore._core.batches import Mask
from hsirestore._core.devices import CPU, plain_settings
from hsirestore._core.layout import Shape, Zoom, check_band_count
from hsirestore._core.method import Method, Pass, Window
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene, blank
from hsirestore.cubes.source import Cube, SceneSource, Source
from hsirestore.noise.cleaning import Defects
from hsirestore.noise.fitting import Fit, Fitted, Given, noise_passes
from hsirestore.noise.lines import places_in
from hsirestore.restore._given_noise import NoiseLike, given_noise
from hsirestore.restore._repairs import Repairs, filled_values, lost_pixels
from hsirestore.runner import Output, run

MARGIN = 16  # pixels; `denoise` has the same, so that both cut an image alike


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
    check_band_count(source.shape)
    method = _Flagging(given_noise(noise, source), Repairs(impulses=impulses, dead_lines=dead_lines))
    flags = _Flags(
        source.data, source.axes, source.nodata, source.bad_bands, source.mask, None, source.work, cube=source
    )
    result: Cube = run(
        method, flags, Output(out, None if out is None else "uint8", overwrite, holds_values=False), progress
    )
    return result


class _Flagging(Method):
    label = "finding defects"
    margin = MARGIN
    keeps_bad_bands = False
    settings = staticmethod(plain_settings)

    def __init__(self, given: Given | None, repairs: Repairs) -> None:
        self.given, self.repairs = given, repairs

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return noise_passes(shape, CPU, _defects, self.given)

    def apply(self, fit: Fit, window: Window, x: Tensor) -> Tensor:
        x = fit.grid.distinct(x[0, :, None].cpu(), window.reads)
        flags, places = torch.zeros_like(x, dtype=torch.float32), places_in(fit.grid.under(window.reads))
        for defects in fit.parts:
            cleaned, (_, derived, units, _) = defects.clean(x, places, CPU), defects.reading
            flags[units.live] += filled_values(cleaned, lost_pixels(cleaned), self.repairs)
            flags[derived.bands] += mix(derived.weights.abs(), flags) > 0.1  # other weights are rounding
        flags = fit.grid.repeated((flags > 0) & ~x.isnan(), window.reads)
        return window.owns.within(window.reads).of(flags).transpose(0, 1).float()


def _defects(fitted: Fitted) -> Defects:
    return fitted.noise.defects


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
