"""The one place where a caller's cube is checked and seen as `(N, bands, H, W)`."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsirestore._checks import check_integer

Array: TypeAlias = NDArray[Any]
Cube = TypeVar("Cube", Tensor, Array)
ALL = slice(None)


@runtime_checkable
class LazyCube(Protocol):
    """Something that gives a NumPy array when sliced: an open raster, or an h5py or Zarr array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> Array: ...


CubeLike: TypeAlias = Tensor | Array | LazyCube


@dataclass(frozen=True)
class Batch:
    """A caller's cube or batch of cubes, read piece by piece as `(N, bands, H, W)` tensors.

    Nothing is copied or converted until it is read, so a memory-mapped file stays on disk.
    """

    data: CubeLike
    axes: tuple[int, ...]  # the caller's axes that hold (N,) bands, H and W

    @property
    def batched(self) -> bool:
        return len(self.axes) == 4

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = tuple(self.data.shape[axis] for axis in self.axes)
        return sizes if self.batched else (1, *sizes)

    @property
    def device(self) -> torch.device:
        return self.data.device if isinstance(self.data, Tensor) else torch.device("cpu")

    @property
    def is_float(self) -> bool:
        return self.data.is_floating_point() if isinstance(self.data, Tensor) else self.data.dtype.kind == "f"

    @property
    def exact_dtype(self) -> torch.dtype:
        """float32 where that holds every value exactly, and float64 otherwise."""
        fits = self.data.dtype.itemsize <= (4 if self.is_float else 2)
        return torch.float32 if fits or self.device.type == "mps" else torch.float64

    def index(self, images: slice, rows: slice, columns: slice) -> tuple[slice, ...]:
        """The index of a region, with all its bands, in the caller's layout."""
        region = (images, ALL, rows, columns)[-len(self.axes) :]
        return tuple(region[self.axes.index(axis)] for axis in range(len(self.axes)))

    def read(self, images: slice | None = None, rows: slice | None = None, columns: slice | None = None) -> Tensor:
        """A region, or the whole, in `exact_dtype`. It may share the caller's memory, so never write to it."""
        piece = self.data[self.index(*(ALL if side is None else side for side in (images, rows, columns)))]
        if isinstance(piece, Tensor):
            tensor = piece.to(self.exact_dtype).permute(self.axes)
        else:
            dtype = np.float32 if self.exact_dtype == torch.float32 else np.float64
            if isinstance(piece, np.ma.MaskedArray):
                piece = np.ma.filled(piece.astype(dtype), np.nan)
            tensor = _from_numpy(piece.transpose(self.axes), dtype)
        return tensor if self.batched else tensor[None]

    def like_input(self, result: Tensor) -> Any:
        """An `(N, bands, H, W)` result in the caller's type, layout and float dtype; float32 for integer input."""
        result = (result if self.batched else result[0]).permute([self.axes.index(axis) for axis in sorted(self.axes)])
        if isinstance(self.data, Tensor):
            return result.to(self.device, self.data.dtype if self.is_float else torch.float32)
        dtype = self.data.dtype.newbyteorder("=") if self.is_float else np.dtype(np.float32)
        return result.numpy(force=True).astype(dtype, copy=False)


def as_batch(cube: CubeLike, name: str = "cube", band_axis: int | None = None) -> Batch:
    """Check a caller's cube. `name` is the argument's name, for errors."""
    if isinstance(cube, Tensor):
        real = not cube.is_complex() and cube.dtype != torch.bool
    elif isinstance(cube, LazyCube):
        real = cube.dtype.kind in "fiu"
    else:
        raise TypeError(f"{name} must be a torch.Tensor or a NumPy array, got {type(cube).__name__}")
    shape = tuple(cube.shape)
    if not real:
        raise TypeError(f"{name} must hold real numbers, got {cube.dtype}")
    if len(shape) not in (3, 4):
        raise ValueError(f"{name} must have 3 axes (one cube) or 4 (a batch), got shape {shape}")
    if 0 in shape:
        raise ValueError(f"{name} must not be empty, got shape {shape}")

    first = len(shape) - 3
    if band_axis is None and not isinstance(cube, Tensor):
        batch = "N, " * first
        raise ValueError(
            f"{name} is an array of shape {shape}, so say where its bands are: "
            f"band_axis=-1 for ({batch}H, W, bands), or band_axis={first} for ({batch}bands, H, W)"
        )
    bands = first if band_axis is None else check_integer("band_axis", band_axis, -3, len(shape) - 1) % len(shape)
    if bands < first:
        raise ValueError(f"band_axis must not be 0 for a batch, whose first axis counts images; got shape {shape}")
    space = [axis for axis in range(first, len(shape)) if axis != bands]
    return Batch(cube, (*range(first), bands, *space))


def as_pair(pred: CubeLike, target: CubeLike, band_axis: int | None = None) -> tuple[Batch, Batch]:
    """Check two cubes that are to be compared value by value."""
    first, second = as_batch(pred, "pred", band_axis), as_batch(target, "target", band_axis)
    if isinstance(pred, Tensor) != isinstance(target, Tensor):
        kinds = f"{type(pred).__name__} and {type(target).__name__}"
        raise TypeError(f"pred and target must both be tensors or both be arrays, got {kinds}")
    if tuple(pred.shape) != tuple(target.shape):
        raise ValueError(f"pred and target must have the same shape, got {tuple(pred.shape)} and {tuple(target.shape)}")
    if first.device != second.device:
        raise ValueError(f"pred and target must be on the same device, got {first.device} and {second.device}")
    return first, second


def as_mask(mask: Tensor | Array | None, cube: Batch) -> Tensor | None:
    """Check a mask, per pixel or per value in the cube's layout, and view it in the cube's `(N, bands, H, W)`."""
    if mask is None:
        return None
    if not isinstance(mask, (Tensor, np.ndarray)):
        raise TypeError(f"mask must be a torch.Tensor or a NumPy array, got {type(mask).__name__}")
    if mask.dtype != (torch.bool if isinstance(mask, Tensor) else np.bool_):
        raise TypeError(f"mask must be boolean and true where valid, such as `mask != 0`; got {mask.dtype}")
    valid = (mask if isinstance(mask, Tensor) else _from_numpy(mask, np.bool_)).to(cube.device)

    images, bands, height, width = cube.shape
    if valid.shape == (height, width):
        return valid.expand(cube.shape)
    if cube.batched and valid.shape == (images, height, width):
        return valid[:, None].expand(cube.shape)
    if valid.ndim == len(cube.axes):
        valid = valid.permute(cube.axes) if cube.batched else valid.permute(cube.axes)[None]
        if valid.shape[0] in (1, images) and valid.shape[1] in (1, bands) and valid.shape[2:] == (height, width):
            return valid.expand(cube.shape)
    per_pixel = (images, height, width) if cube.batched else (height, width)
    raise ValueError(
        f"mask must have shape {per_pixel} (per pixel) or {tuple(cube.data.shape)} (per value), got {tuple(mask.shape)}"
    )


def _from_numpy(array: Array, dtype: type[np.generic]) -> Tensor:
    """Share the array's memory where torch can, and copy it otherwise."""
    shareable = array.flags.writeable and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return torch.from_numpy(np.asarray(array, dtype) if shareable else np.array(array, dtype))
