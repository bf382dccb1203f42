"""Where a result goes: a new array, the caller's `out`, a scene from `io.create`, or a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.checks import check_absent
from hsirestore._core.layout import Shape, Zoom
from hsirestore._core.method import square_windows
from hsirestore._core.regions import ALL
from hsirestore.cubes.georeferencing import check_same_grid
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene, around_result, blank
from hsirestore.cubes.source import Source
from hsirestore.cubes.tags import after_work
from hsirestore.io.raw import scratch
from hsirestore.io.writing import Storing, check_fits, create, is_whole, stored_as
from hsirestore.runner.steps import without_bad_bands


@dataclass(frozen=True)
class Output:
    """The arguments of these names that `denoise`, `upscale` and `tiled` share."""

    out: Any = None
    dtype: DTypeLike | None = None
    overwrite: bool = False
    holds_values: bool = True  # otherwise the result is not in the cube's units
    may_spill: bool = False  # without `out`, the result for a large open scene goes to a temporary file

    def check(self, source: Source, shape: Shape) -> None:
        """Refuse what can be seen to be wrong before any work."""
        if isinstance(self.out, str | os.PathLike):
            check_absent(Path(self.out), self.overwrite)
        elif self.dtype is not None:
            raise ValueError("dtype is the type of a file, so out must be a path")
        elif self.out is not None:
            _check_out(self.out, source, shape)

    @contextmanager
    def opened(self, source: Source, shape: Shape, zoom: Zoom) -> Iterator[Any]:
        """Yield what takes slices of the result in the source's layout. A file appears only if the block succeeds."""
        if isinstance(self.out, str | os.PathLike | Scene):
            with self._scene(source, shape, zoom) as scene:
                yield (storing := Storing(scene, source.axes))
            storing.report()
        elif self.out is not None:
            yield self.out
        elif self.may_spill and source.is_large_file:
            yield scratch(shape[1:], source.result_dtype)
        elif isinstance(source.data, Tensor):
            yield torch.empty(source.in_layout(shape), dtype=source.result_dtype, device=source.device)
        else:
            yield np.empty(source.in_layout(shape), source.result_dtype)

    def _scene(self, source: Source, shape: Shape, zoom: Zoom) -> Any:
        if source.batched:
            raise ValueError(f"a file or a scene holds one image, but cube is a batch of {shape[0]}")
        own, dtype = source.describe(), self.out.data.dtype if isinstance(self.out, Scene) else self.dtype
        floats = own.data.dtype if isinstance(source.data, Tensor) else source.result_dtype
        is_valid = source.mask is None and is_whole(source.data)
        like = stored_as(own, floats if dtype is None else dtype, source.glimpse, is_valid)
        like = around_result(like, blank(shape[1:], like.data.dtype), zoom)
        if isinstance(self.out, Scene):  # it must be able to stand in for the file that a path would make
            check_same_grid(self.out.metadata, like.metadata, *shape[2:], names=("out", "the result"))
            return nullcontext(self.out)
        if self.holds_values and shape[1] == source.shape[1]:
            parts = (source.read(ALL, window.reads) for window in square_windows(source.shape))
            good = (without_bad_bands(x, source.bad_bands).numpy(force=True) for x in parts)
            check_fits(like.data.dtype, own.data.dtype, good)
        return create(self.out, replace(like, tags=after_work(like.tags, source.work)), overwrite=self.overwrite)


def _check_out(out: Any, source: Source, shape: Shape) -> None:
    written = as_source(out, "out", source.axes[-3])
    if written.is_lazy or not getattr(getattr(written.data, "flags", written.data), "writeable", True):
        raise ValueError(
            "out must be writable, as a lazy array and an open scene are not; pass a path, or use io.create"
        )
    expected = shape[not source.batched :] if isinstance(out, Scene) else source.in_layout(shape)
    if tuple(written.data.shape) != expected:
        raise ValueError(f"out must have shape {expected}, got {tuple(written.data.shape)}")
    if not isinstance(out, Scene):
        if written.has_metadata and written.axes != source.axes:
            raise ValueError(f"out must have its dimensions in the cube's order, got {out.dims}")
        if isinstance(out, Tensor) != isinstance(source.data, Tensor) or not written.is_float:
            raise TypeError(
                f"out must hold floats, and be a tensor only if cube is; got {type(out).__name__} of {out.dtype}"
            )
    if _share_memory(written.data, source.data):
        raise ValueError("out must not share memory with cube, whose tiles are read more than once")


def _share_memory(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.may_share_memory(first, second)
    return first is second
