"""Between stored values and the floats, with NaN for no-data, that the rest of the library works on."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore.cubes.lazy import is_lazy

_ROUNDED = 1e-5  # how far a number may move when it is printed with six digits


def float_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds the stored values."""
    return np.promote_types(stored, np.float32)


def without_float16(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In native byte order, and as float32 in place of float16, which most formats lack."""
    return np.dtype("float32" if dtype.name == "float16" else dtype.name)


def can_hold(dtype: np.dtype[Any], value: float) -> bool:
    """Whether `value` can be stored in `dtype`: exactly in an integer type, and without overflow in a float type."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return bool(np.isfinite(dtype.type(value)) or not np.isfinite(value))
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def decode(stored: NDArray[Any], nodata: float | None) -> NDArray[np.floating[Any]]:
    """A copy as floats, with NaN in place of `nodata` and of masked values.

    >>> decode(np.array([7, -99], np.int16), nodata=-99).tolist()
    [7.0, nan]
    """
    values = np.asarray(np.ma.filled(stored.astype(float_dtype(stored.dtype)), np.nan))
    if nodata is not None and can_hold(stored.dtype, nodata):
        values[np.asarray(stored) == stored.dtype.type(nodata)] = np.nan
        if stored.dtype.kind == "f" and abs(nodata) == float(np.finfo(stored.dtype).max):
            values[np.isfinite(values) & (values * np.sign(nodata) >= abs(nodata) * (1 - _ROUNDED))] = np.nan
    return values


def parsed_nodata(text: str, dtype: np.dtype[Any]) -> float:
    """Exact for 64-bit integers. One that is the end of a float's range, but for rounding, is that end.

    >>> parsed_nodata("-3.40282e+38", np.dtype("float32")) == float(np.finfo("float32").min)
    True
    """
    value = float(text)
    if dtype.kind in "iu":
        return int(text) if text.lstrip("+-").isdecimal() else value
    end = float(np.finfo(dtype).max)
    return math.copysign(end, value) if abs(abs(value) / end - 1) < _ROUNDED else value


def count_clipped(values: NDArray[Any], dtype: np.dtype[Any]) -> int:
    """How many `encode` would clip."""
    if dtype.kind == "f":
        is_narrower = dtype.itemsize < values.dtype.itemsize
        return int((np.isfinite(values) & (np.abs(values) > np.finfo(dtype).max)).sum()) if is_narrower else 0
    return int(((values < np.iinfo(dtype).min - 0.5) | (values > np.iinfo(dtype).max + 0.5)).sum())


def encode(values: NDArray[Any], dtype: np.dtype[Any], nodata: float | None) -> NDArray[Any]:
    """Round and clip floats into `dtype`. NaN becomes `nodata`, and a valid value that lands there moves one step.

    >>> encode(np.array([-7.0, 0.2, 1.6, 300.0, np.nan]), np.dtype("uint8"), nodata=0).tolist()
    [1, 1, 2, 255, 0]
    """
    gap = np.isnan(values)
    if dtype.kind == "f":
        low, high = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
        stored: NDArray[Any] = np.clip(values.astype(np.promote_types(values.dtype, dtype)), low, high).astype(dtype)
        np.copyto(stored, values, where=np.isinf(values))
    else:
        if nodata is None and gap.any():
            raise ValueError(f"{dtype} cannot hold NaN, and the scene has no no-data value to store in its place")
        low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
        ceiling = high if dtype.itemsize < 8 else np.nextafter(high, 0)  # 2⁶³ − 1 rounds up as a float, and would wrap
        exact = np.where(gap, 0, values).astype(np.promote_types(values.dtype, float_dtype(dtype)), copy=False)
        stored = exact.round(out=exact).clip(low, ceiling, out=exact).astype(dtype)
    if nodata is None or np.isnan(nodata):
        return stored

    step_aside(stored, nodata, values)
    stored[gap] = dtype.type(nodata)
    return stored


def step_aside(stored: NDArray[Any], nodata: float, exact: NDArray[Any]) -> None:
    """In place, move each value that equals `nodata` by the least step, towards its `exact` value."""
    limits: Any = np.finfo(stored.dtype) if stored.dtype.kind == "f" else np.iinfo(stored.dtype)
    mark = stored.dtype.type(nodata)
    clash = stored == mark
    upward = ((exact[clash] >= nodata) | (mark <= limits.min)) & (mark < limits.max)
    if stored.dtype.kind == "f":
        stored[clash] = np.nextafter(mark, np.where(upward, limits.max, limits.min).astype(stored.dtype))
    else:
        stored[clash] = np.where(upward, stored[clash] + 1, stored[clash] - 1)


def has_mask(data: Any) -> bool:
    """Whether slices of `data`, which may be an open file or a Dask array, are masked arrays."""
    if is_lazy(data):
        from dask.array.utils import meta_from_array

        data = meta_from_array(data)
    return np.ma.isMaskedArray(data) or getattr(data, "masked", False)


def nodata_for(data: Any, nodata: float | None, dtype: np.dtype[Any]) -> float | None:
    """`nodata` if `dtype` can hold it, or else a value that it can, if `data` may need one."""
    if nodata is not None and can_hold(dtype, nodata):
        return nodata
    gaps = data.dtype.kind == "f" or has_mask(data)
    if nodata is None and (dtype.kind == "f" or not gaps):
        return None
    if dtype.kind == "f":
        return np.nan
    return float(max(np.iinfo(dtype).min, -(2**53)) if dtype.kind == "i" else min(np.iinfo(dtype).max, 2**53))


def typical_size(values: NDArray[Any]) -> float:
    """The mean size of the values that are neither no-data nor zero, or NaN if there are none."""
    sizes = np.abs(values)
    return float(sizes[sizes > 0].mean(dtype=float)) if (sizes > 0).any() else np.nan
