"""Finding a cube among the variables of a NetCDF or HDF5 file, by the names that CF and its users give them."""

import warnings
from collections.abc import Iterable, Mapping
from posixpath import basename, dirname
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import ArgumentError, check_integer
from hsirestore.cubes import cf
from hsirestore.cubes.on_disk import Box, OnDisk
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.tags import as_text, canonical, tags_among
from hsirestore.cubes.units import unit_fields
from hsirestore.cubes.wavelengths import WAVELENGTH_NAMES, to_nanometres
from hsirestore.io._blocks import as_cube
from hsirestore.io.stacks import band_axis_of_stack, one_image, split_number

_NODATA = ("fillvalue", "missingvalue", "nodata", "nodatavalue", "dataignorevalue")


class Variable(NamedTuple):
    data: Any  # it has a shape and a dtype, and is read when it is sliced
    dims: tuple[str, ...]  # "" for one without a name
    attrs: Mapping[str, Any]

    def text(self, name: str) -> str | None:
        return as_text(self.attrs.get(name))


class Contents(NamedTuple):
    variables: Mapping[str, Variable]  # under their paths, without the first slash
    attrs: Mapping[str, Any]
    file_bytes: int

    def chosen(self, variable: str | None, band_axis: int | None) -> Scene:
        name, number = (variable, None) if variable in self.variables else split_number(variable)
        return self.scene(self.choose(name), band_axis, number=number)

    def choose(self, variable: str | None) -> str:
        """The one cube, or the `variable` by its path or its last name."""
        cubes = [name for name, (data, _, _) in self.variables.items() if _is_cube(data)]
        cubes = cubes or [name for name, (data, _, _) in self.variables.items() if len(data.shape) == 4]
        if variable is not None:
            found = [name for name in self.variables if name == variable.strip("/")]
            found = found or [name for name in self.variables if basename(name) == variable]
            if len(found) != 1:
                problem = f"several variables named {variable!r}" if found else f"no variable {variable!r}"
                raise ValueError(f"it has {problem}; it holds {self._listed(found or cubes)}")
            return found[0]
        if not cubes:
            raise ValueError(f"it has no 3-D array; it holds {self._listed(self.variables)}")
        if len(cubes) > 1:
            raise ArgumentError("it holds several cubes, so pass ", "variable", f" as one of {self._listed(cubes)}")
        return cubes[0]

    def vector(self, names: Iterable[str], length: int, beside: str, dim: str = "") -> Variable | None:
        """The nearest variable with one of these names and so many values, unless it lies along another dimension."""
        found = [
            (dirname(path) != dirname(beside), number, path)
            for number, name in enumerate(names)
            for path, (data, dims, _) in self.variables.items()
            if basename(path).lower() == name.lower()
            and np.prod(data.shape) == length == max(data.shape, default=1)
            and not (dim and any(dims) and dim not in dims)
        ]
        chosen = self.variables[min(found)[2]] if found else None
        return chosen and chosen._replace(data=np.ravel(chosen.data[()]))

    def scene(self, name: str, band_axis: int | None, on_a_map: bool = True, number: int | None = None) -> Scene:
        data, dims, attrs = cube = self.variables[name]
        (data, band_axis), dims = one_image(name, data, number, band_axis), dims[-3:]
        if data.dtype.kind not in "fiu" or len(data.shape) not in (2, 3):
            raise ValueError(f"{name} holds {data.dtype} of shape {data.shape}; a cube has 3 axes of real numbers")
        if len(data.shape) == 2:
            data, dims, band_axis = _OneBand(data), ("band", *dims), 0
        axes = self._axes(name, data.shape, dims, band_axis)
        values, (band, *sides) = as_cube(data, axes, self.file_bytes), [dims[axis] for axis in axes]
        values, nodata = _with_nodata(values, cube)
        gain, offset = (
            attrs.get(one, attrs.get(each)) for one, each in (("scale_factor", "scales"), ("add_offset", "offsets"))
        )
        tags = tags_among({**self.attrs, **attrs})
        fields: dict[str, Any] = {
            **unit_fields(gain, offset),
            "reflectance_scale": cube.text("reflectance_scale_factor"),
            "tags": {key: text for key, text in tags.items() if canonical(key) not in _NODATA},
        }
        place = self._place(name, sides, values.shape[1:]) if on_a_map else {}
        return Scene(values, nodata=nodata, **fields, **self._spectrum(name, band, len(values)), **place)

    def _axes(self, name: str, shape: tuple[int, ...], dims: tuple[str, ...], band_axis: int | None) -> list[int]:
        """Those of the bands, the rows and the columns."""
        bands, rows, columns = (
            [n for n in range(3) if dims[n].lower() in names] for names in (cf.BANDS, cf.ROWS, cf.COLUMNS)
        )
        bands = bands or [n for n in range(3) if rows and columns and n not in rows + columns]
        bands = bands or [n for n in range(3) if self._per_band(name, WAVELENGTH_NAMES, shape[n], dims[n])]
        if band_axis is not None and not (len(bands) == 1 and any(dims)):
            bands = [check_integer("band_axis", band_axis, -3, 2) % 3]
        if len(bands) != 1:
            likely = band_axis_of_stack(
                self.variables[name].data.shape, (x.data.shape for x in self.variables.values())
            )
            bands = [] if likely is None else [likely]
        if not bands:
            advice = ": -1 for (H, W, bands), or 0 for (bands, H, W)"
            raise ArgumentError(f"{name} has shape {shape}, so pass ", "band_axis", advice)
        first, second = (axis for axis in range(3) if axis != bands[0])
        return [bands[0], second, first] if first in columns or second in rows else [bands[0], first, second]

    def _per_band(self, cube: str, names: Iterable[str], count: int, dim: str) -> Variable | None:
        """A variable, or else an attribute of the cube or of the file."""
        attrs = {key.lower(): value for key, value in {**self.attrs, **self.variables[cube].attrs}.items()}
        listed = (attrs[name] for name in names if name in attrs and np.shape(attrs[name]) == (count,))
        return self.vector(names, count, cube, dim) or next((Variable(values, (), {}) for values in listed), None)

    def _spectrum(self, cube: str, dim: str, count: int) -> dict[str, Any]:
        centres, widths, good, names = (
            self._per_band(cube, names, count, dim)
            for names in (
                WAVELENGTH_NAMES,
                ("fwhm",),
                ("bbl", "good_wavelengths"),
                ("band_names", "mask_bands", "observation_bands"),
            )
        )
        axis = self.vector([dim], count, cube, dim)  # the bands' own coordinate may be a length, under any name
        centres = centres or (axis if axis and axis.text("units") else None)
        unit = (centres and centres.text("units")) or as_text(
            {**self.attrs, **self.variables[cube].attrs}.get("wavelength_units")
        )
        middles = centres and _as_written(centres.data)
        return {
            "wavelengths": centres and to_nanometres(middles, unit),
            "fwhm": widths and to_nanometres(_as_written(widths.data), widths.text("units") or unit, middles),
            "bad_bands": good and good.data == 0,
            "band_names": names and [as_text(name) or "" for name in names.data],
        }

    def _place(self, cube: str, dims: list[str], size: tuple[int, ...]) -> dict[str, Any]:
        wanted = [(self.variables[cube].text("grid_mapping") or "").split(":")[0], "spatial_ref", "crs"]
        paths = (path for name in wanted for path in (f"{dirname(cube)}/{name}", name) if path in self.variables)
        mapping = next((self.variables[path].attrs for path in paths), {**self.attrs, **self.variables[cube].attrs})
        stated = {key: as_text(value) for key, value in mapping.items()}
        crs = next(filter(None, map(stated.get, ("crs_wkt", "spatial_ref", "epsg_code", "crs"))), None)
        y, x = (self.vector([dim], length, cube, dim) for dim, length in zip(dims, size, strict=True))
        transform = cf.stated_transform(stated)
        if y and x and {y.data.dtype.kind, x.data.dtype.kind} <= set("fiu") and y.text("long_name") != cf.UNMAPPED_ROWS:
            eastings, northings = np.meshgrid(x.data, y.data, copy=False)
            transform = cf.through_centres(eastings, northings, transform)
            if not crs and (y.text("units") or dims[0]).lower().startswith(("degree", "lat")):
                crs = "EPSG:4326" if stated.get("grid_mapping_name") in (None, "latitude_longitude") else None
            if transform is None and crs and min(size) > 1:
                warnings.warn(
                    f"{dims[0]} and {dims[1]} are not evenly spaced, so {cube} has no place on the map", stacklevel=1
                )
            if transform and not crs and "GeoTransform" not in stated and cf.counts_pixels(transform):
                transform = None
        if not crs and stated.get("grid_mapping_name"):
            warnings.warn(
                f"the grid mapping of {cube} has no crs_wkt, so its coordinate system is not read", stacklevel=1
            )
        crs = f"EPSG:{crs}" if crs and crs.isdecimal() else crs
        return {"crs": crs, "transform": None if transform == cf.NOWHERE else transform, **cf.control(stated)}

    def _listed(self, names: Iterable[str]) -> str:
        return ", ".join(f"{name} {self.variables[name].data.shape}" for name in list(names)[:30]) or "nothing"


def _is_cube(data: Any) -> bool:
    """It may have one time before its three axes."""
    return data.dtype.kind in "fiu" and (len(data.shape) == 3 or (len(data.shape) == 4 and data.shape[0] == 1))


def _as_written(values: NDArray[Any]) -> NDArray[np.float64]:
    """A float32 of 0.45 is 0.45, and not 0.449999988."""
    return np.asarray(values).astype(str).astype(np.float64)


class _OneBand:
    def __init__(self, image: Any) -> None:
        self.image, self.shape, self.dtype = image, (1, *image.shape), image.dtype
        self.chunks = (1, *image.chunks) if getattr(image, "chunks", None) else None

    def __getitem__(self, box: Box) -> Any:
        return self.image[box[1:]][None]


class _Reread(OnDisk):
    """As another type of the same size, and with a second no-data value turned into the first."""

    def __init__(self, data: OnDisk, dtype: np.dtype[Any], marks: NDArray[Any]) -> None:
        super().__init__(data.shape, dtype)
        self.data, self.marks, self.block = data, marks, data.block

    def read(self, box: Box) -> NDArray[Any]:
        values = self.data.read(box).view(self.dtype)
        return np.where(np.isin(values, self.marks[1:]), self.marks[0], values) if len(self.marks) > 1 else values


def _with_nodata(data: OnDisk, cube: Variable) -> tuple[OnDisk, Any]:
    attrs = {canonical(key): value for key, value in cube.attrs.items()}
    stated = [mark for key in _NODATA if key in attrs for mark in np.ravel(attrs[key]).tolist()]
    marks = np.array(list(dict.fromkeys(float(mark) if isinstance(mark, str | bytes) else mark for mark in stated)))
    is_unsigned = data.dtype.kind == "i" and as_text(attrs.get("unsigned")) == "true"
    dtype = np.dtype(f"u{data.dtype.itemsize}") if is_unsigned else data.dtype
    if is_unsigned or len(marks) > 1:
        marks = marks.astype(data.dtype).view(dtype)
        data = _Reread(data, dtype, marks)
    return data, marks[0].item() if len(marks) else None
