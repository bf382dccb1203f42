"""The losses as modules, which check their options at once."""

from torch import Tensor, nn

from hsirestore._core.checks import check_choice, check_number, check_range
from hsirestore.losses import functions
from hsirestore.metrics.ssim import TAPS, Window


class SAMLoss(nn.Module):
    """`sam_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.sam_loss(pred, target, mask)


class GradientLoss(nn.Module):
    """`gradient_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.gradient_loss(pred, target, mask)


class HybridLoss(nn.Module):
    """`hybrid_loss` as a module."""

    def __init__(self, spectral_weight: float = 0.5, gradient_weight: float = 0.1) -> None:
        super().__init__()
        self.spectral_weight = check_number("spectral_weight", spectral_weight)
        self.gradient_weight = check_number("gradient_weight", gradient_weight)

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.hybrid_loss(
            pred, target, mask, spectral_weight=self.spectral_weight, gradient_weight=self.gradient_weight
        )


class ResidualMSELoss(nn.Module):
    """`residual_mse_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.residual_mse_loss(pred, target, mask)


class SSIMLoss(nn.Module):
    """`ssim_loss` as a module."""

    def __init__(self, data_range: float | tuple[float, float] = 1.0, window: Window = "gaussian") -> None:
        super().__init__()
        check_range("data_range", data_range)
        check_choice("window", window, list(TAPS))
        self.data_range, self.window = data_range, window

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.ssim_loss(pred, target, mask, data_range=self.data_range, window=self.window)


class ERGASLoss(nn.Module):
    """`ergas_loss` as a module."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = check_number("scale", scale, 1)

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.ergas_loss(pred, target, mask, scale=self.scale)


class MRAELoss(nn.Module):
    """`mrae_loss` as a module."""

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.mrae_loss(pred, target, mask)


class TotalVariationLoss(nn.Module):
    """`total_variation_loss` as a module."""

    def __init__(self, spatial_weight: float = 1.0, spectral_weight: float = 1.0) -> None:
        super().__init__()
        self.spatial_weight = check_number("spatial_weight", spatial_weight)
        self.spectral_weight = check_number("spectral_weight", spectral_weight)

    def forward(self, pred: Tensor, mask: Tensor | None = None) -> Tensor:
        return functions.total_variation_loss(
            pred, mask, spatial_weight=self.spatial_weight, spectral_weight=self.spectral_weight
        )
