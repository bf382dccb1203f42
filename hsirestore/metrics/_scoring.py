"""From a caller's cubes to the scores that come back. Tensors go straight on, and other cubes are adapted here."""

import warnings
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask, as_cubes
from hsirestore._core.checks import as_runs, check_choice
from hsirestore._core.devices import CPU, has_float64, moved
from hsirestore._core.layout import Array, SceneLike, Sliceable
from hsirestore._core.tracing import is_traced
from hsirestore.metrics._detached import detached
from hsirestore.metrics._range import DataRange, Range
from hsirestore.metrics._score import Notes, Score, all_hold
from hsirestore.metrics._tallying import Tallier
from hsirestore.metrics.record import ScoreWarning

CubeLike: TypeAlias = Tensor | Array | SceneLike | Sliceable
Result: TypeAlias = Tensor | float | Array
ByImage: TypeAlias = Literal["mean", "image"]
ByBand: TypeAlias = Literal["mean", "image", "band"]
Arguments = ParamSpec("Arguments")
ForTensors = TypeVar("ForTensors", covariant=True)
Unreduced = TypeVar("Unreduced", covariant=True)
Mean = TypeVar("Mean", covariant=True)


class Overloaded(Protocol[Arguments, ForTensors, Unreduced, Mean]):
    @overload
    def __call__(self, pred: Tensor, *args: Arguments.args, **kwargs: Arguments.kwargs) -> ForTensors: ...
    @overload
    def __call__(
        self, pred: CubeLike, *cubes: CubeLike, reduction: Literal["image", "band", "pixel"], **options: Any
    ) -> Unreduced: ...
    @overload
    def __call__(self, pred: CubeLike, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Mean: ...


def overloaded(score: Callable[Concatenate[Any, Arguments], Result]) -> Overloaded[Arguments, Tensor, Array, float]:
    """For type checkers: a tensor gives a tensor, and any other cube a float, or an array if it is not reduced."""
    return cast(Any, score)  # type: ignore[no-any-return]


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
    with torch.set_grad_enabled(torch.compiler.is_compiling() and torch.is_grad_enabled()):
        if isinstance(pred, Tensor) and isinstance(target, Tensor):
            cubes, is_batch = as_cubes(pred, target, mask, band_axis), target.ndim > 3
            tallier = Tallier(cubes, presumes=not target.is_cpu and _may_presume(scores, cubes))
        else:
            from hsirestore.metrics._streaming import Streaming

            tallier = streaming = Streaming(pred, target, mask, band_axis, data_range, progress)
            is_batch = streaming.pair.target.batched
        tallies = tallier.tallies(scores, data_range, clamp)
        if tallier.presumes and not all_hold(tallier.bounds):
            tallies = (tallier := Tallier(tallier.cubes)).tallies(scores, data_range, clamp)
        results = [score.reduced(each, reduction) for score, each in zip(scores, tallies, strict=True)]
    report([each.notes for each in tallies], tallier.unchecked, tallies[0].data_range, stacklevel=3)
    return [
        for_caller(result if is_batch or reduction == "mean" else result[0], (pred, target), score.name, score.loss)
        for score, result in zip(scores, results, strict=True)
    ]


def _may_presume(scores: Sequence[Score], cubes: Cubes) -> bool:
    """A GPU's time goes on starting operations, so it first leaves out all those that ordinary cubes do not need."""
    if cubes.target.is_meta or torch.compiler.is_compiling() or is_traced():
        return False
    return cubes.valid is None and has_float64(cubes.target.device) and not any(x.needs_float64 for x in scores)


def report(notes: Sequence[Notes], unchecked: Sequence[Tensor], data_range: DataRange, stacklevel: int) -> None:
    """Check the target's extremes, and give one warning for all the notes. This waits once for a GPU."""
    parts = [*unchecked, *(chosen for each in notes for chosen in each.values())]
    if torch.compiler.is_compiling() or not parts or parts[0].is_meta:
        return
    values, messages = iter(torch.cat([part.to(parts[0].device) for part in parts]).tolist()), []
    if ends := list(islice(values, 2 * len(unchecked))):
        data_range.check(min(ends), max(ends))
    for text, marks in (note for each in notes for note in each.items()):
        if any(chosen := [bool(value) for value in islice(values, len(marks))]):
            messages.append(text.format(("s " if sum(chosen) > 1 else " ") + as_runs(chosen)))
    if messages:
        warnings.warn("; ".join(messages), ScoreWarning, stacklevel=stacklevel + 1)


def for_caller(result: Tensor, cubes: Sequence[Any], name: str, loss: str | None) -> Result:
    """A float or a float64 array for arrays. For tensors, float32 unless one of them is float64."""
    if not isinstance(cubes[0], Tensor):
        return moved(result, CPU, torch.float64).numpy() if result.ndim else result.item()
    dtype = torch.float64 if torch.float64 in [cube.dtype for cube in cubes] else torch.float32
    result = result.to(dtype) if cubes[0].is_cpu else moved(result, cubes[0].device, dtype)
    return detached(result, cubes, name, loss)
