"""All that is known of one image's noise, and taking out of a window whatever is not random noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.devices import on_device
from hsirestore.noise.covariance import BandNoise
from hsirestore.noise.gains import Gains
from hsirestore.noise.impulses import Impulses
from hsirestore.noise.lines import Lines
from hsirestore.noise.repeats import Marks, Repeats, flat_pixels, wide_areas
from hsirestore.noise.spatial import Spatial
from hsirestore.noise.survey import Units


class Stripes(NamedTuple):
    lines: Lines
    offsets: Tensor  # (bands, lines), in standard units
    gains: Gains | None = None

    def taken_from(self, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """`(bands, n, h, w)` without them, for pixels on `(n, h, 1)` rows and `(n, 1, w)` columns."""
        index = self.lines.through(rows, columns).to(x.device)
        x = x - self.offsets.to(x.device)[:, index]
        if self.gains is None:
            return x
        error, pivot = (part.to(x.device)[:, index] for part in self.gains)
        return x.sub_(pivot).div_(1 + error).add_(pivot)


class Reading(NamedTuple):
    """How a cube's values are to be read, before anything is known of its noise."""

    units: Units
    repeats: Repeats
    twins: Tensor  # (all bands,): the band that each one duplicates, or itself
    counts_photons: bool  # so that a pixel may have none in any band

    def read(self, x: Tensor, device: torch.device) -> tuple[Tensor, Marks, Tensor]:
        """`(all bands, n, h, w)` in standard units on `device`, its marks, and its `(n, h, w)` flat pixels."""
        standard = self.units.standardise(x).to(device)
        flat = flat_pixels(x).to(device)
        if flat.any():
            flat = wide_areas(flat) if self.counts_photons else flat
            standard.masked_fill_(flat, torch.nan)
        return standard, on_device(self.repeats, device).marks(standard), flat


class Cleaned(NamedTuple):
    """`(bands, n, h, w)` images, in standard units."""

    values: Tensor  # the scene and its random noise, with no NaN
    measured: Tensor  # as they came
    destriped: Tensor  # between the two
    marks: Marks
    flat: Tensor  # (n, h, w): pixels with one value in every band
    impulses: tuple[Tensor, Tensor]  # the band and the flat pixel index of each


class Defects(NamedTuple):
    reading: Reading
    stripes: tuple[Stripes, ...]
    impulses: Impulses

    def clean(self, x: Tensor, rows: Tensor, columns: Tensor, device: torch.device, roughly: bool = False) -> Cleaned:
        """From `(all bands, n, h, w)` in the cube's units, on `(n, h, 1)` rows and `(n, 1, w)` columns.

        To do it `roughly` is to leave rare impulses in.
        """
        measured, marks, flat = self.reading.read(x, device)
        destriped = without_stripes(measured, self.stripes, rows, columns)
        if roughly and self.impulses.are_rare and marks.unknown is None and marks.usable.all():
            return Cleaned(destriped, measured, destriped, marks, flat, (rows[:0, 0, 0], rows[:0, 0, 0]))
        repair = on_device(self.impulses, device).repair(destriped, marks.unknown, marks.usable)
        return Cleaned(repair.values, measured, destriped, marks, flat, repair.impulses)


class Noise(NamedTuple):
    """It is the same for every window of the image, which is why windows leave no seams."""

    defects: Defects
    bands: BandNoise
    spatial: Spatial


def without_stripes(x: Tensor, stripes: tuple[Stripes, ...], rows: Tensor, columns: Tensor) -> Tensor:
    for family in stripes:
        x = family.taken_from(x, rows, columns)
    return x
