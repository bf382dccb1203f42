"""NAILRMA."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass
from hsirestore.classical._method import Thresholding
from hsirestore.classical._moments import Gathering, Moments
from hsirestore.classical._patches import Patching, sketched_basis
from hsirestore.noise.survey import Units

_ROUNDS, _TOLERANCE = 50, 1e-3  # the most rounds, and the relative change at which they end
_DECAY = 5  # a band gets back exp(−5σ) of its residual
_RIDGE = 1e-6  # of the regression that finds each band's noise


class _Fit(NamedTuple):
    units: Units
    rank: int
    given_back: Tensor  # (bands,): the share of its residual that each gets back


@dataclass
class NAILRMA(Thresholding):
    patching: Patching
    rank: int | None
    seed: int

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [*super().fit(shape), Gathering(self.device, self._finish)]

    def units_of(self, fitted: _Fit) -> Units:
        return fitted.units

    def solve(self, x: Tensor, fitted: _Fit) -> Tensor:
        generator, given_back = Generator().manual_seed(self.seed), fitted.given_back.to(x.device)[:, None, None]

        def low_rank(patches: Tensor) -> Tensor:
            basis = sketched_basis(patches, fitted.rank, 2, generator)
            return patches @ basis @ basis.mT

        for _ in range(_ROUNDS):
            result = self.patching.averaged(x, low_rank)
            if (x - result).norm() <= _TOLERANCE * x.norm():
                break
            x = result.lerp(x, given_back)
        return result

    def _finish(self, units: Units, spectra: Moments, _: Moments) -> _Fit:
        mean = spectra.mean + units.centre.double() / self.white
        gram = spectra.covariance * (spectra.pixels - 1) + spectra.pixels * mean.outer(mean)
        precision = torch.linalg.inv(gram + _RIDGE * torch.eye(len(gram)))
        to_noise = precision / precision.diagonal()[:, None]
        noise = to_noise @ gram @ to_noise.T
        rank = int((torch.linalg.eigvalsh(gram) >= torch.linalg.eigvalsh(noise)[-1:]).sum())
        sigma = (noise.diagonal().clamp(min=0) / max(spectra.pixels, 1)).sqrt()
        return _Fit(units, self.rank or max(rank, 1), (-_DECAY * sigma).exp().float())
