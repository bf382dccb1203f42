"""Filling the no-data inside a scene."""

from typing import Any

import torch
from numpy.typing import DTypeLike

from hsirestore._core.batches import Mask
from hsirestore._core.layout import check_band_count
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube
from hsirestore.restore._inpainting import Inpainting
from hsirestore.runner import Output, run


@recorded
def inpaint(
    cube: Cube,
    mask: Mask = None,
    *,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    out: Any = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Cube:
    """Fill in no-data, such as dead pixels, dropped lines, lost bands and small clouds. Valid values stay exactly.

    A value is predicted from the rest of its spectrum, a pixel without any band from the pixels around it, and a band
    without any data from the bands beside it. The scene's surround stays no-data, and so does a hole through all bands
    that holds a square of 25×25 pixels. Bad bands pass through.

    Args:
        cube: Any kind of cube, which comes back as the same kind. Each image of a batch is treated alone.
        mask: True where valid, per pixel or per value. NaN and the cube's own no-data are filled too.
        band_axis: Where an array has its bands.
        device: Where to work; by default, where the cube is. The result is on the cube's device.
        progress: Show a bar if the work takes long.
        out: What to fill tile by tile and return: a float array such as a memory map, a scene from `io.create`, or
            the path of a file.
        dtype: The type of that file, if not floats.
        overwrite: Replace that file if it is there.

    Examples:
        >>> cube = torch.linspace(0, 1, 40) * torch.linspace(0.2, 0.8, 50)[:, None, None].expand(50, 40, 1)
        >>> filled = inpaint(cube, mask=torch.rand(50, 40, 40) > 0.5)
        >>> bool((filled - cube).abs().max() < 0.01)
        True
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    check_band_count(source.shape)
    result: Cube = run(Inpainting(source.work_device(device)), source, Output(out, dtype, overwrite), progress)
    return result
