"""Two cubes that are to be compared value by value."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.layout import Array
from hsirestore._core.regions import ALL
from hsirestore.cubes.georeferencing import check_same_grid
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import physical_units
from hsirestore.cubes.source import CubeLike, Source
from hsirestore.cubes.storing import typical_size


class Pair(NamedTuple):
    """Both sources read in the target's stored units. The target holds the mask."""

    pred: Source
    target: Source
    good_bands: Array | None = None  # the indices of those that neither marks as bad; None for all
    units: Array | None = None  # (2, bands): the gain and offset that make their values physical


def as_pair(
    pred: CubeLike | Source, target: CubeLike | Source, band_axis: int | None = None, mask: Mask = None
) -> Pair:
    """Check that two cubes show the same bands on the same grid."""
    first, second = as_source(pred, "pred", band_axis), as_source(target, "target", band_axis, mask)
    if isinstance(pred, Tensor) != isinstance(target, Tensor):
        kinds = f"{type(pred).__name__} and {type(target).__name__}"
        raise TypeError(f"pred and target must both be tensors or both be arrays, got {kinds}")
    first = first.matched_to(second)
    if (first.shape, first.batched) != (second.shape, second.batched):
        shapes = f"{tuple(first.data.shape)} and {tuple(second.data.shape)}"
        if first.axes != second.axes:
            shapes += f", which as (bands, H, W) are {first.shape[1:]} and {second.shape[1:]}"
        raise ValueError(f"pred and target must have the same shape, got {shapes}")
    if first.device != second.device:
        raise ValueError(f"pred and target must be on the same device, got {first.device} and {second.device}")
    return _reconciled(first, second) if first.has_metadata or second.has_metadata else Pair(first, second)


def _reconciled(pred: Source, target: Source) -> Pair:
    ours, theirs = pred.describe(), target.describe()
    check_same_grid(ours.metadata, theirs.metadata, *target.shape[2:])
    pred.check_coordinates(target)
    centres = [scene.wavelengths for scene in (ours, theirs) if scene.wavelengths is not None]
    if len(centres) == 2 and not np.allclose(centres[0], centres[1], atol=1):
        warnings.warn("pred and target have different wavelengths", stacklevel=1)

    marks = [scene.bad_bands for scene in (ours, theirs) if scene.bad_bands is not None]
    good = np.flatnonzero(~np.any(marks, 0)) if np.any(marks) else None
    if good is not None and not len(good):
        raise ValueError("every band is marked as bad in pred or in target, so there is nothing to score")

    change, units = change_of_units(pred, target, physical_units(theirs), ALL if good is None else good)
    return Pair(replace(pred, rescale=change, bad_bands=None), replace(target, bad_bands=None), good, units)


def change_of_units(
    source: Source, other: Source, new: Array | None, bands: Array | slice = ALL
) -> tuple[Array | None, Array | None]:
    """The gain and shift that bring `source` to the units of `other`, which states `new`; and the units of both."""
    old = physical_units(source.describe())
    (old_gain, old_offset), (new_gain, new_offset) = ((1, 0) if units is None else units for units in (old, new))
    gain, shift = np.divide(old_gain, new_gain), np.divide(old_offset - new_offset, new_gain)
    if np.all(gain == 1) and not np.any(shift):
        return None, new
    if old is None or new is None:
        # It holds either the other's stored units or physical ones. Where the two lie decades apart, its size tells.
        own_size, other_size = (typical_size(each.glimpse()[bands]) for each in (source, other))
        decades, apart = np.log10(np.abs(gain).mean()), np.log10(other_size / own_size)
        if not (abs(decades) >= 1 and abs(apart - decades) < abs(apart)):
            return None, old if new is None else new
        warnings.warn("only one cube states a scale factor; by its values, the other is physical", stacklevel=1)
    return np.stack([gain, shift]), new
