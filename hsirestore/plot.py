"""Pictures of cubes, on matplotlib (the `plot` extra).

Each function takes a `Scene`, a `(bands, H, W)` tensor, or an array with `band_axis`. Those that draw return a
`Figure` for `figure.savefig`, and leave pyplot's state alone; pass `ax` to draw into a figure of your own.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hsirestore import metrics
from hsirestore._checks import check_integer, needs_extra
from hsirestore._cubes import Array, CubeLike, as_batch
from hsirestore.io import Scene
from hsirestore.io.values import Values

with needs_extra("plot"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["compare", "error_map", "false_colour", "psnr_per_band", "report", "sam_map", "spectra"]

Source = Scene | CubeLike
NATURAL = (640.0, 550.0, 460.0)


def false_colour(
    cube: Source,
    *,
    rgb: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    wavelengths: ArrayLike | None = None,
    band_axis: int | None = None,
) -> Array:
    """An `(H, W, 3)` picture from 0 to 1, with each colour stretched from its 2nd to its 98th percentile.

    `rgb` gives three wavelengths in nanometres, and `bands` three indices. The default is natural colour, or three
    bands spread along the spectrum if the wavelengths are unknown or not visible. No-data is black.

    >>> from hsirestore.io import sample
    >>> false_colour(sample(), bands=(50, 27, 17)).shape
    (96, 96, 3)
    """
    scene = _scene(cube, band_axis, wavelengths)
    colours = _colours(scene, _choose_bands(scene, rgb, bands))
    return _stretch(colours, colours)


def compare(
    cubes: Mapping[str, Source],
    *,
    rgb: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    wavelengths: ArrayLike | None = None,
    band_axis: int | None = None,
) -> Figure:
    """Cubes side by side in false colour, under their titles. All get the last one's stretch, and the same size.

    >>> from hsirestore.io import sample
    >>> compare({"Before": sample(), "After": sample()}).savefig("compare.png")
    """
    if not isinstance(cubes, Mapping) or not cubes:
        raise TypeError(
            f'cubes must map titles to cubes, such as {{"Before": a, "After": b}}; got {type(cubes).__name__}'
        )
    scenes = {title: _scene(cube, band_axis, wavelengths) for title, cube in cubes.items()}
    _, height, width = next(iter(scenes.values())).data.shape
    figure = _figure((3.6 * len(scenes), 3.6 * min(max(height / width, 0.3), 2.5) + 0.4))
    _draw_pictures(figure.subplots(1, len(scenes), squeeze=False)[0], scenes, rgb, bands)
    return figure


def error_map(pred: Source, target: Source, *, band_axis: int | None = None, ax: Axes | None = None) -> Figure:
    """Each pixel's RMSE across its bands."""
    first, second = (Values(_scene(cube, band_axis)) for cube in (pred, target))
    return _map(metrics.rmse(first, second, band_axis=0, reduction="pixel"), "RMSE", ax)


def sam_map(pred: Source, target: Source, *, band_axis: int | None = None, ax: Axes | None = None) -> Figure:
    """Each pixel's spectral angle."""
    first, second = (Values(_scene(cube, band_axis)) for cube in (pred, target))
    return _map(metrics.sam(first, second, band_axis=0, reduction="pixel"), "SAM (degrees)", ax)


def spectra(
    cubes: Mapping[str, Source] | Source,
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
    figure, ax = _axes(ax)
    for name, cube in (cubes if isinstance(cubes, Mapping) else {"": cubes}).items():
        scene = _scene(cube, band_axis, wavelengths)
        for pixel in pixels:
            row, column = (
                check_integer(f"a {axis} in pixels", place, 0, size - 1)
                for axis, place, size in zip(("row", "column"), pixel, scene.data.shape[1:], strict=True)
            )
            _curve(
                ax,
                scene,
                scene.values(np.s_[:, row : row + 1, column : column + 1]).ravel(),
                f"{name} ({row}, {column})",
            )
    ax.set_ylabel("Value")
    ax.legend(frameon=False, fontsize="small")
    return figure


def psnr_per_band(
    pred: Source,
    target: Source,
    *,
    data_range: float | Literal["band_max"] | None = None,
    wavelengths: ArrayLike | None = None,
    band_axis: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """PSNR against wavelength, or against the band's index."""
    first, second = (_scene(cube, band_axis, wavelengths) for cube in (pred, target))
    scores = metrics.psnr(Values(first), Values(second), data_range=data_range, band_axis=0, reduction="band")
    figure, ax = _axes(ax)
    _curve(ax, second, scores)
    ax.set_ylabel("PSNR (dB)")
    return figure


def report(
    pred: Source, target: Source, *, data_range: float | Literal["band_max"] | None = None, band_axis: int | None = None
) -> Figure:
    """The two cubes, their error and SAM maps, their central spectra and PSNR per band, in one figure.

    >>> import torch
    >>> target = torch.rand(8, 16, 16)
    >>> report(0.9 * target, target).savefig("report.png")
    """
    scenes = {"Prediction": _scene(pred, band_axis), "Target": _scene(target, band_axis)}
    first, second = scenes.values()
    figure = _figure((13, 7.5))
    top, bottom = figure.subplots(2, 3)
    _draw_pictures(top[:2], scenes, None, None)
    spectra(scenes, [(second.data.shape[1] // 2, second.data.shape[2] // 2)], ax=top[2])
    error_map(first, second, ax=bottom[0])
    sam_map(first, second, ax=bottom[1])
    psnr_per_band(first, second, data_range=data_range, ax=bottom[2])
    return figure


def _scene(cube: Source, band_axis: int | None, wavelengths: Any = None) -> Scene:
    if not isinstance(cube, Scene):
        batch = as_batch(cube, band_axis=band_axis)
        if batch.shape[0] != 1:
            raise ValueError(f"cube must be one image, got a batch of {batch.shape[0]}")
        cube = Scene(batch.read()[0].numpy(force=True))
    return cube if wavelengths is None else replace(cube, wavelengths=wavelengths)


def _draw_pictures(
    axes: Iterable[Axes], scenes: Mapping[str, Scene], rgb: Sequence[float] | None, bands: Sequence[int] | None
) -> None:
    if len(counts := {scene.data.shape[0] for scene in scenes.values()}) > 1:
        raise ValueError(f"the cubes must have the same number of bands, got {sorted(counts)}")
    chosen = _choose_bands(max(scenes.values(), key=lambda scene: scene.wavelengths is not None), rgb, bands)
    pictures = [_colours(scene, chosen, 1 + max(scene.data.shape[1:]) // 1500) for scene in scenes.values()]
    for ax, title, colours in zip(axes, scenes, pictures, strict=True):
        ax.imshow(_stretch(colours, pictures[-1]), interpolation="nearest" if max(colours.shape) < 512 else None)
        ax.set_title(title, parse_math=False)
        ax.set_axis_off()


def _choose_bands(scene: Scene, rgb: Sequence[float] | None, bands: Sequence[int] | None) -> list[int]:
    count, centres = scene.data.shape[0], scene.wavelengths
    for name, three in (("rgb", rgb), ("bands", bands)):
        if three is not None and len(three) != 3:
            raise ValueError(f"{name} must give red, green and blue, got {three}")
    if bands is not None:
        return [check_integer("an index in bands", band, -count, count - 1) % count for band in bands]
    good = np.arange(count) if scene.bad_bands is None or scene.bad_bands.all() else np.flatnonzero(~scene.bad_bands)
    if centres is not None:
        wanted = np.array(NATURAL if rgb is None else rgb)
        nearest = good[np.abs(centres[good] - wanted[:, None]).argmin(1)]
        if np.abs(centres[nearest] - wanted).max() <= 60:
            return [int(band) for band in nearest]
    if rgb is not None:
        known = "no wavelengths" if centres is None else f"bands from {centres.min():g} to {centres.max():g} nm"
        raise ValueError(f"rgb must lie within 60 nm of good bands, got {rgb} for a cube with {known}; or pass bands")
    return [int(good[int(share * len(good))]) for share in (0.7, 0.4, 0.1)]


def _colours(scene: Scene, bands: list[int], step: int = 1) -> Array:
    """Three bands as `(H, W, 3)`, with every `step`-th pixel."""
    return np.stack([scene.values(np.s_[band : band + 1, :, :])[0, ::step, ::step].copy() for band in bands], -1)


def _stretch(colours: Array, reference: Array) -> Array:
    finite = [channel[np.isfinite(channel)] for channel in np.moveaxis(reference, -1, 0)]
    low, high = np.transpose([np.percentile(values, [2, 98]) if values.size else [0, 1] for values in finite])
    picture: Array = np.nan_to_num((colours - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    return picture


def _map(values: Array, title: str, ax: Axes | None) -> Figure:
    figure, ax = _axes(ax)
    finite = values[np.isfinite(values)]
    image = ax.imshow(values, cmap="magma", vmin=0, vmax=(finite.size and np.percentile(finite, 99)) or 1)
    figure.colorbar(image, ax=ax, extend="max")
    ax.set_title(title)
    ax.set_axis_off()
    return figure


def _curve(ax: Axes, scene: Scene, values: Array, label: str = "") -> None:
    """One value a band, with gaps at bad bands and where the sensor has none."""
    x = np.arange(len(values)) if scene.wavelengths is None else scene.wavelengths
    y = values if scene.bad_bands is None else np.where(scene.bad_bands, np.nan, values)
    steps = np.abs(np.diff(x))
    jumps = np.flatnonzero(steps > 4 * (np.median(steps) if len(steps) else 0)) + 1
    ax.plot(*(np.insert(part.astype(float), jumps, np.nan) for part in (x, y)), label=label.strip(), linewidth=1)
    ax.set_xlabel("Band" if scene.wavelengths is None else "Wavelength (nm)")
    ax.spines[["top", "right"]].set_visible(False)


def _axes(ax: Axes | None) -> tuple[Figure, Axes]:
    ax = _figure((6, 4)).add_subplot() if ax is None else ax
    return ax.figure.figure, ax


def _figure(size: tuple[float, float]) -> Figure:
    return Figure(size, dpi=120, layout="constrained")
