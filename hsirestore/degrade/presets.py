"""The noise settings that QRNN3D and SERT made standard."""

import math

from torch import Generator, Tensor

from hsirestore._core.checks import check_choice
from hsirestore.cubes.history import recorded
from hsirestore.cubes.source import Cube
from hsirestore.degrade._adding import White, add_noise
from hsirestore.degrade._defects import add_gaussian, add_impulses, add_stripes
from hsirestore.degrade._dice import Dice

PRESETS = ("gaussian-30", "gaussian-50", "gaussian-70", "blind", "non-iid", "stripe", "deadline", "impulse", "mixture")
_DEFECTS = ("stripe", "deadline", "impulse")


@recorded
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
    name, white = check_choice("name", name, PRESETS), White(data_range)
    defects = [defect for defect in _DEFECTS if name in (defect, "mixture")]

    def noise(x: Tensor, dice: Dice) -> Tensor:
        noisy = add_gaussian(x, _sigma(name, dice) * (white.value / 255), dice)
        third, rank = x.shape[1] // 3, dice.band_ranks()
        for number, defect in enumerate(defects):
            chosen = (number * third <= rank) & (rank < (number + 1) * third)
            noisy = _with_defect(noisy, defect, white.value, chosen, dice)
        return noisy

    return add_noise(noise, cube, band_axis, generator, white=white)


def _sigma(name: str, dice: Dice) -> Tensor:
    if name.startswith("gaussian"):
        return dice.like.new_full((), int(name.removeprefix("gaussian-")))
    if name == "blind":
        return 10 + 60 * dice.uniform()[:, :1]
    return 10 + 20 * dice.integers(0, 3).to(dice.like.dtype)


def _with_defect(x: Tensor, defect: str, white: float, chosen: Tensor, dice: Dice) -> Tensor:
    if defect == "impulse":
        return add_impulses(x, 0.1 + 0.2 * dice.integers(0, 3), white, chosen, dice)
    count = dice.integers(*(math.ceil(percent * dice.width / 100) for percent in (5, 15)))
    columns = chosen & (dice.ranks() < count)
    if defect == "stripe":
        return add_stripes(x, 0.25 * white, columns, dice)
    return x.masked_fill(columns[..., dice.columns], 0)
