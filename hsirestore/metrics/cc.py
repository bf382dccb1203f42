"""The cross correlation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Partial, Score, Sums, Tally, moderate, ratio, root
from hsirestore.metrics._scoring import ByBand, CubeLike, Result, overloaded, scored

_MEANS = ("pred", "target")
_SCATTERS = {"pred_scatter": ("pred", "pred"), "target_scatter": ("target", "target"), "joint": ("pred", "target")}
_LEAST_VARIANCE = 1e-5  # over the squared mean; with less, float32's rounding of that mean would show
_FLAT = 1e-28  # of a squared mean: a variance below it is that mean's own rounding


@overloaded
def cc(
    pred: CubeLike, target: CubeLike, *, mask: Mask = None, band_axis: int | None = None, reduction: ByBand = "mean"
) -> Result:
    """Cross correlation: Pearson's coefficient for each band, then the mean over bands.

    A constant target band is left out, and a constant prediction counts as 0.

    >>> target = torch.rand(3, 8, 8)
    >>> cc(5 - 2 * target, target)
    tensor(-1.0000)
    """
    return scored([CC()], pred, target, reduction, mask, band_axis)[0]


@dataclass
class CC(Score):
    """The sums are each cube's mean, and scatters, which are sums of centred products."""

    name, higher_is_better, flaw = "cc", True, "constant in the target"
    counts_every_band: bool = False

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        count = cubes.pixels()
        sums, centred = {"count": count}, {}
        for name, x in (("pred", cubes.pred), ("target", cubes.target)):
            sums[name], centred[name] = _centred(x, cubes.valid, count.clamp(min=1))
        for name, (first, second) in _SCATTERS.items():
            sums[name] = widened((centred[first] * centred[second]).sum((2, 3)))
        return sums, lambda: moderate(
            torch.cat([sums[f"{name}_scatter"] - _LEAST_VARIANCE * count * sums[name].square() for name in centred])
        )

    def merge(self, first: Sums, second: Sums) -> Sums:
        """By Chan's rule."""
        sums = super().merge(first, second)
        share = widened(second["count"]) / sums["count"].clamp(min=1)
        for name, (x, y) in _SCATTERS.items():
            sums[name] += first["count"] * share * (second[x] - first[x]) * (second[y] - first[y])
        return sums | {name: first[name].lerp(second[name], share) for name in _MEANS}

    def by_band(self, tally: Tally) -> Partial:
        sums = tally.sums
        spread = root(sums["pred_scatter"]) * root(sums["target_scatter"])
        if tally.is_ordinary:
            return Partial((sums["joint"] / spread).clamp(-1, 1))
        pred_is_flat, target_is_flat = (
            sums[f"{name}_scatter"] <= _FLAT * sums["count"] * sums[name].square() for name in _MEANS
        )
        value = ratio(sums["joint"], spread, pred_is_flat | target_is_flat, torch.nan if self.counts_every_band else 0)
        return self.leave_out(tally, value.clamp(-1, 1), target_is_flat, sums["pred_scatter"])


def _centred(x: Tensor, valid: Tensor | None, count: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's mean, and the values without it."""
    mean = x.sum((2, 3), keepdim=True) / count[..., None, None]
    if valid is None:
        return widened(mean[..., 0, 0]), x - mean
    x = (x - mean).mul_(valid)
    rest = x.sum((2, 3), keepdim=True) / count[..., None, None]  # the mean's rounding, which is all of a constant band
    return (widened(mean) + rest)[..., 0, 0], x.sub_(rest).mul_(valid)
