"""The `noise` argument."""

import warnings
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hsirestore._core.algebra import principal_axes
from hsirestore._core.checks import ArgumentError
from hsirestore.cubes.source import Source
from hsirestore.noise.covariance import BandNoise
from hsirestore.noise.fitting import Given
from hsirestore.noise.model import NoiseModel

NoiseLike: TypeAlias = NoiseModel | Tensor | ArrayLike | None


def given_noise(noise: NoiseLike, source: Source) -> Given | None:
    bands = source.shape[1]
    if noise is None:
        return None
    if isinstance(noise, NoiseModel):
        if len(noise.sigma) != bands:
            raise ArgumentError("", "noise", f" is a model of {len(noise.sigma)} bands, but the cube has {bands}")
        centres = None if noise.wavelengths is None or source.is_lazy else source.describe().wavelengths
        if (
            centres is not None
            and noise.wavelengths is not None
            and not np.allclose(centres, noise.wavelengths, atol=5)
        ):
            warnings.warn("the noise model and the cube have different wavelengths", stacklevel=3)
        return Given(_semidefinite(torch.from_numpy(np.nan_to_num(noise.covariance))), is_even=False)

    sigma = noise.numpy(force=True) if isinstance(noise, Tensor) else np.asarray(noise)
    if sigma.dtype.kind not in "fiu":
        raise TypeError(f"noise must be a NoiseModel, a σ, or one σ a band; got {noise!r}")
    if sigma.shape not in ((), (bands,)):
        raise ArgumentError("", "noise", f" must be one σ, or one for each of {bands} bands; got shape {sigma.shape}")
    if not (np.isfinite(sigma) & (sigma >= 0)).all():
        raise ArgumentError(
            "", "noise", f" must be finite and at least 0, got {sigma[~(sigma >= 0) | np.isinf(sigma)].flat[0]}"
        )
    return Given(torch.from_numpy(np.diag(np.full(bands, sigma, np.float64) ** 2)), is_even=True)


def _semidefinite(covariance: Tensor) -> Tensor:
    """With its own variances. One that was cut off at some lag, or rounded, may have negative eigenvalues."""
    noise = BandNoise.of(covariance)
    if noise.correlation is None:
        return covariance
    variances, axes = principal_axes(noise.correlation)
    valid = axes * variances.clamp(min=0) @ axes.T
    scale = (covariance.diagonal() / valid.diagonal()).sqrt()
    return valid * scale * scale[:, None]
