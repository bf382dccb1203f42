"""Running any module on a large cube, tile by tile."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn

from hsirestore._checks import check_integer
from hsirestore._cubes import ALL, Cube, as_batch
from hsirestore._regions import Region, with_progress
from hsirestore.restore._image import evaluating


def tiled(
    model: Callable[[Tensor], Tensor],
    cube: Cube,
    *,
    tile: int,
    overlap: int,
    band_axis: int | None = None,
    progress: bool = True,
) -> Cube:
    """Run `model` on `tile` × `tile` squares that share `overlap` pixels, and blend the results.

    `model` maps `(N, bands, h, w)` to any band count, enlarged by any whole factor. It runs in evaluation mode and
    without gradients. Each tile goes to the model's device and dtype, and the result is on the cube's device.
    For a network with windows or strides, make `tile − overlap` a multiple of them. Tiles at the far edges may be
    smaller than `tile`, but are always wider than `overlap`.

    >>> cube = torch.rand(3, 37, 53)
    >>> torch.allclose(tiled(nn.Identity(), cube, tile=16, overlap=4), cube)
    True
    """
    batch = as_batch(cube, band_axis=band_axis)
    tile = check_integer("tile", tile)
    overlap = check_integer("overlap", overlap, 0, tile - 1)
    if not callable(model):
        raise TypeError(f"model must be a module or a function, got {type(model).__name__}")
    images, _, height, width = batch.shape
    weight = (
        next((p for p in model.parameters() if p.is_floating_point()), None) if isinstance(model, nn.Module) else None
    )
    spans = [
        [slice(start, min(start + tile, size)) for start in range(0, max(size - overlap, 1), tile - overlap)]
        for size in (height, width)
    ]

    total: Tensor = torch.empty(0)
    weights: Tensor = torch.empty(0)
    with torch.no_grad(), evaluating(model):
        for region in with_progress([Region(*sides) for sides in product(*spans)], "restoring", progress):
            x = batch.read(ALL, *region)
            # A copy, since the model may work in place.
            result = model(x.to(x if weight is None else weight, copy=True)).to(x)
            if not total.numel():
                scale = max(1, result.shape[-1] // x.shape[-1])
                total = x.new_zeros(images, result.shape[1], height * scale, width * scale)
                weights = x.new_zeros(total.shape[2:])
            expected = (*total.shape[:2], x.shape[2] * scale, x.shape[3] * scale)
            if result.shape != expected:
                raise ValueError(
                    f"model must enlarge by one whole factor: for {tuple(x.shape)}, "
                    f"expected {expected} and got {tuple(result.shape)}"
                )
            down, across = (_ramp(size, overlap * scale).to(x) for size in result.shape[2:])
            rows, columns = region.scaled(scale)
            total[:, :, rows, columns].addcmul_(result, down[:, None] * across)
            weights[rows, columns] += down[:, None] * across
    blended: Cube = batch.like_input(total.div_(weights))
    return blended


def _ramp(size: int, overlap: int) -> Tensor:
    """Weights that fall off towards a tile's edges, where a network has seen the least context."""
    inward = torch.arange(size) + 0.5
    return (inward.minimum(inward.flip(0)) / max(overlap, 0.5)).clamp(max=1).square()
