"""What the rest of a spectrum says of any one value. This fills unknown values, and shows up impulses."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import any_along, conjugate_gradients, mix, mixed_into, second_moments
from hsirestore.noise.covariance import whitening_by
from hsirestore.noise.low_rank import LEAST_NOISE, band_sets, principal_components, scene_loadings, unique_variance

CACHED = 2**18  # values that are worked on at once
_STEPS = 12, 0.03  # of conjugate gradients, at most; and the error at which they end, in units of the noise
_RIDGE = 1e-6  # above the rounding of the axes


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
        if not spectra.shape[1]:
            return spectra
        step = max(CACHED // len(spectra), 1) if spectra.is_cpu else spectra.shape[1]
        return torch.cat([*map(self._filled, spectra.split(step, 1), unknown.split(step, 1))], 1)

    def _filled(self, spectra: Tensor, unknown: Tensor) -> Tensor:
        """By Woodbury's identity, the system has only as many unknowns as there are axes.

        Those are first turned so that it is the identity for a spectrum with the average gaps.
        """
        free, axes = unknown.to(spectra.dtype), self.axes.cpu().double()
        change, usual = self.z_scores(spectra).mul_(-self.sigma / self.deviation).mul_(free), free.mean(1, keepdim=True)
        system = torch.eye(axes.shape[1]) * (1 + _RIDGE) - axes.T @ (axes * usual.cpu())
        axes, unusual = (axes @ whitening_by(system)[1].T).float().to(spectra.device), free - usual
        along = conjugate_gradients(lambda x: x - mix(axes.T, mix(axes, x).mul_(unusual)), mix(axes.T, change), *_STEPS)
        return spectra.addcmul(mixed_into(change, axes, along).mul_(free), self.sigma)


def fit_predictor(spectra: Tensor, measured: Tensor) -> Predictor:
    """From `(bands, n)` spectra, of which each band's share `measured` was not filled in."""
    mean, count = spectra.mean(1, keepdim=True), spectra.shape[1]
    centred, measured = spectra - mean, measured.cpu().clamp(min=0.05)
    unique = torch.empty(len(spectra), dtype=torch.float64)
    for bands in band_sets(*spectra.shape):  # a run of bands would predict the noise that they share
        unique[bands] = unique_variance(second_moments(centred[bands]), count)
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
