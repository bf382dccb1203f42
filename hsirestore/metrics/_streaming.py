"""Scoring arrays, scenes, files and lazy cubes, window by window. This loads only once one of those is scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Index, Mask
from hsirestore._core.checks import ArgumentError
from hsirestore._core.layout import Shape, without_channel_axis
from hsirestore._core.method import Pass, Window
from hsirestore._core.regions import ALL, Region, long_spans, spans
from hsirestore.cubes.guides import as_guide
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.pairs import as_pair, change_of_units
from hsirestore.cubes.scene import physical_units
from hsirestore.metrics._range import DataRange, Range
from hsirestore.metrics._score import Score, Sums
from hsirestore.metrics._tallying import Tallier, assembled
from hsirestore.metrics.qnr import Fusion
from hsirestore.runner import gather

_READ = 2**23  # values at once
_Parts: TypeAlias = list[tuple[Index, list[Sums]]]  # where each lies, and the sums of each score there


class Streaming(Tallier):
    """Gathers sums over a pair of sources. Its own `cubes` are empty stand-ins for the target."""

    def __init__(
        self, pred: Any, target: Any, mask: Mask, band_axis: int | None, data_range: Range, progress: bool
    ) -> None:
        pred, pred_axis = without_channel_axis("pred", pred, band_axis)
        target, target_axis = without_channel_axis("target", target, band_axis)
        mask, _ = without_channel_axis("mask", mask, None)
        self.pair = pair = as_pair(pred, target, target_axis if pred_axis == band_axis else pred_axis, mask)
        units = None if pair.units is None or isinstance(data_range, tuple | list) else torch.from_numpy(pair.units)
        is_plain = units is None or (not units[1].any() and (units[0] == units[0, 0]).all())
        dtype = torch.float32 if pair.target.is_float else torch.int32
        like = torch.empty(*pair.target.shape[:2], 0, dtype=dtype, device="cpu")
        super().__init__(Cubes(like, like))
        self.units, self.progress, self.is_ordinary = None if is_plain else units, progress, False

    def sums(self, scores: Sequence[Score], data_range: DataRange, size: tuple[int, ...] = ()) -> list[Sums]:
        """A bad band keeps its place, with a count of 0."""
        if data_range.clamps and self.units is not None and self.units[1].any():
            advice = "target states an offset, so to clamp, pass its two ends in stored units as "
            raise ArgumentError(advice, "data_range")
        pred, target, good_bands, _ = self.pair
        good = ALL if good_bands is None else good_bands.tolist()
        step = _Tallying(scores, data_range._replace(units=self.units), good)
        groups = spans(target.shape[0], max(_READ // math.prod(target.shape[1:]), 1))
        parts = [part for total in gather(step, groups, [pred, target], groups, self.progress) for part in total]
        return [assembled(score, [(x, sums[n]) for x, sums in parts], target.shape) for n, score in enumerate(scores)]


@dataclass
class _Tallying(Pass):
    label = "scoring"
    scores: Sequence[Score]
    data_range: DataRange
    good: list[int] | slice  # the bands to score

    def windows(self, shape: Shape) -> Sequence[Window]:
        """Each also reads what its last sliding window needs."""
        _, bands, height, width = shape
        side, overlap = max(score.side for score in self.scores), max(score.overlap for score in self.scores)
        stride = math.lcm(*(score.side - score.overlap for score in self.scores))
        pixels = max(_READ // bands, 1024)
        wide = math.ceil(width / math.ceil(width / max(pixels // 64, math.isqrt(pixels))))
        rows, columns = (
            long_spans(size, math.ceil(step / stride) * stride, side)
            for size, step in ((height, max(pixels // wide, 1)), (width, wide))
        )
        cores = (Region(*sides) for sides in product(rows, columns))
        return [Window(core.extended(overlap, height, width), core, core) for core in cores]

    @torch.no_grad()
    def measure(self, images: slice, window: Window, *values: Tensor) -> _Parts:
        index, tallier = (images, self.good, *window.owns), Tallier(Cubes(*(x[:, self.good] for x in values)))
        return [(index, tallier.sums(self.scores, self.data_range.part(index), window.owns.size))]

    def merge(self, earlier: _Parts, later: _Parts) -> _Parts:
        """Maps stay apart, each in its place."""
        if self.scores[0].keeps_map:
            return earlier + later
        [(index, first)], [(_, second)] = earlier, later
        return [(index, [score.merge(*both) for score, *both in zip(self.scores, first, second, strict=True)])]


def read_fusion(cubes: Sequence[Any], mask: Mask, band_axis: int | None, block: int) -> tuple[Fusion, bool]:
    """`pred`, `coarse` and any `guide`, whole and in the units of `pred`; and whether they are a batch."""
    if any(isinstance(cube, Tensor) for cube in cubes):
        kinds = ", ".join(type(cube).__name__ for cube in cubes)
        raise TypeError(f"the cubes must all be tensors or all be arrays, got {kinds}")
    pred, own_axis = without_channel_axis("pred", cubes[0], band_axis)
    fine = as_source(pred, "pred", own_axis, without_channel_axis("mask", mask, None)[0])
    coarse, own_axis = without_channel_axis("coarse", cubes[1], band_axis)
    small = as_source(coarse, "coarse", own_axis)
    units, guides = physical_units(fine.describe()), []
    if len(cubes) > 2:
        guide, own_axis = without_channel_axis("guide", cubes[2], band_axis)
        if fine.batched and getattr(guide, "ndim", None) == 3:
            guide, own_axis = guide[:, None], 1
        source, placement = as_guide(guide, small, own_axis, math.inf)
        usual = None if units is None else units.mean(1, keepdims=True).repeat(source.shape[1], 1)
        source = replace(source, rescale=change_of_units(source, fine, usual)[0])
        whole = Region(*(slice(0, size * placement.scale) for size in small.shape[2:]))
        guides.append(torch.stack([placement.laid_out(x, whole) for x in source.read(ALL, placement.in_guide(whole))]))
    if small.shape[1] != fine.shape[1]:  # which `Fusion` refuses
        coarse = small.read()
    else:
        marks = [source.bad_bands for source in (fine, small) if source.bad_bands is not None]
        bad = torch.from_numpy(np.any(marks, 0).reshape(-1, 1, 1))
        coarse = replace(small, rescale=change_of_units(small, fine, units)[0]).read().masked_fill(bad, torch.nan)
    return Fusion([replace(fine, mask=None).read(), coarse, *guides], fine.mask, None, block), fine.batched
