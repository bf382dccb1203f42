"""The one fit of "low rank plus noise", and the one test for "too large to be noise".

With its noise whitened, the scene is what rises above the noise's edge. The fit's cost grows with the cube of the
bands, so many bands are fitted in parts, or within a subspace.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, noise_edge, principal_axes, relative_axes, second_moments, whitening_by

FALSE_ALARMS = 4e-8  # of the values tested; a cube of 100 × 500 × 500 has one
SIGNIFICANT = -NormalDist().inv_cdf(FALSE_ALARMS / 2)  # the same as a z-score: 5.5
LEAST_NOISE = 3e-4  # in standard units; a cleaner band would exhaust float32 once whitened
ENOUGH_PIXELS = 4096  # for any statistic of a band or of a spectrum
MANY_BANDS = 24  # with fewer, the scene's rank may be as large as the band count
_MOST_BANDS = 256  # that are fitted together
REACH = 8  # how far apart two bands may be and still share noise
LOUD = 9  # the ratio of variances from which one noise drowns another
_SHARED = 0.1, 0.97  # the correlation of neighbours within which they share noise; above it, it reaches too far
_OWN = 0.003  # the least share of a band's noise that is taken to be its own, which keeps the whitening well behaved


def variance_bound(freedom: float, z_score: float = SIGNIFICANT) -> float:
    """The mean square of so many standard normal values that is as rare as this z-score, by Wilson and Hilferty.

    >>> round(variance_bound(100, 3.09), 2)  # χ² tables give 149.4 at 0.001
    1.5
    """
    spread = 2 / (9 * max(freedom, 1))
    return (1 - spread + z_score * math.sqrt(spread)) ** 3


def band_runs(bands: int, samples: float = math.inf) -> list[slice]:
    """Runs of adjacent bands that are quick to fit, and have four samples for each band."""
    size = max(min(bands if bands <= _MOST_BANDS else _MOST_BANDS // 2, samples // 4), 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in torch.arange(bands).tensor_split(math.ceil(bands / size))]


def band_sets(bands: int, samples: float = math.inf) -> list[slice]:
    """As many sets as there are runs, each of which spans the whole spectrum."""
    count = len(band_runs(bands, samples))
    return [slice(first, bands, count) for first in range(count)]


def principal_components(white: Tensor) -> tuple[Tensor, Tensor]:
    """The second moments of `(bands, n)` along their principal axes, strongest first, and those axes.

    Of very many bands, only the leading axes are found: those among the slow cosines along the spectrum and what one
    step of power iteration makes of these.
    """
    if (bands := len(white)) <= _MOST_BANDS:
        return principal_axes(second_moments(white))
    waves = torch.arange(_MOST_BANDS // 2)
    smooth = (math.pi / bands * (torch.arange(bands)[:, None] + 0.5) * waves).cos().float()
    # They are turned to their principal axes, or the strongest would drown the rest in the step.
    smooth = smooth @ principal_components(mix(smooth.T, white))[1].float()
    stepped = mix(white, mix(smooth[:, : len(waves) // 2].T, white).T).cpu()
    basis = torch.linalg.qr(torch.cat([smooth, stepped], 1).double()).Q
    variances, axes = principal_components(mix(basis.T.float(), white))
    return variances, basis @ axes


def scene_loadings(variances: Tensor, axes: Tensor, samples: float, most: int | None = None) -> Tensor:
    """`(bands, rank)`: of the principal axes of whitened samples, those with scene, each as long as its deviation."""
    rank = int((variances[:most] > 1.1 * noise_edge(len(axes), samples)).sum())
    return axes[:, :rank] * (variances[:rank] - 1).sqrt()


def unique_variance(covariance: Tensor, count: int) -> Tensor:
    """Each band's residual variance, regressed on the others of its run."""
    parts = []
    for run in band_runs(len(covariance), count):
        block = covariance[run, run]
        ridge = torch.diag(1e-10 * block.diagonal() + 1e-12)
        parts.append(count / (count - len(block)) / (block + ridge).inverse().diagonal())
    return torch.cat(parts)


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

    def whitening(self) -> tuple[Tensor, Tensor]:
        """For `mix`: the matrix that leaves unit noise in independent bands, and its inverse."""
        if self.correlation is None:
            return 1 / self.sigma, self.sigma
        root, inverse = whitening_by(self.correlation.lerp(torch.eye(len(self.sigma)).double(), _OWN))
        return inverse / self.sigma, self.sigma[:, None] * root


def diagonal_detail(x: Tensor) -> Tensor:
    """`(…, h − 1, w − 1)`, scaled to keep the variance of noise that is independent between pixels."""
    return x.diff(dim=-2).diff(dim=-1).div_(2)


def fit_band_noise(fine: Tensor, count: int, coarse: Tensor | None = None, lacking: Tensor | None = None) -> BandNoise:
    """From `(bands, n)` samples of the finest detail, which are worth `count` independent ones.

    That detail holds no stripes and little of the scene. Its covariance is a scene of low rank, plus noise that only
    nearby bands share, and the two are fitted by turns, as in factor analysis.

    The bands may share noise only if there is `coarse` detail too. Each band is `lacking` this variance in both.
    """
    parts = []
    for run in band_runs(len(fine), count):
        added = 0 if lacking is None else lacking[run].diag()
        covariance, noise = second_moments(fine[run]) + added, None
        if coarse is not None and len(covariance) > 2 * REACH:
            share = coarse.shape[1] / fine.shape[1]
            noise = _shared(covariance, second_moments(coarse[run]) + added, count, share, fine[run, :ENOUGH_PIXELS])
        if noise is None:  # what regression on the other bands leaves of a band is its noise, and a little of theirs
            noise = BandNoise.of(unique_variance(covariance, count).diag())
            for _ in range(2):
                noise = BandNoise.of(_without_scene(covariance, noise, count).diagonal().diag())
        parts.append(noise.covariance())
    return BandNoise.of(torch.block_diag(*parts))


def _shared(fine: Tensor, coarse: Tensor, count: int, coarse_share: float, samples: Tensor) -> BandNoise | None:
    """Bands that share their noise predict each other, so it passes for scene unless the fit starts close to it.

    The start is the detail without what must be scene: first, whatever is stronger in coarser detail than noise is.
    """
    ridge = torch.diag(1e-8 * fine.diagonal() + 1e-12)  # so that rounding leaves no variance negative
    rises, spectra, mixtures = relative_axes(coarse, fine + ridge)
    middling = principal_axes(fine)[1][:, len(fine) // 8 : len(fine) // 2]  # axes that hold noise, and little else
    of_noise = ((middling.T @ coarse @ middling).diagonal() / (middling.T @ fine @ middling).diagonal()).median()
    scene = spectra[:, rises > of_noise * noise_edge(len(fine), count * coarse_share / 2)]
    rest = fine + 2 * ridge - scene @ scene.T
    for _ in fine:
        scene = _unlike_noise(rest, mix(rest @ mixtures.T @ mixtures, samples))
        if not scene.numel():
            break
        rest -= scene @ scene.T
    for _ in range(4):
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
