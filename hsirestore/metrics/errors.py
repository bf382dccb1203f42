"""The scores of the size of the error: RMSE, PSNR and ERGAS, which share its squares, and MRAE."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import check_number
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange, Range, extremes
from hsirestore.metrics._score import Measured, Partial, Score, Sums, Tally, average, between, moderate, ratio, root
from hsirestore.metrics._scoring import ByBand, CubeLike, Result, overloaded, scored

_LEAST_MEAN = 0.05  # over the band's depth below zero; with less, its values cancel and leave float32 too few digits
_INFINITE = "PSNR is infinite, since there is no error in band{}"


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
    within, chunk = "psnr", 2**20

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        sums = _squared_errors(cubes)
        return sums, lambda: moderate(sums["error"])

    def by_band(self, tally: Tally) -> Partial:
        mse, defined = average(tally.sums["error"], tally.sums["count"], tally.is_ordinary)
        return Partial(root(mse), defined)

    def by_image(self, tally: Tally) -> Partial:
        mse, defined = _pooled_mse(tally)
        return Partial(root(mse), defined)


class _RMSEMap(RMSE):
    bands_at_once, keeps_map = None, True

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        error = widened(F.mse_loss(cubes.pred, cubes.target, reduction="none").sum(1))
        count = torch.full_like(error, cubes.target.shape[1]) if cubes.valid is None else cubes.valid.sum(1)
        return {"map": root(average(error, count).filled())}, lambda: moderate(error + (count == 0))


def _squared_errors(cubes: Cubes) -> Sums:
    squares = F.mse_loss(cubes.pred, cubes.target, reduction="none")  # in one pass
    return {"error": widened(squares.sum((2, 3))), "count": cubes.pixels()}


def _pooled_mse(tally: Tally) -> Partial:
    return average(tally.sums["error"].sum(1), tally.sums["count"].sum(1), tally.is_ordinary)


@overloaded
def psnr(
    pred: CubeLike,
    target: CubeLike,
    *,
    data_range: Range = None,
    pooled: bool = False,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Result:
    """Peak signal-to-noise ratio in dB: `10 log₁₀(data_range² / MSE)` for each band, then the mean over bands.

    `pooled` takes one MSE over all the bands of an image, as scikit-image does. A band without error scores `inf`. A
    constant target band enters the mean only if it lowers that, or if no band varies; so does a constant image.

    >>> target = torch.zeros(2, 4, 4)
    >>> pred = target + torch.tensor([0.1, 0.01]).view(2, 1, 1)
    >>> psnr(pred, target), psnr(pred, target, pooled=True)
    (tensor(30.), tensor(22.9671))
    """
    if pooled and reduction == "band":
        raise ValueError('a pooled PSNR has no value for a band, so reduction must be "mean" or "image"')
    return scored([PSNR(pooled)], pred, target, reduction, mask, band_axis, data_range)[0]


@dataclass
class PSNR(Score):
    name, higher_is_better, loss, flaw = "psnr", True, "ResidualMSELoss", "no range"
    needs_range, chunk = True, 2**20
    pooled: bool = False
    counts_every_band: bool = False

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        sums = {**_squared_errors(cubes), **extremes(cubes)}
        return sums, lambda: moderate(sums["error"]) + between(sums["high"] - sums["low"], 0)

    def by_band(self, tally: Tally) -> Partial:
        mse, span = average(tally.sums["error"], tally.sums["count"], tally.is_ordinary).value, tally.data_range.span
        if tally.is_ordinary:
            return Partial(_decibels(mse, span))
        is_exact, has_no_range = mse == 0, (torch.zeros_like(mse) + span) <= 0
        value = _decibels(mse + is_exact, span).masked_fill(is_exact, torch.inf)
        return self.leave_out(tally, value, has_no_range & ~is_exact, mse)

    def by_image(self, tally: Tally) -> Partial:
        bands, span = self.by_band(tally), tally.data_range.span
        if self.pooled:
            mse, defined = _pooled_mse(tally)
            images = Partial(_decibels(mse, span.amax(1) if isinstance(span, Tensor) else span), defined)
        else:
            images = (bands := self._settled(tally, bands, tally.notes, is_averaged=True)).mean()
        if not tally.is_ordinary:
            is_infinite = self._settled(tally, images, {}, is_averaged=False).filled().isposinf()
            tally.notes[_INFINITE] = (bands.filled().isposinf() & is_infinite[:, None]).any(0)
        return images

    def reduced(self, tally: Tally, reduction: str) -> Tensor:
        scores = self.by_band(tally) if reduction == "band" else self.of_images(tally)
        scores = self._settled(tally, scores, tally.notes, is_averaged=reduction == "mean")
        if reduction == "band" and not tally.is_ordinary:
            tally.notes[_INFINITE] = scores.filled().isposinf().any(0)
        return (scores.mean() if reduction == "mean" else scores).filled()

    def easy(self, tally: Tally) -> Tensor | None:
        """The `(N, bands)` that are constant in the target, and so easy to match; None if that is of no account."""
        return None if tally.is_ordinary or self.counts_every_band else tally.sums["low"] >= tally.sums["high"]

    def _settled(self, tally: Tally, scores: Partial, notes: dict[str, Tensor], is_averaged: bool) -> Partial:
        """Without the easy bands or images that would raise the others' mean, or outside a mean, that are infinite."""
        if scores.defined is None or (easy := self.easy(tally)) is None:
            return scores
        noun, easy = ("band", easy) if scores.value.ndim == 2 else ("image", easy.all(1))
        others = Partial(scores.value, scores.defined & ~easy).mean()
        bar = others.filled() if is_averaged else Partial(others.value.new_full((), torch.inf), others.defined).filled()
        left_out = easy & (scores.filled() >= bar[..., None])
        notes[f"PSNR leaves out {noun}{{}} (constant)"] = left_out.any(0) if noun == "band" else left_out
        return Partial(scores.value, scores.defined ^ left_out)


def _decibels(mse: Tensor, span: float | Tensor) -> Tensor:
    """`10 log₁₀(span² / mse)`."""
    return torch.rsub(mse.log10(), 20 * (span.log10() if isinstance(span, Tensor) else math.log10(span)), alpha=10)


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

    `scale` is the enlargement, at least 1, and 1 for denoising. A band whose mean is zero is left out.

    >>> ergas(torch.full((3, 4, 4), 1.1), torch.ones(3, 4, 4), scale=4)
    tensor(2.5000)
    """
    return scored([ERGAS(check_number("scale", scale, 1))], pred, target, reduction, mask, band_axis, data_range)[0]


@dataclass
class ERGAS(Score):
    name, higher_is_better, loss, flaw, chunk = "ergas", False, "ERGASLoss", "a mean of zero", 2**20
    scale: float
    counts_every_band: bool = False

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        target = data_range.above_zero(cubes.target, cubes.valid)
        total, weight = target.sum((2, 3)), _LEAST_MEAN * target.shape[2] * target.shape[3]
        sums = {**_squared_errors(cubes), "total": widened(total)}
        return sums, lambda: moderate(sums["error"]) + between(total.add(target.amin((2, 3)), alpha=weight), 0)

    def by_band(self, tally: Tally) -> Partial:
        squares, defined = self._squares(tally)
        return Partial(100 / self.scale * root(squares), defined)

    def by_image(self, tally: Tally) -> Partial:
        square, defined = self._squares(tally).mean()
        return Partial(100 / self.scale * root(square), defined)

    def _squares(self, tally: Tally) -> Partial:
        """`MSE_b / mean(target_b)²`."""
        error, total = tally.sums["error"] * tally.sums["count"], tally.sums["total"]
        if tally.is_ordinary:
            return Partial(error / (total * total))
        squares = error / (total * total) if self.counts_every_band else ratio(error, total * total, total == 0)
        return self.leave_out(tally, squares, total == 0, error)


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

    A value that is zero in the target is left out.

    >>> mrae(torch.tensor([[[1.1, 3.0, 9.0]]]), torch.tensor([[[1.0, 2.0, 0.0]]]))
    tensor(0.3000)
    """
    return scored([MRAE()], pred, target, reduction, mask, band_axis, data_range)[0]


class MRAE(Score):
    name, higher_is_better, loss, flaw = "mrae", False, "MRAELoss", "zero in the target"

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        pred, target, valid = cubes
        error, target, count = pred - target, data_range.above_zero(target, valid), cubes.pixels()
        if valid is None and not torch.compiler.is_compiling():  # a zero in the target then breaks the bound
            relative, terms = error / target, count
        else:  # a NaN prediction spoils the score even against a zero
            relative, terms = error / target.where(counted := target != 0, torch.inf), counted.sum((2, 3))
        total = relative.abs().sum((2, 3))
        return {"total": widened(total), "terms": terms, "count": count}, lambda: between(total)
