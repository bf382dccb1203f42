"""`estimate_noise`: the passes that `denoise` makes, ending in a report."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.algebra import spectra_at
from hsirestore._core.batches import Mask
from hsirestore._core.devices import CPU, plain_settings
from hsirestore._core.layout import Shape, check_band_count, check_one_image
from hsirestore._core.method import Fitter, Pass
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import CubeLike
from hsirestore.noise.cleaning import Cleaned, Noise
from hsirestore.noise.fitting import Fitted, noise_passes
from hsirestore.noise.model import NoiseModel
from hsirestore.runner import fit


def estimate_noise(
    cube: CubeLike, *, mask: Mask = None, band_axis: int | None = None, progress: bool = True
) -> NoiseModel:
    """Measure the noise of one image, in its own units. A lazy cube is measured at once.

    Stripes, impulses and dead lines are reported, and do not count towards σ. With fewer than 24 bands, noise cannot
    always be told from texture, and σ is then too low rather than too high.

    Args:
        cube: Any kind of cube that holds one image.
        mask: True where valid, per pixel or per value.
        band_axis: Where an array has its bands.
        progress: Show a bar if the work takes long.

    Examples:
        >>> clean = torch.linspace(0, 1, 40) * torch.linspace(0.2, 0.8, 50)[:, None, None].expand(50, 40, 1)
        >>> round(float(np.median(estimate_noise(clean + 0.1 * torch.randn(50, 40, 40)).sigma)), 2)
        0.1
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    check_band_count(source.shape)
    check_one_image(source.shape)
    parts: tuple[_Measured, ...] = fit(_Estimating(), source, progress).parts
    if not parts:
        raise ValueError("cube has too few pixels that vary and are not no-data to tell noise from signal")
    pixels, covariances, means, are_bad = map(torch.stack, zip(*(part[:4] for part in parts), strict=True))
    share = pixels.double() / pixels.sum(0)  # of each band that lies in each part, or NaN for one without data
    root = share.nan_to_num().sqrt()
    covariance = (covariances * root[:, None] * root[..., None]).sum(0) + torch.diag(0 * share[0])
    return NoiseModel(
        covariance.numpy(),
        mean=(share * means).sum(0).numpy(),
        bad_bands=(are_bad | (pixels == 0)).all(0).numpy(),
        wavelengths=source.describe().wavelengths,
        findings=parts[int(pixels.sum(1).argmax())].findings,
    )


class _Estimating(Fitter):
    settings = staticmethod(plain_settings)

    def fit(self, shape: Shape) -> list[Pass]:
        return noise_passes(shape, CPU, _measured)


class _Measured(NamedTuple):
    """One part of the image. The tensors are `(all bands, …)`, in the cube's units."""

    pixels: Tensor  # how many of the sample's have data in each band
    covariance: Tensor
    mean: Tensor
    is_bad: Tensor
    findings: dict[str, Any]


def _measured(fitted: Fitted) -> _Measured:
    survey, noise, sample, _ = fitted
    (part, derived, units, _), usable = noise.defects.reading, sample.marks.usable
    values, level = spectra_at(sample.values, usable), noise.spatial.level(sample.values, usable)[usable]
    standard = noise.bands.covariance() * level.square().mean()
    sums = torch.eye(len(units.live), dtype=torch.float64).index_put_((derived.bands,), derived.weights)[:, units.live]
    covariance = sums * units.spread @ standard @ (sums * units.spread).T

    # All that varies in a band that passes through is noise.
    raw, passes = spectra_at(part.of(survey.patches), usable).double(), ~sums.any(1)
    mean = raw.nanmean(1).index_put_((units.live,), (units.centre + units.spread * values.mean(1)).double())
    covariance += torch.diag(
        (raw - mean[:, None]).square().nanmean(1).nan_to_num() * passes * (survey.high > survey.low)
    )
    is_noisy = (2 * standard.diagonal() > values.var(1)).double()
    is_bad = passes | (2 * sums.abs() @ is_noisy > sums.abs().sum(1))
    return _Measured((~raw.isnan()).sum(1), covariance, mean.nan_to_num(), is_bad, _findings(noise, sample, level))


def _findings(noise: Noise, sample: Cleaned, level: Tensor) -> dict[str, Any]:
    repeats, values = noise.defects.reading.repeats, len(sample.values) * len(level)
    stripes = [
        {
            "degrees": round(math.remainder(math.degrees(family.lines.angle), 180), 2),
            "sigmas": float((family.size() / noise.bands.sigma).square().mean().sqrt()),
        }
        for family in noise.defects.stripes
    ]
    quiet, loud = np.percentile(level / level.square().mean().sqrt(), [5, 95]).tolist()
    return {
        "pixel_correlation": dict(
            zip(("down", "across"), noise.spatial.correlation.double().round(decimals=2).tolist(), strict=True)
        ),
        "relative_level": {"quietest": quiet, "noisiest": loud},
        "stripes": stripes,
        "impulse_share": len(sample.impulses[0]) / values,
        "stuck_share": 0.0 if sample.marks.stuck is None else int(sample.marks.stuck.sum()) / values,
        "clipped_bands": int((~repeats.floor.isnan()).sum()),
        "saturated_bands": int((~repeats.ceiling.isnan()).sum()),
    }
