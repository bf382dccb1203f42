"""What `upscale` and `sharpen` learn of a cube before they enlarge it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import second_moments, steps
from hsirestore._core.gaps import fill_gaps
from hsirestore._core.layout import Shape
from hsirestore.degrade.psf import PSF
from hsirestore.noise.fill import Fill, find_fill
from hsirestore.noise.low_rank import unique_variance
from hsirestore.noise.survey import Survey, Surveying, Units, extremes, fit_units
from hsirestore.restore._blur import estimate_blur
from hsirestore.restore._groups import Groups, fit_groups
from hsirestore.restore._sensor import Sensor
from hsirestore.restore._signal import Signal, fit_signal

_PATCHES = 256  # of the survey's, which are enough for these fits
_PATCHY = 0.05  # the share of a patch that may be missing, beyond that of the fullest
_TOO_PATCHY = 0.25  # and in all, to show its blur
_WORTH = 0.6  # of the median, under which a band says nothing of the blur
_BY_CHANCE = 0.1  # the share of a band's detail that others may explain without sharing any


class Enlargement(NamedTuple):
    fill: Fill
    units: Units
    low: Tensor  # (all bands,): each band's least value
    sensor: Sensor  # of the bands that vary
    groups: Groups | None  # None if no band varies
    signal: Signal | None  # None if the cube shows no noise


class Surveyed(NamedTuple):
    fill: Fill
    units: Units
    low: Tensor  # (all bands,), without the fill
    high: Tensor
    patches: Tensor  # (live bands, patches, h, w), in standard units, with NaN for no-data and fill
    covariance: Tensor  # of their detail
    worth: Tensor  # (live bands,), up to 1: less for a band with gaps, and for one whose detail the others do not share

    def psf(self, scale: int) -> PSF:
        """With too little to go by, it is bicubic."""
        patches = self.patches[self.worth >= _WORTH * self.worth.nanmedian()]
        patches = _fullest(patches[:, (patches.diff().abs() > 0).flatten(2).any(2).any(0)], _TOO_PATCHY)
        return estimate_blur(patches, scale) if patches.numel() else PSF.bicubic()

    def enlargement(self, sensor: Sensor, known: Tensor | None = None) -> Enlargement:
        """The network is not shown what the `(bands, bands)` matrix `known` makes of the cube."""
        fill, units, low, high, patches, covariance, worth = self
        if not units.live.any():
            return Enlargement(fill, units, low, sensor, None, None)
        sensor = sensor.of_bands(units.live)
        groups = fit_groups(covariance, worth, units.standardise(high) - units.standardise(low), known)
        signal = fit_signal(_fullest(patches), sensor.common)
        return Enlargement(fill, units, low, sensor, groups, signal)


class CubeSurvey(Surveying):
    """It concludes a `Surveyed`, or what `finish` makes of that."""

    def __init__(self, shape: Shape, finish: Callable[[Surveyed], Any] | None = None) -> None:
        super().__init__(shape)
        self.finish = finish

    def conclude(self, known: Any, survey: Survey) -> Any:
        fill = find_fill(survey.patches[:, :_PATCHES], survey.low)
        patches = fill.taken_from(survey.patches)
        # The sample stands in for an end of a band's range that is fill, or that the survey took for fill.
        ends = torch.stack([survey.low, survey.high], 1)
        ends = fill._replace(is_flat=False).taken_from(ends.nan_to_num(torch.nan, torch.nan, torch.nan))
        low, high = extremes(torch.cat([ends, patches.flatten(1)], 1))
        units = fit_units(survey._replace(low=low, high=high, patches=patches), live=high > low)
        patches = units.standardise(patches[:, :_PATCHES])
        surveyed = Surveyed(fill, units, low, high, patches, *_shared_detail(patches))
        return surveyed if self.finish is None else self.finish(surveyed)


def _fullest(patches: Tensor, most: float = 1) -> Tensor:
    """Those with the fewest gaps, if that is at `most` such a share, and with their gaps filled."""
    missing = patches.isnan().float().mean((0, 2, 3))
    return fill_gaps(patches[:, missing <= min(most, min(missing.tolist(), default=0) + _PATCHY)])


def _shared_detail(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The last two fields of a `Surveyed`."""
    detail = steps(patches)
    if not len(detail):
        return detail, detail.sum(1)
    valid = (~detail.isnan()).sum(1) + 1
    covariance = second_moments(detail.nan_to_num_()) * detail.shape[1] / valid.max()
    shared = 1 - unique_variance(covariance, int(valid.max())) / (covariance.diagonal() + 1e-12)
    worth = valid * shared.clamp(min=_BY_CHANCE)
    return covariance, worth / worth.max()
