"""What a value means that recurs far too often. A shifted cube has no special 0, so all of this is found in the data.

It may be fill, saturation, a dead or stuck detector, a floor that clipped the noise, or a count of photons. The
manual's page on `denoise` has a table of how each is told, and of what becomes of it.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hsirestore._core.algebra import any_along, count_along_bands, extremes, per_band, steps
from hsirestore._core.gaps import dilated, flat_pixels, in_squares, opened, without_flat_pixels

_MOST_VALUES = 4  # of each meaning, in a band
_LEAST_COUNT = 8  # in the sample: one column of one patch
_SPIKE, _COMB = 5, 12  # a value recurs if it is this many times as common as any within so many in the histogram
_LEAST_SCATTERED = 0.002  # the share of a band from which a scattered value is stuck; rarer ones count as impulses
_CLUSTERED = 0.3  # of the way from chance to certainty: a value that has such neighbours so often is part of an area
_WIDEST_LINE = 3  # pixels; and as far around an area of fill, resampling may have mixed it in
_CLIFF = 2  # times the scene's usual step, from which the step onto a value is no part of it


class Marked(NamedTuple):
    """Some images, and what their values say by themselves. A mask of values is `None` if it would be empty."""

    values: Tensor  # (bands, n, h, w), in standard units
    usable: Tensor  # (n, h, w): pixels with enough measured bands to be denoised
    lost: Tensor  # (n, h, w): pixels that only their neighbours can fill, since they are dead in nearly every band
    unknown: Tensor | None = None  # values of usable pixels that are no measure of the scene
    stuck: Tensor | None = None  # those among them that an estimate replaces; the others stay
    impulses: tuple[Tensor, ...] = ()  # the band and the flat pixel index of each, once they have been repaired

    def measured(self) -> Tensor:
        return self.usable.expand_as(self.values) if self.unknown is None else self.usable & ~self.unknown


class Repeats(NamedTuple):
    """In standard units. The tables of values are `(values, bands)`, padded with NaN."""

    staying: Tensor
    stuck: Tensor
    floor: Tensor  # (bands,): where noise was clipped, or NaN
    ceiling: Tensor  # (bands,): from where the sensor saturates, or NaN
    photon: Tensor  # (bands,): the size of one count, or 0

    def marked(self, x: Tensor) -> Marked:
        staying, stuck = _matching(x, self.staying, self.ceiling), _matching(x, self.stuck)
        if staying is None and stuck is None and not x.sum().isnan():
            usable = torch.ones_like(x[0], dtype=torch.bool)
            return Marked(x, usable, ~usable)
        unknown = x.isnan()
        present = len(x) - count_along_bands(unknown)
        if staying is not None:
            for band in (~self.staying.isnan()).any(0).nonzero()[:, 0].tolist():
                hits = any_along(x[band] == self.staying[:, band, None, None, None], 0)
                staying[band] |= dilated(wide_areas(hits), _WIDEST_LINE)
        for mask in (staying, stuck):
            unknown = unknown if mask is None else unknown.logical_or_(mask)
        usable = 4 * (len(x) - count_along_bands(unknown)) > present  # more than a quarter of its bands are measured
        if staying is not None:  # and a pixel that is saturated in many is left as it is
            usable &= count_along_bands(staying) <= (present // 4).clamp(min=int(len(x) > 1))
        lost = torch.zeros_like(usable) if stuck is None else ~usable & (2 * count_along_bands(stuck) > present)
        return Marked(x, usable, lost, unknown.logical_and_(usable), None if stuck is None else stuck & usable)


def _matching(x: Tensor, table: Tensor, ceiling: Tensor | None = None) -> Tensor | None:
    """Where `x` holds one of the table's values, or reaches the ceiling."""
    tests = [(band, torch.eq, table[number, band]) for number, band in (~table.isnan()).nonzero().tolist()]
    if ceiling is not None:
        tests += [(band, torch.ge, ceiling[band]) for band in (~ceiling.isnan()).nonzero()[:, 0].tolist()]
    if not tests:
        return None
    found = torch.zeros_like(x, dtype=torch.bool)
    for band, test, value in tests:
        found[band] |= test(x[band], value)
    return found if any_along(found.flatten(), 0) else None


def wide_areas(flat: Tensor) -> Tensor:
    """The `flat` pixels, `(n, h, w)`, in areas that low photon counts would not leave empty by chance."""
    return opened(flat, min(8, flat.shape[1]), min(8, flat.shape[2]))


def dead_lines(flat: Tensor, absent: Tensor) -> Tensor:
    """The `flat` pixels, `(n, h, w)`, in thin rows and columns that do not lie along the border or `absent` data."""
    return in_long_runs(flat) & ~in_squares(flat | absent, _WIDEST_LINE + 1)


def in_long_runs(mask: Tensor) -> Tensor:
    """The set pixels of `(…, h, w)` that lie in a line of a dozen along a row or a column."""
    return opened(mask, min(12, mask.shape[-2]), 1) | opened(mask, 1, min(12, mask.shape[-1]))


def find_repeats(sample: Tensor, low: Tensor, high: Tensor, at_high: Tensor) -> Repeats:
    """From `(bands, patches, h, w)` and each band's extremes over the whole image, all in standard units."""
    staying, stuck = sample.new_full((2, _MOST_VALUES, len(sample)), torch.nan)
    floor, ceiling = sample.new_full((2, len(sample)), torch.nan)
    histograms = [np.unique(values[~np.isnan(values)], return_counts=True) for values in sample.numpy()]
    sizes, is_low = sample.new_tensor([_ladder(x, *counts) for x, counts in zip(sample, histograms, strict=True)]).T
    photon = sizes * ((is_low > 0) | (is_low.mean() > 1 / 4))  # if many bands hold low counts, so do the brighter ones
    for band in (photon == 0).nonzero()[:, 0].tolist():
        levels, counts = histograms[band]
        ceiling[band] = _saturation(levels, counts, float(high[band]), int(at_high[band]))
        for number, value in enumerate(_spikes(levels, counts)):
            meaning = _meaning(sample[band], value, value == float(low[band]), value >= float(ceiling[band]))
            if meaning == "stays":
                staying[number, band] = value
            elif meaning == "clipped":
                floor[band] = value
            elif meaning == "stuck":
                stuck[number, band] = value
                ceiling[band] = ceiling[band].where(ceiling[band] > value, torch.nan)
    return Repeats(staying, stuck, floor, ceiling, photon)


def _ladder(patches: Tensor, levels: NDArray[Any], counts: NDArray[Any]) -> tuple[float, bool]:
    """The step between a band's first few values, or 0 if it is not even; and whether they are low photon counts."""
    gaps = np.diff(levels[:3])
    step = float(gaps[0]) if len(gaps) and abs(gaps[-1] - gaps[0]) <= 0.01 * gaps[0] else 0.0
    if not step or counts[0] < _LEAST_COUNT:
        return step, False
    # Counts are scattered, and a 0 lies among small ones, whereas a flat area meets other values only along its rim.
    beside = _beside(patches, patches == float(levels[0])) - float(levels[0])
    return step, bool(2 * len(beside) >= min(counts[0], counts[1:].sum()) and beside.median() <= 4 * step)


def _saturation(levels: NDArray[Any], counts: NDArray[Any], high: float, at_high: int) -> float:
    """From where values pile up under a band's maximum, or NaN. Calibration may have spread the pile a little."""
    low = float(levels[len(levels) // 10]) if len(levels) else high  # above any fill value
    depth = 0.005 * (high - low)
    second, first, top = np.searchsorted(levels, [high - 2 * depth, high - depth, high])
    pile, under_it, next_down = counts[first:].sum(), counts[second:first].sum(), counts[:top][-1:].sum()
    if pile >= _LEAST_COUNT and pile > max(_SPIKE * under_it, next_down):
        return high - depth
    return high if at_high >= max(_LEAST_COUNT, 2 * next_down) else math.nan


def _spikes(levels: NDArray[Any], counts: NDArray[Any]) -> list[float]:
    """The commonest of the values that occur far more often than any near them. Rescaled integers make a comb."""
    if not len(counts) or counts.max() < _LEAST_COUNT:
        return []
    around = scipy.ndimage.maximum_filter(counts, footprint=np.arange(-_COMB, _COMB + 1) != 0, mode="constant")
    often = (counts > _SPIKE * around) & (counts >= _LEAST_COUNT)
    return [float(value) for value in levels[often][np.argsort(-counts[often], kind="stable")][:_MOST_VALUES]]


def _meaning(x: Tensor, value: float, is_floor: bool, is_ceiling: bool) -> Literal["stays", "stuck", "clipped"] | None:
    """Of a value that recurs in one band's `(patches, h, w)`. Saturation has none, since the ceiling covers it."""
    hit = x == value
    count = int(hit.sum())
    share = count / int((~x.isnan()).sum())
    if hit.all(2).all(1).sum() * hit[0].numel() > count / 4:  # it fills whole patches
        return "stays"
    if is_floor:  # clipped noise goes on within half a deviation above its pile
        deviation = (x.diff(dim=1).diff(dim=2).square().nanmean() / 4).sqrt()
        if (x < value + deviation / 2).sum() - count > 0.05 * count:
            return "clipped"
    if is_ceiling and value - _beside(x, hit).median() < (value - x[~hit].nanmedian()) / 2:
        return None

    in_lines = torch.zeros_like(hit)  # that run through a whole patch, and leave at least two others free
    for along, across in ((1, 2), (2, 1)):
        whole = hit.all(along, keepdim=True)
        in_lines |= whole & (whole.sum(across, keepdim=True) < hit.shape[across] - 1)
    clustered, by_chance = hit & ~in_lines & torch.logical_and(*_touching(hit)), (1 - (1 - share) ** 2) ** 2
    if clustered.sum() / count > by_chance + _CLUSTERED * (1 - by_chance):
        return "stays"
    return "stuck" if share > _LEAST_SCATTERED or 2 * in_lines.sum() > count else None


def _touching(hit: Tensor) -> tuple[Tensor, Tensor]:
    """The pixels that have a hit above or below them, and those that have one to the left or right."""
    padded = F.pad(hit, (1, 1, 1, 1))
    return padded[:, 2:, 1:-1] | padded[:, :-2, 1:-1], padded[:, 1:-1, 2:] | padded[:, 1:-1, :-2]


def _beside(patches: Tensor, hit: Tensor) -> Tensor:
    """The other values that touch a hit."""
    return patches[torch.logical_or(*_touching(hit)) & ~hit & ~patches.isnan()]


class Fill(NamedTuple):
    """Fill that is not marked as no-data, in the cube's units, for methods that look at a pixel's neighbours.

    Hiding it from those would cost a real flat area its edge, so it must not only recur, but also stand apart.
    """

    is_flat: bool  # whether a pixel with one value in every band is fill
    values: Tensor  # (values, bands): any others, padded with NaN

    def taken_from(self, x: Tensor) -> Tensor:
        """`(bands, …)` with NaN for the fill. Without any, it is `x` itself."""
        x = without_flat_pixels(x) if self.is_flat else x
        for values in self.values.to(x.device):
            x = x.masked_fill(x == per_band(values, x), torch.nan)
        return x


def find_fill(patches: Tensor, low: Tensor) -> Fill:
    """From a `(bands, patches, h, w)` sample, and each band's least value in the whole image."""
    flat = flat_pixels(patches)
    is_flat = not flat.any() or bool(_steepness(patches, flat.expand_as(patches)).nanmean() > _CLIFF)
    patches = patches.masked_fill(flat, torch.nan) if is_flat and flat.any() else patches
    repeats = find_repeats(patches, *extremes(patches), torch.zeros(len(patches)))
    is_chart = (~repeats.staying.isnan()).sum(0) > 2  # a band with more areas of one value than fill makes
    table = torch.cat([repeats.staying, repeats.stuck]).masked_fill(is_chart, torch.nan)
    for values in table:
        if (bands := ~values.isnan()).any():
            steepness = _steepness(patches[bands], patches[bands] == per_band(values[bands], patches))
            values[bands] = values[bands].where(steepness > _CLIFF, torch.nan)
    # Too little fill to recur in the sample still shows as a least value far below all the others.
    least, most = extremes(patches.masked_fill(patches == per_band(low, patches), torch.nan))
    table = torch.cat([table, low.where((least - low > most - least) & (most > least), torch.nan)[None]])
    return Fill(is_flat, table[~table.isnan().all(1)])


def _steepness(patches: Tensor, hit: Tensor) -> Tensor:
    """For each band, the mean step onto the hits over that between other neighbours; in a chart, over its range."""
    patches = patches.double()
    rest, value = patches.masked_fill(hit, torch.nan), patches.where(hit, torch.nan).nanmean((1, 2, 3), keepdim=True)
    onto = steps(patches).abs().where(steps(hit.float()) != 0, torch.nan).nanmean(1)
    onto = onto.where(~onto.isnan(), (rest - value).abs().nanmean((1, 2, 3)))  # if the edge lies between the patches
    others, (least, most) = steps(rest).abs(), extremes(rest)
    is_textured = 4 * (others > 0).sum(1) > (others >= 0).sum(1)  # over a quarter of the neighbours differ
    usual = others.where(others > 0, torch.nan).nanmean(1).where(is_textured, most - least)
    return onto / usual.where(usual > 0, torch.nan)
