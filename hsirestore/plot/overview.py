"""One figure of all that is wrong with a result."""

from typing import Literal

from matplotlib.figure import Figure

from hsirestore.cubes.pairs import as_pair
from hsirestore.cubes.source import CubeLike
from hsirestore.plot._parts import as_shown, new_figure
from hsirestore.plot.curves import draw_spectra, psnr_per_band
from hsirestore.plot.maps import error_map, sam_map
from hsirestore.plot.pictures import draw_pictures


def report(
    pred: CubeLike,
    target: CubeLike,
    *,
    data_range: float | tuple[float, float] | Literal["band_max"] | None = None,
    band_axis: int | None = None,
) -> Figure:
    """The two cubes, their error and SAM maps, their central spectra and PSNR per band, in one figure.

    >>> import torch
    >>> target = torch.rand(8, 16, 16)
    >>> report(0.9 * target, target).savefig("report.png")
    """
    first, second = (as_shown(cube, band_axis) for cube in (pred, target))
    pair = as_pair(first.source, second.source)  # which reads the prediction in the target's units
    scenes = {"Prediction": first._replace(source=pair.pred), "Target": second}
    figure = new_figure((13, 7.5))
    top, bottom = figure.subplots(2, 3)
    draw_pictures(top[:2], scenes, None, None)
    draw_spectra(scenes, [(second.source.shape[2] // 2, second.source.shape[3] // 2)], top[2])
    error_map(pred, target, band_axis=band_axis, ax=bottom[0])
    sam_map(pred, target, data_range=data_range, band_axis=band_axis, ax=bottom[1])
    psnr_per_band(pred, target, data_range=data_range, band_axis=band_axis, ax=bottom[2])
    return figure
