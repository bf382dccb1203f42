"""Files of named arrays. An array of four axes is a stack, whose first counts the images: `gt[3]` names one of `gt`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from posixpath import basename
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from hsirestore._core.checks import ArgumentError, check_integer, prefixing_errors
from hsirestore.cubes.scene import Scene
from hsirestore.io.formats import reader_of


class SeveralImagesError(ArgumentError):
    """The array is a stack, and none of its images was named."""


class Stack(NamedTuple):
    """The images of one array, which are described alike. An array of three axes has one."""

    name: str
    shape: tuple[int, ...]
    image: Callable[[int], Scene]
    asked: int | None = None

    def one(self) -> Scene:
        count = self.shape[0] if len(self.shape) == 4 else 1
        if self.asked is not None and len(self.shape) != 4:
            raise ValueError(f"{self.name} has shape {self.shape}, so it is no stack of images")
        if self.asked is None and count > 1:
            problem = f"{self.name} holds {count} images of shape {self.shape[1:]}, so pass "
            raise SeveralImagesError(problem, "variable", f" as one of {self.name}[0] to {self.name}[{count - 1}]")
        return self.image(check_integer(f"the image of {self.name}", self.asked or 0, 0, count - 1))


Chooser: TypeAlias = Callable[[str | None, int | None], Stack]  # of an open file, by variable and band axis


def choose(arrays: Mapping[str, Any], variable: str | None, cubes: Sequence[str]) -> tuple[str, int | None]:
    """The `variable`, by its path or its last name, and the image that it names; or else the only one of `cubes`."""

    def listed(names: Iterable[str]) -> str:
        return ", ".join(f"{name} {arrays[name].shape}" for name in list(names)[:30]) or "nothing"

    if variable is None:
        cubes = cubes or [name for name, array in arrays.items() if len(array.shape) == 4]
        if not cubes:
            raise ValueError(f"it has no 3-D array; it holds {listed(arrays)}")
        if len(cubes) > 1:
            raise ArgumentError("it holds several cubes, so pass ", "variable", f" as one of {listed(cubes)}")
        return cubes[0], None
    numbered = None if variable in arrays else re.fullmatch(r"(.+)\[(\d+)\]", variable)
    wanted, number = (numbered[1], int(numbered[2])) if numbered else (variable, None)
    found = (
        [wanted.strip("/")] if wanted.strip("/") in arrays else [name for name in arrays if basename(name) == wanted]
    )
    if len(found) != 1:
        problem = f"several variables named {wanted!r}" if found else f"no variable {wanted!r}"
        raise ValueError(f"it has {problem}; it holds {listed(found or cubes or arrays)}")
    return found[0], number


def given_axis(band_axis: int | None, shape: tuple[int, ...]) -> int | None:
    """The caller's `band_axis`, among the axes of one image."""
    if band_axis is None:
        return None
    return check_integer("band_axis", band_axis - (len(shape) == 4 and band_axis > 0), -3, 2) % 3


def likely_axis(name: str, shape: tuple[int, ...], in_file: Iterable[tuple[int, ...]]) -> int:
    """That of the bands, if only one layout gives the file's stacks the same proportions, or else makes them square.

    >>> likely_axis("ms", (9, 8, 8, 8), [(9, 8, 32, 32), (9, 8, 8, 8), (9, 1, 32, 32)])
    0
    """
    stacks = [each for each in in_file if len(each) == len(shape) == 4 and each[0] == shape[0] and all(each)]
    proportions = [{Fraction(each[rows], each[rows + 1]) for each in stacks} for rows in (2, 1)]
    first, last = ((len(found) == 1, found == {1}) for found in proportions)
    if first == last:
        advice = ": -1 for (H, W, bands), or 0 for (bands, H, W)"
        raise ArgumentError(f"{name} has shape {shape}, so pass ", "band_axis", advice)
    return 0 if first > last else 2


class _OpenFile:
    """It closes when nothing needs it. Each process opens it for itself, unless its arrays were read into memory."""

    def __init__(self, path: Path) -> None:
        self.path, self._process, self.is_in_memory = path, 0, False

    def stack(self, *choice: Any) -> Stack:
        if self._process != os.getpid() and not self.is_in_memory:
            self._closing, self._stacks = ExitStack(), dict[object, Stack]()
            self._choose: Chooser = self._closing.enter_context(reader_of(self.path).chooser(self.path))
            self._process = os.getpid()
        if choice not in self._stacks:
            self._stacks[choice] = self._choose(*choice)
        return self._stacks[choice]

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpenFile, (self.path,)


_open_files = WeakValueDictionary[object, _OpenFile]()  # so that the stacks of one file share one reading of it


class StackImage(NamedTuple):
    file: _OpenFile
    choice: tuple[str | None, int | None]  # of the stack: its variable and band axis
    number: int | None
    variable: str | None  # that names this image

    def scene(self) -> Scene:
        with prefixing_errors(f"cannot read {self.file.path}: "):
            scene = self.file.stack(*self.choice)._replace(asked=self.number).one()
        self.file.is_in_memory |= type(scene.data) is np.ndarray
        return scene


def images_in(path: Path, variable: str | None, band_axis: int | None) -> list[StackImage]:
    """Those of a stack in a file that `has_variables`, or else its one cube."""
    file = _open_files.setdefault((path.resolve(), path.stat().st_mtime_ns, path.stat().st_size), _OpenFile(path))
    with prefixing_errors(f"cannot read {path}: "):
        name, shape, _, asked = file.stack(*(choice := (variable, band_axis)))
    if asked is not None or len(shape) != 4 or shape[0] == 1:
        return [StackImage(file, choice, asked, variable)]
    return [StackImage(file, choice, number, f"{name}[{number}]") for number in range(shape[0])]


def has_variables(path: Path) -> bool:
    return path.is_file() and hasattr(reader_of(path), "chooser")
