"""The runner's entries: a cube from a method, its fit alone, and a statistic from a pass."""

from collections.abc import Sequence
from typing import Any

from hsirestore._core.method import Fitter, Method, Pass
from hsirestore._core.regions import ALL, spans
from hsirestore.cubes.lazy import stream
from hsirestore.cubes.source import Source
from hsirestore.runner import loop
from hsirestore.runner.output import Output


def run(
    method: Method, source: Source, output: Output | None = None, progress: bool = False, guide: Source | None = None
) -> Any:
    """Fit the method to the source and apply it. A lazy source gives a lazy cube, unless there is an `out` to fill."""
    output = output or Output()
    shape, count = method.result_shape(source.shape), source.shape[0]
    groups = spans(count, count if method.takes_batches else 1)
    if source.is_lazy:
        from hsirestore.runner import graph

        lazy = graph.restore(method, source, groups, guide)
        if output.out is None:
            return source.wrap(lazy, method.zoom)

    with output.opened(source, shape, method.zoom) as sink:
        if source.is_lazy:
            stream(lazy, sink.write)
        else:
            for images in groups:
                for region, result in loop.restore(method, source, images, progress, guide):
                    sink.write(source.in_layout((images, ALL, *region)), source.arrange(result))
    return source.wrap(sink.target, method.zoom) if output.out is None else output.out


def fit(method: Fitter, source: Source, progress: bool = False) -> Any:
    """What the method's passes conclude of the source's first image. It is computed at once."""
    if source.is_lazy:
        from hsirestore.runner import graph

        return graph.fit(method, source, slice(0, 1))
    return loop.fit(method, source, slice(0, 1), progress)


def gather(
    step: Pass, known: Sequence[Any], sources: Sequence[Source], groups: Sequence[slice], progress: bool = False
) -> list[Any]:
    """What a pass concludes of each group of images, given what is `known` of each. It is computed at once."""
    if any(source.is_lazy for source in sources):
        from hsirestore.runner import graph

        return graph.gather(step, known, sources, groups)
    return loop.gather(step, known, sources, groups, progress)
