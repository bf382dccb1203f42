"""Sums over each band, from which PSNR, RMSE, ERGAS and CC follow."""

from collections.abc import Collection
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from hsirestore.metrics._blocks import Block, carefully, is_moderate, widen

Need = Literal["error", "extremes", "mean", "moments"]
Sums = dict[str, Tensor]


class BandSums:
    """Running statistics in float64, each `(N, bands)`. Only what `needs` names is computed."""

    def __init__(self, needs: Collection[Need], images: int, bands: int, device: torch.device) -> None:
        self.needs = needs
        zeros = torch.zeros(7, images, bands, dtype=torch.float64, device=device)
        self.count, self.error, self.pred_mean, self.target_mean = zeros[:4]
        self.pred_scatter, self.target_scatter, self.joint_scatter = zeros[4:]  # sums of centred squares and products
        self.low, self.high = torch.full_like(self.count, torch.inf), torch.full_like(self.count, -torch.inf)

    def add(self, images: slice, block: Block) -> None:
        parts = [carefully(partial(_measure, self.needs), part) for _, part in block.split(1)]
        new = {name: torch.cat([widen(part[name]) for part in parts], 1) for name in parts[0]}
        before = self.count[images].clone()
        self.count[images] += new["count"]
        share = new["count"] / self.count[images].clamp(min=1)

        if "error" in new:
            self.error[images] += new["error"]
        if "low" in new:
            self.low[images] = self.low[images].minimum(new["low"])
            self.high[images] = self.high[images].maximum(new["high"])
        if "target_mean" in new:
            target_step = new["target_mean"] - self.target_mean[images]
            self.target_mean[images] += target_step * share
        if "pred_mean" in new:  # Chan's rule for merging centred sums
            pred_step = new["pred_mean"] - self.pred_mean[images]
            self.pred_mean[images] += pred_step * share
            self.pred_scatter[images] += new["pred_scatter"] + pred_step * pred_step * before * share
            self.target_scatter[images] += new["target_scatter"] + target_step * target_step * before * share
            self.joint_scatter[images] += new["joint_scatter"] + pred_step * target_step * before * share


def _measure(needs: Collection[Need], block: Block) -> tuple[Sums, Tensor]:
    pred, target, valid = block
    pixels = target.shape[2] * target.shape[3]
    count = target.new_full(target.shape[:2], pixels) if valid is None else valid.sum((2, 3))
    sums, trusted = {"count": count}, []

    if "error" in needs:
        sums["error"] = _squares(pred - target)
        trusted.append(is_moderate(sums["error"]))
    if "extremes" in needs:
        sums["low"] = (target if valid is None else target.where(valid, torch.inf)).amin((2, 3))
        sums["high"] = (target if valid is None else target.where(valid, -torch.inf)).amax((2, 3))
        trusted.append((sums["high"] - sums["low"]).isfinite())
    if "mean" in needs or "moments" in needs:
        sums["target_mean"] = target.sum((2, 3)) / count.clamp(min=1)
    if "mean" in needs:  # values of both signs can cancel, and leave only rounding
        trusted.append(sums["target_mean"].abs() > 0.05 * target[:, :, ::16].abs().mean((2, 3)))
        trusted.append(sums["target_mean"].isfinite())
    if "moments" in needs:
        sums["pred_mean"] = pred.sum((2, 3)) / count.clamp(min=1)
        centred = []
        for name, x in (("pred", pred), ("target", target)):
            mean = sums[f"{name}_mean"]
            centred.append(x - mean[..., None, None] if valid is None else (x - mean[..., None, None]).mul_(valid))
            scatter = sums[f"{name}_scatter"] = _squares(centred[-1])
            trusted.append(is_moderate(scatter) & (scatter > 1e-5 * count * mean * mean))
        sums["joint_scatter"] = centred[0].mul_(centred[1]).sum((2, 3))
    return sums, (torch.stack(trusted).all(0) | (count == 0)).all()


def _squares(x: Tensor) -> Tensor:
    """The sum of squares of each band. The norm takes one pass, and is accurate along a single row."""
    rows: Tensor = torch.linalg.vector_norm(x, dim=3)
    return rows.square_().sum(2)
