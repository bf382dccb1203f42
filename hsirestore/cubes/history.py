"""Recording in a result's tags what made it."""

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.lazy import is_instance
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.tags import history_entry

Function = TypeVar("Function", bound=Callable[..., Any])
_NO_SETTINGS = {"cube", "band_axis", "device", "progress", "out", "dtype", "overwrite"}
_LONGEST = 80  # characters of a setting


def recorded(function: Function) -> Function:
    """Add the call to the history of a `Scene` or `DataArray` that comes in as `cube`, or of the file at `out`."""
    signature = inspect.signature(function)
    position = list(signature.parameters).index("cube")

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        cube, out = kwargs.get("cube", args[position] if len(args) > position else None), kwargs.get("out")
        has_tags = not isinstance(cube, Tensor) and (
            isinstance(cube, Scene) or is_instance(cube, "xarray", "DataArray")
        )
        if not has_tags and not isinstance(out, (str, os.PathLike)):  # torch 2.6 cannot compile a union
            return function(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        settings = {name: _described(x) for name, x in given.items() if name not in _NO_SETTINGS and x is not None}
        source = as_source(given["cube"], band_axis=given["band_axis"])
        given["cube"] = replace(source, work=history_entry(function.__name__, settings))
        return function(*bound.args, **bound.kwargs)

    return cast(Function, call)


def _described(value: object) -> str:
    """In full where that is short and plain, and otherwise by its kind."""
    if isinstance(value, torch.Generator):
        return f"seed {value.initial_seed()}"
    if isinstance(value, tuple | list) and len(value) <= 16:
        return f"({', '.join(map(_described, value))})"
    text = str(value)
    return text if len(text) <= _LONGEST and "\n" not in text and " at 0x" not in text else type(value).__name__
