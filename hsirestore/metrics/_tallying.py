"""Gathering a score's sums from two tensors, in chunks, so that memory stays small and the work stays in the cache."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes
from hsirestore._core.devices import keep_freed_memory
from hsirestore._core.ordering import has_bands_last
from hsirestore._core.regions import long_spans
from hsirestore.metrics._measuring import Measure
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Score, Sums, Tally

_GPU_CHUNK = 2**24  # values; it needs far more than a CPU to stay busy
_OVERLAPS = 6  # in the side of a chunk, at least, so that little is measured twice


def tally_each(
    scores: Sequence[Score], cubes_for: Callable[[Score], Cubes], data_range: DataRange, measure: Measure
) -> list[Tally]:
    """The range is checked once, and a score whose sums are among those of an earlier one takes them."""
    done: dict[str, Tally] = {}
    own = data_range
    for score in scores:
        if score.within in done:
            done[score.name] = Tally(done[score.within].sums, data_range, done[score.within].is_ordinary, [])
        else:
            sums, _, is_ordinary, notes = tally(score, cubes_for(score), own, measure)
            done[score.name] = Tally(sums, data_range, is_ordinary, notes)
        if score.needs_range and score is not scores[-1]:
            own = DataRange(own.low, own.span, False, own.clamps, own.units)
    return list(done.values())


def tally(score: Score, cubes: Cubes, data_range: DataRange, measure: Measure, first_axis: int = 0) -> Tally:
    """From the sums that `measure` gives for each chunk."""
    if torch.compiler.is_compiling():
        from hsirestore.metrics._compiled import compiled_sums  # which would load the compiler

        return Tally(compiled_sums(score, cubes.as_floats(), data_range), data_range, False, [])
    pieces = round(cubes.target.numel() / (score.chunk if cubes.target.is_cpu else _GPU_CHUNK))
    for axis in range(first_axis, 4) if pieces > 1 else ():
        if len(spans := _spans(score, cubes.target, axis, pieces)) > 1:
            if score.overlap:  # sliding windows make many tensors for each chunk
                keep_freed_memory()
            parts = (
                tally(score, cubes.part(axis, span), data_range.part(axis, span), measure, axis + 1) for span in spans
            )
            if axis < 2 or score.keeps_map:
                return side_by_side(parts, axis, spans, data_range)
            return merged(score, parts, data_range)
    cubes = cubes.as_floats()
    if score.bands_at_once or has_bands_last(cubes.pred) != has_bands_last(cubes.target):
        cubes = cubes.with_bands_first()
    sums, is_ordinary = measure(score, cubes, data_range)
    return Tally(sums, data_range, is_ordinary, [])


def side_by_side(parts: Iterable[Tally], axis: int, spans: list[slice], data_range: DataRange) -> Tally:
    """The tally of these spans of images or bands; or of rows or columns, if its sums are maps.

    Each part is copied into its place and dropped: small tensors left between the large ones would pin their memory.
    """
    sums, is_ordinary, axis = Sums(), True, axis if axis < 2 else axis - 1
    for span, part in zip(spans, parts, strict=True):
        is_ordinary &= part.is_ordinary
        for name, x in part.sums.items():
            if name not in sums:
                sums[name] = x.new_empty(*x.shape[:axis], spans[-1].stop, *x.shape[axis + 1 :])
            sums[name].narrow(axis, span.start, span.stop - span.start).copy_(x)
    return Tally(sums, data_range, is_ordinary, [])


def merged(score: Score, parts: Iterable[Tally], data_range: DataRange) -> Tally:
    """The tally of the same bands over several regions."""

    def both(first: Tally, second: Tally) -> Tally:
        sums = score.merge({name: torch.stack([x, second.sums[name]]) for name, x in first.sums.items()})
        return Tally(sums, data_range, first.is_ordinary and second.is_ordinary, [])

    return reduce(both, parts)


def _spans(score: Score, target: Tensor, axis: int, pieces: int) -> list[slice]:
    """About so many along one axis, or as many as the score allows."""
    side, overlap = (score.side, score.overlap) if axis > 1 else (1, 0)
    length, multiple = target.shape[axis], side - overlap
    if axis == 1:  # to pick single bands out of whole spectra would be to read them all each time
        multiple = length if has_bands_last(target) and score.bands_at_once == 1 else score.bands_at_once or length
    step = max(math.ceil((length - overlap) / pieces) // multiple, _OVERLAPS * overlap, 1) * multiple
    return long_spans(length, step, side, overlap)
