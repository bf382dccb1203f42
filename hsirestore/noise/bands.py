"""Which bands are measurements of a scene: not derived from others, and not noise alone. And where each has data."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import mix, principal_axes, second_moments, spectra_at
from hsirestore.noise.covariance import LOUD, REACH
from hsirestore.noise.low_rank import ENOUGH_PIXELS, LEAST_NOISE, MANY_BANDS, band_runs
from hsirestore.noise.survey import PATCH

_TRACE = 3.7  # the z-score from which a band has scene; it is low, since the doubt must go to a faint scene
_ROUNDING = 0.5  # squared steps between a band's values; rounding itself gives a twelfth
_INHERITED = 10  # times its own, the noise that a derived band has from its sources
_LEAST_PART = 0.1  # the share of the sample that a part must have, and of the bands in which parts must differ


class Part(NamedTuple):
    """In a mosaic, the pixels that have data in the same bands."""

    coverages: Tensor  # (parts, all bands): the bands of each
    number: int

    def of(self, x: Tensor) -> Tensor:
        """`(all bands, …)` with NaN for the pixels that are more like another part."""
        if len(self.coverages) == 1:
            return x
        likeness = mix(self.coverages.float() - 0.5, 0.5 - x.isnan().float())
        return x.masked_fill(likeness.argmax(0) != self.number, torch.nan)


class Derived(NamedTuple):
    """Bands that are weighted sums of others, and so hold those bands' noise: copies, and interpolated bands."""

    bands: Tensor  # (all bands,): true for each
    weights: Tensor  # (derived bands, all bands), in the cube's units


def find_parts(patches: Tensor) -> list[Part]:
    """From `(all bands, patches, h, w)`."""
    valid = (~patches.isnan()).flatten(2).sum(2).T
    has_data = 4 * valid > valid.amax(1, keepdim=True)
    coverages, counts = has_data[has_data.any(1)].unique(dim=0, return_counts=True)
    coverages = coverages[counts >= (_LEAST_PART * counts.sum()).clamp(min=4)]
    coverages = torch.cat([coverages, valid.sum(0, keepdim=True) > 0]).unique(dim=0)  # with all bands, for the rest
    if (coverages != coverages[0]).any(0).float().mean() < _LEAST_PART:  # a few bands are better estimated
        coverages = coverages.any(0, keepdim=True)
    return [Part(coverages, number) for number in range(len(coverages))]


def find_derived(patches: Tensor, live: Tensor) -> Derived:
    """Among the `live` bands of `(all bands, patches, h, w)`.

    Some sums of bands vary by rounding alone. A pivoted QR picks the band that weighs most in each.
    """
    spectra, index = patches[:, : ENOUGH_PIXELS // PATCH**2][live].flatten(1), live.nonzero()[:, 0]
    spectra = spectra_at(spectra, ~spectra.sum(0).isnan()).double()
    derived = Derived(torch.zeros_like(live), spectra.new_zeros(len(live), len(live)))
    for run in band_runs(*spectra.shape) if len(spectra) and spectra.shape[1] > 1 else ():
        step = _rounding_step(spectra[run], torch.finfo(patches.dtype).eps)
        covariance = second_moments((spectra[run] - spectra[run].mean(1, keepdim=True)) / step[:, None])
        variances, axes = principal_axes(covariance)
        rank = int((variances > _ROUNDING).sum())
        if min(len(step), MANY_BANDS) <= 2 * rank < 2 * len(step):  # a scene without noise has a far lower rank
            order = scipy.linalg.qr((axes[:, rank:] / step[:, None]).T.numpy(), mode="r", pivoting=True)[1]
            others, sources = torch.from_numpy(order).long().split([len(step) - rank, rank])
            among, across = covariance[sources][:, sources], covariance[others][:, sources]
            weights = torch.linalg.solve_ex(among, across, left=False)[0]  # NaN if singular, and then none is derived
            own = covariance.diagonal()[others] - (weights * across).sum(1)
            inherited = weights.square() @ (1 / torch.linalg.inv_ex(among)[0].diagonal())
            derived.bands[index[run][others]] = inherited > _INHERITED * own.clamp(min=1 / 12)
            derived.weights[index[run][others, None], index[run][sources]] = (
                weights * step[others, None] / step[sources]
            )
    return derived._replace(weights=derived.weights[derived.bands])


def without_scene(patches: Tensor, measured: Tensor, spread: Tensor) -> Tensor:
    """The bands of `(bands, patches, h, w)` that are loud noise alone. `spread` takes them to the cube's units.

    Their `measured` values correlate neither with a distant band nor with their own nearby pixels. A band whose noise
    is like that of the others is never marked, since a scene may be hidden in it.
    """
    some = slice(int((measured.any(0).flatten(1).sum(1).cumsum(0) < ENOUGH_PIXELS).sum()) + 1)
    values = patches[:, some].clamp(-3, 3)  # so that impulses do not hide a scene
    sized = mix(spread / spread.max(), values - values.nanmean((1, 2, 3), keepdim=True)).flatten(1)
    usual = sized.diff(n=2, dim=0).square().nanmean(1).nanmedian() / 6  # the noise's variance, at most
    is_loud, values = sized.square().nanmean(1) > LOUD * usual, values.where(measured[:, some], torch.nan)
    values = F.hardshrink((values - values.nanmean((1, 2, 3), keepdim=True)).nan_to_num(), LEAST_NOISE)
    spectra, band = values.flatten(1), torch.arange(len(values))
    others = band[:: len(band) // MANY_BANDS + 1]
    is_distant = (band[:, None] - others).abs() > min(REACH, len(band) // REACH)
    across = mix(spectra, spectra[others].T) / mix(spectra.square(), spectra[others].square().T).sqrt()
    nearby = values[..., 2:, 2:] * values[..., :-2, :-2]
    within = nearby.sum((1, 2, 3)) / spectra.square().sum(1) * measured[:, some].flatten(1).sum(1).sqrt()
    return is_loud & ~((across.abs() > _TRACE) & is_distant).any(1) & ~(within > _TRACE)


def _rounding_step(spectra: Tensor, precision: float) -> Tensor:
    """The least gap between two values of each band, or what floats resolve of it if that is more."""
    ordered = torch.from_numpy(np.sort(spectra.numpy()))
    gaps, reach = ordered.diff(), ordered[:, -1] - ordered[:, 0]
    resolved = (1e-6 * reach).maximum(precision * ordered[:, [0, -1]].abs().amax(1))
    return gaps.where(gaps > 0, torch.inf).amin(1).maximum(resolved).nan_to_num(posinf=1)
