"""Checking a cube's values and shape, and finding which axis holds what."""

from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import check_integer

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, int, int, int]  # N, bands, H, W
Zoom: TypeAlias = tuple[float, float]  # a result's pixels for each of the cube's, down and across
Values = TypeVar("Values", bound=Any)
MAX_BANDS = 4096


@runtime_checkable
class Sliceable(Protocol):
    """Something that gives values when sliced: an open raster, or an h5py, Zarr, Dask or xarray array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class SceneLike(Protocol):
    """An `io.Scene`, without its import."""

    def values(self) -> Array: ...

    @property
    def wavelengths(self) -> Array | None: ...


class NotACubeError(ValueError):
    """It has the wrong number of axes."""


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) not in (3, 4):
        raise NotACubeError(f"{name} must have 3 axes (one cube) or 4 (a batch), got shape {shape}")
    if 0 in shape:
        raise ValueError(f"{name} must not be empty, got shape {shape}")


def check_array(name: str, array: Any) -> None:
    """For anything with a NumPy dtype."""
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}")
    if any(size != size for size in array.shape):  # Dask's NaN
        raise ValueError(f"{name} has chunks of unknown size, so call its compute_chunk_sizes() first")
    check_shape(name, tuple(array.shape))


def axes_around(band_axis: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes that hold (N,) bands, H and W, if all but the bands come in that order."""
    first = len(shape) - 3
    bands = check_integer("band_axis", band_axis, -3, len(shape) - 1) % len(shape)
    if bands < first:
        raise ValueError(f"band_axis must not be 0 for a batch, whose first axis counts images; got shape {shape}")
    return (*range(first), bands, *(axis for axis in range(first, len(shape)) if axis != bands))


def without_channel_axis(name: str, cube: Values, band_axis: int | None) -> tuple[Values, int | None]:
    """`(N, 1, bands, H, W)`, as 3-D networks return it, without its second axis; and where the bands then are."""
    if getattr(cube, "ndim", None) != 5:
        return cube, band_axis
    if cube.shape[1] != 1:
        raise ValueError(f"with 5 axes, {name} must be (N, 1, bands, H, W); got shape {tuple(cube.shape)}")
    return cube[:, 0], band_axis - 1 if band_axis is not None and band_axis > 1 else band_axis


def mask_with_four_axes(valid: Any, shape: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    """A view of a tensor or an array that broadcasts over `(N, bands, H, W)`, for a cube of this shape and axes."""
    *images, bands, height, width = (shape[axis] for axis in axes)
    if valid.shape == (height, width):
        return valid[None, None]
    if valid.shape == (*images, height, width):
        return valid[:, None]
    if valid.ndim == len(axes):
        turned = valid.permute(axes) if hasattr(valid, "permute") else valid.transpose(axes)
        sizes = zip(turned.shape[:-2], (*images, bands), strict=True)
        if turned.shape[-2:] == (height, width) and all(own == 1 or own == size for own, size in sizes):
            return turned if images else turned[None]
    raise ValueError(
        f"mask must have shape {(*images, height, width)} (per pixel) or {shape} (per value), got {tuple(valid.shape)}"
    )


def check_one_image(shape: tuple[int, ...]) -> None:
    if shape[0] != 1:
        raise ValueError(f"cube must be one image, got a batch of {shape[0]}")


def check_band_count(shape: tuple[int, ...]) -> None:
    """Of an `(N, bands, H, W)` cube, for work that grows with the square or the cube of that count."""
    if shape[1] > MAX_BANDS:
        raise ValueError(f"cube must have at most {MAX_BANDS} bands, got {shape[1]}; is band_axis right?")
