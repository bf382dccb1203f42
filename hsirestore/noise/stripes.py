"""Stripes: an offset for each line and band, found by a Wiener filter over bands and frequencies.

The mean of a line holds the scene and the stripe. Its means under a few slow cosines hold the scene alone, and so
tell how much scene to expect. What the plain means have beyond that is stripes, whatever those look like.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import noise_edge, principal_axes, second_moments
from hsirestore.noise.covariance import MANY_BANDS, BandNoise
from hsirestore.noise.lines import COSINES, LONG, Lines, LineSums
from hsirestore.noise.prediction import unique_variance
from hsirestore.noise.stripe_covariance import Evidence, stripe_covariance, whitening_by

_LEAST = 16  # pixels in a line for its mean to say anything, and lines for their statistics to
_OCTAVES = 0, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2.1  # in cycles a pixel, across the lines
_FINE = 1 / 8  # from this frequency on, the scene is weak enough to learn the stripes' covariance
_LEADING, _HIDDEN = 2, 1.5  # components of the scene, and by what ratio the chirp must see more of them
_CLEAR = 3  # the ratio of stripes to the rest, from which a direction shows their strength
_PLAINLY = 2.5  # the factor by which that strength must differ, for it to count
_CAUTION = 1.5  # on the scene's variance, of which a line's mean has more than its cosines
_STRONGEST = 4  # in one octave, over their strength at fine scales
_UNEVEN = 10  # times the usual, by which a line must vary along itself to be only partly offset; 1 in 30,000 does
_ROAD = 8  # times the usual offset
_FEW = 0.05  # of the lines
_PART = 0.02  # of the offset's square, which a line that covers 95% of the image still has
_BY_CHANCE = 1.2  # by which a band's own deviation along the lines may exceed its noise
_NEGLIGIBLE = 0.15  # of the noise's deviation, in the most striped band


class StripeSums(NamedTuple):
    own: LineSums
    # A slanted line's narrow bin may hold only a short stretch of it, on which the cosines see nothing. So the scene
    # is also measured along the mirror image of the lines.
    mirrored: LineSums | None

    @staticmethod
    def of(lines: Lines, pixels: Tensor, rows: Tensor, columns: Tensor) -> "StripeSums":
        """From `(pixels, bands + 1)` values, whose last band is 1 and which are all 0 where a pixel is not usable."""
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


def fit_stripes(
    lines: Lines, sums: StripeSums, noise: BandNoise, spread: Tensor, earlier: Tensor | None = None
) -> Tensor | None:
    """The offsets, as `(bands, lines)`, or `None` if there are none. Any `earlier` ones were taken out of the sums."""
    total = sums.own.whole(lines.total).permute(1, 2, 0)
    count = total[0, -1]
    seen = count > 0
    if lines.length < _LEAST or (count / lines.spacing >= _LEAST).sum() * lines.spacing < _LEAST:
        return None
    if earlier is not None:
        total[:, :-1] += earlier * total[:, -1:]
    profiles, sigma = _profiles(total)[:, :, seen], noise.sigma
    if len(sigma) >= MANY_BANDS and noise.correlation is None:  # uneven gains add to a band's noise along the lines
        samples = profiles[1:].transpose(0, 1).flatten(1)
        sigma = sigma.maximum(unique_variance(second_moments(samples), samples.shape[1]).sqrt() / _BY_CHANCE)
    profiles /= sigma[:, None]
    plain, scene = profiles[0], profiles[1:]
    if sums.mirrored is not None:
        scene = scene + _profiles(sums.mirrored.whole(lines.total).permute(1, 2, 0))[:, :, seen] / sigma[:, None]

    frequency = torch.arange(plain.shape[1] + 1) / (2 * plain.shape[1]) / lines.spacing
    expected, fine = _Scene(_waves(scene), noise.correlation), (frequency >= _FINE) & (frequency < 1 / 2)
    if lines.length > LONG and expected.repeats_itself(fine):  # so that it adds up in the means, as stripes do
        scene = scene * math.sqrt(COSINES * lines.length / LONG)
        expected = _Scene(_waves(scene), noise.correlation)
    plain = _without_short_lines(plain, scene, expected.covariance(frequency > 0, COSINES).inverse())
    plain_waves = _waves(plain)
    stripes = stripe_covariance(
        Evidence(
            _covariance(plain_waves[:, fine]),
            expected.covariance(fine, COSINES),
            int(fine.sum()),
            plain,
            scene,
            expected.noise,
        ),
        1 / (sigma * spread),
    )
    if stripes is None:
        return None

    found = torch.zeros_like(plain_waves)
    for low, high in pairwise(_OCTAVES):
        octave = (frequency > low) & (frequency <= high)
        if octave.any():
            # Only cosines that are as slow as the octave show what a line's mean has of it.
            cosines = min(COSINES, max(1, round(2 * high * lines.length)))
            found[:, octave] = _filtered(plain_waves[:, octave], stripes, expected.covariance(octave, cosines))
    offsets = torch.zeros_like(total[0, :-1])
    found = _borne_out(profiles[0], torch.fft.irfft(found, norm="ortho")[:, : plain.shape[1]])
    offsets[:, seen] = found * count[seen].sqrt() / count[seen].clamp(min=count.max() / 4)
    offsets *= sigma[:, None]
    return offsets.float() if (offsets.square().mean(1).sqrt() > _NEGLIGIBLE * noise.sigma).any() else None


def _profiles(total: Tensor) -> Tensor:
    """From `(weights, bands + 1, lines)` sums: each line's mean and its means under the cosines, at equal noise."""
    values, weights, count = total[:, :-1], total[:, -1:], total[0, -1].clamp(min=1)
    plain = values[0] - values[0].sum(1, keepdim=True) / total[0, -1].sum() * weights[0]
    under_cosines = values[1:] - values[0] / count * weights[1:]  # made blind to a constant on the line's own pixels
    return torch.cat([plain[None], under_cosines]) / count.sqrt()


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


class _Scene:
    """What a line's mean holds without stripes: a few components, which fade with frequency, and noise."""

    def __init__(self, waves: Tensor, correlation: Tensor | None) -> None:
        self.waves, bands = waves, waves.shape[1]
        covariance, samples = _covariance(waves), waves.shape[0] * waves.shape[2]
        variances, axes = principal_axes(covariance)
        floor = max(1, float(variances[min(bands, samples) // 2]) if bands >= _LEAST else 1)
        self.axes = axes[:, variances > floor * noise_edge(bands, samples)]
        rest = (covariance - self.axes @ (self.axes.T @ covariance)).diagonal() + self.axes.square().sum(1)
        # A twentieth of the noise is taken for independent, which keeps its covariance easy to invert.
        shared = torch.eye(bands) if correlation is None else 0.95 * correlation + 0.05 * torch.eye(bands)
        self.noise = shared * rest.clamp(min=1).sqrt() * rest.clamp(min=1).sqrt()[:, None]

    def repeats_itself(self, fine: Tensor) -> bool:
        """Whether it is hidden from the slow cosines, and shows only under the chirp."""
        along = self.axes[:, :_LEADING].T.to(self.waves.dtype) @ self.waves[..., fine]
        *slow, chirp = along.abs().square().sum((1, 2))
        return bool(chirp > _HIDDEN * max(slow))

    def covariance(self, frequencies: Tensor, cosines: int) -> Tensor:
        inner = _covariance(self.axes.T.to(self.waves.dtype) @ self.waves[:cosines, :, frequencies])
        trust = cosines * int(frequencies.sum()) / (cosines * int(frequencies.sum()) + len(inner))
        return self.axes @ torch.lerp(torch.diag(inner.diagonal()), inner, trust) @ self.axes.T + self.noise


def _filtered(waves: Tensor, stripes: Tensor, expected: Tensor) -> Tensor:
    """The stripes in one octave, whose strength there is first fitted: they may be smooth, or periodic."""
    root, whiten = whitening_by(expected)
    ratios, axes = torch.linalg.eigh(whiten @ stripes @ whiten.T)
    along = (axes.T @ whiten).to(waves.dtype) @ waves
    clear, power = ratios > _CLEAR, along.abs().square().mean(1)
    strength = ((power - 1) / ratios)[clear].median().clamp(0, _STRONGEST) if clear.sum() >= _LEAST // 2 else 1
    variance = (1 if 1 / _PLAINLY < strength < _PLAINLY else strength) * ratios.clamp(min=0)
    # What is far stronger than both were expected to be is scene, so a stripe never grows beyond its own size.
    share = variance / (_CAUTION + variance).maximum(power / (1 + 3 * math.sqrt(2 / waves.shape[1])))
    filtered: Tensor = (root @ axes * share).to(waves.dtype) @ along
    return filtered


def _borne_out(means: Tensor, offsets: Tensor) -> Tensor:
    """The share of each band's `offsets` that leaves its `means` smoothest, with its standard error added."""
    rough, change = means.diff(n=2), offsets.diff(n=2)
    energy = change.square().sum(1).clamp(min=1e-12)
    share, error = (rough * change).sum(1) / energy, (rough.square().mean(1) / energy).sqrt()
    return offsets * (share + error).clamp(0, 1)[:, None]


def _waves(profiles: Tensor) -> Tensor:
    """The spectrum across the lines, which are mirrored so that their ends make no step."""
    waves: Tensor = torch.fft.rfft(torch.cat([profiles, profiles.flip(-1)], -1), norm="ortho")
    return waves


def _covariance(waves: Tensor) -> Tensor:
    """Between the bands of `(…, bands, frequencies)`."""
    flat = torch.view_as_real(waves.movedim(-2, 0).flatten(1).contiguous())
    return flat.flatten(1) @ flat.flatten(1).T / max(flat.shape[1], 1)
