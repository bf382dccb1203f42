"""`estimate_noise`: the passes that `denoise` makes, ending in a report."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.algebra import spectra_at
from hsirestore._core.batches import Mask
from hsirestore._core.layout import check_band_count, check_one_image
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import CubeLike
from hsirestore.noise.fitting import Fitted, NoiseFitter
from hsirestore.noise.model import NoiseModel
from hsirestore.runner import fit


def estimate_noise(
    cube: CubeLike, *, mask: Mask = None, band_axis: int | None = None, progress: bool = True
) -> NoiseModel:
    """Measure the noise of one image, in its own units. A lazy cube is measured at once.

    Stripes, impulses and dead lines are reported, and do not count towards σ. With fewer than 24 bands, noise cannot
    always be told from texture, and σ is then too low rather than too high. The arguments are as for `denoise`.

    >>> clean = torch.linspace(0, 1, 40) * torch.linspace(0.2, 0.8, 50)[:, None, None].expand(50, 40, 1)
    >>> round(float(np.median(estimate_noise(clean + 0.1 * torch.randn(50, 40, 40)).sigma)), 2)
    0.1
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    check_band_count(source.shape)
    check_one_image(source.shape)
    if not (parts := fit(_Estimating(), source, progress).parts):
        raise ValueError("cube has too few pixels that vary and are not no-data to tell noise from signal")
    pixels, covariances, means, are_bad = map(torch.stack, zip(*(tensors for tensors, _ in parts), strict=True))
    share = pixels.double() / pixels.sum(0)  # of each band that lies in each part, or NaN for one without data
    root = share.nan_to_num().sqrt()
    covariance = (covariances * root[:, None] * root[..., None]).sum(0) + torch.diag(0 * share[0])
    return NoiseModel(
        covariance.numpy(),
        mean=(share * means).sum(0).numpy(),
        bad_bands=(are_bad | (pixels == 0)).all(0).numpy(),
        wavelengths=source.describe().wavelengths,
        findings=parts[int(pixels.sum(1).argmax())][1],
    )


class _Estimating(NoiseFitter):
    def finish(self, fitted: Fitted) -> tuple[list[Tensor], dict[str, Any]]:
        """The count of pixels, covariance, mean and badness of all bands, in the cube's units; and the findings."""
        survey, reading, sample, _, noise, spatial, _ = fitted
        units, usable = reading.units, sample.usable
        values, level = spectra_at(sample.values, usable), spatial.level(sample.values, usable)[usable]
        standard = noise.covariance() * level.square().mean()
        sums = torch.eye(len(units.live)).double().index_put_((reading.is_derived,), reading.weights)[:, units.live]
        covariance = sums * units.spread @ standard @ (sums * units.spread).T

        # All that varies in a band that passes through is noise.
        raw, passes = spectra_at(survey.patches, usable).double(), ~sums.any(1)
        mean = raw.nanmean(1).index_put_((units.live,), (units.centre + units.spread * values.mean(1)).double())
        variance = (raw - mean[:, None]).square().nanmean(1).nan_to_num()
        covariance += torch.diag(variance * passes * (survey.high > survey.low))
        is_noisy = (2 * standard.diagonal() > values.var(1)).double()
        is_bad = passes | (2 * sums.abs() @ is_noisy > sums.abs().sum(1))

        down, across = spatial.correlation.double().round(decimals=2).tolist()
        quiet, loud = np.percentile(level / level.square().mean().sqrt(), [5, 95]).tolist()
        stripes = [
            {
                "degrees": round(math.remainder(math.degrees(family.lines.angle), 180), 2),
                "sigmas": float((family.size() / noise.sigma).square().mean().sqrt()),
            }
            for family in reading.stripes
        ]
        return [(~raw.isnan()).sum(1), covariance, mean.nan_to_num(), is_bad], {
            "pixel_correlation": {"down": down, "across": across},
            "relative_level": {"quietest": quiet, "noisiest": loud},
            "stripes": stripes,
            "impulse_share": len(sample.impulses[0]) / values.numel(),
            "stuck_share": 0.0 if sample.stuck is None else int(sample.stuck.sum()) / values.numel(),
            "clipped_bands": int((~reading.repeats.floor.isnan()).sum()),
            "saturated_bands": int((~reading.repeats.ceiling.isnan()).sum()),
        }
