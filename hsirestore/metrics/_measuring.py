"""A score's sums over one chunk, as cheaply as gives float64's answer."""

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes
from hsirestore._core.devices import in_float64, is_readable, widened
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Score, Sums


def measured(score: Score, cubes: Cubes, data_range: DataRange, unchecked: list[Tensor]) -> tuple[Sums, bool]:
    """The sums, and whether the chunk is ordinary. Most are, and then need neither a mask nor float64.

    Only a CPU can find that out for free, so elsewhere the last way is the only one.
    """
    may_try = is_readable(cubes.target) and not score.needs_float64
    if may_try and cubes.valid is None:
        sums, is_ordinary = _as_they_are(score, cubes, data_range)
        if is_ordinary():
            if data_range.is_assumed and (score.needs_range or data_range.clamps):
                low, high = sums.get("low", cubes.target), sums.get("high", cubes.target)
                data_range.check(low.amin().item(), high.amax().item())
            return sums, True

    cubes = cubes.masked()
    if is_readable(cubes.target):
        data_range.check(cubes.target.amin().item(), cubes.target.amax().item())
    else:
        unchecked.append(torch.stack(cubes.target.aminmax()))
    if may_try and cubes.target.dtype == torch.float32 and cubes.valid is not None and not cubes.valid.all():
        sums, is_ordinary = _as_they_are(score, cubes, data_range)
        if is_ordinary():
            return sums, False
    return precisely(score, cubes, data_range), False


def precisely(score: Score, cubes: Cubes, data_range: DataRange) -> Sums:
    """For any values, without a look at them."""
    pred, target, valid = data_range.prepared(cubes, score.is_physical)
    if score.needs_float64:
        pred, target = in_float64(pred), in_float64(target)
        valid = None if valid is None else valid.to(target.device)
    elif not (score.compiles_in_float32 and torch.compiler.is_compiling()):
        pred, target = widened(pred), widened(target)
    return score.measure(Cubes(pred, target, valid), data_range)[0]


def _as_they_are(score: Score, cubes: Cubes, data_range: DataRange) -> Measured:
    return score.measure(data_range.prepared(cubes, score.is_physical), data_range)
