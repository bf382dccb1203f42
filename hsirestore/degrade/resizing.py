"""Changing the grid: as a sensor with a PSF does, and as MATLAB's `imresize` does, borders included."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hsirestore._core.checks import check_integer, check_number
from hsirestore._core.layout import Shape, Zoom
from hsirestore._core.method import WINDOW_VALUES, Method, Window
from hsirestore._core.regions import Region, regions
from hsirestore._core.resample import Taps, Terms, around_no_data, taps, zoomed_size
from hsirestore._core.tracing import is_traced
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.masks import Mask
from hsirestore.cubes.source import Cube, Source
from hsirestore.degrade.psf import PSF, check_psf
from hsirestore.runner import Output, run

MAX_SCALE = 1024


@recorded
def downsample(
    cube: Cube,
    scale: int,
    *,
    psf: PSF | None = None,
    offset: int | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
) -> Cube:
    """Blur by a sensor's PSF, with mirrored borders, and sample at the centres of pixels `scale` times as large.

    The size is rounded up, and gradients flow through. No-data enters no valid pixel, and a sample that lies mostly
    on no-data is NaN.

    Args:
        cube: Any kind of cube, which comes back as the same kind, in its own place on the map.
        scale: A whole factor.
        psf: The blur; by default, that of `bicubic_downsample`.
        offset: Sample at the fine pixels `[offset::scale]` instead, as many papers do with 0.
        mask: True where valid, per pixel or per value.
        band_axis: Where an array has its bands.

    Examples:
        >>> downsample(torch.arange(8.0).reshape(1, 1, 8), 2, psf=PSF.box()).tolist()
        [[[0.5, 2.5, 4.5, 6.5]]]
    """
    scale, psf = check_integer("scale", scale, 1, MAX_SCALE), PSF.bicubic() if psf is None else check_psf(psf)
    start, middle = 0 if offset is None else check_integer("offset", offset, 0, scale - 1), (scale - 1) / 2
    source = as_source(cube, band_axis=band_axis, mask=mask)
    height, width = source.shape[2:]
    check_integer("offset", start, 0, min(height, width) - 1)
    tall, wide = (len(range(start, size, scale)) for size in (height, width))
    terms = [
        (rows.taps(scale, height, tall), columns.taps(scale, width, wide))
        for rows, columns in psf.terms(scale, middle if offset is None else start)
    ]
    result: Cube = _resampled(source, terms, (1 / scale, 1 / scale))
    return result if offset is None else source.nudged(result, (start - middle) / scale)


@recorded
def bicubic_downsample(cube: Cube, scale: float, *, band_axis: int | None = None) -> Cube:
    """Reduce the height and width by `scale`, rounding up: `imresize(cube, 1 / scale)`.

    >>> ramp = torch.arange(8.0).reshape(1, 1, 8)
    >>> bicubic_downsample(ramp, 2).tolist()
    [[[0.44921875, 2.48828125, 4.51171875, 6.55078125]]]
    """
    return _zoom(cube, 1 / check_number("scale", scale, 1, MAX_SCALE), band_axis)


@recorded
def bicubic_upsample(cube: Cube, scale: float, *, band_axis: int | None = None) -> Cube:
    """Enlarge the height and width by `scale`, rounding up: `imresize(cube, scale)`.

    >>> bicubic_upsample(torch.rand(31, 5, 7), 4).shape
    torch.Size([31, 20, 28])
    """
    return _zoom(cube, check_number("scale", scale, 1, MAX_SCALE), band_axis)


@recorded
def resize(cube: Cube, size: Sequence[int], *, band_axis: int | None = None) -> Cube:
    """Resize to `size`, which is `(height, width)`: `imresize(cube, size)`.

    The kernel is Keys' cubic with a = −0.5, widened when shrinking, and the borders are mirrored with the edge
    repeated. Gradients flow through. NaN is no-data: it enters no valid pixel, and an output pixel that lies mostly
    on no-data is NaN.

    >>> resize(torch.rand(31, 8, 8), (5, 11)).shape
    torch.Size([31, 5, 11])
    """
    if not isinstance(size, Sequence) or len(size) != 2:
        raise TypeError(f"size must be (height, width), got {size!r}")
    height, width = (check_integer("size", int(side) if is_traced() else side) for side in size)
    source = as_source(cube, band_axis=band_axis)
    old_height, old_width = source.shape[2:]
    check_integer("size", height, 1, MAX_SCALE * old_height)
    check_integer("size", width, 1, MAX_SCALE * old_width)
    result: Cube = _resized(source, (height, width), (height / old_height, width / old_width))
    return result


def _zoom(cube: Cube, zoom: float, band_axis: int | None) -> Cube:
    source = as_source(cube, band_axis=band_axis)
    result: Cube = _resized(source, zoomed_size(source.shape[2], source.shape[3], zoom), (zoom, zoom))
    return result


def _resized(source: Source, size: tuple[int, int], zoom: Zoom) -> Any:
    return _resampled(
        source, [(taps(source.shape[2], size[0], zoom[0]), taps(source.shape[3], size[1], zoom[1]))], zoom
    )


def _resampled(source: Source, terms: Terms, zoom: Zoom) -> Any:
    if source.is_lazy or source.is_large_file:
        return run(_Resampling(terms, zoom), replace(source, bad_bands=None), Output(may_spill=True))
    x = source.read()
    if is_traced():  # the taps are for this size, so make the graph refuse another, of which it would take a corner
        x = x.unflatten(2, source.shape[2:3]).unflatten(3, source.shape[3:])
    return source.give_back(around_no_data(x, terms), zoom)


class _Resampling(Method):
    """The same window by window, for a lazy cube or a large file. Each reads just the pixels that its taps name."""

    label = "resizing"

    def __init__(self, terms: Terms, zoom: Zoom) -> None:
        self.terms = [tuple((index, weight.detach()) for index, weight in term) for term in terms]
        (rows, _), (columns, _) = terms[0]
        self.size, self._zoom = (len(rows), len(columns)), zoom

    @property
    def zoom(self) -> Zoom:
        return self._zoom

    def result_shape(self, shape: Shape) -> Shape:
        return shape[0], shape[1], *self.size

    def windows(self, shape: Shape) -> Sequence[Window]:
        def named(axis: int, span: slice) -> slice:
            index = torch.cat([term[axis][0][span] for term in self.terms], 1)
            return slice(int(index.min()), int(index.max()) + 1)

        side = math.isqrt(WINDOW_VALUES // shape[1])
        tall, wide = (max(1, int(side * min(factor, 1))) for factor in self.zoom)
        return [
            Window(Region(named(0, region.rows), named(1, region.columns)), region, region)
            for region in regions(*self.size, tall, wide)
        ]

    def apply(self, fitted: None, window: Window, x: Tensor) -> Tensor:
        def part(whole: Taps, axis: int) -> Taps:
            index, weight = whole
            return index[window.owns[axis]] - window.reads[axis].start, weight[window.owns[axis]]

        return around_no_data(x, [(part(rows, 0), part(columns, 1)) for rows, columns in self.terms])
