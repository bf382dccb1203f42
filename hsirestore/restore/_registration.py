"""Bringing a guide into register with a cube: its shift, the cube's blur, and the drift that is left at each place."""

import math
from collections.abc import Callable
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import detail, leading_components, local_mean, mix, spectra_at, whole_squares
from hsirestore._core.gaps import fill_gaps
from hsirestore._core.regions import Region
from hsirestore._core.resample import Taps, filtered
from hsirestore.degrade.psf import PSF
from hsirestore.restore._sensor import Sensor

Shift = tuple[float, float]  # in fine pixels, down and across: where the guide shows what belongs at 0

_LOBES = 3  # of the Lanczos kernel that shifts a guide
_USUAL_FWHM, _FWHM_RANGE = 1.16, 2  # in coarse pixels, which is an MTF of 0.3; and by what factor it may differ
_BASIN = 0.6  # coarse pixels, within which the search finds a shift
_SETTLED = 0.004  # the step at which the search ends
_STIFFNESS = 0.2  # the weight of no drift, for a unit of mismatch; from 0.05 to 0.3 scored alike


def _farthest_shift(scale: int) -> int:
    return max(3, scale)


def with_room_to_shift(coarse: Region, scale: int) -> Region:
    """The part of the fine grid that a region of the cube needs."""
    room = _farthest_shift(scale) + _LOBES + 1
    return Region(*(slice(side.start - room, side.stop + room) for side in coarse.scaled(scale)))


def moved_back(guide: Tensor, shift: Shift, scale: int) -> Tensor:
    """A guide that was read `with_room_to_shift`, without that room and without its `shift`."""
    room = _farthest_shift(scale) + _LOBES + 1

    def taps(size: int, by: float) -> Taps:
        steps = torch.arange(1 - _LOBES, _LOBES + 1) + math.floor(by)
        weight = (steps - by).sinc() * ((steps - by) / _LOBES).sinc()
        return torch.arange(room, size - room)[:, None] + steps, (weight / weight.sum()).expand(size - 2 * room, -1)

    return filtered(guide[None], taps(guide.shape[-2], shift[0]), taps(guide.shape[-1], shift[1]))[0]


def without_gaps(guide: Tensor) -> tuple[Tensor, Tensor]:
    """The guide with every NaN filled, and as `(1, h, w)` floats the pixels that lie too deep in a gap for that."""
    is_missing = guide.isnan().any(0, keepdim=True)
    if not is_missing.any():
        return guide, is_missing.float()
    return fill_gaps(guide), whole_squares(F.pad(is_missing, [1] * 4, value=True), 3).float()


def nearby(x: Tensor) -> Tensor:
    """A mean over `(…, h, w)` by the binomial kernel of five taps, whose deviation is one pixel."""
    y = F.pad(x.flatten(0, -3), [2] * 4, "replicate")
    for _ in range(4):
        y = y[:, 1:] + y[:, :-1]
        y = y[..., 1:] + y[..., :-1]
    return y.div_(256).view(x.shape)


class Explanation:
    """The leading components of the cube's detail at its `valid` pixels, as an orthonormal basis to regress on."""

    def __init__(self, bands: Tensor, valid: Tensor) -> None:
        spectra = spectra_at(bands, valid).double()
        self.to_basis = leading_components(spectra, min(24, spectra.shape[1] // 8))
        self.valid, self.basis = valid, self.to_basis @ spectra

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
        return among & (relative <= 4 * relative[among].median())


def register(
    guide: Tensor, bands: Tensor, valid: Tensor, scale: int, start: Shift, told: Sensor | None
) -> tuple[Shift, Sensor, Explanation]:
    """The shift and the blur under which the `(bands, tiles, h, w)` detail best explains one channel of the guide.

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

    count, explanation = 2 if told else 4, Explanation(bands, valid)
    limit = torch.tensor([_farthest_shift(scale) / scale] * 2 + [math.log(_FWHM_RANGE)] * 2).double()[:count]
    moves = product((0, -_BASIN, _BASIN) if 2 / scale > _BASIN else (0,), repeat=2)
    starts = torch.tensor([[start[0] / scale + down, start[1] / scale + across, 0, 0] for down, across in moves])
    point = min(starts.double()[:, :count], key=lambda point: float(residual(point).norm()))
    for _ in range(3):
        explanation = Explanation(bands, explanation.agreeing(seen(point), bands, valid))
        previous, point = point, _least_squares(residual, point, limit)
        if (point - previous).abs().max() < 5 * _SETTLED:
            break
    kinds = [told] if told else [sensor_at(point), Sensor.of(PSF.box(), scale), Sensor.of(PSF.bicubic(), scale)]
    best = min(kinds, key=lambda kind: float(explanation.unexplained(seen(point, kind)).norm()))
    return shift_at(point), best, explanation


def _least_squares(residual: Callable[[Tensor], Tensor], point: Tensor, limit: Tensor) -> Tensor:
    """The point within ±`limit` at which the `residual` is shortest, by Gauss and Newton's method."""
    for _ in range(6):
        error, nudge = residual(point), 0.02
        slopes = torch.stack([residual(point + by) - error for by in nudge * torch.eye(len(point))]) / nudge
        step = torch.linalg.solve(slopes @ slopes.T + 1e-6 * torch.eye(len(point)), -slopes @ error)
        previous, point = point, (point + step.clamp(-0.4, 0.4)).clamp(-limit, limit)
        if (point - previous).abs().max() < _SETTLED:
            break
    return point


def without_drift(fine: Tensor, predicted: Tensor, strength: Tensor, weight: Tensor, sensor: Sensor) -> Tensor:
    """The guide's `(channels, H, W)` warped so that they reduce to `predicted`, by Lucas and Kanade's method.

    No two cameras agree over a whole scene. Channels count by `strength`, and pixels by `(1, H, W)` weights.
    """
    counts = nearby(sensor.reduced(weight)).clamp(0, 1) ** 8  # so steep that a pixel near a gap has almost no say
    warped, drift, (_, height, width) = fine, fine.new_zeros(2, *predicted.shape[1:]), fine.shape

    def pooled(products: Tensor) -> Tensor:
        return local_mean(local_mean((mix(strength[None], products) * counts)[None], 7), 7)[0, 0]

    for _ in range(2):
        down, across = (detail(sensor.reduced(slope)) for slope in torch.gradient(warped, dim=(1, 2)))
        miss = detail(predicted - sensor.reduced(warped))
        prior = _STIFFNESS * pooled(miss.square()) + 1e-4
        miss += drift[0] * down + drift[1] * across  # as without the drift so far, so that the prior acts on all of it
        a, b, c = pooled(down * down) + prior, pooled(down * across), pooled(across * across) + prior
        u, v = pooled(down * miss), pooled(across * miss)
        drift = (torch.stack([c * u - b * v, a * v - b * u]) / (a * c - b * b)).clamp(-2, 2)  # in fine pixels
        rows, columns = sensor.enlarged(drift)
        rows = (torch.arange(height, device=fine.device, dtype=fine.dtype)[:, None] + 0.5 + rows) * (2 / height) - 1
        columns = (torch.arange(width, device=fine.device, dtype=fine.dtype) + 0.5 + columns) * (2 / width) - 1
        warped = F.grid_sample(fine[None], torch.stack([columns, rows], -1)[None], "bicubic", "border", False)[0]
    return warped
