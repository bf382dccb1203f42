"""From a caller's cubes to the scores that come back. Tensors go straight on, and other cubes are adapted here."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask, as_cubes
from hsirestore._core.checks import check_choice
from hsirestore._core.devices import CPU, has_float64, is_readable, moved, widened
from hsirestore._core.tracing import is_traced
from hsirestore.metrics._detached import detached
from hsirestore.metrics._measuring import Measure, measured, presumed
from hsirestore.metrics._range import DataRange, extremes, stated_range
from hsirestore.metrics._score import Bounds, Measured, Note, Score, Tally, all_hold, between
from hsirestore.metrics._tallying import tally, tally_each
from hsirestore.metrics._types import CubeLike, Range, Result
from hsirestore.metrics.record import ScoreWarning


def scored(
    scores: Sequence[Score],
    pred: CubeLike,
    target: CubeLike,
    reduction: str,
    mask: Mask,
    band_axis: int | None,
    data_range: Range = None,
    clamp: bool = False,
    progress: bool = False,
) -> list[Result]:
    """The value of each score, as the caller's kind."""
    check_choice("reduction", reduction, scores[0].reductions)
    unchecked: list[Tensor] = []
    bounds: Bounds = []
    with torch.set_grad_enabled(torch.compiler.is_compiling() and torch.is_grad_enabled()):
        if isinstance(pred, Tensor) and isinstance(target, Tensor):
            cubes, is_batch = as_cubes(pred, target, mask, band_axis), target.ndim > 3
            if presumes := not target.is_cpu and _may_presume(scores, cubes):
                tallies = tallied(scores, cubes, data_range, clamp, partial(presumed, bounds))
            if not (presumes and all_hold(bounds)):
                tallies = tallied(scores, cubes, data_range, clamp, partial(measured, unchecked))
        else:
            from hsirestore.metrics._streaming import streamed

            tallies, is_batch = streamed(scores, pred, target, mask, band_axis, data_range, clamp, progress)
        results = [score.reduced(each, reduction) for score, each in zip(scores, tallies, strict=True)]
    report([note for each in tallies for note in each.notes], unchecked, tallies[0].data_range, stacklevel=3)
    return [
        for_caller(result if is_batch or reduction == "mean" else result[0], (pred, target), score.name, score.loss)
        for score, result in zip(scores, results, strict=True)
    ]


def _may_presume(scores: Sequence[Score], cubes: Cubes) -> bool:
    """A GPU's time goes on starting operations, so it first leaves out all those that ordinary cubes do not need."""
    if cubes.target.is_meta or torch.compiler.is_compiling() or is_traced():
        return False
    return cubes.valid is None and has_float64(cubes.target.device) and not any(x.needs_float64 for x in scores)


def tallied(scores: Sequence[Score], cubes: Cubes, data_range: Range, clamp: bool, measure: Measure) -> list[Tally]:
    """The tally of each score, with no wait for the device."""
    if cubes.valid is not None and is_readable(cubes.valid) and cubes.valid.all():
        cubes = Cubes(cubes.pred, cubes.target)
    known = range_for(scores, data_range, clamp, cubes.target, lambda first: tally(first, cubes, DataRange(), measure))
    return tally_each(scores, lambda _: cubes, known, measure)


def range_for(
    scores: Sequence[Score], data_range: Range, clamp: bool, like: Tensor, gather: Callable[[Score], Tally]
) -> DataRange:
    """For a target `like` this one. `"band_max"` takes a pass of its own, which `gather` makes."""
    is_needed = clamp or any(score.needs_range for score in scores)
    known = stated_range(data_range, like, is_needed, clamp)
    if is_needed and isinstance(data_range, str):
        return DataRange(0.0, widened(gather(_Extremes()).sums["high"]), False, clamp)
    return known


class _Extremes(Score):
    name = "band_max"

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        sums = extremes(cubes)
        return sums, lambda: between(sums["high"] - sums["low"])


def report(notes: Sequence[Note], unchecked: Sequence[Tensor], data_range: DataRange, stacklevel: int) -> None:
    """Check the target's extremes, and give one warning for all the notes. This waits once for a GPU."""
    parts = [*unchecked, *(note.chosen for note in notes)]
    if torch.compiler.is_compiling() or not parts or parts[0].is_meta:
        return
    values = torch.cat([part.to(parts[0].device) for part in parts]).tolist()
    start, messages = 2 * len(unchecked), dict[str, None]()
    if unchecked:
        data_range.check(min(values[:start]), max(values[:start]))
    for note in notes:
        chosen, start = values[start : start + len(note.chosen)], start + len(note.chosen)
        if any(chosen):
            messages[note.worded(chosen)] = None
    if messages:
        warnings.warn("; ".join(messages), ScoreWarning, stacklevel=stacklevel + 1)


def for_caller(result: Tensor, cubes: Sequence[Any], name: str, loss: str | None) -> Result:
    """A float or a float64 array for arrays. For tensors, float32 unless one of them is float64."""
    if not isinstance(cubes[0], Tensor):
        return moved(result, CPU, torch.float64).numpy() if result.ndim else result.item()
    dtype = torch.float64 if torch.float64 in [cube.dtype for cube in cubes] else torch.float32
    result = result.to(dtype) if cubes[0].is_cpu else moved(result, cubes[0].device, dtype)
    return detached(result, cubes, name, loss)
