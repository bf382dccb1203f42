"""The steps that the papers' noises are made of. NaN stays, and `chosen` is true on the bands that get one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.devices import is_readable
from hsirestore.degrade._random import RandomSource


def added(x: Tensor, noise: Tensor) -> Tensor:
    """Their sum, which may take the place of `noise`."""
    return noise.add_(x) if is_readable(x) and x.is_contiguous() else x + noise


def add_impulses(
    x: Tensor, density: float | Tensor, white: float, chosen: Tensor | None, random: RandomSource
) -> Tensor:
    density, draw = density if chosen is None else chosen.to(x.dtype) * density, random.uniform_values()
    random.note("density", density, "band")
    # Comparisons in place give floats, with which a CPU selects several times as fast as with `where`.
    salt, kept = draw.clone().lt_(density / 2), draw.ge_(density)
    return torch.addcmul(salt if white == 1 else salt.mul_(white), x, kept)


def add_deadlines(
    x: Tensor, lines: tuple[int, int], width: tuple[int, int], chosen: Tensor, random: RandomSource
) -> Tensor:
    column = torch.arange(random.width, device=x.device)
    starts = random.ranks() < random.integers(*lines)
    ends = starts * (column + random.integers(*width, random.width))
    # How far the lines that start at or before each column reach: a running maximum, as MPS may have no `cummax`.
    for doubling in range((min(width[1], random.width) - 1).bit_length()):
        ends = ends.maximum(F.pad(ends, (2**doubling, 0))[..., : random.width])
    return add_dead_columns(x, chosen & (column < ends), random)


def add_dead_columns(x: Tensor, dead: Tensor, random: RandomSource) -> Tensor:
    random.note("dead_columns", dead, "column")
    dead = dead[..., random.columns]
    limit = torch.full_like(dead, torch.inf, dtype=x.dtype).masked_fill_(dead, 0)
    return x.clamp(0 - limit, limit)


def add_stripes(x: Tensor, amplitude: float, columns: Tensor, random: RandomSource) -> Tensor:
    offsets = columns * (2 * random.uniform(random.width) - 1) * amplitude
    random.note("offsets", offsets, "column")
    return x + offsets[..., random.columns]
