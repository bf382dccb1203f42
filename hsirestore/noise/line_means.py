"""The mean stripe of each line and band, by a Wiener filter over bands and frequencies.

The mean of a line holds the scene and the stripe. Its means under a few slow cosines hold the scene alone, and so
tell how much scene to expect. What the plain means have beyond that is stripes, unless it comes in layers.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import noise_edge, principal_axes
from hsirestore.noise.chance import variance_bound
from hsirestore.noise.cleaning import Noise
from hsirestore.noise.covariance import BandNoise, whitening_by
from hsirestore.noise.lines import LONG, Lines, LineSums, Places
from hsirestore.noise.low_rank import MANY_BANDS, band_sets
from hsirestore.noise.stripe_covariance import FINE, Evidence, Waves, stripe_covariance

_LEAST = 16  # pixels in a line for its mean to say anything, and lines for their statistics to
_OCTAVES = 0, *(2.0**power for power in range(-6, 3))  # in cycles a pixel, across the lines
_CAUTION = 1.5  # on the scene's variance, of which a line's mean has more than its cosines
_UNEVEN = 10  # times the usual, by which a line must vary along itself to be only partly offset; 1 in 30,000 does
_PART = 0.02  # of the offset's square, which a line that covers 95% of the image still has
_ROAD, _FEW = 8, 0.05  # times the usual offset, in at most this share of the lines
_NEGLIGIBLE = 0.15  # of the noise's deviation, in the most striped band


class StripeSums(NamedTuple):
    own: LineSums
    # A slanted line's narrow bin may hold only a short stretch of it, on which the cosines see nothing. So the scene
    # is also measured along the mirror image of the lines.
    mirrored: LineSums | None

    @staticmethod
    def of(lines: Lines, pixels: Tensor, places: Places) -> "StripeSums":
        """From `(pixels, bands + 1)` values, whose last band is 1 and which are all 0 where a pixel is not usable."""
        rows, columns = torch.broadcast_tensors(*places)
        weights = lines.weights(rows, columns).flatten(1)
        own = LineSums.of(lines.through(rows, columns).flatten(), pixels, weights)
        if not lines.are_narrow:
            return StripeSums(own, None)
        return StripeSums(
            own, LineSums.of(lines.through(rows, lines.width - 1 - columns).flatten(), pixels, weights[:1])
        )

    def merged(self, other: "StripeSums") -> "StripeSums":
        return StripeSums(
            self.own.merged(other.own), self.mirrored and other.mirrored and self.mirrored.merged(other.mirrored)
        )


def mean_stripes(lines: Lines, sums: StripeSums, noise: Noise) -> tuple[Tensor, Tensor] | None:
    """Each line's mean stripe and its mean value, as `(bands, lines)`, or `None` if there are no stripes.

    Any that the `noise` knows of were taken out of the sums. Their means go back in, but not their gains.
    """
    bands, shared = noise.bands, float(noise.spatial.correlation.min())  # stripes that are left raise the other
    earlier = next((family for family in noise.defects.stripes if family.lines == lines), None)
    total = sums.own.whole(lines.total)
    count, sigma = total[0, -1], bands.sigma[:, None]
    seen = count > 0
    if lines.length < _LEAST or (count / lines.spacing >= _LEAST).sum() * lines.spacing < _LEAST:
        return None
    if earlier is not None:
        total[:, :-1] += earlier.offsets * earlier.growth.over(total[0, :-1] / count.clamp(min=1)) * total[:, -1:]
    profiles = _profiles(total)[:, :, seen] / sigma
    if sums.mirrored is not None:
        profiles[1:] += _profiles(sums.mirrored.whole(lines.total))[:, :, seen] / sigma
    unit, stripes = 1 / (bands.sigma * noise.defects.reading.units.spread), torch.zeros_like(total[0, :-1])
    for some in band_sets(len(unit)):
        stripes[some, seen] = _stripes(profiles[:, some], bands.of_bands(some), unit[some], lines, shared)
    stripes *= count.sqrt() / count.clamp(min=count.max() / 4)
    if (stripes.square().mean(1) < _NEGLIGIBLE**2).all():
        return None
    return (stripes * sigma).float(), (total[0, :-1] / count.clamp(min=1)).float()


def _profiles(total: Tensor) -> Tensor:
    """From `(weights, bands + 1, lines)` sums: each line's mean and its means under the cosines, at equal noise."""
    values, weights, count = total[:, :-1], total[:, -1:], total[0, -1].clamp(min=1)
    plain = values[0] - values[0].sum(1, keepdim=True) / total[0, -1].sum() * weights[0]
    under_cosines = values[1:] - values[0] / count * weights[1:]  # made blind to a constant on the line's own pixels
    return torch.cat([plain[None], under_cosines]) / count.sqrt()


def _stripes(profiles: Tensor, noise: BandNoise, unit: Tensor, lines: Lines, shared: float) -> Tensor:
    plain, scene, spacing = profiles[0], profiles[1:], lines.spacing
    *slow, chirp = scene.diff(n=2).square().sum((1, 2))
    if lines.length > LONG and chirp > _CAUTION * max(slow):  # the scene repeats, so it adds up as stripes do
        scene = scene * math.sqrt(len(scene) * lines.length / LONG)
    controls = Waves.of(scene, spacing)
    expected = _Scene(controls, noise.correlation)
    layers = Evidence(Waves.of(plain, spacing), expected.covariance(*FINE), plain, scene, expected.noise).layers(
        controls, shared
    )
    if layers.any():
        scene = scene + layers
        expected = _Scene(Waves.of(scene, spacing), noise.correlation)
    plain = _without_short_lines(plain, scene, expected.covariance(0, math.inf).inverse())
    waves = Waves.of(plain, spacing)
    stripes = stripe_covariance(Evidence(waves, expected.covariance(*FINE), plain, scene, expected.noise), unit)
    if stripes is None:
        return torch.zeros_like(plain)
    found, colour = torch.zeros_like(waves.sizes), waves.colour(shared)
    for octave in pairwise(_OCTAVES):
        if (inside := waves.between(*octave)).any():
            strength = colour[inside].mean() / colour[waves.between(*FINE)].mean()
            found[:, inside] = _filtered(waves.sizes[:, inside], strength * stripes, expected.covariance(*octave))
    return waves._replace(sizes=found).profiles()


class _Scene:
    """What a line's mean holds without stripes: a few components, which fade with frequency, and noise."""

    def __init__(self, waves: Waves, correlation: Tensor | None) -> None:
        covariance, (cosines, bands, lines) = waves.covariance(0, math.inf), waves.sizes.shape
        variances, axes = principal_axes(covariance)
        floor = max(1, float(variances[min(bands, cosines * lines) // 2]) if bands >= _LEAST else 1)
        self.axes = axes[:, variances > floor * noise_edge(bands, cosines * lines)]
        self.waves = waves._replace(sizes=self.axes.T @ waves.sizes)
        rest = ((covariance - self.axes @ (self.axes.T @ covariance)).diagonal() + self.axes.square().sum(1)).clamp(
            min=1
        )
        # A twentieth of the noise is taken for independent, which keeps its covariance easy to invert.
        shared = torch.eye(bands) if correlation is None else 0.95 * correlation + 0.05 * torch.eye(bands)
        self.noise = shared * rest.sqrt() * rest.sqrt()[:, None]

    def covariance(self, low: float, high: float) -> Tensor:
        inner, samples = self.waves.covariance(low, high), len(self.waves.sizes) * self.waves.samples(low, high)
        inner = torch.lerp(torch.diag(inner.diagonal()), inner, samples / max(samples + len(inner), 1))
        return self.axes @ inner @ self.axes.T + self.noise


def _without_short_lines(plain: Tensor, scene: Tensor, precision: Tensor) -> Tensor:
    """What runs along only part of a line is no stripe. There a band's mean gives way to what the others predict."""
    regression = precision / precision.diagonal()[:, None]
    offset, unevenness = regression @ plain, (regression @ scene).square().sum(0)
    usual = unevenness.median(1, keepdim=True).values
    plain = plain - offset * ((unevenness > _UNEVEN * usual) & (unevenness > _PART * offset.square()))

    # Nor is a rare line that is unlike the scene in most of its bands, as a road is.
    sizes = offset.abs() / offset.abs().median(1, keepdim=True).values
    is_road = (sizes.median(0).values > _ROAD) & (len(plain) >= MANY_BANDS)
    others = (~is_road).nonzero()[:, 0]
    nearest = others[torch.searchsorted(others, torch.arange(len(is_road))).clamp(max=len(others) - 1)]
    return plain[:, nearest] if is_road.float().mean() < _FEW else plain


def _filtered(waves: Tensor, stripes: Tensor, expected: Tensor) -> Tensor:
    """The stripes in one octave."""
    root, whiten = whitening_by(expected)
    ratios, axes = torch.linalg.eigh(whiten @ stripes @ whiten.T)
    along, ratios = axes.T @ (whiten @ waves), ratios.clamp(min=0)
    # What is far stronger than both were expected to be is scene, so a stripe never grows beyond its own size.
    share = ratios / (_CAUTION + ratios).maximum(along.square().mean(1) / variance_bound(waves.shape[1], 3))
    filtered: Tensor = root @ (axes * share @ along)
    return filtered
