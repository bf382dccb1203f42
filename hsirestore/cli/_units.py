"""Bringing two files to the same units before they are compared."""

import warnings
from typing import Any

import numpy as np

from hsirestore._cubes import Array
from hsirestore.cli._files import magnitude
from hsirestore.io import Scene
from hsirestore.io.values import Values


def in_units_of(target: Scene, pred: Scene) -> Scene:
    """`pred` in the target's stored units."""
    units = [_units(scene) for scene in (pred, target)]
    stated = [unit for unit in units if unit is not None]
    if not stated or pred.data.shape != target.data.shape:
        return pred
    physical = np.stack([np.ones(len(stated[0][0])), np.zeros(len(stated[0][0]))])
    (pred_gain, pred_shift), (target_gain, target_shift) = (physical if unit is None else unit for unit in units)
    gain, shift = pred_gain / target_gain, (pred_shift - target_shift) / target_gain
    if (gain == 1).all() and not shift.any():
        return pred

    if len(stated) == 1:
        # The other file holds either the same stored units or physical ones. Where the two lie decades apart, the
        # size of its values tells which.
        decades, apart = np.log10(np.abs(gain).mean()), np.log10(magnitude(target) / magnitude(pred))
        if not (abs(decades) >= 1 and abs(apart - decades) < abs(apart)):
            return pred
        warnings.warn(
            "only one file states a scale factor; by its values, the other is in physical units", stacklevel=1
        )
    return Scene(_Converted(pred, gain, shift))


def _units(scene: Scene) -> Any:
    """Each band's gain and offset as a `(2, bands)` array, or `None` if the file states neither."""
    if not scene.metadata.keys() & {"scale_factor", "offset", "reflectance_scale"}:
        return None
    ones = np.ones(scene.data.shape[0])
    gain = ones / (scene.reflectance_scale or 1) if scene.scale_factor is None else scene.scale_factor
    return np.stack([gain, 0 * ones if scene.offset is None else scene.offset])


class _Converted(Values):
    """A scene's values times a gain, plus a shift, for each band."""

    def __init__(self, scene: Scene, gain: Array, shift: Array) -> None:
        super().__init__(scene)
        self.gain, self.shift, self.dtype = gain[:, None, None], shift[:, None, None], np.dtype(np.float64)

    def __getitem__(self, index: Any) -> Array:
        converted: Array = super().__getitem__(index) * self.gain[index[0]] + self.shift[index[0]]
        return converted
