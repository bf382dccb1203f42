"""What the plots share: the cubes that they show, and their figures."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from hsirestore._core.layout import Array, check_one_image
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.source import CubeLike, Source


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


def scored(
    metric: Callable[..., Array], pred: CubeLike, target: CubeLike, band_axis: int | None, **options: Any
) -> Array:
    first, second = (as_shown(cube, band_axis).source for cube in (pred, target))
    scores = metric(first, second, **options)
    return scores[0] if second.batched else scores


def axes_of(ax: Axes | None) -> tuple[Figure, Axes]:
    ax = new_figure((6, 4)).add_subplot() if ax is None else ax
    return ax.figure.figure, ax


def new_figure(size: tuple[float, float]) -> Figure:
    return Figure(size, dpi=120, layout="constrained")


def named(cubes: Mapping[str, CubeLike] | CubeLike) -> dict[str, CubeLike]:
    """One cube has no name."""
    if isinstance(cubes, Mapping) and not cubes:
        raise ValueError("there must be at least one cube to show")
    return {str(name): cube for name, cube in cubes.items()} if isinstance(cubes, Mapping) else {"": cubes}


def row_of_panels(count: int, height: int, width: int) -> tuple[Figure, list[Axes]]:
    """For so many images of this size."""
    figure = new_figure((3.6 * count, 3.6 * min(max(height / width, 0.3), 2.5) + 0.4))
    return figure, list(figure.subplots(1, count, squeeze=False)[0])
