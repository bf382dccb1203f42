"""A loss as a sum of terms whose gradients are derived by hand.

The gradient is worked out with the value, part by part while each is in the cache, so the backward pass needs that one
cube where autograd would keep a dozen. For all else, such as second derivatives, autograd runs on the same terms.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes
from hsirestore._core.devices import is_readable
from hsirestore._core.regions import ALL, spans
from hsirestore._core.tracing import is_traced, may_need_gradient

_CPU_CHUNK = 2**19  # values
# A value, and what adds its gradient with respect to `pred` to a tensor.
Total: TypeAlias = tuple[Tensor, Callable[[Tensor], object]]


class Term(NamedTuple):
    """A weighted sum over a map that follows from two cubes. Each function takes them masked."""

    weights: Callable[[Cubes], Tensor]  # for the whole batch: four axes, which broadcast over the map
    total: Callable[[Cubes, Tensor, bool], Total]  # of a part, its weights, and whether by hand
    bands_at_once: int | None = None  # the fewest that are worth a part of their own; None if it needs all


def summed(terms: Sequence[Term], cubes: Cubes) -> Tensor:
    """The sum of the terms, for masked cubes."""
    wants_pred_alone = torch.is_grad_enabled() and cubes.pred.requires_grad and not cubes.target.requires_grad
    if torch.compiler.is_compiling() or is_traced() or not wants_pred_alone:
        return _total(terms, cubes)
    total: Tensor = _WithGradient.apply(*cubes, terms)[0]
    return total


def _total(terms: Sequence[Term], cubes: Cubes, gradient: Tensor | None = None) -> Tensor:
    weights, totals = [term.weights(cubes) for term in terms], []
    for index in _parts(cubes.pred, max(term.bands_at_once or cubes.pred.shape[1] for term in terms)):
        part = Cubes(cubes.pred[index], cubes.target[index], None if cubes.valid is None else cubes.valid[index])
        own_gradient = None if gradient is None else gradient[index].zero_()
        part = part if gradient is None else part.with_bands_first()
        for term, weight in zip(terms, weights, strict=True):
            own = tuple(span if size > 1 else ALL for span, size in zip(index, weight.shape[:2], strict=True))
            total, add_gradient = term.total(part, weight[own], gradient is not None)
            totals.append(total)
            if own_gradient is not None:
                add_gradient(own_gradient)
    return sum(totals[1:], totals[0])


def _parts(x: Tensor, bands_at_once: int) -> list[tuple[slice, slice]]:
    """The images and bands of each. Autograd would make a whole cube for the gradient of each, so it gets one part."""
    if not is_readable(x) or may_need_gradient():
        return [(ALL, ALL)]
    images, bands, height, width = x.shape
    fitting = _CPU_CHUNK // (height * width)
    step = bands if fitting >= bands else max(fitting // bands_at_once, 1) * bands_at_once
    return list(product(spans(images, max(fitting // bands, 1)), spans(bands, step)))


def _by_autograd(terms: Sequence[Term], pred: Tensor, target: Tensor, valid: Tensor | None) -> Tensor:
    """The gradient, in a form that can be differentiated again."""
    gradient: Tensor = torch.func.grad(lambda x: _total(terms, Cubes(x, target, valid)))(pred)
    return gradient


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(pred: Tensor, target: Tensor, valid: Tensor | None, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        gradient = pred.new_empty(pred.shape) if pred.is_cpu else torch.empty_like(pred)
        return _total(terms, Cubes(pred, target, valid), gradient), gradient

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        *cubes, context.terms = inputs
        context.mark_non_differentiable(output[1])
        context.set_materialize_grads(False)
        context.save_for_backward(*cubes, output[1])
        context.save_for_forward(*cubes)

    @staticmethod
    def backward(context: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None, None, None, None]:
        *cubes, gradient = context.saved_tensors
        if torch.is_grad_enabled():
            gradient = _by_autograd(context.terms, *cubes)
        return None if upstream is None else upstream * gradient, None, None, None

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> tuple[Tensor, None]:
        pred, target, valid = context.saved_tensors
        gradients = torch.func.grad(lambda x, y: _total(context.terms, Cubes(x, y, valid)), (0, 1))(pred, target)
        slopes = [(x * tangent).sum() for x, tangent in zip(gradients, tangents, strict=False) if tangent is not None]
        return torch.stack(slopes).sum(), None

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[tuple[Tensor, Tensor], tuple[int, None]]:
        *cubes, terms = inputs
        totals = torch.vmap(lambda *each: _total(terms, Cubes(*each)), axes[:3])(*cubes)
        return (totals, totals.new_zeros(())), (0, None)
