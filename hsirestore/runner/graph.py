"""Running on Dask. Each pass is a computation of its own, so that no chunk waits in memory for the next one."""

import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from itertools import accumulate, count, product
from typing import Any
from uuid import uuid4

import cloudpickle
import dask.array
import numpy as np
from dask.base import compute, persist
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from torch import Tensor

from hsirestore._core.layout import Array
from hsirestore._core.method import Fitter, Method, Pass, Window
from hsirestore._core.regions import Region, cut_at, shifted
from hsirestore.cubes.source import Source, as_result
from hsirestore.runner import steps

_MERGED_AT_ONCE = 4  # a part can take tens of megabytes


def fits(method: Fitter, source: Source, groups: Sequence[slice], guide: Source | None) -> Sequence[Any]:
    """That of each group. Until the last pass, what is known stays with the workers, and on their devices."""
    known: Sequence[Any] = [None] * len(groups)
    for step in method.fit(source.shape):
        graph, needed = _Graph([source], guide), compute(*map(delayed(step.is_needed), known))
        ends = (
            graph.concluded(method, step, each, images) if is_needed else graph.constant(each)
            for each, images, is_needed in zip(known, groups, needed, strict=True)
        )
        known = persist(*graph.delayed(list(ends)))
    return list(compute(*known))


def gathered(step: Pass, known: Sequence[Any], sources: Sequence[Source], groups: Sequence[slice]) -> list[Any]:
    graph = _Graph(sources, None)
    ends = [graph.concluded(Fitter(), step, each, images) for each, images in zip(known, groups, strict=True)]
    return list(compute(*graph.delayed(ends)))


def restored(method: Method, source: Source, groups: Sequence[slice], fits: Iterable[Any], guide: Source | None) -> Any:
    """The method's result as a Dask array in the caller's layout, with one chunk a window."""
    graph, windows = _Graph([source], guide), method.windows(source.shape)
    shared, overlaps = graph.constant(_as_it_is_now(method)), steps.Overlaps(windows)
    for group, (images, fitted) in enumerate(zip(groups, map(graph.constant, fits), strict=True)):
        additions = defaultdict(list)
        for number, window in enumerate(each._replace(images=images) for each in windows):
            x = graph.read(0, images, window.reads, good_only=False)
            guides = [graph.read(1, images, window.guide)] if window.guide else []
            result = graph.task(method.label, steps.apply, shared, fitted, window, x, source.bad_bands, *guides)
            for owner, region in overlaps.spills(window):
                additions[owner].append(graph.task("overlap", steps.cut_out, result, window, region))
            added = List(*additions.pop(window.owns.corner, []))
            key = (graph.name, group, 0, *divmod(number, len(overlaps.columns) - 1))
            graph.tasks[key] = Task(key, _finish, result, window, added, source.result_dtype, source.kept_nodata)

    sizes = [[images.stop - images.start for images in groups], [method.result_shape(source.shape)[1]]]
    chunks = tuple(map(tuple, sizes + [np.diff(edges).tolist() for edges in (overlaps.rows, overlaps.columns)]))
    return source.turned_back(dask.array.Array(graph.finished(), graph.name, chunks, dtype=source.result_dtype))


def _as_it_is_now(method: Method) -> Any:
    """A copy, since a network may be trained further before the windows are computed."""
    # Pickling reaches a network inside a lambda too, but TorchScript can only be copied.
    for copy in (lambda: pickle.loads(cloudpickle.dumps(method)), lambda: deepcopy(method)):
        with suppress(pickle.PicklingError, RuntimeError, TypeError):
            return copy()
    warnings.warn("the model cannot be copied, so do not change it until the result is computed", stacklevel=1)
    return method


class _Graph:
    """A graph under construction, over some sources of one size, and perhaps a guide of another."""

    def __init__(self, sources: Sequence[Source], guide: Source | None) -> None:
        self.token, self.numbers, self.count = uuid4().hex, count(), len(sources)
        self.name, self.tasks = f"hsirestore-{self.token}", dict[Any, Any]()
        self.sources = [*sources, *([guide] if guide else [])]
        self.inputs = list(map(_as_dask, self.sources))

    def finished(self) -> HighLevelGraph:
        return HighLevelGraph.from_collections(self.name, self.tasks, self.inputs)

    def delayed(self, ends: Sequence[TaskRef]) -> list[Delayed]:
        graph = self.finished()
        return [Delayed(end.key, graph, layer=self.name) for end in ends]

    def task(self, label: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"{label.replace(' ', '-')}-{self.token}", next(self.numbers))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def constant(self, value: Any) -> TaskRef:
        """A value that many tasks use, and that is sent to each worker once."""
        if isinstance(value, Delayed):
            self.inputs.append(value)
            return self.task("known", _same, TaskRef(value.key))
        key = (f"constant-{self.token}", next(self.numbers))
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def concluded(self, method: Fitter, step: Pass, known: Any, images: slice) -> TaskRef:
        """The task that ends a pass."""
        shared, known, parts = self.constant((method, step)), self.constant(known), []
        for window in step.windows(self.sources[0].shape):
            regions = [window.reads] * self.count + ([window.guide] if window.guide else [])
            values = (self.read(number, images, region) for number, region in enumerate(regions))
            parts.append(self.task(step.label, _call, shared, type(step).measure, known, window, *values))
        while len(parts) > 1:
            runs = (parts[start : start + _MERGED_AT_ONCE] for start in range(0, len(parts), _MERGED_AT_ONCE))
            parts = [self.task("merging", _call, shared, _merge, *run) for run in runs]
        return self.task("concluding", _call, shared, type(step).conclude, known, parts[0])

    def read(self, number: int, images: slice, region: Region, good_only: bool = True) -> Task:
        """A source's floats, as an argument of a task. Chunks are cut where they lie, so that little travels."""
        source, array = self.sources[number], self.inputs[number]
        index, along = (images, slice(0, array.shape[1]), *region), []
        for sizes, side in zip(array.chunks, index, strict=True):
            edges = [0, *accumulate(sizes)]
            along.append(
                [(at, shifted(part, -edges[at]), shifted(part, -side.start)) for at, part in cut_at(edges, side)]
            )
        pieces = [tuple(zip(*cuts, strict=True)) for cuts in product(*along)]
        cuts = [self.task("cutting", _cut, TaskRef((array.name, *chunk)), part) for chunk, part, _ in pieces]
        decoding = Source(
            None, (0, 1, 2, 3), source.nodata, source.bad_bands if good_only else None, rescale=source.rescale
        )
        shape = tuple(side.stop - side.start for side in index)
        return Task(None, _join, decoding, shape, [place for _, _, place in pieces], *cuts)


def _as_dask(source: Source) -> Any:
    """The stored values as `(N, bands, H, W)`. Any other cube is read now, since an open file cannot travel."""
    if not source.is_lazy:
        return dask.array.from_array(replace(source, rescale=None).read().numpy(), name=False)
    array = source.data.transpose(source.axes)
    return array if source.batched else array[None]


def _cut(chunk: Any, index: tuple[slice, ...]) -> Array:
    piece: Array = np.asanyarray(chunk)[index]
    return piece if piece.size == chunk.size else piece.copy()


def _join(decoding: Source, shape: tuple[int, ...], places: list[tuple[slice, ...]], *pieces: Array) -> Tensor:
    whole = pieces[0]
    if len(pieces) > 1:
        whole = (np.ma.empty if any(map(np.ma.isMaskedArray, pieces)) else np.empty)(shape, whole.dtype)
        for place, piece in zip(places, pieces, strict=True):
            whole[place] = piece
    return steps.without_bad_bands(replace(decoding, data=whole).read(), decoding.bad_bands)


def _call(shared: tuple[Fitter, Pass], function: Callable[..., Any], *arguments: Any) -> Any:
    method, step = shared
    with method.settings():
        return function(step, *arguments)


def _merge(step: Pass, *parts: Any) -> Any:
    return reduce(step.merge, parts)


def _same(value: Any) -> Any:
    return value


def _finish(result: Tensor, window: Window, additions: Any, dtype: np.dtype[Any], nodata: float | None) -> Array:
    return np.ascontiguousarray(as_result(steps.complete(result, window, additions), dtype, nodata))
