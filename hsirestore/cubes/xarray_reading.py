"""What a `DataArray` says of its cube, under the names that CF and rioxarray use."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import DataArray

from hsirestore._core.checks import check_integer
from hsirestore._core.layout import check_array
from hsirestore.cubes.cf import (
    BANDS,
    COLUMNS,
    IMAGES,
    NODATA,
    NOWHERE,
    ROWS,
    UNMAPPED_ROWS,
    control,
    counts_pixels,
    stated_transform,
    through_centres,
)
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import can_hold
from hsirestore.cubes.tags import tags_among
from hsirestore.cubes.units import unit_fields
from hsirestore.cubes.wavelengths import to_nanometres


def to_scene(array: DataArray, band_axis: int | None) -> Scene:
    if not isinstance(array, DataArray):
        raise TypeError(f"array must be an xarray.DataArray, got {type(array).__name__}")
    dims = find_dims(array, "array", band_axis)
    if len(dims) != 3:
        raise ValueError(f"a scene is one image, but array has the dimensions {array.dims}; select one along {dims[0]}")
    fields = scene_fields(array, dims)
    if (
        fields["crs"]
        and not fields.keys() & {"gcps", "rpcs"}
        and set(dims[1:]) <= array.coords.keys()
        and axes_transform(array, dims) is None
    ):
        raise ValueError(
            f"array's {dims[1]} and {dims[2]} are not evenly spaced, so no transform can put it on the map"
        )
    return Scene(array.transpose(*dims).data, **fields)


def find_dims(array: DataArray, name: str, band_axis: int | None) -> tuple[Hashable, ...]:
    """The dimensions that hold (N,) bands, H and W. Those without a known name are taken in their order."""
    check_array(name, array)
    named = _named(array.dims, BANDS)
    if len(named) != 1 and band_axis is None:
        raise ValueError(
            f"{name} has the dimensions {array.dims}, so say where its bands are: "
            f"name just one of them {', '.join(BANDS[:-1])} or {BANDS[-1]}, or pass band_axis where that is taken"
        )
    if len(named) != 1:
        named = [array.dims[check_integer("band_axis", band_axis, -array.ndim, array.ndim - 1)]]
    if _named(named, ROWS + COLUMNS):
        raise ValueError(
            f"band_axis={band_axis} would take {name}'s {named[0]} for its bands; name their dimension band"
        )
    # What is not named for a row, a column or time goes in their order into the places that are left.
    rest = [dim for dim in array.dims if dim != named[0]]
    places = [_named(rest, names)[:1] for names in (IMAGES, ROWS, COLUMNS)][-len(rest) :]
    others = (dim for dim in rest if [dim] not in places)
    *images, rows, columns = (place[0] if place else next(others) for place in places)
    return (*images, named[0], rows, columns)


def stored_nodata(array: DataArray) -> float | None:
    """The value that marks no-data in the array as it is now. xarray and rioxarray may have turned it into NaN."""
    stated = [array.attrs[key] for key in NODATA if array.attrs.get(key) is not None]
    if not stated and hasattr(array, "rio"):
        stated = [array.rio.nodata]  # `set_nodata` leaves no attribute
    value = np.ravel(stated[0])[0] if stated else None
    return None if value is None or np.isnan(float(value)) else float(value)


def kept_nodata(array: DataArray) -> float | None:
    """The value to store for no-data, when the array or a result of it is written."""
    stated, encoded = stored_nodata(array), array.encoding.get("_FillValue")
    if stated is not None or encoded is None:
        return stated
    # The values were unpacked as they were read, and a valid one may now equal what used to mark no-data.
    gain = array.encoding.get("scale_factor", array.encoding.get("scales", 1))
    offset = array.encoding.get("add_offset", array.encoding.get("offsets", 0))
    twins = np.ravel(np.subtract(float(encoded), offset) / gain).round(3)
    packed = np.dtype(array.encoding.get("dtype", array.dtype))
    clashes = packed.kind != "f" and any(twin != encoded and can_hold(packed, twin) for twin in twins)
    return None if clashes else float(encoded)


def bad_bands(array: DataArray, band: Hashable) -> Any:
    """True for each band that `bbl` marks as bad. A lazy coordinate stays lazy."""
    good = _per_band(array, band, "bbl")
    return None if good is None else good == 0


def grid_mapping(array: DataArray) -> Hashable | None:
    """The name of the scalar coordinate whose attributes describe the map."""
    names = (array.encoding.get("grid_mapping"), array.attrs.get("grid_mapping"), "spatial_ref", "crs")
    return next((name for name in names if name in array.coords), None)


def scene_fields(array: DataArray, dims: Sequence[Hashable]) -> dict[str, Any]:
    """Every field of a `Scene` but its data."""
    band, attrs = dims[-3], array.attrs
    bad = bad_bands(array, band)
    gain, offset = (
        attrs.get(shared, _per_band(array, band, each))
        for shared, each in (("scale_factor", "scales"), ("add_offset", "offsets"))
    )
    names = _per_band(array, band, "band_names", str)
    return {
        "nodata": kept_nodata(array),
        "bad_bands": None if bad is None else np.asarray(bad),
        **unit_fields(gain, offset),
        "reflectance_scale": attrs.get("reflectance_scale_factor"),
        "band_names": _per_band(array, band, "long_name", str) if names is None else names,
        "tags": tags_among(attrs),
        **_spectrum(array, band),
        **place(array, dims),
    }


def place(array: DataArray, dims: Sequence[Hashable]) -> dict[str, Any]:
    """The fields of a `Scene` that put it on the map."""
    stated, transform = _mapping_attributes(array), axes_transform(array, dims)
    crs = stated.get("crs_wkt") or stated.get("spatial_ref") or array.attrs.get("crs")
    if not crs and hasattr(array, "rio") and array.rio.crs:
        crs = array.rio.crs.to_wkt()
    if transform is not None and not crs and counts_pixels(transform):
        transform = None
    return {"crs": crs or None, "transform": None if transform == NOWHERE else transform, **control(stated)}


def axes_transform(array: DataArray, dims: Sequence[Hashable]) -> tuple[float, ...] | None:
    """The transform that the coordinates give, or without them the stated one. Only they follow a slice."""
    stated, (rows, columns) = stated_transform(_mapping_attributes(array)), dims[-2:]
    if rows in array.coords and array.coords[rows].attrs.get("long_name") == UNMAPPED_ROWS:
        return stated
    if all(name in array.coords and array.coords[name].ndim == 2 for name in ("xc", "yc")):  # a turned grid
        x, y = (array.coords[name].transpose(rows, columns).data for name in ("xc", "yc"))
    elif all(dim in array.coords and array.coords[dim].dtype.kind in "fiu" for dim in (rows, columns)):
        x, y = np.meshgrid(array.coords[columns].values, array.coords[rows].values, copy=False)
    else:
        return stated
    return through_centres(x, y, stated)


def _mapping_attributes(array: DataArray) -> dict[Any, Any]:
    mapping = grid_mapping(array)
    return {} if mapping is None else array.coords[mapping].attrs


def _spectrum(array: DataArray, band: Hashable) -> dict[str, Any]:
    name = "wavelengths" if "wavelengths" in array.coords and "wavelength" not in array.coords else "wavelength"
    centres, widths = (_per_band(array, band, key) for key in (name, "fwhm"))
    found = dict[str, Any]()
    for field, key, values in (("wavelengths", name, centres), ("fwhm", "fwhm", widths)):
        if values is not None:
            units = [array.coords[other].attrs.get("units") for other in (key, name) if other in array.coords]
            unit = next(filter(None, [*units, array.attrs.get("wavelength_units")]), None)
            found[field] = to_nanometres(np.asarray(values), unit, None if centres is None else np.asarray(centres))
    return found


def _per_band(array: DataArray, band: Hashable, name: str, kind: type = float) -> Any:
    """A coordinate on the bands, or an attribute that lists them. A lone value is only the first band's, so no list."""
    if name in array.coords:
        coordinate = array.coords[name]
        is_usable = coordinate.dims == (band,) and (kind is str or coordinate.dtype.kind in "fiub")
        return coordinate.data if is_usable else None
    listed = array.attrs.get(name)
    if isinstance(listed, str) and name != "long_name":  # an ENVI header's list
        listed = [word.strip() for word in listed.strip("{} ").split(",")]
    if listed is None or np.ndim(listed) != 1 or len(listed) == 1:
        return None
    values: NDArray[Any] = np.asarray(listed, kind)
    # An attribute does not follow a selection of bands, but rioxarray's band numbers, which count from 1, do.
    numbers = array.coords[band].values
    is_from_a_file = grid_mapping(array) is not None or name in ("long_name", "scales", "offsets")
    if is_from_a_file and numbers.dtype.kind in "iu" and numbers.min() >= 1 and numbers.max() <= len(values):
        return values[numbers - 1]
    return values if len(values) == len(numbers) else None


def _named(dims: Sequence[Hashable], names: Sequence[str]) -> list[Hashable]:
    return [dim for dim in dims if str(dim).lower() in names]
