"""What the rest of a spectrum says of any one value. This fills unknown values, and shows up impulses."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import any_along, noise_edge, principal_axes, second_moments

LEAST_NOISE = 3e-4  # in standard units; a cleaner band would exhaust float32 once whitened
_FILL_STEPS = 12  # at most, of conjugate gradients
_FILL_TOLERANCE = 1e-3  # in units of the noise's variance


class Predictor(NamedTuple):
    """A normal distribution of spectra: a few principal components, and what is unique to each band."""

    mean: Tensor  # (bands, 1)
    deviation: Tensor  # (bands, 1): of a value, given the rest of its spectrum
    coupling: Tensor  # (bands, bands): the inverse covariance, scaled to a diagonal of ones

    def surprise(self, spectra: Tensor) -> Tensor:
        """How many deviations each value of `(bands, n)` spectra lies from what the others predict."""
        matrix = self.coupling / self.deviation.T
        return torch.addmm(-matrix @ self.mean, matrix, spectra)

    def filled(self, spectra: Tensor, unknown: Tensor) -> Tensor:
        """`(bands, n)` spectra with their unknown values moved to the likeliest, by conjugate gradients."""
        bands = any_along(unknown, 1).nonzero()[:, 0]
        if not len(bands):
            return spectra
        free, coupling = unknown[bands].to(spectra.dtype), self.coupling[bands][:, bands]
        matrix = self.coupling[bands] / self.deviation.T
        residual = torch.addmm(matrix @ self.mean, matrix, spectra, alpha=-1).mul_(free)
        change, direction, size = torch.zeros_like(residual), residual.clone(), residual.square().sum(0)
        for _ in range(_FILL_STEPS):
            step = (coupling @ direction).mul_(free)
            length = size / (direction * step).sum(0).clamp(min=1e-12)
            change.addcmul_(direction, length)
            previous, size = size, residual.addcmul_(step, length, value=-1).square().sum(0)
            if size.max() < _FILL_TOLERANCE:
                break
            direction = torch.addcmul(residual, direction, size / previous.clamp(min=1e-12))
        return spectra.index_add(0, bands, change.mul_(self.deviation[bands]))


def fit_predictor(spectra: Tensor, measured: Tensor) -> Predictor:
    """From `(bands, n)` spectra, of which each band's share `measured` was not filled in."""
    bands, count = spectra.shape
    mean = spectra.mean(1, keepdim=True)
    covariance, measured = second_moments(spectra - mean), measured.double().clamp(min=0.05)
    # A filled value has no noise, so its band's is put back.
    unique = (unique_variance(covariance, count) / measured).sqrt().clamp(min=LEAST_NOISE)
    variances, axes = principal_axes(covariance / unique / unique[:, None] + torch.diag(1 - measured))
    shrinking = (1 - 1 / variances).where(variances > noise_edge(bands, count), 0)
    precision = torch.eye(bands, dtype=axes.dtype) - (axes * shrinking) @ axes.T
    confidence = precision.diagonal().clamp(min=1e-6).sqrt()
    return Predictor(
        mean, (unique / confidence).float()[:, None], (precision / confidence / confidence[:, None]).float()
    )


def unique_variance(covariance: Tensor, count: int) -> Tensor:
    """Each band's residual variance, regressed on as many of the bands around it as `count` pixels can support."""
    parts = []
    for group in torch.arange(len(covariance)).tensor_split(math.ceil(len(covariance) / max(count // 4, 1))):
        block = covariance[group][:, group]
        ridge = torch.diag(1e-10 * block.diagonal() + 1e-12)
        parts.append(count / (count - len(group)) / (block + ridge).inverse().diagonal())
    return torch.cat(parts)


def first_guess(spectra: Tensor, unknown: Tensor) -> Tensor:
    """A copy of `(bands, n)` in which each unknown value is that of the nearest band before it, or else after it."""
    guess, gappy = spectra.masked_fill(unknown, 0), set(any_along(unknown, 1).nonzero()[:, 0].tolist())
    for order in (range(len(spectra) - 1, -1, -1), range(len(spectra))):
        for previous, band in pairwise(order):
            if band in gappy:
                guess[band] = torch.where(unknown[band], guess[previous], guess[band])
    return guess
