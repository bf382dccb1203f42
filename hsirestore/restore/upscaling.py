"""Super-resolution of any cube with the shipped weights."""

from typing import Any

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_integer
from hsirestore._core.devices import CPU
from hsirestore._core.layout import Shape, check_one_image
from hsirestore._core.method import Pass, Window
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, CubeLike
from hsirestore.degrade.psf import PSF
from hsirestore.noise.survey import Survey, Surveying
from hsirestore.restore._enlarging import MAX_SCALE, Enlargement, Enlarging, Surveyed, Upscaler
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
    band goes below its own least value. The arguments that are not listed are as for `denoise`.

    Args:
        cube: Any kind of cube, which comes back as the same kind. Its bad bands are enlarged by repeating pixels.
        scale: A whole factor from 2 to 16.
        psf: The sensor's blur, for all bands or for each, if it is known. By default, that of `estimate_psf`.
        model: A float32 `BandUpscaler` or one-band `SSAformer` on `device`, to use in place of the shipped one.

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
    likeliest, and it is no calibration of the sensor. A lazy cube is measured at once. The arguments are as for
    `upscale`.

    >>> from hsirestore import degrade, io
    >>> estimate_psf(degrade.bicubic_downsample(io.sample(), 2), 2)
    PSF.bicubic()
    """
    scale, source = check_integer("scale", scale, 2, MAX_SCALE), as_source(cube, band_axis=band_axis, mask=mask)
    check_one_image(source.shape)
    found: PSF = fit(_FindingBlur(scale, None, None, source.shape, CPU), source, progress)
    return found


class _Upscaling(Enlarging):
    label = "upscaling"

    def fit(self, shape: Shape) -> list[Pass]:
        return [Surveying(shape, self.finish)]

    def finish(self, survey: Survey) -> Enlargement | PSF:
        return Enlargement(Surveyed(survey), self.scale, self.told)

    def apply(self, fit: Enlargement, window: Window, x: Tensor) -> Tensor:
        return self.enlarged(fit, window, x[0].contiguous())


class _FindingBlur(_Upscaling):
    def finish(self, survey: Survey) -> PSF:
        return Surveyed(survey).psf(self.scale)
