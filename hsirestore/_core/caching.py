"""Keeping small tables, such as a filter's taps, from one call to the next."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from hsirestore._core.layout import Array
from hsirestore._core.tracing import is_traced, is_transformed

Function = TypeVar("Function", bound=Callable[..., tuple[Tensor, ...]])


def cached(function: Function) -> Function:
    """For a function of numbers that makes tensors on the CPU. Its callers must not write to them.

    They are kept as arrays, since a tensor from inference mode could not be used in a later training step.
    """

    @lru_cache(maxsize=32)
    def arrays(*numbers: Any) -> list[Array]:
        return [x.numpy() for x in function(*numbers)]

    @wraps(function)
    def call(*numbers: Any) -> tuple[Tensor, ...]:
        if torch.compiler.is_compiling() or is_transformed() or is_traced():
            return function(*numbers)
        return tuple(map(torch.from_numpy, arrays(*numbers)))

    return cast(Function, call)
