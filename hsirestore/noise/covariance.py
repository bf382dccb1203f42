"""The noise's covariance between bands, from the finest diagonal detail.

That detail holds no stripes and little of the scene. Its covariance is a scene of low rank, plus noise that only
nearby bands share. The two are fitted by turns, as in factor analysis.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, noise_edge, principal_axes, second_moments
from hsirestore.noise.chance import SIGNIFICANT
from hsirestore.noise.low_rank import ENOUGH_PIXELS, LEAST_NOISE, band_runs, scene_loadings, unique_variance

REACH = 8  # how far apart two bands may be and still share noise
_SHARED = 0.1, 0.97  # the correlation of neighbours within which they share noise; above it, it reaches too far
_OWN = 0.003  # the least share of a band's noise that is taken to be its own, which keeps the whitening well behaved
LOUD = 9  # the ratio of variances from which one noise drowns another
_TURNS = 4


class BandNoise(NamedTuple):
    """In standard units, and in float64."""

    sigma: Tensor  # (bands,)
    correlation: Tensor | None  # (bands, bands), or None if the bands are independent
    confidence: float = 1.0  # the share of it that is safe to remove

    @staticmethod
    def of(covariance: Tensor) -> "BandNoise":
        sigma = covariance.diagonal().clamp(min=1e-300).sqrt()
        correlation = (covariance / sigma / sigma[:, None]).fill_diagonal_(1)
        return BandNoise(sigma.clamp(min=LEAST_NOISE), correlation if correlation.triu(1).any() else None)

    def covariance(self) -> Tensor:
        correlation = torch.eye(len(self.sigma)) if self.correlation is None else self.correlation
        return correlation * self.sigma * self.sigma[:, None]

    def neighbours(self) -> Tensor:
        """Each band's correlation with the one before it."""
        return torch.zeros_like(self.sigma) if self.correlation is None else F.pad(self.correlation.diagonal(1), (1, 0))

    def of_bands(self, bands: slice) -> "BandNoise":
        return BandNoise(self.sigma[bands], None if self.correlation is None else self.correlation[bands, bands])

    def whitening(self) -> tuple[Tensor, Tensor]:
        """For `mix`: the matrix that leaves unit noise in independent bands, and its inverse."""
        if self.correlation is None:
            return 1 / self.sigma, self.sigma
        root, inverse = whitening_by(self.correlation.lerp(torch.eye(len(self.sigma)).double(), _OWN))
        return inverse / self.sigma, self.sigma[:, None] * root


def whitening_by(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """A root of the covariance, and its inverse."""
    root = torch.linalg.cholesky(covariance)
    return root, torch.linalg.solve_triangular(root, torch.eye(len(root), dtype=root.dtype), upper=False)


def diagonal_detail(x: Tensor) -> Tensor:
    """`(…, h − 1, w − 1)`, scaled to keep the variance of noise that is independent between pixels."""
    return x.diff(dim=-2).diff(dim=-1).div_(2)


def fit_band_noise(fine: Tensor, count: int, coarse: Tensor | None = None, lacking: Tensor | None = None) -> BandNoise:
    """From `(bands, n)` samples of the finest detail, which are worth `count` independent ones.

    With samples of `coarse` detail too, the bands may share their noise. Each band is `lacking` this variance in both.
    """
    parts = []
    for run in band_runs(len(fine), count):
        added = torch.diag(torch.zeros(len(fine[run])) if lacking is None else lacking[run])
        covariance = second_moments(fine[run]) + added
        noise = None
        if coarse is not None and len(covariance) > 2 * REACH:
            noise = _shared(
                covariance,
                second_moments(coarse[run]) + added,
                count,
                coarse.shape[1] / fine.shape[1],
                fine[run, :ENOUGH_PIXELS],
            )
        parts.append(noise or _independent(covariance, count))
    return BandNoise.of(torch.block_diag(*(part.covariance() for part in parts)))


def _independent(covariance: Tensor, count: int) -> BandNoise:
    """What regression on the other bands leaves of a band is its own noise, and a little of theirs."""
    noise = BandNoise.of(torch.diag(unique_variance(covariance, count)))
    for _ in range(2):
        noise = BandNoise.of(torch.diag(_without_scene(covariance, noise, count).diagonal()))
    return noise


def _shared(fine: Tensor, coarse: Tensor, count: int, coarse_share: float, samples: Tensor) -> BandNoise | None:
    """Bands that share their noise predict each other, so it passes for scene unless the fit starts close to it.

    The start is the detail without what must be scene: first, whatever is stronger in coarser detail than noise is.
    """
    ridge = torch.diag(1e-8 * fine.diagonal() + 1e-12)  # so that rounding leaves no variance negative
    root, whiten = whitening_by(fine + ridge)
    rises, axes = principal_axes(whiten @ coarse @ whiten.T)
    middling = principal_axes(fine)[1][:, len(fine) // 8 : len(fine) // 2]  # axes that hold noise, and little else
    of_noise = ((middling.T @ coarse @ middling).diagonal() / (middling.T @ fine @ middling).diagonal()).median()
    scene = root @ axes[:, rises > of_noise * noise_edge(len(fine), count * coarse_share / 2)]
    rest = fine + 2 * ridge - scene @ scene.T
    for _ in fine:
        scene = _unlike_noise(rest, mix(rest @ whiten.T @ whiten, samples))
        if not scene.numel():
            break
        rest -= scene @ scene.T
    for _ in range(_TURNS):
        noise = _autoregressive(rest, count)
        if noise.correlation is None:
            return None
        rest = _without_scene(fine, noise, count / max(float(of_noise), 1))  # pixels that share noise count for less
    # A little that only a few bands share may well be scene, and costs little to keep.
    is_loud = (noise.sigma.square() > LOUD * unique_variance(fine, count)).any()
    return noise if is_loud or 3 * (noise.neighbours() > 0).sum() > len(fine) else None


def _unlike_noise(covariance: Tensor, samples: Tensor) -> Tensor:
    """The loadings of components that span many bands, or else of a band that lies in specks or is too smooth."""
    sigma = covariance.diagonal().clamp(min=LEAST_NOISE**2).sqrt()
    correlation = covariance / sigma / sigma[:, None]
    spans, axes = principal_axes(correlation)
    wide = (axes * spans.sqrt())[:, spans > min(REACH + 2, len(sigma) / 4)]
    evenness = (samples.abs().mean(1).square() / samples.square().mean(1)).cpu()  # 2 / π for normal noise
    is_odd = F.pad(correlation.diagonal(1), (0, 1)) > torch.where(evenness < evenness.median() * 2 / 3, 0.5, _SHARED[1])
    if wide.numel() or not is_odd.any():
        return sigma[:, None] * wide
    return 0.95 * sigma[:, None] * correlation[:, (sigma * is_odd).argmax(), None]  # the rest of it may be noise


def _without_scene(covariance: Tensor, noise: BandNoise, count: float) -> Tensor:
    whiten, colour = noise.whitening()
    components = principal_axes(mix(whiten, mix(whiten, covariance).T))
    scene = mix(colour, scene_loadings(*components, count, most=len(covariance) // 2))
    return covariance - scene @ scene.T


def _autoregressive(covariance: Tensor, count: int) -> BandNoise:
    """The nearest noise in which each band's depends on the `REACH` bands before it, as far as neighbours share any."""
    sigma, bands = covariance.diagonal().clamp(min=LEAST_NOISE**2).sqrt(), len(covariance)
    correlation = covariance / sigma / sigma[:, None] * (1 - _OWN)
    run = F.pad(correlation.diagonal(1) < max(_SHARED[0], SIGNIFICANT / count**0.5), (1, 0)).cumsum(0)
    padded = torch.block_diag(torch.eye(REACH), correlation * (run == run[:, None])).fill_diagonal_(1)
    near = torch.arange(bands)[:, None] + torch.arange(REACH + 1)
    rows = padded[near[:, :, None], near[:, None]].inverse()[:, -1]
    whiten = rows.new_zeros(bands, bands + REACH).scatter_(1, near, rows / rows[:, -1:].sqrt())[:, REACH:]
    root = torch.linalg.solve_triangular(whiten, torch.eye(bands).double(), upper=False)
    return BandNoise.of(root @ root.T)._replace(sigma=sigma)
