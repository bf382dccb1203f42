"""The cross correlation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hsirestore._core.averaging import Partial, ratio, root
from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Score, Sums, Tally, moderate
from hsirestore.metrics._scoring import scored
from hsirestore.metrics._types import ByBand, CubeLike, Result, overloaded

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

    name, higher_is_better, chunk = "cc", True, 2**19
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

    def merge(self, parts: Sums) -> Sums:
        """By Chan's rule."""
        counts = parts["count"]
        sums = {name: (parts[name] * counts).sum(0) / counts.sum(0).clamp(min=1) for name in ("pred", "target")}
        for name, (first, second) in _SCATTERS.items():
            sums[name] = (parts[name] + counts * (parts[first] - sums[first]) * (parts[second] - sums[second])).sum(0)
        return sums | {"count": counts.sum(0)}

    def by_band(self, tally: Tally) -> Partial:
        sums = tally.sums
        spread = root(sums["pred_scatter"]) * root(sums["target_scatter"])
        if tally.is_ordinary:
            return Partial((sums["joint"] / spread).clamp(-1, 1))
        pred_is_flat, target_is_flat = (
            sums[f"{name}_scatter"] <= _FLAT * sums["count"] * sums[name].square() for name in ("pred", "target")
        )
        value = ratio(sums["joint"], spread, pred_is_flat | target_is_flat, torch.nan if self.counts_every_band else 0)
        return self.leave_out(tally, value.clamp(-1, 1), target_is_flat, "constant in the target", sums["pred_scatter"])


def _centred(x: Tensor, valid: Tensor | None, count: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's mean, and the values without it."""
    mean = x.sum((2, 3), keepdim=True) / count[..., None, None]
    if valid is None:
        return widened(mean[..., 0, 0]), x - mean
    x = (x - mean).mul_(valid)
    rest = x.sum((2, 3), keepdim=True) / count[..., None, None]  # the mean's rounding, which is all of a constant band
    return (widened(mean) + rest)[..., 0, 0], x.sub_(rest).mul_(valid)
