"""Fill that is not marked as no-data, by the rules of `repeats`, for methods that leave all of it as it is."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import per_band
from hsirestore.noise.repeats import MOST_VALUES, find_repeats, flat_pixels, without_flat_pixels
from hsirestore.noise.survey import extremes


class Fill(NamedTuple):
    """In the cube's units."""

    is_flat: bool  # whether a pixel with one value in every band is fill
    values: Tensor  # (values, bands): any others, padded with NaN

    def taken_from(self, x: Tensor) -> Tensor:
        """`(bands, …)` with NaN for the fill. Without any, it is `x` itself."""
        x = without_flat_pixels(x) if self.is_flat else x
        for values in self.values.to(x.device):
            x = x.masked_fill(x == per_band(values, x), torch.nan)
        return x


def find_fill(patches: Tensor) -> Fill:
    """From a `(bands, patches, h, w)` sample. Flat pixels of many values are a grey scene, and no fill."""
    flat = flat_pixels(patches)
    is_flat = len(patches[:, flat].nan_to_num(-torch.inf).amax(0).unique()) <= MOST_VALUES
    patches = without_flat_pixels(patches) if is_flat else patches
    repeats = find_repeats(patches, *extremes(patches), torch.zeros(len(patches)))
    values = torch.cat([repeats.staying, repeats.stuck])
    return Fill(is_flat and 2 * int(repeats.photon.count_nonzero()) <= len(patches), values[~values.isnan().all(1)])
