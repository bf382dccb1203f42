"""Changing the grid: as a sensor with a PSF does, and as MATLAB's `imresize` does, borders included."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

from torch import Generator, Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_integer, check_number
from hsirestore._core.filters import Filter, Separable, around_no_data
from hsirestore._core.layout import Zoom
from hsirestore._core.resample import taps
from hsirestore._core.stencil import Stencil
from hsirestore._core.tracing import is_traced
from hsirestore.degrade._options import bounds_of
from hsirestore.degrade._random import RandomSource, checked_generator
from hsirestore.degrade._tensors import Cube, on_tensor, with_history
from hsirestore.degrade.psf import PSF, check_psf, gaussian_line, sigma_of_mtf

Resampling: TypeAlias = tuple[Filter, Zoom]
Design: TypeAlias = Callable[[Tensor], Resampling]  # for a batch of that shape, dtype and device
Blur: TypeAlias = Callable[[Tensor, float], Stencil]  # for such a batch, whose first sample lies at this fine pixel
MAX_SCALE = 1024
_BICUBIC = PSF.bicubic()


@with_history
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

    The size is rounded up, and gradients flow through. No-data, and where `mask` is false, enters no valid pixel, and a
    sample that lies mostly on it is NaN. The default `psf` is that of `bicubic_downsample`. With an `offset`, the
    samples lie at the fine pixels `[offset::scale]`, as many papers have them with 0, and a scene's map moves along.

    >>> downsample(torch.arange(8.0).reshape(1, 1, 8), 2, psf=PSF.box()).tolist()
    [[[0.5, 2.5, 4.5, 6.5]]]
    """
    scale, psf = check_integer("scale", scale, 1, MAX_SCALE), _BICUBIC if psf is None else check_psf(psf)

    def stencil(like: Tensor, centre: float) -> Stencil:
        return psf.for_bands(int(like.shape[1])).stencil(scale, centre)

    return _sampled(stencil, cube, scale, offset, band_axis, mask)


@with_history
def random_downsample(
    cube: Cube,
    scale: int,
    mtf: float | tuple[float, float] = (0.15, 0.45),
    *,
    isotropic: bool = True,
    offset: int | None = None,
    mask: Mask = None,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """`downsample` each image under a `PSF.gaussian` of its own, whose `mtf` is drawn evenly from `(low, high)`.

    Unless it is `isotropic`, it draws one down and another across.

    >>> random_downsample(torch.rand(8, 31, 64, 64), 4, (0.2, 0.4)).shape
    torch.Size([8, 31, 16, 16])
    """
    scale, (generator, drawn) = check_integer("scale", scale, 1, MAX_SCALE), checked_generator(generator)
    low, high = bounds_of("mtf", mtf, check_number, 0)
    if not 0 < low <= high < 1:
        raise ValueError(f"mtf must be between 0 and 1, got {mtf!r}")

    def stencil(like: Tensor, centre: float) -> Stencil:
        mtfs = low + (high - low) * RandomSource(like[:, :1], generator).uniform(1 if isotropic else 2)
        if drawn is not None:
            drawn["mtf"] = mtfs.flatten() if isotropic else mtfs.flatten(1)
        widest = scale * math.sqrt(-2 * math.log(low)) / math.pi
        lines = gaussian_line(scale * sigma_of_mtf(mtfs[:, :, 0]), widest, centre % 1)
        return Stencil(scale, centre, (lines[:, :, 0], lines[:, :, -1]))

    return _sampled(stencil, cube, scale, offset, band_axis, mask)


@with_history
def bicubic_downsample(cube: Cube, scale: float, *, band_axis: int | None = None) -> Cube:
    """Reduce the height and width by `scale`, rounding up: `imresize(cube, 1 / scale)`.

    >>> bicubic_downsample(torch.arange(8.0).reshape(1, 1, 8), 2).tolist()
    [[[0.44921875, 2.48828125, 4.51171875, 6.55078125]]]
    """
    return _zoom(cube, 1 / check_number("scale", scale, 1, MAX_SCALE), band_axis)


@with_history
def bicubic_upsample(cube: Cube, scale: float, *, band_axis: int | None = None) -> Cube:
    """Enlarge the height and width by `scale`, rounding up: `imresize(cube, scale)`.

    >>> bicubic_upsample(torch.rand(31, 5, 7), 4).shape
    torch.Size([31, 20, 28])
    """
    return _zoom(cube, check_number("scale", scale, 1, MAX_SCALE), band_axis)


@with_history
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
    wanted = [check_integer("size", int(side) if is_traced() else side) for side in size]

    def design(like: Tensor) -> Resampling:
        sides = [(old, check_integer("size", wanted[axis], 1, MAX_SCALE * old)) for axis, old in enumerate(_size(like))]
        down, across = (new / old for old, new in sides)
        return Separable(taps(*sides[0], down), taps(*sides[1], across)), (down, across)

    return _resampled(design, cube, band_axis)


def _zoom(cube: Cube, zoom: float, band_axis: int | None) -> Cube:
    def design(like: Tensor) -> Resampling:
        sides = [(old, math.ceil(round(old * zoom, 9))) for old in _size(like)]  # 50 * 1.1 is a hair above 55
        return Separable(taps(*sides[0], zoom), taps(*sides[1], zoom)), (zoom, zoom)

    return _resampled(design, cube, band_axis)


def _sampled(stencil: Blur, cube: Cube, scale: int, offset: int | None, band_axis: int | None, mask: Mask) -> Cube:
    start, middle = 0 if offset is None else check_integer("offset", offset, 0, scale - 1), (scale - 1) / 2
    centre = middle if offset is None else start

    def design(like: Tensor) -> Resampling:
        check_integer("offset", start, 0, min(_size(like)) - 1)
        tall, wide = (len(range(start, side, scale)) for side in _size(like))
        return stencil(like, centre).filter(_size(like), (tall, wide)), (1 / scale, 1 / scale)

    return _resampled(design, cube, band_axis, mask, (centre - middle) / scale)


def _resampled(design: Design, cube: Cube, band_axis: int | None, mask: Mask = None, shift: float = 0) -> Cube:
    """The new grid lies `shift` of its own pixels down and to the right."""
    if not isinstance(cube, Tensor):
        from hsirestore.degrade._other_cubes import resampled

        return cast(Cube, resampled(design, cube, band_axis, mask, shift))

    def formula(x: Tensor) -> Tensor:
        if is_traced():  # the taps are for this size, so make the graph refuse another, of which it would take a corner
            x = x.unflatten(2, _size(x)[:1]).unflatten(3, _size(x)[1:])
        return around_no_data(x, design(x)[0])

    return cast(Cube, on_tensor(formula, cube, band_axis, mask))


def _size(x: Tensor) -> tuple[int, int]:
    return (int(x.shape[2]), int(x.shape[3])) if is_traced() else (x.shape[2], x.shape[3])
