"""Running under `torch.func`, `torch.export`, `torch.fx`, and `torch.jit.trace`, on which FLOP counters build."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, cast

import torch
from torch.fx import Proxy

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_HAS_FREE_SIZES = torch.__version__ >= "2.9"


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


def is_exporting() -> bool:
    """Whether the graph being made may have free sizes. Ours cannot before torch 2.9, and 2.6 has no way to ask."""
    # In torch 2.11 the function is true under `torch.compile` as well, and only the flag behind it is right.
    return _HAS_FREE_SIZES and torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def is_transformed() -> bool:
    """Whether `torch.vmap` or another of `torch.func`'s transforms is running. torch has no public name for this."""
    return torch._C._are_functorch_transforms_active()


def is_eager() -> bool:
    """Whether operations run as they are called: in no graph, trace or transform."""
    return not (torch.compiler.is_compiling() or is_transformed() or is_traced())


def may_need_gradient() -> bool:
    """A trace may be run with gradients, however it was made."""
    return torch.is_grad_enabled() or is_traced()
