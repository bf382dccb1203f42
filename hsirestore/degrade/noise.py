"""Sensor noise. Each image of a batch gets its own draw, nothing is clipped, and no-data and bad bands stay."""

import torch
from torch import Generator, Tensor

from hsirestore._core.checks import check_integer, check_number
from hsirestore.degrade._defects import add_deadlines, add_impulses, add_stripes, added
from hsirestore.degrade._levels import Level, Per, bounds_of, checked_sigma
from hsirestore.degrade._random import Bands, RandomSource, checked_bands
from hsirestore.degrade._tensors import Cube, DataRange, add_noise, with_history


@with_history
def gaussian_noise(
    cube: Cube, sigma: Level, *, per: Per = "band", generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Add zero-mean Gaussian noise of standard deviation `sigma`, in the cube's units.

    `sigma` is a number, a `(low, high)` tuple from which each band draws its own, or a tensor with one value a band.
    With `per="image"`, each image draws one for all its bands, and a tensor has one value an image.

    >>> noisy = gaussian_noise(torch.zeros(31, 64, 64), 0.1)
    >>> round(noisy.std().item(), 2)
    0.1
    """
    draw_sigma = checked_sigma(sigma, per)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return added(x, random.normal_values(draw_sigma(random)))

    return add_noise(noise, cube, band_axis, generator)


@with_history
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
    density, scale = check_number("density", density, 0, 1), DataRange(data_range)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return add_impulses(x, density, scale.white, None if chosen is None else random.bands(chosen), random)

    return add_noise(noise, cube, band_axis, generator, scale)


@with_history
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

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return add_deadlines(x, counts, widths, random.bands(chosen), random)

    return add_noise(noise, cube, band_axis, generator)


@with_history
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
    amplitude, scale = check_number("amplitude", amplitude), DataRange(data_range)
    low, high = bounds_of("fraction", fraction, lambda name, value, low: check_number(name, value, low, 1), 0)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        count = ((low + (high - low) * random.uniform()) * random.width).round()
        return add_stripes(x, amplitude * scale.white, (random.ranks() < count) & random.bands(chosen), random)

    return add_noise(noise, cube, band_axis, generator, scale)


@with_history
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
    scale = DataRange(data_range)
    photon = scale.white / check_number("peak", peak, 1e-6, 1e12)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        counts = random.poisson(x.nan_to_num(0).clamp_(min=0).div_(photon))
        return torch.add(x.clamp(max=0), counts, alpha=photon)

    return add_noise(noise, cube, band_axis, generator, scale)


@with_history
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
    case, scale = check_integer("case", case, 1, 4), DataRange(data_range)
    draw_sigma = checked_sigma((0.1 * scale.white, (0.1 if case == 1 else 0.2) * scale.white), "band")

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        noisy = added(x, random.normal_values(draw_sigma(random)))
        if case >= 3:
            count, rank = min(20, max(1, x.shape[1] // 3)), random.band_ranks()
            noisy = add_impulses(noisy, 0.2, scale.white, rank < count, random)
        if case == 4:
            first = count // 2
            noisy = add_deadlines(noisy, (3, 10), (1, 3), (first <= rank) & (rank < first + count), random)
        return noisy

    return add_noise(noise, cube, band_axis, generator, scale)
