"""Degradations that turn a clean cube into a network's input: MATLAB's resizing, and sensor noise."""

from hsirestore.degrade.modules import (
    BicubicDownsample,
    BicubicUpsample,
    DeadlineNoise,
    GaussianNoise,
    ImpulseNoise,
    NoiseCase,
    PoissonNoise,
    Resize,
    StripeNoise,
)
from hsirestore.degrade.noise import (
    deadline_noise,
    gaussian_noise,
    impulse_noise,
    noise_case,
    poisson_noise,
    stripe_noise,
)
from hsirestore.degrade.resizing import bicubic_downsample, bicubic_upsample, resize

__all__ = [
    "BicubicDownsample",
    "BicubicUpsample",
    "DeadlineNoise",
    "GaussianNoise",
    "ImpulseNoise",
    "NoiseCase",
    "PoissonNoise",
    "Resize",
    "StripeNoise",
    "bicubic_downsample",
    "bicubic_upsample",
    "deadline_noise",
    "gaussian_noise",
    "impulse_noise",
    "noise_case",
    "poisson_noise",
    "resize",
    "stripe_noise",
]
