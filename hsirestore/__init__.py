"""Restore hyperspectral images in PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hsirestore import classical, datasets, degrade, io, losses, metrics, models, plot  # noqa: F401
    from hsirestore.comparing import Comparison, compare
    from hsirestore.noise import NoiseModel, estimate_noise
    from hsirestore.restore import denoise, estimate_psf, filled_mask, inpaint, sharpen, tiled, upscale

__version__ = "0.3.0"
__all__ = [
    "Comparison",
    "NoiseModel",
    "classical",
    "compare",
    "datasets",
    "degrade",
    "denoise",
    "estimate_noise",
    "estimate_psf",
    "filled_mask",
    "inpaint",
    "io",
    "losses",
    "metrics",
    "models",
    "sharpen",
    "tiled",
    "upscale",
]


def __getattr__(name: str) -> Any:
    # Names load on first use, so that `hsirestore --help` does not wait for torch.
    if name in ("Comparison", "compare"):
        return getattr(import_module("hsirestore.comparing"), name)
    if name in ("NoiseModel", "estimate_noise"):
        return getattr(import_module("hsirestore.noise"), name)
    if name in ("denoise", "estimate_psf", "filled_mask", "inpaint", "sharpen", "tiled", "upscale"):
        return getattr(import_module("hsirestore.restore"), name)
    if name in __all__ or name == "plot":  # plot needs an extra, so `import *` leaves it out
        return import_module(f"hsirestore.{name}")
    raise AttributeError(f"module 'hsirestore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "plot", "__version__"]
