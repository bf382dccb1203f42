"""What the rest of a spectrum says of any one value. This fills unknown values, and shows up impulses: values that it
makes implausible, and that no neighbour bears out.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core import algebra
from hsirestore._core.algebra import any_along, around, mix, mixed_into, put_spectra, spectra_at
from hsirestore.noise.low_rank import LEAST_NOISE, band_sets, principal_components, scene_loadings, unique_variance

CACHED = 2**18  # values that are worked on at once
LEAST_BANDS = 8  # with fewer, a spectrum says too little about any one of its values
_LEAST_RATE, _FIRST_RATE, _MOST_RATE = 1e-5, 1e-3, 0.4  # a band's share of impulses
_TOUCHING = [4, *range(9, 13), *range(14, 18), 22]  # in a cube of 3×3×3: the middle's pixel, and its band
_ALIKE = 4  # the ratio within which the values of a feature agree, if they are half way to being impulses


class Predictor(NamedTuple):
    """A normal distribution of spectra. Over `sigma`, their inverse covariance is `1 − axes @ axes.T`."""

    mean: Tensor  # (bands, 1)
    sigma: Tensor  # (bands, 1): of what is unique to each band
    axes: Tensor  # (bands, rank): the scene's, each as long as the root of its share of scene
    deviation: Tensor  # (bands, 1): of a value, given the rest of its spectrum

    def z_scores(self, spectra: Tensor) -> Tensor:
        """How many deviations each value of `(bands, n)` spectra lies from what the others predict."""
        scale = self.deviation / self.sigma
        scaled = torch.addcmul(-self.mean * scale / self.sigma, spectra, scale / self.sigma)
        return mixed_into(scaled, -self.axes * scale, mix((self.axes / scale).T, scaled))

    def filled(self, spectra: Tensor, unknown: Tensor) -> Tensor:
        """`(bands, n)` spectra with their unknown values moved to the likeliest."""
        step = max(CACHED // len(spectra) if spectra.is_cpu else spectra.shape[1], 1)
        parts = map(self._filled, spectra.split(step, 1), unknown.split(step, 1))
        return torch.cat([*parts], 1) if spectra.numel() else spectra

    def _filled(self, spectra: Tensor, unknown: Tensor) -> Tensor:
        """By Woodbury's identity, the system has only as many unknowns as there are axes.

        Those are first turned so that it is the identity for a spectrum with the average gaps.
        """
        free, axes = unknown.to(spectra.dtype), self.axes.cpu().double()
        change, usual = self.z_scores(spectra).mul_(-self.sigma / self.deviation).mul_(free), free.mean(1, keepdim=True)
        system = torch.eye(axes.shape[1]) * (1 + 1e-6) - axes.T @ (axes * usual.cpu())  # a ridge above their rounding
        axes, unusual = (axes @ algebra.whitening_by(system)[1].T).float().to(spectra.device), free - usual
        along = algebra.conjugate_gradients(
            lambda x: x - mix(axes.T, mix(axes, x).mul_(unusual)), mix(axes.T, change), steps=12, tolerance=0.03
        )
        return spectra.addcmul(mixed_into(change, axes, along).mul_(free), self.sigma)


def fit_predictor(spectra: Tensor, measured: Tensor) -> Predictor:
    """From `(bands, n)` spectra, of which each band's share `measured` was not filled in."""
    mean, count = spectra.mean(1, keepdim=True), spectra.shape[1]
    centred, measured = spectra - mean, measured.cpu().clamp(min=0.05)
    unique = torch.empty(len(spectra), dtype=torch.float64)
    for bands in band_sets(*spectra.shape):  # a run of bands would predict the noise that they share
        unique[bands] = unique_variance(algebra.second_moments(centred[bands]), count)
    sigma = (unique / measured).sqrt().clamp(min=LEAST_NOISE).float()  # a filled value has no noise
    loadings = scene_loadings(*principal_components(mix(1 / sigma, centred)), count)
    axes = loadings / (1 + loadings.square().sum(0)).sqrt()
    deviation = sigma / (1 - axes.square().sum(1)).clamp(min=1e-4).sqrt()
    return Predictor(mean, *(part.float().to(mean.device) for part in (sigma[:, None], axes, deviation[:, None])))


def first_guess(spectra: Tensor, unknown: Tensor) -> Tensor:
    """A copy of `(bands, n)` in which each unknown value is that of the nearest band before it, or else after it."""
    guess, gappy = spectra.nan_to_num(), set(any_along(unknown, 1).nonzero()[:, 0].tolist())
    for order in (range(len(spectra) - 1, -1, -1), range(len(spectra))):
        for previous, band in pairwise(order):
            if band in gappy:
                guess[band].lerp_(guess[previous], unknown[band].to(guess.dtype))
    return guess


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
            own, gaps = spectra_at(x, gappy), spectra_at(given, gappy)
            # Where a band is unknown over a whole area, its prediction may stray, so it is held near its range.
            filled = predictor.filled(first_guess(own, gaps), gaps)
            put_spectra(x, gappy, filled.clamp(self.low - self.reach / 2, self.low + 1.5 * self.reach).where(gaps, own))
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
            estimate = predictor.filled(estimate.where(found | ~known, measured), found | ~known)
            own = _against_its_spectrum(predictor.z_scores(estimate) + (measured - estimate) / predictor.deviation)
        found &= own.abs() > threshold
        put_spectra(z_scores, is_suspect, own * known)

        band, place = found.nonzero(as_tuple=True)
        is_feature = self._are_features(z_scores, band, pixels[place], x.shape)
        found[band[is_feature], place[is_feature]] = False
        z_scores[band[is_feature], pixels[place[is_feature]]] = 0
        put_spectra(x, is_suspect, predictor.filled(estimate.where(found | ~known, measured), found | ~known))
        return (band[~is_feature], pixels[place[~is_feature]]), z_scores

    def _are_features(self, z_scores: Tensor, band: Tensor, pixel: Tensor, shape: torch.Size) -> Tensor:
        """Which suspects have so many neighbours like themselves that impulses would do so at under the least rate."""
        own, rates = z_scores[band, pixel], self.rate[:, 0]
        index, inside = around(band * z_scores.shape[1] + pixel, shape, (1, 0, 1, 1))
        others, size, rate = (z_scores.flatten()[index] * inside)[_TOUCHING] * own.sign(), own.abs(), rates[band]
        is_alike = (others > (size / _ALIKE).maximum(self.threshold()[band, 0] / 2)) & (others < _ALIKE * size)
        # Each may be another impulse, of which about one in three is like this one, or it may be noise.
        chances = (len(others) * (rate / 3 + torch.erfc(others / math.sqrt(2)) / 2)).where(is_alike, 1)
        alike = is_alike.sum(0).to(own.dtype)
        chance = rate * chances.prod(0) / (alike + 1).lgamma().exp()
        # Where the suspects of a band touch far more often than chance would have it, its model is wrong.
        counts, touching = (torch.zeros_like(rates).index_add_(0, band, x) for x in (torch.ones_like(alike), alike))
        is_clustered = touching > counts * (1 + len(others) * rates / 2)
        return (chance < _LEAST_RATE) | (is_clustered[band] & (alike > 0))


def fit_impulses(x: Tensor, unknown: Tensor | None, usable: Tensor, photon: Tensor, model: Impulses | None) -> Impulses:
    """Fit the predictor and the rates by turns on `(bands, n, h, w)` images, starting from any earlier `model`."""
    gaps = torch.zeros_like(x, dtype=torch.bool) if unknown is None else unknown
    pixels, counted = usable.sum(), (~gaps & usable).flatten(1)
    counts = counted.sum(1)
    if model is None:
        low, high = (end[:, None] for end in algebra.extremes(x.flatten(1).where(counted, torch.nan)))
        low, guess = low.clamp(max=0), spectra_at(first_guess(x.flatten(1), gaps.flatten(1)), usable)
        rate, reach = torch.full_like(low, _FIRST_RATE), (high - low).clamp(min=1)
        model = Impulses(fit_predictor(guess, counts / pixels), rate, low, reach, photon.to(x.device)[:, None])
    for _ in range(8):
        repaired, previous = x.clone(memory_format=torch.contiguous_format), model.predictor
        (bands, _), z_scores = model.repair(repaired, unknown, usable)
        for _ in range(2):
            chance = (model.log_odds() * (1 - (z_scores / model.threshold()).square().clamp(max=10))).sigmoid()
            rate = (chance * counted).sum(1) / counts.clamp(min=1)
            model = model._replace(rate=rate.clamp(_LEAST_RATE, _MOST_RATE)[:, None])
        measured = (counts - bands.bincount(minlength=len(x))) / pixels
        model = model._replace(predictor=fit_predictor(spectra_at(repaired, usable), measured))
        change = (model.predictor.deviation / previous.deviation).log().abs().cpu()
        if change.quantile(0.95) < 0.05 and change.max() < 0.15:
            break
    return model


def photon_tail(photon: Tensor) -> Tensor:
    """The factor on the deviation of counts for their tail to be a normal one, from a count's size in deviations."""
    return (1 + (1.5 * photon).square()).sqrt()


def _against_its_spectrum(z_scores: Tensor) -> Tensor:
    """A spectrum that fits badly all along is a rare material, or a noisier place, and not a run of impulses."""
    typical = z_scores.abs().sqrt_().mean(0).square_()  # 0.68 for plain noise
    return z_scores / typical.div_(0.8).clamp_(min=1)
