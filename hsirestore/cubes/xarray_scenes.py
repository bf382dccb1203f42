"""Between a `DataArray`, laid out as rioxarray lays out a file, and a `Scene`."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from xarray import DataArray

from hsirestore._core.checks import check_integer
from hsirestore._core.layout import check_array
from hsirestore.cubes import cf
from hsirestore.cubes.cf_gaps import LIMITS, MARKS, UNWRITTEN, UNWRITTEN_FLOAT, Gaps
from hsirestore.cubes.cf_writing import band_coordinates, grid_mapping_attributes, map_coordinates, unit_attributes
from hsirestore.cubes.lazy import is_lazy
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import can_hold, decode, float_dtype
from hsirestore.cubes.tags import canonical, under_free_names
from hsirestore.cubes.wavelengths import WAVELENGTH_NAMES

_IMAGES = ("time", "t", "date", "image", "images", "scene", "batch")
_RIOXARRAYS = ("long_name", "scales", "offsets")  # lists that only it and we make, beside bands that count from 1
LISTS = (*WAVELENGTH_NAMES, "fwhm", "bbl", "good_wavelengths", "band_names", *_RIOXARRAYS)


def to_xarray(scene: Scene) -> DataArray:
    data = scene.data if is_lazy(scene.data) else scene.data[:, :, :]
    attrs, encoding = under_free_names(scene.tags) | unit_attributes(scene), dict[str, Any]()
    marked = scene.nodata is not None and can_hold(data.dtype, scene.nodata)
    # xarray has no masked arrays, and a fill value among its attributes means that the array holds no NaN.
    if is_lazy(data) and data.dtype.kind == "f":
        data = data.map_blocks(decode, scene.nodata, dtype=float_dtype(data.dtype))
    elif not is_lazy(data) and (np.ma.is_masked(data) or np.isnan(data).any()):
        data = decode(data, scene.nodata)
    elif marked:
        attrs["_FillValue"] = data.dtype.type(scene.nodata)
    if marked and "_FillValue" not in attrs:
        encoding["_FillValue"] = scene.nodata
    if scene.band_names is not None:
        attrs["long_name"] = tuple(scene.band_names.tolist())

    coords = {"band": np.arange(1, len(data) + 1)} | band_coordinates(scene, "band") | map_coordinates(scene)
    if scene.transform and "x" not in coords:
        rows, columns = np.indices(data.shape[1:], sparse=True)
        for name, (across, down, start) in zip(("xc", "yc"), np.reshape(scene.transform, (2, 3)), strict=True):
            coords[name] = ("y", "x"), across * (columns + 0.5) + down * (rows + 0.5) + start
    if mapping := grid_mapping_attributes(scene.metadata):
        # Named in the encoding, the map would no longer be a coordinate once the array is saved and opened again.
        coords["spatial_ref"], attrs["grid_mapping"] = ((), 0, mapping), "spatial_ref"
    array = DataArray(data if is_lazy(data) else np.asarray(data), coords, ("band", "y", "x"), attrs=attrs)
    array.encoding = encoding
    return array


def to_scene(array: DataArray, band_axis: int | None) -> Scene:
    if not isinstance(array, DataArray):
        raise TypeError(f"array must be an xarray.DataArray, got {type(array).__name__}")
    dims = find_dims(array, "array", band_axis)
    if len(dims) != 3:
        raise ValueError(f"a scene is one image, but array has the dimensions {array.dims}; select one along {dims[0]}")
    (data, nodata), cube = marked(array), described(array, dims[0])
    data = data.transpose(array.get_axis_num(dims))
    place, problem = cube.place(dims[1:], data.shape[1:])
    if problem and place["crs"]:
        raise ValueError(f"array's {problem}")
    if problem:
        warnings.warn(f"array's {problem}", stacklevel=1)
    fields = cube.band_fields(len(data), dims[0])
    return Scene(data, nodata=kept_nodata(array, nodata), **fields, **place)


def find_dims(array: DataArray, name: str, band_axis: int | None) -> list[Any]:
    """The dimensions that hold (N,) bands, H and W."""
    check_array(name, array)
    named = [dim for dim in array.dims if str(dim).lower() in cf.BANDS]
    if len(named) != 1 and band_axis is None:
        raise ValueError(
            f"{name} has the dimensions {array.dims}, so say where its bands are: "
            f"name just one of them {', '.join(cf.BANDS[:-1])} or {cf.BANDS[-1]}, or pass band_axis where that is taken"
        )
    last = array.ndim - 1
    band = named[0] if len(named) == 1 else array.dims[check_integer("band_axis", band_axis, -array.ndim, last)]
    if str(band).lower() in cf.ROWS + cf.COLUMNS:
        raise ValueError(f"band_axis={band_axis} would take {name}'s {band} for its bands; name their dimension band")
    # The images are what is named for time, or else the first that is named for no side.
    others = [dim for dim in array.dims if dim != band]
    unnamed = [dim for dim in others if str(dim).lower() not in cf.ROWS + cf.COLUMNS]
    images = ([dim for dim in others if str(dim).lower() in _IMAGES] + unnamed + others)[: array.ndim - 3]
    dims = [band, *(dim for dim in others if dim not in images)]
    return images + [dims[axis] for axis in cf.in_order(list(map(str, dims)), 0)]


def described(array: DataArray, band: Hashable) -> cf.Described:
    attrs = {str(name): value for name, value in array.attrs.items()}
    attrs |= {name: _of_these_bands(array, band, name) for name in attrs if name.lower() in LISTS}
    if name := array.encoding.get("grid_mapping"):
        attrs["grid_mapping"] = name
    if crs := attrs.get("crs") or (hasattr(array, "rio") and array.rio.crs):
        attrs["crs"] = str(crs)
    coords = {str(name): cf.Variable(x.variable, tuple(map(str, x.dims)), x.attrs) for name, x in array.coords.items()}
    return cf.Described("", coords, attrs)


def _of_these_bands(array: DataArray, band: Hashable, name: str) -> Any:
    """A list in an attribute does not follow a selection of bands, but their numbers do. In doubt, it is dropped."""
    listed, numbers = array.attrs[name], array.coords[band].values
    if isinstance(listed, str) and name != "long_name":  # an ENVI header's list
        listed = [word.strip() for word in listed.strip("{} ").split(",")]
    if np.ndim(listed) != 1 or len(listed) == 1:  # of a GeoTIFF, rioxarray keeps the first band's value alone
        return None if np.ndim(listed) else listed
    values, is_numbered = np.asarray(listed), band in array.coords and numbers.dtype.kind in "iu"
    is_rioxarrays = name in _RIOXARRAYS or bool({"rasterio_dtype", "interleave"} & {*array.encoding, *array.attrs})
    for first in (1, 0) if is_numbered else ():
        is_known = len(numbers) == len(values) or (is_rioxarrays and first)
        if is_known and first <= numbers.min() and numbers.max() < first + len(values):
            return values[numbers - first]
    is_reversed = getattr(array.data, "strides", array.shape)[array.get_axis_num(band)] < 0
    if band in array.coords and numbers.dtype.kind in "fiu":
        is_reversed = (numbers[:-1] > numbers[1:]).any()
    if len(values) == len(numbers) and not is_reversed:
        return values
    warnings.warn(f"attrs[{name!r}] may be of other bands, so it is ignored; make it a coordinate", stacklevel=1)
    return None


def marked(array: DataArray) -> tuple[Any, float | None]:
    """The values, and the one among them that stands for all no-data that is not NaN."""
    attrs, encoding = {str(name): value for name, value in array.attrs.items()}, array.encoding
    if hasattr(array, "rio") and not set(MARKS) & set(map(canonical, attrs)):
        attrs["nodata"] = array.rio.nodata  # `set_nodata` leaves no attribute
    our_chunks = tuple(map(min, cf.CHUNK, encoding.get("original_shape", ())))
    is_ours = array.name == "cube" and encoding.get("chunksizes") == our_chunks
    is_netcdf = "dtype" in encoding and not encoding.keys() & {"rasterio_dtype", "chunks", "_FillValue"} and not is_ours
    if "dtype" not in encoding or "scales" in encoding:
        gaps = _without_a_stale_range(Gaps.of(attrs, array.dtype, False), array)
    elif array.dtype.kind == "f":
        gaps = Gaps.of(attrs | _unpacked_limits(attrs, encoding, is_netcdf), array.dtype, False)
    elif "_Unsigned" in encoding:
        gaps = Gaps.of(attrs | encoding, np.dtype(encoding["dtype"]), is_netcdf)
    else:
        gaps = Gaps.of(attrs, array.dtype, is_netcdf)
    data = array.data.map_blocks(gaps.marked, dtype=gaps.dtype) if array.chunks else gaps.marked(array.data)
    return data, None if gaps.nodata is None or np.isnan(gaps.nodata) else gaps.nodata


def _without_a_stale_range(gaps: Gaps, array: DataArray) -> Gaps:
    """xarray keeps a valid range through unpacking and arithmetic, after which it is in other units."""
    if not gaps.has_range:
        return gaps
    some = np.asarray(array.data[tuple(slice(None, None, size // 16 + 1) for size in array.shape)])
    some = some[(some == some) & (some != gaps.nodata) & (some != 0)]
    was_packed = array.dtype.kind == "f" and any(np.asarray(array.attrs.get(key)).itemsize <= 2 for key in LIMITS)
    if not was_packed and ((some < gaps.low) | (some > gaps.high)).sum() <= 0.9 * len(some):
        return gaps
    warnings.warn("the array's valid range seems to be in other units than its values, so is ignored", stacklevel=1)
    return gaps._replace(low=-np.inf, high=np.inf)


def _unpacked_limits(attrs: dict[str, Any], encoding: dict[Any, Any], is_netcdf: bool) -> dict[str, Any]:
    """xarray unpacks integers, but neither their valid range nor the value that marks them as never written."""
    packed = np.dtype(encoding["dtype"])
    *_, low, high = Gaps.of(attrs | encoding, packed, False)
    if is_netcdf and (unwritten := UNWRITTEN.get(packed.name)) and "_Unsigned" not in encoding:
        low, high = (max(low, unwritten + 1), high) if unwritten < 0 else (low, min(high, unwritten - 1))
    if is_netcdf and packed.kind == "f" and encoding.keys() & {"scale_factor", "add_offset"}:
        high = min(high, UNWRITTEN_FLOAT / 2)
    ends = np.array([low, high], float) if packed.kind == "f" else np.array([np.ceil(low) - 0.5, np.floor(high) + 0.5])
    physical = np.sort(ends * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0))
    return dict.fromkeys(LIMITS) | {"valid_range": physical}


def kept_nodata(array: DataArray, stated: float | None) -> float | None:
    """The value to store for no-data, when the array or a result of it is written."""
    encoded = array.encoding.get("_FillValue")
    if stated is not None or encoded is None:
        return stated
    # The values were unpacked as they were read, and a valid one may now equal what used to mark no-data.
    gain = array.encoding.get("scale_factor", array.encoding.get("scales", 1))
    offset = array.encoding.get("add_offset", array.encoding.get("offsets", 0))
    twins = np.ravel(np.subtract(float(encoded), offset) / gain).round(3)
    packed = np.dtype(array.encoding.get("dtype", array.dtype))
    clashes = packed.kind != "f" and any(twin != encoded and can_hold(packed, twin) for twin in twins)
    return None if clashes else float(encoded)
