"""The stripes in the means of lines, by a Wiener filter over bands and frequencies.

The mean of a line holds the scene and the stripe. Its means under a few slow cosines hold the scene alone, and so
tell how much scene to expect. What the plain means have beyond that is stripes, unless it comes in layers.
"""

import math
from itertools import pairwise

import scipy.fft
import torch
from torch import Tensor

from hsirestore._core.algebra import noise_edge, principal_axes, relative_axes, second_moments
from hsirestore.noise.lines import LONG, Lines
from hsirestore.noise.low_rank import MANY_BANDS, variance_bound

_OCTAVES = 0, *(2.0**power for power in range(-6, 3))  # in cycles a pixel, across the lines
_ZONES = 1 / 16, 3 / 16, 11 / 32, 1 / 2
_LAYERED = 4  # the power in either of the first two zones over that in the last, from which a profile is not white
_GRAIN = 30  # the ratio by which a scene's own line means may vary more than expected
_CAUTION = 1.5  # on the scene's variance, of which a line's mean has more than its cosines
_UNEVEN = 10  # times the usual, by which a line must vary along itself to be only partly offset; 1 in 30,000 does
_PART = 0.02  # of the offset's square, which a line that covers 95% of the image still has
_ROAD, _FEW = 8, 0.05  # times the usual offset, in at most this share of the lines
_WIDTHS = 1, 2, 3.2, 5, 8, 13  # in bands, of the Gaussians by which smooth stripes may have been blurred


def stripes_in(profiles: Tensor, lines: Lines, correlation: Tensor, unit: Tensor, shared: float) -> Tensor:
    """From `(1 + cosines, bands, lines)` means, in units of the noise, which has this `correlation` between bands.

    `unit` is the size in each band of 1 in the cube's units, and `shared` the noise's correlation between lines.
    """
    plain, controls = profiles[0], profiles[1:]
    *slow, chirp = controls.diff(n=2).square().sum((1, 2))
    if lines.length > LONG and chirp > _CAUTION * max(slow):  # the scene repeats, so it adds up as stripes do
        controls = controls * math.sqrt(len(controls) * lines.length / LONG)
    scene = _Scene(controls, lines.spacing, correlation)
    # The power at each frequency of stripes that were resampled along with the noise.
    colour = 1 + 2 * min(max(shared, 0), 0.4) * (2 * math.pi * scene.frequencies.clamp(max=1 / 2)).cos()
    if (layers := _layers(plain, scene, colour)).any():
        scene = _Scene(controls + layers, lines.spacing, correlation)
    plain = _without_short_lines(plain, scene)
    if (stripes := _stripe_covariance(plain, scene, unit)) is None:
        return torch.zeros_like(plain)

    waves, found = _waves(plain), torch.zeros_like(plain)
    for inside in filter(torch.any, (scene.between(*octave) for octave in pairwise(_OCTAVES))):
        strength = colour[inside].mean() / colour[scene.fine].mean()
        ratios, spectra, mixtures = relative_axes(strength * stripes, scene.covariance(inside))
        along, ratios = mixtures @ waves[:, inside], ratios.clamp(min=0)
        # What is far stronger than both were expected to be is scene, so a stripe never grows beyond its own size.
        share = ratios / (_CAUTION + ratios).maximum(along.square().mean(1) / variance_bound(along.shape[1], 3))
        found[:, inside] = spectra * share @ along
    return torch.from_numpy(scipy.fft.idct(found.numpy(), norm="ortho"))


def _waves(means: Tensor) -> Tensor:
    """The cosine transform across the lines."""
    return torch.from_numpy(scipy.fft.dct(means.numpy(), norm="ortho"))


class _Scene:
    """What the lines' means hold without stripes: a few components, which fade with frequency, and noise."""

    def __init__(self, means: Tensor, spacing: float, correlation: Tensor) -> None:
        cosines, bands, lines = means.shape
        self.means, self.waves = means, _waves(means).transpose(0, 1)
        self.frequencies = torch.arange(lines) / (2 * lines * spacing)
        covariance = second_moments(self.waves[..., 1:].flatten(1))
        variances, axes = principal_axes(covariance)
        floor = max(1, float(variances[min(bands, cosines * lines) // 2]) if bands >= 16 else 1)
        self.axes = axes = axes[:, variances > floor * noise_edge(bands, cosines * lines)]
        sigma = ((covariance - axes @ (axes.T @ covariance)).diagonal() + axes.square().sum(1)).clamp(min=1).sqrt()
        # A twentieth of the noise is taken for independent, which keeps its covariance easy to invert.
        self.noise = (0.95 * correlation + 0.05 * torch.eye(bands)) * sigma * sigma[:, None]
        self.fine = self.between(1 / 8, 1 / 2)  # where the scene is weak enough to learn the stripes' covariance
        self.expected = self.covariance(self.fine)

    def between(self, low: float, high: float) -> Tensor:
        return (self.frequencies > low) & (self.frequencies <= high)

    def covariance(self, frequencies: Tensor) -> Tensor:
        components = self.axes.T @ self.waves[..., frequencies].flatten(1)
        inner, samples = second_moments(components), components.shape[1]
        inner = torch.lerp(torch.diag(inner.diagonal()), inner, samples / max(samples + len(inner), 1))
        return self.axes @ inner @ self.axes.T + self.noise


def _excesses(waves: Tensor, expected: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mixtures of bands that vary far more than expected: how many times, their spectra, and their rows."""
    ratios, spectra, mixtures = relative_axes(second_moments(waves), expected)
    strong = ratios > max(6, 1.5 * noise_edge(*waves.shape))
    return ratios[strong], spectra[:, strong], mixtures[strong]


def _layers(plain: Tensor, scene: _Scene, colour: Tensor) -> Tensor:
    """The part of `plain` that is beds or rows of crops: it has a spectrum, and neighbouring lines share it."""
    waves, zones = _waves(plain), [scene.between(*zone) for zone in pairwise(_ZONES)]
    ratios, spectra, mixtures = _excesses(waves[:, scene.between(_ZONES[0], _ZONES[-1])], scene.expected)
    powers = (mixtures @ waves).square(), torch.tensordot(mixtures, scene.waves, 1).square().mean(1)
    power, expected = (torch.stack([(x / colour)[:, zone].mean(1) for zone in zones]) for x in powers)
    has_spectrum = (spectra.square().amax(0) < 0.8 * spectra.square().sum(0)) | (len(spectra) < 3)  # and not one band
    is_layered = has_spectrum & (power > _LAYERED * power[-1] + _GRAIN * expected).any(0)
    # Layers have a few spectra. Broad stripes of each band's own have as many as there are bands, all of a size.
    if is_layered.sum() > max(min(len(spectra) / 2, 10), 1):
        is_layered &= ratios > _GRAIN * ratios[is_layered].median()
    return spectra[:, is_layered] @ mixtures[is_layered] @ plain


def _without_short_lines(plain: Tensor, scene: _Scene) -> Tensor:
    """What runs along only part of a line is no stripe. There a band's mean gives way to what the others predict."""
    precision = scene.covariance(scene.frequencies > 0).inverse()
    regression = precision / precision.diagonal()[:, None]
    offset, unevenness = regression @ plain, (regression @ scene.means).square().sum(0)
    usual = unevenness.median(1, keepdim=True).values
    plain = plain - offset * ((unevenness > _UNEVEN * usual) & (unevenness > _PART * offset.square()))

    # Nor is a rare line that is unlike the scene in most of its bands, as a road is.
    sizes = offset.abs() / offset.abs().median(1, keepdim=True).values
    is_road = (sizes.median(0).values > _ROAD) & (len(plain) >= MANY_BANDS)
    others = (~is_road).nonzero()[:, 0]
    nearest = others[torch.searchsorted(others, torch.arange(len(is_road))).clamp(max=len(others) - 1)]
    return plain[:, nearest] if is_road.float().mean() < _FEW else plain


def _stripe_covariance(plain: Tensor, scene: _Scene, unit: Tensor) -> Tensor | None:
    """It has three parts, each kept only if it is significant: stripes of one band's own, stripes that vary smoothly
    along the spectrum, and any other patterns that many bands share.
    """
    waves = _waves(plain)[:, scene.fine]

    def patterns(expected: Tensor) -> Tensor:
        ratios, spectra, mixtures = _excesses(waves, expected)
        # The edges of a few large buildings vary more than expected too, but they lie on few lines.
        typical, by_scene = ((mixtures @ x).diff(n=4).square().median(-1).values for x in (plain, scene.means))
        return (spectra * (ratios - 1).sqrt())[:, typical > 10 * by_scene.amax(0)]

    observed, first = second_moments(waves), patterns(scene.expected)
    are_smooth = first.shape[1] >= 3  # with fewer patterns, there is no smoothness to learn
    expected = scene.expected if are_smooth else scene.expected + first @ first.T
    # Where the other bands cannot tell what the scene is, its own grain along the lines may pass for stripes.
    precision = expected.inverse()
    excess, by_noise = (((precision @ x) * precision).sum(1) / precision.diagonal() for x in (observed, scene.noise))
    is_striped = excess > variance_bound(waves.shape[1]) + _GRAIN * (1 - by_noise)
    if not is_striped.any() and not first.shape[1]:
        return None

    # The size of smooth stripes is even either relative to the noise, or in the cube's units.
    band, unit, kernels = torch.arange(len(unit)).double(), unit / unit.median(), plain.new_zeros(0, *observed.shape)
    if are_smooth:
        smooth = torch.stack([(-(band - band[:, None]).square() / (4 * width**2)).exp() for width in _WIDTHS])
        kernels = torch.cat([smooth, smooth * unit * unit[:, None]])
    own, weights = observed.diagonal() * is_striped, observed.trace() / kernels.diagonal(0, 1, 2).sum(1) / 100
    for _ in range(16):  # each part's weight is multiplied by the ratio of what it explains to what it should
        precision = (expected + torch.tensordot(weights, kernels, 1) + torch.diag(own)).inverse()
        explained = precision @ observed @ precision
        own = own * explained.diagonal() / precision.diagonal()
        weights = weights * (torch.tensordot(kernels, explained) / torch.tensordot(kernels, precision)).clamp(0, 10)
    found: Tensor = torch.tensordot(weights, kernels, 1) + torch.diag(own)
    rest = patterns(scene.expected + found)
    return found + rest @ rest.T
