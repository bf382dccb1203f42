"""The structural similarity of Wang et al."""

from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.averaging import Partial
from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import check_choice
from hsirestore._core.devices import is_readable
from hsirestore._core.ordering import bands_last, empty_by_line
from hsirestore._core.sliding import gaussian_taps, likes_bands_last, sliding_mean, whole_windows
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Bounds, Tally, between
from hsirestore.metrics._scoring import scored
from hsirestore.metrics._types import ByBand, CubeLike, Range, Result, overloaded
from hsirestore.metrics._windowed import Windowed

Window: TypeAlias = Literal["gaussian", "uniform"]
TAPS = {"gaussian": gaussian_taps(11, 1.5), "uniform": (1 / 7,) * 7}
_C1 = 0.01**2
_C2 = {"gaussian": 0.03**2, "uniform": 0.03**2 * 48 / 49}  # which has the effect of a sample covariance
_MOST_POWER = 16  # in squared ranges; beyond it, float32's rounding nears C2


class Moments(NamedTuple):
    """Of an image in units of the range."""

    mean: Tensor  # in each window
    variance: Tensor
    level: Tensor  # one near the values of each band
    centred: Tensor  # the image less that level, so that E[x²] − μ² does not cancel
    most_power: Tensor | None  # the largest E[x²] of that


class Similarity(NamedTuple):
    """With s = pred + target and d = pred − target, SSIM takes four sliding means rather than five:

    SSIM = luminance · structure = (μs² + 2 C1 − μd²) / (μs² + 2 C1 + μd²) · (σs² + 2 C2 − σd²) / (σs² + 2 C2 + σd²)
    """

    luminance: Tensor
    structure: Tensor
    luminance_divisor: Tensor
    structure_divisor: Tensor
    s: Moments
    d: Moments


def similarity(
    cubes: Cubes, window: str, low: float, span: float | Tensor, in_place: bool, checked: bool
) -> Similarity:
    """For each window of cubes whose range runs from `low` over `span`.

    Work `in_place` is quicker, but autograd cannot follow it, and it overwrites the variances. Rounding spoils those
    for values far beyond the range, so unless the caller has `checked` that by `most_power`, they get a floor.
    """
    (pred, target, valid), reorders = cubes, likes_bands_last(cubes.pred)
    count = None if valid is None else valid[:, :, ::8].sum((2, 3), keepdim=True).clamp(min=1)
    rows = (x.detach()[:, :, ::8] for x in (pred, target))
    pred_level, target_level = (x.mean((2, 3), True) if count is None else x.sum((2, 3), True) / count for x in rows)

    def over(x: Tensor) -> "Tensor | None":
        return x if in_place else None

    def moments(sign: int) -> Moments:
        level = pred_level.add(target_level, alpha=sign)
        centred = torch.sub(pred, level, out=empty_by_line(pred) if in_place and reorders else None)
        centred.add_(target, alpha=sign)
        centred = bands_last(centred) if reorders else centred
        if isinstance(span, Tensor) or span != 1 or low:
            centred, level = torch.div(centred, span, out=over(centred)), (level - low * (1 + sign)) / span
        power, mean = sliding_mean(centred * centred, TAPS[window]), sliding_mean(centred, TAPS[window])
        most_power = power.amax() if checked else None
        variance = torch.addcmul(power, mean, mean, value=-1, out=over(power))
        variance = variance if checked else variance.clamp_min_(-_C2[window] / 2)
        return Moments(torch.add(mean, level, out=over(mean)), variance, level, centred, most_power)

    s, d = moments(1), moments(-1)
    minus_one, twice_c1 = pred.new_full((), -1), pred.new_full((), 2 * _C1)
    bright = torch.addcmul(twice_c1, s.mean, s.mean)
    varied = torch.add(s.variance, 2 * _C2[window], out=over(s.variance))
    luminance_divisor = torch.addcmul(bright, d.mean, d.mean)
    structure_divisor = torch.add(varied, d.variance, out=over(d.variance))
    luminance = torch.addcdiv(minus_one, bright, luminance_divisor, value=2, out=over(bright))
    structure = torch.addcdiv(minus_one, varied, structure_divisor, value=2, out=over(varied))
    return Similarity(luminance, structure, luminance_divisor, structure_divisor, s, d)


@overloaded
def ssim(
    pred: CubeLike,
    target: CubeLike,
    *,
    data_range: Range = None,
    window: Window = "gaussian",
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Result:
    """Structural similarity, averaged over the wholly valid windows of each band, and then over bands.

    `(2 μp μt + C1)(2 σpt + C2) / ((μp² + μt² + C1)(σp² + σt² + C2))`, with `C1 = (0.01 data_range)²` and
    `C2 = (0.03 data_range)²`. From a pair such as `(-1, 1)`, both cubes are first mapped to [0, 1]. `"gaussian"` is
    the 11×11 window of Wang et al., with σ = 1.5. `"uniform"` is scikit-image's default 7×7 with sample covariance.

    >>> ssim(torch.full((1, 16, 16), 0.01), torch.full((1, 16, 16), 0.02))
    tensor(0.8333)
    """
    return scored([SSIM(window, must_fit=True)], pred, target, reduction, mask, band_axis, data_range)[0]


class SSIM(Windowed):
    name, loss, needs_range, compiles_in_float32 = "ssim", "SSIMLoss", True, True
    bands_at_once = 16  # which fill a CPU's vector register
    chunk = 2**19
    window: str

    def __init__(self, window: str = "gaussian", range_factor: float = 1.0, must_fit: bool = False) -> None:
        super().__init__(window, len(TAPS[check_choice("window", window, list(TAPS))]), must_fit)
        self.range_factor = range_factor

    def windows(self, cubes: Cubes, data_range: DataRange) -> tuple[Tensor, Tensor | None, Bounds]:
        span = data_range.span_for(cubes.target)
        counted = None if cubes.valid is None else whole_windows(cubes.valid, TAPS[self.window])
        if isinstance(span, Tensor):
            has_range = (span > 0).expand_as(cubes.target)[..., self.overlap :, self.overlap :]
            span, counted = span.where(span > 0, 1), has_range if counted is None else has_range & counted
        in_place = not torch.compiler.is_compiling()
        luminance, structure, _, _, s, d = similarity(
            cubes, self.window, data_range.low, span * self.range_factor, in_place, is_readable(cubes.target)
        )
        scores = luminance.mul_(structure) if in_place else luminance * structure
        power = None if s.most_power is None or d.most_power is None else s.most_power + d.most_power
        return scores, counted, [] if power is None else between(power, high=_MOST_POWER)

    def by_band(self, tally: Tally) -> Partial:
        return self.mean_of_terms(tally, "no whole window or no range")
