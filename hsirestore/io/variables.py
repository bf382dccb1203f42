"""Finding the cube among the named arrays of a MAT or NumPy file, and storing a scene as such arrays."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import ArgumentError, check_integer
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.wavelengths import WAVELENGTH_NAMES, to_nanometres
from hsirestore.io._blocks import as_cube, check_plausible
from hsirestore.io.stacks import band_axis_of_stack, one_image, split_number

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


def to_scene(variables: Variables, variable: str | None, band_axis: int | None, path: Path, matlab: bool) -> Scene:
    """The scene in a file's variables. Only a `matlab` file has a custom for its axes."""
    numeric = {name.lower(): x for name, x in variables.items() if x.dtype.kind in "fiub" and isinstance(x, np.ndarray)}
    size = _image_size(numeric) if matlab else None
    vectors = {key: value.ravel() for key, value in numeric.items() if value.size == max(value.shape, default=1)}
    centres = next((vectors[key] for key in WAVELENGTH_NAMES if key in vectors), None)
    if centres is None and len(vectors.get("bands", [])) > 1 and to_nanometres(vectors["bands"], None) is not None:
        centres = vectors["bands"]  # as in ICVL and ARAD; elsewhere it may list band numbers

    record = _record(variables) if variable in (None, "cube") and "cube" in variables else None
    if record and record["shape"] == [*variables["cube"].shape, 1]:  # MATLAB drops a last axis of 1
        variables = {**variables, "cube": np.asarray(variables["cube"])[..., None]}
    variable, number = split_number(variable)
    name = _choose(variables, variable, size, centres)
    array, record = variables[name], record if name == "cube" else None
    check_plausible(array.shape, array.dtype.itemsize, path.stat().st_size)
    likely = 2 if matlab else band_axis_of_stack(array.shape, (each.shape for each in variables.values()))
    array, band_axis = one_image(name, array, number, band_axis)
    if band_axis is not None:
        band_axis = check_integer("band_axis", band_axis, -3, 2) % 3

    def bands_first(axis: int) -> Any:
        axes = [axis, *(other for other in range(3) if other != axis)]
        return array.transpose(axes) if isinstance(array, np.ndarray) else as_cube(array, axes, path.stat().st_size)

    if record and record["shape"] == list(array.shape):
        if band_axis not in (None, record["band_axis"]):
            raise ArgumentError(f"it records its bands on axis {record['band_axis']}, so leave out ", "band_axis")
        return Scene(bands_first(record["band_axis"]), **record["scene"])
    if size and _holds_pixels(array, size):
        array = np.asarray(array)
        if band_axis is None and array.shape[0] == array.shape[1]:
            raise ArgumentError(f"{name} is square, so pass ", "band_axis", ": 0 if its rows are bands, or else 1")
        spectra = array.T if (array.shape[1] != size[0] * size[1] if band_axis is None else band_axis) else array
        cube = spectra.reshape(len(spectra), size[1], size[0]).transpose(0, 2, 1)  # MATLAB counts down the columns
    elif len(array.shape) == 3:
        cube = bands_first(_band_axis(array.shape, band_axis, centres, matlab, likely))
    else:
        raise ValueError(
            f"{name} has shape {array.shape}; a cube has 3 axes, or is bands × pixels beside nRow and nCol"
        )

    # Our cube was cut or turned and saved again. Its values still mean the same, but its bands and place may not.
    kept = record["scene"] if record else {}
    fields: dict[str, Any] = {key: kept[key] for key in ("nodata", "reflectance_scale") if key in kept}
    fields |= {key: kept[key][0] for key in ("scale_factor", "offset") if len(set(kept.get(key, []))) == 1}
    if centres is not None and len(centres) == len(cube):
        fields["wavelengths"] = to_nanometres(centres, None)
    if len(vectors.get("bbl", [])) == len(cube):
        fields["bad_bands"] = vectors["bbl"] == 0
    return Scene(cube, **fields)


def _choose(
    variables: Variables, variable: str | None, size: tuple[int, int] | None, centres: NDArray[Any] | None
) -> str:
    def listed(names: Any) -> str:
        return ", ".join(f"{name} {variables[name].shape}" for name in names) or "nothing"

    if variable is not None:
        if variable not in variables:
            raise ValueError(f"it has no variable {variable!r}; it holds {listed(variables)}")
        return variable
    arrays = {name: value for name, value in variables.items() if value.dtype.kind in "fiuc"}
    cubes = [name for name, x in arrays.items() if len(x.shape) == 3 or (size and _holds_pixels(x, size))]
    cubes = cubes or [name for name, x in arrays.items() if len(x.shape) == 4]
    if centres is not None and len(centres) > 3:  # so a colour picture beside the cube is no choice
        cubes = [name for name in cubes if arrays[name].shape[-1] != 3 or len(centres) in arrays[name].shape] or cubes
    if not cubes:
        raise ValueError(
            f"it has no 3-D array, and none of bands × pixels beside nRow and nCol; it holds {listed(variables)}"
        )
    if len(cubes) > 1:
        raise ArgumentError("it holds several cubes, so pass ", "variable", f" as one of {listed(cubes)}")
    return cubes[0]


def _band_axis(
    shape: tuple[int, ...], given: int | None, centres: NDArray[Any] | None, matlab: bool, likely: int | None
) -> int:
    if given is not None:
        return given
    matches = [axis for axis, size in enumerate(shape) if centres is not None and size == len(centres)]
    if matlab and matches and 2 not in matches:
        raise ArgumentError(
            f"its cube has shape {shape}, whose last axis does not match its wavelengths, so pass ",
            "band_axis",
            f": {matches[0]} as the wavelengths suggest, or -1 for (H, W, bands)",
        )
    if likely is not None and (matlab or len(matches) != 1):
        return likely
    if len(matches) != 1:
        raise ArgumentError(
            f"its cube has shape {shape}, so pass ", "band_axis", ": -1 for (H, W, bands), or 0 for (bands, H, W)"
        )
    return matches[0]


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
