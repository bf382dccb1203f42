"""Filling no-data: from the rest of a spectrum where there is one, and from the pixels around where there is none."""

from bisect import bisect
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.algebra import around, count_along_bands, extremes, mix, per_band, put_spectra, spectra_at
from hsirestore._core.batches import Mask
from hsirestore._core.devices import on_device, plain_settings
from hsirestore._core.gaps import dilated, flat_pixels, in_squares, interpolated, without_flat_pixels
from hsirestore._core.layout import Shape, check_band_count
from hsirestore._core.method import Method, Pass, Window
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube
from hsirestore.noise.low_rank import ENOUGH_PIXELS, MANY_BANDS
from hsirestore.noise.prediction import Predictor, first_guess, fit_predictor
from hsirestore.noise.survey import Survey, Surveying, Units, fit_units
from hsirestore.runner import Output, run

_WIDEST = 24  # pixels: a hole that holds a larger square stays
_RIM = 8  # pixels of it around such squares, which stay too


@recorded
def inpaint(
    cube: Cube,
    mask: Mask = None,
    *,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    out: Any = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Cube:
    """Fill in no-data, such as dead pixels, dropped lines, lost bands and small clouds. Valid values stay exactly.

    A value is predicted from the rest of its spectrum, a pixel without any band from the pixels around it, and a band
    without any data from the bands beside it. The scene's surround stays no-data, and so does a hole through all bands
    that holds a square of 25×25 pixels. Bad bands pass through.

    The arguments are as for `denoise`. What `mask` leaves out is filled, and so are NaN and the cube's own no-data.

    >>> cube = torch.linspace(0, 1, 40) * torch.linspace(0.2, 0.8, 50)[:, None, None].expand(50, 40, 1)
    >>> filled = inpaint(cube, mask=torch.rand(50, 40, 40) > 0.5)
    >>> bool((filled - cube).abs().max() < 0.01)
    True
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    check_band_count(source.shape)
    result: Cube = run(_Inpainting(source.work_device(device)), source, Output(out, dtype, overwrite), progress)
    return result


class _Fit(NamedTuple):
    units: Units
    predictor: Predictor | None  # None if no band varies
    low: Tensor  # (all bands,), or infinite for a band without data
    high: Tensor
    sweeps: int = 0  # of correcting the spectral fill by the pixels around


class _Inpainting(Method):
    label = "inpainting"
    margin = _WIDEST + _RIM

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def settings(self) -> AbstractContextManager[object]:
        return plain_settings(self.device)

    def fit(self, shape: Shape) -> list[Pass]:
        return [Surveying(shape, _learn_spectra)]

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
        others = (fit.low <= fit.high).nonzero()[:, 0].tolist()
        for band in (fit.low > fit.high).nonzero()[:, 0].tolist():  # without data, so from the nearest on either side
            place = bisect(others, band)
            before, after = others[max(place - 1, 0)], others[min(place, len(others) - 1)]
            result[band] = result[before].lerp(result[after], (band - before) / max(after - before, 1))
        return result.masked_fill_(inner.of(lost & absent), torch.nan)[None]


def _learn_spectra(survey: Survey) -> _Fit:
    is_empty = survey.low > survey.high  # where a band has nothing but flat pixels, they are the scene
    least, most = extremes(survey.patches)
    low, high = least.where(is_empty, survey.low), most.where(is_empty, survey.high)
    patches = survey.patches.where(is_empty[:, None, None, None], without_flat_pixels(survey.patches))
    units = fit_units(survey._replace(low=low, high=high, patches=patches), high > low)
    if not units.live.any():
        return _Fit(units, None, low, high)
    spectra = units.standardise(patches).flatten(1)
    measured = len(spectra) - count_along_bands(spectra.isnan())
    is_whole = measured == len(spectra)
    partly = float(((measured > 0) & ~is_whole).sum() / (measured > 0).sum())
    teaching = is_whole if is_whole.sum() >= ENOUGH_PIXELS / 4 else 2 * measured >= measured.max()
    spectra = spectra_at(spectra, teaching)[:, :ENOUGH_PIXELS]
    unknown = spectra.isnan()
    filled = first_guess(spectra, unknown)
    for _ in range(6 if unknown.any() else 1):
        predictor = fit_predictor(filled, 1 - unknown.float().mean(1))
        filled = predictor.filled(filled, unknown)
    return _Fit(units, predictor, low, high, sweeps=int(min(80 / (len(spectra) * partly + 1), 24)))


def _in_wide_holes(lost: Tensor) -> Tensor:
    """Which `lost` pixels of `(h, w)` stay. All beyond the image counts as lost, so its surround is a wide hole."""
    if not lost.any():
        return lost
    wide, thick = in_squares(lost, _WIDEST + 1), in_squares(lost, 4)  # a lost line may end in such a hole
    for _ in range(_RIM if wide.any() else 0):
        wide |= dilated(wide & thick, 1) & lost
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
    if not sweeps or not partly.any():
        return x

    # A few bands say more of how a pixel differs from its four neighbours than of its value, so predict that.
    own, trust = partly.flatten().nonzero()[:, 0], ~absent / (1 + missing)
    neighbours = around(own, partly.shape, (1, 1))[0][1::2].T.contiguous()
    weights = F.normalize(trust.flatten()[neighbours].to(x.dtype), p=1)
    of_detail, pixels = predictor._replace(mean=0 * predictor.mean), x.flatten(1).T.contiguous()
    for _ in range(sweeps):
        guess = F.embedding_bag(neighbours, pixels, mode="sum", per_sample_weights=weights).T
        detail = (pixels[own].T - guess).masked_fill_(gaps, 0)
        pixels[own] = (guess + of_detail.filled(detail.contiguous(), gaps)).T
    return pixels.T.reshape(x.shape)
