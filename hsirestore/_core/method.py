"""What the runner asks of a method. A method and its passes are pickled for Dask, so they hold no cube."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsirestore._core.layout import Shape, Zoom
from hsirestore._core.regions import ALL, Region, regions

WINDOW_VALUES = 2**23  # 32 MB in float32, above which glibc maps each tensor afresh; a method holds up to 20 such


class Window(NamedTuple):
    """One piece of the work."""

    reads: Region  # of the input, margin included
    owns: Region  # of the result; these regions tile it
    covers: Region  # of the result: `owns`, and any pixels below or to the right of it to which this window adds
    guide: Region | None = None  # of a second image on a grid of its own, if the work needs that too
    images: slice = ALL  # of the batch; the runner sets it for `apply`


def square_windows(shape: Shape, margin: int = 0, scale: int = 1, room: int = 1) -> list[Window]:
    """Windows, row by row, sized so that memory does not depend on the image.

    What one reads has at most `WINDOW_VALUES` values, and its result `room` times as many.
    """
    _, bands, height, width = shape
    side = math.isqrt(WINDOW_VALUES // max(bands, 64))
    side = max(32, min(side - 2 * margin, int(side * math.sqrt(room)) // scale) // 32 * 32)
    return [
        Window(core.grown(margin, height, width), core.scaled(scale), core.scaled(scale))
        for core in regions(height, width, side, side)
    ]


class Pass(ABC):
    """One look at every window of an image, from which a method learns something.

    Windows are measured in any order and on any machine. Their parts are merged, earlier with later, and the total
    turns what was known before the pass into what is known after it.
    """

    label = "surveying"  # for the progress bar

    def windows(self, shape: Shape) -> Sequence[Window]:
        return square_windows(shape)

    def is_needed(self, known: Any) -> bool:
        return True

    @abstractmethod
    def measure(self, known: Any, window: Window, *values: Tensor) -> Any:
        """The part for one window, from its `(N, bands, h, w)` values in each source, and in any guide."""

    @abstractmethod
    def merge(self, earlier: Any, later: Any) -> Any:
        """Two parts as one. Neither may be changed, since Dask may use them again."""

    def conclude(self, known: Any, total: Any) -> Any:
        return total


class Fitter:
    """Something that learns from an image, in passes over its windows."""

    def fit(self, shape: Shape) -> Sequence[Pass]:
        """The passes to make, in order. The first starts from `None`, and the fit is what the last concludes."""
        return ()

    def settings(self) -> AbstractContextManager[object]:
        """What holds during every step. torch's settings belong to a thread, so Dask's workers have none of ours."""
        return torch.no_grad()


class Method(Fitter, ABC):
    """Something that is fitted to an image once, and then applied to each of its windows.

    It sees floats in the cube's own units and on its device, with NaN for no-data. Bad bands arrive as no-data too,
    and the runner puts them back.

    >>> from hsirestore.cubes.kinds import as_source
    >>> from hsirestore.runner import run
    >>> class Negate(Method):
    ...     def apply(self, fitted, window, x):
    ...         return -x
    >>> run(Negate(), as_source(torch.ones(1, 1, 2))).tolist()
    [[[-1.0, -1.0]]]
    """

    label = "restoring"  # for the progress bar
    scale = 1  # the result's pixels for each of the cube's, along a side
    margin = 0  # how many of the cube's pixels around a window have a say in it
    keeps_bad_bands = True  # otherwise the result is no cube of values, and they are not put back
    reports = False  # whether its fit has `findings()` for the history
    takes_batches = False  # otherwise N is 1, and each image is fitted by itself

    @abstractmethod
    def apply(self, fitted: Any, window: Window, x: Tensor, *guide: Any, **_: Any) -> Tensor:
        """The result for `window.covers`, from the `(N, bands, h, w)` values of `window.reads`, which it only reads.

        Those of `window.guide` follow, if that is set.
        """

    def windows(self, shape: Shape) -> Sequence[Window]:
        return square_windows(shape, self.margin, self.scale)

    def result_shape(self, shape: Shape) -> Shape:
        images, bands, height, width = shape
        return images, bands, height * self.scale, width * self.scale

    @property
    def zoom(self) -> Zoom:
        return self.scale, self.scale
