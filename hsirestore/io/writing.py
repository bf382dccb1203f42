"""Writing a scene in whichever format its name says."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hsirestore._core.atomic import resolved, staged
from hsirestore._core.checks import ArgumentError, check_absent
from hsirestore._core.regions import ALL, few_rows, regions
from hsirestore.cubes.lazy import is_instance, is_lazy, stream
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.cubes.scene import Scene, blank
from hsirestore.cubes.storing import (
    can_hold,
    count_clipped,
    decode,
    encode,
    float_dtype,
    has_mask,
    nodata_for,
    typical_size,
)
from hsirestore.io.formats import TILE, PathLike, writer_of
from hsirestore.io.siblings import note_new

if TYPE_CHECKING:
    from xarray import DataArray

_PART_VALUES = 2**24  # written at once
_LEAST_FOR_INTEGERS = 2  # floats typically smaller than this, such as reflectance, do not survive rounding


def write(
    path: PathLike, scene: "Scene | DataArray", *, dtype: DTypeLike | None = None, overwrite: bool = False
) -> None:
    """Write a scene with its metadata. It appears whole or not at all, and replaces a file only with `overwrite`.

    The suffix picks the format: `.tif`, `.nc`, `.mat`, `.npy`, `.npz`, or for ENVI `.img`, `.dat`, `.raw`, `.bsq`,
    `.bil`, `.bip` or `.hdr`. A dtype that the format lacks is widened, so no value changes. NaN is stored as the
    scene's no-data value, if it has one.

    Args:
        path: The file to write.
        scene: A `Scene` or an `xarray.DataArray`. If it is backed by Dask, it is computed and written chunk by chunk.
        dtype: The type to store, if not the scene's own. Floats are rounded and clipped into it, with a warning
            that says how many were clipped. Integers that it cannot hold are refused.
        overwrite: Replace a file that is there.
    """
    if is_instance(scene, "xarray", "DataArray"):
        scene = Scene.from_xarray(scene)
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a Scene, such as Scene(array), or a DataArray; got {type(scene).__name__}")
    converted, nodata = dtype is not None and dtype != scene.data.dtype, scene.nodata
    if converted and scene.data.dtype.kind != "f":
        check_scene_fits(scene, dtype)
    glimpse = partial(scene.values, (ALL, few_rows(scene.data.shape[1]), ALL))
    like = stored_as(scene, dtype, glimpse, is_whole(scene.data)) if converted else scene
    with create(path, like, overwrite=overwrite) as output:
        storing = Storing(output)

        def put(index: tuple[slice, ...], stored: NDArray[Any]) -> None:
            if converted or (has_mask(scene.data) and output.data.dtype.kind == "f" != stored.dtype.kind):
                storing[index] = decode(stored, nodata)
            else:
                output.data[index] = stored if has_mask(output.data) else _with_gaps_marked(stored, output.nodata)

        if is_lazy(scene.data):
            stream(scene.data, put)
        else:
            for index in _parts(scene):
                put(index, scene.data[index])
    storing.report()


@contextmanager
def create(path: PathLike, like: Scene, *, overwrite: bool = False) -> Iterator[Scene]:
    """Yield a scene with the shape, dtype and metadata of `like`, whose `data` is to be filled slice by slice.

    All but MAT and `.npz` go straight to disk. The file appears when the block ends without an error.

    >>> from hsirestore.io import sample
    >>> scene = sample()
    >>> with create("copy.tif", scene) as output:
    ...     output.data[:, :48, :] = scene.data[:, :48]
    ...     output.data[:, 48:, :] = scene.data[:, 48:]
    """
    module, (places, stale) = writer_of(Path(path)), footprint(Path(path))
    # GDAL makes those that carry a file's whole name as it pleases. Any other is somebody's work.
    for place in places + [file for file in stale if not file.name.startswith(places[0].name)]:
        check_absent(place, overwrite)
    if like.nodata is not None and not can_hold(like.data.dtype, like.nodata):
        like = replace(like, nodata=None)  # no value can equal it
    is_float = like.data.dtype.kind == "f"
    if like.nodata is None and has_mask(like.data) and (is_float or not hasattr(module, "KEEPS_MASKS")):
        like = replace(like, data=blank(like.data.shape, float_dtype(like.data.dtype)), nodata=np.nan)

    with staged(places[0], stale, overwrite) as temporary:
        with module.create([temporary.with_name(place.name) for place in places], like) as scene:
            yield scene
        if isinstance(scene.data, OnDisk):
            scene.data.closed = True
    for place in places:
        note_new(place)


def footprint(path: Path) -> tuple[list[Path], list[Path]]:
    """The files that writing to `path` makes, the data first; and the sidecars that would describe them wrongly."""
    module = writer_of(path)
    places = module.places(path) if hasattr(module, "places") else [path]
    names = dict.fromkeys([places[0].absolute(), resolved(places[0])]) if hasattr(module, "sidecars") else ()
    return places, [file for name in names for file in module.sidecars(name)]


def check_fits(dtype: DTypeLike | None, own: np.dtype[Any], parts: Iterable[NDArray[Any]]) -> None:
    """Refuse an integer type that cannot hold the input's values. They are read only if their `own` type is wider."""
    stored = np.dtype(dtype)
    if stored.kind not in "iu" or np.can_cast(own, stored):
        return
    for values in parts:
        if count_clipped(values, stored):
            found = f"{np.nanmin(values):.6g} to {np.nanmax(values):.6g}"
            raise ArgumentError("", "dtype", f" {stored} cannot hold the input's own values, such as {found}")


def check_scene_fits(scene: Scene, dtype: DTypeLike | None) -> None:
    good = ALL if scene.bad_bands is None else ~scene.bad_bands
    check_fits(dtype, scene.data.dtype, (scene.values(index)[good] for index in _parts(scene)))


def stored_as(scene: Scene, dtype: DTypeLike | None, glimpse: Callable[[], NDArray[Any]], whole: bool) -> Scene:
    """What to `create` for a scene's values in another type: blank data, and a no-data value that the type holds.

    `glimpse` gives a few rows of the values, and is called only before rounding floats. A scene that is seen to
    be `whole` gets no new no-data value.
    """
    stored = np.dtype(dtype)
    if stored.kind not in "fiu":
        raise ArgumentError("", "dtype", f" must be a float or integer type, got {stored}")
    if stored.kind != "f" and scene.data.dtype.kind == "f":
        values = glimpse()[ALL if scene.bad_bands is None else ~scene.bad_bands]
        if (size := typical_size(values)) < _LEAST_FOR_INTEGERS and np.nansum(np.abs(values - values.round())):
            raise ArgumentError("", "dtype", f" {stored} would round away the values, which lie near {size:.2g}")
    nodata = None if whole and scene.nodata is None else nodata_for(scene.data, scene.nodata, stored)
    return replace(scene, data=blank(scene.data.shape, stored), nodata=nodata)


def is_whole(data: Any) -> bool:
    """Whether `data` is in memory, and holds no NaN."""
    return type(data) is np.ndarray and not np.isnan(data.min())


class Storing:
    """Puts floats, with NaN for no-data, into parts of a scene that `create` gave, and counts what it clips."""

    def __init__(self, scene: Scene, axes: tuple[int, ...] = (0, 1, 2)) -> None:
        self.scene, self.axes, self.clipped = scene, axes, 0

    def __setitem__(self, index: tuple[slice, ...], values: Any) -> None:
        """Both have the bands, rows and columns on `axes`. The values may be a tensor."""
        values = (values if isinstance(values, np.ndarray) else values.cpu().double().numpy()).transpose(self.axes)
        index = tuple(index[axis] for axis in self.axes)
        self.clipped += count_clipped(values, self.scene.data.dtype)
        self.scene.data[index] = encode(values, self.scene.data.dtype, self.scene.nodata)

    def report(self) -> None:
        if self.clipped:
            share, dtype = 100 * self.clipped / math.prod(self.scene.data.shape), self.scene.data.dtype
            warnings.warn(f"{self.clipped:,} values ({share:.2g}%) were clipped to the range of {dtype}", stacklevel=3)


def _parts(scene: Scene) -> list[tuple[slice, ...]]:
    """Strips, or for a wide scene pieces of them that start where GeoTIFF's tiles do."""
    bands, height, width = scene.data.shape
    tall = max(TILE, _PART_VALUES // (bands * width) // TILE * TILE)
    wide = max(TILE, _PART_VALUES // (bands * tall) // TILE * TILE)
    return [(ALL, *region) for region in regions(height, width, tall, wide)]


def _with_gaps_marked(stored: NDArray[Any], nodata: float | None) -> NDArray[Any]:
    stored = (
        np.ma.filled(stored, np.nan if nodata is None else nodata) if np.ma.is_masked(stored) else np.asarray(stored)
    )
    if nodata is None or stored.dtype.kind != "f":
        return stored
    return np.where(np.isnan(stored), stored.dtype.type(nodata), stored)
