"""EMIT's NetCDF. The cube is in the sensor's geometry, and `orthorectify` puts it on the map."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import prefixing_errors
from hsirestore._core.regions import regions
from hsirestore.cubes.on_disk import Box, OnDisk, size_of
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import can_hold, decode, float_dtype, has_mask
from hsirestore.cubes.tags import after_work, as_text, history_entry
from hsirestore.io._blocks import check_plausible
from hsirestore.io._contents import Contents
from hsirestore.io.formats import PathLike

_TILE = 128  # of the map. The swath is turned on it, so a long strip would need most of the cube.
_CUBES = ("reflectance", "radiance", "obs", "mask", "reflectance_uncertainty")


def scene_in(contents: Contents, variable: str | None) -> Scene | None:
    name = variable or next((name for name in _CUBES if name in contents.variables), None)
    return contents.scene(name, None) if _swaths(contents) else None  # the file's `geotransform` is that of the table


def _swaths(contents: Contents) -> list[tuple[int, ...]]:
    return [data.shape[:2] for data, dims, _ in contents.variables.values() if dims[:2] == ("downtrack", "crosstrack")]


def orthorectify(scene: Scene, product: PathLike) -> Scene:
    """Put a scene that is in EMIT's geometry on the map, by the look-up table in its `product`, the NetCDF file.

    Each pixel of the map takes one of the sensor's, unchanged, and the rest is no-data. An open scene gives one that
    is read as it is sliced, so that `write` streams it.
    """
    from hsirestore.io._hdf5 import contents_of  # which needs the io extra

    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a Scene, got {type(scene).__name__}")
    if not Path(product).is_file():
        raise FileNotFoundError(f"cannot read {product}: no such file")
    with prefixing_errors(f"cannot use {product}: "), contents_of(Path(product)) as contents:
        variables, attrs, file_bytes, _ = contents
        if not ({"location/glt_y", "location/glt_x"} <= variables.keys() and "geotransform" in attrs):
            raise ValueError("it has no look-up table, location/glt_x and location/glt_y with a geotransform")
        tables = [variables[f"location/glt_{axis}"].data for axis in "yx"]
        check_plausible((2, *tables[0].shape), 4, file_bytes)
        rows, columns = (np.nan_to_num(table[()]).astype(np.int32) - 1 for table in tables)  # they count from 1
        size, (c, a, b, f, d, e) = [*_swaths(contents), scene.data.shape[1:]][0], attrs["geotransform"]
        if scene.data.shape[1:] != size or rows.max() >= size[0] or columns.max() >= size[1] or scene.transform:
            raise ValueError(
                f"its table is for the sensor's {size[0]}×{size[1]} pixels, but the scene has "
                f"{scene.data.shape[1]}×{scene.data.shape[2]}{', and is on a map' * bool(scene.transform)}"
            )
        crs = as_text(attrs.get("spatial_ref")) or "EPSG:4326"
    keeps_type = scene.nodata is not None and can_hold(scene.data.dtype, scene.nodata) and not has_mask(scene.data)
    dtype = scene.data.dtype if keeps_type else float_dtype(scene.data.dtype)

    def look_up(box: Box) -> NDArray[Any]:
        result = np.full(size_of(box), scene.nodata if keeps_type else np.nan, dtype)
        for tile in regions(result.shape[1], result.shape[2], _TILE, _TILE):
            down, across = (table[box[1:]][tile] for table in (rows, columns))
            if (seen := (down >= 0) & (across >= 0)).any():
                down, across = down[seen], across[seen]
                top, left = down.min(), across.min()
                part = np.asanyarray(scene.data[box[0], top : down.max() + 1, left : across.max() + 1])
                part = part[:, down - top, across - left]
                tile.of(result)[:, seen] = part if keeps_type else decode(part, scene.nodata)
        return result

    data: Any = OnDisk((scene.data.shape[0], *rows.shape), dtype, look_up)
    data = data if isinstance(scene.data, OnDisk) else data[:]
    nodata = scene.nodata if keeps_type else scene.nodata or np.nan
    tags = after_work(scene.tags, history_entry("orthorectify", {"product": Path(product).name}))
    return replace(scene, data=data, nodata=nodata, crs=crs, transform=(a, b, c, d, e, f), tags=tags)
