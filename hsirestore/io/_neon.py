"""NEON's HDF5 reflectance, as tiles and as flight lines."""

import re
from dataclasses import replace
from posixpath import basename, dirname

import numpy as np

from hsirestore.cubes.scene import Scene
from hsirestore.cubes.tags import as_text, tags_among
from hsirestore.io._contents import Contents
from hsirestore.io._map_info import MapInfo


def scene_in(contents: Contents, variable: str | None) -> Scene | None:
    cube = next((name for name in contents.variables if name.endswith("/Reflectance/Reflectance_Data")), None)
    if cube is None:
        return None
    stack, group = contents.stack(variable or cube, -1, on_a_map=False), dirname(cube)
    name, scene, attrs = stack.name, stack.one(), contents.variables[group].attrs
    single = {  # such as the sun's angles
        basename(path): as_text(each.data[()])
        for path, each in contents.variables.items()
        if path.startswith(f"{group}/Metadata/") and each.data.shape in ((), (1,))
    }
    code, map_info, wkt = (single.pop(key, None) for key in ("EPSG Code", "Map_Info", "Coordinate_System_String"))
    single.pop("Proj4", None)
    bad = None
    for key in sorted(attrs):  # where water vapour absorbs
        if name == cube and scene.wavelengths is not None and re.fullmatch(r"Band_Window_\d_Nanometers", key):
            inside = (scene.wavelengths >= np.min(attrs[key])) & (scene.wavelengths <= np.max(attrs[key]))
            bad = inside if bad is None else bad | inside
    return replace(
        scene,
        bad_bands=bad,
        reflectance_scale=float(contents.variables[name].text("Scale_Factor") or 0) or None,  # it divides
        crs=f"EPSG:{code}" if code else wkt,
        transform=MapInfo.parse(map_info).transform if map_info else None,
        tags=tags_among({**attrs, **single}) | (scene.tags or {}),
    )
