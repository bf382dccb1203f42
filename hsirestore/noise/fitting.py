"""The order in which an image's noise is measured, as passes for the runner.

Stripes pass in part for impulses or for signal until they are known, and they cannot be measured well until the
impulses are out. So the sample is fitted, the whole image is searched for stripes, and both are done again.
"""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, principal_axes
from hsirestore._core.devices import CPU
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore._core.regions import Region
from hsirestore.noise.cleaning import Cleaned, Defects, Noise, Reading, Stripes, without_stripes
from hsirestore.noise.covariance import MANY_BANDS, BandNoise, diagonal_detail
from hsirestore.noise.gains import fit_gains, gain_sums
from hsirestore.noise.impulses import Impulses, fit_impulses
from hsirestore.noise.lines import Lines, LineSums
from hsirestore.noise.prediction import LEAST_NOISE
from hsirestore.noise.random_noise import fit_random_noise, within_measured
from hsirestore.noise.repeats import find_repeats, without_flat_pixels
from hsirestore.noise.slant import Pixels, find_slant
from hsirestore.noise.spatial import independent
from hsirestore.noise.stripes import StripeSums, fit_stripes
from hsirestore.noise.survey import PATCH, Survey, Surveying

_LOOKS = 3  # for stripes
_FAINT = 0.7  # of the noise's deviation: stripes below it in every band have not misled the first fit
_UNKNOWN = 0.4  # the share of a band's values
_LEAST_PIXELS = 16  # with fewer, nothing can be told of the noise
_IMPULSE_PIXELS = 2048  # of the sample, which are enough to fit the impulses; or 8 for each band
_APART = 4  # pixels, from one end to the other
_SLANT_PATCHES, _SLANT_CHANNELS = 128, 12  # how much of the sample is searched for a slant


class Given(NamedTuple):
    """What the caller says of the noise."""

    covariance: Tensor  # (all bands, all bands), in the cube's units. A band with a variance of 0 passes through.
    is_even: bool  # whether it is also the same everywhere, and independent between pixels


class Fitted(NamedTuple):
    """What the passes end in, before their caller's `finish`."""

    survey: Survey
    noise: Noise | None  # None if the image has too little in it to tell noise from signal
    sample: Cleaned | None


class _Fitting(NamedTuple):
    survey: Survey
    noise: Noise
    sample: Cleaned
    families: tuple[Lines, ...]  # along which to look for stripes
    looks_left: int


class _Sums(NamedTuple):
    offsets: StripeSums
    gains: LineSums | None


def noise_passes(
    shape: Shape, device: torch.device, finish: Callable[[Fitted], Any], given: Given | None = None
) -> list[Pass]:
    """The passes that conclude `finish(fitted)`."""
    search = _StripeSearch(shape, device, finish, given)
    survey = _NoiseSurvey(shape, search)
    return [survey] if survey.is_complete else [survey, *[search] * _LOOKS]


def places(region: Region) -> tuple[Tensor, Tensor]:
    """A window's rows and columns, shaped as those of a sample of one patch."""
    rows, columns = (torch.arange(side.start, side.stop) for side in region)
    return rows[None, :, None], columns[None, None]


class _NoiseSurvey(Surveying):
    def __init__(self, shape: Shape, search: "_StripeSearch") -> None:
        super().__init__(shape)
        self.search = search

    def conclude(self, known: Any, survey: Survey) -> Any:
        state = self.search.begin(survey, self._reading(survey))
        while self.is_complete and self.search.is_needed(state):  # the sample shows every line whole
            state = self.search.conclude(state, _measure(state, state.sample, *survey.places()))
        return state

    def _reading(self, survey: Survey) -> Reading:
        counted, twins = without_flat_pixels(survey.patches), _twins(survey)
        live = (survey.high > survey.low) & (twins == torch.arange(len(twins)))
        if self.search.given is not None:
            live &= self.search.given.covariance.diagonal() > 0
        units = self.units(survey._replace(patches=counted), live)
        low, high = (units.standardise(end) for end in (survey.low, survey.high))
        at_high = ((survey.high == survey.high[:, None]) * survey.at_high * live).sum(1)  # bands may share a ceiling
        repeats = find_repeats(units.standardise(counted), low, high, at_high[live])
        return Reading(units, repeats, twins, counts_photons=bool(2 * (repeats.photon > 0).sum() > live.sum()))


class _StripeSearch(Pass):
    label = "finding stripes"

    def __init__(
        self, shape: Shape, device: torch.device, finish: Callable[[Fitted], Any], given: Given | None
    ) -> None:
        self.size, self.device, self.finish, self.given = shape[2:], device, finish, given

    def begin(self, survey: Survey, reading: Reading) -> Any:
        return self._refit(survey, reading, (), None, (Lines(0, *self.size), Lines(math.pi / 2, *self.size)), _LOOKS)

    def is_needed(self, known: Any) -> bool:
        return isinstance(known, _Fitting)

    def measure(self, known: _Fitting, window: Window, *values: Tensor) -> list[_Sums]:
        cleaned = known.noise.defects.clean(values[0][0, :, None], *places(window.reads), self.device, roughly=True)
        return _measure(known, cleaned, *places(window.reads))

    def merge(self, earlier: list[_Sums], later: list[_Sums]) -> list[_Sums]:
        return [
            _Sums(a.offsets.merged(b.offsets), a.gains and b.gains and a.gains.merged(b.gains))
            for a, b in zip(earlier, later, strict=True)
        ]

    def conclude(self, known: _Fitting, total: list[_Sums]) -> Any:
        defects, stripes = known.noise.defects, []
        # The lines of a band that is mostly estimated show the stripes of other bands, and not its own.
        unknown = known.sample.marks.unknown
        estimated = 0 if unknown is None else unknown.flatten(1).sum(1, keepdim=True)
        is_measured = estimated < _UNKNOWN * known.sample.marks.usable.sum()
        earlier = {family.lines: family for family in defects.stripes}
        for lines, sums in zip(known.families, total, strict=True):
            old = earlier.get(lines)
            offsets = fit_stripes(
                lines, sums.offsets, known.noise.bands, defects.reading.units.spread, old and old.offsets
            )
            if offsets is not None:
                offsets *= is_measured
                gains = old and sums.gains and fit_gains(lines, sums.gains, offsets, old.gains)
                stripes.append(Stripes(lines, offsets, gains))
        defects, sigma = defects._replace(stripes=tuple(stripes)), known.noise.bands.sigma
        if not stripes and not earlier:
            return self.finish(Fitted(known.survey, known.noise, known.sample))
        if not earlier and all((family.offsets.square().mean(1).sqrt() < _FAINT * sigma).all() for family in stripes):
            sample = defects.clean(known.survey.patches, *known.survey.places(), CPU)
            return self.finish(Fitted(known.survey, known.noise._replace(defects=defects), sample))
        return self._refit(known.survey, *defects, known.families, known.looks_left - 1)

    def _refit(
        self,
        survey: Survey,
        reading: Reading,
        stripes: tuple[Stripes, ...],
        impulses: Impulses | None,
        families: tuple[Lines, ...],
        looks: int,
    ) -> Any:
        fitted = _fit_sample(survey, reading, stripes, impulses, self.given)
        if fitted.noise is None or fitted.sample is None or not looks:
            return self.finish(fitted)
        is_upright = not any(math.remainder(lines.angle, math.pi / 2) for lines in families)
        if is_upright and (slant := _slant(survey, fitted.sample, fitted.noise.bands, *self.size)):
            # Lines that nearly coincide would each take the same stripes.
            apart = [abs(math.sin(lines.angle - slant.angle)) * lines.length > _APART for lines in families]
            families = (*compress(families, apart), slant) if all(apart) or not stripes else families
        return _Fitting(survey, fitted.noise, fitted.sample, families, looks)


def _fit_sample(
    survey: Survey, reading: Reading, stripes: tuple[Stripes, ...], earlier: Impulses | None, given: Given | None
) -> Fitted:
    if not reading.units.live.any():
        return Fitted(survey, None, None)
    measured, marks, _ = reading.read(survey.patches, CPU)
    pixels = marks.usable.flatten(1).sum(1).cumsum(0)
    if pixels[-1] < _LEAST_PIXELS:
        return Fitted(survey, None, None)
    some = slice(int((pixels < max(_IMPULSE_PIXELS, 8 * len(measured))).sum()) + 1)
    rows, columns = survey.places()
    destriped = without_stripes(measured[:, some], stripes, rows[some], columns[some]).contiguous()
    unknown = None if marks.unknown is None else marks.unknown[:, some]
    defects = Defects(
        reading, stripes, fit_impulses(destriped, unknown, marks.usable[some], reading.repeats.photon, earlier)
    )

    sample = defects.clean(survey.patches, rows, columns, CPU)
    filled = sample.impulses[0].bincount(minlength=len(measured)).float()
    if marks.unknown is not None:
        filled += marks.unknown.flatten(1).float().sum(1)
    lacking = filled / pixels[-1] * defects.impulses.predictor.deviation[:, 0].square()
    known = None if given is None else _in_standard_units(given.covariance, reading)
    if given is not None and known is not None and given.is_even:
        return Fitted(survey, Noise(defects, known, independent(len(measured))), sample)
    bands, spatial = fit_random_noise(sample.values, marks.usable, lacking, known)
    if known is None and marks.unknown is not None:
        bands = within_measured(bands, spatial, sample.values, marks.usable & ~marks.unknown)
    return Fitted(survey, Noise(defects, bands, spatial), sample)


def _measure(known: _Fitting, cleaned: Cleaned, rows: Tensor, columns: Tensor) -> list[_Sums]:
    values, usable = cleaned.values.flatten(1).cpu(), cleaned.marks.usable.cpu()
    rows, columns = torch.broadcast_tensors(rows, columns)
    pixels = torch.cat([values, torch.ones_like(values[:1])]).mul_(usable.flatten()).T.contiguous()
    defects, sums = known.noise.defects, []
    for lines in known.families:
        may_have_gains = (
            not lines.are_narrow
            and len(values) >= MANY_BANDS
            and any(family.lines == lines for family in defects.stripes)
        )
        gains = gain_sums(lines, values, usable, rows, columns, defects.impulses.predictor) if may_have_gains else None
        sums.append(_Sums(StripeSums.of(lines, pixels, rows, columns), gains))
    return sums


def _slant(survey: Survey, sample: Cleaned, noise: BandNoise, height: int, width: int) -> Lines | None:
    """Search the fine detail of some weak components, in which the scene has little say."""
    whole = sample.marks.usable.flatten(1).all(1).nonzero()[:_SLANT_PATCHES, 0]
    if len(whole) < 4:
        return None
    white = mix(noise.whitener(), sample.values.index_select(1, whole))
    detail = diagonal_detail(white).flatten(1)
    axes = principal_axes(detail @ detail.T)[1][:, min(3, len(white) // 3) :]
    chosen = (torch.linspace(0, 1, _SLANT_CHANNELS).square() * (axes.shape[1] - 1) * 0.8).round().long().unique()
    channels = mix(axes[:, chosen].T.float(), white)
    channels -= F.avg_pool2d(channels, 5, 1, 2, count_include_pad=False)
    channels /= channels.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1e-9)
    rows, columns = (place[whole].expand(-1, PATCH, PATCH).flatten() for place in survey.places())
    return find_slant(Pixels(channels.flatten(1), rows, columns, height, width))


def _twins(survey: Survey) -> Tensor:
    """For each band, the first one that it equals, as far as the survey can tell."""
    first, twins = dict[bytes, int](), []
    fingerprints = torch.cat([survey.patches[:, :64].flatten(1), survey.low[:, None], survey.high[:, None]], 1)
    for band, values in enumerate(fingerprints):
        twins.append(first.setdefault(values.nan_to_num(torch.inf).numpy().tobytes(), band))
    return torch.tensor(twins)


def _in_standard_units(covariance: Tensor, reading: Reading) -> BandNoise:
    live = covariance[reading.units.live][:, reading.units.live]
    sigma = live.diagonal().sqrt()
    correlation = live / sigma / sigma[:, None]
    is_shared = bool((correlation - torch.eye(len(sigma))).abs().max() > 1e-6)
    return BandNoise((sigma / reading.units.spread).clamp(min=LEAST_NOISE), correlation if is_shared else None)
