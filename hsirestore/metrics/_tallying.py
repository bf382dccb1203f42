"""A score's sums over two tensors: in chunks that fit the cache, each as cheaply as gives float64's answer."""

from collections.abc import Iterable, Sequence
from copy import copy

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Index
from hsirestore._core.devices import in_float64, is_readable, widened
from hsirestore._core.ordering import has_bands_last
from hsirestore._core.regions import ALL
from hsirestore.metrics._range import LEAST, MOST, DataRange, Range, extremes, stated_range
from hsirestore.metrics._score import Bounds, Measured, Score, Sums, Tally, all_hold, between

_GPU_CHUNK = 2**24  # values; it needs far more than a CPU to stay busy
_LARGE = 2**22  # values; beyond it, a compiled graph would spend most of a CPU's time on fresh memory
_HAS_LOOP = torch.__version__ >= "2.14"  # it is a prototype, and not known to serve before that


class Tallier:
    """Gathers sums over two tensors, with no wait for the device.

    Most chunks are ordinary, and then need neither a mask nor float64. A CPU tries each that way. A GPU either
    `presumes` it of all, rightly if the `bounds` hold; or takes care, and leaves the target's extremes `unchecked`.
    """

    def __init__(self, cubes: Cubes, presumes: bool = False) -> None:
        is_all_valid = cubes.valid is not None and is_readable(cubes.valid) and cubes.valid.all()
        self.cubes, self.presumes = Cubes(cubes.pred, cubes.target) if is_all_valid else cubes, presumes
        self.is_ordinary = not torch.compiler.is_compiling()
        self.bounds: Bounds = []
        self.unchecked: list[Tensor] = []

    def tallies(self, scores: Sequence[Score], data_range: Range, clamp: bool) -> list[Tally]:
        """`"band_max"` takes a pass of its own."""
        is_needed = clamp or any(score.needs_range for score in scores)
        known = stated_range(data_range, self.cubes.target, is_needed, clamp)
        if is_needed and isinstance(data_range, str):
            known = DataRange(0.0, widened(self.sums([_Extremes()], DataRange())[0]["high"]), False, clamp)
        return [Tally(sums, self.is_ordinary, known, {}) for sums in self.sums(scores, known)]

    def sums(self, scores: Sequence[Score], data_range: DataRange, size: tuple[int, ...] = ()) -> list[Sums]:
        """With a `size`, only of the windows that start within the first so many rows and columns."""
        done: dict[str, Sums] = {}
        for score in scores:
            cubes = self.cubes.part((..., *(slice(side + score.overlap) for side in size))) if size else self.cubes
            done[score.name] = done.get(score.within) or self._in_chunks(score, cubes, data_range)
            if score.needs_range:  # and so has checked it
                data_range = DataRange(data_range.low, data_range.span, False, data_range.clamps, data_range.units)
        return list(done.values())

    def _in_chunks(self, score: Score, cubes: Cubes, data_range: DataRange) -> Sums:
        if torch.compiler.is_compiling():
            return _compiled(score, cubes.as_floats(), data_range)
        values = score.chunk if cubes.target.is_cpu else _GPU_CHUNK
        if len(chunks := cubes.chunks(values, score.bands_at_once, score.side, score.overlap)) == 1:
            return self._measured(score, cubes.as_floats(), data_range)
        if is_readable(cubes.target):  # fresh memory for each chunk can cost a CPU as much as the work
            score = copy(score)
            score.workspace = cubes.target.new_empty(0, dtype=torch.uint8)
        parts = ((x, self._measured(score, cubes.part(x).as_floats(), data_range.part(x))) for x in chunks)
        return assembled(score, parts, cubes.target.shape)

    def _measured(self, score: Score, cubes: Cubes, data_range: DataRange) -> Sums:
        if score.bands_at_once or has_bands_last(cubes.pred) != has_bands_last(cubes.target):
            cubes = cubes.with_bands_first()
        if self.presumes:
            sums, bounds = _presumed(score, Cubes(cubes.pred.double(), cubes.target.double()), data_range)
            self.bounds += bounds
            return sums
        may_try = is_readable(cubes.target) and not score.needs_float64
        if may_try and cubes.valid is None:
            sums, bounds = _presumed(score, cubes, data_range)
            if all_hold(bounds):
                return sums

        cubes, self.is_ordinary = cubes.masked(), False
        if cubes.target.is_cpu:
            data_range.check(cubes.target.amin().item(), cubes.target.amax().item())
        else:
            self.unchecked.append(torch.stack(cubes.target.aminmax()))
        if may_try and cubes.target.dtype == torch.float32 and cubes.valid is not None and not cubes.valid.all():
            sums, own_bounds = score.measure(data_range.prepared(cubes, score.is_physical), data_range)
            if all_hold(own_bounds()):
                return sums
        return _precisely(score, cubes, data_range)


class _Extremes(Score):
    name = "band_max"

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        sums = extremes(cubes)
        return sums, lambda: between(sums["high"] - sums["low"])


def assembled(score: Score, parts: Iterable[tuple[Index, Sums]], shape: Sequence[int]) -> Sums:
    """Each part is copied into its place and dropped: small tensors left among large ones would pin their memory."""
    whole, axes = Sums(), (0, 2, 3) if score.keeps_map else (0, 1) if score.bands_at_once else (0,)
    for index, sums in parts:
        place = tuple(index[axis] for axis in axes)
        whole = whole or {name: x.new_zeros([shape[axis] for axis in axes]) for name, x in sums.items()}
        if not score.keeps_map and (index[2].start or index[3].start):
            sums = score.merge({name: x[place] for name, x in whole.items()}, sums)
        for name, x in sums.items():
            whole[name][place] = x
    return whole


def _presumed(score: Score, cubes: Cubes, data_range: DataRange) -> tuple[Sums, Bounds]:
    """The sums of a chunk without a mask, which are right if the bounds hold."""
    sums, own_bounds = score.measure(data_range.prepared(cubes, score.is_physical), data_range)
    bounds, span = own_bounds(), data_range.span
    bounds += between(span, 0) if score.needs_range and isinstance(span, Tensor) else []
    if data_range.is_assumed and (score.needs_range or data_range.clamps):
        bounds.append((LEAST, sums.get("low", cubes.target).amin(), sums.get("high", cubes.target).amax(), MOST))
    return sums, bounds


def _precisely(score: Score, cubes: Cubes, data_range: DataRange) -> Sums:
    """For any values, without a look at them."""
    pred, target, valid = data_range.prepared(cubes, score.is_physical)
    if score.needs_float64:
        pred, target = in_float64(pred), in_float64(target)
        valid = None if valid is None else valid.to(target.device)
    elif not (score.compiles_in_float32 and torch.compiler.is_compiling()):
        pred, target = widened(pred), widened(target)
    return score.measure(Cubes(pred, target, valid), data_range)[0]


def _compiled(score: Score, cubes: Cubes, data_range: DataRange) -> Sums:
    """All at once, or for a large cube on a CPU, a band or a row at a time in a loop that is compiled once."""
    from torch.fx.experimental import symbolic_shapes  # which loads much of the compiler

    has_gradient = torch.is_grad_enabled() and (cubes.pred.requires_grad or cubes.target.requires_grad)
    may_loop = _HAS_LOOP and cubes.target.is_cpu and not (has_gradient or score.keeps_map or score.needs_float64)
    # torch's loop cannot take a symbolic float, and with symbolic sizes any constant may become one.
    numbers = [x for x in (cubes.target.numel(), data_range.low, data_range.span) if not isinstance(x, Tensor)]
    if not (may_loop and all(symbolic_shapes.has_static_value(x) for x in numbers) and cubes.target.numel() > _LARGE):
        return _precisely(score, cubes.masked(), data_range)

    def measure(number: Tensor, is_masked: bool) -> Sums:
        index = (ALL, number[None], ALL, ALL) if score.bands_at_once else (ALL, ALL, number[None], ALL)
        return _precisely(score, cubes.part(index).masked() if is_masked else cubes.part(index), data_range.part(index))

    def loop(is_masked: bool) -> tuple[Tensor, ...]:
        def step(number: Tensor, *stacks: Tensor) -> tuple[Tensor, ...]:
            parts = zip(stacks, measure(number, is_masked).values(), strict=True)
            return number + 1, *[stack.index_copy(0, number[None], part[None]) for stack, part in parts]

        return tuple(torch.while_loop(lambda number, *_: number < count, step, (start, *blanks))[1:])

    start, count = cubes.target.new_zeros((), dtype=torch.int64), cubes.target.shape[1 if score.bands_at_once else 2]
    like = measure(start, True)  # of which only the names and shapes are used
    blanks = [x.new_zeros(count, *x.shape) for x in like.values()]
    if cubes.valid is None:
        stacks = torch.cond(cubes.target.sum().isnan(), lambda: loop(True), lambda: loop(False), ())
    else:
        stacks = loop(True)
    return {name: x[..., 0].T if score.bands_at_once else x.sum(0) for name, x in zip(like, stacks, strict=True)}
