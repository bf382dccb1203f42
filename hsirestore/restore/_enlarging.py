"""What `upscale` and `sharpen` share: the fit to a cube, and the enlargement of a window in standard units."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from hsirestore._core.algebra import mix
from hsirestore._core.devices import on_device
from hsirestore._core.filters import Separable, around_no_data
from hsirestore._core.gaps import fill_gaps
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window, square_windows
from hsirestore._core.regions import Region, spans
from hsirestore._core.resample import taps
from hsirestore.models import SSAformer
from hsirestore.noise.survey import Survey, Surveying, Units
from hsirestore.restore._groups import Groups, by_network, fit_groups
from hsirestore.restore._networks import NetworkMethod
from hsirestore.restore._sensor import Sensor
from hsirestore.restore._signal import Signal, fit_signal

MAX_SCALE = 16
# Each group takes one run of the network, whose cost goes by the coarse pixels, and so weighs most at ×2. There it is
# paid in full only where the network is all that stands against a sensor's blur.
_GROUPS, _GROUPS_AT_TWO = 8, 5
_FLOOR_ROUNDS, _OVERSHOOT = 2, 1.8  # two rounds that push too far come as close as five that do not
_CONTEXT = 12  # coarse pixels around a window that the network and the filters see, besides the PSF's own reach
_CACHED = 2**21  # fine values that are worked on at once


class Enlargement(NamedTuple):
    units: Units
    low: Tensor  # (all bands,): each band's least value, which is all that a constant one holds
    floor: Tensor  # (all bands,): the least value of its bicubic enlargement, in the cube's units
    sensor: Sensor  # of the bands that vary
    groups: Groups | None  # None if no band varies
    signal: Signal | None  # None if the whole cube is to be sharpened


class Surveyed(NamedTuple):
    survey: Survey
    units: Units
    floor: Tensor

    def enlargement(self, sensor: Sensor, spares_noise: bool, known: Tensor | None = None) -> Enlargement:
        """The network is not shown what the `(bands, bands)` matrix `known` makes of the cube."""
        survey, units, floor = self
        if not units.live.any():
            return Enlargement(units, survey.low, floor, sensor, None, None)
        sensor = sensor.of_bands(units.live)
        patches, low, high = (units.standardise(x) for x in (survey.patches, survey.low, survey.high))
        count = _GROUPS if sensor.scale > 2 or (spares_noise and known is None) else _GROUPS_AT_TWO
        groups = fit_groups(patches, high - low, count, known)
        signal = fit_signal(patches, sensor.common) if spares_noise else None
        return Enlargement(units, survey.low, floor, sensor, groups, signal)


class CubeSurvey(Pass):
    """The usual survey, and how low bicubic enlargement takes each band. Any `finish` gets that as a `Surveyed`."""

    def __init__(self, shape: Shape, scale: int, finish: Callable[[Surveyed], Any] | None = None) -> None:
        self.surveying, self.scale, self.finish = Surveying(shape), scale, finish

    def windows(self, shape: Shape) -> Sequence[Window]:
        return square_windows(shape, margin=2)

    def measure(self, known: Any, window: Window, *values: Tensor) -> tuple[Survey, Tensor]:
        x, core = values[0], window.owns.within(window.reads)
        survey = self.surveying.measure(None, window._replace(reads=window.owns), core.of(x))
        return survey, _bicubic_floor(x, core, self.scale).cpu()

    def merge(self, earlier: tuple[Survey, Tensor], later: tuple[Survey, Tensor]) -> tuple[Survey, Tensor]:
        return self.surveying.merge(earlier[0], later[0]), earlier[1].minimum(later[1])

    def conclude(self, known: Any, total: tuple[Survey, Tensor]) -> Any:
        survey, floor = total
        surveyed = Surveyed(survey, self.surveying.units(survey, live=survey.high > survey.low), floor)
        return surveyed if self.finish is None else self.finish(surveyed)


class Enlarging(NetworkMethod):
    """Above ×2, the ×4 network's output is resized to the scale. Even at ×8, that beats the ×8 network."""

    def __init__(self, scale: int, reach: int, model: SSAformer | None, shape: Shape, device: torch.device) -> None:
        shipped = 2 if scale == 2 else 4
        if model is not None and not isinstance(model, SSAformer):
            raise TypeError(f"model must be an SSAformer, got {type(model).__name__}; run others with tiled()")
        if model is not None and (model.bands != 1 or model.scale not in (scale, shipped)):
            wanted = " or ".join(map(str, dict.fromkeys([scale, shipped])))
            raise ValueError(f"model must have bands=1 and scale={wanted}, got {model.bands} and {model.scale}")
        super().__init__(f"ssaformer-x{shipped}", model, shape, device)
        self.scale, self.margin = scale, _CONTEXT + reach

    def windows(self, shape: Shape) -> Sequence[Window]:
        # Only a few bands are fine at any one time, so a window's result may be four times the usual size.
        return square_windows(shape, self.margin, self.scale, room=4)

    def estimate(self, fit: Enlargement, x: Tensor) -> "Estimate | None":
        """For a window's `(all bands, h, w)` values. `None` if no band varies."""
        if fit.groups is None:
            return None
        groups, coarse = on_device(fit.groups, self.device), fill_gaps(fit.units.standardise(x).to(self.device))
        common = fit.sensor.common
        own, noise = on_device(fit.signal, self.device).split(coarse, common) if fit.signal else (coarse, None)
        signal = fit.sensor.as_common(own)
        sharp = by_network(self.network, common.as_bicubic(mix(groups.of_bands, signal)), self.scale)
        coarse = coarse if signal is own else coarse + (signal - own)
        return Estimate(common, coarse, signal, noise, groups.to_bands, sharp, common.reduced(sharp), fit.sensor, own)

    def assembled(self, fit: Enlargement, window: Window, x: Tensor, make: Callable[[slice], Tensor]) -> Tensor:
        """The window's result in the cube's units, from what `make` gives for each run of its live bands."""
        keep = window.owns.within(window.reads.scaled(self.scale))
        result, live = x.new_empty(len(x), *keep.size), fit.units.live.nonzero()[:, 0]
        result[~fit.units.live] = fit.low[~fit.units.live, None, None].to(x.device)
        for bands in spans(len(live), _bands_at_once(x, self.scale)):
            units = fit.units._replace(centre=fit.units.centre[bands], spread=fit.units.spread[bands])
            result[live[bands]] = units.to_cube(keep.of(make(bands)), x.device)
        if x.sum().isnan():
            gaps = x.isnan().repeat_interleave(self.scale, 1).repeat_interleave(self.scale, 2)
            result.masked_fill_(keep.of(gaps), torch.nan)
        return result[None]

    def upscaled(self, fit: Enlargement, window: Window, x: Tensor) -> Tensor:
        """The window's result without a guide."""
        estimate, floor = self.estimate(fit, x), fit.units.standardise(fit.floor).to(self.device)[:, None, None]

        def make(bands: slice) -> Tensor:
            return above_floor(cast(Estimate, estimate).fine(bands), floor[bands], fit.sensor.of_bands(bands))

        result = self.assembled(fit, window, x, make)
        return result.clamp_(min=fit.floor.to(x.device).where(fit.units.live.to(x.device), -torch.inf)[:, None, None])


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


def above_floor(fine: Tensor, floor: Tensor, sensor: Sensor) -> Tensor:
    """In place, raise `fine` to its `floor`, and take what that adds from the pixels around."""
    for _ in range(_FLOOR_ROUNDS):
        bands = (fine.amin((1, 2), keepdim=True) < floor).nonzero()[:, 0]
        if len(bands):
            raised = (floor[bands] - fine[bands]).clamp_(min=0)
            fine.index_add_(0, bands, sensor.of_bands(bands).unseen(raised), alpha=_OVERSHOOT)
    return fine.clamp_(min=floor)


def _bicubic_floor(x: Tensor, core: Region, scale: int) -> Tensor:
    """Each band's least value in the `core` of `(1, bands, h, w)`, once enlarged as by `bicubic_upsample`."""
    rows, columns = (taps(size, size * scale, scale) for size in x.shape[2:])
    runs = (around_no_data(run, Separable(rows, columns)) for run in x.split(_bands_at_once(x, scale), 1))
    return torch.cat([core.scaled(scale).of(run).nan_to_num(torch.inf).amin((0, 2, 3)) for run in runs])


def _bands_at_once(x: Tensor, scale: int) -> int:
    return max(1, _CACHED // (x.shape[-2] * x.shape[-1] * scale**2))
