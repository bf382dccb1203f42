"""Each score, from the tally of one pass over two cubes."""

import math
import warnings
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.checks import as_runs, check_choice, check_positive
from hsirestore._core.devices import wide_device
from hsirestore.cubes.pairs import Pair
from hsirestore.metrics._bands import Sums
from hsirestore.metrics._protocols import OURS, Protocol
from hsirestore.metrics._tally import Tally, Tallying, range_needed
from hsirestore.metrics.record import ScoreWarning
from hsirestore.runner import gather

DataRange: TypeAlias = float | Literal["band_max"] | None
NAMES = ("psnr", "ssim", "sam", "ergas", "cc", "rmse")
_WITHOUT_TERMS = {"ssim": "no whole window or no range", "uiqi": "no whole window", "mrae": "zero in the target"}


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
        protocol: Protocol = OURS,
        side: int = 1,
        scale: float = 1.0,
        keep_maps: bool = False,
        progress: bool = False,
    ) -> None:
        self.pair, self.protocol, self.scale, self.notes = pair, protocol, scale, dict[str, None]()
        ranged = "psnr" in names or "ssim" in names
        step = Tallying(pair, names, protocol, side, keep_maps, check_range=ranged and data_range is None)
        self.data_range = _data_range(pair, data_range if ranged else 1)
        ranges = [self.data_range[images] for images in step.groups]
        self.tallies: list[Tally] = gather(step, ranges, [pair.pred, pair.target], step.groups, progress)
        self.sums = _joined([tally.bands for tally in self.tallies])

    def by_pixel(self) -> Tensor:
        """`(N, H, W)` angles in radians, or else RMSEs."""
        groups = []
        for tally in self.tallies:
            first = tally.maps[0][1]
            groups.append(first.new_empty(len(first), *self.pair.target.shape[2:]))
            for region, values in tally.maps:
                region.of(groups[-1]).copy_(values)
        return torch.cat(groups)

    def by_band(self, name: str) -> Partial:
        """`(N, bands)` scores."""
        sums = self.sums
        if name in _WITHOUT_TERMS:
            undefined = (sums["terms"] == 0) | (self.data_range <= 0)
            return self._leave_out(sums[name] / sums["terms"], undefined, name, _WITHOUT_TERMS[name], sums[name])
        if name == "cc":
            return self._cc()
        rmse = (sums["error"] / sums["count"]).sqrt()
        if name == "psnr":
            return self._psnr(rmse)
        if name == "ergas":
            return self._ergas(rmse)
        return Partial(rmse, sums["count"] > 0)

    def by_image(self, name: str) -> Partial:
        """`(N,)` scores; SAM is in the protocol's unit."""
        if name in ("sam", "q2n"):
            sums = _joined([tally.images for tally in self.tallies])
            unit = 180 / math.pi if name == "sam" and not self.protocol.in_radians else 1
            scores = Partial(sums[name] / sums["pixels"] * unit, (sums["pixels"] > 0) | sums[name].isnan())
        elif name == "psnr":
            scores = self._counted_psnr().mean()
        elif name == "rmse":
            count = self.sums["count"].sum(1)
            scores = Partial((self.sums["error"].sum(1) / count).sqrt(), count > 0)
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

    def _decibels(self, rmse: Tensor) -> Tensor:
        return (20 * (self.data_range / rmse).log10()).masked_fill(rmse == 0, torch.inf)

    def _psnr(self, rmse: Tensor, constant: Tensor | None = None) -> Partial:
        """Without the `constant` bands, which by default are the dead ones, unless all are."""
        if constant is None:
            measured = self.sums["count"] > 0
            constant = measured & (rmse == 0) & (self.sums["low"] == self.sums["high"])
            constant &= (measured & ~constant).any(1, keepdim=True)
        rangeless = (self.data_range <= 0) & (rmse != 0)
        scores = self._leave_out(
            self._decibels(rmse), constant | rangeless, "psnr", "constant, or without a range", rmse
        )
        if (perfect := scores.defined & (rmse == 0)).any():
            self.notes[f"PSNR is infinite, since there is no error in {_listed('band', perfect.any(0))}"] = None
        return scores

    def _counted_psnr(self) -> Partial:
        """A constant band is easy to match, so it may lower the mean of the varying bands, but never raise it."""
        rmse, varies = (self.sums["error"] / self.sums["count"]).sqrt(), self.sums["low"] < self.sums["high"]
        psnr = self._decibels(rmse)
        usual, is_known = Partial(psnr, varies & (self.data_range > 0)).mean()
        return self._psnr(rmse, ~varies & is_known[:, None] & ~(psnr < usual[:, None]))

    def _ergas(self, rmse: Tensor) -> Partial:
        mean = self.sums["target_mean"]
        if self.pair.units is not None:  # the gain cancels, but the offset moves the mean
            gain, offset = mean.new_tensor(self.pair.units)
            mean = mean + offset / gain
        return self._leave_out(100 / self.scale * rmse / mean.abs(), mean == 0, "ergas", "a mean of zero", rmse)

    def _cc(self) -> Partial:
        sums = self.sums

        def is_constant(cube: str) -> Tensor:
            deviation = (sums[f"{cube}_scatter"] / sums["count"]).sqrt()
            return torch.le(deviation, 1e-14 * sums[f"{cube}_mean"].abs())  # no more than the mean's own rounding

        cc = (sums["joint_scatter"] / sums["pred_scatter"].sqrt() / sums["target_scatter"].sqrt()).clamp(-1, 1)
        cc = cc.masked_fill(is_constant("pred"), torch.nan if "cc" in self.protocol.counts_every_band else 0)
        return self._leave_out(
            cc.masked_fill(is_constant("target"), torch.nan),
            is_constant("target"),
            "cc",
            "constant in the target",
            sums["pred_scatter"],
        )

    def _leave_out(self, value: Tensor, undefined: Tensor, score: str, why: str, spoilt: Tensor) -> Partial:
        """Leave out the `undefined` bands, except those where `spoilt` shows a NaN prediction."""
        broken, measured = spoilt.isnan(), self.sums["count"] > 0
        left_out = undefined & ~broken & measured
        counts_all = score in self.protocol.counts_every_band
        if left_out.any():
            verb = "counts, as the protocol does," if counts_all else "leaves out"
            self.notes[f"{score.upper()} {verb} {_listed('band', left_out.any(0))} ({why})"] = None
        return Partial(value.masked_fill(broken, torch.nan), measured if counts_all else ~left_out & measured)


def _data_range(pair: Pair, data_range: DataRange) -> Tensor:
    """The range of each band, as `(N, bands)`."""
    target = pair.target
    ones = torch.ones(target.shape[:2], dtype=torch.float64, device=wide_device(target.device))
    if isinstance(data_range, str):
        step = Tallying(pair, [check_choice("data_range", data_range, ["band_max"])])
        tallies = gather(step, [ones[images] for images in step.groups], [target], step.groups)
        return _joined([tally.bands for tally in tallies])["high"]
    if data_range is None and not target.is_float:
        raise range_needed(f"target holds integers ({target.data.dtype})")
    if isinstance(data_range, Tensor) and data_range.numel() == 1:
        data_range = data_range.item()
    return ones if data_range is None else ones * check_positive("data_range", data_range)


def _joined(groups: list[Sums]) -> Sums:
    return {name: torch.cat([sums[name] for sums in groups]) for name in groups[0]}


def _listed(noun: str, chosen: Tensor) -> str:
    """Such as "band 0" or "bands 0, 7-12"."""
    return f"{noun}{'s' if chosen.sum() > 1 else ''} {as_runs(chosen.tolist())}"
