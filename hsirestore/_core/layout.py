"""Checking a cube's values and shape, and finding which axis holds what."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import check_integer

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, int, int, int]  # N, bands, H, W
Zoom: TypeAlias = tuple[float, float]  # a result's pixels for each of the cube's, down and across
MAX_BANDS = 4096


@runtime_checkable
class Sliceable(Protocol):
    """Something that gives values when sliced: an open raster, or an h5py, Zarr, Dask or xarray array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) not in (3, 4):
        raise ValueError(f"{name} must have 3 axes (one cube) or 4 (a batch), got shape {shape}")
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


def check_one_image(shape: tuple[int, ...]) -> None:
    if shape[0] != 1:
        raise ValueError(f"cube must be one image, got a batch of {shape[0]}")


def check_band_count(shape: tuple[int, ...]) -> None:
    """Of an `(N, bands, H, W)` cube, for work that grows with the square or the cube of that count."""
    if shape[1] > MAX_BANDS:
        raise ValueError(f"cube must have at most {MAX_BANDS} bands, got {shape[1]}; is band_axis right?")
