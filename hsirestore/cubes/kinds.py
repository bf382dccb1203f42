"""The way in for each kind of cube, and for its mask."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.batches import Mask, check_real
from hsirestore._core.layout import Sliceable, axes_around, check_array, check_shape, mask_with_four_axes
from hsirestore.cubes.lazy import in_memory, is_instance, is_lazy
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.source import CubeLike, SceneSource, Source, from_numpy
from hsirestore.cubes.storing import has_mask


def as_source(cube: CubeLike | Source, name: str = "cube", band_axis: int | None = None, mask: Mask = None) -> Source:
    """Check a caller's cube and mask. `name` is the argument's name, for errors."""
    source = cube if isinstance(cube, Source) else _adapted(cube, name, band_axis)
    return source if mask is None else _masked(source, mask)


def _adapted(cube: Any, name: str, band_axis: int | None) -> Source:
    if isinstance(cube, Tensor):
        check_real(name, cube)
        check_shape(name, tuple(cube.shape))
        return Source(cube, axes_around(cube.ndim - 3 if band_axis is None else band_axis, tuple(cube.shape)))
    if isinstance(cube, Scene):  # it has its bands first, so `band_axis` is left to serve any array in the same call
        check_array(name, cube.data)
        # A result has NaN where the mask was, and says so, for other programs to mask it too.
        described = replace(cube, nodata=math.nan) if cube.nodata is None and has_mask(cube.data) else cube
        return SceneSource(cube.data, (0, 1, 2), cube.nodata, cube.bad_bands, scene=described)
    if is_instance(cube, "xarray", "DataArray"):
        from hsirestore.cubes.xarray_source import DataArraySource

        return DataArraySource.of(cube, name, band_axis)
    if not isinstance(cube, Sliceable) or not isinstance(cube.dtype, np.dtype):
        kinds = "a torch.Tensor, a NumPy or Dask array, a Scene or an xarray.DataArray"
        raise TypeError(f"{name} must be {kinds}, got {type(cube).__name__}{_advice(cube)}")
    check_array(name, cube)
    shape, first = tuple(cube.shape), len(cube.shape) - 3
    if band_axis is None and not hasattr(cube, "scene_nodata"):  # which the data of an open scene has
        raise ValueError(
            f"{name} is an array of shape {shape}, so say where its bands are: "
            f"band_axis=-1 for ({'N, ' * first}H, W, bands), or band_axis={first} for ({'N, ' * first}bands, H, W)"
        )
    return Source(cube, axes_around(0 if band_axis is None else band_axis, shape), getattr(cube, "scene_nodata", None))


def _advice(cube: object) -> str:
    if is_instance(cube, "xarray", "Dataset"):
        return f"; pass one of its variables: {', '.join(map(str, cube.data_vars))}"
    return "; read a file with io.read or io.open" if isinstance(cube, str) or hasattr(cube, "__fspath__") else ""


def _masked(source: Source, mask: Mask) -> Source:
    """The source with no-data wherever `mask` is false. The mask is per pixel, or per value in the cube's layout."""
    valid: Any = source.align(mask) if is_instance(mask, "xarray", "DataArray") else mask
    if not isinstance(valid, Tensor | np.ndarray) and not is_lazy(valid):
        raise TypeError(f"mask must be a torch.Tensor, a NumPy or Dask array or a DataArray, got {type(mask).__name__}")
    if valid.dtype != (torch.bool if isinstance(valid, Tensor) else np.bool_):
        raise TypeError(f"mask must be boolean and true where valid, such as `mask != 0`; got {valid.dtype}")
    valid = mask_with_four_axes(valid, tuple(source.data.shape), source.axes)
    if source.is_lazy:
        return replace(source, data=_masked_lazily(source, valid))
    valid = valid if isinstance(valid, Tensor) else from_numpy(in_memory(valid), np.bool_)
    return replace(source, mask=valid.to(source.device).expand(source.shape))


def _masked_lazily(source: Source, valid: Any) -> Any:
    import dask.array

    valid = dask.array.asarray(valid.numpy(force=True) if isinstance(valid, Tensor) else valid)
    valid, data = source.turned_back(valid), source.data
    valid = valid.rechunk([chunks if size > 1 else -1 for chunks, size in zip(data.chunks, valid.shape, strict=True)])
    gaps = ~dask.array.broadcast_to(valid, data.shape, data.chunks)
    return dask.array.ma.masked_array(data, gaps, fill_value=0)  # a cluster cannot send 16 bits with the default
