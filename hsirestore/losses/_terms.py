"""A loss as a sum of terms, each beside its gradient, which is derived by hand.

That is worked out with the value, chunk by chunk while each is in the cache, so the backward pass needs that one cube
where autograd would keep a dozen. For all else, such as second derivatives, autograd runs on the same terms.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.linalg import vector_norm

from hsirestore._core.batches import Cubes, as_cubes
from hsirestore._core.devices import is_readable
from hsirestore._core.ordering import bands_first
from hsirestore._core.regions import ALL
from hsirestore._core.sliding import whole_windows
from hsirestore._core.tracing import is_eager, is_traced, may_need_gradient
from hsirestore.metrics.errors import ERGAS, MRAE
from hsirestore.metrics.sam import spectral_angle
from hsirestore.metrics.ssim import SSIM, InPlaceSSIM

_CPU_CHUNK = 2**19  # values
Gradient: TypeAlias = Tensor | None  # to which a term adds its own with respect to `pred`, unless autograd will


class Term(NamedTuple):
    """A weighted sum over a map that follows from two cubes. Each function takes them masked."""

    weights: Callable[[Cubes], Tensor]  # for the whole batch: four axes, which broadcast over the map
    total: Callable[[Cubes, Tensor, Gradient], Tensor]  # of a chunk and its weights
    bands_at_once: int | None = None  # the fewest that are worth a chunk of their own; None if it needs all


def masked(pred: Tensor, target: Tensor, mask: Tensor | None) -> Cubes:
    """A CPU spares itself the mask if it sees that all is valid."""
    cubes = as_cubes(pred, target, mask).as_floats()
    if _may_read(cubes):
        with suppress(RuntimeError):
            if not math.isnan(cubes.target.detach().sum().item()):
                return cubes
    return cubes.masked()


def _may_read(cubes: Cubes) -> bool:
    """Whether to look for a quicker way. A fake tensor has no value to read, and the attempt raises."""
    if cubes.valid is not None or not is_readable(cubes.target) or is_traced():
        return False
    return not (torch.is_grad_enabled() and cubes.target.is_inference())  # autograd can keep only a masked copy of that


def relative(score: ERGAS | MRAE, pred: Tensor, target: Tensor, mask: Tensor | None) -> Tensor:
    """A score that divides the error by the size of the target's band, or of its value. Autograd derives these."""
    cubes = as_cubes(pred, target, mask).as_floats()
    if _may_read(cubes) and pred.dtype != torch.float16:
        with suppress(RuntimeError):
            loss, bounds_hold = score.as_loss(cubes, is_ordinary=True)
            if bounds_hold():
                return loss
    x, y, valid = cubes.masked()
    size = unit(y, (2, 3)) if isinstance(score, ERGAS) else y.detach().abs() + (y == 0)
    return score.as_loss(Cubes(_damped(x, size, pred.dtype) / size, y / size, valid), is_ordinary=False)[0]


def summed(cubes: Cubes, *terms: Term) -> Tensor:
    """The sum of the terms, for masked cubes."""
    wants_pred_alone = torch.is_grad_enabled() and cubes.pred.requires_grad and not cubes.target.requires_grad
    if not (wants_pred_alone and is_eager()) or any(unpack_dual(x).tangent is not None for x in cubes[:2]):
        return _total(terms, cubes)
    total: Tensor = _WithGradient.apply(*cubes, terms)
    return total


def _total(terms: Sequence[Term], cubes: Cubes, gradient: Gradient = None) -> Tensor:
    weights, totals, chunks = [term.weights(cubes) for term in terms], [], [(ALL,) * 4]
    if is_readable(cubes.pred) and not may_need_gradient():  # autograd would make a whole cube for each chunk
        chunks = cubes.chunks(_CPU_CHUNK, terms[0].bands_at_once, side=max(cubes.pred.shape[2:]))
    for index in chunks:
        part = cubes.part(index) if gradient is None else cubes.part(index).with_bands_first()
        own_gradient = None if gradient is None else gradient[index].zero_()
        for term, weight in zip(terms, weights, strict=True):
            own = tuple(span if size > 1 else ALL for span, size in zip(index, weight.shape, strict=True))
            totals.append(term.total(part, weight[own], own_gradient))
    return sum(totals[1:], totals[0])


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pred: Tensor, target: Tensor, valid: Tensor | None, terms: Sequence[Term]) -> Tensor:
        context.terms, gradient = terms, pred.new_empty(pred.shape) if pred.is_cpu else torch.empty_like(pred)
        context.save_for_backward(pred, target, valid, gradient)
        return _total(terms, Cubes(pred, target, valid), gradient)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        pred, target, valid, gradient = context.saved_tensors
        if torch.is_grad_enabled():  # so the gradient must be one that can be differentiated again
            gradient = torch.func.grad(lambda x: _total(context.terms, Cubes(x, target, valid)))(pred)
        return upstream * gradient, None, None, None


def absolute_error() -> Term:
    def total(cubes: Cubes, weight: Tensor, gradient: Gradient) -> Tensor:
        value = _weighted((error := cubes.pred - cubes.target).abs(), weight)
        if gradient is not None:
            gradient.addcmul_(error.sign_(), weight)
        return value

    return Term(partial(_per_value, 1.0), total)


def angle(factor: float, dtype: torch.dtype) -> Term:
    """`factor` times the mean angle over π. The gradient grows as 1 / ‖pred‖, as far as `dtype` can hold it."""

    def weights(cubes: Cubes) -> Tensor:
        counted = _peak(cubes.target, (1,)).sign()
        return counted * (factor / math.pi) / counted.sum().clamp(min=1)

    def total(cubes: Cubes, weight: Tensor, gradient: Gradient) -> Tensor:
        size = unit(cubes.pred, (1,))
        found = spectral_angle(cubes.pred / size, cubes.target / unit(cubes.target, (1,)))
        if gradient is not None:  # the angle shrinks as pred moves towards the part of the target that lies across it
            lengths = found.pred_power.clamp(min=1).sqrt() * found.across.clamp(min=torch.finfo(size.dtype).tiny)
            gradient.addcdiv_(found.residual.mul_(weight / lengths), size.clamp(min=_faintest(dtype)), value=-1)
        return (_damped(found.angle, size, dtype) * weight).sum()

    return Term(weights, total)


def edges(factor: float) -> Term:
    """`factor` times the mean of `| ‖∇pred‖ − ‖∇target‖ |`."""

    def total(cubes: Cubes, weight: Tensor, gradient: Gradient) -> Tensor:
        size = unit(torch.cat([_peak(x, (1, 2, 3)) for x in (cubes.pred, cubes.target)], 1), (1,))
        (steps, length), (_, target_length) = (_slopes(x / size, cubes.valid) for x in (cubes.pred, cubes.target))
        value = _weighted((excess := length - target_length).abs(), weight * size)
        if gradient is not None:
            pull = excess.sign_().mul_(weight).div_(length)
            for axis, step in steps.items():
                step.mul_(pull.narrow(axis, 0, step.shape[axis]))
                gradient.narrow(axis, 1, step.shape[axis]).add_(step)
                gradient.narrow(axis, 0, step.shape[axis]).sub_(step)
        return value

    return Term(partial(_per_value, factor), total)


def _slopes(x: Tensor, valid: Tensor | None) -> tuple[dict[int, Tensor], Tensor]:
    """The forward differences along each axis, and the length of the three at each value."""
    steps, squares = {axis: differences(x, valid, axis)[0] for axis in (1, 2, 3)}, torch.zeros_like(x)
    for axis, step in steps.items():
        squares.narrow(axis, 0, step.shape[axis]).add_(step * step)
    return steps, squares.clamp(min=torch.finfo(x.dtype).tiny ** 0.6).sqrt()  # where two derivatives are still finite


def differences(x: Tensor, valid: Tensor | None, axis: int) -> tuple[Tensor, Tensor | None]:
    """The forward differences, which are 0 unless both of their values are valid; and where that is so."""
    steps, count = x.diff(dim=axis), x.shape[axis] - 1
    if valid is None:
        return steps, None
    both = valid.narrow(axis, 1, count) & valid.narrow(axis, 0, count)
    return steps * both, both


def dissimilarity(score: SSIM, low: float, span: float) -> Term:
    """1 − SSIM, averaged over windows, bands and images in turn."""

    def weights(cubes: Cubes) -> Tensor:
        if cubes.valid is None:
            return cubes.target.new_ones(1, 1, 1, 1) / cubes.target[..., score.overlap :, score.overlap :].numel()
        weight = whole_windows(cubes.valid, score.taps).to(cubes.target.dtype)
        counts = weight
        for axes in ((2, 3), (1,), (0,)):
            counts = counts.sum(axes, keepdim=True)
            weight, counts = weight / counts.clamp(min=1), counts.sign()
        return weight

    def total(cubes: Cubes, weight: Tensor, gradient: Gradient) -> Tensor:
        found = None if gradient is None else InPlaceSSIM(score, cubes, low, span, checks=False)
        factors = score.factors(cubes, low, span) if found is None else (found.luminance, found.structure)
        value = _weighted(torch.addcmul(weight.new_ones(()), *factors, value=-1), weight)
        if found is not None and gradient is not None:
            pixels = found.gradient(weight * (2 / span))
            gradient.sub_(bands_first(pixels) if pixels.is_cpu else pixels)
        # A NaN prediction spoils the loss even if it lies in no whole window.
        return value if cubes.valid is None else value + 0 * cubes.pred.sum()

    return Term(weights, total, score.bands_at_once)


def _peak(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The largest size of a value. The norm is one operation, but a slow one on a CPU."""
    x = x.detach()
    return x.amax(axes, True).maximum(-x.amin(axes, True)) if x.is_cpu else vector_norm(x, math.inf, axes, True)


def unit(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """What to divide by, so that squares neither overflow nor underflow."""
    size = _peak(x, axes)
    return size + (size == 0)


def _damped(x: Tensor, size: Tensor, dtype: torch.dtype) -> Tensor:
    """`x`, in a term whose gradient grows as 1 / `size`. That growth stops where `dtype` could not hold it."""
    return x.detach().lerp(x, (size / _faintest(dtype)).clamp(max=1)) if may_need_gradient() else x


def _faintest(dtype: torch.dtype) -> float:
    return torch.finfo(dtype if dtype.is_floating_point else torch.float32).tiny


def _per_value(factor: float, cubes: Cubes) -> Tensor:
    count = cubes.target.numel() if cubes.valid is None else cubes.valid.sum().clamp(min=1)
    return cubes.target.new_full((1, 1, 1, 1), factor) / count


def _weighted(values: Tensor, weight: Tensor) -> Tensor:
    return ((values.sum((2, 3), keepdim=True) if weight.shape[2:] == (1, 1) else values) * weight).sum()
