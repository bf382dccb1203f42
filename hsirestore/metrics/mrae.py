"""The mean relative absolute error."""

import torch

from hsirestore._core.averaging import Partial
from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Score, Tally, between
from hsirestore.metrics._scoring import scored
from hsirestore.metrics._types import ByBand, CubeLike, Range, Result, overloaded


@overloaded
def mrae(
    pred: CubeLike,
    target: CubeLike,
    *,
    data_range: Range = None,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Result:
    """Mean relative absolute error: the mean of `|p − t| / |t|` in each band, then the mean over bands.

    A value that is zero in the target is left out. A `data_range` matters only if it is a pair, such as `(-1, 1)`,
    from which both cubes are then mapped to [0, 1].

    >>> mrae(torch.tensor([[[1.1, 3.0, 9.0]]]), torch.tensor([[[1.0, 2.0, 0.0]]]))
    tensor(0.3000)
    """
    return scored([MRAE()], pred, target, reduction, mask, band_axis, data_range)[0]


class MRAE(Score):
    name, higher_is_better, loss, chunk = "mrae", False, "MRAELoss", 2**19

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        pred, target, valid = cubes
        error, target, count = pred - target, data_range.above_zero(target, valid), cubes.pixels()
        if valid is None and not torch.compiler.is_compiling():  # a zero in the target then breaks the bound
            relative, terms = error / target, count
        else:  # a NaN prediction spoils the score even against a zero
            relative, terms = error / target.where(counted := target != 0, torch.inf), counted.sum((2, 3))
        total = relative.abs().sum((2, 3))
        sums = {"total": widened(total), "terms": terms, "count": count}
        return sums, lambda: between(total)

    def by_band(self, tally: Tally) -> Partial:
        return self.mean_of_terms(tally, "zero in the target")
