"""ENVI's ways to put a scene on the map."""

import math
from typing import Any

import numpy as np

from hsirestore.cubes.cf import NOWHERE
from hsirestore.cubes.scene import Scene
from hsirestore.io._header import Header
from hsirestore.io._map_info import ARBITRARY, SYSTEM, MapInfo, stated_crs, system_fields

_RPC_NUMBERS = [f"{axis}_{kind}" for kind in ("OFF", "SCALE") for axis in ("LINE", "SAMP", "LAT", "LONG", "HEIGHT")]
_RPC_LISTS = [f"{axis}_{part}_COEFF" for axis in ("LINE", "SAMP") for part in ("NUM", "DEN")]  # of 20 each


def read_place(header: Header) -> dict[str, Any]:
    """The fields of a `Scene`."""
    place, map_info = dict[str, Any](), " ".join(header.word("map info").split())
    projection_info, wkt = (" ".join(header.fields.get(key, "").split()).strip("{} ") for key in SYSTEM[1:])
    if map_info and (transform := MapInfo.parse(map_info).transform) != NOWHERE:
        place["transform"] = transform
    if map_info or wkt:
        place["crs"] = stated_crs(map_info, projection_info, wkt)
    if (points := header.numbers("geo points")) is not None:
        if len(points) % 4:
            raise ValueError(f"geo points must be four numbers for each point, got {len(points)}")
        heights = header.numbers("geo point heights", len(points) // 4)
        columns, rows, y, x = points.reshape(-1, 4).T
        place["gcps"] = np.column_stack([rows - 1, columns - 1, x, y, 0 * x if heights is None else heights])
    if header.numbers("rpc info") is not None:
        words = header.word("rpc info").replace(",", " ").split()
        if len(words) < 90:
            raise ValueError(f"rpc info must be 90 numbers or more, got {len(words)}")
        lists = {name: " ".join(words[10 + 20 * number :][:20]) for number, name in enumerate(_RPC_LISTS)}
        place["rpcs"] = dict(zip(_RPC_NUMBERS, words, strict=False)) | lists
    return place


def place_fields(scene: Scene) -> dict[str, str]:
    """The fields of a header."""
    fields = system_fields(scene.crs) if scene.crs else {"map info": f"{ARBITRARY}, 0, North"}
    name, *words = fields.pop("map info", ARBITRARY).strip("{}").split(",")
    if scene.transform:
        a, b, c, d, e, f = scene.transform
        wide, tall = math.hypot(a, d), math.hypot(b, e)
        angle = 180 if b == d == 0 < e else math.degrees(math.atan2(d, a))
        if (b or d) and not math.isclose(wide, tall):  # GDAL and ENVI would read it differently
            raise ValueError("ENVI cannot hold a sheared grid, or a turned one of oblong pixels; write a GeoTIFF")
        rest = [word.strip() for word in words[6:]] + [f"rotation={angle!r}"] * bool(angle)
        fields["map info"] = "{" + ", ".join([name, "1", "1", *map(repr, (c, f, wide, tall)), *rest]) + "}"
    if scene.gcps:
        points = (f"{column + 1!r}, {row + 1!r}, {y!r}, {x!r}" for row, column, x, y, _ in scene.gcps)
        fields["geo points"] = "{\n" + ",\n".join(points) + "}"
        if any(point[4] for point in scene.gcps):
            fields["geo point heights"] = "{\n" + ",\n".join(repr(point[4]) for point in scene.gcps) + "}"
    if scene.rpcs:
        terms = [word for name in _RPC_NUMBERS + _RPC_LISTS for word in scene.rpcs.get(name, "").split()[:20]]
        numbers = [term for term in terms if not term.isalpha()]  # some come with their units
        fields["rpc info"] = "{\n" + ",\n".join([*map(repr, map(float, numbers)), "0", "0", "0"]) + "}"
    return fields
