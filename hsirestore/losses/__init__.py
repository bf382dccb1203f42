"""Training losses, each a module with a function beside it, called as `loss(pred, target, mask=None)`.

The cubes are `(bands, H, W)`, `(N, bands, H, W)` or `(N, 1, bands, H, W)` tensors. `mask` is true where valid, per
pixel or per value, and NaN in `target` counts as masked. A loss is a mean over what is valid, and 0 if nothing is.

It is computed in float32 or better, causes no GPU synchronisation, and has finite gradients for equal cubes, zero
spectra and flat patches. It has second derivatives, and works under `torch.vmap`, autocast and `torch.compile`.
"""

from hsirestore.losses.functions import (
    ergas_loss,
    gradient_loss,
    hybrid_loss,
    mrae_loss,
    residual_mse_loss,
    sam_loss,
    ssim_loss,
    total_variation_loss,
)
from hsirestore.losses.modules import (
    ERGASLoss,
    GradientLoss,
    HybridLoss,
    MRAELoss,
    ResidualMSELoss,
    SAMLoss,
    SSIMLoss,
    TotalVariationLoss,
)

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
