"""The root mean squared error, and the sums that PSNR and ERGAS share with it."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.averaging import Partial, root
from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Score, Sums, Tally, moderate
from hsirestore.metrics._scoring import scored
from hsirestore.metrics._types import CubeLike, Result, overloaded


def squared_errors(cubes: Cubes) -> Sums:
    """The sum of `(p − t)²` over each band, and its count."""
    return {"error": widened(_squares(cubes).sum((2, 3))), "count": cubes.pixels()}


def _squares(cubes: Cubes) -> Tensor:
    return F.mse_loss(cubes.pred, cubes.target, reduction="none")  # in one pass


def band_mse(tally: Tally) -> Tensor:
    """`(N, bands)`, with 0 where a band has no data."""
    return tally.sums["error"] / (tally.sums["count"] if tally.is_ordinary else tally.sums["count"].clamp(min=1))


def pooled_mse(tally: Tally) -> Partial:
    """`(N,)`: one MSE over all the bands of each image."""
    error, count = tally.sums["error"].sum(1), tally.sums["count"].sum(1)
    return Partial(error / count) if tally.is_ordinary else Partial(error / count.clamp(min=1), count > 0)


@overloaded
def rmse(
    pred: CubeLike,
    target: CubeLike,
    *,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: Literal["mean", "image", "band", "pixel"] = "mean",
) -> Result:
    """Root mean squared error over the whole cube, in its units.

    >>> rmse(torch.full((3, 4, 4), 0.5), torch.zeros(3, 4, 4))
    tensor(0.5000)
    """
    return scored([_RMSEMap() if reduction == "pixel" else RMSE()], pred, target, reduction, mask, band_axis)[0]


class RMSE(Score):
    name, higher_is_better, loss, reductions = "rmse", False, "ResidualMSELoss", ("mean", "image", "band", "pixel")
    within = "psnr"

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        sums = squared_errors(cubes)
        return sums, lambda: moderate(sums["error"])

    def by_band(self, tally: Tally) -> Partial:
        return Partial(root(band_mse(tally)), tally.sums["count"] > 0)

    def by_image(self, tally: Tally) -> Partial:
        mse, defined, _ = pooled_mse(tally)
        return Partial(root(mse), defined)


class _RMSEMap(RMSE):
    bands_at_once, keeps_map = None, True

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        error = widened(_squares(cubes).sum(1))
        count = torch.full_like(error, cubes.target.shape[1]) if cubes.valid is None else cubes.valid.sum(1)
        errors = Partial(root(error / count.clamp(min=1)), count > 0)
        return {"map": errors.filled()}, lambda: moderate(error + (count == 0))
