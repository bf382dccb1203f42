"""The runner's entries: a cube from a method, its fit alone, and a statistic from a pass."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, TypeVar

from torch import Tensor
from tqdm.auto import tqdm

from hsirestore._core.method import Fitter, Method, Pass
from hsirestore._core.regions import ALL, Region, spans
from hsirestore.cubes.lazy import stream
from hsirestore.cubes.source import Source
from hsirestore.cubes.tags import with_findings
from hsirestore.runner import steps
from hsirestore.runner.output import Output

T = TypeVar("T")


def run(
    method: Method, source: Source, output: Output | None = None, progress: bool = False, guide: Source | None = None
) -> Any:
    """Fit the method to the source and apply it. A lazy source gives lazy windows, unless there is an `out` to fill."""
    output, shape, count = output or Output(), method.result_shape(source.shape), source.shape[0]
    output.check(source, shape)
    groups = spans(count, count if method.takes_batches else 1)
    fits: Iterable[Any] = _fits(method, source, groups, progress, guide)
    if method.reports and source.work and count == 1:  # the history is written before the values are
        fits = list(fits)
        source = replace(source, work=with_findings(source.work, fits[0].findings()))
    if source.is_lazy:
        from hsirestore.runner.graph import restored

        if output.out is None:
            return source.wrap(restored(method, source, groups, fits, guide), method.zoom)

    with output.opened(source, shape, method.zoom) as sink:
        if source.is_lazy:
            stream(restored(method, source, groups, fits, guide), sink.__setitem__)
        else:
            for images, fitted in zip(groups, fits, strict=True):
                for region, result in _restored(method, fitted, source, images, progress, guide):
                    sink[source.in_layout((images, ALL, *region))] = source.arrange(result)
    return source.wrap(sink, method.zoom) if output.out is None else output.out


def fit(method: Fitter, source: Source, progress: bool = False) -> Any:
    """What the method's passes conclude of the source's first image."""
    return next(_fits(method, source, [slice(0, 1)], progress, None))


def gather(
    step: Pass,
    known: Sequence[Any],
    sources: Sequence[Source],
    groups: Sequence[slice],
    progress: bool = False,
    guide: Source | None = None,
) -> list[Any]:
    """What a pass concludes of each group of images, given what is `known` of each."""
    if any(source.is_lazy for source in sources):
        from hsirestore.runner.graph import gathered

        return gathered(step, known, sources, groups)
    totals = dict[int, Any]()
    work = list(product(range(len(groups)), step.windows(sources[0].shape)))
    for number, window in _with_progress(work, step.label, progress):
        values = [x for cube in sources for x in _good_values(cube, groups[number], window.reads)]
        part = step.measure(known[number], window, *values, *_good_values(guide, groups[number], window.guide))
        totals[number] = step.merge(totals[number], part) if number in totals else part
    return [step.conclude(known[number], total) for number, total in totals.items()]


def _fits(method: Fitter, source: Source, groups: list[slice], progress: bool, guide: Source | None) -> Iterator[Any]:
    """That of each group. Nothing is measured until it is asked for."""
    if source.is_lazy:
        from hsirestore.runner.graph import fits

        yield from fits(method, source, groups, guide)
        return
    for images in groups:
        fitted = None
        with method.settings():
            for step in method.fit(source.shape):
                if step.is_needed(fitted):
                    (fitted,) = gather(step, [fitted], [source], [images], progress, guide)
        yield fitted


def _restored(
    method: Method, fitted: Any, source: Source, images: slice, progress: bool, guide: Source | None
) -> Iterator[tuple[Region, Tensor]]:
    windows = method.windows(source.shape)
    overlaps, additions = steps.Overlaps(windows), defaultdict(list)
    for window in _with_progress(windows, method.label, progress):
        x, guides = source.read(images, window.reads), _good_values(guide, images, window.guide)
        result = steps.apply(method, fitted, window._replace(images=images), x, source.bad_bands, *guides)
        for owner, region in overlaps.spills(window):
            additions[owner].append(steps.cut_out(result, window, region))
        yield window.owns, steps.complete(result, window, additions.pop(window.owns.corner, []))


def _good_values(source: Source | None, images: slice, region: Region | None) -> list[Tensor]:
    """Those of a source, if there is one and a region."""
    return [steps.without_bad_bands(source.read(images, region), source.bad_bands)] if source and region else []


def _with_progress(work: Sequence[T], label: str, show: bool) -> Iterable[T]:
    """Show a bar on standard error once the work has taken two seconds."""
    return tqdm(work, desc=label, unit="tile", delay=2, leave=False, file=sys.stderr) if show else work
