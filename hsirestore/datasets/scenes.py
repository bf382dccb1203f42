"""A caller's collection of scenes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from torch import Tensor

from hsirestore import io
from hsirestore._core.layout import Sliceable
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import CubeLike, Source
from hsirestore.io.formats import NAMED, RAW, PathLike
from hsirestore.io.reading import open_among_others, scenes_in
from hsirestore.io.stacks import StackImage, has_variables, images_in

Scenes: TypeAlias = PathLike | CubeLike | Iterable[PathLike | CubeLike] | Mapping[str, PathLike | CubeLike]


class Entry(NamedTuple):
    """One image. No two processes share a handle: a file is opened for each use, and a stack in each process."""

    name: str
    place: Path | StackImage | CubeLike | Source
    variable: str | None
    band_axis: int | None

    @property
    def label(self) -> str:
        """For a message, in which it must be found among its namesakes."""
        if isinstance(self.place, StackImage):
            return f"{self.place.variable} in {self.place.file.path}"
        return str(self.place) if isinstance(self.place, Path) else f"scene {self.name}"

    @contextmanager
    def opened(self) -> Iterator[Source]:
        with ExitStack() as stack:
            cube = self.place.scene() if isinstance(self.place, StackImage) else self.place
            if isinstance(cube, Path):
                cube = stack.enter_context(open_among_others(cube, self.variable, self.band_axis))
            source = as_source(cube, f"scene {self.name}", self.band_axis)
            if source.shape[0] != 1:
                raise ValueError(f"scene {self.name} must be one image, got a batch of {source.shape[0]}; pass a list")
            yield source


def entries_of(scenes: Scenes, variable: str | None, band_axis: int | None) -> list[Entry]:
    """A file is named for its stem, and a cube for its place in the list or the stack, unless a mapping names them."""
    scenes, variable = scenes if has_its_variable(scenes) else (scenes, variable)
    named: list[tuple[object, Any]]
    if isinstance(scenes, Mapping):
        named = [(name, Path(item) if isinstance(item, str | os.PathLike) else item) for name, item in scenes.items()]
    elif isinstance(scenes, str | os.PathLike):
        stack = _stack_in(Path(scenes), variable, band_axis)
        named = [*enumerate(stack)] if len(stack) > 1 else _named(0, scenes)
    else:
        cubes: Any = [scenes] if isinstance(scenes, Tensor | Sliceable) or not isinstance(scenes, Iterable) else scenes
        named = [pair for number, item in enumerate(cubes) for pair in _named(number, item)]
    if not named:
        raise ValueError(f"there are no scenes in {scenes}")
    return [Entry(str(name), place, variable, band_axis) for name, place in named]


def has_its_variable(scenes: object) -> TypeGuard[tuple[PathLike, str]]:
    """Whether it is `(file or folder, variable)`, and not two scenes."""
    if not isinstance(scenes, tuple) or len(scenes) != 2:
        return False
    if not isinstance(scenes[0], str | os.PathLike) or not isinstance(scenes[1], str):
        return False
    first, second = map(Path, scenes)
    if second.is_dir():  # which may only happen to have the variable's name
        files = list(scenes_in(first).values())[:1] if first.is_dir() else [first]
        return any(_stack_in(file, scenes[1], -1) for file in files)
    return not second.is_file() and not (second.suffix and second.suffix.lower() in (*NAMED, *RAW, ".hdr"))


def _stack_in(path: Path, variable: str | None, band_axis: int | None) -> list[StackImage]:
    with suppress(ValueError):  # which comes again when it is opened as one scene, unless the options are not for it
        return images_in(path, variable, band_axis) if has_variables(path) else []
    return []


def _named(number: int, item: PathLike | CubeLike) -> list[tuple[object, Any]]:
    if not isinstance(item, str | os.PathLike):
        return [(number, item)]
    if not (path := Path(item)).is_dir():
        return [(path.stem, path)]
    with suppress(ValueError), io.open(path):  # a folder with one image a band is one scene
        return [(path.name, path)]
    return [*scenes_in(path).items()]
