"""One image of a caller's cube, read region by region, and the loop that restores them all."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._cubes import Array, Batch, CubeLike, as_batch, as_mask
from hsirestore._regions import Region, regions, with_progress

MAX_BANDS = 4096  # the work on the covariance grows with the cube of the band count
TILE_VALUES = 10 * 2**20


@dataclass(frozen=True)
class Image:
    batch: Batch
    mask: Tensor | None
    number: int
    device: torch.device  # where the work is done
    progress: bool

    def read(self, region: Region) -> Tensor:
        """`(bands, h, w)` in the cube's units and on its device, with NaN for no-data."""
        x = self.batch.read(slice(self.number, self.number + 1), *region)[0]
        if self.mask is not None:
            x = x.where(self.mask[self.number, :, region.rows, region.columns], torch.nan)
        if not x.nansum().isfinite() and x.isinf().any():  # the sum is a quick first look
            raise ValueError("cube must be finite, but holds infinity; mark such values as NaN or through mask=")
        return x.contiguous()

    def tiles(self, label: str, margin: int = 0, scale: int = 1) -> Iterable[tuple[Region, Region]]:
        """Each tile, and the tile with its margin, sized so that memory does not depend on the image."""
        _, bands, height, width = self.batch.shape
        side = math.isqrt(TILE_VALUES // max(bands, 64))
        side = max(32, min(side - 2 * margin, side // scale) // 32 * 32)
        tiles = [(tile, tile.grown(margin, height, width)) for tile in regions(height, width, side, side)]
        return with_progress(tiles, label, self.progress)


def restore(
    method: Callable[[Image], Iterator[tuple[Region, Tensor]]],
    cube: CubeLike,
    *,
    scale: int,
    mask: Tensor | Array | None,
    band_axis: int | None,
    device: torch.device,
    progress: bool,
    out: Any,
) -> Any:
    """Run `method` on each image, and put the regions that it yields into `out`."""
    batch = as_batch(cube, band_axis=band_axis)
    valid = as_mask(mask, batch)
    if batch.shape[1] > MAX_BANDS:
        raise ValueError(f"cube must have at most {MAX_BANDS} bands, got {batch.shape[1]}; is band_axis right?")
    shape = tuple(size * scale if axis in batch.axes[-2:] else size for axis, size in enumerate(cube.shape))
    if out is None:
        like = batch.like_input(torch.empty(0, 0, 0, 0) if batch.batched else torch.empty(1, 0, 0, 0))
        out = like.new_empty(shape) if isinstance(like, Tensor) else np.empty(shape, like.dtype)
    else:
        _check_out(out, cube, shape)

    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        for number in range(batch.shape[0]):
            for region, result in method(Image(batch, valid, number, device, progress)):
                out[batch.index(slice(number, number + 1), *region)] = batch.like_input(result[None])
    return out


def _check_out(out: Any, cube: CubeLike, shape: tuple[int, ...]) -> None:
    written = as_batch(out, "out", -1)
    if tuple(out.shape) != shape:
        raise ValueError(f"out must have shape {shape}, got {tuple(out.shape)}")
    if not written.is_float or isinstance(out, Tensor) != isinstance(cube, Tensor):
        raise TypeError(
            f"out must hold floats, and be a tensor only if cube is; got {type(out).__name__} of {out.dtype}"
        )
    if isinstance(cube, Tensor):
        shared = out.untyped_storage().data_ptr() == cube.untyped_storage().data_ptr()
    else:
        shared = isinstance(out, np.ndarray) and isinstance(cube, np.ndarray) and np.may_share_memory(out, cube)
    if shared or out is cube:
        raise ValueError("out must not share memory with cube, whose tiles are read more than once")


def working_device(cube: object, device: torch.device | str | None) -> torch.device:
    """`device` if it is given and can be used, and otherwise the cube's own."""
    if device is None:
        return cube.device if isinstance(cube, Tensor) else torch.device("cpu")
    try:
        probe = torch.zeros(1, device=device)
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:  # torch asserts that it was built for CUDA
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0].partition('. ')[0]}"
        ) from error
    return probe.device


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Put a module in evaluation mode, and afterwards put each of its parts back as it was."""
    modes = {part: part.training for part in model.modules()} if isinstance(model, nn.Module) else {}
    try:
        if isinstance(model, nn.Module):
            model.eval()
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def fill_gaps(x: Tensor, reach: int = 6) -> Tensor:
    """Grow each `(…, H, W)` image `reach` pixels into its NaNs, so that they make no edge; the rest become 0."""
    for _ in range(reach):
        gap = x.isnan()
        if not gap.any():
            return x
        total, count = (F.avg_pool2d(F.pad(part, (1, 1, 1, 1)), 3, 1) for part in (x.nan_to_num(), (~gap).to(x.dtype)))
        x = torch.where(gap, total / count, x)
    return x.nan_to_num()
