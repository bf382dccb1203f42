"""Where a result is wrong."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from hsirestore import metrics
from hsirestore.cubes.source import CubeLike
from hsirestore.plot._parts import axes_of, named, row_of_panels, scored


def error_map(
    pred: Mapping[str, CubeLike] | CubeLike, target: CubeLike, *, band_axis: int | None = None, ax: Axes | None = None
) -> Figure:
    """Each pixel's RMSE across its bands. Several results, under their names, share one colour scale.

    >>> import torch
    >>> target = torch.rand(8, 16, 16)
    >>> error_map({"Near": 0.9 * target, "Far": 0.5 * target}, target).savefig("errors.png")
    """
    return _maps(metrics.rmse, "RMSE", pred, target, band_axis, ax)


def sam_map(
    pred: Mapping[str, CubeLike] | CubeLike,
    target: CubeLike,
    *,
    data_range: float | tuple[float, float] | Literal["band_max"] | None = None,
    band_axis: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each pixel's spectral angle, as `metrics.sam` has it. Several results, under their names, share one scale."""
    return _maps(partial(metrics.sam, data_range=data_range), "SAM (degrees)", pred, target, band_axis, ax)


def _maps(
    metric: Callable[..., Any],
    label: str,
    pred: Mapping[str, CubeLike] | CubeLike,
    target: CubeLike,
    band_axis: int | None,
    ax: Axes | None,
) -> Figure:
    maps = {name: scored(metric, cube, target, band_axis, reduction="pixel") for name, cube in named(pred).items()}
    if len(maps) == 1:
        figure, ax = axes_of(ax)
        axes = [ax]
    elif ax is None:
        figure, axes = row_of_panels(len(maps), *next(iter(maps.values())).shape)
    else:
        raise ValueError(f"ax holds one map, but pred has {len(maps)} cubes")
    finite = [values[np.isfinite(values)] for values in maps.values()]
    scale = Normalize(0, max(np.percentile(values, 99) if values.size else 0 for values in finite) or 1)
    for panel, (name, values) in zip(axes, maps.items(), strict=True):
        image = panel.imshow(values, cmap="magma", norm=scale)
        panel.set_title(name or label, parse_math=False)
        panel.set_axis_off()
    figure.colorbar(image, ax=axes if len(axes) > 1 else axes[0], extend="max", label=label if name else "")
    return figure
