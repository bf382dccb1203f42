"""Between stored values and the floats, with NaN for no-data, that the rest of the library works on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore.io.scene import Scene, can_hold, float_dtype


class Values:
    """A scene's data as floats, converted piece by piece as it is read or written."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.shape: tuple[int, ...] = scene.data.shape
        self.dtype = float_dtype(scene.data.dtype)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return self.scene.values(index)

    def __setitem__(self, index: Any, values: NDArray[Any]) -> None:
        self.scene.data[index] = encode(values, self.scene.data.dtype, self.scene.nodata)


def encode(values: NDArray[Any], dtype: np.dtype[Any], nodata: float | None) -> NDArray[Any]:
    """Round and clip floats into `dtype`. NaN becomes `nodata`, and a valid value that lands there moves one step.

    >>> encode(np.array([-7.0, 0.2, 1.6, 300.0, np.nan]), np.dtype("uint8"), nodata=0).tolist()
    [1, 1, 2, 255, 0]
    """
    gap = np.isnan(values)
    if dtype.kind == "f":
        low, high = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
        stored: NDArray[Any] = np.clip(values.astype(np.promote_types(values.dtype, dtype)), low, high).astype(dtype)
    else:
        if nodata is None and gap.any():
            raise ValueError(f"{dtype} cannot hold NaN, and the scene has no no-data value to store in its place")
        low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
        ceiling = high if dtype.itemsize < 8 else np.nextafter(high, 0)  # 2⁶³ − 1 rounds up as a float, and would wrap
        exact = np.where(gap, 0, values).astype(np.promote_types(values.dtype, float_dtype(dtype)), copy=False)
        stored = exact.round(out=exact).clip(low, ceiling, out=exact).astype(dtype)
    if nodata is None or np.isnan(nodata):
        return stored

    mark = dtype.type(nodata)
    clash = stored == mark
    upward = ((values[clash] >= nodata) | (mark <= low)) & (mark < high)
    if dtype.kind == "f":
        stored[clash] = np.nextafter(mark, np.where(upward, high, low).astype(dtype))
    else:
        stored[clash] = np.where(upward, stored[clash] + 1, stored[clash] - 1)
    stored[gap] = mark
    return stored


def nodata_for(scene: Scene, dtype: np.dtype[Any]) -> float | None:
    """The scene's no-data value if `dtype` can hold it, or else one that it can, if one may be needed."""
    if scene.nodata is not None and can_hold(dtype, scene.nodata):
        return scene.nodata
    gaps = scene.data.dtype.kind == "f" or getattr(scene.data, "masked", False)
    if scene.nodata is None and (dtype.kind == "f" or not gaps):
        return None
    if dtype.kind == "f":
        return np.nan
    return float(max(np.iinfo(dtype).min, -(2**53)) if dtype.kind == "i" else min(np.iinfo(dtype).max, 2**53))
