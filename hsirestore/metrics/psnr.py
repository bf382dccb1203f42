"""The peak signal-to-noise ratio."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hsirestore._core.averaging import Partial
from hsirestore._core.batches import Cubes, Mask
from hsirestore.metrics._range import DataRange, extremes
from hsirestore.metrics._score import Measured, Note, Score, Tally, between, moderate
from hsirestore.metrics._scoring import scored
from hsirestore.metrics._types import ByBand, CubeLike, Range, Result, overloaded
from hsirestore.metrics.rmse import band_mse, pooled_mse, squared_errors


def decibels(mse: Tensor, span: float | Tensor) -> Tensor:
    """`10 log₁₀(span² / mse)`."""
    return torch.rsub(mse.log10(), 20 * (span.log10() if isinstance(span, Tensor) else math.log10(span)), alpha=10)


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

    `data_range` is 1 by default. It may be a pair such as `(-1, 1)`, or `"band_max"` for each target band's maximum.
    `pooled` takes one MSE over all the bands of an image, as scikit-image does.

    A band without error scores `inf`. A band that is constant in the target enters the mean only if it lowers that,
    or if no band varies, and so does a constant image in a batch.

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
    name, higher_is_better, loss, needs_range = "psnr", True, "ResidualMSELoss", True
    pooled: bool = False
    counts_every_band: bool = False

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        sums, span = {**squared_errors(cubes), **extremes(cubes)}, data_range.span
        return sums, lambda: [
            *moderate(sums["error"]),
            *between(sums["high"] - sums["low"], 0),
            *(between(span, 0) if isinstance(span, Tensor) else []),
        ]

    def by_band(self, tally: Tally) -> Partial:
        mse, span = band_mse(tally), tally.data_range.span
        if tally.is_ordinary:
            return Partial(decibels(mse, span))
        is_exact, has_no_range = mse == 0, (torch.zeros_like(mse) + span) <= 0
        value = decibels(mse + is_exact, span).masked_fill(is_exact, torch.inf)
        value, defined, _ = self.leave_out(tally, value, has_no_range & ~is_exact, "no range", mse)
        return Partial(value, defined, None if self.counts_every_band else ~_varies(tally))

    def by_image(self, tally: Tally) -> Partial:
        bands, span = self.by_band(tally), tally.data_range.span
        if self.pooled:
            mse, defined, _ = pooled_mse(tally)
            images = Partial(decibels(mse, span.amax(1) if isinstance(span, Tensor) else span), defined)
        else:
            images = (bands := self.settled(tally, bands, "band", is_averaged=True)).mean()
        if tally.is_ordinary:
            return images
        images = Partial(images.value, images.defined, None if self.counts_every_band else ~_varies(tally).any(1))
        _note_infinite(tally, bands, images.counted()[:, None] & images.value.isposinf()[:, None])
        return images

    def settled(self, tally: Tally, scores: Partial, noun: str, is_averaged: bool) -> Partial:
        """A constant band or image is easy to match. Outside a mean, that only leaves out its infinite scores."""
        value, defined, easy = scores
        if defined is None or easy is None:
            return scores
        others_vary = (defined & ~easy).any(-1, keepdim=True)
        kept = scores.counted() if is_averaged else defined & ~(easy & value.isposinf() & others_vary)
        left_out = defined & ~kept
        tally.notes.append(Note("PSNR leaves out {} (constant)", noun, left_out.any(0) if noun == "band" else left_out))
        if noun == "band" and not is_averaged:
            _note_infinite(tally, scores, kept)
        return Partial(value, kept)


def _varies(tally: Tally) -> Tensor:
    return tally.sums["low"] < tally.sums["high"]


def _note_infinite(tally: Tally, bands: Partial, matters: Tensor) -> None:
    chosen = (bands.filled().isposinf() & matters).any(0)
    tally.notes.append(Note("PSNR is infinite, since there is no error in {}", "band", chosen))
