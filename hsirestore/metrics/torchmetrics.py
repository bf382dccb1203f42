"""The scores as a `torchmetrics.Metric`, for Lightning and distributed evaluation."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from hsirestore._core.batches import as_cubes
from hsirestore._core.checks import needs_extra
from hsirestore._core.devices import is_readable, moved
from hsirestore.metrics._detached import detached
from hsirestore.metrics._range import DataRange, Range
from hsirestore.metrics._scoring import report
from hsirestore.metrics._tallying import Tallier
from hsirestore.metrics.errors import PSNR
from hsirestore.metrics.protocols import ProtocolName, scores_named
from hsirestore.metrics.record import ScoreWarning
from hsirestore.metrics.ssim import Window

with needs_extra("torchmetrics"):
    from torchmetrics import Metric
    from torchmetrics.wrappers import ClasswiseWrapper

# Whether a constant image counts is known only at the end, so their PSNRs wait in a histogram.
_LEAST_DECIBELS, _BINS_A_DECIBEL, _BINS = -40, 10, 2400


class _MeanScores(Metric):
    """The running sums behind both metrics."""

    is_differentiable = False
    full_state_update = False
    totals: Tensor  # (scores,)
    counts: Tensor
    constant: Tensor  # (2, bins): the sum of the constant images' PSNRs, and their count
    reach: Tensor  # (2,): how far the targets that are yet to be checked go below 0, and above it
    warned: Tensor  # (scores,): in how many of those updates something was left out, or infinite

    def __init__(
        self,
        *,
        scale: float | None = None,
        scores: str | Iterable[str] | None = None,
        data_range: Range = None,
        clamp: bool = False,
        pooled: bool = False,
        ssim_window: Window | None = None,
        protocol: ProtocolName | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.scores = scores_named(scores, scale, ssim_window, pooled, protocol)
        self.data_range, self.clamp, names = data_range, clamp, [score.name for score in self.scores]
        options = repr((names, scale, data_range, clamp, pooled, ssim_window, protocol))
        directions = {score.higher_is_better for score in self.scores}
        vars(self)["higher_is_better"] = directions.pop() if len(directions) == 1 else None  # `Metric` has no setter
        # A `MetricCollection` merges metrics whose states are equal after one update, and some releases look no
        # further than the first. So that one tells the options apart.
        self.add_state("fingerprint", torch.tensor(list(hashlib.sha256(options.encode()).digest())), "max")
        # Over many updates float32 would lose digits, but it is all that Apple's GPUs have.
        dtype = torch.float32 if torch.backends.mps.is_available() else torch.float64
        self.add_state("totals", torch.zeros(len(names), dtype=dtype), "sum")
        self.add_state("counts", torch.zeros(len(names), dtype=torch.int64), "sum")
        self.add_state("constant", torch.zeros(2, _BINS, dtype=dtype), "sum")
        self.add_state("reach", torch.zeros(2, dtype=dtype), "max")
        self.add_state("warned", torch.zeros(len(names), dtype=torch.int64), "sum")

    @torch.no_grad()
    def update(self, preds: Tensor, target: Tensor, mask: Tensor | None = None) -> None:
        """Count a cube or a batch. On a GPU this causes no synchronisation: `compute` makes its checks."""
        tallier = Tallier(as_cubes(preds, target, mask))
        tallies = tallier.tallies(self.scores, self.data_range, self.clamp)
        for number, (score, tally) in enumerate(zip(self.scores, tallies, strict=True)):
            images = score.of_images(tally)
            value, counted = images.value, images.counted()
            if isinstance(score, PSNR) and (easy := score.easy(tally)) is not None:
                easy = easy.all(1) & counted & ~value.isnan()
                self._set_aside(self._here(value), self._here(easy) > 0)
                counted = counted & ~easy
            self.totals[number] += self._here(value.where(counted, 0).sum())
            self.counts[number] += counted.sum().to(self.counts.device)
            if tally.notes and not is_readable(target):
                self.warned[number] += torch.cat([*tally.notes.values()]).any().to(self.warned.device)
        if tallier.unchecked:
            least, most = self._here(torch.stack(tallier.unchecked)).aminmax()
            self.reach = self.reach.maximum(torch.stack([-least, most]))
        if is_readable(target):
            report([tally.notes for tally in tallies], [], DataRange(), stacklevel=5)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Count a cube or a batch, and give its own scores, which have no gradient even in a compiled step."""
        marked = torch.compiler.disable(self._marked) if torch.compiler.is_compiling() else self._marked
        return marked(*args, **kwargs)

    def _marked(self, *args: Any, **kwargs: Any) -> Any:
        found, cubes = super().forward(*args, **kwargs), [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        if isinstance(found, Tensor):
            return detached(found, cubes, self.scores[0].name, self.scores[0].loss)
        return found | {x.name: detached(found[x.name], cubes, x.name, x.loss) for x in self.scores if x.name in found}

    def _means(self) -> dict[str, Tensor]:
        below, above, *warned = torch.cat([self.reach, self.warned]).tolist()
        is_assumed = self.data_range is None and (self.clamp or any(score.needs_range for score in self.scores))
        DataRange(is_assumed=is_assumed).check(-below, above)
        if names := ", ".join(score.name.upper() for score, count in zip(self.scores, warned, strict=True) if count):
            message = f"parts of some images were left out of {names}, or had no error; `evaluate` names them"
            warnings.warn(message, ScoreWarning, stacklevel=4)
        means = {}
        for score, total, count in zip(self.scores, self.totals, self.counts, strict=True):
            if score.name == "psnr":  # if no image varies, their mean is NaN, and no constant one lies above it
                flatters = self.constant[0] / self.constant[1] >= total / count
                total, count = torch.stack([total, count]) + self.constant.masked_fill(flatters, 0).sum(1)
            means[score.name] = (total / count).float()
        return means

    def _set_aside(self, decibels: Tensor, chosen: Tensor) -> None:
        decibels = decibels.where(chosen, 0)
        bins = ((decibels - _LEAST_DECIBELS) * _BINS_A_DECIBEL).clamp(0, _BINS - 1).long()
        self.constant = self.constant.index_add(1, bins, torch.stack([decibels, chosen.to(decibels.dtype)]))

    def _here(self, x: Tensor) -> Tensor:
        return moved(x, self.totals.device, self.totals.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> nn.Module:
        """The sums follow a module to its device, but not to its dtype, in which they would soon stop growing."""
        return super()._apply(lambda x: x.to(fn(torch.empty(0, device=x.device)).device), exclude_state)


class RestorationScore(_MeanScores):
    """One score, whose `compute` gives a tensor, so that Lightning's `log` takes the metric itself.

    It takes the score's name, and then the options of `RestorationScores`.

    >>> RestorationScore("sam")(torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.ones(2, 1, 1))
    tensor(45.)
    """

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(scores=[name], **options)

    def compute(self) -> Tensor:
        """The mean score so far."""
        return self._means()[self.scores[0].name]


@ClasswiseWrapper.register  # the one kind of metric whose dict a `MetricTracker` can rank
class RestorationScores(_MeanScores):
    """The mean of each score over all images seen, on all ranks, in constant memory.

    The options are those of `evaluate`; others go to `torchmetrics.Metric`. `compute` gives a dict that suits
    Lightning's `log_dict`, with `"ergas"` only if `scale` was given. `higher_is_better` is set if the scores agree.

    >>> metric = RestorationScores(scale=4)
    >>> target = torch.rand(2, 3, 16, 16)
    >>> metric.update(target + 0.1, target)
    >>> round(metric.compute()["psnr"].item(), 3)
    20.0
    """

    @property
    def metric(self) -> SimpleNamespace:
        """From where a `MetricTracker` learns how many values there are."""
        return SimpleNamespace(num_classes=len(self.scores))

    def compute(self) -> dict[str, Tensor]:
        """The mean scores so far."""
        return self._means()
