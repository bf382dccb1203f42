"""The noise and the losses of real sensors. The rules of `noise` hold, and `sigma` is as in `gaussian_noise`."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from hsirestore._core.caching import cached
from hsirestore._core.checks import check_choice, check_integer, check_number
from hsirestore._core.devices import uploaded
from hsirestore._core.sliding import gaussian_taps, sliding_mean
from hsirestore.degrade._options import Bands, Level, Per, checked_bands, checked_sigma
from hsirestore.degrade._random import RandomSource
from hsirestore.degrade._tensors import Cube, add_noise, with_history
from hsirestore.degrade.noise import add_dead_columns, added
from hsirestore.degrade.spectral import band_product

_PATCH = 2**16  # pixels, up to which the sampling of a turned grid is kept for the next call


@with_history
def correlated_noise(
    cube: Cube,
    sigma: Level,
    *,
    per: Per = "band",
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
    levels = checked_sigma(sigma, per)
    band_blur, pixel_blur = check_number("band_blur", band_blur), check_number("pixel_blur", pixel_blur, 0, 32)
    reach = math.ceil(3 * pixel_blur)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        level, draws = random.sigma(levels, per), _along_bands(random.normal_values(more=2 * reach), band_blur)
        if reach:
            taps = gaussian_taps(2 * reach + 1, pixel_blur)
            draws = sliding_mean(draws, tuple(tap / math.hypot(*taps) for tap in taps))
        return added(x, draws.mul_(level))

    return add_noise(noise, cube, band_axis, generator)


@with_history
def resampled_noise(
    cube: Cube,
    sigma: Level,
    *,
    per: Per = "band",
    angle: float = 12.0,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """White noise that was turned by `angle` degrees with bilinear sampling, as georectification does to it.

    Neighbouring pixels correlate at about 0.25, and the level varies in a fine moiré, whose mean square is `sigma`².

    >>> round(resampled_noise(torch.zeros(31, 64, 64), 0.1).std().item(), 2)
    0.1
    """
    levels, turn = checked_sigma(sigma, per), math.radians(check_number("angle", angle, -360, 360))

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        height, width = x.shape[2:]
        turning = _kept_turning if height * width <= _PATCH else _turning
        index, weights = turning(height, width, turn, x.dtype, x.device)
        draws = random.normal_values(random.sigma(levels, per), more=3).flatten(2)
        corners = (draws.gather(2, part.expand(*x.shape[:2], -1)).view(x.shape) for part in index.flatten(1))
        total = next(corners).mul_(weights[0])
        for corner, weight in zip(corners, weights[1:], strict=True):
            total.addcmul_(corner, weight)
        return added(x, total)

    return add_noise(noise, cube, band_axis, generator)


@with_history
def offset_stripe_noise(
    cube: Cube,
    sigma: Level,
    *,
    per: Per = "band",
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
    levels = checked_sigma(sigma, per)
    band_blur, turn = check_number("band_blur", band_blur), math.radians(check_number("angle", angle, -360, 360))
    down, across = -math.sin(turn), math.cos(turn)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        count = math.ceil(abs(down) * random.height + abs(across) * random.width) + 1
        offsets = _along_bands(random.normal(count), band_blur) * random.sigma(levels, per)
        if not turn:
            return x + offsets[..., : random.width][..., random.columns]
        rows, columns = (torch.arange(n, dtype=torch.float64, device="cpu") for n in (random.height, random.width))
        first = min(0, down * (random.height - 1)) + min(0, across * (random.width - 1))
        line = (rows[random.rows, None] * down + columns[random.columns] * across - first).round().long()
        shifts = offsets[:, :, 0].gather(2, uploaded(line.flatten(), x.device).expand(*x.shape[:2], -1))
        return added(x, shifts.view(x.shape))

    return add_noise(noise, cube, band_axis, generator)


@with_history
def gain_stripe_noise(
    cube: Cube,
    sigma: Level = 0.1,
    *,
    per: Per = "band",
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Multiply each column of each band by `1 + sigma · n`, for its own normal draw n. Here `sigma` has no unit.

    >>> round(gain_stripe_noise(torch.full((31, 8, 500), 20.0)).std().item())
    2
    """
    levels = checked_sigma(sigma, per)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        gains = 1 + random.normal(random.width) * random.sigma(levels, per)
        random.note("gains", gains, "column")
        return x * gains[..., random.columns]

    return add_noise(noise, cube, band_axis, generator)


@with_history
def dead_column_noise(
    cube: Cube, columns: int = 4, *, generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Set so many `columns` to 0 in every band. `deadline_noise` draws other columns for each band.

    >>> int((dead_column_noise(torch.ones(3, 8, 50)) == 0).all(0).all(0).sum())
    4
    """
    count = check_integer("columns", columns, 0)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        if count > random.width:
            raise ValueError(f"columns must be from 0 to the cube's {random.width}, got {count}")
        return add_dead_columns(x, random.uniform(random.width)[:, :1].argsort(-1) < count, random)

    return add_noise(noise, cube, band_axis, generator)


@with_history
def clipped_noise(
    cube: Cube,
    sigma: Level,
    *,
    per: Per = "band",
    floor: float = 0.0,
    generator: Generator | None = None,
    band_axis: int | None = None,
) -> Cube:
    """Gaussian noise, after which every value under `floor` is raised to it, as in a product of unsigned integers.

    >>> round(clipped_noise(torch.zeros(31, 64, 64), 1).mean().item(), 1)
    0.4
    """
    levels, floor = checked_sigma(sigma, per), check_number("floor", floor, -torch.finfo(torch.float64).max)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return added(x, random.normal_values(random.sigma(levels, per))).clamp_(min=floor)

    return add_noise(noise, cube, band_axis, generator)


@with_history
def drop_pixels(
    cube: Cube, fraction: float, *, per: Per = "image", generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Turn each pixel to NaN with the probability `fraction`: in all its bands, or with `per="band"` in each by itself.

    >>> round(drop_pixels(torch.zeros(3, 200, 200), 0.5).isnan().all(0).float().mean().item(), 1)
    0.5
    """
    fraction = check_number("fraction", fraction, 0, 1)
    bands = 1 if check_choice("per", per, ("band", "image")) == "image" else None

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return x + 0 / random.uniform_values(bands).ge_(fraction)  # a CPU adds 0 / 0 sooner than it fills by a mask

    return add_noise(noise, cube, band_axis, generator)


@with_history
def drop_bands(cube: Cube, bands: Bands, *, generator: Generator | None = None, band_axis: int | None = None) -> Cube:
    """Turn whole bands to NaN. `bands` is a count that each image draws, or a list of indices.

    >>> int(drop_bands(torch.zeros(31, 4, 4), 5).isnan().all(2).all(1).sum())
    5
    """
    chosen = checked_bands(bands)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        lost = random.bands(chosen)
        random.note("bands", lost, "band")
        return x + 0 / (~lost).to(x.dtype)

    return add_noise(noise, cube, band_axis, generator)


def _along_bands(draws: Tensor, blur: float) -> Tensor:
    """`(N, bands, h, w)` unit noise smoothed by a Gaussian along the bands, and still of unit variance in each."""
    return band_product(_band_kernel(draws.shape[1], blur, draws.dtype, draws.device)[0], draws) if blur else draws


@cached
def _band_kernel(bands: int, blur: float, dtype: torch.dtype, device: torch.device) -> tuple[Tensor]:
    band = torch.arange(bands, dtype=torch.float64, device="cpu")
    kernel = F.normalize((-(band - band[:, None]).square() / (2 * blur**2)).exp())
    return (uploaded(kernel.where(kernel > 1e-8, 0), device, dtype),)


def _turning(height: int, width: int, turn: float, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The four of the sensor's pixels under each of the image's, and their weights; both `(4, height, width)`.

    Only those that the image touches are numbered, which are as many as its own and a rim.
    """
    rows, columns = (torch.arange(size, dtype=torch.float64, device="cpu") for size in (height, width))
    down = rows[:, None] * math.cos(turn) + columns * math.sin(turn)
    across = columns * math.cos(turn) - rows[:, None] * math.sin(turn)
    corners = [(down.floor() + below, across.floor() + right) for below in (0, 1) for right in (0, 1)]
    weights = torch.stack([(1 - (down - row).abs()) * (1 - (across - column).abs()) for row, column in corners])
    index = torch.stack([row * 4 * (height + width) + column for row, column in corners]).unique(return_inverse=True)[1]
    return uploaded(index, device), uploaded(weights / weights.square().sum(0).mean().sqrt(), device, dtype)


_kept_turning = cached(_turning)
