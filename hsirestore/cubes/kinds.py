"""The kinds of cube, and the way in for each. A new kind needs a function that makes its `Source`, and a line here."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from hsirestore._core.batches import Mask, check_real
from hsirestore._core.layout import Sliceable, axes_around, check_array, check_shape
from hsirestore.cubes.lazy import is_instance
from hsirestore.cubes.masks import with_mask
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.scene_source import SceneSource
from hsirestore.cubes.source import CubeLike, Source


def as_source(cube: CubeLike | Source, name: str = "cube", band_axis: int | None = None, mask: Mask = None) -> Source:
    """Check a caller's cube and mask. `name` is the argument's name, for errors."""
    for is_of_kind, adapt in _KINDS:
        if is_of_kind(cube):
            return with_mask(adapt(cube, name, band_axis), mask)
    raise TypeError(
        f"{name} must be a torch.Tensor, a NumPy or Dask array, a Scene or an xarray.DataArray, "
        f"got {type(cube).__name__}{_advice(cube)}"
    )


def _tensor(cube: Tensor, name: str, band_axis: int | None) -> Source:
    check_real(name, cube)
    check_shape(name, tuple(cube.shape))
    return Source(cube, axes_around(cube.ndim - 3 if band_axis is None else band_axis, tuple(cube.shape)))


def _data_array(cube: Any, name: str, band_axis: int | None) -> Source:
    from hsirestore.cubes.xarray_source import DataArraySource

    return DataArraySource.of(cube, name, band_axis)


def _data_of_open_scene(cube: Any, name: str, band_axis: int | None) -> Source:
    check_array(name, cube)
    return Source(cube, axes_around(0 if band_axis is None else band_axis, cube.shape), cube.scene_nodata)


def _array(cube: Sliceable, name: str, band_axis: int | None) -> Source:
    check_array(name, cube)
    shape = tuple(cube.shape)
    if band_axis is None:
        first = len(shape) - 3
        batch = "N, " * first
        raise ValueError(
            f"{name} is an array of shape {shape}, so say where its bands are: "
            f"band_axis=-1 for ({batch}H, W, bands), or band_axis={first} for ({batch}bands, H, W)"
        )
    return Source(cube, axes_around(band_axis, shape))


def _advice(cube: object) -> str:
    if is_instance(cube, "xarray", "Dataset"):
        return f"; pass one of its variables: {', '.join(map(str, cube.data_vars))}"
    return "; read a file with io.read or io.open" if isinstance(cube, str) or hasattr(cube, "__fspath__") else ""


_KINDS: list[tuple[Callable[[Any], bool], Callable[[Any, str, int | None], Source]]] = [
    (lambda cube: isinstance(cube, Tensor), _tensor),
    (lambda cube: isinstance(cube, Source), lambda source, *_: source),
    (lambda cube: isinstance(cube, Scene), SceneSource.of),
    (lambda cube: is_instance(cube, "xarray", "DataArray"), _data_array),
    (lambda cube: hasattr(cube, "scene_nodata"), _data_of_open_scene),
    (lambda cube: isinstance(cube, Sliceable) and isinstance(cube.dtype, np.dtype), _array),
]
