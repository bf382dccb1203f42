"""What CF, GDAL and rioxarray say of a cube: one reader for NetCDF and HDF5 files, and for a `DataArray`."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any, NamedTuple

import numpy as np

from hsirestore._core.layout import Array
from hsirestore.cubes.cf_gaps import LIMITS, MARKS
from hsirestore.cubes.georeferencing import through_centres
from hsirestore.cubes.scene import unit_fields
from hsirestore.cubes.tags import as_text, canonical, tags_among
from hsirestore.cubes.wavelengths import WAVELENGTH_NAMES, to_nanometres

BANDS = ("band", "bands", "wavelength", "wavelengths")
ROWS = ("y", "lat", "latitude", "northing", "row", "rows", "line", "lines", "downtrack")
COLUMNS = ("x", "lon", "longitude", "easting", "col", "column", "columns", "sample", "samples", "crosstrack")
NOWHERE = (1, 0, 0, 0, 1, 0)  # the transform that rioxarray states for a file without one
UNMAPPED_ROWS = "rows from the bottom"  # the name of a y that only keeps GDAL from turning the image over
CHUNK = (16, 64, 64)  # of the NetCDF files that we write


class Variable(NamedTuple):
    data: Any  # it has a shape and a dtype, and is read when it is sliced
    dims: tuple[str, ...]  # "" for one without a name
    attrs: Mapping[str, Any]

    def text(self, name: str) -> str | None:
        return as_text(self.attrs.get(name))


def in_order(dims: Sequence[str], bands: int) -> list[int]:
    """The axes of the bands, the rows and the columns. Those without a known name are taken in their order."""
    first, second = (axis for axis in range(3) if axis != bands)
    is_turned = dims[first].lower() in COLUMNS or dims[second].lower() in ROWS
    return [bands, second, first] if is_turned else [bands, first, second]


@dataclass(frozen=True)
class Described:
    """A cube among the variables of a file, or among the coordinates of a `DataArray`."""

    name: str
    variables: Mapping[str, Variable]  # under their paths
    attrs: Mapping[str, Any]  # its own, over those of its file

    def vector(self, names: Iterable[str], length: int, dim: str, kinds: str = "fiub") -> Variable | None:
        """The nearest variable with one of these names and so many values, unless it lies along another dimension."""
        found = [
            (dirname(path) != dirname(self.name), number, path)
            for number, name in enumerate(names)
            for path, (data, dims, _) in self.variables.items()
            if basename(path).lower() == name.lower()
            and data.dtype.kind in kinds
            and math.prod(data.shape) == length == max(data.shape, default=1)
            and not (dim and any(dims) and dim not in dims)
        ]
        chosen = self.variables[min(found)[2]] if found else None
        return chosen and chosen._replace(data=np.asarray(chosen.data[()]).ravel())

    def per_band(self, names: Sequence[str], count: int, dim: str, kinds: str = "fiub") -> Variable | None:
        """A variable, or else an attribute."""
        attrs = {key.lower(): np.asarray(value) for key, value in self.attrs.items() if key.lower() in names}
        listed = (Variable(attrs[name], (), {}) for name in names if name in attrs and attrs[name].shape == (count,))
        return self.vector(names, count, dim, kinds) or next(listed, None)

    def bad_bands(self, count: int, dim: str) -> Array | None:
        good = self.per_band(("bbl", "good_wavelengths"), count, dim)
        return None if good is None else good.data.astype(float) == 0

    def band_fields(self, count: int, dim: str) -> dict[str, Any]:
        """The fields of a `Scene`, but for its no-data and its place."""
        centres, widths, gains, offsets = (
            self.per_band(names, count, dim) for names in (WAVELENGTH_NAMES, ["fwhm"], ["scales"], ["offsets"])
        )
        names = self.per_band(("band_names", "mask_bands", "observation_bands", "long_name"), count, dim, "OSU")
        axis = self.vector([dim], count, dim)  # the bands' own coordinate may be a length, under any name
        centres = centres or (axis if axis and axis.text("units") else None)
        unit = (centres and centres.text("units")) or as_text(self.attrs.get("wavelength_units"))
        middles = centres and _as_written(centres.data)
        gain = self.attrs.get("scale_factor", gains and gains.data)
        return {
            "wavelengths": centres and to_nanometres(middles, unit),
            "fwhm": widths and to_nanometres(_as_written(widths.data), widths.text("units") or unit, middles),
            "bad_bands": self.bad_bands(count, dim),
            "band_names": names and [as_text(name) or "" for name in names.data],
            **unit_fields(gain, self.attrs.get("add_offset", offsets and offsets.data)),
            "reflectance_scale": as_text(self.attrs.get("reflectance_scale_factor")),
            "tags": tags_among({key: value for key, value in self.attrs.items() if not _marks_gaps(key, value)}),
        }

    @property
    def mapping(self) -> str | None:
        """The name of the variable whose attributes describe the map."""
        names = [(as_text(self.attrs.get("grid_mapping")) or "").split(":")[0], "spatial_ref", "crs"]
        paths = (path for name in names for path in (f"{dirname(self.name)}/{name}", name))
        return next((path for path in paths if path in self.variables), None)

    def place(self, dims: Sequence[str], size: Sequence[int]) -> tuple[dict[str, Any], str | None]:
        """The fields of a `Scene` that put it on the map; and what was stated of that, but could not be read."""
        stated = {**self.attrs, **(self.variables[self.mapping].attrs if self.mapping else {})}
        crs = next(filter(None, map(as_text, map(stated.get, ("crs_wkt", "spatial_ref", "epsg_code", "crs")))), "")
        transform, centres = self.transform(dims, size), self._centres(dims, size)
        projection, y = as_text(stated.get("grid_mapping_name")), self.vector(dims[:1], size[0], dims[0])
        if not crs and centres and y and (y.text("units") or dims[0]).lower().startswith(("degree", "lat")):
            crs = "EPSG:4326" if projection in (None, "latitude_longitude") else ""
        if transform == NOWHERE or (not crs and self.stated_transform in (None, NOWHERE) and _counts_pixels(transform)):
            transform = None
        fields = {"crs": f"EPSG:{crs}" if crs.isdecimal() else crs or None, "transform": transform, **self.control}
        if crs and centres and transform is None and min(size) > 1 and not self.control:
            return fields, f"{dims[0]} and {dims[1]} are not evenly spaced, so no transform can put it on the map"
        return fields, f"{projection} has no crs_wkt, so that system is not read" if projection and not crs else None

    def transform(self, dims: Sequence[str], size: Sequence[int]) -> tuple[float, ...] | None:
        """That which the coordinates give, or without them the stated one. Only they follow a slice."""
        centres = self._centres(dims, size)
        return through_centres(*centres, self.stated_transform) if centres else self.stated_transform

    @property
    def stated_transform(self) -> tuple[float, ...] | None:
        stated = self.variables[self.mapping].attrs if self.mapping else self.attrs
        if not (text := as_text(stated.get("GeoTransform"))):
            return None
        c, a, b, f, d, e = map(float, text.strip("{}").replace(",", " ").split())  # GDAL's order
        return a, b, c, d, e, f

    @property
    def control(self) -> dict[str, Any]:
        """The transform's stand-ins."""
        stated, found = self.variables[self.mapping].attrs if self.mapping else {}, dict[str, Any]()
        if gcps := stated.get("gcps"):
            found["gcps"] = [
                (point["properties"]["row"], point["properties"]["col"], *[*point["geometry"]["coordinates"], 0][:3])
                for point in (gcps if isinstance(gcps, dict) else json.loads(gcps))["features"]
            ]
        if rpcs := stated.get("rpcs"):
            terms = {name.upper(): value for name, value in json.loads(rpcs).items() if value is not None}
            found["rpcs"] = {name: " ".join(map(str, np.ravel(value))) for name, value in terms.items()}
        return found

    def _centres(self, dims: Sequence[str], size: Sequence[int]) -> tuple[Array, Array] | None:
        """The x and the y of each pixel."""
        y, x = (self.vector([dim], length, dim, "fiu") for dim, length in zip(dims, size, strict=True))
        if y and y.text("long_name") == UNMAPPED_ROWS:
            return None
        turned = [self.variables[name] for name in ("xc", "yc") if name in self.variables]
        if len(turned) == 2 and all(sorted(each.dims) == sorted(dims) for each in turned):
            xc, yc = (np.asarray(data[()]).transpose(list(map(own.index, dims))) for data, own, _ in turned)
            return xc, yc
        return (np.broadcast_to(x.data, size), np.broadcast_to(y.data[:, None], size)) if x and y else None


def _marks_gaps(name: str, value: Any) -> bool:
    return canonical(name) in MARKS or (name in LIMITS and not isinstance(value, str))


def _counts_pixels(transform: tuple[float, ...] | None) -> bool:
    """Whether the coordinates only number the rows and columns from 0, perhaps after a resampling."""
    a, b, c, d, e, f = transform or NOWHERE
    return a > 0 and e > 0 and b == d == 0 and {round(c, 6), round(f, 6)} <= {0, -0.5}


def _as_written(values: Array) -> Array:
    """A float32 of 0.45 is 0.45, and not 0.449999988."""
    return values.astype(str).astype(np.float64)
