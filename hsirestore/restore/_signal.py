"""The part of a blurred cube that is safe to sharpen: a Wiener filter over principal components and frequencies.

Noise that was added after the blur is as strong in the finest detail as anywhere, and the blurred scene is far weaker
there. So the noise is what the other bands leave unexplained of a band's finest detail, less what its coarser detail
leads one to expect of the scene.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import cosine_transform, detail, mix, noise_edge, principal_axes, second_moments
from hsirestore.noise.low_rank import LEAST_NOISE, MANY_BANDS, fit_band_noise
from hsirestore.noise.survey import PATCH
from hsirestore.restore._sensor import SCENE_SLOPE, Sensor, filtered, frequencies, padded_size

_MIDDLE, _FINEST = 5, 10  # the sum of a cosine's two wave numbers, which run from 0 to 7, from which it counts as such
_SMOOTHING, _USUAL = 1 / 3, 2  # the share of its detail that the noise loses, up to so many σ
_TELLING = 3  # the ratio of middle to finest detail, from which blurred noise can be told from noise that is not


class Signal(NamedTuple):
    sigma: Tensor  # (bands,): of the noise
    analyse: Tensor  # (components, bands): to the components that rise above the noise, which is 1 in each
    compose: Tensor  # (bands, components): and back
    share: Tensor  # (components, PATCH, PATCH): how much of each cosine is scene

    def split(self, x: Tensor, sensor: Sensor) -> tuple[Tensor, Tensor]:
        """The scene in `(bands, h, w)`, which is to be sharpened, and the noise that is only to be enlarged.

        This is no denoiser: the noise is all that the sharpened scene leaves of the cube, smoothed about as much as by
        bilinear enlargement. That keeps local sums, and takes only a noise's worth from a rare spectrum among it.
        """
        down, across = (_between_cosines(side.abs()).to(x.device) for side in frequencies(padded_size(x)))
        share = down @ self.share @ across.T
        covered = (share * sensor.inverse(padded_size(x)).abs().to(x.device)).clamp(max=1)
        scene, rest = filtered(mix(self.analyse, x), torch.stack([share, covered]))
        noise, limit = mix(-self.compose, rest).add_(x), _USUAL * self.sigma[:, None, None]
        return mix(self.compose, scene), noise.sub_(detail(noise.clamp(-limit, limit)), alpha=_SMOOTHING)


def fit_signal(patches: Tensor, sensor: Sensor) -> Signal | None:
    """From a `(bands, patches, PATCH, PATCH)` sample without gaps. `None` if it shows no noise."""
    waves, order = cosine_transform(patches), torch.arange(PATCH)[:, None] + torch.arange(PATCH)
    zones = order >= _FINEST, (order >= _MIDDLE) & (order < _FINEST)
    samples = [waves[..., zone].flatten(1) for zone in zones]
    finest, middle = (fit_band_noise(x, x.shape[1]).sigma.square() for x in samples)
    # For a scene of power s, finest = noise + s and middle = noise + fading · s. Only a significant s is believed.
    chance = 2 * math.sqrt(sum(2 / x.shape[1] for x in samples))
    scene = (middle - (1 + chance) * finest).clamp(min=0) / (_fading(sensor, *zones, len(waves)) - 1)
    sigma = (finest - scene).clamp(min=LEAST_NOISE**2).sqrt()
    if not (sigma > 2 * LEAST_NOISE).any():
        return None

    varying = waves[..., order > 0].flatten(1)
    variances, axes = principal_axes(second_moments(varying) / sigma / sigma[:, None])
    axes = axes[:, : max(1, int((variances > noise_edge(*varying.shape)).sum()))]
    analyse = (axes.T / sigma).float()
    power = mix(analyse, waves).square().mean(1)
    # Each cosine is averaged with those around it, on a log scale since the power falls steeply.
    power = F.avg_pool2d(F.pad(power.clamp(min=1e-9).log(), [1] * 4, "replicate"), 3, 1).exp()
    return Signal(sigma.float(), analyse, mix(sigma, axes).float(), (1 - 1 / power).clamp(min=0))


def _fading(sensor: Sensor, finest: Tensor, middle: Tensor, bands: int) -> float:
    """The ratio of middle to finest detail in what is unique to a band of the scene, aliases included.

    With many bands that is a fine grain, as even over the frequencies as noise until the sensor blurs it.
    """
    frequency = (torch.arange(PATCH) + 0.5) / (2 * PATCH)

    def ratio(slope: int) -> float:
        folded = sensor.power(frequency, frequency, slope)[0]
        return max(float(folded[middle].mean() / folded[finest].mean()), 1.1)  # its excess over 1 is a divisor

    return ratio(0) if bands >= MANY_BANDS and ratio(0) > _TELLING else ratio(SCENE_SLOPE)


def _between_cosines(frequency: Tensor) -> Tensor:
    """`(frequencies, PATCH)`: the weights that interpolate linearly among the cosines."""
    place = (2 * PATCH * frequency).clamp(max=PATCH - 1)
    return (1 - (place[:, None] - torch.arange(PATCH)).abs()).clamp(min=0)
