"""A score's sums inside `torch.compile`."""

import torch
from torch import Tensor
from torch.fx.experimental import symbolic_shapes

from hsirestore._core.batches import Cubes
from hsirestore._core.devices import keep_freed_memory
from hsirestore.metrics._measuring import precisely
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Score, Sums

_LARGE = 2**22  # values; beyond it, a CPU would spend most of its time on fresh memory for what lies between two steps
_HAS_LOOP = torch.__version__ >= "2.14"  # it is a prototype, and not known to serve before that
_keep_freed_memory = torch.compiler.assume_constant_result(keep_freed_memory)


def compiled_sums(score: Score, cubes: Cubes, data_range: DataRange) -> Sums:
    """All at once, or for a large cube on a CPU, a band or a row at a time in a loop that is compiled once."""
    axis = 1 if score.bands_at_once else 2
    if not _may_loop(score, cubes, data_range):
        return precisely(score, cubes.masked(), data_range)

    def measure(index: Tensor, is_masked: bool) -> Sums:
        pred, target = cubes.pred.index_select(axis, index[None]), cubes.target.index_select(axis, index[None])
        part = Cubes(pred, target, None if cubes.valid is None else cubes.valid.index_select(axis, index[None]))
        return precisely(score, part.masked() if is_masked else part, data_range.part(axis, index[None]))

    def loop(is_masked: bool) -> tuple[Tensor, ...]:
        def step(index: Tensor, *stacks: Tensor) -> tuple[Tensor, ...]:
            parts = zip(stacks, measure(index, is_masked).values(), strict=True)
            return index + 1, *[stack.index_copy(0, index[None], part[None]) for stack, part in parts]

        return tuple(torch.while_loop(lambda index, *_: index < count, step, (start, *blanks))[1:])

    _keep_freed_memory()
    start, count = cubes.target.new_zeros((), dtype=torch.int64), cubes.target.shape[axis]
    like = measure(start, True)  # of which only the names and shapes are used
    blanks = [x.new_zeros(count, *x.shape) for x in like.values()]
    if cubes.valid is None:
        stacks = torch.cond(cubes.target.sum().isnan(), lambda: loop(True), lambda: loop(False), ())
    else:
        stacks = loop(True)
    sums = dict(zip(like, stacks, strict=True))
    return score.merge(sums) if axis == 2 else {name: x[..., 0].T for name, x in sums.items()}


def _may_loop(score: Score, cubes: Cubes, data_range: DataRange) -> bool:
    has_gradient = torch.is_grad_enabled() and (cubes.pred.requires_grad or cubes.target.requires_grad)
    if not (_HAS_LOOP and cubes.target.is_cpu) or has_gradient or score.keeps_map or score.needs_float64:
        return False
    # torch's loop cannot take a symbolic float, and with symbolic sizes any constant may become one.
    numbers = [x for x in (cubes.target.numel(), data_range.low, data_range.span) if not isinstance(x, Tensor)]
    return all(symbolic_shapes.has_static_value(x) for x in numbers) and cubes.target.numel() > _LARGE
