"""Running in this process, one window at a time."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, TypeVar

from torch import Tensor
from tqdm.auto import tqdm

from hsirestore._core.method import Fitter, Method, Pass
from hsirestore._core.regions import Region
from hsirestore.cubes.source import Source
from hsirestore.runner import steps

T = TypeVar("T")


def restore(
    method: Method, source: Source, images: slice, progress: bool, guide: Source | None = None
) -> Iterator[tuple[Region, Tensor]]:
    """Fit the method to these images, and yield each region of their result."""
    fitted, windows = fit(method, source, images, progress, guide), method.windows(source.shape)
    overlaps, additions = steps.Overlaps(windows), defaultdict(list)
    for window in _with_progress(windows, method.label, progress):
        x = source.read(images, window.reads)
        guides = _read(guide, images, window.guide)
        result = steps.apply(method, fitted, window._replace(images=images), x, source.bad_bands, *guides)
        for owner, region in overlaps.spills(window):
            additions[owner].append(steps.cut_out(result, window, region))
        yield window.owns, steps.complete(result, window, additions.pop(window.owns.corner, []))


def fit(method: Fitter, source: Source, images: slice, progress: bool, guide: Source | None = None) -> Any:
    fitted = None
    with method.settings():
        for step in method.fit(source.shape):
            if step.is_needed(fitted):
                (fitted,) = gather(step, [fitted], [source], [images], progress, guide)
    return fitted


def gather(
    step: Pass,
    known: Sequence[Any],
    sources: Sequence[Source],
    groups: Sequence[slice],
    progress: bool,
    guide: Source | None = None,
) -> list[Any]:
    """Make a pass over each group of images, of which something is `known`, and return what it concludes of each."""
    totals = dict[int, Any]()
    work = list(product(range(len(groups)), step.windows(sources[0].shape)))
    for number, window in _with_progress(work, step.label, progress):
        values = [x for cube in sources for x in _read(cube, groups[number], window.reads)]
        part = step.measure(known[number], window, *values, *_read(guide, groups[number], window.guide))
        totals[number] = step.merge(totals[number], part) if number in totals else part
    return [step.conclude(known[number], total) for number, total in totals.items()]


def _read(source: Source | None, images: slice, region: Region | None) -> list[Tensor]:
    """Its values, if there is a source and a region."""
    return [steps.without_bad_bands(source.read(images, region), source.bad_bands)] if source and region else []


def _with_progress(work: Sequence[T], label: str, show: bool) -> Iterable[T]:
    """Show a bar on standard error once the work has taken two seconds."""
    return tqdm(work, desc=label, unit="tile", delay=2, leave=False, file=sys.stderr) if show else work
