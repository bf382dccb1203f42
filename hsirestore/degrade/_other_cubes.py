"""Degrading arrays, scenes, files and lazy cubes. This loads only once one of those is degraded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.filters import Filter, around_no_data
from hsirestore._core.layout import Shape, Zoom
from hsirestore._core.method import WINDOW_VALUES, Method, Window
from hsirestore._core.regions import Region, regions, spans
from hsirestore._core.seeding import next_seed, seed_from
from hsirestore._core.values import check_scale
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.scene import Scene, blank, physical_units
from hsirestore.degrade._options import DataRange
from hsirestore.degrade._random import Drawn, RandomSource
from hsirestore.degrade._tensors import Noise
from hsirestore.degrade.spectral import Response, mixed
from hsirestore.runner import Output, run
from hsirestore.runner.steps import without_bad_bands


def noisy(
    noise: Noise, cube: Any, axis: int | None, generator: Generator | None, drawn: Drawn | None, scale: DataRange | None
) -> Any:
    source = as_source(cube, band_axis=axis)
    white = None if scale is None else source.white(scale.stated)
    if source.is_lazy or source.is_large_file:
        method = _Noise(noise, next_seed(generator), source.shape, white)
        method.rehearse(generator, drawn)
        return run(method, source, Output(may_spill=True))
    x = source.read()
    good = without_bad_bands(x, source.bad_bands)
    check_scale(good, white)
    values = noise(good, RandomSource(x, generator, drawn))
    return source.give_back(values if good is x else torch.where(good.isnan(), x, values))


def resampled(
    design: Callable[[Tensor], tuple[Filter, Zoom]], cube: Any, band_axis: int | None, mask: Mask, shift: float
) -> Any:
    source = as_source(cube, band_axis=band_axis, mask=mask)
    with torch.no_grad():
        linear, zoom = design(torch.zeros((), dtype=source.exact_dtype, device=source.device).expand(source.shape))
    if source.is_lazy or source.is_large_file:
        result = run(_Resampling(linear, zoom), replace(source, bad_bands=None), Output(may_spill=True))
    else:
        result = source.give_back(around_no_data(source.read(), linear), zoom)
    return source.nudged(result, shift) if shift else result


def with_new_bands(response: Response, cube: Any, band_axis: int | None, mask: Mask) -> Any:
    source = as_source(cube, band_axis=band_axis, mask=mask)
    scene = source.describe() if source.has_metadata else Scene(blank((source.shape[1], 1, 1), np.dtype(float)))
    weights, units = response.weights(source.shape[1], scene.wavelengths).clone(), physical_units(scene)
    described: dict[str, Any] = {}
    if response.matrix is None:
        described = {"wavelengths": response.centres.numpy(force=True), "fwhm": response.fwhm.numpy(force=True)}
    are_means = np.allclose(weights.double().sum(1).numpy(), 1)
    if units is not None and (units == units[:, :1]).all() and (are_means or not units[1, 0]):
        # The stored values can be mixed as they are, and keep their gain and offset.
        kept = scene.metadata.keys() & {"scale_factor", "offset", "reflectance_scale"}
        units, described = None, described | {name: np.ravel(scene.metadata[name])[0] for name in kept}
    method = _Mixing(weights, None if units is None else torch.from_numpy(units))
    if source.is_lazy or source.is_large_file:
        values = run(method, source, Output(may_spill=True))
    else:
        values = source.give_back(method.apply(None, None, without_bad_bands(source.read(), source.bad_bands)))
    return source.with_bands(values, Scene(blank((len(weights), 1, 1), np.dtype(float)), **described))


@dataclass
class _Noise(Method):
    """The seed is drawn at the call, so a chunk has the same noise whenever and wherever it is computed.

    Every window of an image makes the same draws for its bands and columns, and its own for each value.
    """

    noise: Noise
    seed: int
    shape: Shape
    white: float | None
    label = "degrading"

    def rehearse(self, generator: Generator | None, drawn: Drawn | None) -> None:
        """On one pixel, so that a mistake in the options shows now; and again for each image, to fill any record."""
        pixel, corner = torch.zeros(1, self.shape[1], 1, 1, device="cpu"), Region(slice(0, 1), slice(0, 1))
        self.noise(pixel, self._placed(RandomSource(pixel, generator), slice(0, 1), corner))
        if drawn is not None:
            each: list[Drawn] = [{} for _ in range(self.shape[0])]
            for images, record in zip(spans(len(each), 1), each, strict=True):
                self.noise(pixel, self._seeded(pixel, images, corner, record))
            drawn |= {name: torch.cat([record[name] for record in each]) for name in each[0]}

    def apply(self, fitted: None, window: Window, x: Tensor) -> Tensor:
        check_scale(x, self.white)
        return self.noise(x, self._seeded(x, window.images, window.reads))

    def _seeded(self, x: Tensor, images: slice, region: Region, drawn: Drawn | None = None) -> RandomSource:
        random = RandomSource(x, Generator().manual_seed(self.seed + images.start), drawn)
        random.own = Generator().manual_seed(seed_from(self.seed + images.start, *region.corner))
        return self._placed(random, images, region)

    def _placed(self, random: RandomSource, images: slice, region: Region) -> RandomSource:
        random.count, _, random.height, random.width = self.shape
        random.images, (random.rows, random.columns) = images, region
        return random


@dataclass
class _Resampling(Method):
    """Each window reads just the pixels that the filter names."""

    linear: Filter
    zoom: Zoom = (1, 1)
    label = "resizing"

    def result_shape(self, shape: Shape) -> Shape:
        return shape[0], shape[1], *self.linear.size

    def windows(self, shape: Shape) -> Sequence[Window]:
        side = math.isqrt(WINDOW_VALUES // shape[1])
        tall, wide = (max(1, int(side * min(factor, 1))) for factor in self.zoom)
        return [Window(self.linear.part(owns)[0], owns, owns) for owns in regions(*self.linear.size, tall, wide)]

    def apply(self, fitted: None, window: Window, x: Tensor) -> Tensor:
        return around_no_data(x, self.linear.part(window.owns, window.images)[1])


@dataclass
class _Mixing(Method):
    weights: Tensor
    units: Tensor | None  # the gain and offset that make the values physical
    label = "mixing bands"
    keeps_bad_bands = False

    def result_shape(self, shape: Shape) -> Shape:
        return shape[0], len(self.weights), *shape[2:]

    def apply(self, fitted: None, window: Window | None, x: Tensor) -> Tensor:
        if self.units is not None:
            gain, offset = self.units.to(x)[:, :, None, None]
            x = x * gain + offset
        return mixed(x, self.weights)
