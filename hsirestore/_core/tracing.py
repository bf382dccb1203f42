"""Running under tracers: `torch.fx`, and `torch.jit.trace`, on which FLOP counters such as fvcore build."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, cast

import torch
from torch.fx import Proxy

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def one_fx_node(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.fx.wrap`, for a function of a tensor that any module may import."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if args and isinstance(args[0], Proxy):
            return cast(Result, args[0].tracer.create_proxy("call_function", call, args, kwargs))
        return function(*args, **kwargs)

    return call


def is_traced() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def may_need_gradient() -> bool:
    """A trace may be run with gradients, however it was made."""
    return torch.is_grad_enabled() or is_traced()
