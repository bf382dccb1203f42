"""The order in which an image's noise is measured, as passes for the runner.

Stripes pass in part for impulses or for signal until they are known, and they cannot be measured well until the
impulses are out. So the sample is fitted and searched for stripes. If it has any, both are done again, with the whole
image searched. The result is the same for every window, which is why windows leave no seams.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsirestore._core.checks import ArgumentError
from hsirestore._core.devices import CPU, on_device, plain_settings
from hsirestore._core.layout import Shape
from hsirestore._core.method import Fitter, Pass, Window
from hsirestore.noise.lines import Lines, Places, places_in, stripe_directions
from hsirestore.noise.low_rank import ENOUGH_PIXELS, BandNoise
from hsirestore.noise.prediction import Predictor, fit_impulses
from hsirestore.noise.random_noise import INDEPENDENT, Spatial, fit_random_noise
from hsirestore.noise.reading import Grid, Reading, fit_readings, line_hashes, numbered
from hsirestore.noise.repeats import Marked
from hsirestore.noise.stripes import LineSums, fit_stripes, mean_stripes, sums_along
from hsirestore.noise.survey import Survey, Surveying

_FAINT = 0.7  # of the noise's deviation: stripes below it in every band have not misled the fit
_LEAST_PIXELS = 16  # with fewer, nothing can be told of the noise
_Sums = dict[tuple[int, Lines], list[LineSums]]  # under the number of the part, and the family


class Fitted(NamedTuple):
    """One part of the image."""

    survey: Survey
    reading: Reading
    sample: Marked  # without its defects
    predictor: Predictor  # on the sample's device
    noise: BandNoise
    spatial: Spatial
    families: tuple[Lines, ...] = ()  # along which the stripes are still to be measured

    def sums(self, x: Marked, places: Places) -> _Sums:
        if not self.families:
            return {}
        values = x.values.flatten(1)
        pixels = torch.cat([values, torch.ones_like(values[:1])]).mul_(x.usable.flatten()).T.contiguous().cpu()
        return {(self.reading.number, lines): sums_along(lines, pixels, places) for lines in self.families}


class Fit(NamedTuple):
    grid: Grid
    parts: list[Any]  # each that has enough in it to tell noise from signal: `Fitted`, and in the end finished
    awaits: type[Pass] | None = None


class NoiseFitter(Fitter, ABC):
    """Its passes conclude a `Fit`, and most images need only the first.

    What the caller has `given` of the noise is in the cube's units: a covariance between the bands, or a variance for
    each band if the noise is also white and even. A band with a variance of 0 passes through.
    """

    device = CPU
    given: Tensor | None = None

    @abstractmethod
    def finish(self, fitted: Fitted) -> Any:
        """What is kept of a part."""

    def settings(self) -> AbstractContextManager[object]:
        return plain_settings(self.device)

    def fit(self, shape: Shape) -> list[Pass]:
        survey, searches = _NoiseSurvey(self, shape), [_StripeSearch(self, is_last) for is_last in (False, True)]
        return [survey, survey, *([] if survey.sampling.is_complete else searches)]

    def concluded(self, grid: Grid, parts: list[Fitted], is_last: bool) -> Fit:
        if not is_last and any(part.families for part in parts):
            return Fit(grid, parts, _StripeSearch)
        return Fit(grid, [*map(self.finish, parts)])

    def refit(self, survey: Survey, reading: Reading) -> Fitted | None:
        """The impulses and the random noise, under the stripes that are known so far."""
        sample = reading._replace(impulses=None).read(survey.patches, survey.places(), self.device)
        (values, usable, _, unknown, *_), pixels = sample, sample.usable.flatten(1).sum(1).cumsum(0)
        if pixels[-1] < _LEAST_PIXELS:
            return None
        some, earlier = slice(int((pixels < ENOUGH_PIXELS // 2).sum()) + 1), on_device(reading.impulses, self.device)
        gaps = None if unknown is None else unknown[:, some]
        impulses = fit_impulses(values[:, some], gaps, usable[some], reading.repeats.photon, earlier)
        sample = sample._replace(impulses=impulses.repair(values, unknown, usable)[0])
        reading, known = reading._replace(impulses=on_device(impulses, CPU)), None
        if self.given is not None:
            live, spread, is_even = reading.units.live, reading.units.spread.double(), self.given.ndim == 1
            covariance = self.given[live].diag() if is_even else self.given[live][:, live]
            if not (covariance.diagonal().sqrt() < 1e30 * spread).all():
                raise ArgumentError("", "noise", " is over 1e30 times the spread of the cube's values")
            known = BandNoise.of(covariance / spread / spread[:, None])
            if is_even:
                return Fitted(survey, reading, sample, impulses.predictor, known, INDEPENDENT)
        random = fit_random_noise(sample, impulses.predictor.deviation[:, 0], known)
        return Fitted(survey, reading, sample, impulses.predictor, *random)

    def destriped(self, part: Fitted, sums: _Sums, saw_all: bool) -> Fitted:
        """With the stripes that the sums show, in place of those that it had."""
        (survey, reading, sample, predictor, noise, spatial, families), stripes = part, []
        places, shared = survey.places(), float(spatial.correlation.min())  # stripes that are left raise the other
        for lines in families:
            total = sums[reading.number, lines]
            if found := mean_stripes(lines, total, reading.stripes, noise, reading.units.spread, shared):
                striped = sample._replace(values=reading.with_stripes(sample.values, places))
                stripes.append(fit_stripes(lines, *found, striped, places, predictor))
        if not families or not (stripes or reading.stripes):
            return part._replace(families=())
        reading = reading._replace(stripes=tuple(stripes))
        if all((family.size() < _FAINT * noise.sigma).all() for family in stripes):
            sample = reading.read(survey.patches, places, self.device)
            return part._replace(reading=reading, sample=sample, families=() if saw_all else families)
        return (self.refit(survey, reading) or part)._replace(families=families)


class _NoiseSurvey(Pass):
    """It is made again, on the distinct pixels, if some rows or columns are copies."""

    def __init__(self, fitter: NoiseFitter, shape: Shape) -> None:
        self.fitter, self.shape, self.sampling = fitter, shape, Surveying(shape)

    def is_needed(self, known: Fit | None) -> bool:
        return known is None or known.awaits is _NoiseSurvey

    def measure(self, known: Fit | None, window: Window, *values: Tensor) -> tuple[Survey, Tensor]:
        x, hashes = values[0], line_hashes(values[0][0], window.reads, self.shape)
        if known is not None:
            x, window = known.grid.distinct(x, window.reads), window._replace(reads=known.grid.under(window.reads))
        return self.sampling.measure(None, window, x), hashes

    def merge(self, earlier: tuple[Survey, Tensor], later: tuple[Survey, Tensor]) -> tuple[Survey, Tensor]:
        return self.sampling.merge(earlier[0], later[0]), earlier[1] + later[1]

    def conclude(self, known: Fit | None, total: tuple[Survey, Tensor]) -> Fit:
        (survey, hashes), given, saw_all, parts = total, self.fitter.given, self.sampling.is_complete, []
        grid, places = Grid(*map(numbered, hashes.tensor_split([self.shape[2]]))), survey.places()
        if known is None and grid.size != self.shape[2:]:
            return Fit(grid, [], _NoiseSurvey)
        wanted = torch.tensor(True) if given is None else (given if given.ndim == 1 else given.diagonal()) > 0
        for reading in fit_readings(survey, wanted):
            if part := self.fitter.refit(survey, reading):
                part = part._replace(families=stripe_directions(part.sample, places, part.noise, *grid.size))
                for _ in range(3 if saw_all else 1):
                    part = self.fitter.destriped(part, part.sums(part.sample, places), saw_all)
                parts.append(part)
        return self.fitter.concluded(grid, parts, is_last=saw_all)


@dataclass
class _StripeSearch(Pass):
    label = "finding stripes"
    fitter: NoiseFitter
    is_last: bool

    def is_needed(self, known: Fit) -> bool:
        return known.awaits is _StripeSearch

    def measure(self, known: Fit, window: Window, *values: Tensor) -> _Sums:
        x, places = known.grid.distinct(values[0][0, :, None], window.reads), places_in(known.grid.under(window.reads))
        sums: _Sums = {}
        for part in (part for part in known.parts if part.families):
            sums |= part.sums(part.reading.read(x, places, self.fitter.device), places)
        return sums

    def merge(self, earlier: _Sums, later: _Sums) -> _Sums:
        return {key: [*map(LineSums.merged, sums, later[key])] for key, sums in earlier.items()}

    def conclude(self, known: Fit, total: _Sums) -> Fit:
        parts = [self.fitter.destriped(part, total, saw_all=True) for part in known.parts]
        return self.fitter.concluded(known.grid, parts, self.is_last)
