"""The way from a caller's cube to a formula. A tensor goes straight on, and `_other_cubes` loads for any other kind."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch import Generator, Tensor

from hsirestore._core.batches import Mask, as_batch, as_valid, check_real, exact_dtype
from hsirestore._core.layout import Array, SceneLike, Sliceable, axes_around, check_shape
from hsirestore._core.values import check_scale, white_for
from hsirestore.degrade._options import DataRange
from hsirestore.degrade._random import RandomSource, checked_generator

Cube = TypeVar("Cube", bound=Tensor | Array | SceneLike | Sliceable)  # it comes back as the same kind
Noise: TypeAlias = Callable[[Tensor, RandomSource], Tensor]  # from (N, bands, H, W) to a new tensor, with NaN kept
Function = TypeVar("Function", bound=Callable[..., Any])


def with_history(function: Function) -> Function:
    """Add the call to the history of a `Scene`."""

    @wraps(function)
    def call(cube: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(cube, Tensor):
            return function(cube, *args, **kwargs)
        from hsirestore.cubes.history import recorded

        return recorded(function)(cube, *args, **kwargs)

    return cast(Function, call)


def on_tensor(formula: Callable[[Tensor], Tensor], cube: Tensor, band_axis: int | None, mask: Mask = None) -> Tensor:
    """Apply a formula of `(N, bands, H, W)` floats with NaN for no-data, and keep the cube's layout and float dtype."""
    shape, dtype = tuple(cube.shape), cube.dtype
    check_shape("cube", shape)
    x = as_batch("cube", cube, band_axis) if band_axis is not None else cube if len(shape) == 4 else cube.unsqueeze(0)
    if dtype != torch.float32:
        check_real("cube", cube)
        x = x.to(exact_dtype(dtype.itemsize, dtype.is_floating_point, cube.device))
    result = formula(x if mask is None else x.where(as_valid(mask, cube, band_axis), torch.nan))
    if dtype != torch.float32:
        result = result.to(dtype if dtype.is_floating_point else torch.float32)
    result = result if len(shape) == 4 else result.squeeze(0)
    return result if band_axis is None else result.movedim(-3, axes_around(band_axis, shape)[-3])


def add_noise(
    noise: Noise, cube: Cube, band_axis: int | None, generator: Generator | None, scale: DataRange | None = None
) -> Cube:
    """`scale` is given for a noise that depends on it, and the cube is then checked to be on that scale."""
    generator, drawn = checked_generator(generator)
    if not isinstance(cube, Tensor):
        from hsirestore.degrade._other_cubes import noisy

        return cast(Cube, noisy(noise, cube, band_axis, generator, drawn, scale))

    def formula(x: Tensor) -> Tensor:
        if scale is not None:
            check_scale(x, white_for(cube.dtype, cube.is_floating_point(), scale.stated))
        return noise(x, RandomSource(x, generator, drawn))

    return cast(Cube, on_tensor(formula, cube, band_axis))
