"""How stripes vary between bands, from the fine detail of the line means.

Their covariance has three parts, each kept only if it is significant: stripes of one band's own, stripes that vary
smoothly along the spectrum, and any other patterns that many bands share.
"""

import math
from typing import NamedTuple

import scipy.fft
import torch
from torch import Tensor

from hsirestore._core.algebra import noise_edge, principal_axes
from hsirestore.noise.chance import variance_bound
from hsirestore.noise.covariance import whitening_by

FINE = 1 / 8, 1 / 2  # the frequencies at which the scene is weak enough to learn the stripes' covariance
_ZONES = (1 / 16, 3 / 16), (3 / 16, 11 / 32), (11 / 32, 1 / 2)
_LAYERED = 4  # the power in either of the first two over that in the last, from which a profile is not white
_MOST_LAYERS = 10  # spectra
_ONE_BAND = 0.8  # of the energy of a spectrum; broad stripes in one band are no layer
_SHARED = 6  # the ratio by which the line means of a mixture of bands must vary more than expected
_MOSTLY = 10  # and that of their median, in the finest detail
_GRAIN = 30  # the ratio by which a scene's own line means may vary more than expected
_SMOOTH_FROM = 3  # such mixtures; with fewer, there is no smoothness to learn
_WIDTHS = 1, 2, 3.2, 5, 8, 13  # in bands, of the Gaussians by which smooth stripes may have been blurred
_TURNS = 16  # of fitting the parts' weights


class Waves(NamedTuple):
    """The cosine transform of `(…, bands, lines)` profiles, across the lines."""

    sizes: Tensor
    frequencies: Tensor  # in cycles a pixel

    @staticmethod
    def of(profiles: Tensor, spacing: float) -> "Waves":
        frequencies = torch.arange(profiles.shape[-1]) / (2 * profiles.shape[-1] * spacing)
        return Waves(torch.from_numpy(scipy.fft.dct(profiles.numpy(), norm="ortho")), frequencies)

    def profiles(self) -> Tensor:
        return torch.from_numpy(scipy.fft.idct(self.sizes.numpy(), norm="ortho"))

    def between(self, low: float, high: float) -> Tensor:
        return (self.frequencies > low) & (self.frequencies <= high)

    def samples(self, low: float, high: float) -> int:
        return int(self.between(low, high).sum())

    def colour(self, shared: float) -> Tensor:
        """The power at each frequency of stripes that were resampled with noise whose lines correlate so much."""
        return 1 + 2 * min(max(shared, 0), 0.4) * (2 * math.pi * self.frequencies.clamp(max=1 / 2)).cos()

    def covariance(self, low: float, high: float) -> Tensor:
        flat = self.sizes[..., self.between(low, high)].movedim(-2, 0).flatten(1)
        return flat @ flat.T / max(flat.shape[1], 1)


class Evidence(NamedTuple):
    waves: Waves  # of the line means
    expected: Tensor  # (bands, bands): the covariance of the fine ones without stripes
    plain: Tensor  # (bands, lines): the line means
    scene: Tensor  # (cosines, bands, lines): those that hold no stripes
    noise: Tensor  # (bands, bands): the part of `expected` that is no scene

    def excesses(self, low: float, high: float) -> tuple[Tensor, Tensor, Tensor]:
        """The mixtures of bands that vary far more than expected: how many times, their spectra, and their rows."""
        root, whiten = whitening_by(self.expected)
        ratios, axes = principal_axes(whiten @ self.waves.covariance(low, high) @ whiten.T)
        strong = ratios > max(_SHARED, 1.5 * noise_edge(len(root), self.waves.samples(low, high)))
        return ratios[strong], root @ axes[:, strong], axes[:, strong].T @ whiten

    def layers(self, scene: Waves, shared: float) -> Tensor:
        """The part of `plain` that is beds or rows of crops: it has a spectrum, and neighbouring lines share it."""
        ratios, spectra, mixtures = self.excesses(_ZONES[0][0], _ZONES[-1][1])
        white = scene.colour(shared)
        powers = (mixtures @ self.waves.sizes).square() / white, (mixtures @ scene.sizes).square().mean(0) / white
        power, expected = (torch.stack([x[:, scene.between(*zone)].mean(1) for zone in _ZONES]) for x in powers)
        has_spectrum = (spectra.square().amax(0) < _ONE_BAND * spectra.square().sum(0)) | (len(spectra) < 3)
        is_layered = has_spectrum & (power > _LAYERED * power[-1] + _GRAIN * expected).any(0)
        # Layers have a few spectra. Broad stripes of each band's own have as many as there are bands, all of a size.
        if is_layered.sum() > max(min(len(spectra) / 2, _MOST_LAYERS), 1):
            is_layered &= ratios > _GRAIN * ratios[is_layered].median()
        return spectra[:, is_layered] @ mixtures[is_layered] @ self.plain

    def patterns(self) -> Tensor:
        """The spectra of stripes that many bands share, as columns of their size."""
        ratios, spectra, mixtures = self.excesses(*FINE)
        # The edges of a few large buildings vary more than expected too, but they lie on few lines.
        typical, by_scene = ((mixtures @ x).diff(n=4).square().median(-1).values for x in (self.plain, self.scene))
        return (spectra * (ratios - 1).sqrt())[:, typical > _MOSTLY * by_scene.amax(0)]


def stripe_covariance(evidence: Evidence, unit: Tensor) -> Tensor | None:
    """Or `None` if there are no stripes. `unit` is the size in each band of 1 in the cube's units."""
    observed, expected, patterns = evidence.waves.covariance(*FINE), evidence.expected, evidence.patterns()
    few = patterns @ patterns.T * (patterns.shape[1] < _SMOOTH_FROM)
    # Where the other bands cannot tell what the scene is, its own grain along the lines may pass for stripes.
    precision = (expected + few).inverse()
    excess, by_noise = (((precision @ x) * precision).sum(1) / precision.diagonal() for x in (observed, evidence.noise))
    is_striped = excess > variance_bound(evidence.waves.samples(*FINE)) + _GRAIN * (1 - by_noise)
    own = observed.diagonal() * is_striped
    if not is_striped.any() and not patterns.shape[1]:
        return None

    # Each part's weight is multiplied by the ratio of what it explains to what it should, until that is 1.
    kernels = _kernels(unit.double()) if patterns.shape[1] >= _SMOOTH_FROM else observed.new_zeros(0, *observed.shape)
    weights = observed.trace() / kernels.diagonal(0, 1, 2).sum(1) / 100
    for _ in range(_TURNS):
        precision = (expected + few + torch.tensordot(weights, kernels, 1) + torch.diag(own)).inverse()
        explained = precision @ observed @ precision
        own = own * explained.diagonal() / precision.diagonal()
        weights = weights * (torch.tensordot(kernels, explained) / torch.tensordot(kernels, precision)).clamp(0, 10)
    found: Tensor = torch.tensordot(weights, kernels, 1) + torch.diag(own)
    patterns = evidence._replace(expected=expected + found).patterns()
    return found + patterns @ patterns.T


def _kernels(unit: Tensor) -> Tensor:
    """Covariances of smooth stripes, whose size is even either in the cube's units or relative to the noise."""
    band = torch.arange(len(unit), dtype=torch.float64)
    smooth = torch.stack([(-(band - band[:, None]).square() / (4 * width**2)).exp() for width in _WIDTHS])
    unit = unit / unit.median()
    return torch.cat([smooth, smooth * unit * unit[:, None]])
