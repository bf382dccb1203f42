"""The losses as functions."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.batches import Cubes, as_cubes
from hsirestore._core.checks import check_number, check_range
from hsirestore._core.devices import is_readable
from hsirestore._core.tracing import is_traced
from hsirestore.losses._summing import summed
from hsirestore.losses._terms import absolute_error, angle, damped, differences, dissimilarity, edges, unit
from hsirestore.metrics.ergas import ERGAS
from hsirestore.metrics.mrae import MRAE
from hsirestore.metrics.ssim import SSIM, Window


def sam_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean over pixels of the angle between the spectra, over π (SSAformer's equation 7, without its minus sign).

    A zero target spectrum is left out, and a zero prediction counts as a right angle.

    >>> sam_loss(torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.ones(2, 1, 1))
    tensor(0.2500)
    """
    cubes = _masked(pred, target, mask)
    return summed([angle(1.0, _faintest(pred))], cubes)


def gradient_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean of `| ‖∇pred‖ − ‖∇target‖ |` (SSAformer's equations 8 to 10).

    ∇ holds the forward differences along the width, the height and the bands. A difference that would leave the
    cube or touch a masked value is 0.

    >>> gradient_loss(torch.tensor([[[0.0, 3.0]]]), torch.zeros(1, 1, 2))
    tensor(1.5000)
    """
    return summed([edges(1.0)], _masked(pred, target, mask))


def hybrid_loss(
    pred: Tensor,
    target: Tensor,
    mask: Tensor | None = None,
    *,
    spectral_weight: float = 0.5,
    gradient_weight: float = 0.1,
) -> Tensor:
    """`L1 + spectral_weight · sam_loss + gradient_weight · gradient_loss` (SSAformer's equation 11).

    >>> hybrid_loss(torch.full((3, 4, 4), 0.75), torch.full((3, 4, 4), 0.5))
    tensor(0.2500)
    """
    cubes = _masked(pred, target, mask)
    spectral = angle(check_number("spectral_weight", spectral_weight), _faintest(pred))
    return summed([absolute_error(), spectral, edges(check_number("gradient_weight", gradient_weight))], cubes)


def residual_mse_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean squared error: the denoising paper's equation 6 as a mean.

    `pred` is the restored cube, since the error in the predicted noise equals the error in the cube.

    >>> residual_mse_loss(torch.full((3, 4, 4), 0.5), torch.zeros(3, 4, 4))
    tensor(0.2500)
    """
    pred, target, valid = _masked(pred, target, mask)
    squares = F.mse_loss(pred, target, reduction="none")  # torch.func.hessian fails on its own mean
    return squares.mean() if valid is None else squares.sum() / valid.sum().clamp(min=1)


def ssim_loss(
    pred: Tensor,
    target: Tensor,
    mask: Tensor | None = None,
    *,
    data_range: float | tuple[float, float] = 1.0,
    window: Window = "gaussian",
) -> Tensor:
    """`1 − metrics.ssim`. `data_range` is the span of possible values, or their ends, such as `(-1, 1)`.

    >>> ssim_loss(torch.full((1, 16, 16), 0.01), torch.full((1, 16, 16), 0.02))
    tensor(0.1667)
    """
    cubes, score = _masked(pred, target, mask), SSIM(window, must_fit=True)
    score.check_fits(*cubes.target.shape[2:])
    return summed([dissimilarity(score, *check_range("data_range", data_range))], cubes)


def ergas_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None, *, scale: float) -> Tensor:
    """`metrics.ergas`. `scale` is the enlargement, and 1 for denoising. A band whose mean is zero is left out.

    >>> ergas_loss(torch.full((3, 4, 4), 1.1), torch.ones(3, 4, 4), scale=4)
    tensor(2.5000)
    """
    return _of_relative_score(ERGAS(check_number("scale", scale, 1)), pred, target, mask, lambda y: unit(y, (2, 3)))


def mrae_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """`metrics.mrae`: the mean of `|pred − target| / |target|`. A value that is zero in the target is left out.

    >>> mrae_loss(torch.tensor([[[1.1, 3.0, 9.0]]]), torch.tensor([[[1.0, 2.0, 0.0]]]))
    tensor(0.3000)
    """
    return _of_relative_score(MRAE(), pred, target, mask, lambda y: y.detach().abs() + (y == 0))


def total_variation_loss(
    pred: Tensor, mask: Tensor | None = None, *, spatial_weight: float = 1.0, spectral_weight: float = 1.0
) -> Tensor:
    """`spatial_weight · (mean |Δ_H pred| + mean |Δ_W pred|) + spectral_weight · mean |Δ_bands pred|`.

    Δ is the difference between two valid neighbours along that axis. It takes no target.

    >>> total_variation_loss(torch.tensor([[[0.0, 3.0]], [[1.0, 4.0]]]), spectral_weight=0.5)
    tensor(3.5000)
    """
    spatial, spectral = check_number("spatial_weight", spatial_weight), check_number("spectral_weight", spectral_weight)
    x, _, valid = as_cubes(pred, pred, mask).as_floats()
    x, means = x if valid is None else x.where(valid, 0), []
    for axis, weight in ((1, spectral), (2, spatial), (3, spatial)):
        steps, both = differences(x, valid, axis)
        total, count = steps.abs().sum(), max(steps.numel(), 1)
        means.append(total * (weight / count) if both is None else weight * total / both.sum().clamp(min=1))
    return torch.stack(means).sum()


def _masked(pred: Tensor, target: Tensor, mask: Tensor | None) -> Cubes:
    """A CPU spares itself the mask if it sees that all is valid."""
    cubes = as_cubes(pred, target, mask).as_floats()
    if _may_read(cubes):
        with suppress(RuntimeError):
            if not math.isnan(cubes.target.detach().sum().item()):
                return cubes
    return cubes.masked()


def _may_read(cubes: Cubes) -> bool:
    """Whether to look for a quicker way. Under `vmap` there is no one value to read, and the attempt raises."""
    if cubes.valid is not None or not is_readable(cubes.target) or is_traced():
        return False
    return not (torch.is_grad_enabled() and cubes.target.is_inference())  # autograd can keep only a masked copy of that


def _faintest(pred: Tensor) -> float:
    """The least size whose reciprocal a gradient for `pred` can hold."""
    return torch.finfo(pred.dtype if pred.is_floating_point() else torch.float32).tiny


def _of_relative_score(
    score: ERGAS | MRAE, pred: Tensor, target: Tensor, mask: Tensor | None, size_of: Callable[[Tensor], Tensor]
) -> Tensor:
    """For a score that divides the error by something of the `size_of` the target."""
    cubes = as_cubes(pred, target, mask).as_floats()
    if _may_read(cubes) and pred.dtype != torch.float16:
        with suppress(RuntimeError):
            if (loss := score.if_ordinary(cubes)) is not None:
                return loss
    x, y, valid = cubes.masked()
    size = size_of(y)
    return score.differentiable(Cubes(damped(x, size, _faintest(pred)) / size, y / size, valid))
