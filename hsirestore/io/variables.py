"""Finding the cube among the named arrays of a MAT or NumPy file, and storing a scene as such arrays."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import ArgumentError
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.wavelengths import WAVELENGTH_NAMES, to_nanometres
from hsirestore.io._blocks import as_cube, check_plausible
from hsirestore.io.stacks import Stack, choose, given_axis, likely_axis

FORMAT_VERSION = 2  # version 1 has no tags
RECORD = "hsirestore"  # the variable that holds our metadata, as JSON
Variables = Mapping[str, Any]  # arrays, or what reads as one when it is sliced

_SIZES = (("nrow", "ncol"), ("nrows", "ncols"), ("lines", "cols"), ("lines", "samples"), ("rows", "cols"), ("h", "w"))


def to_variables(scene: Scene, band_axis: int) -> dict[str, Any]:
    """The cube, our record of it, and the wavelengths once more for other programs."""
    cube = np.moveaxis(scene.data, 0, band_axis) if band_axis else scene.data
    record = {"format_version": FORMAT_VERSION, "shape": cube.shape, "band_axis": band_axis, "scene": scene.metadata}
    variables = {"cube": cube, RECORD: json.dumps(record, default=np.ndarray.tolist)}
    return variables if scene.wavelengths is None else variables | {"wavelengths": scene.wavelengths}


def to_stack(variables: Variables, variable: str | None, band_axis: int | None, path: Path, matlab: bool) -> Stack:
    """The images in a file's variables. Only a `matlab` file has a custom for its axes."""
    numeric = {name.lower(): x for name, x in variables.items() if x.dtype.kind in "fiub" and isinstance(x, np.ndarray)}
    size = _image_size(numeric) if matlab else None
    vectors = {key: value.ravel() for key, value in numeric.items() if value.size == max(value.shape, default=1)}
    centres = next((vectors[key] for key in WAVELENGTH_NAMES if key in vectors), None)
    if centres is None and len(vectors.get("bands", [])) > 1 and to_nanometres(vectors["bands"], None) is not None:
        centres = vectors["bands"]  # as in ICVL and ARAD; elsewhere it may list band numbers

    record = _record(variables) if variable in (None, "cube") and "cube" in variables else None
    if record and record["shape"] == [*variables["cube"].shape, 1]:  # MATLAB drops a last axis of 1
        variables = {**variables, "cube": variables["cube"][()][..., None]}
    name, number = choose(variables, variable, _cubes(variables, size, centres))
    array, record = variables[name], record if name == "cube" else None
    shape, axis = array.shape, given_axis(band_axis, array.shape)
    check_plausible(shape, array.dtype.itemsize, path.stat().st_size)
    is_as_recorded = record is not None and record["shape"] == list(shape)
    if record and is_as_recorded:
        if axis not in (None, record["band_axis"]):
            raise ArgumentError(f"it records its bands on axis {record['band_axis']}, so leave out ", "band_axis")
        axis = record["band_axis"]
    elif size and _holds_pixels(array, size):
        if axis is None and shape[0] == shape[1]:
            raise ArgumentError(f"{name} is square, so pass ", "band_axis", ": 0 if its rows are bands, or else 1")
        spectra = array[()].T if (shape[1] != size[0] * size[1] if axis is None else axis) else array[()]
        array, axis = spectra.reshape(-1, size[1], size[0]).transpose(0, 2, 1), 0  # MATLAB counts down the columns
    elif len(shape) not in (3, 4):
        raise ValueError(f"{name} has shape {shape}; a cube has 3 axes, or is bands × pixels beside nRow and nCol")
    elif axis is None:
        matches = [n for n, side in enumerate(shape[-3:]) if centres is not None and side == len(centres)]
        if matlab and matches and 2 not in matches:
            problem = f"its cube has shape {shape}, whose last axis does not match its wavelengths, so pass "
            raise ArgumentError(problem, "band_axis", f": {matches[0]} as they suggest, or -1 for (H, W, bands)")
        shapes = (each.shape for each in variables.values())
        axis = 2 if matlab else matches[0] if len(matches) == 1 else likely_axis(name, shape, shapes)

    fields, axes = record["scene"] if record else {}, [axis, *(other for other in range(3) if other != axis)]
    if not is_as_recorded:
        # If our cube was cut or turned and saved again, its values mean the same, but its bands and place may not.
        shared = {key: fields[key][0] for key in ("scale_factor", "offset") if len(set(fields.get(key, []))) == 1}
        fields = shared | {key: fields.get(key) for key in ("nodata", "reflectance_scale")}
        if centres is not None and len(centres) == array.shape[axis - 3]:
            fields["wavelengths"] = to_nanometres(centres, None)
        if len(vectors.get("bbl", [])) == array.shape[axis - 3]:
            fields["bad_bands"] = vectors["bbl"] == 0
    return Stack(name, shape, lambda n: Scene(as_cube(array, axes, path.stat().st_size, n), **fields), number)


def _cubes(variables: Variables, size: tuple[int, int] | None, centres: NDArray[Any] | None) -> list[str]:
    arrays = {name: value for name, value in variables.items() if value.dtype.kind in "fiuc"}
    cubes = [name for name, x in arrays.items() if len(x.shape) == 3 or (size and _holds_pixels(x, size))]
    if centres is None or len(centres) <= 3:
        return cubes
    # A colour picture beside the cube is no choice.
    return [name for name in cubes if arrays[name].shape[-1] != 3 or len(centres) in arrays[name].shape] or cubes


def _image_size(numeric: Variables) -> tuple[int, int] | None:
    for rows, columns in _SIZES:
        sides = [numeric[name].item() for name in (rows, columns) if name in numeric and numeric[name].size == 1]
        if len(sides) == 2 and all(float(side).is_integer() for side in sides):
            return int(sides[0]), int(sides[1])
    return None


def _holds_pixels(array: NDArray[Any], size: tuple[int, int]) -> bool:
    return len(array.shape) == 2 and size[0] * size[1] in array.shape and min(array.shape) > 1


def _record(variables: Variables) -> dict[str, Any] | None:
    if RECORD not in variables or variables[RECORD].dtype.kind != "U":
        return None
    record: dict[str, Any] = json.loads(variables[RECORD].item())
    if (version := record.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"it has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade")
    return record
