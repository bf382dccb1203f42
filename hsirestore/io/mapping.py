"""Putting a scene that is in EMIT's geometry on the map."""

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
from hsirestore.io._emit import swaths_in
from hsirestore.io.formats import PathLike

_TILE = 128  # of the map. The swath is turned on it, so a long strip would need most of the cube.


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
    with prefixing_errors(f"cannot use {product}: "), contents_of(Path(product)) as (variables, attrs, file_bytes):
        if not ({"location/glt_y", "location/glt_x"} <= variables.keys() and "geotransform" in attrs):
            raise ValueError("it has no look-up table, location/glt_x and location/glt_y with a geotransform")
        tables = [variables[f"location/glt_{axis}"].data for axis in "yx"]
        check_plausible((2, *tables[0].shape), 4, file_bytes)
        rows, columns = (np.nan_to_num(table[()]).astype(np.int32) - 1 for table in tables)  # they count from 1
        sizes = [each.data.shape[:2] for each in swaths_in(variables)]
        size, (c, a, b, f, d, e) = sizes[0] if sizes else scene.data.shape[1:], attrs["geotransform"]
        if scene.data.shape[1:] != size or rows.max() >= size[0] or columns.max() >= size[1] or scene.transform:
            raise ValueError(
                f"its table is for the sensor's {size[0]}×{size[1]} pixels, but the scene has "
                f"{scene.data.shape[1]}×{scene.data.shape[2]}{', and is on a map' * bool(scene.transform)}"
            )
        place: dict[str, Any] = {
            "transform": (a, b, c, d, e, f),
            "crs": as_text(attrs.get("spatial_ref")) or "EPSG:4326",
        }
    data = _LookingUp(scene, rows, columns)
    tags = after_work(scene.tags, history_entry("orthorectify", {"product": Path(product).name}))
    values = data if isinstance(scene.data, OnDisk) else data[:]
    return replace(
        scene, data=values, nodata=scene.nodata if data.keeps_type else scene.nodata or np.nan, **place, tags=tags
    )


class _LookingUp(OnDisk):
    def __init__(self, scene: Scene, rows: NDArray[np.int32], columns: NDArray[np.int32]) -> None:
        dtype = scene.data.dtype
        self.keeps_type = scene.nodata is not None and can_hold(dtype, scene.nodata) and not has_mask(scene.data)
        super().__init__((scene.data.shape[0], *rows.shape), dtype if self.keeps_type else float_dtype(dtype))
        self.scene, self.rows, self.columns = scene, rows, columns

    def read(self, box: Box) -> NDArray[Any]:
        result = np.full(size_of(box), self.scene.nodata if self.keeps_type else np.nan, self.dtype)
        for tile in regions(result.shape[1], result.shape[2], _TILE, _TILE):
            rows, columns = (table[box[1:]][tile] for table in (self.rows, self.columns))
            if (seen := (rows >= 0) & (columns >= 0)).any():
                rows, columns = rows[seen], columns[seen]
                top, left = rows.min(), columns.min()
                part = np.asanyarray(self.scene.data[box[0], top : rows.max() + 1, left : columns.max() + 1])
                part = part if self.keeps_type else decode(part, self.scene.nodata)
                tile.of(result)[:, seen] = part[:, rows - top, columns - left]
        return result
