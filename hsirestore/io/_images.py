"""PNG; and one cube from images of one band each: the files of a folder, as CAVE is shipped, or a TIFF's pages."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hsirestore._core.checks import prefixing_errors
from hsirestore.cubes.georeferencing import check_same_grid
from hsirestore.cubes.on_disk import Box, OnDisk, size_of
from hsirestore.cubes.scene import PER_BAND, Scene
from hsirestore.io._blocks import Unpacking
from hsirestore.io.formats import check_no_choice, reader_of

_NEUTRAL = {"scale_factor": 1, "offset": 0, "bad_bands": False}  # for an image that states none


def recognises(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".png"


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    from hsirestore.io._gdal import opened, scene_of  # which needs the io extra

    check_no_choice(variable, band_axis)
    if not path.is_dir():
        with opened(path, "PNG") as dataset:
            if dataset.colorinterp[0].name == "palette":
                raise ValueError("it holds indices into a palette of colours, and not values")
            yield scene_of(dataset, path)
    elif files := _images_in(path):
        scene = stacked({file.name: partial(_image, file) for file in files})
        yield scene if scene.band_names is not None else replace(scene, band_names=np.array([x.stem for x in files]))
    else:
        raise ValueError("it is a folder without PNG or TIFF images")


def _images_in(folder: Path) -> list[Path]:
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


def stacked(images: Mapping[str, Callable[[], AbstractContextManager[Scene]]]) -> Scene:
    """The images' names are for errors. Each is open only while it is read, since a process may hold few files."""

    def read(box: Box) -> Any:
        values = np.empty(size_of(box), first.data.dtype)
        for band, image in zip(values, list(images.values())[box[0]], strict=True):
            with image() as scene:
                band[...] = scene.data.read((slice(0, 1), *box[1:]))[0]
        return values

    scenes = dict[str, Scene]()
    for name, image in images.items():
        with image() as scenes[name]:
            _check_alike(name, scenes[name], *next(iter(scenes.items())))
    first, *others = scenes.values()
    fields = {key: value for key, value in first.metadata.items() if key not in PER_BAND}
    for key in PER_BAND:
        stated = [getattr(scene, key) for scene in scenes.values()]
        if all(x is not None for x in stated) or (key in _NEUTRAL and any(x is not None for x in stated)):
            fields[key] = [_NEUTRAL[key] if x is None else x[0] for x in stated]
    # A tag that differs among the images is one band's, and not the scene's.
    tags = (first.tags or {}).items()
    fields["tags"] = {name: text for name, text in tags if all((x.tags or {}).get(name, text) == text for x in others)}
    data = OnDisk((len(images), *first.data.shape[1:]), first.data.dtype, read)
    return Scene(Unpacking(data, first.data.shape), **fields)


def _check_alike(name: str, scene: Scene, first_name: str, first: Scene) -> None:
    bands, height, width = scene.data.shape
    if bands != 1 or scene.data.masked:
        problem = "a mask" if bands == 1 else f"{bands} bands"
        raise ValueError(f"it is one cube only if each image is one plain band, but {name} has {problem}")
    ours, theirs = (f"{x.data.shape[1]}×{x.data.shape[2]} pixels of {x.data.dtype}" for x in (scene, first))
    if ours != theirs:
        raise ValueError(f"it is one cube only if all are alike, but {first_name} has {theirs} and {name} {ours}")
    if scene.nodata is not None and repr(scene.nodata) != repr(first.nodata):
        raise ValueError(f"{first_name} and {name} have different no-data values, {first.nodata} and {scene.nodata}")
    check_same_grid(scene.metadata, first.metadata, height, width, (name, first_name))
