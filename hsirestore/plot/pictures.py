"""Cubes as the plots read them, and their pictures in false colour."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike
from torch import Tensor

from hsirestore._core.checks import check_integer
from hsirestore._core.layout import Array, check_one_image
from hsirestore._core.regions import Region
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene, check_span
from hsirestore.cubes.source import WHOLE, CubeLike, Source

NATURAL = (640.0, 550.0, 460.0)  # red, green and blue, in nanometres
_NEAREST = 60  # nanometres, within which a band must lie to stand for a colour
_LARGEST = 1500  # pixels along a side, from which a picture skips some
_INSET = 0.5  # of a picture's side
_FRAME = "yellow"


def false_colour(
    cube: CubeLike,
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
    shown = as_shown(cube, band_axis, wavelengths)
    colours = _colours(shown.source, _choose_bands(shown.scene, rgb, bands))
    return _stretch(colours, colours)


def compare(
    cubes: Mapping[str, CubeLike],
    *,
    zoom: tuple[slice, slice] | None = None,
    rgb: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    wavelengths: ArrayLike | None = None,
    band_axis: int | None = None,
) -> Figure:
    """Cubes side by side in false colour, under their titles. All get the last one's stretch, and the same size.

    `zoom` is the rows and columns of the last cube to frame, and to show enlarged in a corner of each picture.

    >>> from hsirestore.io import sample
    >>> compare({"Before": sample(), "After": sample()}, zoom=np.s_[10:30, 20:40]).savefig("compare.png")
    """
    if not isinstance(cubes, Mapping) or not cubes:
        raise TypeError(
            f'cubes must map titles to cubes, such as {{"Before": a, "After": b}}; got {type(cubes).__name__}'
        )
    scenes = {title: as_shown(cube, band_axis, wavelengths) for title, cube in cubes.items()}
    figure, axes = row_of_panels(len(scenes), *next(iter(scenes.values())).source.shape[2:])
    draw_pictures(axes, scenes, rgb, bands, None if zoom is None else _as_shares(zoom, [*scenes.values()][-1].source))
    return figure


class Shown(NamedTuple):
    source: Source  # the values
    scene: Scene  # the wavelengths and bad bands


def as_shown(cube: CubeLike, band_axis: int | None, wavelengths: Any = None) -> Shown:
    source = as_source(cube, band_axis=band_axis)
    check_one_image(source.shape)
    if isinstance(cube, Tensor) or (source.batched and not source.has_metadata):  # as an array, it pairs with any kind
        source = as_source(source.read()[0].numpy(force=True), band_axis=0)
    scene = source.describe()
    return Shown(source, scene if wavelengths is None else replace(scene, wavelengths=wavelengths))


def new_figure(size: tuple[float, float]) -> Figure:
    return Figure(size, dpi=120, layout="constrained")


def row_of_panels(count: int, height: int, width: int) -> tuple[Figure, list[Axes]]:
    """For so many images of this size."""
    figure = new_figure((3.6 * count, 3.6 * min(max(height / width, 0.3), 2.5) + 0.4))
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def draw_pictures(
    axes: Iterable[Axes],
    cubes: Mapping[str, Shown],
    rgb: Sequence[float] | None,
    bands: Sequence[int] | None,
    zoom: Array | None = None,
) -> None:
    sources, scenes = zip(*cubes.values(), strict=True)
    if len(counts := {source.shape[1] for source in sources}) > 1:
        raise ValueError(f"the cubes must have the same number of bands, got {sorted(counts)}")
    chosen = _choose_bands(max(scenes, key=lambda scene: scene.wavelengths is not None), rgb, bands)
    pictures = [_colours(source, chosen, 1 + max(source.shape[2:]) // _LARGEST) for source in sources]
    for ax, title, source, colours in zip(axes, cubes, sources, pictures, strict=True):
        ax.imshow(_stretch(colours, pictures[-1]), interpolation="nearest" if max(colours.shape) < 512 else None)
        ax.set_title(title, parse_math=False)
        ax.set_axis_off()
        if zoom is not None:
            edges = zoom * np.array(source.shape[2:])[:, None]
            region = Region(*(slice(math.floor(low + 1e-9), math.ceil(high - 1e-9)) for low, high in edges))
            _draw_inset(ax, zoom, _stretch(_colours(source, chosen, region=region), pictures[-1]), region, edges)


def _as_shares(zoom: tuple[slice, slice], source: Source) -> Array:
    """`[[top, bottom], [left, right]]` over the height and the width, which holds for a cube of any resolution."""
    if not isinstance(zoom, Sequence) or len(zoom) != 2:
        raise TypeError(f"zoom must be two slices, such as np.s_[10:30, 20:40]; got {zoom!r}")
    spans = [check_span("zoom", span, size) for span, size in zip(zoom, source.shape[2:], strict=True)]
    return np.array([[span.start / size, span.stop / size] for span, size in zip(spans, source.shape[2:], strict=True)])


def _draw_inset(ax: Axes, zoom: Array, picture: Array, region: Region, edges: Array) -> None:
    """In the corner farthest from the frame. `picture` shows the `region` of whole pixels around its `edges`."""
    (top, bottom), (left, right) = zoom
    frame = Rectangle((left, 1 - bottom), right - left, bottom - top, fill=False, color=_FRAME, transform=ax.transAxes)
    ax.add_patch(frame)
    wide, tall = _INSET * np.array([right - left, bottom - top]) / max(right - left, bottom - top)
    inset = ax.inset_axes((0 if left + right > 1 else 1 - wide, 1 - tall if top + bottom > 1 else 0, wide, tall))
    extent = region.columns.start, region.columns.stop, region.rows.stop, region.rows.start
    inset.imshow(picture, interpolation="nearest", extent=extent)
    inset.set(xlim=edges[1], ylim=edges[0, ::-1], xticks=[], yticks=[])
    inset.spines[:].set(color=_FRAME, linewidth=1.5)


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
        if np.abs(centres[nearest] - wanted).max() <= _NEAREST:
            return [int(band) for band in nearest]
    if rgb is not None:
        known = "no wavelengths" if centres is None else f"bands from {centres.min():g} to {centres.max():g} nm"
        raise ValueError(
            f"rgb must lie within {_NEAREST} nm of good bands, got {rgb} for a cube with {known}; or pass bands"
        )
    return [int(good[int(share * len(good))]) for share in (0.7, 0.4, 0.1)]


def _colours(source: Source, bands: list[int], step: int = 1, region: Region = WHOLE) -> Array:
    """Three bands as `(H, W, 3)`, with every `step`-th pixel."""
    if source.is_lazy:  # in one computation
        sparse = Region(*(slice(side.start, side.stop, step) for side in region))
        return np.moveaxis(source.read(region=sparse, bands=bands)[0].numpy(), 0, -1)
    planes = (source.read(region=region, bands=slice(band, band + 1))[0, 0, ::step, ::step] for band in bands)
    return np.stack([plane.numpy().copy() for plane in planes], -1)


def _stretch(colours: Array, reference: Array) -> Array:
    finite = [channel[np.isfinite(channel)] for channel in np.moveaxis(reference, -1, 0)]
    low, high = np.transpose([np.percentile(values, [2, 98]) if values.size else [0, 1] for values in finite])
    picture: Array = np.nan_to_num((colours - low) / np.where(high > low, high - low, 1)).clip(0, 1)
    return picture
