"""Filling no-data: from the rest of a spectrum where there is one, and from the pixels around where there is none."""

from bisect import bisect
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import around, count_along_bands, mix, per_band, put_spectra, spectra_at
from hsirestore._core.devices import on_device, plain_settings
from hsirestore._core.gaps import in_squares, interpolated
from hsirestore._core.layout import Shape
from hsirestore._core.method import Method, Pass, Window
from hsirestore.noise.low_rank import ENOUGH_PIXELS, MANY_BANDS
from hsirestore.noise.prediction import Predictor, first_guess, fit_predictor
from hsirestore.noise.repeats import flat_pixels, without_flat_pixels
from hsirestore.noise.survey import Survey, Surveying, Units, extremes, fit_units

_WIDEST = 24  # pixels: a hole that holds a larger square stays
_RIM = 8  # pixels of it around such squares, which stay too
_TURNS = 6  # of learning the spectra and filling the sample
_SWEEPS = 80, 24  # corrections of the spectral fill by the pixels around: so many over the bands to fill, and at most


class _Fit(NamedTuple):
    units: Units
    predictor: Predictor | None  # None if no band varies
    low: Tensor  # (all bands,), or infinite for a band without data
    high: Tensor
    sweeps: int = 0


class Inpainting(Method):
    label = "inpainting"
    margin = _WIDEST + _RIM

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def settings(self) -> AbstractContextManager[object]:
        return plain_settings(self.device)

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [_Learning(shape)]

    def apply(self, fit: _Fit, window: Window, x: Tensor) -> Tensor:
        x, inner = x[0], window.owns.within(window.reads)
        own = inner.of(x)
        if not own.sum().isnan() or (fit.low > fit.high).all():
            return own[None].clone()
        low, high = (per_band(end.to(x.device), x) for end in (fit.low, fit.high))
        lost, flat = count_along_bands(x.isnan()) == len(x), flat_pixels(x)
        absent = _in_wide_holes(lost)
        if flat.any():  # fill that is not marked is no guide to its neighbours, and a gap inside it is no scene
            fill = flat & ((x < low) | (x > high)).any(0)
            absent = absent | fill | in_squares(lost | fill, _WIDEST + 1)
        if not (lost & ~absent).any():  # only holes need the whole margin
            near = inner.grown(_RIM, *lost.shape)
            (x, lost, flat, absent), inner = map(near.of, (x, lost, flat, absent)), inner.within(near)
        estimate = low.expand_as(own)  # which is right for a constant band
        if fit.predictor is not None:
            is_live, standard = fit.units.live.to(x.device), fit.units.standardise(x).to(self.device).contiguous()
            filled = _filled(standard, absent.to(self.device), on_device(fit.predictor, self.device), fit.sweeps)
            filled = fit.units.to_cube(inner.of(filled), x.device).clamp_(low[is_live], high[is_live])
            estimate = filled if is_live.all() else estimate.index_put((is_live,), filled)
        if flat.any():
            estimate = estimate.where(~inner.of(flat), own.nan_to_num(-torch.inf).amax(0))
        result = torch.where(own.isnan(), estimate, own)
        _interpolate_bands(result, fit.low <= fit.high)
        return result.masked_fill_(inner.of(lost & absent), torch.nan)[None]


class _Learning(Surveying):
    def conclude(self, known: Any, survey: Survey) -> _Fit:
        patches = without_flat_pixels(survey.patches)
        # Where a band has nothing but flat pixels, they are the scene.
        ends, is_empty = zip((survey.low, survey.high), extremes(survey.patches), strict=True), survey.low > survey.high
        low, high = (end.where(~is_empty, sampled) for end, sampled in ends)
        patches = patches.where(~is_empty[:, None, None, None], survey.patches)
        units = fit_units(survey._replace(low=low, high=high, patches=patches), high > low)
        if not units.live.any():
            return _Fit(units, None, low, high)
        spectra = units.standardise(patches).flatten(1)
        measured = len(spectra) - count_along_bands(spectra.isnan())
        partly = float(((measured > 0) & (measured < len(spectra))).sum() / (measured > 0).sum())
        # Whole spectra teach best, if there are enough.
        is_whole = measured == len(spectra)
        spectra = spectra_at(
            spectra, is_whole if is_whole.sum() >= ENOUGH_PIXELS / 4 else 2 * measured >= measured.max()
        )
        spectra = spectra[:, :ENOUGH_PIXELS]
        unknown = spectra.isnan()
        filled = first_guess(spectra, unknown)
        for _ in range(_TURNS if unknown.any() else 1):
            predictor = fit_predictor(filled, 1 - unknown.float().mean(1))
            filled = predictor.filled(filled, unknown)
        return _Fit(units, predictor, low, high, int(min(_SWEEPS[0] / (len(spectra) * partly + 1), _SWEEPS[1])))


def _in_wide_holes(lost: Tensor) -> Tensor:
    """Which `lost` pixels of `(h, w)` stay. All beyond the image counts as lost, so its surround is a wide hole."""
    if not lost.any():
        return lost
    wide, thick = in_squares(lost, _WIDEST + 1), in_squares(lost, 4)  # a lost line may end in such a hole
    for _ in range(_RIM if wide.any() else 0):
        wide |= (F.max_pool2d((wide & thick)[None].float(), 3, 1, 1)[0] > 0) & lost
    return wide


def _filled(x: Tensor, absent: Tensor, predictor: Predictor, sweeps: int) -> Tensor:
    """`(bands, h, w)` in standard units, which it changes, with the gaps filled of all but the `absent` pixels."""
    unknown = x.isnan()
    missing = count_along_bands(unknown)
    partly = (missing > 0) & (missing < len(x)) & ~absent
    spectra, gaps = spectra_at(x, partly), spectra_at(unknown, partly)
    x.nan_to_num_()
    put_spectra(x, partly, predictor.filled(first_guess(spectra, gaps), gaps))

    lost = (missing == len(x)) & ~absent
    if lost.any():
        leading, sigma = F.normalize(predictor.axes[:, :MANY_BANDS].cpu(), dim=0), predictor.sigma.cpu()
        axes = torch.eye(len(x)) if len(x) < MANY_BANDS else leading
        images = interpolated(mix((axes / sigma).T, x - predictor.mean[..., None]), lost, ~lost & ~absent)
        put_spectra(x, lost, mix(axes * sigma, spectra_at(images, lost)) + predictor.mean)

    return _corrected(x, gaps, partly, ~absent / (1 + missing), predictor, sweeps) if sweeps and partly.any() else x


def _corrected(x: Tensor, gaps: Tensor, partly: Tensor, trust: Tensor, predictor: Predictor, sweeps: int) -> Tensor:
    """A few bands say more of how a pixel differs from its four neighbours than of its value, so predict that."""
    own = partly.flatten().nonzero()[:, 0]
    neighbours = around(own, partly.shape, (1, 1))[0][1::2].T.contiguous()
    weights = F.normalize(trust.flatten()[neighbours].to(x.dtype), p=1)
    of_detail, pixels = predictor._replace(mean=0 * predictor.mean), x.flatten(1).T.contiguous()
    for _ in range(sweeps):
        guess = F.embedding_bag(neighbours, pixels, mode="sum", per_sample_weights=weights).T
        detail = (pixels[own].T - guess).masked_fill_(gaps, 0)
        pixels[own] = (guess + of_detail.filled(detail.contiguous(), gaps)).T
    return pixels.T.reshape(x.shape)


def _interpolate_bands(x: Tensor, has_data: Tensor) -> None:
    """In place, each band without data from the nearest on either side that have some."""
    others = has_data.nonzero()[:, 0].tolist()
    for band in (~has_data).nonzero()[:, 0].tolist():
        place = bisect(others, band)
        before, after = others[max(place - 1, 0)], others[min(place, len(others) - 1)]
        x[band] = torch.lerp(x[before], x[after], (band - before) / (after - before) if after > before else 0)
