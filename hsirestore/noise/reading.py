"""Which values of a cube are independent measurements of a scene: reading those without defects, and writing back."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, principal_axes, second_moments, spectra_at
from hsirestore._core.devices import on_device
from hsirestore._core.gaps import flat_pixels, without_flat_pixels
from hsirestore._core.layout import Shape
from hsirestore._core.regions import Region
from hsirestore.noise.lines import Places
from hsirestore.noise.low_rank import ENOUGH_PIXELS, LEAST_NOISE, LOUD, MANY_BANDS, REACH, band_runs
from hsirestore.noise.prediction import Impulses
from hsirestore.noise.repeats import Marked, Repeats, dead_lines, find_repeats, wide_areas
from hsirestore.noise.stripes import Stripes
from hsirestore.noise.survey import PATCH, Survey, Units, fit_units

_LEAST_COPIES = 0.05  # the share of the rows or columns that must be copies
_LEAST_PART = 0.1  # the share of the sample that a part must have, and of the bands in which parts must differ
_INHERITED = 10  # times its own, the noise that a derived band has from its sources
_TRACE = 3.7  # the z-score from which a band has scene; it is low, since the doubt must go to a faint scene


class Grid(NamedTuple):
    """For each row and each column of the image, its number among those that do not just repeat the one before.

    The noise of copies would pass for scene, so `denoise` works without them, and repeats its result in the same way.
    """

    rows: Tensor
    columns: Tensor

    @property
    def size(self) -> tuple[int, int]:
        return int(self.rows[-1]) + 1, int(self.columns[-1]) + 1

    def under(self, region: Region) -> Region:
        """The distinct pixels that a region shows."""
        numbers = (lines[side] for lines, side in zip(self, region, strict=True))
        return Region(*(slice(int(lines[0]), int(lines[-1]) + 1) for lines in numbers))

    def distinct(self, x: Tensor, region: Region) -> Tensor:
        """The region's `(…, h, w)` values without the copies."""
        for axis, lines, side in zip((-2, -1), self, region, strict=True):
            firsts = torch.searchsorted(lines[side], lines[side].unique())
            x = x if len(firsts) == x.shape[axis] else x.index_select(axis, firsts.to(x.device))
        return x

    def repeated(self, x: Tensor, region: Region) -> Tensor:
        """The inverse of `distinct`."""
        for axis, lines, side in zip((-2, -1), self, region, strict=True):
            numbers = lines[side] - lines[side][0]
            x = x if len(numbers) == x.shape[axis] else x.index_select(axis, numbers.to(x.device))
        return x


def line_hashes(x: Tensor, region: Region, shape: Shape) -> Tensor:
    """What a region's `(bands, h, w)` values add to a hash of each row of the image, and then of each column."""
    bits = x.view(getattr(torch, f"int{8 * x.itemsize}"))
    pixels = torch.zeros_like(bits[0])
    for band in bits:
        torch.add(band, pixels, alpha=31, out=pixels)
    pixels = pixels.cpu().long()
    pixels ^= pixels >> 23  # the bits of small whole numbers end in zeros
    rows, columns = (torch.arange(side.start, side.stop) for side in region)
    hashes = torch.zeros(shape[2] + shape[3], dtype=torch.int64)
    hashes[rows], hashes[shape[2] + columns] = (pixels * (columns + 1)).sum(1), (pixels.T * (rows + 1)).sum(1)
    return hashes


def numbered(hashes: Tensor) -> Tensor:
    """One side of a `Grid`, from the hashes of its lines. A run of more than 8 equal ones is fill."""
    _, run, lengths = hashes.unique_consecutive(return_inverse=True, return_counts=True)
    is_copy = (run.diff(prepend=run[:1] - 1) == 0) & (lengths[run] <= 8)
    return torch.cumsum(~is_copy | (is_copy.float().mean() < _LEAST_COPIES), 0) - 1


class Reading(NamedTuple):
    """How to read one part of a mosaic: the pixels that have data in the same bands. Most images are one part."""

    parts: Tensor  # (parts, all bands): the bands of each
    number: int  # of this one
    is_derived: Tensor  # (all bands,): true for a weighted sum of others, such as a copy or an interpolated band
    weights: Tensor  # (derived bands, all bands), in the cube's units
    units: Units
    repeats: Repeats
    ends: Tensor  # (2, all bands): the least and the greatest value, in the cube's units
    stripes: tuple[Stripes, ...] = ()
    impulses: Impulses | None = None  # without them, no value is estimated

    def read(self, x: Tensor, places: Places, device: torch.device) -> Marked:
        """The live bands of `(all bands, n, h, w)` on `device`, without the defects that are known so far."""
        x = _in_part(x, self.parts, self.number)
        values, flat = self.units.standardise(x).to(device).contiguous(), flat_pixels(x).to(device)
        if has_flat := bool(flat.any()):
            counts_photons = 2 * (self.repeats.photon > 0).sum() > len(values)  # so a pixel may have none at all
            flat = wide_areas(flat) if counts_photons else flat
            values.masked_fill_(flat, torch.nan)
        marked = on_device(self.repeats, device).marked(values)
        for family in self.stripes:
            family.take_from(values, places)
        if self.impulses is None:
            return marked
        if has_flat:
            marked.lost.logical_or_(dead_lines(flat, absent=~(marked.usable | marked.lost | flat)))
        impulses, _ = on_device(self.impulses, device).repair(values, marked.unknown, marked.usable)
        return marked._replace(impulses=impulses)

    def with_stripes(self, values: Tensor, places: Places) -> Tensor:
        for family in reversed(self.stripes):
            values = family.added_to(values, places)
        return values

    def written(self, scene: Tensor, stays: Tensor, x: Tensor) -> Tensor:
        """The way back: `x` with the `scene` in its live bands, except where its own values are to stay.

        No estimate leaves the range that was measured in its band. Derived bands follow their sources.
        """
        units, (low, high) = self.units, self.ends[..., None, None, None].to(x.device)
        is_live = units.live.to(x.device)
        result = units.to_cube(scene, x.device).clamp_(low[is_live], high[is_live])
        own = x if units.live.all() else x[is_live]
        if stays.any() or own.sum().isnan():
            result = own.where(stays.to(x.device) | own.isnan(), result)
        if units.live.all():
            return result
        whole, is_derived = x.index_put((is_live,), result), self.is_derived.to(x.device)
        change = mix(self.weights[:, units.live], (result - own).nan_to_num())
        followed = (x[is_derived] + change).clamp(low[is_derived], high[is_derived])
        return whole.index_put_((is_derived,), followed.where(change != 0, x[is_derived]))


def fit_readings(survey: Survey, wanted: Tensor) -> Iterator[Reading]:
    """Of the `wanted` bands, those are live in a part that vary, are not derived from others, and show a scene."""
    for number, has_data in enumerate(parts := _find_parts(survey.patches)):
        patches = without_flat_pixels(_in_part(survey.patches, parts, number))
        live = wanted & (survey.high > survey.low) & has_data & ~patches.isnan().flatten(1).all(1)
        is_derived, weights = _find_derived(patches, live)
        units = fit_units(survey._replace(patches=patches), live & ~is_derived)
        if not units.live.any():
            continue
        standard, low, high = (units.standardise(values) for values in (patches, survey.low, survey.high))
        is_top = survey.high == survey.high.where(live, -torch.inf).max()  # bands may share the sensor's ceiling
        at_high = survey.at_high.where(~is_top, survey.at_high[is_top & live].sum())
        repeats = find_repeats(standard, low, high, at_high[units.live])
        if (kept := ~_without_scene(standard, repeats.marked(standard).measured(), units.spread)).any():
            units = Units(units.live.masked_scatter(units.live, kept), units.centre[kept], units.spread[kept])
            repeats = Repeats(*(table[..., kept] for table in repeats))
            yield Reading(parts, number, is_derived, weights, units, repeats, torch.stack([survey.low, survey.high]))


def _find_parts(patches: Tensor) -> Tensor:
    """`(parts, all bands)`, from `(all bands, patches, h, w)`."""
    valid = (~patches.isnan()).flatten(2).sum(2).T
    has_data = 4 * valid > valid.amax(1, keepdim=True)
    parts, counts = has_data[has_data.any(1)].unique(dim=0, return_counts=True)
    parts = parts[counts >= (_LEAST_PART * counts.sum()).clamp(min=4)]
    parts = torch.cat([parts, valid.sum(0, keepdim=True) > 0]).unique(dim=0)  # with all bands, for the rest
    differ_little = (parts != parts[0]).any(0).float().mean() < _LEAST_PART  # a few bands are better estimated
    return cast(Tensor, parts.any(0, keepdim=True) if differ_little else parts)


def _in_part(x: Tensor, parts: Tensor, number: int) -> Tensor:
    """`(all bands, …)` with NaN for the pixels that are more like another part."""
    if len(parts) == 1:
        return x
    return x.masked_fill(mix(parts.float() - 0.5, 0.5 - x.isnan().float()).argmax(0) != number, torch.nan)


def _find_derived(patches: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
    """Some sums of bands vary by rounding alone. A pivoted QR picks the band that weighs most in each."""
    spectra, index = patches[:, : ENOUGH_PIXELS // PATCH**2][live].flatten(1), live.nonzero()[:, 0]
    spectra = spectra_at(spectra, ~spectra.sum(0).isnan()).double()
    is_derived, sums = torch.zeros_like(live), spectra.new_zeros(len(live), len(live))
    for run in band_runs(*spectra.shape) if len(spectra) and spectra.shape[1] > 1 else ():
        step, bands = _rounding_step(spectra[run], torch.finfo(patches.dtype).eps), index[run]
        covariance = second_moments((spectra[run] - spectra[run].mean(1, keepdim=True)) / step[:, None])
        variances, axes = principal_axes(covariance)
        rank = int((variances > 0.5).sum())  # rounding itself gives a twelfth
        if min(len(step), MANY_BANDS) <= 2 * rank < 2 * len(step):  # a scene without noise has a far lower rank
            order = scipy.linalg.qr((axes[:, rank:] / step[:, None]).T.numpy(), mode="r", pivoting=True)[1]
            others, sources = torch.from_numpy(order).long().split([len(step) - rank, rank])
            among, across = covariance[sources][:, sources], covariance[others][:, sources]
            weights = torch.linalg.solve_ex(among, across, left=False)[0]  # NaN if singular, and then none is derived
            own = covariance.diagonal()[others] - (weights * across).sum(1)
            inherited = weights.square() @ (1 / torch.linalg.inv_ex(among)[0].diagonal())
            is_derived[bands[others]] = inherited > _INHERITED * own.clamp(min=1 / 12)
            sums[bands[others, None], bands[sources]] = weights * step[others, None] / step[sources]
    return is_derived, sums[is_derived]


def _rounding_step(spectra: Tensor, precision: float) -> Tensor:
    """The least gap between two values of each band, or what floats resolve of it if that is more."""
    ordered = torch.from_numpy(np.sort(spectra.numpy()))
    gaps, reach = ordered.diff(), ordered[:, -1] - ordered[:, 0]
    resolved = (1e-6 * reach).maximum(precision * ordered[:, [0, -1]].abs().amax(1))
    return gaps.where(gaps > 0, torch.inf).amin(1).maximum(resolved).nan_to_num(posinf=1)


def _without_scene(patches: Tensor, measured: Tensor, spread: Tensor) -> Tensor:
    """The bands of `(bands, patches, h, w)` that are loud noise alone. `spread` takes them to the cube's units.

    Their `measured` values correlate neither with a distant band nor with their own nearby pixels. A band whose noise
    is like that of the others is never marked, since a scene may be hidden in it.
    """
    some = slice(int((measured.any(0).flatten(1).sum(1).cumsum(0) < ENOUGH_PIXELS).sum()) + 1)
    values = patches[:, some].clamp(-3, 3)  # so that impulses do not hide a scene
    sized = mix(spread / spread.max(), values - values.nanmean((1, 2, 3), keepdim=True)).flatten(1)
    usual = sized.diff(n=2, dim=0).square().nanmean(1).nanmedian() / 6  # the noise's variance, at most
    is_loud, values = sized.square().nanmean(1) > LOUD * usual, values.where(measured[:, some], torch.nan)
    values = F.hardshrink((values - values.nanmean((1, 2, 3), keepdim=True)).nan_to_num(), LEAST_NOISE)
    spectra, band = values.flatten(1), torch.arange(len(values))
    others = band[:: len(band) // MANY_BANDS + 1]
    is_distant = (band[:, None] - others).abs() > min(REACH, len(band) // REACH)
    across = mix(spectra, spectra[others].T) / mix(spectra.square(), spectra[others].square().T).sqrt()
    nearby = values[..., 2:, 2:] * values[..., :-2, :-2]
    within = nearby.sum((1, 2, 3)) / spectra.square().sum(1) * measured[:, some].flatten(1).sum(1).sqrt()
    return is_loud & ~((across.abs() > _TRACE) & is_distant).any(1) & ~(within > _TRACE)
