"""A caller's collection of scenes, and seeding what degrades them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from hsirestore import io
from hsirestore._core.layout import Sliceable
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import CubeLike, Source
from hsirestore.io.formats import PathLike
from hsirestore.io.reading import open_among_others, scenes_in

Scenes: TypeAlias = PathLike | CubeLike | Iterable[PathLike | CubeLike] | Mapping[str, PathLike | CubeLike]


class Entry(NamedTuple):
    """One image. A file is opened anew for each use, so that no process shares a handle with another."""

    name: str
    place: Path | CubeLike
    variable: str | None
    band_axis: int | None

    @contextmanager
    def opened(self) -> Iterator[Source]:
        with ExitStack() as stack:
            cube = self.place
            if isinstance(cube, Path):
                cube = stack.enter_context(open_among_others(cube, self.variable, self.band_axis))
            source = as_source(cube, f"scene {self.name}", self.band_axis)
            if source.shape[0] != 1:
                raise ValueError(f"scene {self.name} must be one image, got a batch of {source.shape[0]}; pass a list")
            yield source


def entries_of(scenes: Scenes, variable: str | None, band_axis: int | None) -> list[Entry]:
    """A file is named for its stem, and a cube for its place in the list, unless a mapping names them."""
    if isinstance(scenes, Mapping):
        named = [
            (str(name), Path(item) if isinstance(item, str | os.PathLike) else item) for name, item in scenes.items()
        ]
    else:
        is_one = isinstance(scenes, str | os.PathLike | Tensor | Sliceable) or not isinstance(scenes, Iterable)
        named = [pair for number, item in enumerate([scenes] if is_one else scenes) for pair in _named(number, item)]  # type: ignore[arg-type]
    if not named:
        raise ValueError(f"there are no scenes in {scenes}")
    return [Entry(name, place, variable, band_axis) for name, place in named]


def _named(number: int, item: PathLike | CubeLike) -> list[tuple[str, Path | CubeLike]]:
    if not isinstance(item, str | os.PathLike):
        return [(str(number), item)]
    path = Path(item)
    if path.is_dir():
        try:
            with io.open(path):  # a folder with one image a band is one scene
                return [(path.name, path)]
        except ValueError:
            return list(scenes_in(path).items())
    return [(path.stem, path)]


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Within it, torch's generator on the CPU depends on these numbers alone. Afterwards it is as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
        yield
