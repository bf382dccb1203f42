"""The noise's covariance between bands, from the finest diagonal detail.

That detail holds no stripes and little of the scene. Its covariance is a scene of low rank, plus noise that only
nearby bands share. The two are fitted by turns, as in factor analysis.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import noise_edge, principal_axes
from hsirestore.noise.prediction import LEAST_NOISE, unique_variance

MANY_BANDS = 24  # with fewer, the scene's rank may be as large as the band count
_MOST_BANDS = 256  # fitted together; more are split into runs, so that the time grows in proportion
_LAGS = 8  # how far apart two bands may be and still share noise
_LEAST_CORRELATION = 0.1  # between neighbours; below it the noise is taken for independent
_SMOOTHING = 12  # bands, over which a lag's correlation is averaged
_FLOOR = 0.02  # under the correlation's eigenvalues, where their error would outweigh them
_CAPPED_TURNS, _FREE_TURNS = 6, 6  # of the fit: with the scene's rank held low, and then without
_MOST_RANK = 0.41  # of the bands. Hyperion's scenes need 0.38, and texture that passes for noise 0.43 or more
_OWN = 1.5  # times its shared noise, from which the variance that is unique to a band is noise too
_MARGIN = 1.1  # on the noise edge


class BandNoise(NamedTuple):
    """In standard units, and in float64."""

    sigma: Tensor  # (bands,)
    correlation: Tensor | None  # (bands, bands), or None if the bands are independent
    confidence: float = 1.0  # the share of it that is safe to remove

    @staticmethod
    def of(covariance: Tensor) -> "BandNoise":
        sigma = covariance.diagonal().sqrt()
        return BandNoise(sigma, covariance / sigma / sigma[:, None])

    def covariance(self) -> Tensor:
        correlation = torch.eye(len(self.sigma)) if self.correlation is None else self.correlation
        return correlation * self.sigma * self.sigma[:, None]

    def whitening(self) -> tuple[Tensor, Tensor]:
        """The matrix that leaves unit noise in independent bands, and its inverse."""
        if self.correlation is None:
            return torch.diag(1 / self.sigma), torch.diag(self.sigma)
        variances, axes = torch.linalg.eigh(self.correlation)
        roots = variances.clamp(min=_FLOOR).sqrt()
        return (axes / roots) @ axes.T / self.sigma, self.sigma[:, None] * (axes * roots) @ axes.T

    def whitener(self) -> Tensor:
        """The first of those for `mix`, in float32: only its diagonal, if it has nothing else."""
        return (1 / self.sigma if self.correlation is None else self.whitening()[0]).float()


def diagonal_detail(x: Tensor) -> Tensor:
    """`(…, h − 1, w − 1)`, scaled to keep the variance of noise that is independent between pixels."""
    return x.diff(dim=-2).diff(dim=-1).div_(2)


def fit_band_noise(covariance: Tensor, count: int, may_share: bool = True) -> BandNoise:
    """From the covariance of `count` independent samples of the detail."""
    size = min(_MOST_BANDS, max(count // 4, 1))
    runs = torch.arange(len(covariance)).tensor_split(math.ceil(len(covariance) / size))
    parts = [_fit_run(covariance[run][:, run], count, may_share) for run in runs]
    sigma = torch.cat([part.sigma for part in parts])
    if all(part.correlation is None for part in parts):
        return BandNoise(sigma, None)
    blocks = (torch.eye(len(part.sigma)).double() if part.correlation is None else part.correlation for part in parts)
    variances, axes = torch.linalg.eigh(torch.block_diag(*blocks))
    valid = (axes * variances.clamp(min=1e-6)) @ axes.T  # cutting off the far lags may have left it indefinite
    return BandNoise(sigma, BandNoise.of(valid).correlation)


def _fit_run(covariance: Tensor, count: int, may_share: bool) -> BandNoise:
    shared = _fit_shared(covariance, count) if may_share and len(covariance) >= MANY_BANDS else None
    if shared is not None:
        return shared
    # What regression on the other bands leaves of a band is its own noise, and a little of theirs.
    variance = unique_variance(covariance, count)
    for _ in range(2):
        noise = BandNoise(variance.clamp(min=LEAST_NOISE**2).sqrt(), None)
        variance = _without_scene(covariance, noise, count, len(covariance) // 2)[0].diagonal()
    return BandNoise(variance.clamp(min=LEAST_NOISE**2).sqrt(), None)


def _fit_shared(covariance: Tensor, count: int) -> BandNoise | None:
    """Noise that nearby bands share, or `None` if they share none, or if it might be the scene's own texture."""
    bands, noise = len(covariance), BandNoise(covariance.diagonal().clamp(min=LEAST_NOISE**2).sqrt(), None)
    for turn in range(_CAPPED_TURNS + _FREE_TURNS):
        # Shared noise looks like many weak components, so at first the scene is allowed only a few.
        rest, rank = _without_scene(
            covariance, noise, count, max(4, bands // 8) if turn < _CAPPED_TURNS else bands // 2
        )
        noise = _banded(rest)
        if noise.correlation is None and turn > 0:
            return None
    if rank > _MOST_RANK * bands:
        return None
    # A band far noisier than its neighbours has passed for a component of the scene.
    shared = noise.covariance()
    expected = 1 / noise.whitening()[0].square().sum(0)
    unique = unique_variance(covariance, count)
    return BandNoise.of(shared + torch.diag((unique - expected).clamp(min=0) * (unique > _OWN * shared.diagonal())))


def _without_scene(covariance: Tensor, noise: BandNoise, count: int, most: int) -> tuple[Tensor, int]:
    """The covariance less what its strongest components, at `most` so many, hold beyond this noise; and how many."""
    whiten, colour = noise.whitening()
    variances, axes = principal_axes(whiten @ covariance @ whiten.T)
    rank = min(most, int((variances > _MARGIN * noise_edge(len(covariance), count)).sum()))
    scene = colour @ axes[:, :rank] * (variances[:rank] - 1).sqrt()
    return covariance - scene @ scene.T, rank


def _banded(covariance: Tensor) -> BandNoise:
    """Keep the correlations of nearby bands, each averaged along the spectrum, until the first that is negligible."""
    sigma = covariance.diagonal().clamp(min=LEAST_NOISE**2).sqrt()
    measured, correlation = covariance / sigma / sigma[:, None], torch.eye(len(sigma)).double()
    for lag in range(1, _LAGS + 1):
        along = measured.diagonal(lag)
        if along.median().abs() < (_LEAST_CORRELATION if lag == 1 else _FLOOR / 2):
            break
        places = torch.arange(len(along))
        weights = (-(places - places[:, None]).square() / (2 * _SMOOTHING**2)).double().softmax(1)
        correlation += torch.diag(weights @ along, lag) + torch.diag(weights @ along, -lag)
    return BandNoise(sigma, correlation if lag > 1 else None)
