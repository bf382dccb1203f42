"""A scene's fields under the names of CF, GDAL and rioxarray, for a NetCDF file or a `DataArray`."""

import json
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from hsirestore.cubes.georeferencing import parsed_crs
from hsirestore.cubes.scene import Scene


def grid_mapping_attributes(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The georeferencing among a scene's `fields`, as the attributes of a grid mapping."""
    attrs = dict[str, Any]()
    if "crs" in fields:
        attrs = parsed_crs(fields["crs"]).to_cf() | dict.fromkeys(("crs_wkt", "spatial_ref"), fields["crs"])
        if attrs.get("grid_mapping_name") == "polar_stereographic" and "standard_parallel" in attrs:
            attrs["latitude_of_projection_origin"] = math.copysign(90, attrs["standard_parallel"])  # CF needs it
    if "transform" in fields:
        a, b, c, d, e, f = fields["transform"]
        attrs["GeoTransform"] = " ".join(str(float(term)) for term in (c, a, b, f, d, e))
    if "gcps" in fields:
        points = [
            {
                "type": "Feature",
                "properties": {"id": str(number), "info": "", "row": row, "col": column},
                "geometry": {"type": "Point", "coordinates": on_map},
            }
            for number, (row, column, *on_map) in enumerate(fields["gcps"], 1)
        ]
        attrs["gcps"] = json.dumps({"type": "FeatureCollection", "features": points})
    if "rpcs" in fields:
        terms = {name.lower(): text.split() for name, text in fields["rpcs"].items()}
        lists = {name: list(map(float, words)) for name, words in terms.items() if name.endswith("_coeff")}
        single = [name for name in terms if name.endswith(("_off", "_scale")) or name.startswith("err_")]
        attrs["rpcs"] = json.dumps(lists | {name: float(terms[name][0]) for name in single})
    return attrs


def map_coordinates(scene: Scene) -> dict[str, Any]:
    """The centres of the rows and the columns, unless the grid is turned."""
    a, b, c, d, e, f = scene.transform or (0, 1, 0, 1, 0, 0)
    if b or d:
        return {}
    rows, columns = (np.arange(size) + 0.5 for size in scene.data.shape[1:])
    axes = {axis["axis"]: axis for axis in parsed_crs(scene.crs).cs_to_cf()} if scene.crs else {}
    return {
        name: (name, centres, axes.get(name.upper(), {"standard_name": f"projection_{name}_coordinate"}))
        for name, centres in (("y", e * rows + f), ("x", a * columns + c))
    }


def unit_attributes(scene: Scene) -> dict[str, Any]:
    attrs: dict[str, Any] = {"reflectance_scale_factor": scene.reflectance_scale} if scene.reflectance_scale else {}
    for values, shared, each in (
        (scene.scale_factor, "scale_factor", "scales"),
        (scene.offset, "add_offset", "offsets"),
    ):
        if values is not None:
            attrs |= {shared: float(values[0])} if (values == values[0]).all() else {each: tuple(values.tolist())}
    return attrs


def band_coordinates(scene: Scene, dim: Hashable) -> dict[str, Any]:
    lengths = {"wavelength": scene.wavelengths, "fwhm": scene.fwhm}
    coords = {name: (dim, values, {"units": "nm"}) for name, values in lengths.items() if values is not None}
    return coords if scene.bad_bands is None else coords | {"bbl": (dim, (~scene.bad_bands).astype(np.uint8), {})}
