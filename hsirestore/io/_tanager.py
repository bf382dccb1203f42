"""Planet's Tanager, in HDF-EOS5: ortho products on a grid, and basic ones with a latitude and longitude a pixel."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from hsirestore.cubes.scene import Scene
from hsirestore.cubes.tags import as_text, tags_among
from hsirestore.io._contents import Contents

_GRID, _SWATH = "HDFEOS/GRIDS/HYP", "HDFEOS/SWATHS/HYP"
_POINTS = 9  # control points along each side of a swath


def scene_in(contents: Contents, variable: str | None) -> Scene | None:
    cubes = {
        f"{group}/Data Fields/{name}": group
        for name in ("surface_reflectance", "toa_radiance")
        for group in (_GRID, _SWATH)
    }
    if (cube := next((name for name in cubes if name in contents.variables), None)) is None:
        return None
    scene, size = contents.scene(variable or cube, 0), contents.variables[cube].data.shape[1:]
    try:
        place = _grid(contents, *size) if cubes[cube] == _GRID else _swath(contents, *size)
    except KeyError as error:
        raise ValueError(f"it is a Tanager product without {error}, so it has no place on the map") from error
    tags = tags_among({key: x for key, x in contents.variables[cubes[cube]].attrs.items() if key != "epsg_code"})
    return replace(scene, tags=tags | (scene.tags or {}), **(place if scene.data.shape[1:] == size else {}))


def _grid(contents: Contents, height: int, width: int) -> dict[str, Any]:
    text = as_text(contents.variables["HDFEOS INFORMATION/StructMetadata.0"].data[()]) or ""
    pairs = {name: (x, y) for name, x, y in re.findall(r"(\w+)\s*=\s*\(([^,()]+),([^,()]+)\)", text)}
    left, top, right, bottom = map(float, pairs["UpperLeftPointMtrs"] + pairs["LowerRightMtrs"])  # the outer corners
    transform = (right - left) / width, 0, left, 0, (bottom - top) / height, top
    code = re.search(r"\d+", as_text(contents.variables[_GRID].attrs.get("epsg_code")) or "")
    zone = re.search(r"(?s)GCTP_UTM.*?ZoneCode=(-?)(\d+)", text)  # which is negative in the south
    if not code and not zone:
        raise KeyError("epsg_code")
    number = int(code[0]) if code else zone and (32700 if zone[1] else 32600) + int(zone[2])
    return {"crs": f"EPSG:{number}", "transform": transform}


def _swath(contents: Contents, height: int, width: int) -> dict[str, Any]:
    x, y = (contents.variables[f"{_SWATH}/Geolocation Fields/{name}"].data[()] for name in ("Longitude", "Latitude"))
    if not x.shape == y.shape == (height, width):
        raise ValueError(f"its cube has {height}×{width} pixels, but its latitudes have shape {y.shape}")
    rows, columns = (np.unique(np.linspace(0, size - 1, _POINTS).round().astype(int)) for size in (height, width))
    points = [(row + 0.5, column + 0.5, x[row, column], y[row, column], 0) for row in rows for column in columns]
    return {"crs": "EPSG:4326", "gcps": [point for point in points if abs(point[2]) <= 360 and abs(point[3]) <= 90]}
