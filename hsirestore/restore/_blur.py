"""Finding a sensor's blur from its image alone.

A network says how likely each blur is. The estimate is the one that is expected to lose the fewest dB, and so leans to
the sharp side: undoing too much blur costs far more than undoing too little.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import cosine_transform, mix, principal_axes, second_moments, steps
from hsirestore._core.devices import CPU
from hsirestore.degrade.psf import PSF
from hsirestore.noise.low_rank import unique_variance
from hsirestore.restore._networks import shipped

MTFS = [hundredths / 100 for hundredths in range(6, 81, 2)]
BLURS = [*map(PSF.gaussian, MTFS), PSF.bicubic(), PSF.box()]  # in the order of the network's outputs
COMPONENTS = 3  # whose patches the network sees
MOST_BANDS, MOST_PATCHES = 128, 36  # as in training; more patches are used, but bring no more confidence
_BEYOND = 0.3  # the error that is left under the right blur, in the units of `_losses`; it fits what wrong MTFs cost
_BLOCKY, _BANDS = 0.7, 16  # of all steps by their size, and in at most so many bands
_ALIKE = 0.05  # dB, which a blur that differs between the axes must be expected to gain
_RANKS = [1, 2, 3, 5, 8, 14, 24]  # at which the components are cut into runs, each with one power spectrum


def estimate_blur(patches: Tensor, scale: int) -> PSF:
    """From a `(bands, patches, h, w)` sample without gaps."""
    if _is_blocky(patches):
        return PSF.box()
    network, inputs = shipped("blur-classifier", device=CPU), [x[None] for x in evidence(patches, scale)]
    logits = (network(*inputs)[0] + network(*transposed(*inputs))[0].flip(0)) / 2
    expected = logits.softmax(1) @ _losses(scale)
    (least, (down, across)), both = expected[:, : len(MTFS)].min(1), expected.sum(0)
    best = int(both.argmin())
    return BLURS[best] if both[best] <= least.sum() + _ALIKE else PSF.gaussian((MTFS[down], MTFS[across]))


def _is_blocky(patches: Tensor) -> bool:
    """Whether most steps lie beside two equal pixels, as after nearest-neighbour resampling. The network knows none."""
    some = patches[:: math.ceil(len(patches) / _BANDS)]
    sizes = torch.cat([some, some.mT], 1).diff().abs().sum(0)
    inner, beside = sizes[..., 1:-1], sizes[..., 2:].minimum(sizes[..., :-2])
    return bool(inner[beside == 0].sum() > _BLOCKY * inner.sum())


@cache
def _losses(scale: int) -> Tensor:
    """`(true, assumed)`: the dB that are lost along one axis, on a scene whose power falls as the frequency squared."""
    frequency = (torch.arange(16, dtype=torch.float64) + 0.5) / 32  # in cycles a coarse pixel, up to Nyquist's

    def response(blur: PSF) -> Tensor:
        line = blur.kernel(scale).sum(0)
        return (2 * math.pi * frequency[:, None] * (torch.arange(len(line)) - (len(line) - 1) / 2) / scale).cos() @ line

    responses = torch.stack([response(blur) for blur in BLURS])
    error = ((responses[:, None] / responses - 1) / frequency).square().sum(2) / 32
    return (10 * (1 + error / _BEYOND).log10()).float()


def evidence(patches: Tensor, scale: int) -> tuple[Tensor, Tensor]:
    """The network's inputs for `(bands, patches, h, w)` without gaps.

    The leading components show edges. The weak ones hold a fine grain, which a blur smooths and later noise does not.
    """
    patches = patches[:: math.ceil(len(patches) / MOST_BANDS)]
    detail = steps(patches)
    covariance = second_moments(detail)
    noise = (unique_variance(covariance, detail.shape[1]) + 1e-6 * covariance.diagonal() + 1e-12).sqrt()
    axes = principal_axes(covariance / noise / noise[:, None])[1]
    axes = axes * axes.sum(0).sign()
    components = mix((axes.T / noise).float(), patches - patches.mean((2, 3), keepdim=True))

    power = cosine_transform(components).square().mean(1).flatten(1)
    spectra = torch.stack([run.mean(0).nan_to_num() for run in power.tensor_split(_RANKS)]).add(1e-3).log()
    levels, (bands, count) = spectra[:, 1:].mean(1, keepdim=True), patches.shape[:2]
    sizes = torch.tensor([scale / 3, bands / 30, min(count, MOST_PATCHES) / 12], dtype=torch.float32).log()
    leading = components[:COMPONENTS] / (components[:COMPONENTS].square().mean((1, 2, 3), keepdim=True) + 1e-3).sqrt()
    leading = F.pad(leading.transpose(0, 1), (0, 0, 0, 0, 0, COMPONENTS - len(leading)))
    return leading, torch.cat([torch.cat([levels / 4, (spectra[:, 1:] - levels) / 2], 1).flatten(), sizes])


def transposed(patches: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
    """A batch of that evidence, as it would be for the transposed cubes."""
    spectra = summary[:, :-3].unflatten(1, (-1, *patches.shape[-2:]))
    return patches.mT, torch.cat([spectra.mT.flatten(1), summary[:, -3:]], 1)
