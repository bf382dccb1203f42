"""A first pass over an image: which bands vary, their units, and a sample of patches for the statistics."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from hsirestore._core.algebra import extremes, per_band
from hsirestore._core.gaps import without_flat_pixels
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window

PATCH = 8  # pixels along the side of a sampled square
_SAMPLE_VALUES = 2**23  # in the sample, as far as that gives from the least to the most patches
_LEAST_PATCHES, _MOST_PATCHES = 128, 1024


def check_no_sentinel(name: str, ends: Tensor, sample: Tensor) -> None:
    """Refuse an unmarked fill value such as −3.4e38 among the `ends` of the bands. It drowns the rest in float32."""
    if len(ends) and ends.abs().max() > 1e15:
        usual, worst = sample.abs().where(sample != 0, torch.nan).nanmedian().nan_to_num(), ends[ends.abs().argmax()]
        if worst.abs() > 1e8 * float(usual):
            raise ValueError(f"{name} holds {worst:g} among far smaller values; if that is no-data, mark it so")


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

    def to_cube(self, standard: Tensor, device: torch.device, bands: slice = slice(None)) -> Tensor:
        centre, spread = (per_band(part[bands].to(device), standard) for part in (self.centre, self.spread))
        return torch.addcmul(centre, standard.to(device), spread)


class Survey(NamedTuple):
    """All fields are in the cube's units, and on the CPU."""

    low: Tensor  # (all bands,): each band's least value, outside flat pixels
    high: Tensor
    at_high: Tensor  # how many pixels hold the greatest
    patches: Tensor  # (all bands, patches, PATCH, PATCH), with NaN for no-data and past the image's edge
    corners: Tensor  # (2, patches): each one's first row and column
    priority: Tensor  # (1, patches): a random number for each. Those with the highest are kept.

    def places(self) -> tuple[Tensor, Tensor]:
        """The rows of the sampled pixels, as `(patches, PATCH, 1)`, and their columns, as `(patches, 1, PATCH)`."""
        rows, columns = self.corners[:, :, None] + torch.arange(PATCH)
        return rows[:, :, None], columns[:, None]


class Surveying(Pass):
    """It concludes a `Survey`, or what `finish` makes of that. The sample is the whole image, or a fixed draw."""

    def __init__(self, shape: Shape, finish: Callable[[Survey], Any] | None = None) -> None:
        (_, bands, height, width), self.finish = shape, finish
        self.room = min(_MOST_PATCHES, max(_LEAST_PATCHES, _SAMPLE_VALUES // (bands * PATCH**2)))
        self.is_complete = math.ceil(height / PATCH) * math.ceil(width / PATCH) <= self.room

    def measure(self, known: Any, window: Window, *values: Tensor) -> Survey:
        x, (top, left) = values[0][0].cpu(), window.reads.corner
        is_plain = bool(x.sum().isfinite())
        if not is_plain and x.isinf().any():
            raise ValueError("cube must be finite, but holds infinity; mark such values as no-data")
        counted = without_flat_pixels(x)
        (low, high), empty = extremes(counted), torch.zeros(x.shape[1:])
        if not is_plain or counted is not x:
            empty = counted.nan_to_num(-torch.inf).amax(0).isneginf().float()
        at_high = torch.stack([torch.count_nonzero(band == most) for band, most in zip(counted, high, strict=True)])

        padding = (0, -x.shape[2] % PATCH, 0, -x.shape[1] % PATCH)
        padded = F.pad(x, padding, value=torch.nan) if any(padding) else x
        patches = rearrange(padded, "b (i h) (j w) -> b (i j) h w", h=PATCH, w=PATCH)
        corners = torch.cartesian_prod(*(torch.arange(side.start, side.stop, PATCH) for side in window.reads)).T
        is_empty = F.avg_pool2d(F.pad(empty, padding, value=1)[None], PATCH).flatten(1) == 1
        generator = torch.Generator().manual_seed(top * 65537 + left)
        priority = torch.rand(is_empty.shape, generator=generator, dtype=torch.float32).masked_fill(is_empty, -1)
        return Survey(low, high, at_high, *self._foremost(patches, corners, priority))

    def merge(self, earlier: Survey, later: Survey) -> Survey:
        high = earlier.high.maximum(later.high)
        at_high = earlier.at_high * (earlier.high == high) + later.at_high * (later.high == high)
        sample = (torch.cat(both, 1) for both in zip(earlier[3:], later[3:], strict=True))
        return Survey(earlier.low.minimum(later.low), high, at_high, *self._foremost(*sample))

    def conclude(self, known: Any, total: Survey) -> Any:
        return total if self.finish is None else self.finish(total)

    def _foremost(self, patches: Tensor, corners: Tensor, priority: Tensor) -> list[Tensor]:
        """In the order of their priority, so that any run of them is a sample too."""
        kept = priority[0].argsort(descending=True, stable=True)[: self.room]
        return [part.index_select(1, kept) for part in (patches, corners, priority)]


def fit_units(survey: Survey, live: Tensor) -> Units:
    """Each band's median and its median distance from that, which outliers cannot move. Fill must be NaN."""
    least, most, values = survey.low[live], survey.high[live], survey.patches[live].flatten(1)
    some = values[:, :: values.shape[1] // 1024 | 1]  # an odd step, which meets every column of a patch
    check_no_sentinel("cube", torch.cat([least, most]), some)
    centre = some.nanmedian(1).values
    centre = centre.where(~centre.isnan(), least)
    distance, rounding = (some - centre[:, None]).abs(), most * 1e-12 - least * 1e-12
    spread = distance.where(distance > rounding[:, None], torch.nan).nanmedian(1).values.nan_to_num(0)
    spread = spread.maximum(most * 1e-4 - least * 1e-4)  # or a few pixels in a nearly constant band would be huge
    # An area of zeros that was resampled holds values such as 1e-18. Seen from a little way off, they are equal.
    centre = centre.where(centre.abs() > rounding, spread)
    return Units(live, centre, spread.clamp(min=torch.finfo(spread.dtype).tiny))
