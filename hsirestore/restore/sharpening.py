"""Enlarging a cube with the help of a finer image of the same ground."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.devices import on_device
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore._core.placement import Placement
from hsirestore.cubes.guides import as_guide
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, CubeLike
from hsirestore.degrade.psf import PSF
from hsirestore.restore._enlarging import MAX_SCALE, Detail, Enlarging, Estimate, Upscaler
from hsirestore.restore._guide import with_room_to_shift
from hsirestore.restore._injection import Injection
from hsirestore.restore._pairing import Pairing, TileSurvey
from hsirestore.restore._sensor import Sensor
from hsirestore.restore._surveying import CubeSurvey, Enlargement, Surveyed
from hsirestore.runner import Output, run


@recorded
def sharpen(
    cube: Cube,
    guide: CubeLike,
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
    """Enlarge a cube to the pixel size of a finer pan, RGB or multispectral image, and give it that image's detail.

    It finds the scale, the guide's spectral response and units, the cube's blur, and a shift between the two. The
    result covers the cube's ground, and reduces to the cube to within its noise. Where the guide has no data or shows
    something else, the detail comes from the network, as in `upscale`.

    Args:
        cube: Any kind of cube, which comes back as the same kind. Its bad bands are enlarged by repeating pixels.
        guide: Any kind of cube of up to 64 bands, or one `(H, W)` image, 2 to 16 times as fine. If both are
            georeferenced, it may cover other ground too; otherwise its shape is a whole multiple of the cube's.
        psf: The cube's blur, for all bands or for each, if it is known.
        mask: True where the cube is valid, per pixel or per value. No-data, NaN included, comes back as NaN.
        band_axis: Where an array has its bands; it serves both.
        device: Where to work; by default, where the cube is. The result is on the cube's device.
        progress: Show a bar if the work takes long.
        model: A float32 `BandUpscaler` or one-band `SSAformer` on `device`, to use in place of the shipped one.
        out: What to fill tile by tile and return: a float array such as a memory map, a scene from `io.create`, or
            the path of a file.
        dtype: The type of that file, if not floats.
        overwrite: Replace that file if it is there.

    Examples:
        >>> from hsirestore import degrade, io
        >>> sharp = torch.from_numpy(io.sample().values()[:30])
        >>> small = degrade.downsample(sharp, 4, psf=degrade.PSF.gaussian(mtf=0.3))
        >>> sharpen(small, sharp[:10].mean(0)).shape
        torch.Size([30, 96, 96])
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    finer, placement = as_guide(guide, source, band_axis, MAX_SCALE)
    method = _Sharpening(placement, psf, model, source.shape, source.work_device(device))
    result: Cube = run(method, source, Output(out, dtype, overwrite), progress, finer)
    return result


class _Fit(NamedTuple):
    enlargement: Enlargement
    pairing: Pairing | None


class _Sharpening(Enlarging):
    """The guide gives each band the detail that it explains, and the network works on what it does not."""

    label = "sharpening"

    def __init__(
        self, placement: Placement, psf: PSF | None, model: Upscaler | None, shape: Shape, device: torch.device
    ) -> None:
        super().__init__(placement.scale, psf, model, shape, device)
        self.placement = placement

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [CubeSurvey(shape), TileSurvey(self.placement, self.told, self.finish)]

    def finish(self, surveyed: Surveyed, pairing: Pairing | None) -> _Fit:
        if pairing is None:
            return _Fit(surveyed.enlargement(self.told or Sensor.of(surveyed.psf(self.scale), self.scale)), None)
        return _Fit(surveyed.enlargement(self.told or pairing.sensor, pairing.gains @ pairing.response), pairing)

    def windows(self, shape: Shape) -> Sequence[Window]:
        return [
            window._replace(guide=self.placement.in_guide(with_room_to_shift(window.reads, self.scale)))
            for window in super().windows(shape)
        ]

    def apply(self, fit: _Fit, window: Window, x: Tensor, guide: Tensor) -> Tensor:
        def guided(estimate: Estimate) -> Detail:
            pairing = cast(Pairing, fit.pairing)
            laid_out = self.placement.laid_out(guide[0], with_room_to_shift(window.reads, self.scale))
            standard = pairing.units.standardise(pairing.fill.taken_from(laid_out)).to(self.device)
            return Injection(standard, on_device(pairing, self.device), estimate, self.network).of

        return self.enlarged(fit.enlargement, window, x[0].contiguous(), guided if fit.pairing else None)
