"""The noise settings that QRNN3D and SERT made standard."""

import math

from torch import Generator, Tensor

from hsirestore._core.checks import check_choice
from hsirestore.degrade._defects import add_dead_columns, add_impulses, add_stripes, added
from hsirestore.degrade._random import RandomSource
from hsirestore.degrade._tensors import Cube, DataRange, add_noise, with_history

PRESETS = ("gaussian-30", "gaussian-50", "gaussian-70", "blind", "non-iid", "stripe", "deadline", "impulse", "mixture")
_DEFECTS = ("stripe", "deadline", "impulse")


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

    | Name | Noise |
    |---|---|
    | `gaussian-30`, `gaussian-50`, `gaussian-70` | Gaussian, with that σ |
    | `blind` | One σ for each image, from U(10, 70) |
    | `non-iid` | Each band's σ is 10, 30, 50 or 70 |
    | `stripe` | `non-iid`, and on a third of the bands 5% to 15% of the columns are shifted by up to ±0.25 |
    | `deadline` | `non-iid`, and on a third of the bands 5% to 15% of the columns are 0 |
    | `impulse` | `non-iid`, and a third of the bands get salt and pepper of density 0.1, 0.3, 0.5 or 0.7 |
    | `mixture` | `non-iid`, and those three on separate thirds |

    A third is rounded down, and a share of the columns up.

    >>> import torch
    >>> round(255 * noise_preset(torch.zeros(31, 64, 64), "gaussian-50").std().item())
    50
    """
    name, scale = check_choice("name", name, PRESETS), DataRange(data_range)
    defects = [defect for defect in _DEFECTS if name in (defect, "mixture")]

    def noise(x: Tensor, random: RandomSource) -> Tensor:
        sigma = _sigma(name, random) * (scale.white / 255)
        random.note("sigma", sigma, "image" if name.startswith(("gaussian", "blind")) else "band")
        noisy = added(x, random.normal_values(sigma))
        third, rank = x.shape[1] // 3, random.band_ranks()
        for number, defect in enumerate(defects):
            chosen = (number * third <= rank) & (rank < (number + 1) * third)
            noisy = _with_defect(noisy, defect, scale.white, chosen, random)
        return noisy

    return add_noise(noise, cube, band_axis, generator, scale)


def _sigma(name: str, random: RandomSource) -> Tensor | float:
    if name.startswith("gaussian"):
        return float(name.removeprefix("gaussian-"))
    if name == "blind":
        return 10 + 60 * random.uniform()[:, :1]
    return 10 + 20 * random.integers(0, 3).to(random.like.dtype)


def _with_defect(x: Tensor, defect: str, white: float, chosen: Tensor, random: RandomSource) -> Tensor:
    if defect == "impulse":
        return add_impulses(x, 0.1 + 0.2 * random.integers(0, 3), white, chosen, random)
    count = random.integers(*(math.ceil(percent * random.width / 100) for percent in (5, 15)))
    columns = chosen & (random.ranks() < count)
    if defect == "stripe":
        return add_stripes(x, 0.25 * white, columns, random)
    return add_dead_columns(x, columns, random)
