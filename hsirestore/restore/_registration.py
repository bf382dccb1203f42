"""The shift of a guide, and the blur of a cube: those under which the cube's bands best explain the reduced guide."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import leading_components, spectra_at
from hsirestore.degrade.psf import PSF
from hsirestore.restore._guide import Shift, detail, farthest_shift, moved_back, nearby
from hsirestore.restore._sensor import Sensor

_REGRESSORS = 24  # the cube's leading components, which explain the guide; at most one for every 8 pixels
_USUAL_FWHM, _FWHM_RANGE = 1.16, 2  # in coarse pixels, which is an MTF of 0.3; and by what factor it may differ
_BASIN = 0.6  # coarse pixels, within which the search finds a shift
_ROUNDS = 3  # at most, of leaving places out and searching again
_OUTLIER = 4  # times the median mismatch, from which a place is left out
_NUDGE = 0.02  # of a parameter, for its derivative
_STRIDE = 0.4  # the most by which one step changes a parameter
_SETTLED = 0.004  # the step at which the search ends
_STEPS = 6  # at most, in a round


class Explanation(NamedTuple):
    """The cube's detail at the pixels that count, as something to regress on."""

    valid: Tensor  # (tiles, h, w)
    to_basis: Tensor  # (components, bands)
    basis: Tensor  # (components, valid pixels): orthonormal

    @staticmethod
    def of(bands: Tensor, valid: Tensor) -> "Explanation":
        spectra = spectra_at(bands, valid).double()
        to_basis = leading_components(spectra, min(_REGRESSORS, spectra.shape[1] // 8))
        return Explanation(valid, to_basis, to_basis @ spectra)

    def unexplained(self, seen: Tensor) -> Tensor:
        """The residual of `(tiles, h, w)` at the valid pixels, over its own length."""
        values = seen[self.valid].double()
        residual: Tensor = (values - self.basis @ values @ self.basis) / values.norm().clamp(min=1e-12)
        return residual

    def agreeing(self, seen: Tensor, bands: Tensor, among: Tensor) -> Tensor:
        """The pixels `among` some around which it is explained about as well as elsewhere."""
        predicted = torch.tensordot((self.basis @ seen[self.valid].double() @ self.to_basis).float(), bands, 1)
        mismatch, energy = (nearby((x * among).square()) for x in (seen - predicted, predicted))
        relative = mismatch / (energy + energy[among].median() + 1e-12)
        return among & (relative <= _OUTLIER * relative[among].median())


def register(
    guide: Tensor, bands: Tensor, valid: Tensor, scale: int, start: Shift, told: Sensor | None
) -> tuple[Shift, Sensor, Explanation]:
    """From tiles of one channel of the guide, and the cube's `(bands, tiles, h, w)` detail.

    The search is over the shift in coarse pixels, and the logs of a Gaussian's two widths. Between its rounds, places
    that disagree, such as clouds, are left out.
    """

    def shift_at(point: Tensor) -> Shift:
        return float(point[0]) * scale, float(point[1]) * scale

    def sensor_at(point: Tensor) -> Sensor:
        return told or Sensor.of(PSF.gaussian(fwhm=_USUAL_FWHM * point[2:].exp()), scale)

    def seen(point: Tensor, sensor: Sensor | None = None) -> Tensor:
        return detail((sensor or sensor_at(point)).reduced(moved_back(guide, shift_at(point), scale)))

    def residual(point: Tensor) -> Tensor:
        # More blur also hides more of the guide's noise, so an unusual width must earn its place.
        return explanation.unexplained(seen(point)) * (1 + point[2:].square().sum()).sqrt()

    count, explanation = 2 if told else 4, Explanation.of(bands, valid)
    limit = torch.tensor([farthest_shift(scale) / scale] * 2 + [math.log(_FWHM_RANGE)] * 2).double()[:count]
    moves = product((0, -_BASIN, _BASIN) if 2 / scale > _BASIN else (0,), repeat=2)
    starts = torch.tensor([[start[0] / scale + down, start[1] / scale + across, 0, 0] for down, across in moves])
    point = min(starts.double()[:, :count], key=lambda point: float(residual(point).norm()))
    for _ in range(_ROUNDS):
        explanation = Explanation.of(bands, explanation.agreeing(seen(point), bands, valid))
        previous, point = point, _least_squares(residual, point, limit)
        if (point - previous).abs().max() < 5 * _SETTLED:
            break
    kinds = [told] if told else [sensor_at(point), Sensor.of(PSF.box(), scale), Sensor.of(PSF.bicubic(), scale)]
    best = min(kinds, key=lambda kind: float(explanation.unexplained(seen(point, kind)).norm()))
    return shift_at(point), best, explanation


def _least_squares(residual: Callable[[Tensor], Tensor], point: Tensor, limit: Tensor) -> Tensor:
    """The point within ±`limit` at which the `residual` is shortest, by Gauss and Newton's method."""
    for _ in range(_STEPS):
        error = residual(point)
        slopes = torch.stack([residual(point + nudge) - error for nudge in _NUDGE * torch.eye(len(point))]) / _NUDGE
        step = torch.linalg.solve(slopes @ slopes.T + 1e-6 * torch.eye(len(point)), -slopes @ error)
        previous, point = point, (point + step.clamp(-_STRIDE, _STRIDE)).clamp(-limit, limit)
        if (point - previous).abs().max() < _SETTLED:
            break
    return point
