"""Fill that is not marked as no-data, for methods that look at a pixel's neighbours.

It is found by the rules of `repeats`. Hiding it from its neighbours would cost a real flat area its edge, so it must
also stand apart from the scene.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import per_band, steps
from hsirestore.noise.repeats import find_repeats, flat_pixels, without_flat_pixels
from hsirestore.noise.survey import extremes

_CLIFF = 2  # times the scene's usual step, from which the step onto a value is no part of it
_MOST_FILLS = 2  # in a band; more areas of one value make it a chart
_TEXTURED = 0.25  # the share of neighbours that differ, under which it is one too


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


def find_fill(patches: Tensor, low: Tensor) -> Fill:
    """From a `(bands, patches, h, w)` sample, and each band's least value in the whole image."""
    flat = flat_pixels(patches)
    is_flat = not flat.any() or bool(_steepness(patches, flat.expand_as(patches)).nanmean() > _CLIFF)
    patches = patches.masked_fill(flat, torch.nan) if is_flat and flat.any() else patches
    repeats = find_repeats(patches, *extremes(patches), torch.zeros(len(patches)))
    is_chart = (~repeats.staying.isnan()).sum(0) > _MOST_FILLS
    table = torch.cat([repeats.staying, repeats.stuck]).masked_fill(is_chart, torch.nan)
    for values in table:
        bands = (~values.isnan()).nonzero()[:, 0]
        if len(bands):
            steepness = _steepness(patches[bands], patches[bands] == per_band(values[bands], patches))
            values[bands] = values[bands].where(steepness > _CLIFF, torch.nan)
    # Too little fill to recur in the sample still shows as a least value far below all the others.
    least, most = extremes(patches.masked_fill(patches == per_band(low, patches), torch.nan))
    table = torch.cat([table, low.where((least - low > most - least) & (most > least), torch.nan)[None]])
    return Fill(is_flat, table[~table.isnan().all(1)])


def blank_pixels(x: Tensor) -> Tensor:
    """Those of `(bands, h, w)` in squares of 3×3 that hold one value in every band. They may be scene."""
    flat = flat_pixels(x)
    if not flat.any():
        return flat
    value = x.nan_to_num(-torch.inf).amax(0, keepdim=True)
    most, negated_least = (F.max_pool2d(side.where(flat, torch.inf), 3, 1, 1) for side in (value, -value))
    return F.max_pool2d((most == -negated_least).float(), 3, 1, 1)[0] > 0


def _steepness(patches: Tensor, hit: Tensor) -> Tensor:
    """For each band, the mean step onto the hits over that between other neighbours; in a chart, over its range."""
    patches = patches.double()
    rest, value = patches.masked_fill(hit, torch.nan), patches.where(hit, torch.nan).nanmean((1, 2, 3), keepdim=True)
    onto = steps(patches).abs().where(steps(hit.float()) != 0, torch.nan).nanmean(1)
    onto = onto.where(~onto.isnan(), (rest - value).abs().nanmean((1, 2, 3)))  # if the edge lies between the patches

    others, (least, most) = steps(rest).abs(), extremes(rest)
    is_textured = (others > 0).sum(1) > _TEXTURED * (others >= 0).sum(1)
    usual = others.where(others > 0, torch.nan).nanmean(1).where(is_textured, most - least)
    return onto / usual.where(usual > 0, torch.nan)
