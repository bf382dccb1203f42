"""A folder with one PNG or TIFF for each band, as CAVE is shipped."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from hsirestore._core.checks import prefixing_errors
from hsirestore.cubes.scene import Scene
from hsirestore.io._stack import stacked
from hsirestore.io.formats import check_no_choice, reader_of


def recognises(path: Path) -> bool:
    return path.is_dir()


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    check_no_choice(variable, band_axis)
    if not (files := images_in(path)):
        raise ValueError("it is a folder without PNG or TIFF images")
    scene = stacked({file.name: partial(_image, file) for file in files})
    yield scene if scene.band_names is not None else replace(scene, band_names=[file.stem for file in files])  # type: ignore[arg-type]


def images_in(folder: Path) -> list[Path]:
    """In natural order, in which 2 comes before 10."""
    files = (file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    images = sorted(file for file in files if file.suffix.lower() in (".png", ".tif", ".tiff"))
    # A number with one point in it may be a wavelength, where 400.25 comes before 400.5.
    parts = {image: re.split(r"(\d+(?:\.\d+(?!\.?\d))?)", image.stem.casefold()) for image in images}
    return sorted(images, key=lambda image: [float(x) if n % 2 else x for n, x in enumerate(parts[image])])


@contextmanager
def _image(file: Path) -> Iterator[Scene]:
    with prefixing_errors(f"{file.name}: "), reader_of(file).open(file, None, None) as scene:
        yield scene
