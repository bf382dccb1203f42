"""The principal components that `denoise` works on: finding them, and denoising them as images."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import cell_sums, local_mean, mix, principal_axes, spectra_at, whole_squares
from hsirestore.models import ComponentDenoiser
from hsirestore.noise.fitting import Fitted
from hsirestore.noise.low_rank import diagonal_detail, principal_components
from hsirestore.noise.prediction import LEAST_BANDS
from hsirestore.noise.random_noise import Spatial

_BLOCK_WEIGHT = 2  # of the covariance of 4×4 block means, beside that of pixels
_MARGIN = 1.02  # on the edge, which the strongest component of plain noise passes now and then
_SPARES = 4  # components under the edge, as far as the network has room for them
_SMOOTH_WIDTH, _SMOOTH_WEIGHT = 0.1, 30  # a share of the spectrum; and how many sampling errors smoothness is worth
_DARKEST = 0.03  # the share of blocks whose mean is the scene's black
# Ways to predict a band from those around it: a cubic through four, and the means of six and of fourteen.
_PREDICTORS = ([-1, 4, 0, 4, -1], [1] * 3 + [0] + [1] * 3, [1] * 7 + [0] + [1] * 7)


class Components(NamedTuple):
    """They are taken from a spectrum in standard units, less the `mean` and over each band's σ. Each has unit noise."""

    mean: Tensor  # (bands, 1, 1)
    analyse: Tensor  # (count, bands): to the components, strongest first
    spectra: Tensor  # (bands, count): and back, with less of the noise that the sample left in them
    black: Tensor  # (count, 1, 1): the components of the darkest places
    variances: Tensor  # (count,): noise included
    details: Tensor  # (count,): the variance of the scene's finest detail, where the noise's level is 1
    pixels: int  # in the sample


def fit_components(fitted: Fitted, level: Tensor, room: int) -> Components:
    """From the `level` of the noise at each pixel of the sample, for a network with `room` for so many."""
    (values, usable, *_), noise, spatial = fitted.sample, fitted.noise, fitted.spatial
    bands, pixels, whole = len(values), int(usable.sum()), whole_squares(usable, 4, 2)
    (whiten, colour), sigma = noise.whitening(), noise.sigma[:, None]
    mean = spectra_at(values, usable).mean(1)[:, None, None]
    white = mix(whiten, values - mean[..., None]).mul_(usable)

    # A component too faint to show in single pixels often shows in the means of blocks, so both have a say.
    even = white / level if spatial.is_uneven else white
    blocks = spectra_at(F.avg_pool2d(even, 4, 2), whole)
    both = torch.cat([even.flatten(1), blocks * math.sqrt(_BLOCK_WEIGHT * pixels / max(blocks.shape[1], 1))], 1)
    strengths, axes = principal_components(both)
    strengths *= both.shape[1] / pixels

    floor, error = noise_floor(bands, pixels, blocks.shape[1], spatial)
    count = bands if bands < LEAST_BANDS else max(int((strengths > _MARGIN * floor).sum()), 1)
    spread = fitted.reading.units.spread
    scale = (spread / spread.max()).double()[:, None]  # a spectrum is smooth in the cube's own units
    if count < min(room, bands):
        faint = axes[:, count:]
        axes[:, count:] = _smoothest(faint, strengths[count:] / error, mix(whiten.t(), faint) / scale)
        count = min(count + _SPARES, room)
    axes = axes[:, :count]
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # the sign is otherwise arbitrary

    images = mix(axes.T, white)
    variances = ((images / level).square().sum((1, 2, 3)) / pixels).clamp(min=1 / pixels).cpu()
    fine = spectra_at(diagonal_detail(images), whole_squares(usable)).square().mean(1)
    details = (fine - level[usable].square().mean() / spatial.variance).nan_to_num(1e6).clamp(min=0)
    brightness = F.avg_pool2d(values.mean(0), 4, 2)[whole]
    darkest = brightness.argsort(stable=True)[: math.ceil(_DARKEST * len(brightness))]
    black = F.avg_pool2d(images, 4, 2)[:, whole][:, darkest].mean(1).nan_to_num()

    spectra = mix(colour, axes)
    if bands > len(_PREDICTORS[-1]):
        scatter = 1 / (pixels * (variances - 1).clamp(min=0.3))  # the variance of each entry of an axis
        rough = sigma * scale * (1 - noise.neighbours()[:, None])  # what bands share of the noise is smooth too
        spectra = _smoothed(spectra * scale, scatter * rough.square()) / scale
    analyse, spectra = (mix(whiten.t(), axes) * sigma).T.float(), (spectra / sigma).float()
    return Components(mean, analyse, spectra, black[:, None, None], variances, details, pixels)


def noise_floor(bands: int, pixels: int, blocks: int, spatial: Spatial) -> tuple[float, float]:
    """The greatest strength that unit noise alone gives a component, and the standard error of a strength.

    It is the Marchenko–Pastur edge, `(1 + s)(1 + √γ)²`. Here s is what the blocks add to the strength of noise, and γ
    is the bands over the independent samples that the pixels and the blocks are worth together.
    """
    share = _BLOCK_WEIGHT / 16 * spatial.blocks if blocks else 0
    of_pixels = bands * (1 + 2 * float(spatial.correlation.square().sum())) / pixels
    of_blocks = 2 * bands / max(blocks, 1)  # they overlap, so two are worth about one
    ratio = (of_pixels * (1 + 2 * share) + of_blocks * share**2) / (1 + share) ** 2
    return (1 + share) * (1 + math.sqrt(ratio)) ** 2, (1 + share) * math.sqrt(ratio)


def _smoothest(axes: Tensor, strengths: Tensor, mixtures: Tensor) -> Tensor:
    """Turn `axes` that are too faint to tell from noise so that those most like a spectrum come first.

    The `mixtures` take a spectrum in the cube's units to its size along each axis.
    """
    place = torch.linspace(0, 1, len(axes), dtype=axes.dtype)
    prior = mixtures.T @ (-(place - place[:, None]).square() / (2 * _SMOOTH_WIDTH**2)).exp() @ mixtures
    prior /= 2 * torch.linalg.matrix_norm(prior)
    return axes @ principal_axes(torch.diag(strengths) + _SMOOTH_WEIGHT * prior)[1]


def _smoothed(curves: Tensor, variance: Tensor) -> Tensor:
    """Pull each column towards what its neighbouring bands predict, as far as the gap looks like its own `variance`.

    A real absorption feature leaves a far larger gap, and stays.
    """

    def filtered(x: Tensor, taps: list[int]) -> Tensor:
        kernel = torch.tensor(taps, dtype=x.dtype)[None, None] / sum(taps)
        return F.conv1d(F.pad(x.T[:, None], [len(taps) // 2] * 2, "reflect"), kernel)[:, 0].T

    best, most = curves, torch.zeros_like(curves)
    for taps in _PREDICTORS:
        weight = 1 / variance if min(taps) >= 0 else torch.ones_like(variance)
        gap = curves - filtered(curves * weight, taps) / filtered(weight, taps)
        pull = (1 / filtered(gap.square() / variance, [1] * 21)).clamp(max=1 - 1 / len(taps))
        best, most = torch.where(pull > most, curves - pull * gap, best), most.maximum(pull)
    return best


def shrink(network: ComponentDenoiser, images: Tensor, level: Tensor, correlation: Tensor) -> Tensor:
    """`(count, h, w)` components, whose noise has this `level`: the strong by the network, and the rest by a filter."""
    strong, faint = images[: network.components], images[network.components :]
    padded = F.pad(strong, (0, 0, 0, 0, 0, network.components - len(strong)))
    clean: Tensor = network(padded[None], level[None, None], correlation[None])[0, : len(strong)]
    return torch.cat([clean, _wiener(faint, level)]) if len(faint) else clean


def _wiener(images: Tensor, level: Tensor) -> Tensor:
    """Each of three scales is kept as far as its local energy exceeds that of noise."""
    impulse = F.pad(images.new_ones(1, 1, 1), [8] * 4)
    result, pixels = torch.zeros_like(images), local_mean(cell_sums(cell_sums(torch.ones_like(level)[None, None])), 7)
    for scale, response in zip(_scales(images), _scales(impulse), strict=True):
        noise = response.square().sum() * level.square()
        coarse = local_mean(cell_sums(cell_sums(scale[None].square())), 7) / pixels
        energy = coarse[0].repeat_interleave(4, 1).repeat_interleave(4, 2)[:, : images.shape[1], : images.shape[2]]
        result += scale * (1 - noise / energy.clamp(min=1e-12)).clamp(min=0)
    return result


def _scales(images: Tensor) -> list[Tensor]:
    near = local_mean(images[None], 3)
    wide = local_mean(local_mean(near, 3), 3)
    return [images - near[0], (near - wide)[0], wide[0]]
