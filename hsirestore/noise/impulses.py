"""Impulses: values that the rest of their spectrum makes implausible, and that no neighbour bears out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import any_along, around, put_spectra, spectra_at
from hsirestore.noise.prediction import Predictor, first_guess, fit_predictor
from hsirestore.noise.survey import extremes

LEAST_BANDS = 8  # with fewer, a spectrum says too little about any one of its values
_RATES = 1e-5, 1e-3, 0.4  # a band's share of impulses: the least, the fit's first, and the most
_TOUCHING = [4, *range(9, 13), *range(14, 18), 22]  # in a cube of 3×3×3: the middle's pixel, and its band
_ALIKE = 4  # the ratio within which the values of a feature agree, if they are half way to being impulses
_TYPICAL = 0.8  # a spectrum's typical z-score, which is 0.68 for plain noise, is scaled down to this
_PHOTONS = 1.5  # in counts: added to a value's deviation, as the tail of a small Poisson count is far from normal
_TURNS = 8  # at most, of fitting the rates and then the predictor
_SETTLED = 0.05  # the change in a band's deviation at which the turns end


class Impulses(NamedTuple):
    """A value is normal around its prediction or, at its band's `rate`, drawn evenly from a range of width `reach`."""

    predictor: Predictor
    rate: Tensor  # (bands, 1)
    low: Tensor  # (bands, 1): each band's least value in the sample
    reach: Tensor  # (bands, 1): and from there to its greatest
    photon: Tensor  # (bands, 1): the size of one count, or 0

    def log_odds(self) -> Tensor:
        """Of an impulse against noise, at a z-score of 0: `rate / reach` over `(1 − rate) / (√(2π) deviation)`."""
        narrowness = (self.predictor.deviation / self.reach).clamp(max=0.25)
        return (self.rate / (1 - self.rate) * math.sqrt(2 * math.pi) * narrowness).log()

    def threshold(self) -> Tensor:
        """The z-score from which an impulse is the likelier."""
        return (-2 * self.log_odds()).sqrt() * photon_tail(self.photon / self.predictor.deviation)

    def repair(self, x: Tensor, unknown: Tensor | None, usable: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """In place, estimate the unknown values and the impulses of `(bands, n, h, w)`. Unusable pixels get the mean.

        It gives the band and the flat pixel index of each impulse. It also gives each value's z-score as
        `(bands, pixels)`, which is 0 where it is unknown or a feature.
        """
        predictor, threshold, spectra = self.predictor, self.threshold(), x.view(len(x), -1)
        if not usable.all():
            torch.where(usable.flatten(), spectra, predictor.mean, out=spectra)
        given = torch.zeros(1, 1, dtype=torch.bool, device=x.device).expand_as(spectra)
        if unknown is not None:
            given, gappy = unknown.flatten(1), any_along(unknown, 0)
            put_spectra(spectra, gappy, self._without_gaps(spectra_at(x, gappy), spectra_at(given, gappy)))
        z_scores = predictor.z_scores(spectra)
        # The bands' thresholds are much alike, so the least of them rules out most pixels.
        is_suspect = z_scores.amax(0).maximum(-z_scores.amin(0)) > threshold.min()
        pixels = is_suspect.nonzero()[:, 0]
        if len(x) < LEAST_BANDS or not len(pixels):
            return (pixels[:0], pixels[:0]), z_scores

        # A large impulse drags the fit of its whole spectrum, so the suspects are judged again with those out.
        measured, known = spectra_at(spectra, is_suspect), ~spectra_at(given, is_suspect)
        own, estimate = _against_its_spectrum(spectra_at(z_scores, is_suspect)), measured
        for _ in range(2):
            found = (own.abs() > threshold) & known
            estimate = predictor.filled(torch.where(found | ~known, estimate, measured), found | ~known)
            own = _against_its_spectrum(predictor.z_scores(estimate) + (measured - estimate) / predictor.deviation)
        found &= own.abs() > threshold
        put_spectra(z_scores, is_suspect, own * known)

        band, place = found.nonzero(as_tuple=True)
        is_feature = self._are_features(z_scores, band, pixels[place], x.shape)
        found[band[is_feature], place[is_feature]] = False
        z_scores[band[is_feature], pixels[place[is_feature]]] = 0
        put_spectra(
            spectra, is_suspect, predictor.filled(torch.where(found | ~known, estimate, measured), found | ~known)
        )
        return (band[~is_feature], pixels[place[~is_feature]]), z_scores

    def _without_gaps(self, spectra: Tensor, unknown: Tensor) -> Tensor:
        """Where a band is unknown over a whole area, its prediction may stray, so it is held near its range."""
        filled = self.predictor.filled(first_guess(spectra, unknown), unknown)
        return torch.where(unknown, filled.clamp(self.low - self.reach / 2, self.low + 1.5 * self.reach), spectra)

    def _are_features(self, z_scores: Tensor, band: Tensor, pixel: Tensor, shape: torch.Size) -> Tensor:
        """Which suspects have so many neighbours like themselves that impulses would do so at under the least rate."""
        own, rate = z_scores[band, pixel], self.rate[band, 0]
        index, inside = around(band * z_scores.shape[1] + pixel, shape, (1, 0, 1, 1))
        others = (z_scores.flatten()[index] * inside)[_TOUCHING] * own.sign()
        is_alike = (others > (own.abs() / _ALIKE).maximum(self.threshold()[band, 0] / 2)) & (
            others < _ALIKE * own.abs()
        )
        # Each may be another impulse, of which about one in three is like this one, or it may be noise.
        chances = (len(others) * (rate / 3 + torch.erfc(others / math.sqrt(2)) / 2)).where(is_alike, 1)
        alike = is_alike.sum(0).to(own.dtype)
        chance = rate * chances.prod(0) / (alike + 1).lgamma().exp()
        # Where the suspects of a band touch far more often than chance would have it, its model is wrong.
        counts, touching = (
            torch.zeros_like(self.rate[:, 0]).index_add_(0, band, x) for x in (torch.ones_like(alike), alike)
        )
        is_clustered = touching > counts * (1 + len(others) * self.rate[:, 0] / 2)
        return (chance < _RATES[0]) | (is_clustered[band] & (alike > 0))


def fit_impulses(
    x: Tensor, unknown: Tensor | None, usable: Tensor, photon: Tensor, start: Impulses | None = None
) -> Impulses:
    """Fit the predictor and the rates by turns, each with the other's help, on `(bands, n, h, w)` images."""
    gaps = torch.zeros_like(x, dtype=torch.bool) if unknown is None else unknown
    pixels, counted, (least, first, most) = usable.sum(), (~gaps & usable).flatten(1), _RATES
    counts, model = counted.sum(1), start
    if model is None:
        low, high = (end[:, None] for end in extremes(x.flatten(1).where(counted, torch.nan)))
        low, guess = low.clamp(max=0), spectra_at(first_guess(x.flatten(1), gaps.flatten(1)), usable)
        rate, reach = torch.full_like(low, first), (high - low).clamp(min=1)
        model = Impulses(fit_predictor(guess, counts / pixels), rate, low, reach, photon.to(x.device)[:, None])
    for _ in range(_TURNS):
        repaired, previous = x.clone(memory_format=torch.contiguous_format), model.predictor
        (bands, _), z_scores = model.repair(repaired, unknown, usable)
        for _ in range(2):
            chance = (model.log_odds() * (1 - (z_scores / model.threshold()).square().clamp(max=10))).sigmoid()
            model = model._replace(rate=((chance * counted).sum(1) / counts.clamp(min=1)).clamp(least, most)[:, None])
        measured = (counts - bands.bincount(minlength=len(x))) / pixels
        model = model._replace(predictor=fit_predictor(spectra_at(repaired, usable), measured))
        change = (model.predictor.deviation / previous.deviation).log().abs().cpu()
        if change.quantile(0.95) < _SETTLED and change.max() < 3 * _SETTLED:
            break
    return model


def photon_tail(photon: Tensor) -> Tensor:
    """The factor on the deviation of counts for their tail to be a normal one, from a count's size in deviations."""
    return (1 + (_PHOTONS * photon).square()).sqrt()


def _against_its_spectrum(z_scores: Tensor) -> Tensor:
    """A spectrum that fits badly all along is a rare material, or a noisier place, and not a run of impulses."""
    typical = z_scores.abs().sqrt_().mean(0).square_()
    return z_scores / typical.div_(_TYPICAL).clamp_(min=1)
