"""How stripes vary between bands, from the fine detail of the line means.

Their covariance has three parts, each kept only if it is significant: stripes of one band's own, stripes that vary
smoothly along the spectrum, and any other patterns that many bands share.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import noise_edge, principal_axes

_SIGNIFICANT = 5  # deviations, by which one band's line means must vary more than expected
_SHARED = 6  # the ratio by which those of a mixture of bands must
_MOSTLY = 10  # and that of their median, in the finest detail; rows of crops reach 6
_GRAIN = 30  # the ratio by which a scene's own line means may vary more than expected
_SMOOTH_FROM = 3  # such mixtures; with fewer, there is no smoothness to learn
_WIDTHS = 1, 2, 3.2, 5, 8, 13  # in bands, of the Gaussians by which smooth stripes may have been blurred
_ENVELOPE = 15  # bands, over which their strength is taken to be even
_TURNS = 16  # of fitting the parts' weights


class Evidence(NamedTuple):
    observed: Tensor  # (bands, bands): the covariance of the line means
    expected: Tensor  # what it would be without stripes
    samples: int
    plain: Tensor  # (bands, lines): the line means
    scene: Tensor  # (cosines, bands, lines): those that hold no stripes
    noise: Tensor  # (bands, bands): the part of `expected` that is no scene


def stripe_covariance(evidence: Evidence, unit: Tensor) -> Tensor | None:
    """Or `None` if there are no stripes. `unit` is the size in each band of 1 in the cube's units."""
    observed, expected = evidence.observed, evidence.expected
    chance = 1 + _SIGNIFICANT * math.sqrt(2 / evidence.samples)
    patterns = _patterns(evidence, expected)
    few = patterns @ patterns.T * (patterns.shape[1] < _SMOOTH_FROM)
    # Where the other bands cannot tell what the scene is, its own grain along the lines may pass for stripes.
    precision = (expected + few).inverse()
    by_scene = 1 - ((precision @ evidence.noise) * precision).sum(1) / precision.diagonal()
    is_striped = _excess(precision, observed) > chance + _GRAIN * by_scene
    own = observed.diagonal() * is_striped
    if not is_striped.any() and not patterns.shape[1]:
        return None

    # Each part's weight is multiplied by the ratio of what it explains to what it should, until that is 1.
    kernels = _kernels(unit.double()) if patterns.shape[1] >= _SMOOTH_FROM else observed.new_zeros(0, *observed.shape)
    weights = observed.trace() / kernels.diagonal(0, 1, 2).sum(1) / 100
    for turn in range(_TURNS):
        smooth = torch.tensordot(weights, kernels, 1)
        precision = (expected + few + smooth + torch.diag(own)).inverse()
        explained = precision @ observed @ precision
        own = own * explained.diagonal() / precision.diagonal()
        weights = weights * (torch.tensordot(kernels, explained) / torch.tensordot(kernels, precision)).clamp(0, 10)
        if len(kernels) and turn in (_TURNS // 2, 3 * _TURNS // 4):
            envelope = _envelope(smooth, explained - precision)
            kernels = kernels * envelope * envelope[:, None]
    own = own * (own * precision.diagonal() > (1 - 1 / chance) / 2)
    found: Tensor = torch.tensordot(weights, kernels, 1) + torch.diag(own)
    patterns = _patterns(evidence, expected + found)
    return found + patterns @ patterns.T


def whitening_by(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """A root of the covariance, and its inverse."""
    root = torch.linalg.cholesky(covariance)
    return root, torch.linalg.solve_triangular(root, torch.eye(len(root), dtype=root.dtype), upper=False)


def _excess(precision: Tensor, observed: Tensor) -> Tensor:
    """How many times more each band varies, given the others, than the model says."""
    return ((precision @ observed) * precision).sum(1) / precision.diagonal()


def _patterns(evidence: Evidence, expected: Tensor) -> Tensor:
    """Mixtures of bands that vary far more than `expected`, as columns of the size of their excess."""
    root, whiten = whitening_by(expected)
    ratios, axes = principal_axes(whiten @ evidence.observed @ whiten.T)
    strong = ratios > max(_SHARED, 1.5 * noise_edge(len(root), evidence.samples))
    ratios, axes = ratios[strong], axes[:, strong]
    # The edges of a few large buildings pass that test too, but they lie on few lines.
    typical, by_scene = (
        (axes.T @ whiten @ x).diff(n=4).square().nanmedian(-1).values for x in (evidence.plain, evidence.scene)
    )
    is_stripes = typical > _MOSTLY * by_scene.amax(0) if len(ratios) else strong[:0]
    return root @ axes[:, is_stripes] * (ratios[is_stripes] - 1).sqrt()


def _kernels(unit: Tensor) -> Tensor:
    """Covariances of smooth stripes, whose size is even either in the cube's units or relative to the noise."""
    band = torch.arange(len(unit), dtype=torch.float64)
    smooth = torch.stack([(-(band - band[:, None]).square() / (4 * width**2)).exp() for width in _WIDTHS])
    unit = unit / unit.median()
    return torch.cat([smooth, smooth * unit * unit[:, None]])


def _envelope(smooth: Tensor, gradient: Tensor) -> Tensor:
    """By what factor the smooth stripes are stronger around each band than was thought."""
    prior = smooth.diagonal().clamp(min=1e-30)
    ratio = 1 + ((smooth @ gradient) * smooth).sum(1) / prior
    band = torch.arange(len(prior), dtype=torch.float64)
    return ((-(band - band[:, None]).square() / (2 * _ENVELOPE**2)).softmax(1) @ ratio).clamp(min=0).sqrt()
