"""Lost pixels and lost bands, which become NaN."""

from torch import Generator, Tensor

from hsirestore._core.checks import check_number
from hsirestore.degrade._levels import Per, checked_per
from hsirestore.degrade._random import Bands, RandomSource, checked_bands
from hsirestore.degrade._tensors import Cube, add_noise, with_history


@with_history
def drop_pixels(
    cube: Cube, fraction: float, *, per: Per = "image", generator: Generator | None = None, band_axis: int | None = None
) -> Cube:
    """Lose each pixel with the probability `fraction`, in all its bands. With `per="band"`, each band loses its own.

    >>> round(drop_pixels(torch.zeros(3, 200, 200), 0.5).isnan().all(0).float().mean().item(), 1)
    0.5
    """
    fraction, bands = check_number("fraction", fraction, 0, 1), 1 if checked_per(per) == "image" else None

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        return _only(x, random.uniform_values(bands).ge_(fraction))

    return add_noise(noise, cube, band_axis, generator)


@with_history
def drop_bands(cube: Cube, bands: Bands, *, generator: Generator | None = None, band_axis: int | None = None) -> Cube:
    """Lose whole bands. `bands` is a count that each image draws, or a list of indices.

    >>> int(drop_bands(torch.zeros(31, 4, 4), 5).isnan().all(2).all(1).sum())
    5
    """
    chosen = checked_bands(bands)

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        lost = random.bands(chosen)
        random.note("bands", lost, "band")
        return _only(x, (~lost).to(x.dtype))

    return add_noise(noise, cube, band_axis, generator)


def _only(x: Tensor, kept: Tensor) -> Tensor:
    """NaN where `kept` is 0. A CPU adds several times as fast as it fills by a mask."""
    return x + 0 / kept
