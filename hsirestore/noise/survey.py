"""A first pass over an image: which bands vary, their units, and a sample of patches for the statistics."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from hsirestore._core.algebra import per_band
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore.noise.repeats import without_flat_pixels

PATCH = 8  # pixels along the side of a sampled square
_SAMPLE_VALUES = 2**23  # in the sample, as far as that gives from the least to the most patches
_LEAST_PATCHES, _MOST_PATCHES = 128, 1024
_SENTINEL = 1e15  # fill values such as 1e20 and −3.4e38 lie beyond it, and would drown the rest of a band in float32
_FAR_BEYOND = 1e8  # times the usual size of a value, from which such a one is no measurement
_ROUNDING = 1e-12  # of a band's range
_LEAST_SPREAD = 1e-4  # of a band's range, so that a few pixels in a nearly constant band stay of moderate size
_ENOUGH_PIXELS = 1024  # for a band's median


def check_no_sentinel(name: str, ends: Tensor, sample: Tensor) -> None:
    """Refuse an unmarked fill value among the `ends` of the bands' ranges."""
    if len(ends) and ends.abs().max() > _SENTINEL:
        usual, worst = sample.abs().where(sample != 0, torch.nan).nanmedian().nan_to_num(), ends[ends.abs().argmax()]
        if worst.abs() > _FAR_BEYOND * float(usual):
            raise ValueError(f"{name} holds {worst:g} among far smaller values; if that is no-data, mark it so")


def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's least and greatest value, in `(bands, …)` with NaN for no-data. Without data, they are ±infinity."""
    low, high = x.flatten(1).amin(1), x.flatten(1).amax(1)
    if low.isnan().any():
        return x.nan_to_num(torch.inf).flatten(1).amin(1), x.nan_to_num(-torch.inf).flatten(1).amax(1)
    return low, high


class Units(NamedTuple):
    """Standard units are `(value − centre) / spread` on the live bands, in float32. They are what all steps use."""

    live: Tensor  # (all bands,): false for a band that passes through, such as a constant one
    centre: Tensor  # (bands,), in the cube's units and dtype
    spread: Tensor

    def standardise(self, x: Tensor) -> Tensor:
        """From `(all bands, …)`, on its own device."""
        live = x if self.live.all() else x[self.live.to(x.device)]
        centre, spread = (per_band(part.to(x.device), x) for part in (self.centre, self.spread))
        return (live - centre).div_(spread).float()

    def to_cube(self, standard: Tensor, device: torch.device) -> Tensor:
        centre, spread = (per_band(part.to(device), standard) for part in (self.centre, self.spread))
        return torch.addcmul(centre, standard.to(device), spread)


class Survey(NamedTuple):
    """All fields are in the cube's units, and on the CPU."""

    low: Tensor  # (all bands,): each band's least value, outside flat pixels
    high: Tensor
    at_high: Tensor  # how many pixels hold the greatest
    patches: Tensor  # (all bands, patches, PATCH, PATCH), with NaN for no-data and past the image's edge
    corners: Tensor  # (2, patches): each one's first row and column
    priority: Tensor  # (patches,): a random number for each. Those with the highest are kept.

    def foremost(self, count: int) -> "Survey":
        """In the order of their priority, so that any run of them is a sample too."""
        kept = self.priority.argsort(descending=True, stable=True)[:count]
        return self._replace(
            patches=self.patches.index_select(1, kept), corners=self.corners[:, kept], priority=self.priority[kept]
        )

    def places(self) -> tuple[Tensor, Tensor]:
        """The rows of the sampled pixels, as `(patches, PATCH, 1)`, and their columns, as `(patches, 1, PATCH)`."""
        rows, columns = self.corners[:, :, None] + torch.arange(PATCH)
        return rows[:, :, None], columns[:, None]


class Surveying(Pass):
    """The sample is the whole image where that is small, and otherwise a fixed random draw."""

    def __init__(self, shape: Shape) -> None:
        _, bands, height, width = shape
        self.room = min(_MOST_PATCHES, max(_LEAST_PATCHES, _SAMPLE_VALUES // (bands * PATCH**2)))
        self.is_complete = math.ceil(height / PATCH) * math.ceil(width / PATCH) <= self.room

    def measure(self, known: Any, window: Window, *values: Tensor) -> Survey:
        x = values[0][0].cpu()
        is_plain = bool(x.sum().isfinite())
        if not is_plain and x.isinf().any():
            raise ValueError("cube must be finite, but holds infinity; mark such values as no-data")
        counted = without_flat_pixels(x)
        (low, high), empty = extremes(counted), torch.zeros(x.shape[1:])
        if not is_plain or counted is not x:
            empty = counted.nan_to_num(-torch.inf).amax(0).isneginf().float()
        at_high = torch.stack([torch.count_nonzero(band == top) for band, top in zip(counted, high, strict=True)])

        padding = (0, -x.shape[2] % PATCH, 0, -x.shape[1] % PATCH)
        padded = F.pad(x, padding, value=torch.nan) if any(padding) else x
        patches = rearrange(padded, "b (i h) (j w) -> b (i j) h w", h=PATCH, w=PATCH)
        corners = torch.cartesian_prod(*(torch.arange(side.start, side.stop, PATCH) for side in window.reads)).T
        is_empty = F.avg_pool2d(F.pad(empty, padding, value=1)[None], PATCH).flatten() == 1
        top, left = window.reads.corner
        priority = torch.rand(
            len(is_empty), generator=torch.Generator().manual_seed(top * 65537 + left), dtype=torch.float32
        )
        return Survey(low, high, at_high, patches, corners, priority.masked_fill(is_empty, -1)).foremost(self.room)

    def merge(self, earlier: Survey, later: Survey) -> Survey:
        high = earlier.high.maximum(later.high)
        return Survey(
            earlier.low.minimum(later.low),
            high,
            earlier.at_high * (earlier.high == high) + later.at_high * (later.high == high),
            torch.cat([earlier.patches, later.patches], 1),
            torch.cat([earlier.corners, later.corners], 1),
            torch.cat([earlier.priority, later.priority]),
        ).foremost(self.room)


def fit_units(survey: Survey, live: Tensor) -> Units:
    """Each band's median and its median distance from that, which outliers cannot move. Fill must be NaN."""
    least, most = survey.low[live], survey.high[live]
    values = survey.patches[live].flatten(1)
    some = values[:, :: values.shape[1] // _ENOUGH_PIXELS | 1]  # an odd step, which meets every column of a patch
    centre = some.nanmedian(1).values
    centre = centre.where(~centre.isnan(), least)
    distance = (some - centre[:, None]).abs()
    rounding = most * _ROUNDING - least * _ROUNDING
    spread = distance.where(distance > rounding[:, None], torch.nan).nanmedian(1).values.nan_to_num(0)

    check_no_sentinel("cube", torch.cat([least, most]), some)
    spread = spread.maximum(most * _LEAST_SPREAD - least * _LEAST_SPREAD)
    # An area of zeros that was resampled holds values such as 1e-18. Seen from a little way off, they are equal.
    centre = centre.where(centre.abs() > rounding, spread)
    return Units(live, centre, spread.clamp(min=torch.finfo(spread.dtype).tiny))
