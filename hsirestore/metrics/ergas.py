"""Wald's relative global error, ERGAS."""

from dataclasses import dataclass

from hsirestore._core.averaging import Partial, ratio, root
from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import check_number
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Score, Tally, between, moderate
from hsirestore.metrics._scoring import scored
from hsirestore.metrics._types import ByBand, CubeLike, Range, Result, overloaded
from hsirestore.metrics.rmse import squared_errors

_LEAST_MEAN = 0.05  # over the band's depth below zero; with less, its values cancel and leave float32 too few digits


@overloaded
def ergas(
    pred: CubeLike,
    target: CubeLike,
    *,
    scale: float,
    data_range: Range = None,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Result:
    """Relative global error: `100 / scale · √(mean over bands of (RMSE_b / mean(target_b))²)`.

    `scale` is the enlargement, at least 1, and 1 for denoising. A band whose mean is zero is left out. A `data_range`
    matters only if it is a pair, such as `(-1, 1)`, from which both cubes are then mapped to [0, 1].

    >>> ergas(torch.full((3, 4, 4), 1.1), torch.ones(3, 4, 4), scale=4)
    tensor(2.5000)
    """
    return scored([ERGAS(check_number("scale", scale, 1))], pred, target, reduction, mask, band_axis, data_range)[0]


@dataclass
class ERGAS(Score):
    name, higher_is_better, loss = "ergas", False, "ERGASLoss"
    scale: float
    counts_every_band: bool = False

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        target = data_range.above_zero(cubes.target, cubes.valid)
        total, weight = target.sum((2, 3)), _LEAST_MEAN * target.shape[2] * target.shape[3]
        sums = {**squared_errors(cubes), "total": widened(total)}
        return sums, lambda: moderate(sums["error"]) + between(total.add(target.amin((2, 3)), alpha=weight), 0)

    def by_band(self, tally: Tally) -> Partial:
        squares, defined, _ = self._squares(tally)
        return Partial(100 / self.scale * root(squares), defined)

    def by_image(self, tally: Tally) -> Partial:
        square, defined, _ = self._squares(tally).mean()
        return Partial(100 / self.scale * root(square), defined)

    def _squares(self, tally: Tally) -> Partial:
        """`MSE_b / mean(target_b)²`."""
        error, total = tally.sums["error"] * tally.sums["count"], tally.sums["total"]
        if tally.is_ordinary:
            return Partial(error / (total * total))
        squares = error / (total * total) if self.counts_every_band else ratio(error, total * total, total == 0)
        return self.leave_out(tally, squares, total == 0, "a mean of zero", error)
