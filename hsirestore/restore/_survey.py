"""A first pass over an image: which bands vary, their units, and a sample of patches for the statistics."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from hsirestore._regions import Region

PATCH = 8
_SAMPLE_VALUES, _SAMPLE_PATCHES = 2**23, 1024
_SENTINEL = 1e15  # fill values such as 1e20 and −3.4e38 lie beyond it, and would drown the rest of a band in float32


@dataclass(frozen=True)
class Survey:
    """Standard units are `(value − centre) / spread` on the live bands, in float32. All fields are on the CPU."""

    live: Tensor  # (all bands,): true unless the band is constant or wholly no-data
    low: Tensor  # (all bands,): each band's least value
    centre: Tensor  # (bands, 1, 1)
    spread: Tensor  # (bands, 1, 1)
    extent: Tensor  # (bands, 1): from the least value to the greatest, in standard units
    sample: Tensor  # (bands, patches, PATCH²), in standard units, with NaN for no-data
    rows: Tensor  # (patches, PATCH²): where each sampled pixel lies; past the image's edge, it is NaN
    columns: Tensor
    complete: bool  # whether the sample is the whole image

    def standardise(self, x: Tensor) -> Tensor:
        live = x if self.live.all() else x[self.live.to(x.device)]
        return _standardise(live, self.centre.to(x.device), self.spread.to(x.device))

    def to_units(self, standard: Tensor, device: torch.device) -> Tensor:
        return torch.addcmul(self.centre.to(device), standard.to(device), self.spread.to(device))


def squares(sample: Tensor) -> Tensor:
    """`(…, PATCH²)` as `(…, PATCH, PATCH)`."""
    return torch.unflatten(sample, -1, (PATCH, PATCH))


def survey(read: Callable[[Region], Tensor], tiles: Iterable[tuple[Region, Region]]) -> Survey:
    """Read every tile once. The sample is the whole image where that is small, and otherwise a fixed random draw."""
    generator, complete = torch.Generator().manual_seed(0), True
    kept: list[Tensor] = []
    extremes: list[Tensor] = []
    for tile, _ in tiles:
        x = read(tile).cpu()
        low, high = x.nan_to_num(torch.inf).amin((1, 2)), x.nan_to_num(-torch.inf).amax((1, 2))
        extremes = [low.minimum(extremes[0]), high.maximum(extremes[1])] if extremes else [low, high]

        padded = F.pad(x, (0, -x.shape[2] % PATCH, 0, -x.shape[1] % PATCH), value=torch.nan)
        patches = rearrange(padded, "b (i h) (j w) -> b (i j) (h w)", h=PATCH, w=PATCH)
        corners = torch.cartesian_prod(*(torch.arange(side.start, side.stop, PATCH) for side in tile)).T
        luck = torch.rand(1, patches.shape[1], generator=generator, dtype=torch.float32)
        empty = patches.nan_to_num(-torch.inf).amax((0, 2)).isneginf()
        found = [patches, corners, luck.masked_fill(empty, -1)]
        kept = [torch.cat(pair, 1) for pair in zip(kept, found, strict=True)] if kept else found
        room = min(_SAMPLE_PATCHES, max(128, _SAMPLE_VALUES // (len(x) * PATCH**2)))
        complete &= kept[2].shape[1] <= room
        lucky = kept[2][0].topk(min(room, kept[2].shape[1])).indices  # in random order, so any run of them is a sample
        kept = [part.index_select(1, lucky) for part in kept]

    (low, high), (patches, corners, _) = extremes, kept
    live = high > low
    patches, least, most = patches[live], low[live, None, None], high[live, None, None]
    centre, spread = _centre_and_spread(patches.flatten(1), least, most)
    within = torch.arange(PATCH**2)
    rows, columns = corners[0, :, None] + within // PATCH, corners[1, :, None] + within % PATCH
    extent = (_standardise(most, centre, spread) - _standardise(least, centre, spread))[:, 0]
    return Survey(live, low, centre, spread, extent, _standardise(patches, centre, spread), rows, columns, complete)


def _centre_and_spread(values: Tensor, least: Tensor, most: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's median and its median distance from that, which outliers cannot move."""
    some = values[:, :: values.shape[1] // 1024 | 1]
    centre = some.nanmedian(1).values[:, None, None]
    centre = centre.where(~centre.isnan(), least)
    distance = (some - centre[:, 0]).abs()
    spread = distance.where(distance > 0, torch.nan).nanmedian(1).values[:, None, None]
    spread = spread.nan_to_num(0)

    size = torch.cat([least, most]).abs().flatten()
    if len(size) and size.max() > max(_SENTINEL, 1e8 * float((centre.abs() + spread).max())):
        raise ValueError(
            f"cube holds {torch.cat([least, most]).flatten()[size.argmax()]:g} among far smaller values; "
            "if that is no-data, mark it as NaN or through mask="
        )
    # A band may be nearly constant apart from a few pixels, which must still be of moderate size in standard units.
    return centre, spread.maximum(most * 1e-4 - least * 1e-4).clamp(min=torch.finfo(spread.dtype).tiny)


def _standardise(x: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    return (x - centre).div_(spread).float()
