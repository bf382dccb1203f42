"""Fused kernels, which lack second derivatives, forward-mode ones and rules for `vmap`, beside their plain formulas."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from hsirestore._core.tracing import is_traced, is_transformed

Formula = Callable[..., Tensor]


def fused_or_plain(fused: Formula, plain: Formula, *inputs: Tensor) -> Tensor:
    """`fused(*inputs)`, with `plain` in its place for whatever goes beyond a value and its gradient."""
    if is_transformed() or is_traced():  # FLOP counters that trace do not know the fused kernels
        return plain(*inputs)
    if torch.compiler.is_compiling():
        return fused(*inputs)
    if any(forward_ad.unpack_dual(x).tangent is not None for x in inputs):
        return plain(*inputs)
    result = fused(*inputs)
    if result.requires_grad:
        result = _TwiceDifferentiable.apply(plain, result, *inputs)
    return result


class _TwiceDifferentiable(torch.autograd.Function):
    """Passes a gradient on to the fused kernel or, under `create_graph=True`, round it by the plain formula."""

    @staticmethod
    def forward(context: Any, plain: Formula, result: Tensor, *inputs: Tensor) -> Tensor:
        context.plain = plain
        context.save_for_backward(*inputs)
        return result.detach()  # `result` itself would become a view that cannot be changed in place

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            return None, gradient, *[None] * len(needed)
        inputs = [x.view_as(x) for x in context.saved_tensors]  # or one made from another would count twice
        wanted = [x for x, is_needed in zip(inputs, needed, strict=True) if is_needed]
        found = iter(torch.autograd.grad(context.plain(*inputs), wanted, gradient, create_graph=True))
        return None, None, *(next(found) if is_needed else None for is_needed in needed)
