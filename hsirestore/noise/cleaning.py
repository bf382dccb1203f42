"""All that is known of one image's noise, and taking out of a window whatever is not random noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.devices import on_device
from hsirestore.noise.covariance import BandNoise
from hsirestore.noise.impulses import Impulses
from hsirestore.noise.lines import Places
from hsirestore.noise.reading import Reading
from hsirestore.noise.repeats import Marks
from hsirestore.noise.spatial import Spatial
from hsirestore.noise.stripes import Stripes


class Cleaned(NamedTuple):
    values: Tensor  # (bands, n, h, w), in standard units: the scene and its random noise, with no NaN
    marks: Marks
    flat: Tensor  # (n, h, w): pixels with one value in every band
    impulses: tuple[Tensor, Tensor]  # the band and the flat pixel index of each


class Defects(NamedTuple):
    reading: Reading
    stripes: tuple[Stripes, ...]
    impulses: Impulses

    def clean(self, x: Tensor, places: Places, device: torch.device) -> Cleaned:
        """From `(all bands, n, h, w)` in the cube's units."""
        values, marks, flat = self.reading.read(x, device)
        for family in self.stripes:
            family.take_from(values, places)
        impulses, _ = on_device(self.impulses, device).repair(values, marks.unknown, marks.usable)
        return Cleaned(values, marks, flat, impulses)

    def with_stripes(self, values: Tensor, places: Places) -> Tensor:
        for family in reversed(self.stripes):
            values = family.added_to(values, places)
        return values


class Noise(NamedTuple):
    """It is the same for every window of the image, which is why windows leave no seams."""

    defects: Defects
    bands: BandNoise
    spatial: Spatial
