"""The papers' noises. Each image of a batch gets its own draw, nothing is clipped, and no-data and bad bands stay."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from hsirestore._core.checks import check_choice, check_integer, check_number
from hsirestore._core.devices import is_readable
from hsirestore.degrade._options import Bands, DataRange, Level, Per, bounds_of, checked_bands, checked_sigma
from hsirestore.degrade._random import RandomSource
from hsirestore.degrade._tensors import Cube, add_noise, with_history

PRESETS = ("gaussian-30", "gaussian-50", "gaussian-70", "blind", "non-iid", "stripe", "deadline", "impulse", "mixture")


@with_history
def gaussian_noise(
    cube: Cube, sigma: Level, *, per: Per = "band", generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Add zero-mean Gaussian noise of standard deviation `sigma`, in the cube's units.

    `sigma` is a number, a `(low, high)` tuple from which each band draws its own, or a tensor with one value a band.
    With `per="image"`, each image draws one for all its bands, and a tensor has one value an image.

    >>> round(gaussian_noise(torch.zeros(31, 64, 64), 0.1).std().item(), 2)
    0.1
    """
    levels = checked_sigma(sigma, per)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return added(x, random.normal_values(random.sigma(levels, per)))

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

    >>> [band.unique().tolist() for band in impulse_noise(torch.full((2, 64, 64), 0.5), bands=[1])]
    [[0.5], [0.0, 0.5, 1.0]]
    """
    chosen, density, scale = checked_bands(bands), check_number("density", density, 0, 1), DataRange(data_range)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return _add_impulses(x, density, scale.white, None if chosen is None else random.bands(chosen), random)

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

    >>> int((deadline_noise(torch.ones(1, 8, 50), lines=4, width=1) == 0).all(1).sum())
    4
    """
    chosen = checked_bands(bands)
    counts, widths = bounds_of("lines", lines, check_integer, 0), bounds_of("width", width, check_integer, 1)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return add_dead_columns(x, random.bands(chosen) & _lines(counts, widths, random), random)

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

    >>> int((stripe_noise(torch.zeros(1, 8, 50), fraction=0.1) != 0).all(1).sum())
    5
    """
    chosen, amplitude, scale = checked_bands(bands), check_number("amplitude", amplitude), DataRange(data_range)
    low, high = bounds_of("fraction", fraction, check_number, 0, 1)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        count = ((low + (high - low) * random.uniform()) * random.width).round()
        return _add_stripes(x, amplitude * scale.white, (random.ranks() < count) & random.bands(chosen), random)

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

    >>> round(poisson_noise(torch.ones(31, 64, 64), peak=100).std().item(), 2)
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

    Case 1 is Gaussian with σ = 0.1, and in Case 2 each band draws σ from U(0.1, 0.2). Case 3 adds to that the default
    `impulse_noise` on 20 bands. Case 4 also adds the default `deadline_noise` on 20 bands, 10 of them among the impulse
    bands. With fewer than 60 bands, a third of them stands in for 20.

    >>> noise_case(torch.rand(102, 32, 32), 4).shape
    torch.Size([102, 32, 32])
    """
    case, scale = check_integer("case", case, 1, 4), DataRange(data_range)
    levels = 0.1 * scale.white, (0.1 if case == 1 else 0.2) * scale.white

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        noisy = added(x, random.normal_values(random.sigma(levels, "band")))
        if case >= 3:
            count, rank = min(20, max(1, x.shape[1] // 3)), random.band_ranks()
            noisy = _add_impulses(noisy, 0.2, scale.white, rank < count, random)
        if case == 4:
            chosen = (count // 2 <= rank) & (rank < count // 2 + count)
            noisy = add_dead_columns(noisy, chosen & _lines((3, 10), (1, 3), random), random)
        return noisy

    return add_noise(noise, cube, band_axis, generator, scale)


@with_history
def noise_preset(
    cube: Cube,
    name: str,
    *,
    data_range: float | None = None,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """One of QRNN3D's test noises, for a cube that runs from 0 to `data_range` (1 by default). σ is in 255ths of that.

    `gaussian-30`, `gaussian-50` and `gaussian-70` have that σ. With `blind`, each image draws one from U(10, 70), and
    with `non-iid`, each band has 10, 30, 50 or 70. `stripe`, `deadline` and `impulse` add that defect to `non-iid` on a
    third of the bands, and `mixture` adds all three on separate thirds. The manual's page on degradations has a table.

    >>> round(255 * noise_preset(torch.zeros(31, 64, 64), "gaussian-50").std().item())
    50
    """
    name, scale = check_choice("name", name, PRESETS), DataRange(data_range)
    defects = [defect for defect in ("stripe", "deadline", "impulse") if name in (defect, "mixture")]

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        sigma = _sigma_of_preset(name, random) * (scale.white / 255)
        random.note("sigma", sigma, "image" if name.startswith(("gaussian", "blind")) else "band")
        noisy = added(x, random.normal_values(sigma))
        third, rank = x.shape[1] // 3, random.band_ranks()
        for number, defect in enumerate(defects):
            chosen = (number * third <= rank) & (rank < (number + 1) * third)
            noisy = _add_defect(noisy, defect, scale.white, chosen, random)
        return noisy

    return add_noise(noise, cube, band_axis, generator, scale)


def _sigma_of_preset(name: str, random: RandomSource) -> Tensor | float:
    if name.startswith("gaussian"):
        return float(name.removeprefix("gaussian-"))
    if name == "blind":
        return 10 + 60 * random.uniform()[:, :1]
    return 10 + 20 * random.integers(0, 3).to(random.like.dtype)


def _add_defect(x: Tensor, defect: str, white: float, chosen: Tensor, random: RandomSource) -> Tensor:
    if defect == "impulse":
        return _add_impulses(x, 0.1 + 0.2 * random.integers(0, 3), white, chosen, random)
    count = random.integers(*(math.ceil(percent * random.width / 100) for percent in (5, 15)))
    hit = chosen & (random.ranks() < count)
    return _add_stripes(x, 0.25 * white, hit, random) if defect == "stripe" else add_dead_columns(x, hit, random)


def added(x: Tensor, noise: Tensor) -> Tensor:
    """Their sum, which may take the place of `noise`."""
    return noise.add_(x) if is_readable(x) and x.is_contiguous() else x + noise


def _add_impulses(x: Tensor, share: float | Tensor, white: float, bands: Tensor | None, random: RandomSource) -> Tensor:
    density, draw = share if bands is None else bands.to(x.dtype) * share, random.uniform_values()
    random.note("density", density, "band")
    # Comparisons in place give floats, with which a CPU selects several times as fast as with `where`.
    salt, kept = draw.clone().lt_(density / 2), draw.ge_(density)
    return torch.addcmul(salt if white == 1 else salt.mul_(white), x, kept)


def _add_stripes(x: Tensor, amplitude: float, columns: Tensor, random: RandomSource) -> Tensor:
    offsets = columns * (2 * random.uniform(random.width) - 1) * amplitude
    random.note("offsets", offsets, "column")
    return x + offsets[..., random.columns]


def add_dead_columns(x: Tensor, dead: Tensor, random: RandomSource) -> Tensor:
    random.note("dead_columns", dead, "column")
    dead = dead[..., random.columns]
    limit = torch.full_like(dead, torch.inf, dtype=x.dtype).masked_fill_(dead, 0)
    return x.clamp(0 - limit, limit)  # which keeps NaN


def _lines(counts: tuple[int, int], widths: tuple[int, int], random: RandomSource) -> Tensor:
    """True on the columns that each band's lines cover."""
    column = torch.arange(random.width, device=random.like.device)
    starts = random.ranks() < random.integers(*counts)
    ends = starts * (column + random.integers(*widths, random.width))
    # How far the lines that start at or before each column reach: a running maximum, as MPS may have no `cummax`.
    for doubling in range((min(widths[1], random.width) - 1).bit_length()):
        ends = ends.maximum(F.pad(ends, (2**doubling, 0))[..., : random.width])
    return column < ends
