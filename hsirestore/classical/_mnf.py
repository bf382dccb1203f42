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
from hsirestore.classical._method import Classical, UnitSurvey, put_back, standardised
from hsirestore.classical._moments import Gathering, Moments
from hsirestore.noise.survey import Units

_LEAST_SNR = 0.25  # of a component that is kept by default; chosen on the validation scenes
_DEPENDENT = 1e-12  # of the largest noise variance: a direction with less is a duplicate band's, or rounding


class _Fit(NamedTuple):
    """In standard units and in float64."""

    units: Units
    mean: Tensor
    to_components: Tensor  # (components, bands)
    to_bands: Tensor  # (bands, components)
    snr: Tensor


def _solved(units: Units, spectra: Moments, differences: Moments) -> _Fit:
    variances, axes = principal_axes(differences.covariance / 2)
    independent = variances > _DEPENDENT * variances[:1]
    deviations, axes = variances[independent].sqrt(), axes[:, independent]
    whiten = (axes / deviations).T
    ratios, turn = principal_axes(whiten @ spectra.covariance @ whiten.T)
    turn = turn * torch.where((turn.T @ whiten).sum(1) < 0, -1, 1)  # so that signs do not depend on the solver
    return _Fit(units, spectra.mean, turn.T @ whiten, (axes * deviations) @ turn, ratios - 1)


@dataclass
class Truncating(Classical):
    count: int | None = None

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [UnitSurvey(shape), Gathering(self.device, _solved)]

    def apply(self, fitted: _Fit, window: Window, x: Tensor) -> Tensor:
        if not len(fitted.snr):
            return x.clone()
        count = self.count or max(1, int((fitted.snr > _LEAST_SNR).sum()))
        projection = fitted.to_bands[:, :count] @ fitted.to_components[:count]
        projection, mean = (
            moved(each, self.device, torch.float32) for each in (projection, fitted.mean[:, None, None])
        )
        return put_back(fitted.units, x, mix(projection, standardised(fitted.units, x, self.device) - mean) + mean)


class Projecting(Method):
    keeps_bad_bands = False

    def __init__(self, mean: Array, vectors: Array) -> None:
        self.used = torch.from_numpy(vectors.any(0))
        self.mean, self.vectors = (torch.from_numpy(each)[..., self.used] for each in (mean, vectors))

    def result_shape(self, shape: Shape) -> Shape:
        return shape[0], len(self.vectors), *shape[2:]

    def apply(self, fitted: None, window: Window, x: Tensor) -> Tensor:
        mean, vectors = (moved(each, x.device, x.dtype) for each in (self.mean, self.vectors))
        return mix(vectors, x[0, self.used.to(x.device)] - mean[:, None, None])[None]
