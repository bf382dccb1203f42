"""The spectral model behind `denoise`: a few principal components, and independent noise in each band."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore.restore._survey import squares

MANY_BANDS = 8  # with fewer, a spectrum says too little about any one of its values
_LEAST_NOISE = 3e-4  # in standard units; a cleaner band would exhaust float32 once whitened


@dataclass(frozen=True)
class Subspace:
    """A spectrum is `mean + sigma · (signal + unit noise)`, and the signal lies along `axes`."""

    mean: Tensor  # (bands, 1, 1)
    sigma: Tensor  # (bands, 1, 1)
    axes: Tensor  # (bands, rank): orthonormal columns, strongest first
    variances: Tensor  # (rank,): along each axis, noise included
    precision: Tensor  # (bands, bands): the inverse of the whitened covariance

    def to(self, device: torch.device) -> "Subspace":
        return Subspace(*(field.to(device) for field in vars(self).values()))

    def whiten(self, x: Tensor) -> Tensor:
        return (x - self.mean).div_(self.sigma)

    def unwhiten(self, white: Tensor) -> Tensor:
        return torch.addcmul(self.mean, white, self.sigma)

    def unexplained(self, spectra: Tensor) -> Tensor:
        """`precision @ spectra` for whitened `(bands, n)` spectra, by way of the few axes."""
        return torch.addmm(spectra, self.axes * (1 / self.variances - 1), self.axes.T @ spectra)

    def fill(self, spectra: Tensor, missing: Tensor) -> None:
        """Move the missing values of whitened `(bands, n)` spectra to their likeliest, by conjugate gradients."""
        bands = any_along(missing, 1).nonzero()[:, 0]
        if not len(bands):
            return
        x, free, precision = spectra[bands], missing[bands].to(spectra.dtype), self.precision[bands]
        residual = (precision @ spectra).mul_(free).neg_()
        direction, size, precision = residual.clone(), residual.square().sum(0), precision[:, bands]
        for _ in range(12):
            step = (precision @ direction).mul_(free)
            length = size / (direction * step).sum(0).clamp(min=1e-12)
            x.addcmul_(direction, length)
            previous, size = size, residual.addcmul_(step, length, value=-1).square().sum(0)
            if size.max() < 1e-3:
                break
            direction = torch.addcmul(residual, direction, size / previous.clamp(min=1e-12))
        spectra[bands] = x


def mix(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply each spectrum of `(bands, h, w)` by `matrix`."""
    return (matrix @ x.flatten(1)).view(len(matrix), *x.shape[1:])


def any_along(mask: Tensor, axis: int) -> Tensor:
    """`mask.any(axis)`, which a CPU does many times faster on bytes."""
    return mask.view(torch.uint8).amax(axis).bool()


def fit_subspace(filled: Tensor, missing: Tensor, usable: Tensor, *, final: bool) -> Subspace:
    """Fit the `usable` pixels of a `(bands, patches, PATCH²)` sample, whose `missing` values have been filled.

    Until the fit is `final`, the noise is allowed to seem too large, so that defects cannot pass for signal.
    """
    bands, count = len(filled), int(usable.sum())
    weight = usable.flatten().double()
    spectra = filled.flatten(1).double()
    mean = spectra @ weight / count
    centred = spectra.sub_(mean[:, None]).mul_(weight)
    covariance = centred @ centred.T / (count - 1)
    # A filled value carries no noise, so only the share that was measured counts.
    measured = (1 - missing.flatten(1).float().sum(1).double() / count).clamp(min=0.05)

    def with_noise(sigma: Tensor) -> Subspace:
        sigma = sigma.clamp(min=_LEAST_NOISE)
        variances, axes = torch.linalg.eigh(covariance / sigma / sigma[:, None] + torch.diag(1 - measured))
        floor = (1 + math.sqrt(bands / count)) ** 2  # the largest variance that noise alone shows (Marchenko–Pastur)
        signal = variances > 1.03 * floor
        variances, axes = variances[signal].flip(0), axes[:, signal].flip(1)
        precision = torch.eye(bands, dtype=axes.dtype) + (axes * (1 / variances - 1)) @ axes.T
        return Subspace(*(x.float() for x in (mean[:, None, None], sigma[:, None, None], axes, variances, precision)))

    # What regression on the other bands leaves of a band is its own noise, and a little of theirs.
    sigma = (_unique_variance(covariance, count) / measured).sqrt()
    if final and bands >= MANY_BANDS:
        sigma = sigma * with_noise(sigma).precision.diagonal().clamp(0.4, 1).sqrt()
    return with_noise(sigma.minimum(_spatial_noise(filled, missing | ~usable)) if final else sigma)


def _unique_variance(covariance: Tensor, count: int) -> Tensor:
    """Each band's residual variance, regressed on as many of the bands around it as `count` pixels can support."""
    parts = []
    for group in torch.arange(len(covariance)).tensor_split(math.ceil(len(covariance) / (count // 4))):
        block = covariance[group][:, group]
        ridge = torch.diag(1e-10 * block.diagonal() + 1e-12)
        parts.append((count - 1) / (count - len(group)) / (block + ridge).inverse().diagonal())
    return torch.cat(parts)


def _spatial_noise(sample: Tensor, unknown: Tensor) -> Tensor:
    """Each band's noise as its finest diagonal detail shows it. Texture only adds to that, so it is a ceiling."""
    some = len(sample[0]) if len(sample) < MANY_BANDS else 64
    patches = squares(sample[:, :some].masked_fill(unknown[:, :some], torch.nan))
    if len(sample) < MANY_BANDS:
        # Here the ceiling is the estimate, so it comes from the flattest patches, and from third differences,
        # which leave little of a scene and 20² times the variance of noise.
        power = patches.diff(3, 2).diff(3, 3).square().nanmean((2, 3)) / 400
        busy = F.avg_pool2d(patches, 2).var((2, 3)).where(power > 0, torch.nan)
        flat = busy <= busy.nanquantile(0.25, 1, keepdim=True)
        noise = power.where(flat | ~flat.any(1, keepdim=True), torch.nan).nanmean(1).sqrt()
    else:  # the mean size of a normal draw is √(2/π) deviations, and a tenth is spared for so few patches
        noise = 1.1 * math.sqrt(math.pi / 2) * patches.diff(dim=2).diff(dim=3).abs().nanmean((1, 2, 3)) / 2
    return noise.double().nan_to_num(torch.inf)
