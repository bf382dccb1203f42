"""LRTV."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, principal_axes
from hsirestore._core.devices import in_float64
from hsirestore.classical._method import Thresholding

_ROUNDS, _TOLERANCE = 40, 1e-6  # the most rounds, and the gap in the ties at which they end
_FIRST_PENALTY, _GROWTH = 0.01, 1.5  # μ
_TV_STEPS, _TV_TOLERANCE = 20, 1e-4  # the same for the total variation's solver, by the change in its cost
_CPU_CHUNK = 2**17  # values whose dozen working copies stay in a CPU's cache


@dataclass
class LRTV(Thresholding):
    pixels: int  # of the whole image
    rank: int
    tv_weight: float
    sparse_weight: float

    def solve(self, x: Tensor, learned: None) -> Tensor:
        """`smooth` is tied to `low_rank`, and `low_rank + sparse` to `x`. Each tie's multiplier is kept over μ."""
        smooth, sparse = torch.full_like(x, 0.5), torch.zeros_like(x)  # the authors start from uniform noise
        smooth_tie, data_tie = torch.zeros_like(x), torch.zeros_like(x)
        at_once = max(1, _CPU_CHUNK // x[0].numel()) if x.is_cpu else len(x)
        share = math.sqrt(x[0].numel() / self.pixels)  # that a part has of the whole image's singular values
        for number in range(_ROUNDS):
            penalty = _FIRST_PENALTY * _GROWTH**number
            low_rank = _shrunk((smooth + x - sparse + smooth_tie + data_tie) / 2, share / (2 * penalty), self.rank)
            weight = 2 * self.tv_weight / penalty
            smooth = torch.cat([_less_variation(bands, weight) for bands in (low_rank - smooth_tie).split(at_once)])
            sparse = F.softshrink(x - low_rank + data_tie, self.sparse_weight / math.sqrt(self.pixels) / penalty)

            smooth_gap, data_gap = smooth - low_rank, x - low_rank - sparse
            if smooth_gap.abs().max() < _TOLERANCE and data_gap.norm() < _TOLERANCE * x.norm():
                break
            smooth_tie.add_(smooth_gap).div_(_GROWTH)
            data_tie.add_(data_gap).div_(_GROWTH)
        return low_rank


def _shrunk(x: Tensor, threshold: float, rank: int) -> Tensor:
    """With the `rank` largest singular values of bands × pixels lowered by `threshold`, and without the others."""
    spectra = in_float64(x.flatten(1))
    squares, axes = principal_axes(spectra @ spectra.T)
    kept, axes = 1 - threshold / squares[:rank].clamp(min=threshold**2).sqrt(), axes[:, :rank]
    return mix(axes * kept, mix(axes.T, x))


def _less_variation(x: Tensor, weight: float) -> Tensor:
    """Towards the minimiser of `½ ‖u − x‖² + weight · TV(u)` for each band, by accelerated steps on the dual."""
    result, active = torch.empty_like(x), torch.arange(len(x), device=x.device)
    flow, projected, slope = (x.new_zeros(2, *x.shape) for _ in range(3))  # down and across; 0 at the far edges
    last_cost = x.new_zeros(len(x))
    for step in range(_TV_STEPS):
        divergence = flow[0] + flow[1]
        divergence[:, 1:] -= flow[0, :, :-1]
        divergence[:, :, 1:] -= flow[1, :, :, :-1]
        u = x.sub(divergence, alpha=weight)
        torch.sub(u[:, 1:], u[:, :-1], out=slope[0, :, :-1])
        torch.sub(u[:, :, 1:], u[:, :, :-1], out=slope[1, :, :, :-1])

        cost = weight**2 / 2 * divergence.square_().sum((1, 2)) + weight * _length(slope).sum((1, 2))
        is_done = ((cost - last_cost).abs() <= _TV_TOLERANCE * cost) | (step == _TV_STEPS - 1)
        if is_done.any():
            result[active[is_done]] = u[is_done]
            active, x, cost = (each[~is_done] for each in (active, x, cost))
            flow, projected, slope = (each[:, ~is_done] for each in (flow, projected, slope))
            if not len(active):
                break

        previous, last_cost = projected, cost
        projected = flow.sub_(slope, alpha=1 / (8 * weight)).div_(_length(flow).clamp_(min=1))
        flow = projected.lerp(previous, -step / (step + 3))  # the authors' counter grows by ½ a step, unlike FISTA's
    return result


def _length(field: Tensor) -> Tensor:
    return field[0].square().addcmul_(field[1], field[1]).sqrt_()
