"""Running on Dask: the same windows and steps as in `loop`, as a graph for any of its schedulers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, count, product
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array
import numpy as np
import torch
from dask._task_spec import convert_legacy_graph
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from torch import Tensor

from hsirestore._core.layout import Array
from hsirestore._core.method import Fitter, Method, Pass, Window
from hsirestore._core.regions import cut_at, shifted
from hsirestore.cubes.lazy import is_lazy
from hsirestore.cubes.source import Source, as_result
from hsirestore.runner import steps
from hsirestore.runner.allocator import reusing_memory
from hsirestore.runner.rereading import FITTED, is_fit, reread

_MERGED_AT_ONCE = 4  # a part can take tens of megabytes


def restore(method: Method, source: Source, groups: Sequence[slice], guide: Source | None) -> Any:
    """The method's result as a Dask array in the caller's layout, with one chunk a window."""
    graph, windows = _Graph([source], method, guide), method.windows(source.shape)
    overlaps = steps.Overlaps(windows)
    for group, images in enumerate(groups):
        fitted, additions = graph.make_passes(method, images), defaultdict(list)
        for number, (window, *stored) in enumerate(zip(windows, *graph.read(windows, images, fitted), strict=True)):
            window = window._replace(images=images)
            result = graph.task(method.label, _apply, graph.method, fitted, window, *graph.decoding, *stored)
            for owner, region in overlaps.spills(window):
                additions[owner].append(graph.task("overlap", steps.cut_out, result, window, region))
            added = List(*additions.pop(window.owns.corner, []))
            key = (graph.name, group, 0, *divmod(number, len(overlaps.columns) - 1))
            graph.tasks[key] = Task(key, _finish, result, window, added, source.result_dtype, source.kept_nodata)

    chunks = (
        tuple(images.stop - images.start for images in groups),
        (method.result_shape(source.shape)[1],),
        *(tuple(np.diff(edges).tolist()) for edges in (overlaps.rows, overlaps.columns)),
    )
    array = dask.array.Array(graph.finished(), graph.name, chunks, dtype=source.result_dtype)
    return source.turned_back(array)


def fit(method: Fitter, source: Source, images: slice) -> Any:
    graph = _Graph([source], method)
    return graph.computed([graph.make_passes(method, images)])[0]


def gather(step: Pass, known: Sequence[Any], sources: Sequence[Source], groups: Sequence[slice]) -> list[Any]:
    """`loop.gather`, on whichever scheduler is in use."""
    graph = _Graph(sources, None)
    ends = [graph.make_pass(step, graph.constant(each), images) for each, images in zip(known, groups, strict=True)]
    return graph.computed(ends)


class _Graph:
    """A graph under construction, over some sources of one size, and perhaps a guide of another."""

    def __init__(self, sources: Sequence[Source], method: Fitter | None, guide: Source | None = None) -> None:
        self.token, self.numbers = uuid4().hex, count()
        self.name, self.tasks = f"hsirestore-{self.token}", dict[Any, Any]()
        self.sources, every = sources, [*sources, *([guide] if guide else [])]
        self.arrays = [_as_dask(source) for source in every]
        self.upstream = convert_legacy_graph(dict(HighLevelGraph.merge(*(array.dask for array in self.arrays))))
        self.inputs = list(self.arrays)
        self.method = self.constant(method)
        self.decoding = [(source.nodata, source.rescale) for source in every], List(*map(self._bad_bands, every))

    def finished(self) -> HighLevelGraph:
        return HighLevelGraph.from_collections(self.name, self.tasks, self.inputs)

    def computed(self, ends: Sequence[TaskRef | None]) -> list[Any]:
        self.tasks[self.name] = Task(self.name, list, List(*ends))
        values: list[Any] = Delayed(self.name, self.finished()).compute()
        return values

    def task(self, label: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"{label.replace(' ', '-')}-{self.token}", next(self.numbers))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def constant(self, value: Any) -> TaskRef:
        """A value that many tasks use, and that is sent to each worker once."""
        key = (f"constant-{self.token}", next(self.numbers))
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def make_passes(self, method: Fitter, images: slice) -> TaskRef | None:
        fitted = None
        for step in method.fit(self.sources[0].shape):
            fitted = self.make_pass(step, fitted, images)
        return fitted

    def make_pass(self, step: Pass, known: TaskRef | None, images: slice) -> TaskRef:
        """The task that concludes a pass."""
        windows, shared = step.windows(self.sources[0].shape), (self.method, self.constant(step))
        parts = [
            self.task(step.label, _measure, *shared, known, window, *self.decoding, *stored)
            for window, *stored in zip(windows, *self.read(windows, images, known), strict=True)
        ]
        while len(parts) > 1:
            runs = (parts[start : start + _MERGED_AT_ONCE] for start in range(0, len(parts), _MERGED_AT_ONCE))
            parts = [self.task("merging", _merge, *shared, *run) for run in runs]
        return self.task(FITTED, _conclude, *shared, known, parts[0])

    def read(self, windows: Sequence[Window], images: slice, known: TaskRef | None) -> list[list[TaskRef]]:
        """For each source and window, the task that gives its stored values. None starts before it can be used."""
        wanted = [[window.reads for window in windows]] * len(self.sources)
        if guide := [window.guide for window in windows if window.guide]:
            wanted.append(guide)
        indices = [
            [(images, slice(0, array.shape[1]), *region) for region in regions]
            for array, regions in zip(self.arrays, wanted, strict=False)
        ]
        plans = [[_pieces(array, index) for index in each] for array, each in zip(self.arrays, indices, strict=False)]
        chunks = (chunk for plan in plans for pieces in plan for chunk, _, _ in pieces)
        copies, names = reread(self.upstream, chunks, [known.key] if known and is_fit(known.key) else [])
        self.tasks |= copies

        def joined(index: tuple[slice, ...], pieces: list[_Piece]) -> TaskRef:
            # Each chunk is cut where it lies, so that only what the window needs of it travels.
            cuts = [self.task("cutting", _cut, TaskRef(names.get(chunk, chunk)), part) for chunk, part, _ in pieces]
            shape = tuple(side.stop - side.start for side in index)
            return self.task("joining", _join, shape, [piece.place for piece in pieces], *cuts)

        return [list(map(joined, each, plan)) for each, plan in zip(indices, plans, strict=True)]

    def _bad_bands(self, source: Source) -> TaskRef:
        if not is_lazy(source.bad_bands):
            return self.constant(source.bad_bands)
        self.inputs.append(source.bad_bands.rechunk(-1))
        return TaskRef((self.inputs[-1].name, 0))


class _Piece(NamedTuple):
    chunk: Any  # its key
    part: tuple[slice, ...]  # of the chunk
    place: tuple[slice, ...]  # in the window


def _pieces(array: Any, index: tuple[slice, ...]) -> list[_Piece]:
    """What `array[index]` takes from each chunk."""
    along = []
    for sizes, side in zip(array.chunks, index, strict=True):
        edges = [0, *accumulate(sizes)]
        along.append([(at, shifted(span, -edges[at]), shifted(span, -side.start)) for at, span in cut_at(edges, side)])
    pieces = (zip(*cuts, strict=True) for cuts in product(*along))
    return [_Piece((array.name, *chunk), part, place) for chunk, part, place in pieces]


def _as_dask(source: Source) -> Any:
    """The stored values as `(N, bands, H, W)`. Any other cube is read now, since an open file cannot travel."""
    if not source.is_lazy:
        return dask.array.from_array(replace(source, rescale=None).read().numpy(), name=False)
    array = source.data.transpose(source.axes)
    return array if source.batched else array[None]


def _cut(chunk: Any, index: tuple[slice, ...]) -> Array:
    piece: Array = np.asanyarray(chunk)[index]
    return piece if piece.size == chunk.size else piece.copy()


def _join(shape: tuple[int, ...], places: list[tuple[slice, ...]], *pieces: Array) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    whole: Array = np.empty(shape, pieces[0].dtype)
    if any(map(np.ma.isMaskedArray, pieces)):
        whole = np.ma.masked_array(whole, fill_value=0)  # a cluster cannot send 16 bits with the default
    for place, piece in zip(places, pieces, strict=True):
        whole[place] = piece
    return whole


def _floats(stored: Array, nodata: float | None, rescale: Array | None = None) -> Tensor:
    return Source(stored, (0, 1, 2, 3), nodata, rescale=rescale).read()


def _settings(method: Fitter | None) -> Any:
    return torch.no_grad() if method is None else method.settings()


@reusing_memory()
def _measure(
    method: Fitter | None, step: Pass, known: Any, window: Window, decoding: Any, bad: Any, *stored: Array
) -> Any:
    if not step.is_needed(known):
        return None
    values = (_floats(array, *how) for array, how in zip(stored, decoding, strict=False))
    with _settings(method):
        return step.measure(known, window, *map(steps.without_bad_bands, values, bad))


def _merge(method: Fitter | None, step: Pass, *parts: Any) -> Any:
    with _settings(method):
        return None if parts[0] is None else reduce(step.merge, parts)


def _conclude(method: Fitter | None, step: Pass, known: Any, total: Any) -> Any:
    with _settings(method):
        return step.conclude(known, total) if step.is_needed(known) else known


@reusing_memory()
def _apply(method: Method, fitted: Any, window: Window, decoding: Any, bad: Any, *stored: Array) -> Tensor:
    x, *guide = (_floats(array, *how) for array, how in zip(stored, decoding, strict=True))
    return steps.apply(method, fitted, window, x, bad[0], *map(steps.without_bad_bands, guide, bad[1:]))


def _finish(result: Tensor, window: Window, additions: Any, dtype: np.dtype[Any], nodata: float | None) -> Array:
    return np.ascontiguousarray(as_result(steps.complete(result, window, additions), dtype, nodata))
