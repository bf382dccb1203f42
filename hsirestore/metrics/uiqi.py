"""Wang and Bovik's universal image quality index."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.averaging import Partial, ratio
from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import check_integer
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Bounds, Tally
from hsirestore.metrics._scoring import scored
from hsirestore.metrics._types import ByBand, CubeLike, Range, Result, overloaded
from hsirestore.metrics._windowed import Windowed

FLAT = 1e-14  # of a mean square in float64: a variance below it is rounding


def quality_index(mean_x: Tensor, mean_y: Tensor, power: Tensor, product: Tensor) -> Tensor:
    """`2 μx μy / (μx² + μy²) · 2 σxy / (σx² + σy²)`, from the means of x, y, x² + y² and xy.

    Where both are flat, or both have a mean of 0, they agree in that respect, and that factor is 1.
    """
    joint, level = mean_x * mean_y, mean_x.square() + mean_y.square()
    luminance = ratio(2 * joint, level, level <= FLAT * power, 1)
    return luminance * ratio(2 * (product - joint), power - level, power - level <= FLAT * power, 1)


@overloaded
def uiqi(
    pred: CubeLike,
    target: CubeLike,
    *,
    window: int = 8,
    data_range: Range = None,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Result:
    """Universal image quality index, averaged over the wholly valid square windows of each band, and then over bands.

    `2 μp μt / (μp² + μt²) · 2 σpt / (σp² + σt²)`, where a factor that is 0 / 0 counts as 1. From *A Universal Image
    Quality Index* (doi:10.1109/97.995823). A `data_range` matters only if it is a pair, such as `(-1, 1)`, from which
    both cubes are then mapped to [0, 1].

    >>> target = torch.rand(3, 16, 16)
    >>> uiqi(2 * target, target)
    tensor(0.6400)
    """
    return scored([UIQI(window, must_fit=True)], pred, target, reduction, mask, band_axis, data_range)[0]


class UIQI(Windowed):
    name, loss, is_physical, needs_float64 = "uiqi", "SSIMLoss", True, True
    chunk = 2**18

    def __init__(self, window: int = 8, must_fit: bool = False) -> None:
        super().__init__(window, check_integer("window", window, 2, 1024), must_fit)

    def windows(self, cubes: Cubes, data_range: DataRange) -> tuple[Tensor, Tensor | None, Bounds]:
        def mean(x: Tensor) -> Tensor:
            return F.avg_pool2d(F.avg_pool2d(x, (self.side, 1), 1), (1, self.side), 1)

        pred, target, valid = cubes
        index = quality_index(mean(pred), mean(target), mean(pred.square() + target.square()), mean(pred * target))
        return index, None if valid is None else mean((~valid).to(torch.float32)) == 0, []

    def by_band(self, tally: Tally) -> Partial:
        return self.mean_of_terms(tally, "no whole window")
