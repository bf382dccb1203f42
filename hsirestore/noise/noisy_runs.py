"""A few neighbouring bands that share far stronger noise than the rest, as at the end of a resampled spectrum.

Those bands predict each other, so their noise passes for a component of the scene. But no scene has a component that
shows in a few bands alone, and yet has no structure in space.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import second_moments
from hsirestore.noise.covariance import BandNoise, diagonal_detail

_RUN = 12  # bands that are tested together; runs overlap by two thirds
_LOUD = 4  # times the variance of the known noise, from which a pattern is looked at
_FLAT = 1.25  # its coarser detail over its finest, relative to the probes', up to which it has no structure
_PEAKED = 4  # its kurtosis, beyond which it may be a few small features; noise has 3
_SAMPLES_A_BAND = 8  # with fewer, the regression on the other bands would explain noise too
_MOST_PATTERNS = 24  # added to the noise, the loudest first


def with_noisy_runs(noise: BandNoise, patches: Tensor, probes: Tensor) -> BandNoise:
    """The `noise` in the diagonal detail of `(bands, patches, side, side)`, with what such runs add to it."""
    bands, count = len(patches), patches[0, :, 1:, 1:].numel()
    if noise.correlation is None or not len(probes) or bands < 2 * _RUN or count < _SAMPLES_A_BAND * bands:
        return noise
    fine, coarse = (diagonal_detail(x).flatten(1) for x in (patches, 2 * F.avg_pool2d(patches, 2)))
    finest, coarser = second_moments(fine), second_moments(coarse)

    def rise(mixtures: Tensor) -> Tensor:
        return ((mixtures @ coarser) * mixtures).sum(-1) / ((mixtures @ finest) * mixtures).sum(-1)

    runs = torch.tensor([*range(0, bands - _RUN, _RUN // 3), bands - _RUN])[:, None] + torch.arange(_RUN)
    precision = (finest + torch.diag(1e-6 * noise.sigma.square())).inverse()
    flat = _FLAT * rise(probes.double()).median()
    for _ in range(_MOST_PATTERNS):
        ratios, patterns = _unexplained(precision, noise, runs)
        mixtures = patterns @ precision  # each gives its pattern's strength at a pixel, at unit variance
        suspects = ((ratios > _LOUD) & (rise(mixtures) < flat)).nonzero()[:, 0]
        suspects = suspects[(mixtures[suspects].float() @ fine).pow(4).mean(1) < _PEAKED]
        if not len(suspects):
            break
        loudest = suspects[ratios[suspects].argmax()]
        noise = BandNoise.of(
            noise.covariance() + patterns[loudest].outer(patterns[loudest]) * (1 - 1 / ratios[loudest])
        )
    return noise


def _unexplained(precision: Tensor, noise: BandNoise, runs: Tensor) -> tuple[Tensor, Tensor]:
    """For each run, the loudest pattern that the other bands leave unexplained, and first its ratio to the noise."""
    whiten, within = noise.whitening()[0], (runs[:, :, None], runs[:, None])
    left, root = precision[within].inverse(), torch.linalg.cholesky((whiten.T @ whiten)[within])
    ratios, axes = (part[..., -1:] for part in torch.linalg.eigh(root.mT @ left @ root))
    patterns = (left @ root @ axes)[..., 0] / ratios.sqrt()
    return ratios[:, 0], patterns.new_zeros(len(runs), len(precision)).scatter_(1, runs, patterns)
