"""The terms of the hybrid loss, and SSIM, each beside its gradient."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.linalg import vector_norm

from hsirestore._core.batches import Cubes
from hsirestore._core.ordering import bands_first
from hsirestore._core.sliding import spread, whole_windows
from hsirestore._core.tracing import may_need_gradient
from hsirestore.losses._summing import Term, Total
from hsirestore.metrics.sam import spectral_angle
from hsirestore.metrics.ssim import SSIM, TAPS, similarity


def absolute_error() -> Term:
    def total(cubes: Cubes, weight: Tensor, by_hand: bool) -> Total:
        error = cubes.pred - cubes.target
        return _weighted(error.abs(), weight), lambda gradient: gradient.addcmul_(error.sign_(), weight)

    return Term(partial(_per_value, 1.0), total)


def angle(factor: float, faintest: float) -> Term:
    """`factor` times the mean angle over π. The gradient grows as 1 / ‖pred‖, up to a spectrum of the `faintest`."""

    def weights(cubes: Cubes) -> Tensor:
        counted = peak(cubes.target, (1,)).sign()
        return counted * (factor / math.pi) / counted.sum().clamp(min=1)

    def total(cubes: Cubes, weight: Tensor, by_hand: bool) -> Total:
        size = unit(cubes.pred, (1,))
        found = spectral_angle(cubes.pred / size, cubes.target / unit(cubes.target, (1,)))

        def add_gradient(gradient: Tensor) -> None:
            """The angle shrinks as pred moves towards the part of the target that lies across it."""
            lengths = found.pred_power.clamp(min=1).sqrt() * found.across.clamp(min=torch.finfo(size.dtype).tiny)
            gradient.addcdiv_(found.residual.mul_(weight / lengths), size.clamp(min=faintest), value=-1)

        return (damped(found.angle, size, faintest) * weight).sum(), add_gradient

    return Term(weights, total)


def edges(factor: float) -> Term:
    """`factor` times the mean of `| ‖∇pred‖ − ‖∇target‖ |`."""

    def total(cubes: Cubes, weight: Tensor, by_hand: bool) -> Total:
        size = unit(torch.cat([peak(x, (1, 2, 3)) for x in (cubes.pred, cubes.target)], 1), (1,))
        (steps, length), (_, target_length) = (_slopes(x / size, cubes.valid) for x in (cubes.pred, cubes.target))
        excess = length - target_length

        def add_gradient(gradient: Tensor) -> None:
            pull = excess.sign_().mul_(weight).div_(length)
            for axis, step in steps.items():
                step.mul_(pull.narrow(axis, 0, step.shape[axis]))
                gradient.narrow(axis, 1, step.shape[axis]).add_(step)
                gradient.narrow(axis, 0, step.shape[axis]).sub_(step)

        return _weighted(excess.abs(), weight * size), add_gradient

    return Term(partial(_per_value, factor), total)


def _slopes(x: Tensor, valid: Tensor | None) -> tuple[dict[int, Tensor], Tensor]:
    """The forward differences along each axis, and the length of the three at each value."""
    steps, squares = {axis: differences(x, valid, axis)[0] for axis in (1, 2, 3)}, torch.zeros_like(x)
    for axis, step in steps.items():
        squares.narrow(axis, 0, step.shape[axis]).add_(step * step)
    return steps, squares.clamp(min=torch.finfo(x.dtype).tiny ** 0.6).sqrt()  # where two derivatives are still finite


def differences(x: Tensor, valid: Tensor | None, axis: int) -> tuple[Tensor, Tensor | None]:
    """The forward differences, which are 0 unless both of their values are valid; and where that is so."""
    steps, count = x.diff(dim=axis), x.shape[axis] - 1
    if valid is None:
        return steps, None
    both = valid.narrow(axis, 1, count) & valid.narrow(axis, 0, count)
    return steps * both, both


def dissimilarity(score: SSIM, low: float, span: float) -> Term:
    """1 − SSIM, averaged over windows, bands and images in turn."""
    taps = TAPS[score.window]

    def weights(cubes: Cubes) -> Tensor:
        if cubes.valid is None:
            return cubes.target.new_ones(1, 1, 1, 1) / cubes.target[..., score.overlap :, score.overlap :].numel()
        weight = whole_windows(cubes.valid, taps).to(cubes.target.dtype)
        counts = weight
        for axes in ((2, 3), (1,), (0,)):
            counts = counts.sum(axes, keepdim=True)
            weight, counts = weight / counts.clamp(min=1), counts.sign()
        return weight

    def total(cubes: Cubes, weight: Tensor, by_hand: bool) -> Total:
        luminance, structure, luminance_divisor, structure_divisor, s, d = similarity(
            cubes, score.window, low, span, in_place=by_hand, checked=False
        )

        def add_gradient(gradient: Tensor) -> None:
            """With L and S for luminance and structure, and DL and DS for their divisors, each window has

                ∂(LS)/∂μs + ∂(LS)/∂μd = 2 S ((1 − L) μs − (1 + L) μd) / DL
                ∂(LS)/∂σs² = L (1 − S) / DS        ∂(LS)/∂σd² = −L (1 + S) / DS

            and a pixel x of weight w in it moves μ by w, and σ² by 2 w (x − μ). A map is overwritten at its last use.
            """
            factor = weight * (2 / span)
            by_means = (s.mean - d.mean).addcmul_(s.mean, luminance, value=-1).addcmul_(d.mean, luminance, value=-1)
            by_means.mul_(structure).mul_(factor).div_(luminance_divisor)
            common = luminance.mul_(factor).div_(structure_divisor)
            by_variance_s = torch.addcmul(common, common, structure, value=-1, out=structure_divisor)
            against_variance_d = common.addcmul_(common, structure)
            by_means.addcmul_(by_variance_s, s.mean.sub_(s.level), value=-1).addcmul_(
                against_variance_d, d.mean.sub_(d.level)
            )
            pixels = s.centred.mul_(spread(by_variance_s, taps)).addcmul_(
                d.centred, spread(against_variance_d, taps), value=-1
            )
            pixels.add_(spread(by_means, taps))
            gradient.sub_(bands_first(pixels) if pixels.is_cpu else pixels)

        value = _weighted(torch.addcmul(weight.new_ones(()), luminance, structure, value=-1), weight)
        # A NaN prediction spoils the loss even if it lies in no whole window.
        return value if cubes.valid is None else value + 0 * cubes.pred.sum(), add_gradient

    return Term(weights, total, score.bands_at_once)


def peak(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The largest size of a value. The norm is one operation, but a slow one on a CPU."""
    x = x.detach()
    return x.amax(axes, True).maximum(-x.amin(axes, True)) if x.is_cpu else vector_norm(x, math.inf, axes, True)


def unit(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """What to divide by, so that squares neither overflow nor underflow."""
    size = peak(x, axes)
    return size + (size == 0)


def damped(x: Tensor, size: Tensor, faintest: float) -> Tensor:
    """`x`, in a term whose gradient grows as 1 / `size`. Below the `faintest` size, that growth stops."""
    if not may_need_gradient():
        return x
    return x.detach().lerp(x, (size / faintest).clamp(max=1))


def _per_value(factor: float, cubes: Cubes) -> Tensor:
    count = cubes.target.numel() if cubes.valid is None else cubes.valid.sum().clamp(min=1)
    return cubes.target.new_full((1, 1, 1, 1), factor) / count


def _weighted(values: Tensor, weight: Tensor) -> Tensor:
    return ((values.sum((2, 3), keepdim=True) if weight.shape[2:] == (1, 1) else values) * weight).sum()
