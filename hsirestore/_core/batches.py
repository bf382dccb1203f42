"""A caller's tensors as `(N, bands, H, W)` batches, for the scores and the losses."""

import math
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.devices import has_float64
from hsirestore._core.layout import (
    Array,
    Sliceable,
    axes_around,
    check_shape,
    mask_with_four_axes,
    without_channel_axis,
)
from hsirestore._core.ordering import bands_first, has_bands_last
from hsirestore._core.regions import ALL, long_spans

Mask: TypeAlias = Tensor | Array | Sliceable | None
Index: TypeAlias = tuple[Any, ...]  # of images, bands, rows and columns
_OVERLAPS = 6  # in the side of a chunk, at least, so that little is measured twice


class Cubes(NamedTuple):
    """A prediction and its target, each `(N, bands, H, W)`."""

    pred: Tensor
    target: Tensor
    valid: Tensor | None = None  # of the same shape; None if all is valid

    def chunks(self, values: int, bands_at_once: int | None, side: int, overlap: int = 0) -> list[Index]:
        """Of about so many `values`, with a multiple of `bands_at_once` or else all bands, and with whole windows."""
        size, cuts = self.target.numel(), [[ALL]] * 4
        if bands_at_once == 1 and has_bands_last(self.target):
            bands_at_once = None  # to pick single bands out of whole spectra would be to read them all each time
        for axis, length in enumerate(self.target.shape):
            if (pieces := round(size / values)) < 2:
                break
            least, shared = (side, overlap) if axis > 1 else (1, 0)
            multiple = (bands_at_once or length) if axis == 1 else least - shared
            step = max(math.ceil((length - shared) / pieces) // multiple, _OVERLAPS * shared, 1) * multiple
            cuts[axis] = long_spans(length, step, least, shared)
            size = size // length * cuts[axis][0].stop
        return list(product(*cuts))

    def part(self, index: Index) -> "Cubes":
        return Cubes(self.pred[index], self.target[index], None if self.valid is None else self.valid[index])

    def as_floats(self) -> "Cubes":
        """In float32 where that holds both exactly, and otherwise in float64."""
        if self.pred.dtype == self.target.dtype == torch.float32:
            return self
        dtypes = [exact_dtype(x.dtype.itemsize, x.is_floating_point(), x.device) for x in (self.pred, self.target)]
        dtype = torch.promote_types(*dtypes)
        return Cubes(self.pred.to(dtype), self.target.to(dtype), self.valid)

    def with_bands_first(self) -> "Cubes":
        """On a CPU, in that order in memory."""
        if not self.target.is_cpu or not (has_bands_last(self.pred) or has_bands_last(self.target)):
            return self
        return Cubes(bands_first(self.pred), bands_first(self.target), self.valid)

    def masked(self) -> "Cubes":
        """With the target's NaNs made invalid, and 0 wherever invalid, so that it reaches no value or gradient."""
        is_number = self.target == self.target  # a compiler does not vectorise `isnan`
        valid, zero = is_number if self.valid is None else is_number & self.valid, self.target.new_zeros(())
        return Cubes(self.pred.where(valid, zero), self.target.where(valid, zero), valid)

    def pixels(self) -> Tensor:
        """The valid pixels of each band, as `(N, bands)`."""
        if self.valid is not None:
            return self.valid.sum((2, 3))
        images, bands, height, width = self.target.shape
        return self.target.new_full((images, bands), height * width, dtype=torch.int64)


def exact_dtype(itemsize: int, is_float: bool, device: torch.device) -> torch.dtype:
    """float32 where that holds every value of such a type exactly, or is all that the device has; otherwise float64."""
    return torch.float32 if itemsize <= (4 if is_float else 2) or not has_float64(device) else torch.float64


def check_real(name: str, cube: Tensor) -> None:
    if cube.dtype.is_complex or cube.dtype == torch.bool:
        raise TypeError(f"{name} must hold real numbers, got {cube.dtype}")


def as_cubes(pred: Tensor, target: Tensor, mask: Any = None, band_axis: int | None = None) -> Cubes:
    """Check that two tensors and a mask match. Nothing is copied."""
    first, second = as_batch("pred", pred, band_axis), as_batch("target", target, band_axis)
    if first.shape != second.shape or (pred.ndim == 3) != (target.ndim == 3):
        raise ValueError(f"pred and target must have the same shape, got {tuple(pred.shape)} and {tuple(target.shape)}")
    if pred.device != target.device:
        raise ValueError(f"pred and target must be on the same device, got {pred.device} and {target.device}")
    return Cubes(first, second, None if mask is None else as_valid(mask, target, band_axis))


def as_batch(name: str, cube: Tensor, band_axis: int | None = None) -> Tensor:
    """A view of `(bands, H, W)`, `(N, bands, H, W)` or `(N, 1, bands, H, W)`."""
    if not isinstance(cube, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(cube).__name__}")
    check_real(name, cube)
    cube, band_axis = without_channel_axis(name, cube, band_axis)
    check_shape(name, tuple(cube.shape))
    if band_axis is not None:
        cube = cube.permute(axes_around(band_axis, tuple(cube.shape)))
    return cube if cube.ndim == 4 else cube[None]


def as_valid(mask: Any, cube: Tensor, band_axis: int | None = None) -> Tensor:
    """The mask of a caller's `cube`, on its device and in the shape of `as_batch`."""
    if not isinstance(mask, Tensor):
        if not hasattr(mask, "__array__"):
            raise TypeError(f"mask must be a torch.Tensor or an array, got {type(mask).__name__}")
        mask = torch.from_numpy(np.array(mask))
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must be boolean and true where valid, such as `mask != 0`; got {mask.dtype}")
    cube, band_axis = without_channel_axis("cube", cube, band_axis)
    shape = tuple(cube.shape)
    axes = axes_around(cube.ndim - 3 if band_axis is None else band_axis, shape)
    valid: Tensor = mask_with_four_axes(without_channel_axis("mask", mask, None)[0], shape, axes)
    return valid.to(cube.device).expand_as(as_batch("cube", cube, band_axis))
