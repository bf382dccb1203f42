"""Scoring arrays, scenes, files and lazy cubes, window by window. This loads only once one of those is scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import ArgumentError
from hsirestore._core.layout import Shape, without_channel_axis
from hsirestore._core.method import Pass, Window
from hsirestore._core.regions import ALL, Region, long_spans, spans
from hsirestore.cubes.guides import as_guide
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.lazy import in_memory
from hsirestore.cubes.pairs import as_pair, change_of_units
from hsirestore.cubes.scene import physical_units
from hsirestore.metrics._fusion import Fusion, as_fusion
from hsirestore.metrics._measuring import measured
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Score, Tally
from hsirestore.metrics._scoring import range_for, report
from hsirestore.metrics._tallying import merged, side_by_side, tally_each
from hsirestore.metrics._types import Range
from hsirestore.runner import gather

_READ = 2**23  # values at once


def streamed(
    scores: Sequence[Score],
    pred: Any,
    target: Any,
    mask: Mask,
    band_axis: int | None,
    data_range: Range,
    clamp: bool,
    progress: bool,
) -> tuple[list[Tally], bool]:
    """The tally of each score, and whether the cubes are a batch."""
    (pred, pred_axis), (target, target_axis), (mask, _) = (
        without_channel_axis(name, cube, band_axis)
        for name, cube in (("pred", pred), ("target", target), ("mask", mask))
    )
    pair = as_pair(pred, target, target_axis if pred_axis == band_axis else pred_axis, mask)
    count, bands, height, width = pair.target.shape
    groups = spans(count, max(_READ // (bands * height * width), 1))
    good = None if pair.good_bands is None else pair.good_bands.tolist()
    units = None if pair.units is None or isinstance(data_range, tuple | list) else torch.from_numpy(pair.units)
    if clamp and units is not None and units[1].any():
        raise ArgumentError("target states an offset, so to clamp, pass its two ends in stored units as ", "data_range")
    if units is not None and not units[1].any() and (units[0] == units[0, 0]).all():
        units = None

    def gather_each(chosen: Sequence[Score], known: DataRange) -> list[Tally]:
        ranges = [known._replace(units=units).part(0, images) for images in groups]
        totals = gather(_Tallying(chosen, good, bands), ranges, [pair.pred, pair.target], groups, progress)
        return [side_by_side(parts, 0, groups, known) for parts in zip(*totals, strict=True)]

    like = torch.empty(count, bands, 0, dtype=torch.float32 if pair.target.is_float else torch.int32, device="cpu")
    known = range_for(scores, data_range, clamp, like, lambda first: gather_each([first], DataRange())[0])
    return gather_each(scores, known), pair.target.batched


class _Part(NamedTuple):
    tallies: list[Tally]  # one for each score
    maps: list[tuple[Region, Tensor]]  # for a score by pixel


@dataclass
class _Tallying(Pass):
    label = "scoring"
    scores: Sequence[Score]
    good: list[int] | None  # the bands to score, unless all are good
    bands: int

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
    def measure(self, data_range: DataRange, window: Window, *values: Tensor) -> _Part:
        if self.good is not None:
            values, data_range = tuple(x[:, self.good] for x in values), data_range.part(1, self.good)

        def cubes_for(score: Score) -> Cubes:
            own = window.owns.within(window.reads).extended(score.overlap, *window.reads.size)
            return Cubes(own.of(values[0]), own.of(values[1]))

        tallies = tally_each(self.scores, cubes_for, data_range, partial(measured, unchecked := list[Tensor]()))
        report([], unchecked, data_range, stacklevel=1)
        return _Part(tallies, [(window.owns, each.sums.pop("map")) for each in tallies if "map" in each.sums])

    def merge(self, earlier: _Part, later: _Part) -> _Part:
        both = zip(self.scores, earlier.tallies, later.tallies, strict=True)
        return _Part([merged(score, parts, DataRange()) for score, *parts in both], earlier.maps + later.maps)

    def conclude(self, known: DataRange, total: _Part) -> list[Tally]:
        """The map is put together, and bad bands get their places back, with a count of 0."""
        tallies = [
            Tally({name: self._all_bands(x) for name, x in sums.items()}, known, is_ordinary and not self.good, [])
            for sums, _, is_ordinary, _ in total.tallies
        ]
        if total.maps:
            (rows, columns), last = total.maps[-1]
            whole = tallies[0].sums["map"] = last.new_empty(len(last), rows.stop, columns.stop)
            for region, values in total.maps:
                region.of(whole).copy_(values)
        return tallies

    def _all_bands(self, sums: Tensor) -> Tensor:
        if self.good is None or sums.ndim != 2:
            return sums
        whole = sums.new_zeros(len(sums), self.bands)
        whole[:, self.good] = sums
        return whole


def read_fusion(cubes: Sequence[Any], mask: Mask, band_axis: int | None) -> tuple[Fusion, bool]:
    """`pred`, `coarse` and any `guide`, whole and in the units of `pred`; and whether they are a batch."""
    if any(isinstance(cube, Tensor) for cube in cubes):
        kinds = ", ".join(type(cube).__name__ for cube in cubes)
        raise TypeError(f"the cubes must all be tensors or all be arrays, got {kinds}")
    pred, own_axis = without_channel_axis("pred", cubes[0], band_axis)
    fine = as_source(pred, "pred", own_axis, without_channel_axis("mask", mask, None)[0])
    coarse, own_axis = without_channel_axis("coarse", cubes[1], band_axis)
    small = as_source(coarse, "coarse", own_axis)
    units, guide = physical_units(fine.describe()), None
    if len(cubes) > 2:
        guide, own_axis = without_channel_axis("guide", cubes[2], band_axis)
        if fine.batched and getattr(guide, "ndim", None) == 3:
            guide, own_axis = guide[:, None], 1
        source, placement = as_guide(guide, small, own_axis, math.inf)
        usual = None if units is None else units.mean(1, keepdims=True).repeat(source.shape[1], 1)
        source = replace(source, rescale=change_of_units(source, fine, usual)[0])
        whole = Region(*(slice(0, size * placement.scale) for size in small.shape[2:]))
        guide = torch.stack([placement.laid_out(x, whole) for x in source.read(ALL, placement.in_guide(whole))])
    if small.shape[1] == fine.shape[1]:  # or else `as_fusion` refuses them
        small = replace(small, rescale=change_of_units(small, fine, units)[0])

    fusion = as_fusion(replace(fine, mask=None).read(), small.read(), guide, fine.mask, None)
    marks = [in_memory(source.bad_bands) for source in (fine, small) if source.bad_bands is not None]
    bad = torch.tensor(np.any(marks, 0), device="cpu").view(-1, 1, 1)
    return replace(fusion, coarse=fusion.coarse.masked_fill(bad, torch.nan)), fine.batched
