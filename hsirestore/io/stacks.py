"""Stacks: arrays of four axes, whose first counts the images. `gt[3]` names one image of the variable `gt`."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from hsirestore._core.checks import ArgumentError, check_integer, prefixing_errors
from hsirestore.cubes.on_disk import Box, Turned
from hsirestore.cubes.scene import Scene
from hsirestore.io.formats import reader_of

Chooser: TypeAlias = Callable[[str | None, int | None], Scene]  # of an open file, by variable and band axis


class SeveralImagesError(ArgumentError):
    """The array is a stack, and each of `variables` names one of its images."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.variables = [f"{name}[{number}]" for number in range(shape[0])]
        names = f" as one of {self.variables[0]} to {self.variables[-1]}"
        super().__init__(f"{name} holds {shape[0]} images of shape {shape[1:]}, so pass ", "variable", names)


class _OpenFile:
    """It closes when nothing needs it. Each process opens it for itself, unless its arrays were read into memory."""

    def __init__(self, path: Path) -> None:
        self.path, self._process, self._is_in_memory = path, 0, False

    def scene(self, variable: str | None, band_axis: int | None) -> Scene:
        with prefixing_errors(f"cannot read {self.path}: "):
            if self._process != os.getpid() and not self._is_in_memory:
                self._closing = ExitStack()
                self._choose: Chooser = self._closing.enter_context(reader_of(self.path).chooser(self.path))
                self._process, self._seen = os.getpid(), dict[object, Scene]()
            name, number = split_number(variable)
            # All the images of a stack are described alike, so a plain one needs no second look.
            if number is not None and (seen := self._seen.get((name, band_axis))):
                data: Any = seen.data
                return replace(seen, data=Turned(_OneImage(data.stored.images, number), data.axes))
            scene = self._choose(variable, band_axis)
        self._is_in_memory = self._is_in_memory or type(scene.data) is np.ndarray
        if type(scene.data) is Turned and isinstance(scene.data.stored, _OneImage):
            self._seen[name, band_axis] = scene
        return scene

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpenFile, (self.path,)


_open_files = WeakValueDictionary[object, _OpenFile]()  # so that the stacks of one file share one reading of it


class StackImage(NamedTuple):
    file: _OpenFile
    variable: str | None
    band_axis: int | None

    def scene(self) -> Scene:
        return self.file.scene(self.variable, self.band_axis)


def images_in(path: Path, variable: str | None, band_axis: int | None) -> list[StackImage]:
    """Those of a stack in a file that `has_variables`, or else its one cube."""
    version = path.resolve(), path.stat().st_mtime_ns, path.stat().st_size
    whole = StackImage(_open_files.setdefault(version, _OpenFile(path)), variable, band_axis)
    try:
        whole.scene()
    except SeveralImagesError as error:
        return [whole._replace(variable=each) for each in error.variables]
    return [whole]


def has_variables(path: Path) -> bool:
    return path.is_file() and hasattr(reader_of(path), "chooser")


def split_number(variable: str | None) -> tuple[str | None, int | None]:
    numbered = re.fullmatch(r"(.+)\[(\d+)\]", variable or "")
    return (numbered[1], int(numbered[2])) if numbered else (variable, None)


def one_image(name: str, array: Any, number: int | None, band_axis: int | None) -> tuple[Any, int | None]:
    """That image of a stack, or any other array as it is; and where its bands then are."""
    if len(array.shape) != 4:
        if number is not None:
            raise ValueError(f"{name} has shape {array.shape}, so it is no stack of images")
        return array, band_axis
    if number is None and array.shape[0] > 1:
        raise SeveralImagesError(name, array.shape)
    number = check_integer(f"the image of {name}", number or 0, 0, array.shape[0] - 1)
    image = array[number] if isinstance(array, np.ndarray) else _OneImage(array, number)
    return image, band_axis - 1 if band_axis and band_axis > 0 else band_axis


def band_axis_of_stack(shape: tuple[int, ...], in_file: Iterable[tuple[int, ...]]) -> int | None:
    """That of one image, if only one layout gives the file's stacks the same proportions, or else makes them square.

    >>> band_axis_of_stack((9, 8, 8, 8), [(9, 8, 32, 32), (9, 8, 8, 8), (9, 1, 32, 32)])
    0
    """
    stacks = [each for each in in_file if len(each) == len(shape) == 4 and each[0] == shape[0] and all(each)]

    def fit(rows: int) -> tuple[bool, bool]:
        proportions = {Fraction(each[rows], each[rows + 1]) for each in stacks}
        return len(proportions) == 1, proportions == {1}

    return None if fit(2) == fit(1) else 0 if fit(2) > fit(1) else 2


class _OneImage:
    def __init__(self, images: Any, number: int) -> None:
        self.images, self.number, self.shape, self.dtype = images, number, images.shape[1:], images.dtype
        self.chunks = images.chunks[1:] if getattr(images, "chunks", None) else None

    def __getitem__(self, box: Box) -> Any:
        return self.images[(self.number, *box)]
