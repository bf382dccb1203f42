"""`estimate_noise`: the passes that `denoise` makes, ending in a report."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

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
    fields = fit(_Estimating(), source, progress)
    if fields is None:
        raise ValueError("cube has too few pixels that vary and are not no-data to tell noise from signal")
    return NoiseModel(**fields, wavelengths=source.describe().wavelengths)


class _Estimating(Fitter):
    settings = staticmethod(plain_settings)

    def fit(self, shape: Shape) -> list[Pass]:
        return noise_passes(shape, CPU, _model_fields)


def _model_fields(fitted: Fitted) -> dict[str, Any] | None:
    survey, noise, sample = fitted
    if noise is None or sample is None:
        return None
    units, twins = noise.defects.reading.units, noise.defects.reading.twins
    live, spread, values = units.live.nonzero()[:, 0], units.spread.double(), sample.values[:, sample.marks.usable]
    level = noise.spatial.level(sample.values, sample.marks.usable)[sample.marks.usable]
    standard = noise.bands.covariance() * level.square().mean()

    covariance = torch.zeros(len(twins), len(twins), dtype=torch.float64)
    covariance[live[:, None], live] = standard * spread * spread[:, None]
    covariance = covariance[twins][:, twins]
    is_empty = survey.low > survey.high
    covariance.diagonal()[is_empty] = torch.nan
    mean = (
        survey.low.double().masked_fill(is_empty, torch.nan).index_put_((live,), units.centre + spread * values.mean(1))
    )
    is_bad = (~units.live).index_put_((live,), 2 * standard.diagonal() > values.var(1))
    arrays = {"covariance": covariance, "mean": mean[twins], "bad_bands": is_bad[twins]}
    return {name: array.numpy() for name, array in arrays.items()} | {"findings": _findings(noise, sample, level)}


def _findings(noise: Noise, sample: Cleaned, level: Tensor) -> dict[str, Any]:
    repeats, values = noise.defects.reading.repeats, len(sample.values) * len(level)
    stripes = [
        {
            "degrees": round(math.remainder(math.degrees(family.lines.angle), 180), 2),
            "sigmas": float((family.offsets / noise.bands.sigma[:, None]).square().mean().sqrt()),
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
