"""Sensor noise. Each image of a batch gets its own draw, nothing is clipped, and NaN stays NaN."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import torch
from torch import Generator, Tensor

from hsirestore._checks import check_integer, check_number, check_positive
from hsirestore._cubes import Array, Batch, Cube, as_batch
from hsirestore.degrade._dice import Bands, Dice

Level: TypeAlias = float | tuple[float, float] | Tensor | Array
Number = TypeVar("Number", int, float)

# Case 2's noise alone can carry a cube past twice its range.
_HEADROOM = 4


def gaussian_noise(
    cube: Cube, sigma: Level, *, generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Add zero-mean Gaussian noise of standard deviation `sigma`, in the cube's units.

    `sigma` is a number, a `(low, high)` tuple from which each band draws its own, or a tensor with one value a band.

    >>> noisy = gaussian_noise(torch.zeros(31, 64, 64), 0.1)
    >>> round(noisy.std().item(), 2)
    0.1
    """
    batch, x, dice = _start(cube, band_axis, generator)
    return _finish(cube, batch, x, _add_gaussian(x, _per_band("sigma", sigma, dice), dice))


def impulse_noise(
    cube: Cube,
    density: float = 0.2,
    *,
    bands: Bands = None,
    data_range: float | None = None,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Salt and pepper: set a share `density` of the values to 0 or to `data_range` (1 by default), evenly.

    `bands` is a count to draw, a list of indices, or `None` for every band.

    >>> noisy = impulse_noise(torch.full((3, 64, 64), 0.5), bands=[1])
    >>> noisy[0].unique().tolist(), noisy[1].unique().tolist()
    ([0.5], [0.0, 0.5, 1.0])
    """
    batch, x, dice = _start(cube, band_axis, generator)
    density, white = check_number("density", density, 0, 1), _white(batch, x, data_range)
    return _finish(cube, batch, x, _add_impulses(x, density, white, dice.bands(bands), dice))


def deadline_noise(
    cube: Cube,
    *,
    bands: Bands = None,
    lines: int | tuple[int, int] = (3, 10),
    width: int | tuple[int, int] = (1, 3),
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Set whole columns to 0. Each band draws how many `lines` it has, and each line its `width`, ends included.

    Lines start at different columns, but may touch or overlap.

    >>> noisy = deadline_noise(torch.ones(1, 8, 50), lines=4, width=1)
    >>> int((noisy[0] == 0).all(0).sum())
    4
    """
    batch, x, dice = _start(cube, band_axis, generator)
    counts, widths = _bounds("lines", lines, check_integer, 0), _bounds("width", width, check_integer, 1)
    return _finish(cube, batch, x, _add_deadlines(x, counts, widths, dice.bands(bands), dice))


def stripe_noise(
    cube: Cube,
    amplitude: float = 0.25,
    *,
    bands: Bands = None,
    fraction: float | tuple[float, float] = (0.05, 0.15),
    data_range: float | None = None,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Shift a `fraction` of each band's columns, each by its own draw from ±`amplitude` × `data_range`.

    >>> noisy = stripe_noise(torch.zeros(1, 8, 50), fraction=0.1)
    >>> int((noisy[0] != 0).all(0).sum())
    5
    """
    batch, x, dice = _start(cube, band_axis, generator)
    reach = check_number("amplitude", amplitude) * _white(batch, x, data_range)
    low, high = _bounds("fraction", fraction, lambda name, value, low: check_number(name, value, low, 1), 0)
    columns = x.shape[-1]
    count = ((low + (high - low) * dice.uniform()) * columns).round()
    striped = (dice.ranks(columns) < count) & dice.bands(bands)
    return _finish(cube, batch, x, x + striped * (2 * dice.uniform(1, columns) - 1) * reach)


def poisson_noise(
    cube: Cube,
    peak: float = 100.0,
    *,
    data_range: float | None = None,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Shot noise, where a value of `data_range` (1 by default) stands for `peak` photons.

    A value x keeps its mean and gets the variance x × data_range / peak. Negative values stay as they are.

    >>> noisy = poisson_noise(torch.ones(31, 64, 64), peak=100)
    >>> round(noisy.std().item(), 2)
    0.1
    """
    batch, x, dice = _start(cube, band_axis, generator)
    photon = _white(batch, x, data_range) / check_number("peak", peak, 1e-6, 1e12)
    return _finish(cube, batch, x, torch.where(x > 0, dice.poisson(torch.where(x > 0, x, 0) / photon) * photon, x))


def noise_case(
    cube: Cube,
    case: int,
    *,
    data_range: float | None = None,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """The denoising paper's four cases, for a cube whose bands run from 0 to `data_range` (1 by default).

    | Case | Noise |
    |---|---|
    | 1 | Gaussian, σ = 0.1 |
    | 2 | Gaussian, σ drawn for each band from U(0.1, 0.2) |
    | 3 | Case 2, and salt and pepper of density 0.2 on 20 bands |
    | 4 | Case 3, and 3 to 10 dead lines 1 to 3 wide on 20 bands, 10 of them among the impulse bands |

    With fewer than 60 bands, a third of them stands in for 20.

    >>> noise_case(torch.rand(102, 32, 32), 4).shape
    torch.Size([102, 32, 32])
    """
    batch, x, dice = _start(cube, band_axis, generator)
    case, white = check_integer("case", case, 1, 4), _white(batch, x, data_range)
    noisy = _add_gaussian(x, _per_band("sigma", 0.1 if case == 1 else (0.1, 0.2), dice) * white, dice)
    if case >= 3:
        count, rank = min(20, max(1, x.shape[1] // 3)), dice.band_ranks()
        noisy = _add_impulses(noisy, 0.2, white, rank < count, dice)
        if case == 4:
            first = count // 2
            noisy = _add_deadlines(noisy, (3, 10), (1, 3), (first <= rank) & (rank < first + count), dice)
    return _finish(cube, batch, x, noisy)


def _add_gaussian(x: Tensor, sigma: Tensor, dice: Dice) -> Tensor:
    return torch.addcmul(x, dice.normal(*x.shape[2:]), sigma)


def _add_impulses(x: Tensor, density: float, white: float, chosen: Tensor, dice: Dice) -> Tensor:
    draw = dice.uniform(*x.shape[2:])
    return torch.where(chosen & (draw < density), (draw < density / 2).to(x.dtype) * white, x)


def _add_deadlines(x: Tensor, lines: tuple[int, int], width: tuple[int, int], chosen: Tensor, dice: Dice) -> Tensor:
    columns = x.shape[-1]
    column = torch.arange(columns, device=x.device)
    starts = dice.ranks(columns) < dice.integers(*lines)
    ends = torch.where(starts, column + dice.integers(*width, columns), 0)
    return x.masked_fill(chosen & (column < ends.cummax(-1).values), 0)


def _start(cube: Tensor | Array, band_axis: int | None, generator: Generator | None) -> tuple[Batch, Tensor, Dice]:
    batch = as_batch(cube, band_axis=band_axis)
    x = batch.read()
    return batch, x, Dice(x, generator)


def _finish(_like: Cube, batch: Batch, x: Tensor, noisy: Tensor) -> Cube:
    result: Cube = batch.like_input(torch.where(x.isnan(), x, noisy))
    return result


def _white(batch: Batch, x: Tensor, data_range: float | None) -> float:
    """The value of white, once the cube is seen to be on that scale."""
    if data_range is None and not batch.is_float:
        raise ValueError(f"cube holds integers ({batch.data.dtype}), so pass data_range=, the value of white")
    white = 1.0 if data_range is None else check_positive("data_range", data_range)
    if not x.is_meta and (x.abs() > _HEADROOM * white).any():
        largest = x.abs().nan_to_num(0, torch.inf).max().item()
        raise ValueError(f"cube reaches {largest:g}, far past data_range={white:g}; pass the value of white")
    return white


def _per_band(name: str, level: Level, dice: Dice) -> Tensor:
    """A noise level that broadcasts over `(N, bands, H, W)`."""
    if not isinstance(level, Tensor | np.ndarray):
        low, high = _bounds(name, level, check_number, 0)
        return low + (high - low) * dice.uniform()
    levels = level if isinstance(level, Tensor) else torch.from_numpy(level.astype(float))
    bands = dice.like.shape[1]
    if levels.shape not in ((), (bands,)):
        raise ValueError(f"{name} must have one value a band, shape ({bands},), got {tuple(levels.shape)}")
    if not levels.is_meta and not (levels.isfinite() & (levels >= 0)).all():
        raise ValueError(f"{name} must be finite and at least 0, got {levels}")
    return levels.to(dice.like).reshape(-1, 1, 1)


def _bounds(name: str, value: object, check: Callable[[str, object, int], Number], least: int) -> tuple[Number, Number]:
    """A number, or a `(low, high)` tuple, as a checked pair."""
    low, high = value if isinstance(value, tuple) and len(value) == 2 else (value, value)
    if isinstance(low, Sequence):
        raise TypeError(f"{name} must be a number or a (low, high) tuple, got {value!r}")
    bounds = check(name, low, least), check(name, high, least)
    if bounds[0] > bounds[1]:
        raise ValueError(f"{name} must be (low, high) with low <= high, got {value!r}")
    return bounds
