"""What `upscale` and `sharpen` share: what they learn of a cube, and the enlargement of a window in standard units.

A one-band network enlarges a few groups, which are means of adjacent bands, and every band takes its detail from those.
"""

from collections.abc import Callable
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.algebra import extremes, mix, second_moments, steps
from hsirestore._core.devices import on_device
from hsirestore._core.gaps import dilated, fill_gaps, flat_pixels
from hsirestore._core.layout import Shape
from hsirestore._core.method import Window, square_windows
from hsirestore._core.regions import spans
from hsirestore._core.resample import resample
from hsirestore.degrade.psf import PSF, check_psf
from hsirestore.models import BandUpscaler, SSAformer
from hsirestore.noise.low_rank import unique_variance
from hsirestore.noise.repeats import find_fill
from hsirestore.noise.survey import Survey, fit_units
from hsirestore.restore._blur import BLURS, estimate_blur
from hsirestore.restore._networks import NetworkMethod
from hsirestore.restore._sensor import Sensor, fit_signal

Upscaler: TypeAlias = BandUpscaler | SSAformer
Guided: TypeAlias = Callable[["Estimate"], Callable[[slice], Tensor]]  # the detail that a guide gives to a run of bands
MAX_SCALE = 16
_PATCHES = 256  # of the survey's, which are enough for these fits
_GROUPS = 8
_APART = 1.6  # by which each group's difference from their mean is stretched, so that the network heeds colour too
_CONTEXT = 12  # coarse pixels around a window that the network and the filters see, besides the PSF's own reach
_CACHED, _ON_A_GPU = 2**21, 2**25  # fine values that are worked on at once


class Surveyed:
    """A cube's range and a sample of its live bands in standard units, all without its fill."""

    def __init__(self, survey: Survey) -> None:
        self.fill = find_fill(survey.patches[:, :_PATCHES], survey.low)
        patches = self.fill.taken_from(survey.patches)
        # The sample stands in for an end of a band's range that is fill, or that the survey took for fill.
        ends = torch.stack([survey.low, survey.high], 1).nan_to_num(torch.nan, torch.nan, torch.nan)
        ends = self.fill._replace(is_flat=False).taken_from(ends)
        self.low, self.high = extremes(torch.cat([ends, patches.flatten(1)], 1))
        self.units = fit_units(survey._replace(low=self.low, high=self.high, patches=patches), self.high > self.low)
        self.patches = self.units.standardise(patches[:, :_PATCHES])
        if self.units.live.any():
            detail = steps(self.patches)
            valid = (~detail.isnan()).sum(1) + 1
            self.covariance = second_moments(detail.nan_to_num_()) * detail.shape[1] / valid.max()
            shared = 1 - unique_variance(self.covariance, int(valid.max())) / (self.covariance.diagonal() + 1e-12)
            # A band is worth less if it has gaps, or if the others explain no more of its detail than by chance.
            self.worth = F.normalize(valid * shared.clamp(min=0.1), torch.inf, dim=0)

    def psf(self, scale: int) -> PSF:
        """From the bands and patches that can show it. With too little to go by, it is bicubic."""
        if not self.units.live.any():
            return PSF.bicubic()
        patches = self.patches[self.worth >= 0.6 * self.worth.nanmedian()]
        patches = _fullest(patches[:, (patches.diff().abs() > 0).flatten(2).any(2).any(0)], most_missing=0.25)
        return estimate_blur(patches, scale) if patches.numel() else PSF.bicubic()


class Enlargement:
    """Without a `sensor`, its blur is estimated. The network is not shown what the matrix `known` makes of the cube."""

    def __init__(self, cube: Surveyed, scale: int, sensor: Sensor | None, known: Tensor | None = None) -> None:
        self.fill, self.units, self.low = cube.fill, cube.units, cube.low
        self.psf, self.signal = None, None  # as they stay if the blur is known, and if the cube shows no noise
        if sensor is None:
            self.psf = cube.psf(scale)
            sensor = Sensor.of(self.psf, scale)
        if cube.units.live.any():
            extent = cube.units.standardise(cube.high) - cube.units.standardise(cube.low)
            self.sensor = sensor.of_bands(cube.units.live)
            self.groups = fit_groups(cube.covariance, cube.worth, extent, known)
            self.signal = fit_signal(_fullest(cube.patches), self.sensor.common)

    def findings(self) -> dict[str, object]:
        """The noise is the median of the bands' σ."""
        noise = 0 if self.signal is None else (self.signal.sigma * self.units.spread).median()
        return {"psf": self.psf, "noise": f"{noise:.3g}"}


def _fullest(patches: Tensor, most_missing: float = 1) -> Tensor:
    """Those with about the fewest gaps, which are filled."""
    missing = patches.isnan().float().mean((0, 2, 3))
    return fill_gaps(patches[:, missing <= min(most_missing, min(missing.tolist(), default=0) + 0.05)])


def fit_groups(covariance: Tensor, worth: Tensor, extent: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
    """The matrices from the bands to the groups and back, by the covariance of their detail, their worth and range.

    The groups are of what is left once the matrix `known` has taken its part of each spectrum.
    """
    left = torch.eye(len(worth), dtype=covariance.dtype) - (0 if known is None else known)
    covariance = left @ covariance @ left.T
    # The floor keeps a band from swamping its group with something that the sample missed.
    weight = worth.square() / covariance.diagonal().clamp(min=0).sqrt().maximum(extent / 100)
    band, group = torch.arange(len(worth)), torch.arange(_GROUPS)[:, None]
    # With fewer bands than groups, a band comes round again, and is seen from another side.
    member = (band * _GROUPS // len(band) == group) | (band == group * len(band) // _GROUPS) & (len(band) < _GROUPS)
    means = member / member.sum(1, keepdim=True) * weight
    of_bands = means.mean(0).lerp(means, _APART)
    grouped = of_bands @ covariance @ of_bands.T
    ridge = torch.diag(0.05 * grouped.diagonal() + 1e-7)  # which spreads a band over groups, and averages their errors
    to_bands = torch.linalg.solve(grouped + ridge, of_bands @ covariance).T
    return (of_bands @ left).float(), to_bands.float()


def by_network(network: nn.Module, images: Tensor, scale: int) -> Tensor:
    """`(n, h, w)` enlarged by `scale`, whatever the network's own is. Off the CPU, they go through it together.

    Each is mirrored and negated in its own way, so that the network's errors differ and average out.
    """
    batches = _views(images)[:, None].split(1 if images.is_cpu else len(images))
    fine = _views(torch.cat([network(batch)[:, 0] for batch in batches]))
    size, zoom = (images.shape[1] * scale, images.shape[2] * scale), scale * images.shape[1] / fine.shape[1]
    return fine if zoom == 1 else resample(fine[None], size, (zoom, zoom))[0]


def _views(images: Tensor) -> Tensor:
    """Eight ways to look at an image, in turn. Each undoes itself."""
    flipped = (image.flip([[], [0, 1], [0], [1]][number % 4]) for number, image in enumerate(images))
    return torch.stack([-image if (number + number // 4) % 2 else image for number, image in enumerate(flipped)])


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

    def windows(self, shape: Shape) -> list[Window]:
        # Only a few bands are fine at any one time, so a window's result may be four times the usual size.
        return square_windows(shape, self.margin, self.scale, room=4)

    def enlarged(self, fit: Enlargement, window: Window, x: Tensor, guided: Guided | None = None) -> Tensor:
        """The window's result, from its `(all bands, h, w)` values. Fill, blank areas and flat bands repeat pixels.

        A band goes no lower than its least value. A guide's detail may be darker, and stops only at 0.
        """
        keep, live = window.owns.within(window.reads.scaled(self.scale)), fit.units.live.to(x.device)
        result, scene = x.new_empty(len(x), *keep.size), fit.fill.taken_from(x)
        if fit.units.live.any():
            estimate = Estimate(fit, fill_gaps(fit.units.standardise(scene).to(self.device)), self.network)
            low = fit.low.to(x.device).minimum(extremes(scene)[0])
            floor = low if guided is None else torch.zeros_like(low).where(low >= 0, -torch.inf)
            detail, floor, numbers = guided and guided(estimate), floor[live, None, None], live.nonzero()[:, 0]
            values = _CACHED if self.device.type == "cpu" else _ON_A_GPU
            for bands in spans(len(numbers), max(1, values // (x[0].numel() * self.scale**2))):
                fine = estimate.fine(bands, detail(bands) if detail else None)
                result[numbers[bands]] = fit.units.to_cube(keep.of(fine), x.device, bands).clamp_(min=floor[bands])
        blank = _blank_pixels(scene)
        repeated = (~live | scene.sum((1, 2)).isnan() | blank.any()).nonzero()[:, 0]
        for run in repeated.split(8) if len(repeated) else []:
            stays, given = (
                keep.of(part.repeat_interleave(self.scale, 1).repeat_interleave(self.scale, 2))
                for part in (scene[run].isnan() | ~live[run, None, None] | blank, x[run])
            )
            result[run] = given.where(stays, result[run])
        return result[None]


def _blank_pixels(x: Tensor) -> Tensor:
    """Those of `(bands, h, w)` in squares of 3×3 that hold one value in every band. They may be scene."""
    if not (flat := flat_pixels(x)).any():
        return flat
    value = x.nan_to_num(-torch.inf).amax(0, keepdim=True)
    most, negated_least = (F.max_pool2d(side.where(flat, torch.inf), 3, 1, 1) for side in (value, -value))
    return dilated(most == -negated_least, 1)[0]


class Estimate:
    """One window of `(bands, h, w)` values without gaps, whose fine bands are made a few at a time.

    The bands may have a blur each. `coarse`, and the `signal` in it, are as the `common` sensor would see them.
    """

    def __init__(self, fit: Enlargement, coarse: Tensor, network: nn.Module) -> None:
        self.network, self.sensor, self.common = network, fit.sensor, fit.sensor.common
        (of_bands, self.to_bands), signal = on_device((fit.groups, fit.signal), coarse.device)
        own, noise = signal.split(coarse, self.common) if signal else (coarse, None)
        self.own_signal, self.signal, self.noise = own, self.sensor.as_common(own), noise
        self.coarse = coarse + (self.signal - own) if self.sensor.is_per_band else coarse
        self.sharp = by_network(network, self.common.as_bicubic(mix(of_bands, self.signal)), self.sensor.scale)
        self.reduced = self.common.reduced(self.sharp)

    def fine(self, bands: slice, detail: Tensor | None = None) -> Tensor:
        """The bands' share of the groups and any other `detail`, plus what makes them reduce to the signal.

        The noise is added by bicubic enlargement, which does not raise it.
        """
        sensor, to_bands = self.sensor.of_bands(bands), self.to_bands[bands]
        seen = sensor.reduced(mix(to_bands, self.sharp)) if sensor.is_per_band else mix(to_bands, self.reduced)
        missing = self.own_signal[bands] - seen
        if detail is not None:
            missing -= sensor.reduced(detail)
        coarse = sensor.undone(missing)
        fine = sensor.enlarged(coarse if self.noise is None else coarse + self.noise[bands])
        fine.flatten(1).addmm_(to_bands, self.sharp.flatten(1))
        return fine if detail is None else fine.add_(detail)
