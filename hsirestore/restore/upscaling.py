"""Super-resolution of any cube with the shipped weights."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_integer
from hsirestore._core.devices import plain_settings
from hsirestore._core.layout import Shape, check_band_count, check_one_image
from hsirestore._core.method import Fitter, Pass, Window
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, CubeLike
from hsirestore.degrade.psf import PSF
from hsirestore.restore._enlarging import MAX_SCALE, Enlarging, Upscaler
from hsirestore.restore._sensor import Sensor
from hsirestore.restore._surveying import CubeSurvey, Enlargement, Surveyed
from hsirestore.runner import Output, fit, run


@recorded
def upscale(
    cube: Cube,
    scale: int,
    *,
    psf: PSF | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    model: Upscaler | None = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Cube:
    """Enlarge the height and width, and undo the sensor's blur, for any band count, size and units.

    The blur and the noise are found from the cube, and the noise is enlarged without being sharpened. A network
    enlarges the means of a few groups of adjacent bands, and each band takes its detail from them by regression. Then
    every band is corrected so that `downsample(result, scale, psf=psf)` gives the cube back, to within its noise. No
    band goes below its own least value.

    Args:
        cube: Any kind of cube, which comes back as the same kind. Its bad bands are enlarged by repeating pixels.
        scale: A whole factor from 2 to 16.
        psf: The sensor's blur, for all bands or for each, if it is known. By default, that of `estimate_psf`.
        mask: True where valid, per pixel or per value. No-data, NaN included, comes back as NaN.
        band_axis: Where an array has its bands.
        device: Where to work; by default, where the cube is. The result is on the cube's device.
        progress: Show a bar if the work takes long.
        model: A float32 `BandUpscaler` or one-band `SSAformer` on `device`, to use in place of the shipped one.
        out: What to fill tile by tile and return: a float array such as a memory map, a scene from `io.create`, or
            the path of a file.
        dtype: The type of that file, if not floats.
        overwrite: Replace that file if it is there.

    Examples:
        >>> upscale(torch.rand(50, 9, 12), 4).shape
        torch.Size([50, 36, 48])
    """
    scale, source = check_integer("scale", scale, 2, MAX_SCALE), as_source(cube, band_axis=band_axis, mask=mask)
    method = _Upscaling(scale, psf, model, source.shape, source.work_device(device))
    method.reports = psf is None
    result: Cube = run(method, source, Output(out, dtype, overwrite), progress)
    return result


def estimate_psf(
    cube: CubeLike, scale: int, *, mask: Mask = None, band_axis: int | None = None, progress: bool = True
) -> PSF:
    """The blur that `upscale` finds in one image: a Gaussian with an MTF for each axis, a box, or bicubic.

    It is the one that is expected to lose the fewest dB. Where the cube leaves doubt, it is therefore sharper than the
    likeliest, and it is no calibration of the sensor. A lazy cube is measured at once.

    Args:
        cube: Any kind of cube that holds one image.
        scale: By which it is to be enlarged, from 2 to 16.
        mask: True where valid, per pixel or per value.
        band_axis: Where an array has its bands.
        progress: Show a bar if the work takes long.

    Examples:
        >>> from hsirestore import degrade, io
        >>> estimate_psf(degrade.bicubic_downsample(io.sample(), 2), 2)
        PSF.bicubic()
    """
    scale, source = check_integer("scale", scale, 2, MAX_SCALE), as_source(cube, band_axis=band_axis, mask=mask)
    check_one_image(source.shape)
    check_band_count(source.shape)
    found: PSF = fit(_Estimating(scale), source, progress)
    return found


class _Estimating(Fitter):
    settings = staticmethod(plain_settings)

    def __init__(self, scale: int) -> None:
        self.scale = scale

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [CubeSurvey(shape, partial(Surveyed.psf, scale=self.scale))]


class _Fit(NamedTuple):
    enlargement: Enlargement
    psf: PSF | None  # if it was not told

    def findings(self) -> dict[str, object]:
        """The noise is the median of the bands' σ."""
        signal, spread = self.enlargement.signal, self.enlargement.units.spread
        return {"psf": self.psf, "noise": f"{0 if signal is None else (signal.sigma * spread).median():.3g}"}


class _Upscaling(Enlarging):
    label = "upscaling"

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [CubeSurvey(shape, self.finish)]

    def finish(self, surveyed: Surveyed) -> _Fit:
        if self.told:
            return _Fit(surveyed.enlargement(self.told), None)
        psf = surveyed.psf(self.scale)
        return _Fit(surveyed.enlargement(Sensor.of(psf, self.scale)), psf)

    def apply(self, fit: _Fit, window: Window, x: Tensor) -> Tensor:
        return self.enlarged(fit.enlargement, window, x[0].contiguous())
