"""Resizing as MATLAB's `imresize` does it, borders included."""

from collections.abc import Sequence
from typing import Any

import torch

from hsirestore._checks import check_integer, check_number
from hsirestore._cubes import Batch, Cube, as_batch
from hsirestore._resample import resample, zoomed_size

MAX_SCALE = 1024


def bicubic_downsample(cube: Cube, scale: float, *, band_axis: int | None = None) -> Cube:
    """Reduce the height and width by `scale`, rounding up: `imresize(cube, 1 / scale)`.

    >>> ramp = torch.arange(8.0).reshape(1, 1, 8)
    >>> bicubic_downsample(ramp, 2).tolist()
    [[[0.44921875, 2.48828125, 4.51171875, 6.55078125]]]
    """
    return _zoom(cube, 1 / check_number("scale", scale, 1, MAX_SCALE), band_axis)


def bicubic_upsample(cube: Cube, scale: float, *, band_axis: int | None = None) -> Cube:
    """Enlarge the height and width by `scale`, rounding up: `imresize(cube, scale)`.

    >>> bicubic_upsample(torch.rand(31, 5, 7), 4).shape
    torch.Size([31, 20, 28])
    """
    return _zoom(cube, check_number("scale", scale, 1, MAX_SCALE), band_axis)


def resize(cube: Cube, size: Sequence[int], *, band_axis: int | None = None) -> Cube:
    """Resize to `size`, which is `(height, width)`: `imresize(cube, size)`.

    The kernel is Keys' cubic with a = −0.5, widened when shrinking, and the borders are mirrored with the edge
    repeated. Gradients flow through. NaN is no-data: it enters no valid pixel, and an output pixel that lies mostly
    on no-data is NaN.

    >>> resize(torch.rand(31, 8, 8), (5, 11)).shape
    torch.Size([31, 5, 11])
    """
    batch = as_batch(cube, band_axis=band_axis)
    if not isinstance(size, Sequence) or len(size) != 2:
        raise TypeError(f"size must be (height, width), got {size!r}")
    old_height, old_width = batch.shape[2:]
    height = check_integer("size", size[0], 1, MAX_SCALE * old_height)
    width = check_integer("size", size[1], 1, MAX_SCALE * old_width)
    result: Cube = _around_no_data(batch, (height, width), (height / old_height, width / old_width))
    return result


def _zoom(cube: Cube, zoom: float, band_axis: int | None) -> Cube:
    batch = as_batch(cube, band_axis=band_axis)
    result: Cube = _around_no_data(batch, zoomed_size(batch.shape[2], batch.shape[3], zoom), (zoom, zoom))
    return result


def _around_no_data(batch: Batch, size: tuple[int, int], zoom: tuple[float, float]) -> Any:
    x = batch.read()
    result = resample(x, size, zoom)
    # Only eager CPU code skips the second pass when it can: elsewhere, asking would stall the device or the graph.
    if not x.is_cpu or torch.compiler.is_compiling() or result.sum().isnan():
        valid = ~x.isnan()
        share = resample(valid.to(x.dtype), size, zoom)
        filled = resample(x.where(valid, 0), size, zoom) / share.clamp(min=0.25)
        result = torch.where(result.isnan(), filled.where(share > 0.49, torch.nan), result)
    return batch.like_input(result)
