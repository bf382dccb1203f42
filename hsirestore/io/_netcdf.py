"""NetCDF: writing version 4 by the CF conventions, and reading version 3, which is not HDF5."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import netcdf_file

from hsirestore._core.checks import needs_extra
from hsirestore.cubes import cf
from hsirestore.cubes.on_disk import Box, OnDisk
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import without_float16
from hsirestore.cubes.tags import under_free_names
from hsirestore.io._cf import Contents, Variable

_CHUNK = (16, 64, 64)  # bands, rows and columns
_RESERVED = ("CLASS", "NAME")  # by HDF5's dimension scales
_MERCATOR = {  # CF's names for WKT's
    "scale_factor": "scale_factor_at_central_meridian",
    "central_meridian": "longitude_of_central_meridian",
    "latitude_of_origin": "latitude_of_projection_origin",
    "false_easting": "false_easting",
    "false_northing": "false_northing",
}


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"CDF"


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    try:
        with netcdf_file(path, mmap=True) as file:
            variables = {
                name: Variable(_Classic(path, name, each.shape, each.data.dtype), each.dimensions, each._attributes)
                for name, each in file.variables.items()
            }
            contents = Contents(variables, file._attributes, path.stat().st_size)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"it is damaged, or of the CDF-5 kind, which `nccopy -4` converts ({error})") from error
    yield contents.chosen(variable, band_axis)


class _Classic:
    """The file is mapped for each read alone, so that memory does not fill with its pages."""

    def __init__(self, path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.path, self.name, self.shape, self.dtype = path, name, shape, dtype

    def __getitem__(self, index: Any) -> NDArray[Any]:
        with netcdf_file(self.path, mmap=True) as file:
            return np.array(file.variables[self.name].data[index])


@contextmanager
def create(paths: list[Path], like: Scene) -> Iterator[Scene]:
    with needs_extra("io"):
        import h5netcdf

    with _Deferring(paths[0], "w+") as stream, h5netcdf.File(stream, "w") as file:
        band = _write_bands(file, like)
        mapping = _write_place(file, like)
        dtype = without_float16(like.data.dtype)
        fill = None if like.nodata is None else dtype.type(like.nodata)
        chunks = tuple(map(min, _CHUNK, like.data.shape))
        cube = file.create_variable("cube", (band, "y", "x"), dtype, fillvalue=fill, chunks=chunks)
        cube.attrs.update(cf.unit_attributes(like) | ({"grid_mapping": "spatial_ref"} if mapping else {}))
        if others := [name for name in file.variables if name not in ("cube", band, "y", "x")]:
            cube.attrs["coordinates"] = " ".join(others)
        file.attrs["Conventions"] = "CF-1.8"
        for name, text in under_free_names(like.tags).items():
            key = " ".join(re.sub(r"[^\w .@+()-]", " ", name).split())
            key = key if key[:1].isalnum() and key not in _RESERVED else f"source {key}".strip()
            (cube if key == "units" else file).attrs[key] = text.replace("\0", " ").encode(errors="replace").decode()
        yield replace(like, data=_Writing(cube, stream))
    stream.check()


class _Deferring(io.FileIO):
    """HDF5 crashes after a write has failed, so it is never told. `check` raises the error once it has returned."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        with self._deferred():
            while rest:
                rest = rest[super().write(rest) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._deferred():
            super().truncate(size)
        return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure

    @contextmanager
    def _deferred(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error.with_traceback(None)


class _Writing(OnDisk):
    writeable = True

    def __init__(self, variable: Any, stream: _Deferring) -> None:
        super().__init__(variable.shape, variable.dtype)
        self.variable, self.stream = variable, stream

    def read(self, box: Box) -> NDArray[Any]:
        return np.asarray(self.variable[box])

    def write(self, box: Box, values: NDArray[Any]) -> None:
        self.variable[box] = values
        self.stream.check()


def _write_bands(file: Any, scene: Scene) -> str:
    """It gives their dimension's name. GDAL shows that coordinate on each band, and CF wants it to be monotonic."""
    centres, count = scene.wavelengths, scene.data.shape[0]
    band = "wavelength" if centres is not None and abs(np.sign(np.diff(centres)).sum()) == count - 1 else "band"
    file.dimensions = dict(zip((band, "y", "x"), scene.data.shape, strict=True))
    if band == "band":
        file.create_variable(band, (band,), data=np.arange(1, count + 1, dtype="i4"))
    for name, (_, values, *attrs) in cf.band_coordinates(scene, band).items():
        file.create_variable(name, (band,), data=values).attrs.update(*attrs)
    if centres is not None:
        file["wavelength"].attrs["standard_name"] = "radiation_wavelength"
    if scene.band_names is not None:
        with needs_extra("io"):
            from h5py import string_dtype

        names = np.array([name.replace("\0", " ") for name in scene.band_names.tolist()], object)
        file.create_variable("band_names", (band,), string_dtype(), data=names)
    return band


def _write_place(file: Any, scene: Scene) -> bool:
    """It says whether there is a grid mapping."""
    from hsirestore.io._gdal import rasterio

    crs = rasterio.CRS.from_user_input(scene.crs) if scene.crs else None
    mapping: dict[str, Any] = cf.grid_mapping_attributes(scene.metadata | ({"crs": crs.to_wkt()} if crs else {}))
    rows, columns = (np.arange(size) + 0.5 for size in scene.data.shape[1:])
    a, b, c, d, e, f = scene.transform or (0, 1, 0, 1, 0, 0)
    if b or d:  # no map, or a turned one. Without a falling y, GDAL would show the image upside down.
        axes = {"y": (rows[::-1], {"long_name": cf.UNMAPPED_ROWS}), "x": (columns, {})}
        if not scene.transform:  # GDAL heeds only what is marked as an axis, and then prefers it to a stated map
            axes = {name: (centres, attrs | {"axis": name.upper()}) for name, (centres, attrs) in axes.items()}
    elif crs and crs.is_geographic:
        axes = {"y": (e * rows + f, {"standard_name": "latitude", "units": "degrees_north"})}
        axes["x"] = a * columns + c, {"standard_name": "longitude", "units": "degrees_east"}
    else:
        units = {"units": {"metre": "m"}.get(crs.linear_units, crs.linear_units.replace(" ", "_"))} if crs else {}
        axes = {
            name: (centres, {"standard_name": f"projection_{name}_coordinate"} | units)
            for name, centres in (("y", e * rows + f), ("x", a * columns + c))
        }
    for name, (centres, attrs) in axes.items():
        file.create_variable(name, (name,), data=centres).attrs.update(attrs)

    if crs and crs.is_geographic:
        mapping["grid_mapping_name"] = "latitude_longitude"
    elif crs and 'PROJECTION["Transverse_Mercator"]' in crs.to_wkt():
        parameters = dict(re.findall(r'PARAMETER\["(\w+)",([^\]]+)\]', crs.to_wkt()))
        mapping["grid_mapping_name"] = "transverse_mercator"
        mapping |= {ours: float(parameters[theirs]) for theirs, ours in _MERCATOR.items() if theirs in parameters}
    if mapping:
        file.create_variable("spatial_ref", (), data=np.int32(0)).attrs.update(mapping)
    return bool(mapping)
