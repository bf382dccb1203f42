"""Values and scores along the spectrum."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hsirestore import metrics
from hsirestore._core.checks import check_integer
from hsirestore._core.layout import Array
from hsirestore._core.regions import ALL, Region
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.source import CubeLike
from hsirestore.noise import NoiseModel
from hsirestore.plot._parts import Shown, as_shown, axes_of, named, scored


def spectra(
    cubes: Mapping[str, CubeLike] | CubeLike,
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
    return draw_spectra(
        {name: as_shown(cube, band_axis, wavelengths) for name, cube in named(cubes).items()}, pixels, ax
    )


def psnr_per_band(
    pred: Mapping[str, CubeLike] | CubeLike,
    target: CubeLike,
    *,
    data_range: float | tuple[float, float] | Literal["band_max"] | None = None,
    wavelengths: ArrayLike | None = None,
    band_axis: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """PSNR against wavelength, or against the band's index, of one result or of several under their names."""
    scene = as_shown(target, band_axis, wavelengths).scene
    figure, ax = axes_of(ax)
    for name, cube in named(pred).items():
        _curve(ax, scene, scored(metrics.psnr, cube, target, band_axis, data_range=data_range, reduction="band"), name)
    if isinstance(pred, Mapping):
        _legend(ax)
    ax.set_ylabel("PSNR (dB)")
    return figure


def snr(noise: NoiseModel, *, ax: Axes | None = None) -> Figure:
    """Each band's signal-to-noise ratio from `estimate_noise`, against wavelength or the band's index."""
    if not isinstance(noise, NoiseModel):
        raise TypeError(f"noise must be a NoiseModel, such as estimate_noise(cube); got {type(noise).__name__}")
    figure, ax = axes_of(ax)
    bands = Scene(np.zeros((len(noise.snr), 1, 1)), wavelengths=noise.wavelengths)
    _curve(ax, bands, np.where(np.isfinite(noise.snr), noise.snr, np.nan))
    ax.set_ylabel("SNR (mean / σ)")
    return figure


def draw_spectra(cubes: Mapping[str, Shown], pixels: Sequence[tuple[int, int]], ax: Axes | None) -> Figure:
    figure, ax = axes_of(ax)
    for name, (source, scene) in cubes.items():
        for pixel in pixels:
            row, column = (
                check_integer(f"a {axis} in pixels", place, 0, size - 1)
                for axis, place, size in zip(("row", "column"), pixel, source.shape[2:], strict=True)
            )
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
