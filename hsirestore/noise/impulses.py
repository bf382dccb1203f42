"""Impulses: values that the rest of their spectrum makes implausible, and that no neighbour bears out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import AROUND, any_along, spectra_at, with_spectra
from hsirestore.noise.prediction import Predictor, first_guess, fit_predictor

LEAST_BANDS = 8  # with fewer, a spectrum says too little about any one of its values
_RATES = 1e-5, 0.4  # the least and the most that a band's share of impulses is taken to be
_FIRST_RATE = 1e-3  # the share at which the fit starts, and under which impulses are rare
_COMMON = 0.02  # the share from which impulses often touch by chance, so that neighbours prove nothing
_CLUSTERED = 0.25  # unless this share of them is in extended groups, which chance does not give
_SEEN_OFTEN = 2e-4  # impulses of a size are known to occur if this share of all values are lone ones that large
_ALIKE = 2  # the ratio within which the neighbours in an extended feature agree
_AKIN = 6  # and that for the two halves of a tiny one
_UNUSUAL = 3  # times the size of lone impulses, from which two that touch are a feature
_HINT = 2.5  # the surprise from which a neighbour counts at all
_PLAIN = 8  # and that from which a lone value is surely an impulse, and not the tail of the noise
_TYPICAL = 0.8  # a spectrum's typical surprise, which is 0.68 for plain noise, is scaled down to this
_PHOTONS = 1.5  # in counts: added to a value's deviation, as the tail of a small Poisson count is far from normal
_ROUNDS = 3  # a large impulse drags the fit of its whole spectrum, and hides smaller ones until it is out
_CACHED = 4096  # pixels that are worked on at once
_TURNS = 8  # at most, of fitting the rates and then the predictor
_SETTLED = 0.05  # the change in a band's deviation at which the turns end


class Repair(NamedTuple):
    values: Tensor  # (bands, n, h, w), with the unknown values and the impulses estimated
    impulses: tuple[Tensor, Tensor]  # the band and the flat pixel index of each
    lone_sizes: Tensor  # of those that touch no other, in standard units


class Impulses(NamedTuple):
    """A value is normal around its prediction or, at its band's `rate`, drawn evenly from a range of width `reach`."""

    predictor: Predictor
    rate: Tensor  # (bands, 1)
    low: Tensor  # (bands, 1): each band's least value in the sample
    reach: Tensor  # (bands, 1): and from there to its greatest
    photon: Tensor  # (bands, 1): the size of one count, or 0
    usual_size: float  # impulses up to about this size occur by themselves

    @property
    def are_rare(self) -> bool:
        """So rare that they move no mean of a line."""
        return not self.usual_size and bool(self.rate.max() < _FIRST_RATE)

    def log_odds(self) -> Tensor:
        """Of an impulse against noise, at a surprise of 0: `rate / reach` over `(1 − rate) / (√(2π) deviation)`."""
        narrowness = (self.predictor.deviation / self.reach).clamp(max=0.25)
        return (self.rate / (1 - self.rate) * math.sqrt(2 * math.pi) * narrowness).log()

    def threshold(self) -> Tensor:
        """The surprise from which an impulse is the likelier."""
        widening = (1 + (_PHOTONS * self.photon / self.predictor.deviation).square()).sqrt()
        return (-2 * self.log_odds()).sqrt() * widening

    def repair(self, x: Tensor, unknown: Tensor | None, usable: Tensor) -> Repair:
        """Estimate the unknown values and the impulses of `(bands, n, h, w)` images. Unusable pixels get the mean."""
        return self.examine(x, unknown, usable)[0]

    def examine(self, x: Tensor, unknown: Tensor | None, usable: Tensor) -> tuple[Repair, Tensor]:
        """The repair, and each value's surprise as `(bands, pixels)`, which is 0 where it is unknown or a feature."""
        predictor, threshold = self.predictor, self.threshold()
        spectra = x.flatten(1) if usable.all() else x.flatten(1).where(usable.flatten(), predictor.mean)
        given = torch.zeros(1, 1, dtype=torch.bool, device=x.device).expand_as(spectra)
        if unknown is not None:
            given, gappy = unknown.flatten(1), any_along(unknown, 0)
            spectra = with_spectra(spectra, gappy, self._without_gaps(spectra_at(x, gappy), spectra_at(given, gappy)))
        surprise = predictor.surprise(spectra)
        excess = torch.cat([part.abs().sub_(threshold).amax(0) for part in surprise.split(_CACHED, 1)])
        pixels = (excess > 0).nonzero()[:, 0]
        if len(x) < LEAST_BANDS or not len(pixels):
            return Repair(spectra.view_as(x), (pixels[:0], pixels[:0]), spectra[0, :0]), surprise

        measured, known = spectra[:, pixels], ~given[:, pixels]
        found, estimate = torch.zeros_like(known), measured
        own = _against_its_spectrum(surprise[:, pixels])
        for _ in range(_ROUNDS):
            found = (own.abs() > threshold) & known
            estimate = predictor.filled(torch.where(found | ~known, estimate, measured), found | ~known)
            own = _against_its_spectrum(predictor.surprise(estimate) + (measured - estimate) / predictor.deviation)
        found &= own.abs() > threshold
        surprise[:, pixels] = own * known

        band, place = found.nonzero(as_tuple=True)
        sizes = (measured - estimate)[band, place].abs()
        is_feature, is_lone = self._judge(surprise, band, pixels[place], sizes, x.shape[2:])
        found[band[is_feature], place[is_feature]] = False
        surprise[band[is_feature], pixels[place[is_feature]]] = 0
        estimate = predictor.filled(torch.where(found | ~known, estimate, measured), found | ~known)
        values = spectra.index_copy(1, pixels, estimate).view_as(x)
        return Repair(values, (band[~is_feature], pixels[place[~is_feature]]), sizes[is_lone]), surprise

    def _without_gaps(self, spectra: Tensor, unknown: Tensor) -> Tensor:
        """Where a band is unknown over a whole area, its prediction may stray, so it is held near its range."""
        filled = self.predictor.filled(first_guess(spectra, unknown), unknown)
        return torch.where(unknown, filled.clamp(self.low - self.reach / 2, self.low + 1.5 * self.reach), spectra)

    def _judge(
        self, surprise: Tensor, band: Tensor, pixel: Tensor, sizes: Tensor, shape: torch.Size
    ) -> tuple[Tensor, Tensor]:
        """Which suspects are part of a real feature, and which touch nothing like themselves."""
        (height, width), own = shape, surprise[band, pixel]
        row, column = pixel // width % height, pixel % width

        def ratio(bands_on: int, down: int, across: int) -> Tensor:
            """A neighbour's surprise over the suspect's, or its inverse if that is smaller; 0 past the edge."""
            inside = _within(band + bands_on, len(surprise)) & _within(row + down, height)
            inside &= _within(column + across, width)
            other = surprise[band + bands_on * inside, pixel + (down * width + across) * inside] * inside
            return torch.minimum(other / own, own / other).nan_to_num(0, 0, 0).clamp(min=0) * (other.abs() > _HINT)

        in_space = torch.stack([ratio(0, *step) for step in AROUND])
        in_spectrum = torch.stack([ratio(step, 0, 0) for step in (-1, 1)])
        is_extended = (in_space > 1 / _ALIKE).sum(0) >= 3
        has_partner = torch.cat([in_space, in_spectrum]).amax(0) > 1 / _AKIN
        is_feature = is_extended | has_partner & (sizes > _UNUSUAL * self.usual_size)
        counts, extended = (
            torch.zeros_like(self.rate[:, 0]).index_add_(0, band, part.float()) for part in (band >= 0, is_extended)
        )
        is_rare = (self.rate[:, 0] < _COMMON) | (extended > _CLUSTERED * counts)
        return is_feature & is_rare[band], ~has_partner & (own.abs() > _PLAIN)


def fit_impulses(
    x: Tensor, unknown: Tensor | None, usable: Tensor, photon: Tensor, start: Impulses | None = None
) -> Impulses:
    """Fit the predictor and the rates by turns, each with the other's help, on `(bands, n, h, w)` images."""
    gaps = torch.zeros_like(x, dtype=torch.bool) if unknown is None else unknown
    pixels, counted = usable.sum(), (~gaps & usable).flatten(1)
    if start is None:
        values = x.flatten(1).where(counted, torch.nan)
        low, high = values.nan_to_num(torch.inf).amin(1, True).clamp(max=0), values.nan_to_num(-torch.inf).amax(1, True)
        predictor = fit_predictor(
            spectra_at(first_guess(x.flatten(1), gaps.flatten(1)), usable), counted.sum(1) / pixels
        )
        start = Impulses(
            predictor, torch.full_like(low, _FIRST_RATE), low, (high - low).clamp(min=1), photon[:, None], 0
        )
    model, predictor = start._replace(usual_size=math.inf), start.predictor
    for _ in range(_TURNS):
        repair, surprise = model.examine(x, unknown, usable)
        for _ in range(2):
            chance = (model.log_odds() * (1 - (surprise / model.threshold()).square().clamp(max=10))).sigmoid()
            rate = (chance * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True).clamp(min=1)
            model = model._replace(rate=rate.clamp(*_RATES))
        measured = (counted.sum(1) - repair.impulses[0].bincount(minlength=len(x))) / pixels
        previous, predictor = predictor, fit_predictor(spectra_at(repair.values, usable), measured)
        model = model._replace(predictor=predictor)
        change = (predictor.deviation / previous.deviation).log().abs()
        if change.quantile(0.95) < _SETTLED and change.max() < 3 * _SETTLED:
            break
    rank = max(4, math.ceil(_SEEN_OFTEN * int(counted.sum())))
    usual = repair.lone_sizes.topk(rank).values[-1] if len(repair.lone_sizes) >= rank else 0
    return model._replace(usual_size=float(usual))


def _within(index: Tensor, size: int) -> Tensor:
    return (index >= 0) & (index < size)


def _against_its_spectrum(surprise: Tensor) -> Tensor:
    """A spectrum that fits badly all along is a rare material, or a noisier place, and not a run of impulses."""
    typical = surprise.abs().sqrt_().mean(0).square_()
    return surprise / typical.div_(_TYPICAL).clamp_(min=1)
