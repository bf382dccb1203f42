"""PNG: one image, such as a guide or one band in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hsirestore.cubes.scene import Scene
from hsirestore.io._gdal import opened, scene_of
from hsirestore.io.formats import check_no_choice


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    check_no_choice(variable, band_axis)
    with opened(path, "PNG") as dataset:
        if dataset.colorinterp[0].name == "palette":
            raise ValueError("it holds indices into a palette of colours, and not values")
        yield scene_of(dataset, path)
