"""The six scores as a `torchmetrics.Metric`, for Lightning and distributed evaluation."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hsirestore._core.checks import needs_extra
from hsirestore._core.devices import moved
from hsirestore.cubes.pairs import as_pair
from hsirestore.metrics._protocols import protocol_named
from hsirestore.metrics._scoring import NAMES, DataRange
from hsirestore.metrics.functions import ProtocolName, Window, gather_all

with needs_extra("torchmetrics"):
    from torchmetrics import Metric


class RestorationScores(Metric):
    """The mean of each score over all images seen, on all ranks, in constant memory.

    The options are those of `evaluate`; others go to `torchmetrics.Metric`. `compute` gives a dict that suits
    Lightning's `log_dict`, with `"ergas"` only if `scale` was given.

    >>> metric = RestorationScores(scale=4)
    >>> target = torch.rand(2, 3, 16, 16)
    >>> metric.update(target + 0.1, target)
    >>> round(metric.compute()["psnr"].item(), 3)
    20.0
    """

    is_differentiable = False
    full_state_update = False
    totals: Tensor
    counts: Tensor

    def __init__(
        self,
        *,
        scale: float | None = None,
        data_range: DataRange = None,
        ssim_window: Window | None = None,
        protocol: ProtocolName | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.options = (scale, data_range, protocol_named(protocol, ssim_window))
        # A `MetricCollection` merges metrics whose states are equal after one update, and some releases look no
        # further than the first. So that one tells the options apart.
        digest = hashlib.sha256(repr((scale, data_range, ssim_window, protocol)).encode()).digest()
        self.add_state("fingerprint", torch.tensor(list(digest)), dist_reduce_fx="max")
        # Over many updates float32 would lose digits, but it is all that Apple's GPUs have.
        dtype = torch.float32 if torch.backends.mps.is_available() else torch.float64
        self.add_state("totals", torch.zeros(len(NAMES), dtype=dtype), dist_reduce_fx="sum")
        self.add_state("counts", torch.zeros(len(NAMES), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Tensor, target: Tensor, mask: Tensor | None = None) -> None:
        """Count a cube or a batch."""
        scoring, names = gather_all(as_pair(preds, target, mask=mask), *self.options)
        for name in names:
            value, defined = scoring.by_image(name)
            self.totals[NAMES.index(name)] += moved(
                value.where(defined, 0).sum(), self.totals.device, self.totals.dtype
            )
            self.counts[NAMES.index(name)] += defined.sum().to(self.counts)
        scoring.warn(stacklevel=3)

    def compute(self) -> dict[str, Tensor]:
        """The mean scores so far."""
        means = dict(zip(NAMES, (self.totals / self.counts).float(), strict=True))
        scale, _, protocol = self.options
        return {name: mean for name, mean in means.items() if name != "ergas" or scale or protocol.scale}

    def _apply(self, fn: Callable[[Tensor], Tensor], exclude_state: Sequence[str] = "") -> nn.Module:
        """The sums follow a module to its device, but not to its dtype, in which they would soon stop growing."""
        return super()._apply(lambda x: x.to(fn(torch.empty(0, device=x.device)).device), exclude_state)
