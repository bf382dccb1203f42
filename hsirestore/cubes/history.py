"""Recording in a result's tags what made it."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

import torch

from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.scene_source import SceneSource
from hsirestore.cubes.source import Source
from hsirestore.cubes.tags import HISTORY, after_work, history_entry

Function = TypeVar("Function", bound=Callable[..., Any])
FOUND = " found "
_NO_SETTINGS = {"cube", "band_axis", "device", "progress", "out", "dtype", "overwrite"}
_LONGEST = 80  # characters of a setting


def recorded(function: Function) -> Function:
    """Add the call to the history of a `Scene` that comes in as `cube`, or of a file that goes out as `out`."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        writes_file = isinstance(kwargs.get("out"), (str, os.PathLike))  # torch 2.6 cannot compile a union
        if not writes_file and not any(isinstance(value, Scene) for value in (*args, kwargs.get("cube"))):
            return function(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given, cube = bound.arguments, bound.arguments["cube"]
        settings = {name: _described(x) for name, x in given.items() if name not in _NO_SETTINGS and x is not None}
        entry = history_entry(function.__name__, settings)
        if isinstance(cube, Scene):
            given["cube"] = replace(cube, tags=after_work(cube.tags, entry))
        elif writes_file:
            given["cube"] = replace(as_source(cube, band_axis=given["band_axis"]), work=entry)
        return function(*bound.args, **bound.kwargs)

    return cast(Function, call)


def keeps_history(source: Source) -> bool:
    """Inside a `recorded` function."""
    return source.work is not None or isinstance(source, SceneSource)


def with_findings(source: Source, findings: Mapping[str, object]) -> Source:
    """With what a `recorded` function has found added to its entry."""
    note = f"{FOUND}{', '.join(f'{name}: {value}' for name, value in findings.items())}"
    if isinstance(source, SceneSource):
        tags = dict(source.scene.tags or {})
        return replace(source, scene=replace(source.scene, tags=tags | {HISTORY: tags[HISTORY] + note}))
    return replace(source, work=f"{source.work}{note}")


def _described(value: object) -> str:
    """In full where that is short and plain, and otherwise by its kind."""
    if isinstance(value, torch.Generator):
        return f"seed {value.initial_seed()}"
    if isinstance(value, tuple | list) and len(value) <= 16:
        return f"({', '.join(map(_described, value))})"
    text = str(value)
    return text if len(text) <= _LONGEST and "\n" not in text and " at 0x" not in text else type(value).__name__
