"""The order in which an image's noise is measured, as passes for the runner.

Stripes pass in part for impulses or for signal until they are known, and they cannot be measured well until the
impulses are out. So the sample is fitted and searched for stripes. If it has any, both are done again, with the whole
image searched.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsirestore._core.devices import CPU, on_device
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore.noise.bands import find_parts
from hsirestore.noise.cleaning import Cleaned, Defects, Noise
from hsirestore.noise.covariance import BandNoise
from hsirestore.noise.grid import Grid, find_grid, line_hashes
from hsirestore.noise.impulses import Impulses, fit_impulses
from hsirestore.noise.line_means import StripeSums, mean_stripes
from hsirestore.noise.lines import Lines, Places, places_in
from hsirestore.noise.low_rank import ENOUGH_PIXELS
from hsirestore.noise.random_noise import fit_random_noise
from hsirestore.noise.reading import Reading, fit_reading
from hsirestore.noise.slant import stripe_directions
from hsirestore.noise.spatial import independent
from hsirestore.noise.stripes import Stripes, fit_growth
from hsirestore.noise.survey import Survey, Surveying

_FAINT = 0.7  # of the noise's deviation: stripes below it in every band have not misled the fit
_LEAST_PIXELS = 16  # with fewer, nothing can be told of the noise


class Given(NamedTuple):
    """What the caller says of the noise."""

    covariance: Tensor  # (all bands, all bands), in the cube's units. A band with a variance of 0 passes through.
    is_even: bool  # whether it is also the same everywhere, and independent between pixels


class Fitted(NamedTuple):
    """One part of the image."""

    survey: Survey
    noise: Noise
    sample: Cleaned
    families: tuple[Lines, ...] = ()  # along which the stripes are still to be measured


class Fit(NamedTuple):
    grid: Grid
    parts: tuple[Any, ...]  # what the caller's `finish` made of each that has enough in it to tell noise from signal


class _Unfinished(NamedTuple):
    grid: Grid
    parts: tuple[Fitted, ...] | None  # None if the distinct pixels are still to be surveyed


def noise_passes(
    shape: Shape, device: torch.device, finish: Callable[[Fitted], Any], given: Given | None = None
) -> list[Pass]:
    """The passes that conclude a `Fit`. Most images need only the first."""
    search = _StripeSearch(device, finish, given)
    survey = _NoiseSurvey(shape, search)
    return [survey, survey] if survey.sampling.is_complete else [survey, survey, search, search.last()]


class _NoiseSurvey(Pass):
    def __init__(self, shape: Shape, search: "_StripeSearch") -> None:
        self.shape, self.sampling, self.search = shape, Surveying(shape), search

    def is_needed(self, known: Any) -> bool:
        return known is None or (isinstance(known, _Unfinished) and known.parts is None)

    def measure(self, known: _Unfinished | None, window: Window, *values: Tensor) -> tuple[Survey, Tensor]:
        x, hashes = values[0], line_hashes(values[0][0], window.reads, self.shape)
        if known is not None:
            x, window = known.grid.distinct(x, window.reads), window._replace(reads=known.grid.under(window.reads))
        return self.sampling.measure(None, window, x), hashes

    def merge(self, earlier: tuple[Survey, Tensor], later: tuple[Survey, Tensor]) -> tuple[Survey, Tensor]:
        return self.sampling.merge(earlier[0], later[0]), earlier[1] + later[1]

    def conclude(self, known: _Unfinished | None, total: tuple[Survey, Tensor]) -> Any:
        survey, grid, search = total[0], find_grid(total[1], self.shape), self.search
        if known is None and grid.size != self.shape[2:]:
            return _Unfinished(grid, None)
        wanted = torch.tensor(True) if search.given is None else search.given.covariance.diagonal() > 0
        parts = []
        for part in find_parts(survey.patches):
            if fitted := search.refit(survey, fit_reading(survey, part, wanted), (), None):
                families = stripe_directions(fitted.sample, survey.places(), fitted.noise.bands, *grid.size)
                fitted = fitted._replace(families=families)
                for look in [search, search, search.last()] if self.sampling.is_complete else [search]:
                    fitted = look.on_sample(fitted, self.sampling.is_complete)
                parts.append(fitted)
        return search.finished(grid, parts)


class _StripeSearch(Pass):
    label = "finding stripes"

    def __init__(
        self, device: torch.device, finish: Callable[[Fitted], Any], given: Given | None, is_last: bool = False
    ) -> None:
        self.device, self.finish, self.given, self.is_last = device, finish, given, is_last

    def last(self) -> "_StripeSearch":
        return _StripeSearch(self.device, self.finish, self.given, is_last=True)

    def is_needed(self, known: Any) -> bool:
        return isinstance(known, _Unfinished)

    def measure(self, known: _Unfinished, window: Window, *values: Tensor) -> list[list[StripeSums]]:
        x, places = known.grid.distinct(values[0][0, :, None], window.reads), places_in(known.grid.under(window.reads))
        return [
            _sums(part, part.noise.defects.clean(x, places, self.device), places) if part.families else []
            for part in known.parts or ()
        ]

    def merge(self, earlier: list[list[StripeSums]], later: list[list[StripeSums]]) -> list[list[StripeSums]]:
        return [[*map(StripeSums.merged, *both)] for both in zip(earlier, later, strict=True)]

    def conclude(self, known: _Unfinished, total: list[list[StripeSums]]) -> Any:
        parts = zip(known.parts or (), total, strict=True)
        return self.finished(known.grid, [self._with_stripes(part, sums, saw_all=True) for part, sums in parts])

    def on_sample(self, part: Fitted, saw_all: bool) -> Fitted:
        return self._with_stripes(part, _sums(part, part.sample, part.survey.places()), saw_all)

    def finished(self, grid: Grid, parts: list[Fitted]) -> Fit | _Unfinished:
        if any(part.families for part in parts):
            return _Unfinished(grid, tuple(parts))
        return Fit(grid, tuple(map(self.finish, parts)))

    def refit(
        self, survey: Survey, reading: Reading, stripes: tuple[Stripes, ...], earlier: Impulses | None
    ) -> Fitted | None:
        if not reading.units.live.any():
            return None
        (values, marks, flat), places = reading.read(survey.patches, self.device), survey.places()
        pixels = marks.usable.flatten(1).sum(1).cumsum(0)
        if pixels[-1] < _LEAST_PIXELS:
            return None
        for family in stripes:
            family.take_from(values, places)
        some = slice(int((pixels < ENOUGH_PIXELS // 2).sum()) + 1)
        unknown = None if marks.unknown is None else marks.unknown[:, some]
        impulses = fit_impulses(
            values[:, some], unknown, marks.usable[some], reading.repeats.photon, on_device(earlier, self.device)
        )
        sample = Cleaned(values, marks, flat, impulses.repair(values, marks.unknown, marks.usable)[0])
        defects, known = Defects(reading, stripes, on_device(impulses, CPU)), None
        if self.given is not None:
            live, spread = reading.units.live, reading.units.spread.double()
            known = BandNoise.of(self.given.covariance[live][:, live] / spread / spread[:, None])
            if self.given.is_even:
                return Fitted(survey, Noise(defects, known, independent(len(values))), sample)
        return Fitted(survey, Noise(defects, *fit_random_noise(sample, defects.impulses.predictor, known)), sample)

    def _with_stripes(self, part: Fitted, sums: list[StripeSums], saw_all: bool) -> Fitted:
        survey, noise, sample, families = part
        defects, places, stripes = noise.defects, survey.places(), list[Stripes]()
        for lines, total in zip(families, sums, strict=True):
            if found := mean_stripes(lines, total, noise):
                x, predictor = defects.with_stripes(sample.values, places), defects.impulses.predictor
                measured = sample.marks.measured(x)
                # The lines of a band that is mostly estimated show the stripes of other bands, and not its own.
                is_own = (3 * measured.flatten(1).sum(1, keepdim=True) > 2 * sample.marks.usable.sum()).cpu()
                growth = fit_growth(lines, x, measured, places, on_device(predictor, self.device))
                stripes.append(Stripes.of(lines, found[0] * is_own, found[1], growth))
        if not families or not (stripes or defects.stripes):
            return part._replace(families=())
        defects = defects._replace(stripes=tuple(stripes))
        if all((family.size() < _FAINT * noise.bands.sigma).all() for family in stripes):
            sample = defects.clean(survey.patches, places, self.device)
            return Fitted(survey, noise._replace(defects=defects), sample, () if saw_all else families)
        return (self.refit(survey, *defects) or part)._replace(families=() if self.is_last else families)


def _sums(part: Fitted, cleaned: Cleaned, places: Places) -> list[StripeSums]:
    if not part.families:
        return []
    values = cleaned.values.flatten(1)
    pixels = torch.cat([values, torch.ones_like(values[:1])]).mul_(cleaned.marks.usable.flatten()).T.contiguous().cpu()
    return [StripeSums.of(lines, pixels, places) for lines in part.families]
