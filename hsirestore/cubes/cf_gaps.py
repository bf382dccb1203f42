"""All the ways in which CF and its users mark no-data, as one value."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hsirestore._core.layout import Array
from hsirestore.cubes.storing import can_hold
from hsirestore.cubes.tags import as_text, canonical

MARKS = ("fillvalue", "missingvalue", "nodata", "nodatavalue", "nodatavals", "dataignorevalue")  # as `canonical`
LIMITS = ("valid_range", "valid_min", "valid_max")
# What NetCDF gives for a value that was never written, unless there is a _FillValue. For bytes, that is no mark.
UNWRITTEN = {"int16": 1 - 2**15, "int32": 1 - 2**31, "int64": 2 - 2**63}
UNWRITTEN |= {"uint16": 2**16 - 1, "uint32": 2**32 - 1, "uint64": 2**64 - 2}
UNWRITTEN_FLOAT = 9.969209968386869e36  # which is no measurement in any kind of file


class Gaps(NamedTuple):
    dtype: np.dtype[Any]  # of the values, which may be stored as signed integers although they have no sign
    nodata: float | None
    others: list[float]  # that mean the same
    low: float  # the least valid value
    high: float

    @staticmethod
    def of(attrs: Mapping[str, Any], stored: np.dtype[Any], is_netcdf: bool) -> "Gaps":
        is_unsigned = stored.kind == "i" and (as_text(attrs.get("_Unsigned")) or "").lower() == "true"
        dtype = np.dtype(f"{'u' if is_unsigned else stored.kind}{stored.itemsize}")

        def number(value: Any) -> Any:
            value = float(value) if isinstance(value, str | bytes) else value
            return value + 2 ** (8 * dtype.itemsize) if is_unsigned and -math.inf < value < 0 else value

        named = {canonical(key): value for key, value in attrs.items()}
        marks = [mark for key in MARKS for mark in np.ravel(named.get(key, [])).tolist() if mark is not None]
        if is_netcdf and "fillvalue" not in named and stored.name in UNWRITTEN:
            marks.append(UNWRITTEN[stored.name])
        marks, (low, high) = list(map(number, marks)), map(number, _limits(attrs, dtype))
        ends = () if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        held = [mark for mark in marks if can_hold(dtype, mark)] + [end for end in ends if not low <= end <= high]
        nodata = next(iter(held + marks), None)
        others = [mark for mark in (*marks, UNWRITTEN_FLOAT) if can_hold(dtype, mark) and mark != nodata]
        return Gaps(dtype, nodata, others, low, high)

    @property
    def has_range(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    def marked(self, stored: Array) -> Array:
        """With `nodata` in every gap, or NaN if there is none. It is a copy only if something changes."""
        values = stored if stored.dtype.kind == self.dtype.kind else stored.astype(self.dtype)
        found = [values == self.dtype.type(mark) for mark in self.others]
        if self.has_range:
            found.append((values < self.low) | (values > self.high))
        for is_gap in filter(np.any, found):
            values = values.copy()
            values[is_gap] = math.nan if self.nodata is None else self.nodata
        return values


def _limits(attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> list[float]:
    """In stored units. CF wants them so, but floats beside packed integers are physical if they then fit the type."""
    stated = {key: x for key in LIMITS if (x := np.ravel(attrs.get(key, []))).dtype.kind in "fiu" and len(x)}
    whole = stated.get("valid_range", np.array([-math.inf, math.inf]))
    ends = [stated.get("valid_min", whole)[0].item(), stated.get("valid_max", whole)[-1].item()]
    if dtype.kind == "f":
        return [dtype.type(end).item() if can_hold(dtype, end) else end for end in ends]
    if any(x.dtype.kind == "f" for x in stated.values()):
        packed = (np.array(ends) - np.ravel(attrs.get("add_offset", 0))[0]) / np.ravel(attrs.get("scale_factor", 1))[0]
        if np.abs(packed[np.isfinite(packed)]).max(initial=0) <= 2.0 ** (8 * dtype.itemsize):
            return sorted(packed.round(1).tolist())
    return ends
