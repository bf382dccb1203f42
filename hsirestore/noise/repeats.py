"""What a value means that recurs far too often. A shifted cube has no special 0, so all of this is found in the data.

| What repeats                                       | It is           | So               |
|----------------------------------------------------|-----------------|------------------|
| One value in every band of a pixel                 | Fill            | It stays         |
| The same, in a thin line inside the image          | A dead detector | It is filled in  |
| A band's value over an area                        | Fill, or scene  | It stays         |
| A band's ceiling, among neighbours near it         | Saturation      | It stays         |
| A value among unrelated neighbours, or in lines    | Stuck           | It is filled in  |
| A floor, with continuous values above it           | Clipped noise   | Its bias goes    |
| A floor, with a ladder of a few counts above it    | Photons         | It is a measurement |
"""

import math
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hsirestore._core.algebra import any_along, count_along_bands, spectra_at
from hsirestore._core.gaps import in_squares, opened

_FLAT_BANDS = 4  # with fewer, one value in every band of a pixel may well be chance
_MOST_VALUES = 4  # of each meaning, in a band
_LEAST_COUNT = 8  # in the sample: one column of one patch
_SPIKE, _COMB = 5, 12  # a value recurs if it is this many times as common as any within so many in the histogram
_LEAST_SCATTERED = 0.002  # the share of a band from which a scattered value is stuck; rarer ones count as impulses
_PILE = 0.005  # of a band's range: how far below its maximum a saturated value may lie
_LADDER = 4  # the neighbours of a photon count of 0 are typically within this many counts
_CONTINUOUS = 0.05  # clipped noise has at least this share of its pile again within half a deviation above the floor
_CLUSTERED = 0.3  # of the way from chance to certainty: a value that has such neighbours so often is part of an area
_WIDEST_LINE = 3  # pixels; and as far around an area of fill, resampling may have mixed it in
_SHORTEST_LINE = 12  # pixels
_AREA = 8  # pixels: the side of the least square that counts as an area
_GLANCE = 8  # bands, which are enough to rule out most pixels as flat

Meaning = Literal["stays", "saturated", "stuck", "clipped"]


class Marks(NamedTuple):
    """What the values of some `(bands, n, h, w)` images say by themselves. A mask is `None` if it would be empty."""

    usable: Tensor  # (n, h, w): pixels with enough measured bands to be denoised
    lost: Tensor  # (n, h, w): pixels in which nearly every band is stuck
    unknown: Tensor | None  # values of usable pixels that are no measure of the scene
    stuck: Tensor | None  # those among them that an estimate replaces; the others stay

    def measured(self, like: Tensor) -> Tensor:
        return self.usable.expand_as(like) if self.unknown is None else self.usable & ~self.unknown


class Repeats(NamedTuple):
    """In standard units. The tables of values are `(values, bands)`, padded with NaN."""

    staying: Tensor
    stuck: Tensor
    floor: Tensor  # (bands,): where noise was clipped, or NaN
    ceiling: Tensor  # (bands,): from where the sensor saturates, or NaN
    photon: Tensor  # (bands,): the size of one count, or 0

    def marks(self, x: Tensor) -> Marks:
        staying, stuck = _matching(x, self.staying, self.ceiling), _matching(x, self.stuck)
        for band in (~self.staying.isnan()).any(0).nonzero()[:, 0].tolist() if staying is not None else []:
            cast(Tensor, staying)[band] |= _with_rim(x[band] == self.staying[:, band, None, None, None])
        has_gaps = bool(x.sum().isnan())
        if staying is None and stuck is None and not has_gaps:
            usable = torch.ones_like(x[0], dtype=torch.bool)
            return Marks(usable, ~usable, None, None)
        unknown = x.isnan()
        present = len(x) - count_along_bands(unknown)
        for mask in (staying, stuck):
            unknown = unknown if mask is None else unknown.logical_or_(mask)
        usable = 4 * (len(x) - count_along_bands(unknown)) > present  # more than a quarter of its bands are measured
        if staying is not None:  # and a pixel that is saturated in many is left as it is
            usable &= count_along_bands(staying) <= (present // 4).clamp(min=int(len(x) > 1))
        lost = torch.zeros_like(usable) if stuck is None else ~usable & (2 * count_along_bands(stuck) > present)
        return Marks(usable, lost, unknown.logical_and_(usable), None if stuck is None else stuck.logical_and_(usable))


def flat_pixels(x: Tensor) -> Tensor:
    """The pixels of `(bands, …)` that hold one value in all their bands. Bands without data have no say."""

    def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.nan_to_num(torch.inf).amin(0), x.nan_to_num(-torch.inf).amax(0)

    might_be = torch.ge(*extremes(x[:: math.ceil(len(x) / _GLANCE)]))
    spectra = spectra_at(x, might_be)
    is_flat = torch.eq(*extremes(spectra)) & (len(x) - count_along_bands(spectra.isnan()) >= _FLAT_BANDS)
    return might_be.index_put((might_be,), is_flat)


def without_flat_pixels(x: Tensor) -> Tensor:
    """`(bands, …)` with NaN for them. Without any, it is `x` itself."""
    flat = flat_pixels(x)
    return x.masked_fill(flat, torch.nan) if flat.any() else x


def wide_areas(flat: Tensor) -> Tensor:
    """The `flat` pixels, `(n, h, w)`, in areas that low photon counts would not leave empty by chance."""
    return opened(flat, min(_AREA, flat.shape[1]), min(_AREA, flat.shape[2]))


def dead_lines(flat: Tensor, absent: Tensor) -> Tensor:
    """The `flat` pixels, `(n, h, w)`, in thin rows and columns that do not lie along the border or `absent` data."""
    return in_long_runs(flat) & ~in_squares(flat | absent, _WIDEST_LINE + 1)


def in_long_runs(mask: Tensor) -> Tensor:
    """The set pixels of `(n, h, w)` that lie in a line along a row or a column."""
    down, across = (min(_SHORTEST_LINE, size) for size in mask.shape[1:])
    return opened(mask, down, 1) | opened(mask, 1, across)


def find_repeats(sample: Tensor, low: Tensor, high: Tensor, at_high: Tensor) -> Repeats:
    """From `(bands, patches, h, w)` and each band's extremes over the whole image, all in standard units."""
    bands = len(sample)
    staying, stuck = (sample.new_full((_MOST_VALUES, bands), torch.nan) for _ in range(2))
    floor, ceiling = (sample.new_full((bands,), torch.nan) for _ in range(2))
    histograms = [_Histogram(*np.unique(values[~np.isnan(values)], return_counts=True)) for values in sample.numpy()]
    photon = _photon_sizes(sample, histograms)
    for band in (photon == 0).nonzero()[:, 0].tolist():
        ceiling[band] = _saturation(histograms[band], float(high[band]), int(at_high[band]))
        for number, value in enumerate(_spikes(*histograms[band])):
            meaning = _meaning(sample[band], value, value == float(low[band]), value >= float(ceiling[band]))
            if meaning == "stays":
                staying[number, band] = value
            elif meaning == "clipped":
                floor[band] = value
            elif meaning == "stuck":
                stuck[number, band] = value
                ceiling[band] = ceiling[band].where(ceiling[band] > value, torch.nan)
    return Repeats(staying, stuck, floor, ceiling, photon)


class _Histogram(NamedTuple):
    levels: NDArray[Any]  # every value, rising
    counts: NDArray[Any]


def _photon_sizes(sample: Tensor, histograms: list[_Histogram]) -> Tensor:
    """Each band's step, if it holds low counts. If many bands do, so do the brighter ones that have even steps."""
    sizes = sample.new_tensor([_even_step(levels) for levels, _ in histograms])
    is_low = torch.zeros(len(sample), dtype=torch.bool)
    for band, (levels, counts) in enumerate(histograms):
        if sizes[band] and counts[0] >= _LEAST_COUNT:
            hit = sample[band] == float(levels[0])
            beside = _beside(sample[band], hit)
            # Counts are scattered, whereas a flat area meets other values only along its rim.
            is_scattered = 2 * len(beside) >= min(counts[0], counts[1:].sum())
            is_low[band] = bool(is_scattered and beside.median() - float(levels[0]) <= _LADDER * sizes[band])
    return sizes * (is_low | (4 * is_low.sum() > len(sample)))


def _even_step(levels: NDArray[Any]) -> float:
    """The step between a band's first few values, or 0 if they are no ladder."""
    gaps = np.diff(levels[:3])
    return float(gaps[0]) if len(gaps) and abs(gaps[-1] - gaps[0]) <= 0.01 * gaps[0] else 0.0


def _saturation(histogram: _Histogram, high: float, at_high: int) -> float:
    """From where values pile up under a band's maximum, or NaN. Calibration may have spread the pile a little."""
    levels, counts = histogram
    low = float(levels[len(levels) // 10]) if len(levels) else high  # above any fill value
    depth = _PILE * (high - low)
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


def _meaning(patches: Tensor, value: float, is_floor: bool, is_ceiling: bool) -> Meaning | None:
    hit = patches == value
    count = int(hit.sum())
    share = count / int((~patches.isnan()).sum())
    if hit.all(2).all(1).sum() * hit[0].numel() > count / 4:  # it fills whole patches
        return "stays"
    if is_floor:
        deviation = (patches.diff(dim=1).diff(dim=2).square().nanmean() / 4).sqrt()
        if (patches < value + deviation / 2).sum() - count > _CONTINUOUS * count:
            return "clipped"

    if is_ceiling and value - _beside(patches, hit).median() < (value - patches[~hit].nanmedian()) / 2:
        return "saturated"

    in_lines = _in_lines(hit)
    padded = F.pad(hit, (1, 1, 1, 1))
    clustered = (
        hit & ~in_lines & (padded[:, 2:, 1:-1] | padded[:, :-2, 1:-1]) & (padded[:, 1:-1, 2:] | padded[:, 1:-1, :-2])
    )
    by_chance = (1 - (1 - share) ** 2) ** 2
    if clustered.sum() / count > by_chance + _CLUSTERED * (1 - by_chance):
        return "stays"
    return "stuck" if share > _LEAST_SCATTERED or 2 * in_lines.sum() > count else None


def _in_lines(hit: Tensor) -> Tensor:
    """Hits in rows or columns that run through a whole patch, and leave at least two others free."""
    found = torch.zeros_like(hit)
    for along, across in ((1, 2), (2, 1)):
        whole = hit.all(along, keepdim=True)
        found |= whole & (whole.sum(across, keepdim=True) < hit.shape[across] - 1)
    return found


def _beside(patches: Tensor, hit: Tensor) -> Tensor:
    """The other values that touch a hit."""
    padded = F.pad(hit, (1, 1, 1, 1))
    touching = padded[:, 2:, 1:-1] | padded[:, :-2, 1:-1] | padded[:, 1:-1, 2:] | padded[:, 1:-1, :-2]
    return patches[touching & ~hit & ~patches.isnan()]


def _matching(x: Tensor, table: Tensor, ceiling: Tensor | None = None) -> Tensor | None:
    """Where `x` holds one of the table's values, or reaches the ceiling."""
    entries = (~table.isnan()).nonzero().tolist()
    saturating = [] if ceiling is None else (~ceiling.isnan()).nonzero()[:, 0].tolist()
    if not entries and not saturating:
        return None
    found = torch.zeros_like(x, dtype=torch.bool)
    for number, band in entries:
        found[band] |= x[band] == table[number, band]
    for band in saturating:
        found[band] |= x[band] >= cast(Tensor, ceiling)[band]
    return found if any_along(found.flatten(), 0) else None


def _with_rim(hits: Tensor) -> Tensor:
    """The wide areas among `(values, n, h, w)` hits, and their rims, where resampling has mixed them with the scene."""
    return F.max_pool2d(wide_areas(any_along(hits, 0)).float(), 2 * _WIDEST_LINE + 1, 1, _WIDEST_LINE) > 0
