"""What `upscale` and `sharpen` share: the enlargement of a window in standard units."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.algebra import mix
from hsirestore._core.devices import on_device
from hsirestore._core.gaps import fill_gaps
from hsirestore._core.layout import Shape
from hsirestore._core.method import Window, square_windows
from hsirestore._core.regions import spans
from hsirestore.degrade.psf import PSF, check_psf
from hsirestore.models import BandUpscaler, SSAformer
from hsirestore.noise.fill import blank_pixels
from hsirestore.noise.survey import extremes
from hsirestore.restore._blur import BLURS
from hsirestore.restore._groups import Groups, by_network
from hsirestore.restore._networks import NetworkMethod
from hsirestore.restore._sensor import Sensor
from hsirestore.restore._surveying import Enlargement

Upscaler: TypeAlias = BandUpscaler | SSAformer
Detail: TypeAlias = Callable[[slice], Tensor]  # what a guide gives to a run of bands
MAX_SCALE = 16
_CONTEXT = 12  # coarse pixels around a window that the network and the filters see, besides the PSF's own reach
_CACHED, _ON_A_GPU = 2**21, 2**25  # fine values that are worked on at once


class Enlarging(NetworkMethod):
    """Above ×2, the ×4 network's output is resized to the scale."""

    def __init__(self, scale: int, psf: PSF | None, model: Upscaler | None, shape: Shape, device: torch.device) -> None:
        shipped = 2 if scale == 2 else 4
        if model is not None and not isinstance(model, Upscaler):
            kind = type(model).__name__
            raise TypeError(f"model must be a BandUpscaler or an SSAformer, got {kind}; run others with tiled()")
        bands = getattr(model, "bands", 1)
        if model is not None and (bands != 1 or model.scale not in (scale, shipped)):
            wanted = " or ".join(map(str, dict.fromkeys([scale, shipped])))
            raise ValueError(f"model must have bands=1 and scale={wanted}, got {bands} and {model.scale}")
        self.told = None if psf is None else Sensor.of(check_psf(psf).for_bands(shape[1]), scale)
        super().__init__(f"upscaler-x{shipped}", model, shape, device)
        self.scale, self.margin = scale, _CONTEXT + (self.told or Sensor.of(BLURS[0], scale)).reach

    def windows(self, shape: Shape) -> Sequence[Window]:
        # Only a few bands are fine at any one time, so a window's result may be four times the usual size.
        return square_windows(shape, self.margin, self.scale, room=4)

    def enlarged(
        self, fit: Enlargement, window: Window, x: Tensor, guided: Callable[["Estimate"], Detail] | None = None
    ) -> Tensor:
        """The window's result, from its `(all bands, h, w)` values. Fill, blank areas and flat bands repeat pixels.

        A band goes no lower than its least value. A guide's detail may be darker, and stops only at 0.
        """
        keep, live = window.owns.within(window.reads.scaled(self.scale)), fit.units.live.to(x.device)
        result, scene = x.new_empty(len(x), *keep.size), fit.fill.taken_from(x)
        if fit.groups is not None:
            estimate, low = self._estimate(fit, fit.groups, scene), fit.low.to(x.device).minimum(extremes(scene)[0])
            floor = low if guided is None else torch.zeros_like(low).where(low >= 0, -torch.inf)
            detail, floor, numbers = guided and guided(estimate), floor[live, None, None], live.nonzero()[:, 0]
            values = _CACHED if self.device.type == "cpu" else _ON_A_GPU
            for bands in spans(len(numbers), max(1, values // (x[0].numel() * self.scale**2))):
                units = fit.units._replace(centre=fit.units.centre[bands], spread=fit.units.spread[bands])
                fine = estimate.fine(bands, detail(bands) if detail else None)
                result[numbers[bands]] = units.to_cube(keep.of(fine), x.device).clamp_(min=floor[bands])
        blank = blank_pixels(scene)
        repeated = (~live | scene.sum((1, 2)).isnan() | blank.any()).nonzero()[:, 0]
        for run in repeated.split(8) if len(repeated) else []:
            stays, given = (
                keep.of(part.repeat_interleave(self.scale, 1).repeat_interleave(self.scale, 2))
                for part in (scene[run].isnan() | ~live[run, None, None] | blank, x[run])
            )
            result[run] = given.where(stays, result[run])
        return result[None]

    def _estimate(self, fit: Enlargement, groups: Groups, x: Tensor) -> "Estimate":
        groups, coarse = on_device(groups, self.device), fill_gaps(fit.units.standardise(x).to(self.device))
        common = fit.sensor.common
        own, noise = on_device(fit.signal, self.device).split(coarse, common) if fit.signal else (coarse, None)
        signal = fit.sensor.as_common(own)
        sharp = by_network(self.network, common.as_bicubic(mix(groups.of_bands, signal)), self.scale)
        coarse = coarse if signal is own else coarse + (signal - own)
        return Estimate(common, coarse, signal, noise, groups.to_bands, sharp, common.reduced(sharp), fit.sensor, own)


class Estimate(NamedTuple):
    """One window in standard units, whose fine bands are made a few at a time."""

    sensor: Sensor  # the common one
    coarse: Tensor  # (bands, h, w), as that would see them, and without gaps
    signal: Tensor  # the part of that to sharpen
    noise: Tensor | None
    to_bands: Tensor  # (bands, groups)
    sharp: Tensor  # (groups, scale · h, scale · w), from the network
    reduced: Tensor  # and as the sensor would see those
    own_sensor: Sensor  # the bands may have a blur each
    own_signal: Tensor

    def fine(self, bands: slice, detail: Tensor | None = None) -> Tensor:
        """The bands' share of the groups and any other `detail`, plus what makes them reduce to the signal.

        The noise is added by bicubic enlargement, which does not raise it.
        """
        sensor, to_bands = self.own_sensor.of_bands(bands), self.to_bands[bands]
        seen = sensor.reduced(mix(to_bands, self.sharp)) if sensor.is_per_band else mix(to_bands, self.reduced)
        missing = self.own_signal[bands] - seen
        if detail is not None:
            missing -= sensor.reduced(detail)
        coarse = sensor.undone(missing)
        fine = self.sensor.enlarged(coarse if self.noise is None else coarse + self.noise[bands])
        fine.flatten(1).addmm_(to_bands, self.sharp.flatten(1))
        return fine if detail is None else fine.add_(detail)
