"""Super-resolution of any cube with the shipped weights."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_integer
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, Source
from hsirestore.degrade.psf import PSF, check_psf
from hsirestore.models import SSAformer
from hsirestore.restore._enlarging import MAX_SCALE, CubeSurvey, Enlargement, Enlarging, Surveyed
from hsirestore.restore._sensor import Sensor
from hsirestore.runner import Output, run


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
    model: SSAformer | None = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Cube:
    """Enlarge the height and width, and undo the sensor's blur, for any band count, size and units.

    SSAformer enlarges the means of a few groups of adjacent bands, and each band takes its detail from them by
    regression. Then every band is corrected so that `downsample(result, scale, psf=psf)` gives the cube back, except
    that no band goes lower than bicubic enlargement takes it.

    Args:
        cube: Any kind of cube, which comes back as the same kind. Its bad bands are enlarged by repeating pixels.
        scale: A whole factor from 2 to 16.
        psf: The sensor's blur, for all bands or for each. With it, the cube's noise is measured, and is enlarged
            without being sharpened. Without it, the cube is taken for a bicubic reduction that has no noise.
        mask: True where valid, per pixel or per value. No-data, NaN included, comes back as NaN.
        band_axis: Where an array has its bands.
        device: Where to work; by default, where the cube is. The result is on the cube's device.
        progress: Show a bar if the work takes long.
        model: A one-band float32 network on `device`, to use in place of the shipped one.
        out: What to fill tile by tile and return: a float array such as a memory map, a scene from `io.create`, or
            the path of a file.
        dtype: The type of that file, if not floats.
        overwrite: Replace that file if it is there.

    Examples:
        >>> upscale(torch.rand(50, 9, 12), 4).shape
        torch.Size([50, 36, 48])
    """
    scale, source = check_integer("scale", scale, 2, MAX_SCALE), as_source(cube, band_axis=band_axis, mask=mask)
    method = _Upscaling(
        scale, None if psf is None else check_psf(psf).for_bands(source.shape[1]), model, source, device
    )
    result: Cube = run(method, source, Output(out, dtype, overwrite), progress)
    return result


class _Upscaling(Enlarging):
    label = "upscaling"

    def __init__(
        self, scale: int, psf: PSF | None, model: SSAformer | None, source: Source, device: torch.device | str | None
    ) -> None:
        self.sensor, self.spares_noise = Sensor.of(psf or PSF.bicubic(), scale), psf is not None
        super().__init__(scale, self.sensor.reach, model, source.shape, source.work_device(device))

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [CubeSurvey(shape, self.scale, self.finish)]

    def finish(self, surveyed: Surveyed) -> Enlargement:
        return surveyed.enlargement(self.sensor, self.spares_noise)

    def apply(self, fit: Enlargement, window: Window, x: Tensor) -> Tensor:
        return self.upscaled(fit, window, x[0].contiguous())
