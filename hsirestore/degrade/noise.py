"""Sensor noise. Each image of a batch gets its own draw, nothing is clipped, and no-data and bad bands stay."""

import torch
from torch import Generator, Tensor

from hsirestore._core.checks import check_integer, check_number
from hsirestore.cubes.history import recorded
from hsirestore.cubes.source import Cube
from hsirestore.degrade._adding import White, add_noise
from hsirestore.degrade._defects import add_deadlines, add_gaussian, add_impulses, add_stripes
from hsirestore.degrade._dice import Bands, Dice, checked_bands
from hsirestore.degrade._levels import Level, bounds_of, checked_level


@recorded
def gaussian_noise(
    cube: Cube, sigma: Level, *, generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Add zero-mean Gaussian noise of standard deviation `sigma`, in the cube's units.

    `sigma` is a number, a `(low, high)` tuple from which each band draws its own, or a tensor with one value a band.

    >>> noisy = gaussian_noise(torch.zeros(31, 64, 64), 0.1)
    >>> round(noisy.std().item(), 2)
    0.1
    """
    draw_sigma = checked_level("sigma", sigma)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        return add_gaussian(x, draw_sigma(dice), dice)

    return add_noise(noise, cube, band_axis, generator)


@recorded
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
    chosen = checked_bands(bands)
    density, white = check_number("density", density, 0, 1), White(data_range)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        return add_impulses(x, density, white.value, dice.bands(chosen), dice)

    return add_noise(noise, cube, band_axis, generator, white=white)


@recorded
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
    chosen = checked_bands(bands)
    counts, widths = bounds_of("lines", lines, check_integer, 0), bounds_of("width", width, check_integer, 1)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        return add_deadlines(x, counts, widths, dice.bands(chosen), dice)

    return add_noise(noise, cube, band_axis, generator)


@recorded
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
    chosen = checked_bands(bands)
    amplitude, white = check_number("amplitude", amplitude), White(data_range)
    low, high = bounds_of("fraction", fraction, lambda name, value, low: check_number(name, value, low, 1), 0)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        count = ((low + (high - low) * dice.uniform()) * dice.width).round()
        return add_stripes(x, amplitude * white.value, (dice.ranks() < count) & dice.bands(chosen), dice)

    return add_noise(noise, cube, band_axis, generator, white=white)


@recorded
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
    white = White(data_range)
    photon = white.value / check_number("peak", peak, 1e-6, 1e12)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        return torch.where(x > 0, dice.poisson(torch.where(x > 0, x, 0) / photon) * photon, x)

    return add_noise(noise, cube, band_axis, generator, white=white)


@recorded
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
    case, white = check_integer("case", case, 1, 4), White(data_range)
    draw_sigma = checked_level("sigma", 0.1 if case == 1 else (0.1, 0.2))

    def noise(x: Tensor, dice: Dice) -> Tensor:
        noisy = add_gaussian(x, draw_sigma(dice) * white.value, dice)
        if case >= 3:
            count, rank = min(20, max(1, x.shape[1] // 3)), dice.band_ranks()
            noisy = add_impulses(noisy, 0.2, white.value, rank < count, dice)
        if case == 4:
            first = count // 2
            noisy = add_deadlines(noisy, (3, 10), (1, 3), (first <= rank) & (rank < first + count), dice)
        return noisy

    return add_noise(noise, cube, band_axis, generator, white=white)
