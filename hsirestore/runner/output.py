"""Where a result goes: a new array, the caller's `out`, a scene from `io.create`, or a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.checks import check_absent
from hsirestore._core.layout import Shape, Zoom
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.source import Source


class Sink(NamedTuple):
    target: Any  # a tensor or an array in the source's layout, or what fills a scene

    def write(self, index: tuple[slice, ...], values: Any) -> None:
        """Put part of the result in its place. Both arguments are in the source's layout."""
        self.target[index] = values


@dataclass(frozen=True)
class Output:
    """The arguments of these names that `denoise`, `upscale` and `tiled` share."""

    out: Any = None
    dtype: DTypeLike | None = None
    overwrite: bool = False
    holds_values: bool = True  # otherwise the result is not in the cube's units
    may_spill: bool = False  # without `out`, the result for a large open scene goes to a temporary file

    def __post_init__(self) -> None:
        if self.dtype is not None and not isinstance(self.out, str | os.PathLike):
            raise ValueError("dtype is the type of a file, so out must be a path")

    def check(self, source: Source, shape: Shape) -> None:
        """Refuse what can be seen to be wrong before any work."""
        if isinstance(self.out, str | os.PathLike):
            check_absent(Path(self.out), self.overwrite)
        elif self.out is not None:
            _check_out(self.out, source, shape)

    @contextmanager
    def opened(self, source: Source, shape: Shape, zoom: Zoom) -> Iterator[Sink]:
        """Check that the result can go there, and yield what takes it. A file appears only if the block succeeds."""
        self.check(source, shape)
        if isinstance(self.out, str | os.PathLike | Scene):
            from hsirestore.runner.files import storing

            with storing(self.out, source, shape, zoom, self.dtype, self.overwrite, self.holds_values) as target:
                yield Sink(target)
        elif self.out is not None:
            yield Sink(self.out)
        elif self.may_spill and source.is_large_file:
            from hsirestore.io.raw import scratch

            yield Sink(scratch(shape[1:], source.result_dtype))
        elif isinstance(source.data, Tensor):
            yield Sink(torch.empty(source.in_layout(shape), dtype=source.result_dtype, device=source.device))
        else:
            yield Sink(np.empty(source.in_layout(shape), source.result_dtype))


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
