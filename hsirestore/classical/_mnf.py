"""The minimum noise fraction transform."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import mix, principal_axes
from hsirestore._core.devices import moved
from hsirestore._core.layout import Array, Shape
from hsirestore._core.method import Method, Pass, Window
from hsirestore.classical._method import Classical, Moments, UnitSurvey
from hsirestore.noise.survey import Units

_LEAST_SNR = 0.25  # of a component that is kept by default; chosen on the validation scenes
_DEPENDENT = 1e-12  # of the largest noise variance: a direction with less is a duplicate band's, or rounding


class _Transform(NamedTuple):
    """In standard units and in float64."""

    mean: Tensor
    to_components: Tensor  # (components, bands)
    to_bands: Tensor  # (bands, components)
    snr: Tensor


def _mean_and_covariance(moments: Tensor) -> tuple[Tensor, Tensor]:
    count, total, products = int(moments[0, 0]), moments[0, 1:], moments[1:, 1:]
    mean = total / max(count, 1)
    return mean, (products - total.outer(mean)) / max(count - 1, 1)


def _learn(_: Units, spectra: Tensor, differences: Tensor) -> _Transform:
    mean, covariance = _mean_and_covariance(spectra)
    variances, axes = principal_axes(_mean_and_covariance(differences)[1] / 2)
    independent = variances > _DEPENDENT * variances[:1]
    deviations, axes = variances[independent].sqrt(), axes[:, independent]
    whiten = (axes / deviations).T
    ratios, turn = principal_axes(whiten @ covariance @ whiten.T)
    turn = turn * torch.where((turn.T @ whiten).sum(1) < 0, -1, 1)  # so that signs do not depend on the solver
    return _Transform(mean, turn.T @ whiten, (axes * deviations) @ turn, ratios - 1)


@dataclass
class Truncating(Classical):
    count: int | None = None

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [UnitSurvey(shape), Moments(self.device, _learn)]

    def origin(self, units: Units, learned: _Transform) -> Tensor:
        return learned.mean

    def solve(self, x: Tensor, learned: _Transform) -> Tensor:
        count = self.count or max(1, int((learned.snr > _LEAST_SNR).sum()))
        return mix(learned.to_bands[:, :count] @ learned.to_components[:count], x) if len(learned.snr) else x


class Projecting(Method):
    keeps_bad_bands = False

    def __init__(self, mean: Array, vectors: Array) -> None:
        self.used = torch.from_numpy(vectors.any(0))
        self.mean, self.vectors = (torch.from_numpy(each)[..., self.used] for each in (mean, vectors))

    def result_shape(self, shape: Shape) -> Shape:
        return shape[0], len(self.vectors), *shape[2:]

    def apply(self, fitted: None, window: Window, x: Tensor) -> Tensor:
        centred = x[0, self.used.to(x.device)] - moved(self.mean, x.device, x.dtype)[:, None, None]
        return mix(self.vectors, centred)[None]
