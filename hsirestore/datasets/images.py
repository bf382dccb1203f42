"""Scenes as a network wants them: float32 on the CPU, from 0 to 1, and without their bad bands."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.checks import check_choice, check_positive, prefixing_errors
from hsirestore._core.devices import CPU, moved
from hsirestore._core.layout import Array
from hsirestore._core.method import square_windows
from hsirestore._core.regions import ALL, Region
from hsirestore.cubes import lazy
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.cubes.scene import physical_units
from hsirestore.cubes.source import WHOLE, Source
from hsirestore.datasets.scenes import Entry
from hsirestore.io.stacks import StackImage

Scaling: TypeAlias = float | Literal["max", "band"] | None
_HELD_BYTES = 2**32  # of files that give no less than whole bands, which are then read only once
_LOOKED_AT = 8  # images of a stack, which all have one shape and one set of bad bands


class Image:
    """One scene. With `"max"` or `"band"`, it takes the extremes of any image that it is `scaled_like`."""

    def __init__(self, entry: Entry, source: Source, scaling: Scaling) -> None:
        self.entry, self.name, self.label, self.scaling = entry, entry.name, entry.label, scaling
        _, bands, self.height, self.width = source.shape
        self.is_good = np.ones(bands, bool) if source.bad_bands is None else ~source.bad_bands
        self.keep_only(self.is_good)
        self.units, self.may_have_gaps = physical_units(source.describe()), True
        self.scaled_like: Image | None = None
        self._values: Tensor | None = None
        if scaling is None:
            with prefixing_errors(f"{entry.label}: "):
                source.check_unit_scale()

    def keep_only(self, is_good: Array) -> None:
        if not is_good.any():
            raise ValueError(f"with scene {self.name}, every band is marked as bad")
        self.is_good, self.bands = is_good, int(is_good.sum())
        self._good = None if is_good.all() else torch.from_numpy(is_good.nonzero()[0])

    def hold(self, source: Source) -> None:
        """Keep a source that is in memory. If its stored values need no decoding, they are sliced directly."""
        self.entry, data = self.entry._replace(place=source), source.data
        if type(data) is np.ndarray and source.nodata is None and data.flags.writeable:
            with suppress(TypeError, ValueError):  # of a byte order, type or strides that torch lacks
                data = torch.from_numpy(data)
        if isinstance(data, Tensor):
            self._values = data.detach().permute(source.axes).flatten(0, -3)
            self.may_have_gaps = data.is_floating_point() and not data.sum().isfinite()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_values": None}  # torch would send each to a spawned worker through a file of its own

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.entry.place, Source):
            self.hold(self.entry.place)

    def read(self, region: Region = WHOLE, bands: slice = ALL) -> Tensor:
        """A run of its good bands, not yet scaled. It may share the caller's memory."""
        if self._values is not None:
            x = self._values[bands if self._good is None else ALL, region.rows, region.columns]
        else:
            with self.entry.opened() as source:
                x = source.read(ALL, region)[0, bands if self._good is None else ALL]
        x = x if x.dtype == torch.float32 and x.is_cpu else moved(x, CPU, torch.float32)
        return x if self._good is None else x[self._good[bands]]

    def scale(self, x: Tensor, bands: slice = ALL) -> Tensor:
        """In place, for a copy of what `read` gave."""
        low, span = self.low_and_span()
        if low is not None:
            return x.sub_(low[bands]).div_(span[bands])
        return x if span == 1 else x.div_(span)

    def whole(self) -> Tensor:
        return self.scale(self.read().clone(memory_format=torch.contiguous_format))

    def physical(self) -> Array | None:
        """The gain and offset that make the scaled bands physical, if the scene states any, and keeps its zero."""
        low, span = self.low_and_span()
        return None if self.units is None or low is not None else self.units[:, self.is_good] * [[float(span)], [1]]

    def gaps(self) -> Array:
        """The pixels that have no-data in any band."""
        gaps = np.empty((self.height, self.width), bool)
        for region in self._windows():
            gaps[region] = ~self.read(region).isfinite().all(0).numpy()
        return gaps

    def root_mean_square(self) -> float:
        """Of the scaled values that are not no-data."""
        total, count = 0.0, 0
        for x in map(self.read, self._windows()):
            squares = self.scale(x.clone()).square_()
            total, count = total + squares.nansum().item(), count + int((~squares.isnan()).sum())
        return math.sqrt(total / count) if count else math.nan

    def low_and_span(self) -> tuple[Tensor | None, Any]:
        return (self.scaled_like or self)._extremes if isinstance(self.scaling, str) else (None, self.scaling or 1.0)

    @cached_property
    def _extremes(self) -> tuple[Tensor | None, Any]:
        """A constant band becomes 0, and a black image stays so."""
        low, high = torch.tensor([math.inf, -math.inf], dtype=torch.float32, device=CPU)
        for x in map(self.read, self._windows()):
            low = low.minimum(x.nan_to_num(*[math.inf] * 3).amin((1, 2), keepdim=True))
            high = high.maximum(x.nan_to_num(*[-math.inf] * 3).amax((1, 2), keepdim=True))
        if self.scaling == "band":
            return low, (high - low).where(high > low, 1)
        if -math.inf < high.max() < 0:
            raise ValueError(f'scene {self.name} has no value above 0, so data_range cannot be "max"')
        return None, high.max().clamp(min=0).item() or 1.0

    def _windows(self) -> Iterator[Region]:
        return (window.reads for window in square_windows((1, len(self.is_good), self.height, self.width)))


def images_of(entries: Sequence[Entry], data_range: Scaling, in_memory: bool | None) -> list[Image]:
    """If `in_memory` is false, files are still held where that saves reading them whole for each square."""
    if isinstance(data_range, str):
        check_choice("data_range", data_range, ("max", "band"))
    elif data_range is not None:
        data_range = check_positive("data_range", data_range)
    images, room = list[Image](), 0 if in_memory is None else _HELD_BYTES
    for number, entry in enumerate(entries):
        is_stacked, is_file = isinstance(entry.place, StackImage), isinstance(entry.place, Path)
        if is_stacked and not in_memory and number % (len(entries) // _LOOKED_AT + 1):
            images.append(sibling := copy(images[0]))
            sibling.entry, sibling.name, sibling.label = entry, entry.name, entry.label
            continue
        with entry.opened() as source:
            images.append(image := Image(entry, source, data_range))
            data = source.data
            is_wasteful = is_file and (not isinstance(data, OnDisk) or data.block[1:] == data.shape[1:])
            room -= math.prod(source.shape) * data.dtype.itemsize if is_wasteful else 0
            if in_memory or (is_wasteful and room >= 0):
                image.hold(_loaded(source))
            elif not is_stacked and not is_file:
                image.hold(source)
    return images


def share_bad_bands(images: Sequence[Image]) -> None:
    """Leave the bad bands of each out of all that have its band count, and then measure what their scaling needs."""
    good = dict[int, Array]()
    for image in images:
        good[len(image.is_good)] = image.is_good & good.get(len(image.is_good), True)
    for image in images:
        image.keep_only(good[len(image.is_good)])
    for image in images:
        if not isinstance(image.entry.place, StackImage):  # or each worker would read each file in each epoch
            image.low_and_span()


def _loaded(source: Source) -> Source:
    if isinstance(source.data, Tensor):
        return source
    data = lazy.in_memory(source.data[:])
    return Source(np.array(data, order="C") if isinstance(data, np.memmap) else data, source.axes, source.nodata)
