"""Checking a finer image of the same ground, and finding where it lies on a cube."""

from typing import Any

import numpy as np

from hsirestore._core.placement import Placement
from hsirestore.cubes.georeferencing import SAME_PLACE, check_same_crs
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.lazy import is_instance
from hsirestore.cubes.source import Source

MAX_GUIDE_BANDS = 64


def as_guide(guide: Any, cube: Source, band_axis: int | None, max_scale: float) -> tuple[Source, Placement]:
    """Check a caller's guide, and place it by the two maps, or else by the two shapes."""
    if is_instance(guide, "xarray", "DataArray") and guide.ndim == 2:
        guide, band_axis = guide.expand_dims("band"), None
    elif getattr(guide, "ndim", None) == 2:
        guide, band_axis = guide[None], 0
    source = as_source(guide, "guide", band_axis)
    if source.shape[0] != cube.shape[0]:
        raise ValueError(f"guide must have as many images as cube, {cube.shape[0]}; got {source.shape[0]}")
    if source.shape[1] > MAX_GUIDE_BANDS:
        raise ValueError(
            f"guide must have at most {MAX_GUIDE_BANDS} bands, got {source.shape[1]}; "
            "is band_axis right, and does the cube come first?"
        )
    maps = [each.describe().metadata if each.has_metadata else {} for each in (cube, source)]
    check_same_crs(maps[0], maps[1], "cube and guide lie on different maps")
    if all("transform" in fields for fields in maps):
        placement = _by_maps(maps[0]["transform"], maps[1]["transform"], cube.shape[2:], source.shape[2:])
    else:
        placement = _by_shapes(cube.shape[2:], source.shape[2:])
    if not 2 <= placement.scale <= max_scale:
        raise ValueError(f"guide must be 2 to {max_scale} times as fine as cube, got {placement.scale}")
    if min(placement.covered(*cube.shape[2:]).size) <= 0:
        raise ValueError("cube and guide do not overlap on the map")
    return source, placement


def _by_shapes(coarse: tuple[int, int], fine: tuple[int, int]) -> Placement:
    scale = fine[0] // coarse[0]
    if fine != (scale * coarse[0], scale * coarse[1]):
        raise ValueError(
            "guide's height and width must be the same whole multiple of cube's, unless both are georeferenced; "
            f"got {fine[0]}×{fine[1]} and {coarse[0]}×{coarse[1]} pixels"
        )
    return Placement(scale, fine)


def _by_maps(
    coarse_map: tuple[float, ...], fine_map: tuple[float, ...], coarse: tuple[int, int], fine: tuple[int, int]
) -> Placement:
    ours, theirs = np.reshape(coarse_map, (2, 3)), np.reshape(fine_map, (2, 3))
    inverse = np.linalg.pinv(theirs[:, :2])
    steps, start = inverse @ ours[:, :2], inverse @ (ours[:, 2] - theirs[:, 2])  # in the guide's columns and rows
    drift = steps * coarse[::-1]  # over the whole cube
    if abs(drift[0, 1]) > SAME_PLACE or abs(drift[1, 0]) > SAME_PLACE or (steps.diagonal() <= 0).any():
        raise ValueError("guide's grid is turned or mirrored against cube's; reproject it onto the same axes")
    scale = round(steps[0, 0])
    if (np.abs(steps.diagonal() - scale) * coarse[::-1]).max() > SAME_PLACE:
        raise ValueError(
            "a pixel of cube must be the same whole number of guide's pixels high and wide, "
            f"got {steps[1, 1]:.6g} and {steps[0, 0]:.6g}; resample the guide"
        )
    left, top = start.round(3).tolist()
    return Placement(scale, fine, (round(top), round(left)), (top - round(top), left - round(left)))
