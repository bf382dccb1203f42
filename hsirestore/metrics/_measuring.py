"""A score's sums over one chunk, as cheaply as gives float64's answer."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes
from hsirestore._core.devices import in_float64, is_readable, widened
from hsirestore.metrics._range import LEAST, MOST, DataRange
from hsirestore.metrics._score import Bounds, Score, Sums, all_hold

Measure: TypeAlias = Callable[[Score, Cubes, DataRange], tuple[Sums, bool]]


def measured(unchecked: list[Tensor], score: Score, cubes: Cubes, data_range: DataRange) -> tuple[Sums, bool]:
    """The sums, and whether the chunk is ordinary. Most are, and then need neither a mask nor float64.

    Only a CPU can find that out for free. Elsewhere this takes the last way, and leaves the target `unchecked`.
    """
    may_try = is_readable(cubes.target) and not score.needs_float64
    if may_try and cubes.valid is None:
        bounds: Bounds = []
        sums, _ = presumed(bounds, score, cubes, data_range)
        if all_hold(bounds):
            return sums, True

    cubes = cubes.masked()
    if is_readable(cubes.target):
        data_range.check(cubes.target.amin().item(), cubes.target.amax().item())
    else:
        unchecked.append(torch.stack(cubes.target.aminmax()))
    if may_try and cubes.target.dtype == torch.float32 and cubes.valid is not None and not cubes.valid.all():
        sums, own_bounds = score.measure(data_range.prepared(cubes, score.is_physical), data_range)
        if all_hold(own_bounds()):
            return sums, False
    return precisely(score, cubes, data_range), False


def presumed(bounds: Bounds, score: Score, cubes: Cubes, data_range: DataRange) -> tuple[Sums, bool]:
    """The sums of a chunk without a mask, which are right if what this adds to the `bounds` holds."""
    if not cubes.target.is_cpu:
        cubes = Cubes(cubes.pred.double(), cubes.target.double())
    sums, own_bounds = score.measure(data_range.prepared(cubes, score.is_physical), data_range)
    bounds += own_bounds()
    if data_range.is_assumed and (score.needs_range or data_range.clamps):
        bounds.append((LEAST, sums.get("low", cubes.target).amin(), sums.get("high", cubes.target).amax(), MOST))
    return sums, True


def precisely(score: Score, cubes: Cubes, data_range: DataRange) -> Sums:
    """For any values, without a look at them."""
    pred, target, valid = data_range.prepared(cubes, score.is_physical)
    if score.needs_float64:
        pred, target = in_float64(pred), in_float64(target)
        valid = None if valid is None else valid.to(target.device)
    elif not (score.compiles_in_float32 and torch.compiler.is_compiling()):
        pred, target = widened(pred), widened(target)
    return score.measure(Cubes(pred, target, valid), data_range)[0]
