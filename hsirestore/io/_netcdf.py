"""NetCDF: writing version 4 by the CF conventions, and reading version 3, which is not HDF5."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.io import netcdf_file

from hsirestore._core.checks import needs_extra
from hsirestore.cubes import cf
from hsirestore.cubes.cf_writing import band_coordinates, grid_mapping_attributes, map_coordinates, unit_attributes
from hsirestore.cubes.on_disk import Box, OnDisk
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import without_float16
from hsirestore.cubes.tags import under_free_names
from hsirestore.io._blocks import Stored
from hsirestore.io._contents import Contents
from hsirestore.io.stacks import Chooser

_RESERVED = ("CLASS", "NAME")  # by HDF5's dimension scales


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"CDF"


@contextmanager
def chooser(path: Path) -> Iterator[Chooser]:
    def read(name: str, index: Any) -> NDArray[Any]:
        with netcdf_file(path, mmap=True) as file:  # for each read alone, so that memory does not fill with its pages
            return np.array(file.variables[name].data[index])

    try:
        with netcdf_file(path, mmap=True) as file:
            variables = {
                name: cf.Variable(Stored(x.shape, x.data.dtype, partial(read, name)), x.dimensions, x._attributes)
                for name, x in file.variables.items()
            }
            contents = Contents(variables, file._attributes, path.stat().st_size, is_netcdf=True)
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"it is damaged, or of the CDF-5 kind, which `nccopy -4` converts ({error})") from error
    yield contents.stack


@contextmanager
def create(paths: list[Path], like: Scene) -> Iterator[Scene]:
    with needs_extra("io"):
        import h5netcdf
        import h5py

    with _Deferring(paths[0], "w+") as stream, h5netcdf.File(stream, "w") as file:
        (band, coordinates), dtype = _coordinates(like), without_float16(like.data.dtype)
        file.dimensions = dict(zip((band, "y", "x"), like.data.shape, strict=True))
        for name, (dim, values, attrs) in coordinates.items():
            kind = h5py.string_dtype() if values.dtype == object else values.dtype
            file.create_variable(name, (dim,) if dim else (), kind, data=values).attrs.update(attrs)
        fill = None if like.nodata is None else dtype.type(like.nodata)
        chunks = tuple(map(min, cf.CHUNK, like.data.shape))
        cube = file.create_variable("cube", (band, "y", "x"), dtype, fillvalue=fill, chunks=chunks)
        cube.attrs.update(unit_attributes(like))
        if "spatial_ref" in coordinates:
            cube.attrs["grid_mapping"] = "spatial_ref"
        if others := [name for name in coordinates if name not in (band, "y", "x")]:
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
        super().__init__(variable.shape, variable.dtype, variable.__getitem__)
        self.variable, self.stream = variable, stream

    def write(self, box: Box, values: NDArray[Any]) -> None:
        self.variable[box] = values
        self.stream.check()


def _coordinates(scene: Scene) -> tuple[str, dict[str, Any]]:
    """The name of the bands' dimension, whose coordinate GDAL shows and CF wants monotonic; and all but the cube."""
    from hsirestore.io._gdal import rasterio

    centres, (count, height, width) = scene.wavelengths, scene.data.shape
    band = "wavelength" if centres is not None and abs(np.sign(np.diff(centres)).sum()) == count - 1 else "band"
    found: dict[str, Any] = {band: (band, np.arange(1, count + 1, dtype="i4"), {})} | band_coordinates(scene, band)
    if centres is not None:
        found["wavelength"][2]["standard_name"] = "radiation_wavelength"
    if scene.band_names is not None:
        found["band_names"] = band, np.array([name.replace("\0", " ") for name in scene.band_names], object), {}
    # For no map, or a turned one. Without a falling y, GDAL would show the image upside down. It heeds only what is
    # marked as an axis, and then prefers that to a stated map.
    y, x = ({} if scene.transform else {"axis": axis} for axis in "YX")
    found["y"] = "y", np.arange(height)[::-1] + 0.5, y | {"long_name": cf.UNMAPPED_ROWS}
    found["x"] = "x", np.arange(width) + 0.5, x
    wkt = {"crs": rasterio.CRS.from_user_input(scene.crs).to_wkt()} if scene.crs else {}
    mapping = grid_mapping_attributes(scene.metadata | wkt)
    return band, found | map_coordinates(scene) | ({"spatial_ref": ("", np.int32(0), mapping)} if mapping else {})
