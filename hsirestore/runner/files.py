"""A result on its way into a file or a scene."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.layout import Shape, Zoom
from hsirestore._core.method import square_windows
from hsirestore._core.regions import ALL
from hsirestore.cubes.georeferencing import check_same_grid
from hsirestore.cubes.scene import Scene, around_result, blank
from hsirestore.cubes.source import Source
from hsirestore.cubes.tags import after_work
from hsirestore.io.writing import Storing, check_fits, create, is_whole, stored_as
from hsirestore.runner.steps import without_bad_bands


@dataclass
class _InLayout:
    storing: Storing
    axes: tuple[int, ...]

    def __setitem__(self, index: tuple[slice, ...], values: Any) -> None:
        array = values.cpu().double().numpy() if isinstance(values, Tensor) else values
        self.storing.put(tuple(index[axis] for axis in self.axes), array.transpose(self.axes))


@contextmanager
def storing(
    out: str | os.PathLike[str] | Scene,
    source: Source,
    shape: Shape,
    zoom: Zoom,
    dtype: DTypeLike | None,
    overwrite: bool,
    holds_values: bool,
) -> Iterator[_InLayout]:
    """Yield what takes the result in the source's layout. A file appears only if the block succeeds."""
    like = _file_like(source, shape, zoom, out.data.dtype if isinstance(out, Scene) else dtype)
    with nullcontext(out) if isinstance(out, Scene) else create(out, like, overwrite=overwrite) as scene:
        if isinstance(out, Scene):  # it must be able to stand in for the file that a path would make
            check_same_grid(out.metadata, like.metadata, *shape[2:], names=("out", "the result"))
        elif holds_values and shape[1] == source.shape[1]:
            _check_input_fits(source, like.data.dtype)
        yield (target := _InLayout(Storing(scene), source.axes))
    target.storing.report()


def _file_like(source: Source, shape: Shape, zoom: Zoom, dtype: DTypeLike | None) -> Scene:
    if source.batched:
        raise ValueError(f"a file or a scene holds one image, but cube is a batch of {shape[0]}")
    scene = source.describe()
    scene = replace(scene, tags=after_work(scene.tags, source.work))
    floats = scene.data.dtype if isinstance(source.data, Tensor) else source.result_dtype
    like = stored_as(
        scene, floats if dtype is None else dtype, source.glimpse, source.mask is None and is_whole(source.data)
    )
    return around_result(like, blank(shape[1:], like.data.dtype), zoom)


def _check_input_fits(source: Source, dtype: np.dtype[Any]) -> None:
    parts = (without_bad_bands(source.read(ALL, each.reads), source.bad_bands) for each in square_windows(source.shape))
    check_fits(dtype, source.describe().data.dtype, (x.numpy(force=True) for x in parts))
