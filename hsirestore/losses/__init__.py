"""Training losses, each a module with a function beside it, called as `loss(pred, target, mask=None)`.

The cubes are `(bands, H, W)`, `(N, bands, H, W)` or `(N, 1, bands, H, W)` tensors. `mask` is true where valid, per
pixel or per value, and NaN in `target` counts as masked. A loss is a mean over what is valid, and 0 if nothing is.

It is computed in float32 or better, causes no GPU synchronisation, and has finite gradients for equal cubes, zero
spectra and flat patches. It has second derivatives, and works under `torch.vmap`, autocast and `torch.compile`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.batches import as_cubes
from hsirestore._core.checks import check_choice, check_number, check_range
from hsirestore.losses._terms import absolute_error, angle, differences, dissimilarity, edges, masked, relative, summed
from hsirestore.metrics.errors import ERGAS, MRAE
from hsirestore.metrics.ssim import SSIM, TAPS, Window

__all__ = [
    "ERGASLoss",
    "GradientLoss",
    "HybridLoss",
    "MRAELoss",
    "ResidualMSELoss",
    "SAMLoss",
    "SSIMLoss",
    "TotalVariationLoss",
    "ergas_loss",
    "gradient_loss",
    "hybrid_loss",
    "mrae_loss",
    "residual_mse_loss",
    "sam_loss",
    "ssim_loss",
    "total_variation_loss",
]


def sam_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean over pixels of the angle between the spectra, over π (SSAformer's equation 7, without its minus sign).

    A zero target spectrum is left out, and a zero prediction counts as a right angle.

    >>> sam_loss(torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.ones(2, 1, 1))
    tensor(0.2500)
    """
    return summed(masked(pred, target, mask), angle(1.0, pred.dtype))


class SAMLoss(nn.Module):
    """`sam_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return sam_loss(pred, target, mask)


def gradient_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean of `| ‖∇pred‖ − ‖∇target‖ |` (SSAformer's equations 8 to 10).

    ∇ holds the forward differences along the width, the height and the bands. A difference that would leave the
    cube or touch a masked value is 0.

    >>> gradient_loss(torch.tensor([[[0.0, 3.0]]]), torch.zeros(1, 1, 2))
    tensor(1.5000)
    """
    return summed(masked(pred, target, mask), edges(1.0))


class GradientLoss(nn.Module):
    """`gradient_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return gradient_loss(pred, target, mask)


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
    cubes = masked(pred, target, mask)
    spectral = angle(check_number("spectral_weight", spectral_weight), pred.dtype)
    return summed(cubes, absolute_error(), spectral, edges(check_number("gradient_weight", gradient_weight)))


class HybridLoss(nn.Module):
    """`hybrid_loss` as a module."""

    def __init__(self, spectral_weight: float = 0.5, gradient_weight: float = 0.1) -> None:
        super().__init__()
        self.spectral_weight = check_number("spectral_weight", spectral_weight)
        self.gradient_weight = check_number("gradient_weight", gradient_weight)

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return hybrid_loss(
            pred, target, mask, spectral_weight=self.spectral_weight, gradient_weight=self.gradient_weight
        )


def residual_mse_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean squared error: the denoising paper's equation 6 as a mean.

    `pred` is the restored cube, since the error in the predicted noise equals the error in the cube.

    >>> residual_mse_loss(torch.full((3, 4, 4), 0.5), torch.zeros(3, 4, 4))
    tensor(0.2500)
    """
    pred, target, valid = masked(pred, target, mask)
    squares = F.mse_loss(pred, target, reduction="none")  # torch.func.hessian fails on its own mean
    return squares.mean() if valid is None else squares.sum() / valid.sum().clamp(min=1)


class ResidualMSELoss(nn.Module):
    """`residual_mse_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return residual_mse_loss(pred, target, mask)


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
    cubes, score = masked(pred, target, mask), SSIM(window, must_fit=True)
    score.check_fits(*cubes.target.shape[2:])
    return summed(cubes, dissimilarity(score, *check_range("data_range", data_range)))


class SSIMLoss(nn.Module):
    """`ssim_loss` as a module."""

    def __init__(self, data_range: float | tuple[float, float] = 1.0, window: Window = "gaussian") -> None:
        super().__init__()
        check_range("data_range", data_range)
        check_choice("window", window, list(TAPS))
        self.data_range, self.window = data_range, window

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return ssim_loss(pred, target, mask, data_range=self.data_range, window=self.window)


def ergas_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None, *, scale: float) -> Tensor:
    """`metrics.ergas`. `scale` is the enlargement, and 1 for denoising. A band whose mean is zero is left out.

    >>> ergas_loss(torch.full((3, 4, 4), 1.1), torch.ones(3, 4, 4), scale=4)
    tensor(2.5000)
    """
    return relative(ERGAS(check_number("scale", scale, 1)), pred, target, mask)


class ERGASLoss(nn.Module):
    """`ergas_loss` as a module."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = check_number("scale", scale, 1)

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return ergas_loss(pred, target, mask, scale=self.scale)


def mrae_loss(pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """`metrics.mrae`: the mean of `|pred − target| / |target|`. A value that is zero in the target is left out.

    >>> mrae_loss(torch.tensor([[[1.1, 3.0, 9.0]]]), torch.tensor([[[1.0, 2.0, 0.0]]]))
    tensor(0.3000)
    """
    return relative(MRAE(), pred, target, mask)


class MRAELoss(nn.Module):
    """`mrae_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return mrae_loss(pred, target, mask)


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


class TotalVariationLoss(nn.Module):
    """`total_variation_loss` as a module."""

    def __init__(self, spatial_weight: float = 1.0, spectral_weight: float = 1.0) -> None:
        super().__init__()
        self.spatial_weight = check_number("spatial_weight", spatial_weight)
        self.spectral_weight = check_number("spectral_weight", spectral_weight)

    def forward(self, pred: Tensor, mask: Tensor | None = None) -> Tensor:
        return total_variation_loss(
            pred, mask, spatial_weight=self.spatial_weight, spectral_weight=self.spectral_weight
        )
