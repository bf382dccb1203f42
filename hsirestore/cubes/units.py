"""The units that a scene states, and bringing two scenes to the same ones."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.regions import ALL, few_rows
from hsirestore.cubes.scene import Scene


def physical_units(scene: Scene) -> NDArray[np.float64] | None:
    """Each band's gain and offset as a `(2, bands)` array, or `None` if the scene states neither."""
    if not scene.metadata.keys() & {"scale_factor", "offset", "reflectance_scale"}:
        return None
    ones = np.ones(scene.data.shape[0])
    gain = ones / (scene.reflectance_scale or 1) if scene.scale_factor is None else scene.scale_factor
    return np.stack([gain, 0 * ones if scene.offset is None else scene.offset])


def unit_fields(gain: Any, offset: Any) -> dict[str, Any]:
    """The fields of a `Scene`. A gain of 1 or an offset of 0, which GDAL and rioxarray state by default, is none."""
    return {
        "scale_factor": None if gain is None or np.all(np.equal(gain, 1)) else np.squeeze(gain),
        "offset": None if offset is None or not np.any(offset) else np.squeeze(offset),
    }


def conversion(old: NDArray[np.float64] | None, new: NDArray[np.float64] | None) -> NDArray[np.float64] | None:
    """The gain and shift from one set of stored units to another, or `None` if they are the same.

    `None` as either stands for physical units.
    """
    (old_gain, old_offset), (new_gain, new_offset) = ((1, 0) if units is None else units for units in (old, new))
    gain, shift = np.divide(old_gain, new_gain), np.divide(old_offset - new_offset, new_gain)
    return None if np.all(gain == 1) and not np.any(shift) else np.stack([gain, shift])


def is_plainly_needed(change: NDArray[np.float64], old_size: float, new_size: float) -> bool:
    """Whether to convert between two cubes, of these typical sizes, when only one of them states its units.

    The other holds either the same stored units or physical ones. Where the two lie decades apart, its size tells.
    """
    decades, apart = np.log10(np.abs(change[0]).mean()), np.log10(new_size / old_size)
    needed = bool(abs(decades) >= 1 and abs(apart - decades) < abs(apart))
    if needed:
        warnings.warn(
            "only one cube states a scale factor; by its values, the other is in physical units", stacklevel=1
        )
    return needed


def typical_size(values: NDArray[Any]) -> float:
    """The mean size of the values that are neither no-data nor zero, or NaN if there are none."""
    sizes = np.abs(values)
    return float(sizes[sizes > 0].mean(dtype=float)) if (sizes > 0).any() else np.nan


def glimpse(scene: Scene) -> NDArray[Any]:
    """The values in a few rows across the scene."""
    return scene.values((ALL, few_rows(scene.data.shape[1]), ALL))
