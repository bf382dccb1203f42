"""Filling no-data, so that a network can run beside it."""

import torch
import torch.nn.functional as F
from torch import Tensor


def fill_gaps(x: Tensor, reach: int = 6) -> Tensor:
    """Grow each `(…, H, W)` image `reach` pixels into its NaNs, so that they make no edge; the rest become 0."""
    for _ in range(reach):
        gap = x.isnan()
        if not gap.any():
            return x
        total, count = (F.avg_pool2d(F.pad(part, (1, 1, 1, 1)), 3, 1) for part in (x.nan_to_num(), (~gap).to(x.dtype)))
        x = torch.where(gap, total / count, x)
    return x.nan_to_num()


def fill_every_gap(x: Tensor) -> Tensor:
    """`(N, bands, H, W)` without NaN, and still like a cube, for a network that knows nothing of no-data.

    A gap is filled from its edges, and further in with its band's mean. An empty band repeats the nearest other one.
    """
    gap = x.isnan()
    if not gap.any():
        return x
    band = torch.arange(x.shape[1], device=x.device)
    distance = (band[:, None] - band).abs() + len(band) * gap.flatten(2).all(2)[:, None]
    x = torch.stack([image[nearest] for image, nearest in zip(x, distance.argmin(2), strict=True)])
    mean = x.nanmean((2, 3), keepdim=True).nan_to_num()
    return torch.where(x.isnan(), fill_gaps(x - mean) + mean, x)


def bridge_lines(x: Tensor, lost: Tensor, known: Tensor) -> Tensor:
    """`(…, h, w)` with each `lost` pixel interpolated across its line, from `known` pixels up to three away."""
    total, weight = torch.zeros_like(x), torch.zeros_like(known, dtype=x.dtype)
    for axis in (-1, -2):
        sides = [_nearest_known(x, known, axis, direction) for direction in (-1, 1)]
        (before, to_before), (after, to_after) = sides
        closeness = 1 / (to_before + to_after).square()  # 0 unless there is a known pixel on both sides
        total += torch.lerp(before, after, (to_before / (to_before + to_after)).nan_to_num()) * closeness
        weight += closeness
    bridged = fill_gaps(torch.where(known, x, total / weight))
    return torch.where(lost, bridged, x)


def _nearest_known(x: Tensor, known: Tensor, axis: int, direction: int) -> tuple[Tensor, Tensor]:
    """Its value and its distance, which is infinite if there is none."""
    value, distance = torch.zeros_like(x), torch.full_like(known, torch.inf, dtype=x.dtype)
    place = torch.arange(x.shape[axis], device=x.device)
    for step in (3, 2, 1):
        other = (place + direction * step).clamp(0, len(place) - 1)
        found = known.index_select(axis, other)
        value, distance = torch.where(found, x.index_select(axis, other), value), distance.masked_fill(found, step)
    return value, distance
