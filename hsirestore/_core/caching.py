"""Keeping small tables, such as a filter's taps, from one call to the next."""

from collections.abc import Callable
from functools import cache, lru_cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from hsirestore._core.devices import CPU, uploaded
from hsirestore._core.tracing import is_eager

Function = TypeVar("Function", bound=Callable[..., tuple[Tensor, ...]])
_TABLE = 2**13  # values, up to which a copy is found sooner than it is uploaded


def cached(function: Function) -> Function:
    """For a function of numbers that makes tensors on the CPU, or on a device that it takes last. Never write to them.

    Each CUDA stream has its own, as it does not wait for another. A CUDA graph gets none, as it would outlive them.
    """

    @cache
    def on(stream: object) -> Callable[..., tuple[Tensor, ...]]:
        return lru_cache(64)(torch.inference_mode(False)(function))  # or no later training step could use them

    @wraps(function)
    def call(*numbers: Any) -> tuple[Tensor, ...]:
        is_cuda = isinstance(numbers[-1], torch.device) and numbers[-1].type == "cuda"
        is_real = is_eager() and type(torch.empty(0, device=CPU)) is Tensor  # and no fake tensor
        if not is_real or (is_cuda and torch.cuda.is_current_stream_capturing()):
            return function(*numbers)
        return on(torch.accelerator.current_stream(numbers[-1]) if is_cuda else None)(*numbers)

    return cast(Function, call)


def kept(x: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`uploaded`, for a table whose values come again. The device's copy is found by those. Never write to it."""
    is_table = x.is_cpu and device != CPU and is_eager() and type(x) is Tensor and 0 < x.numel() <= _TABLE
    if not is_table or x.dtype == torch.bfloat16 or x.requires_grad or unpack_dual(x).tangent is not None:
        return uploaded(x, device, dtype)
    return _copy(x.numpy().tobytes(), x.dtype, x.shape, dtype or x.dtype, device)[0]


@cached
def _copy(data: bytes, own: torch.dtype, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> tuple[Tensor]:
    return (uploaded(torch.frombuffer(bytearray(data), dtype=own).view(shape), device, dtype),)
