"""One pass over two cubes, and each score from what it gathered."""

import math
import warnings
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._checks import check_choice, check_positive
from hsirestore.metrics._angles import angles
from hsirestore.metrics._bands import BandSums, Need
from hsirestore.metrics._blocks import Pair, wide_device, widen
from hsirestore.metrics._structure import WINDOWS, similarity
from hsirestore.metrics.record import ScoreWarning

DataRange: TypeAlias = float | Literal["band_max"] | None
NAMES = ("psnr", "ssim", "sam", "ergas", "cc", "rmse")
_NEEDS: dict[str, set[Need]] = {
    "psnr": {"error", "extremes"},
    "ssim": {"extremes"},
    "sam": set(),
    "ergas": {"error", "mean"},
    "cc": {"moments"},
    "rmse": {"error"},
}


class Partial(NamedTuple):
    """Scores, of which only the `defined` ones enter an average. That keeps "left out" apart from a true NaN."""

    value: Tensor
    defined: Tensor

    def mean(self) -> "Partial":
        """Over the last axis."""
        count = self.defined.sum(-1)
        return Partial(self.value.where(self.defined, 0).sum(-1) / count, count > 0)

    def filled(self) -> Tensor:
        return self.value.where(self.defined, torch.nan)


class Scoring:
    """Gathers what the scores in `names` need. Each score's method then gives its parts, by band or by image."""

    def __init__(
        self,
        pair: Pair,
        names: Collection[str],
        *,
        data_range: DataRange = None,
        window: str = "gaussian",
        scale: float = 1.0,
        keep_pixels: bool = False,
    ) -> None:
        self.scale, self.notes = scale, dict[str, None]()
        self.window = WINDOWS[check_choice("window", window, list(WINDOWS))]
        images, bands, height, width = pair.target.shape
        device = wide_device(pair.target.device)
        self.sums = BandSums(set().union(*(_NEEDS[name] for name in names)), images, bands, device)
        self.angle_sums = self.sums.count.new_zeros(2, images)
        self.window_sums = self.sums.count.new_zeros(2, images, bands)
        self.pixels = self.sums.count.new_zeros(images, height, width) if keep_pixels else None

        ranged = "psnr" in names or "ssim" in names
        with torch.autocast(pair.target.device.type, enabled=False):
            self.data_range = _data_range(pair, data_range, device) if ranged else self.sums.count
            self._gather(pair, names, check_range=ranged and data_range is None)

    def _gather(self, pair: Pair, names: Collection[str], check_range: bool) -> None:
        overhang = len(self.window.taps) - 1 if "ssim" in names else 0
        for images, region, block in pair.blocks(overhang):
            rows, columns = region.within(region)
            core = block.part(rows=rows, columns=columns)
            if self.sums.needs:
                self.sums.add(images, core)
            if check_range and (largest := self.sums.high[images].maximum(-self.sums.low[images]).max()) > 2:
                raise ValueError(f"target reaches {largest:g}, so it is not on a scale of 0 to 1: {_ASK_FOR_RANGE}")
            if "ssim" in names and min(block.target.shape[2:]) > overhang:
                usable = self.data_range[images].where(self.data_range[images] > 0, 1)
                self.window_sums[:, images] += similarity(block, self.window, usable)
            if "sam" in names:
                angle = Partial(*angles(core))
                self.angle_sums[:, images] += torch.stack([part.sum((1, 2)) for part in angle])
            if self.pixels is not None and "sam" in names:
                self.pixels[images, region.rows, region.columns] = angle.filled()
            elif self.pixels is not None:
                pred, target, valid = core.masked()
                error = (widen(pred) - widen(target)).square().sum(1) / widen(torch.as_tensor(valid).sum(1))
                self.pixels[images, region.rows, region.columns] = error.sqrt()

    def by_band(self, name: str) -> Partial:
        """`(N, bands)` scores."""
        sums, measured = self.sums, self.sums.count > 0
        rmse = (sums.error / sums.count).sqrt()
        if name == "rmse":
            return Partial(rmse, measured)
        if name == "psnr":
            return self._psnr(rmse, measured)
        if name == "ssim":
            total, count = self.window_sums
            return self._leave_out(
                total / count, (count == 0) | (self.data_range <= 0), "SSIM", "no whole window or no range"
            )
        if name == "ergas":
            relative = 100 / self.scale * rmse / sums.target_mean.abs()
            return self._leave_out(relative, sums.target_mean == 0, "ERGAS", "a mean of zero", spoilt=sums.error)

        def constant(scatter: Tensor, mean: Tensor) -> Tensor:
            return torch.le((scatter / sums.count).sqrt(), 1e-14 * mean.abs())  # no more than the mean's own rounding

        cc = (sums.joint_scatter / sums.pred_scatter.sqrt() / sums.target_scatter.sqrt()).clamp(-1, 1)
        cc = cc.masked_fill(constant(sums.pred_scatter, sums.pred_mean), 0)
        flat = constant(sums.target_scatter, sums.target_mean)
        return self._leave_out(cc, flat, "CC", "constant in the target", spoilt=sums.pred_scatter)

    def by_image(self, name: str) -> Partial:
        """`(N,)` scores; SAM is in degrees."""
        if name == "sam":
            total, count = self.angle_sums
            scores = Partial(total / count * (180 / math.pi), count > 0)
        elif name == "rmse":
            count = self.sums.count.sum(1)
            scores = Partial((self.sums.error.sum(1) / count).sqrt(), count > 0)
        elif name == "ergas":
            relative, defined = self.by_band(name)
            square, defined = Partial(relative.square(), defined).mean()
            scores = Partial(square.sqrt(), defined)
        else:
            scores = self.by_band(name).mean()
        if not scores.defined.all():
            self.notes[f"{name.upper()} has nothing to score in {_listed('image', ~scores.defined)}"] = None
        return scores

    def warn(self, stacklevel: int) -> None:
        """One warning for all that was left out or infinite."""
        if self.notes:
            warnings.warn("; ".join(self.notes), ScoreWarning, stacklevel=stacklevel + 1)

    def _psnr(self, rmse: Tensor, measured: Tensor) -> Partial:
        dead = measured & (rmse == 0) & (self.sums.low == self.sums.high)
        dead &= (measured & ~dead).any(1, keepdim=True)  # unless all are
        psnr = (20 * (self.data_range / rmse).log10()).masked_fill(rmse == 0, torch.inf)
        rangeless = (self.data_range <= 0) & (rmse != 0)
        scores = self._leave_out(psnr, dead | rangeless, "PSNR", "dead, or without a range", spoilt=rmse)
        if (perfect := scores.defined & (rmse == 0)).any():
            self.notes[f"PSNR is infinite, since there is no error in {_listed('band', perfect.any(0))}"] = None
        return scores

    def _leave_out(
        self, value: Tensor, undefined: Tensor, score: str, why: str, spoilt: Tensor | None = None
    ) -> Partial:
        """Leave out the `undefined` bands, except those where `spoilt` shows a NaN prediction."""
        broken = (self.window_sums[0] if spoilt is None else spoilt).isnan()
        left_out = undefined & ~broken & (self.sums.count > 0)
        if left_out.any():
            self.notes[f"{score} leaves out {_listed('band', left_out.any(0))} ({why})"] = None
        return Partial(value.masked_fill(broken, torch.nan), ~left_out & (self.sums.count > 0))


_ASK_FOR_RANGE = 'pass data_range= with the span of possible values, such as 255 or 10000, or "band_max"'


def _data_range(pair: Pair, data_range: DataRange, device: torch.device) -> Tensor:
    """The range of each band, as `(N, bands)`."""
    images, bands = pair.target.shape[:2]
    if isinstance(data_range, str):
        check_choice("data_range", data_range, ["band_max"])
        sums = BandSums({"extremes"}, images, bands, device)
        for some, _, block in pair.blocks():
            sums.add(some, block)
        return sums.high
    if data_range is None and not pair.target.is_float:
        raise ValueError(f"target holds integers ({pair.target.data.dtype}): {_ASK_FOR_RANGE}")
    if isinstance(data_range, Tensor) and data_range.numel() == 1:
        data_range = data_range.item()
    value = 1.0 if data_range is None else check_positive("data_range", data_range)
    return torch.full((images, bands), value, dtype=torch.float64, device=device)


def _listed(noun: str, chosen: Tensor) -> str:
    """Such as "band 0" or "bands 0, 7-12"."""
    edges = torch.nn.functional.pad(chosen.int(), (1, 1)).diff().nonzero().view(-1, 2).tolist()
    runs = [str(start) if stop == start + 1 else f"{start}-{stop - 1}" for start, stop in edges]
    return f"{noun}{'s' if chosen.sum() > 1 else ''} {', '.join(runs)}"
