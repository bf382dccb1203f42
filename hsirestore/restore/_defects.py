"""Values that are not measurements: stuck detectors, dead lines and impulses."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hsirestore.restore._subspace import MANY_BANDS, Subspace, any_along, fit_subspace
from hsirestore.restore._survey import PATCH, squares

_STUCK_VALUES = 4  # a band, at most
_COMMON = 0.02  # the share of impulses from which a band is known to suffer from them
_LEAST_PIXELS = 16


class Known(NamedTuple):
    """What can be told from the values alone."""

    missing: Tensor  # (bands, h, w): no-data or stuck, in the usable pixels
    usable: Tensor  # (h, w): false where a pixel is all no-data, or mostly stuck and so a truly flat area


@dataclass(frozen=True)
class Defects:
    stuck: Tensor  # (values, bands): values that recur far too often, padded with NaN
    rate: Tensor  # (bands, 1): the share of other impulses
    reach: Tensor  # (bands, 1): the width of the range that they come from

    def to(self, device: torch.device) -> "Defects":
        return Defects(*(field.to(device) for field in vars(self).values()))

    def known(self, x: Tensor) -> Known:
        missing, bands = x.isnan(), (~self.stuck.isnan()).any(0).nonzero()[:, 0]
        usable = any_along(~missing, 0)
        if len(bands):
            stuck = (x[bands] == self.stuck[:, bands, None, None]).view(torch.uint8).amax(0).bool()
            usable &= 2 * stuck.float().sum(0) <= len(x) - missing.float().sum(0)
            missing[bands] |= stuck
        return Known(missing & usable, usable)

    def repair(self, x: Tensor, known: Known, subspace: Subspace, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """Fill the known defects and every impulse from the rest of the spectrum.

        Returns `x` whitened and filled, where it was filled, and each value's surprise. Its pixels lie in rows of
        `width`.
        """
        given = known.missing.flatten(1)
        measured = subspace.whiten(x).mul_(known.usable).nan_to_num_().flatten(1)
        white, missing = _bridged(measured, given), given.clone()
        subspace.fill(white, missing)
        surprise = _surprise(measured, white, subspace)

        # A large impulse drags the fit of its whole spectrum, and hides smaller ones until it is out.
        pixels = torch.arange(white.shape[1], device=x.device)
        found = given | self._impulses(surprise, pixels, given, subspace, width)
        for _ in range(3 if len(x) >= MANY_BANDS else 0):
            changed = any_along(found ^ (missing if len(pixels) == white.shape[1] else missing[:, pixels]), 0)
            pixels, found = pixels[changed], found[:, changed]
            if not len(pixels):
                break
            spectra = torch.where(found, white[:, pixels], measured[:, pixels])
            subspace.fill(spectra, found)
            white[:, pixels], missing[:, pixels] = spectra, found
            surprise[:, pixels] = _surprise(measured[:, pixels], spectra, subspace)
            found = given[:, pixels] | self._impulses(surprise, pixels, given, subspace, width)
        return white.view_as(x), missing.view_as(x), surprise.view_as(x)

    def log_odds(self, subspace: Subspace) -> Tensor:
        """The log odds of an impulse, drawn evenly from `reach`, against noise, at a surprise of zero."""
        deviation = subspace.sigma[:, 0] * _confidence(subspace).rsqrt()
        return (self.rate / (1 - self.rate) * 2.5066 * (deviation / self.reach).clamp(max=0.25)).log()

    def _impulses(self, surprise: Tensor, pixels: Tensor, given: Tensor, subspace: Subspace, width: int) -> Tensor:
        """Which values of `pixels` are impulses, as `(bands, len(pixels))`."""
        bands, count = surprise.shape
        own = surprise if len(pixels) == count else surprise[:, pixels]
        suspect = own.abs() > (-2 * self.log_odds(subspace)).sqrt()
        # A real feature shows in the bands or the pixels beside it. Only where impulses are common may two meet.
        band, place = (suspect & (self.rate < _COMMON)).nonzero(as_tuple=True)

        def agrees(band_step: int, pixel_step: int) -> Tensor:
            b, p = band + band_step, pixels[place] + pixel_step
            inside = (b >= 0) & (b < bands) & (p >= 0) & (p < count)
            ratio = surprise[b % bands, p % count] / own[band, place]
            return inside & ~given[b % bands, p % count] & (ratio > 0.5) & (ratio < 2)

        around = torch.stack([agrees(0, r * width + c) for r in (-1, 0, 1) for c in (-1, 0, 1) if r or c]).sum(0)
        suspect[band, place] = ~(agrees(-1, 0) | agrees(1, 0) | (around >= 3))
        return suspect


def fit(sample: Tensor, destriped: Tensor) -> tuple[Subspace, Defects] | None:
    """Fit a rough subspace and the defects by turns, each with the other's help; `None` if too few pixels are usable.

    Stuck values are sought in `sample`, as it was measured, and all else in `destriped`.
    """
    low, high = (extreme(sample.nan_to_num().flatten(1), 1, True) for extreme in (torch.amin, torch.amax))
    defects = Defects(_recurring(sample), torch.full_like(low, 1e-3), (high - low).clamp(min=1))
    # Part of the sample is enough here, and quick.
    pixels = any_along(~sample.isnan(), 0).sum(1).cumsum(0)
    some = int((pixels < max(2048, 8 * len(sample))).sum()) + 1
    sample, destriped = sample[:, :some].contiguous(), destriped[:, :some].contiguous()
    known = defects.known(sample)
    if known.usable.sum() < _LEAST_PIXELS:
        return None

    guess = _bridged(destriped.nan_to_num().flatten(1), known.missing.flatten(1)).view_as(sample)
    subspace = fit_subspace(guess, *known, final=False)
    for turn in range(12):
        white, missing, surprise = defects.repair(destriped, known, subspace, PATCH)
        previous, subspace = subspace, fit_subspace(subspace.unwhiten(white), missing, known.usable, final=False)
        counted = (~known.missing & known.usable).flatten(1).float()
        for _ in range(2):
            chance = (defects.log_odds(previous) + surprise.flatten(1).square().clamp(max=100) / 2).sigmoid()
            rate = (chance * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True).clamp(min=1)
            defects = replace(defects, rate=rate.clamp(1e-5, 0.4))
        if turn == 0 and len(defects.stuck):
            defects = replace(defects, stuck=_without_clipping(defects.stuck, sample, surprise, low, high))
            known = defects.known(sample)
        elif (subspace.sigma / previous.sigma).log().abs().quantile(0.98) < 0.05:
            break
    return subspace, defects


def _confidence(subspace: Subspace) -> Tensor:
    """One over the variance of a whitened value, given the rest of its spectrum; `(bands, 1)`."""
    return subspace.precision.diagonal()[:, None].clamp(min=1e-6)


def _surprise(measured: Tensor, filled: Tensor, subspace: Subspace) -> Tensor:
    """How many deviations each measured value lies from what the rest of its filled spectrum predicts."""
    confidence = _confidence(subspace)
    surprise = subspace.unexplained(filled).addcmul_(measured - filled, confidence).mul_(confidence.rsqrt())
    # A spectrum that fits badly all along is a rare material, or a noisier place, and not a run of impulses.
    typical = surprise.abs().sqrt_().mean(0).square_()  # 0.68 for plain noise
    return surprise.div_(typical.clamp_(min=1))


def _bridged(spectra: Tensor, missing: Tensor) -> Tensor:
    """A copy with a first guess at each missing value: that of the nearest band before it, or else after it."""
    guess, gappy = spectra.clone(), set(any_along(missing, 1).nonzero()[:, 0].tolist())
    for order in (range(len(spectra) - 1, -1, -1), range(len(spectra))):
        for previous, band in pairwise(order):
            if band in gappy:
                guess[band] = torch.where(missing[band], guess[previous], guess[band])
    return guess


def _recurring(sample: Tensor) -> Tensor:
    """The values of each band that occur far more often than those next to them in its histogram, but fill no area."""
    values = sample.flatten(1)
    found = np.full((_STUCK_VALUES, len(values)), np.nan, np.float32)
    for band, column in enumerate(values.numpy() if len(values) >= MANY_BANDS else []):
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(levels) >= 16 and counts.max() > 5:
            padded, total = np.pad(counts, 2), counts.sum()
            around = np.max([padded[start:][: len(counts)] for start in (0, 1, 3, 4)], 0)
            often = (counts > 5 * around) & (counts > 0.002 * total) & (counts < 0.6 * total)
            spikes = levels[often][np.argsort(-counts[often])][:_STUCK_VALUES]
            spikes = [spike for spike in spikes if not _fills_areas(squares(sample[band]), float(spike))]
            found[: len(spikes), band] = spikes
    return torch.from_numpy(found[~np.isnan(found).all(1)])


def _fills_areas(patches: Tensor, value: float) -> bool:
    """Whether a value clusters along both axes, as clipped water or a saturated roof does and a dead line does not."""
    hit, valid = patches == value, ~patches.isnan()
    share = hit.sum() / valid.sum()
    chances = []
    for axis in (1, 2):
        (near, far), (near_valid, far_valid) = hit.chunk(2, axis), valid.chunk(2, axis)
        chances.append(2 * (near & far).sum() / ((near & far_valid).sum() + (far & near_valid).sum()).clamp(min=1))
    return bool(min(chances) > share + 0.25 * (1 - share))


def _without_clipping(stuck: Tensor, sample: Tensor, surprise: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Forget a stuck value at the end of a band's range if the fit is near it: that is clipped noise, and informs."""
    stuck = stuck.clone()
    for number, band in ((stuck == low.T) | (stuck == high.T)).nonzero().tolist():
        if surprise[band][sample[band] == stuck[number, band]].square().mean() < 4:
            stuck[number, band] = torch.nan
    return stuck
