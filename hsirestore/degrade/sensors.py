"""The noise of real sensors and of their products, which is seldom white. The rules of `noise` hold here too.

Each `sigma` is a deviation in the cube's units: a number, a `(low, high)` tuple from which each band draws its own, or
a tensor with one value a band.
"""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from hsirestore._core.checks import check_integer, check_number
from hsirestore._core.devices import moved
from hsirestore.cubes.history import recorded
from hsirestore.cubes.source import Cube
from hsirestore.degrade._adding import add_noise
from hsirestore.degrade._dice import Dice
from hsirestore.degrade._levels import Level, checked_level

_WIDEST_BLUR = 32  # pixels


@recorded
def correlated_noise(
    cube: Cube,
    sigma: Level,
    *,
    band_blur: float = 1.0,
    pixel_blur: float = 0.0,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Gaussian noise that neighbours share, as after spectral resampling.

    White noise is smoothed by Gaussians of `band_blur` bands and `pixel_blur` pixels, and then brought to `sigma`.
    With a blur of b, neighbours correlate at about `exp(−1 / (4 b²))`.

    >>> noisy = correlated_noise(torch.zeros(31, 64, 64), 0.1)
    >>> round(noisy.std().item(), 2), round(torch.corrcoef(noisy.flatten(1))[9, 10].item(), 1)
    (0.1, 0.8)
    """
    draw_sigma = checked_level("sigma", sigma)
    band_blur, pixel_blur = (
        check_number("band_blur", band_blur),
        check_number("pixel_blur", pixel_blur, 0, _WIDEST_BLUR),
    )
    reach = math.ceil(3 * pixel_blur)
    taps = [math.exp(-((step / pixel_blur) ** 2) / 2) for step in range(-reach, reach + 1)] if reach else [1.0]

    def noise(x: Tensor, dice: Dice) -> Tensor:
        level, draws = draw_sigma(dice), _along_bands(dice.normal_values(more=2 * reach), band_blur)
        for axis in (2, 3):
            parts = (tap * draws.narrow(axis, start, x.shape[axis]) for start, tap in enumerate(taps))
            draws = sum(parts, x.new_zeros(())) / math.hypot(*taps)
        return x + draws * level

    return add_noise(noise, cube, band_axis, generator)


@recorded
def resampled_noise(
    cube: Cube, sigma: Level, *, angle: float = 12.0, generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """White noise that was turned by `angle` degrees with bilinear sampling, as georectification does to it.

    Neighbouring pixels correlate at about 0.25, and the level varies in a fine moiré, whose mean square is `sigma`².

    >>> round(resampled_noise(torch.zeros(31, 64, 64), 0.1).std().item(), 2)
    0.1
    """
    draw_sigma = checked_level("sigma", sigma)
    turn = math.radians(check_number("angle", angle, -360, 360))

    def noise(x: Tensor, dice: Dice) -> Tensor:
        level = draw_sigma(dice)
        rows, columns = torch.meshgrid(
            *(torch.arange(size, dtype=torch.float64, device="cpu") for size in x.shape[2:]), indexing="ij"
        )
        down, across = (
            rows * math.cos(turn) + columns * math.sin(turn),
            columns * math.cos(turn) - rows * math.sin(turn),
        )
        corners = [(down.floor() + below, across.floor() + right) for below in (0, 1) for right in (0, 1)]
        weights = torch.stack([(1 - (down - row).abs()) * (1 - (across - column).abs()) for row, column in corners])
        # Only those of the sensor's pixels that the image touches are drawn, which are as many as its own and a rim.
        stride = 4 * sum(x.shape[2:])
        index = torch.stack([row * stride + column for row, column in corners]).unique(return_inverse=True)[1]
        weights = moved(weights / weights.square().sum(0).mean().sqrt(), x.device, x.dtype)
        draws = dice.normal_values(more=3).flatten(2)
        return x + level * sum(
            draws[:, :, part.to(x.device)] * weight for part, weight in zip(index, weights, strict=True)
        )

    return add_noise(noise, cube, band_axis, generator)


@recorded
def offset_stripe_noise(
    cube: Cube,
    sigma: Level,
    *,
    band_blur: float = 0.0,
    angle: float = 0.0,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Shift every line of every band by its own normal draw, as a pushbroom sensor's detectors do.

    The lines are a pixel wide, and lie at `angle` degrees from the columns; 90 gives rows. With `band_blur`, the draws
    are smoothed by a Gaussian of so many bands, so that neighbouring bands share their stripes.

    >>> noisy = offset_stripe_noise(torch.zeros(31, 8, 500), 0.1)
    >>> bool((noisy == noisy[:, :1]).all()), round(noisy.std().item(), 2)
    (True, 0.1)
    """
    draw_sigma = checked_level("sigma", sigma)
    band_blur, turn = check_number("band_blur", band_blur), math.radians(check_number("angle", angle, -360, 360))
    down, across = -math.sin(turn), math.cos(turn)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        rows, columns = (torch.arange(size, dtype=torch.float64, device="cpu") for size in (dice.height, dice.width))
        first = min(0, down * (dice.height - 1)) + min(0, across * (dice.width - 1))
        line = (rows[dice.rows, None] * down + columns[dice.columns] * across - first).round().long()
        count = math.ceil(abs(down) * dice.height + abs(across) * dice.width) + 1
        offsets = _along_bands(dice.normal(count), band_blur) * draw_sigma(dice)
        return x + offsets[:, :, 0, line.to(x.device)]

    return add_noise(noise, cube, band_axis, generator)


@recorded
def gain_stripe_noise(
    cube: Cube, sigma: Level = 0.1, *, generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Multiply each column of each band by `1 + sigma · n`, for its own normal draw n. Here `sigma` has no unit.

    >>> round(gain_stripe_noise(torch.full((31, 8, 500), 20.0)).std().item())
    2
    """
    draw_sigma = checked_level("sigma", sigma)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        return x * (1 + dice.normal(dice.width) * draw_sigma(dice))[..., dice.columns]

    return add_noise(noise, cube, band_axis, generator)


@recorded
def dead_column_noise(
    cube: Cube, columns: int = 4, *, generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Set so many `columns` to 0 in every band. `deadline_noise` draws other columns for each band.

    >>> int((dead_column_noise(torch.ones(3, 8, 50)) == 0).all(0).all(0).sum())
    4
    """
    count = check_integer("columns", columns, 0)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        if count > dice.width:
            raise ValueError(f"columns must be from 0 to the cube's {dice.width}, got {count}")
        return x.masked_fill(dice.ranks()[:, :1, :, dice.columns] < count, 0)

    return add_noise(noise, cube, band_axis, generator)


@recorded
def clipped_noise(
    cube: Cube, sigma: Level, *, floor: float = 0.0, generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Gaussian noise, after which every value under `floor` is raised to it, as in a product of unsigned integers.

    >>> round(clipped_noise(torch.zeros(31, 64, 64), 1).mean().item(), 1)
    0.4
    """
    draw_sigma = checked_level("sigma", sigma)
    floor = check_number("floor", floor, -torch.finfo(torch.float64).max)

    def noise(x: Tensor, dice: Dice) -> Tensor:
        return (x + draw_sigma(dice) * dice.normal_values()).clamp(min=floor)

    return add_noise(noise, cube, band_axis, generator)


def _along_bands(draws: Tensor, blur: float) -> Tensor:
    """`(N, bands, h, w)` unit noise smoothed by a Gaussian along the bands, and still of unit variance in each."""
    if not blur:
        return draws
    band = torch.arange(draws.shape[1], dtype=torch.float64, device="cpu")
    kernel = F.normalize((-(band - band[:, None]).square() / (2 * blur**2)).exp())
    return (moved(kernel.where(kernel > 1e-8, 0), draws.device, draws.dtype) @ draws.flatten(2)).view_as(draws)
