"""Charts of values and scores: curves along the spectrum, and maps over the image."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hsirestore import metrics
from hsirestore._core.checks import check_integer
from hsirestore._core.layout import Array
from hsirestore._core.regions import ALL, Region
from hsirestore.cubes.pairs import as_pair
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.source import CubeLike
from hsirestore.noise import NoiseModel
from hsirestore.plot.pictures import Shown, as_shown, draw_pictures, new_figure, row_of_panels

Cubes: TypeAlias = Mapping[str, CubeLike] | CubeLike  # several under their names, or one
DataRange: TypeAlias = float | tuple[float, float] | Literal["band_max"] | None


def spectra(
    cubes: Cubes,
    pixels: Sequence[tuple[int, int]],
    *,
    wavelengths: ArrayLike | None = None,
    band_axis: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The spectra at `pixels`, each `(row, column)`, of one cube or of several under their names.

    >>> from hsirestore.io import sample
    >>> spectra(sample(), [(10, 10), (60, 40)]).savefig("spectra.png")
    """
    shown = {name: as_shown(cube, band_axis, wavelengths) for name, cube in _named(cubes).items()}
    return _draw_spectra(shown, pixels, ax)


def psnr_per_band(
    pred: Cubes,
    target: CubeLike,
    *,
    data_range: DataRange = None,
    wavelengths: ArrayLike | None = None,
    band_axis: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """PSNR against wavelength, or against the band's index, of one result or of several under their names."""
    scene = as_shown(target, band_axis, wavelengths).scene
    figure, ax = _axes_of(ax)
    for name, cube in _named(pred).items():
        _curve(ax, scene, _scored(metrics.psnr, cube, target, band_axis, data_range=data_range, reduction="band"), name)
    if isinstance(pred, Mapping):
        _legend(ax)
    ax.set_ylabel("PSNR (dB)")
    return figure


def snr(noise: NoiseModel, *, ax: Axes | None = None) -> Figure:
    """Each band's signal-to-noise ratio from `estimate_noise`, against wavelength or the band's index."""
    if not isinstance(noise, NoiseModel):
        raise TypeError(f"noise must be a NoiseModel, such as estimate_noise(cube); got {type(noise).__name__}")
    figure, ax = _axes_of(ax)
    bands = Scene(np.zeros((len(noise.snr), 1, 1)), wavelengths=noise.wavelengths)
    _curve(ax, bands, np.where(np.isfinite(noise.snr), noise.snr, np.nan))
    ax.set_ylabel("SNR (mean / σ)")
    return figure


def error_map(pred: Cubes, target: CubeLike, *, band_axis: int | None = None, ax: Axes | None = None) -> Figure:
    """Each pixel's RMSE across its bands. Several results, under their names, share one colour scale.

    >>> target = torch.rand(8, 16, 16)
    >>> error_map({"Near": 0.9 * target, "Far": 0.5 * target}, target).savefig("errors.png")
    """
    return _maps(metrics.rmse, "RMSE", pred, target, band_axis, ax)


def sam_map(
    pred: Cubes, target: CubeLike, *, data_range: DataRange = None, band_axis: int | None = None, ax: Axes | None = None
) -> Figure:
    """Each pixel's spectral angle, as `metrics.sam` has it. Several results, under their names, share one scale."""
    return _maps(partial(metrics.sam, data_range=data_range), "SAM (degrees)", pred, target, band_axis, ax)


def report(pred: CubeLike, target: CubeLike, *, data_range: DataRange = None, band_axis: int | None = None) -> Figure:
    """The two cubes, their error and SAM maps, their central spectra and PSNR per band, in one figure.

    >>> target = torch.rand(8, 16, 16)
    >>> report(0.9 * target, target).savefig("report.png")
    """
    first, second = (as_shown(cube, band_axis) for cube in (pred, target))
    pair = as_pair(first.source, second.source)  # which reads the prediction in the target's units
    scenes = {"Prediction": first._replace(source=pair.pred), "Target": second}
    figure = new_figure((13, 7.5))
    top, bottom = figure.subplots(2, 3)
    draw_pictures(top[:2], scenes, None, None)
    _draw_spectra(scenes, [(second.source.shape[2] // 2, second.source.shape[3] // 2)], top[2])
    error_map(pred, target, band_axis=band_axis, ax=bottom[0])
    sam_map(pred, target, data_range=data_range, band_axis=band_axis, ax=bottom[1])
    psnr_per_band(pred, target, data_range=data_range, band_axis=band_axis, ax=bottom[2])
    return figure


def _named(cubes: Cubes) -> dict[str, CubeLike]:
    """One cube has no name."""
    if isinstance(cubes, Mapping) and not cubes:
        raise ValueError("there must be at least one cube to show")
    return {str(name): cube for name, cube in cubes.items()} if isinstance(cubes, Mapping) else {"": cubes}


def _axes_of(ax: Axes | None) -> tuple[Figure, Axes]:
    ax = new_figure((6, 4)).add_subplot() if ax is None else ax
    return ax.figure.figure, ax


def _scored(
    metric: Callable[..., Array], pred: CubeLike, target: CubeLike, band_axis: int | None, **options: Any
) -> Array:
    first, second = (as_shown(cube, band_axis).source for cube in (pred, target))
    scores = metric(first, second, **options)
    return scores[0] if second.batched else scores


def _maps(
    metric: Callable[..., Any], label: str, pred: Cubes, target: CubeLike, band_axis: int | None, ax: Axes | None
) -> Figure:
    maps = {name: _scored(metric, cube, target, band_axis, reduction="pixel") for name, cube in _named(pred).items()}
    if len(maps) == 1:
        figure, ax = _axes_of(ax)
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


def _draw_spectra(cubes: Mapping[str, Shown], pixels: Sequence[tuple[int, int]], ax: Axes | None) -> Figure:
    figure, ax = _axes_of(ax)
    for name, (source, scene) in cubes.items():
        for row, column in pixels:
            row = check_integer("a row in pixels", row, 0, source.shape[2] - 1)
            column = check_integer("a column in pixels", column, 0, source.shape[3] - 1)
            spectrum = source.read(ALL, Region(slice(row, row + 1), slice(column, column + 1)))
            _curve(ax, scene, spectrum.flatten().numpy(), f"{name} ({row}, {column})")
    ax.set_ylabel("Value")
    _legend(ax)
    return figure


def _legend(ax: Axes) -> None:
    """With the names as they were typed: none is hidden for a leading underscore, or read as a formula."""
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    legend = ax.legend(lines, [""] * len(lines), frameon=False, fontsize="small")
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)


def _curve(ax: Axes, scene: Scene, values: Array, label: str = "") -> None:
    """One value a band, with gaps at bad bands and where the sensor has none."""
    x = np.arange(len(values)) if scene.wavelengths is None else scene.wavelengths
    y = values if scene.bad_bands is None else np.where(scene.bad_bands, np.nan, values)
    steps = np.abs(np.diff(x))
    jumps = np.flatnonzero(steps > 4 * (np.median(steps) if len(steps) else 0)) + 1
    ax.plot(*(np.insert(part.astype(float), jumps, np.nan) for part in (x, y)), label=label.strip(), linewidth=1)
    ax.set_xlabel("Band" if scene.wavelengths is None else "Wavelength (nm)")
    ax.spines[["top", "right"]].set_visible(False)
