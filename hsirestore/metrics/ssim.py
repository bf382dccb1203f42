"""The scores over sliding windows: SSIM, and UIQI, which is SSIM without its constants."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import check_choice, check_integer
from hsirestore._core.devices import is_readable, widened
from hsirestore._core.ordering import bands_last, empty_by_line
from hsirestore._core.sliding import gaussian_taps, likes_bands_last, sliding_mean, sliding_means, whole_windows
from hsirestore.metrics._range import DataRange, Range
from hsirestore.metrics._score import Bounds, Measured, Score, between, ratio
from hsirestore.metrics._scoring import ByBand, CubeLike, Result, overloaded, scored

Window: TypeAlias = Literal["gaussian", "uniform"]
TAPS = {"gaussian": gaussian_taps(11, 1.5), "uniform": (1 / 7,) * 7}
FLAT = 1e-14  # of a mean square in float64: a variance below it is rounding
_Centred: TypeAlias = Iterator[tuple[Tensor, Tensor]]  # each image less its level, and that level
_C1 = 0.01**2
_C2 = {"gaussian": 0.03**2, "uniform": 0.03**2 * 48 / 49}  # which has the effect of a sample covariance
_MOST_POWER = 16  # in squared ranges; beyond it, float32's rounding nears C2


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
    `C2 = (0.03 data_range)²`. `"gaussian"` is the 11×11 window of Wang et al., with σ = 1.5. `"uniform"` is
    scikit-image's default 7×7 with sample covariance.

    >>> ssim(torch.full((1, 16, 16), 0.01), torch.full((1, 16, 16), 0.02))
    tensor(0.8333)
    """
    return scored([SSIM(window, must_fit=True)], pred, target, reduction, mask, band_axis, data_range)[0]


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
    Quality Index* (doi:10.1109/97.995823).

    >>> target = torch.rand(3, 16, 16)
    >>> uiqi(2 * target, target)
    tensor(0.6400)
    """
    return scored([UIQI(window, must_fit=True)], pred, target, reduction, mask, band_axis, data_range)[0]


class _Windowed(Score):
    """The mean over the wholly valid windows of each band."""

    higher_is_better, loss = True, "SSIMLoss"

    def __init__(self, window: object, taps: tuple[float, ...], must_fit: bool) -> None:
        """An image smaller than the window is an error if that `must_fit`, and otherwise has nothing to score."""
        self.window, self.taps, self.must_fit = window, taps, must_fit
        self.side, self.overlap = len(taps), len(taps) - 1

    @abstractmethod
    def windows(self, cubes: Cubes, data_range: DataRange) -> tuple[Tensor, Bounds]:
        """The score of each window, and the bounds that float32 needs."""

    def check_fits(self, height: int, width: int) -> bool:
        if self.must_fit and min(height, width) < self.side:
            raise ValueError(
                f"window={self.window!r} needs at least {self.side}×{self.side} pixels, got {height}×{width}"
            )
        return min(height, width) >= self.side

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        count, span = cubes.pixels(), data_range.span
        if not self.check_fits(*cubes.target.shape[2:]):
            return {"count": count, "terms": 0 * count, "total": widened(0 * count)}, lambda: between(count, high=0)
        scores, bounds = self.windows(cubes, data_range)
        if cubes.valid is None:
            terms = torch.full_like(count, scores.shape[2] * scores.shape[3])
        else:
            scores, terms = scores.where(counted := whole_windows(cubes.valid, self.taps), 0), counted.sum((2, 3))
        # A compiler can fuse the sum of a row with its windows, and then keeps no map of them.
        total = scores.sum(3).sum(2) if torch.compiler.is_compiling() else scores.sum((2, 3))
        if cubes.valid is not None:  # a NaN prediction spoils the score even if it lies in no whole window
            total = total + 0 * cubes.pred.sum((2, 3))
        if self.needs_range and isinstance(span, Tensor):
            total, terms = total * (span > 0), terms * (span > 0)
        return {"count": count, "terms": terms, "total": widened(total)}, lambda: bounds + between(total)


class SSIM(_Windowed):
    name, flaw, needs_range, compiles_in_float32 = "ssim", "no whole window or no range", True, True
    bands_at_once = 16  # which fill a CPU's vector register
    window: str

    def __init__(self, window: str = "gaussian", range_factor: float = 1.0, must_fit: bool = False) -> None:
        super().__init__(window, TAPS[check_choice("window", window, list(TAPS))], must_fit)
        self.range_factor = range_factor

    def windows(self, cubes: Cubes, data_range: DataRange) -> tuple[Tensor, Bounds]:
        span = data_range.span_for(cubes.target)
        span = self.range_factor * (span.where(span > 0, 1) if isinstance(span, Tensor) else span)
        if torch.compiler.is_compiling():
            return torch.mul(*self.factors(cubes, data_range.low, span)), []
        found = InPlaceSSIM(self, cubes, data_range.low, span, checks=is_readable(cubes.target))
        bounds = between(torch.add(*found.powers), high=_MOST_POWER) if found.powers else []
        return found.luminance.mul_(found.structure), bounds

    def factors(self, cubes: Cubes, low: float, span: float | Tensor) -> tuple[Tensor, Tensor]:
        """Luminance and structure, for a range from `low` over `span`. They take four sliding means rather than five:

            (μs² + 2 C1 − μd²) / (μs² + 2 C1 + μd²) · (σs² + 2 C2 − σd²) / (σs² + 2 C2 + σd²)

        Rounding spoils the variances of values far beyond the range, so they get a floor.
        """
        ((s, level_s), (d, level_d)), c2 = _sum_and_difference(cubes, low, span), _C2[self.window]
        mean_s, mean_d, power_s, power_d = sliding_means([s, d, s * s, d * d], self.taps)
        varied = power_s.addcmul(mean_s, mean_s, value=-1).clamp_min_(-c2 / 2).add_(2 * c2)
        variance_d = power_d.addcmul(mean_d, mean_d, value=-1).clamp_min_(-c2 / 2)
        mean_s, mean_d, minus_one = mean_s + level_s, mean_d + level_d, s.new_full((), -1)
        bright = s.new_full((), 2 * _C1).addcmul(mean_s, mean_s)
        luminance = minus_one.addcdiv(bright, bright.addcmul(mean_d, mean_d), value=2)
        return luminance, minus_one.addcdiv(varied, varied + variance_d, value=2)


def _sum_and_difference(cubes: Cubes, low: float, span: float | Tensor, out: Tensor | None = None) -> _Centred:
    """s = pred + target, then d = pred − target, in units of the range. Uncentred, E[x²] − μ² would cancel."""
    pred, target, valid = cubes
    count = None if valid is None else valid[:, :, ::8].sum((2, 3), keepdim=True).clamp(min=1)
    rows = (x.detach()[:, :, ::8] for x in (pred, target))
    levels = [x.mean((2, 3), True) if count is None else x.sum((2, 3), True) / count for x in rows]
    for sign in (1, -1):
        level = levels[0].add(levels[1], alpha=sign)
        x = torch.sub(pred, level, out=out).add_(target, alpha=sign)
        x = bands_last(x) if likes_bands_last(x) else x
        is_scaled = isinstance(span, Tensor) or span != 1 or low
        yield (x.div_(span), (level - low * (1 + sign)) / span) if is_scaled else (x, level)


class InPlaceSSIM:
    """`SSIM.factors` in fewer passes, which autograd cannot follow.

    If the caller `checks` the `powers`, which are the largest E[x²] of s and of d, the variances need no floor.
    Otherwise it keeps what the `gradient` needs.
    """

    def __init__(self, score: SSIM, cubes: Cubes, low: float, span: float | Tensor, checks: bool) -> None:
        pred, c2, self.taps = cubes.pred, _C2[score.window], score.taps
        planes = None if score.workspace is None else score.workspace.resize_(5, pred.nbytes).view(pred.dtype)
        lines = empty_by_line(pred, None if planes is None else planes[0]) if likes_bands_last(pred) else None
        self.powers: list[Tensor] = []
        self.centred: list[tuple[Tensor, Tensor]] = []

        def plane(number: int, like: Tensor, otherwise: Tensor | None = None) -> Tensor | None:
            return otherwise if planes is None else planes[number].as_strided(like.shape, like.stride())

        def moments(x: Tensor, level: Tensor, number: int) -> tuple[Tensor, Tensor]:
            mean, power = sliding_mean(x, self.taps), sliding_mean(x.square_() if checks else x * x, self.taps)
            self.powers += [power.amax()] if checks else []
            variance = torch.addcmul(power, mean, mean, value=-1, out=plane(number, power, power))
            if not checks:
                variance.clamp_min_(-c2 / 2)
                self.centred.append((x, level))
            return torch.add(mean, level, out=plane(number + 1, mean, mean)), variance

        images = _sum_and_difference(cubes, low, span, lines)
        (self.mean_s, variance_s), (self.mean_d, variance_d) = moments(*next(images), 1), moments(*next(images), 3)
        minus_one, twice_c1 = pred.new_full((), -1), pred.new_full((), 2 * _C1)
        bright = torch.addcmul(twice_c1, self.mean_s, self.mean_s, out=self.mean_s if checks else None)
        self.luminance_divisor = torch.addcmul(bright, self.mean_d, self.mean_d, out=self.mean_d if checks else None)
        varied = variance_s.add_(2 * c2)
        self.structure_divisor = variance_d.add_(varied)
        self.luminance = torch.addcdiv(minus_one, bright, self.luminance_divisor, value=2, out=bright)
        self.structure = torch.addcdiv(minus_one, varied, self.structure_divisor, value=2, out=varied)

    def gradient(self, weight: Tensor) -> Tensor:
        """Of the windows' sum under half these weights, for pred in units of the range. It overwrites the maps.

        With L and S for luminance and structure, and DL and DS for their divisors, each window has

            ∂(LS)/∂μs + ∂(LS)/∂μd = 2 S ((1 − L) μs − (1 + L) μd) / DL
            ∂(LS)/∂σs² = L (1 − S) / DS        ∂(LS)/∂σd² = −L (1 + S) / DS

        and a pixel x of weight w in it moves μ by w, and σ² by 2 w (x − μ).
        """
        luminance, structure, mean_s, mean_d = self.luminance, self.structure, self.mean_s, self.mean_d
        (s, level_s), (d, level_d) = self.centred
        spread = partial(sliding_mean, taps=self.taps, padding=len(self.taps) - 1)  # from windows back to their pixels
        by_means = (mean_s - mean_d).addcmul_(mean_s, luminance, value=-1).addcmul_(mean_d, luminance, value=-1)
        by_means.mul_(structure).mul_(weight).div_(self.luminance_divisor)
        common = luminance.mul_(weight).div_(self.structure_divisor)
        by_variance_s = torch.addcmul(common, common, structure, value=-1, out=self.structure_divisor)
        against_variance_d = common.addcmul_(common, structure)
        by_means.addcmul_(by_variance_s, mean_s.sub_(level_s), value=-1)
        by_means.addcmul_(against_variance_d, mean_d.sub_(level_d))
        return s.mul_(spread(by_variance_s)).addcmul_(d, spread(against_variance_d), value=-1).add_(spread(by_means))


class UIQI(_Windowed):
    name, flaw, is_physical, needs_float64, chunk = "uiqi", "no whole window", True, True, 2**18

    def __init__(self, window: int = 8, must_fit: bool = False) -> None:
        side = check_integer("window", window, 2, 1024)
        super().__init__(window, (1 / side,) * side, must_fit)

    def windows(self, cubes: Cubes, data_range: DataRange) -> tuple[Tensor, Bounds]:
        x, y, _ = cubes
        return quality_index(*sliding_means([x, y, x * x + y * y, x * y], self.taps)), []


def quality_index(mean_x: Tensor, mean_y: Tensor, power: Tensor, product: Tensor) -> Tensor:
    """`2 μx μy / (μx² + μy²) · 2 σxy / (σx² + σy²)`, from the means of x, y, x² + y² and xy.

    Where both are flat, or both have a mean of 0, they agree in that respect, and that factor is 1.
    """
    joint, level = mean_x * mean_y, mean_x.square() + mean_y.square()
    luminance = ratio(2 * joint, level, level <= FLAT * power, 1)
    return luminance * ratio(2 * (product - joint), power - level, power - level <= FLAT * power, 1)
