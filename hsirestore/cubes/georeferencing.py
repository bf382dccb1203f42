"""How a scene's place on the map follows its pixels, and whether two scenes lie on the same grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hsirestore._core.checks import needs_extra
from hsirestore._core.layout import Array

SAME_PLACE = 0.1  # in pixels: well above the rounding in a header, and well below the usual slip of half a pixel
_EVEN = 0.05  # in pixels: how far from a straight line an axis may stray, as it does when stored as float32


def on_new_grid(
    metadata: Mapping[str, Any], corner: tuple[float, float] = (0, 0), zoom: tuple[float, float] = (1, 1)
) -> dict[str, Any]:
    """The `Scene` fields that change for a grid that starts at the pixel `corner`, and is `zoom` times as fine."""
    (top, left), (down, across) = corner, zoom
    changes = dict[str, Any]()
    if "transform" in metadata:
        a, b, c, d, e, f = metadata["transform"]
        x, y = c + a * left + b * top, f + d * left + e * top
        changes["transform"] = a / across, b / down, x, d / across, e / down, y
    if "gcps" in metadata:
        changes["gcps"] = [
            ((row - top) * down, (column - left) * across, *on_map) for row, column, *on_map in metadata["gcps"]
        ]
    if "rpcs" in metadata:
        changes["rpcs"] = rpcs = dict(metadata["rpcs"])
        for axis, start, factor in (("LINE", top, down), ("SAMP", left, across)):
            # These count from the first pixel's centre.
            rpcs[f"{axis}_OFF"] = str((float(rpcs[f"{axis}_OFF"]) - start + 0.5) * factor - 0.5)
            rpcs[f"{axis}_SCALE"] = str(float(rpcs[f"{axis}_SCALE"]) * factor)
    return changes


def check_same_grid(
    first: Mapping[str, Any],
    second: Mapping[str, Any],
    height: int,
    width: int,
    names: tuple[str, str] = ("pred", "target"),
) -> None:
    """Refuse two scenes of one size whose metadata puts them in different places. What one omits is trusted."""
    problem = f"{names[0]} and {names[1]} lie on different grids"
    check_same_crs(first, second, problem)
    if "transform" not in first or "transform" not in second:
        return
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    ours, theirs = (np.reshape(scene["transform"], (2, 3)) for scene in (first, second))
    offsets = np.linalg.pinv(theirs[:, :2]) @ (ours - theirs) @ corners  # in the second's columns and rows
    if np.abs(offsets).max() > SAME_PLACE:
        start, end = (f"{row:.6g} rows and {column:.6g} columns" for column, row in offsets.T[[0, -1]].round(2) + 0.0)
        offset = start if start == end else f"{start} at its first corner, and {end} at its last"
        raise ValueError(f"{problem}: {names[0]} is off by {offset}")


def check_same_crs(first: Mapping[str, Any], second: Mapping[str, Any], problem: str) -> None:
    if "crs" not in first or "crs" not in second or first["crs"] == second["crs"]:
        return
    with needs_extra("io"):
        from rasterio import CRS

    ours, theirs = CRS.from_user_input(first["crs"]), CRS.from_user_input(second["crs"])
    # Formats spell one system in different ways, down to the order of its axes, which PROJ's parameters leave out.
    if ours != theirs and not (ours.to_dict() and ours.to_dict() == theirs.to_dict()):
        raise ValueError(f"{problem}: their coordinate systems are {ours} and {theirs}")


def parsed_crs(text: str) -> Any:
    """As pyproj has it."""
    with needs_extra("io"):
        import pyproj

    try:
        return pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"crs must be WKT or a code such as EPSG:32633; {error}") from error


def check_kept(wanted: Mapping[str, Any], found: Mapping[str, Any], format_name: str) -> None:
    """Refuse to write a format from which a scene's place would come back as another."""
    problem, kept = f"{format_name} cannot hold this scene's", {name: x for name, x in found.items() if x is not None}
    if "crs" in wanted and "crs" not in kept:
        raise ValueError(f"{problem} coordinate system; write NetCDF")
    check_same_crs(wanted, kept, f"{problem} coordinate system, so write NetCDF")
    ours, theirs = (np.reshape(fields.get("transform", (1, 0, 0, 0, 1, 0)), (2, 3)) for fields in (wanted, kept))
    if not np.allclose(ours, theirs, rtol=1e-9, atol=1e-9 * np.abs(ours[:, :2]).max()):
        raise ValueError(f"{problem} sheared or mirrored transform {wanted['transform']}; write a GeoTIFF")
    points, kept_points = (np.array(fields.get("gcps", [])) for fields in (wanted, kept))
    if points.shape != kept_points.shape or not np.allclose(points, kept_points, rtol=1e-9):
        raise ValueError(f"{problem} control points; write NetCDF")
    if "rpcs" in wanted and "rpcs" not in kept:
        raise ValueError(f"{problem} RPCs, which are incomplete; write NetCDF")


def through_centres(x: Array, y: Array, stated: tuple[float, ...] | None) -> tuple[float, ...] | None:
    """The transform that gives these `(H, W)` pixel centres: the `stated` one if it does, and `None` if none does."""
    height, width = x.shape
    if stated is None and min(height, width) == 1:
        return None
    steps = np.reshape(stated or [0.0] * 6, (2, 3))[:, :2]
    top, left = (np.array([x[side], y[side]], float) for side in (np.s_[0, :], np.s_[:, 0]))
    for axis, edge in enumerate((top, left)):
        if edge.shape[1] > 1:
            steps[:, axis] = (edge[:, -1] - edge[:, 0]) / (edge.shape[1] - 1)
    fitted = np.column_stack([steps, top[:, 0] - steps.sum(1) / 2])

    columns, rows = np.r_[np.arange(width), np.zeros(height)], np.r_[np.zeros(width), np.arange(height)]
    pixels, centres = np.stack([columns + 0.5, rows + 0.5, np.ones_like(rows)]), np.hstack([top, left])
    rounding = 4 * np.finfo(np.result_type(x, np.float32)).eps * np.abs(centres).max()
    if stated is not None and np.abs(np.reshape(stated, (2, 3)) @ pixels - centres).max() <= rounding:
        return stated
    is_even = np.abs(fitted @ pixels - centres).max() <= max(rounding, _EVEN * np.abs(steps).max())
    return tuple(fitted.ravel().tolist()) if is_even else None
