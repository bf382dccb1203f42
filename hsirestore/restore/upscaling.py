"""Super-resolution of any cube with the shipped weights."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from hsirestore import _resample
from hsirestore._checks import check_choice
from hsirestore._cubes import Array, Cube
from hsirestore._regions import Region
from hsirestore.models import SSAformer, pretrained
from hsirestore.restore._image import Image, evaluating, fill_gaps, restore, working_device
from hsirestore.restore._survey import Survey, squares, survey

_MARGIN = 16
_GROUPS = 16
_RIDGE = 0.02  # spreads each band over several groups, which averages their errors


def upscale(
    cube: Cube,
    scale: int,
    *,
    mask: Tensor | Array | None = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    model: SSAformer | None = None,
    out: Any = None,
) -> Cube:
    """Enlarge the height and width by 2, 4 or 8, for any band count, size and units.

    SSAformer enlarges the means of 16 groups of adjacent bands, and each band takes its detail from them by
    regression. Then every band is corrected so that `bicubic_downsample(result, scale)` gives the cube back.

    Args:
        cube: `(bands, H, W)` or `(N, bands, H, W)`; an array needs `band_axis`.
        scale: 2, 4 or 8.
        mask: True where valid, per pixel or per value. No-data, NaN included, comes back as NaN.
        band_axis: Where an array has its bands.
        device: Where to work; by default, where the cube is. The result is on the cube's device.
        progress: Show a bar if the work takes long.
        model: A one-band float32 network on `device`, to use in place of the shipped one.
        out: A float array to fill tile by tile and return, such as a memory map.

    Examples:
        >>> upscale(torch.rand(50, 9, 12), 4).shape
        torch.Size([50, 36, 48])
    """
    scale, device = check_choice("scale", scale, (2, 4, 8)), working_device(cube, device)
    network = _shipped(scale, device) if model is None else model
    if not isinstance(network, SSAformer):
        raise TypeError(f"model must be an SSAformer, got {type(network).__name__}; run others with tiled()")
    if (network.bands, network.scale) != (1, scale):
        raise ValueError(f"model must have bands=1 and scale={scale}, got {network.bands} and {network.scale}")
    with evaluating(network):
        result: Cube = restore(
            partial(_upscale_image, network),
            cube,
            scale=scale,
            mask=mask,
            band_axis=band_axis,
            device=device,
            progress=progress,
            out=out,
        )
    return result


@cache
def _shipped(scale: int, device: torch.device) -> torch.nn.Module:
    return pretrained(f"ssaformer-x{scale}", device=device)


def _upscale_image(network: SSAformer, image: Image) -> Iterator[tuple[Region, Tensor]]:
    scale, found = network.scale, survey(image.read, image.tiles("surveying"))
    if found.live.any():
        to_groups, to_bands = (matrix.to(image.device) for matrix in _group_bands(found))
    for tile, wide in image.tiles("upscaling", _MARGIN, scale):
        x, inner = image.read(wide), tile.within(wide)
        core = x[:, inner.rows, inner.columns]
        result = found.low.to(x)[:, None, None].repeat(1, core.shape[1] * scale, core.shape[2] * scale)
        if found.live.any():
            small = fill_gaps(found.standardise(x).to(image.device))
            sharp = _enlarge_groups(network, torch.einsum("kb,bhw->khw", to_groups, small))
            large = _back_project(small, sharp, to_bands, inner.scaled(scale))
            result[found.live.to(x.device)] = found.to_units(large, x.device)
        gap = core.isnan().repeat_interleave(scale, 1).repeat_interleave(scale, 2)
        yield tile.scaled(scale), result.masked_fill_(gap, torch.nan)


def _group_bands(found: Survey) -> tuple[Tensor, Tensor]:
    """Matrices from the bands to their group means, and back by ridge regression of their fine detail."""
    patches, valid = squares(found.sample), (~found.sample.isnan()).flatten(1).sum(1, keepdim=True)
    detail = torch.cat([patches.diff(dim=axis).flatten(1) for axis in (2, 3)], 1)
    # Each band counts alike, by the size of its detail. The floor keeps a band from swamping its group with
    # something that the sample missed, and a band with gaps, whose filling is no detail, counts for less.
    size = detail.square().nanmean(1, keepdim=True).nan_to_num().sqrt().maximum(found.extent / 100)
    weight, detail = ((valid / valid.max()).square() / size).double(), detail.nan_to_num().double()
    band, group = torch.arange(len(detail)), torch.arange(_GROUPS)[:, None]
    # With fewer bands than groups, a band comes round again, and is seen from another side.
    member = (band * _GROUPS // len(band) == group) | (band == group * len(band) // _GROUPS) & (len(band) < _GROUPS)
    to_groups = member / member.sum(1, keepdim=True) * weight.T

    grouped = to_groups @ detail
    covariance = grouped @ grouped.T
    ridge = torch.diag(_RIDGE * covariance.diagonal() + 1e-3)
    return to_groups.float(), torch.linalg.solve(covariance + ridge, grouped @ detail.T).T.float()


def _enlarge_groups(network: SSAformer, groups: Tensor) -> Tensor:
    """Each group is turned, mirrored and negated in its own way, so the network's errors differ and average out."""
    results = []
    for number, group in enumerate(groups):
        turns, mirrored = number % 4, (number + number // 4) % 2
        view = (-group.flip(1) if mirrored else group).rot90(turns)
        result = network(view[None, None])[0, 0].rot90(-turns)
        results.append(-result.flip(1) if mirrored else result)
    return torch.stack(results)


def _back_project(small: Tensor, sharp: Tensor, to_bands: Tensor, keep: Region) -> Tensor:
    """The `keep` region of the groups `sharp` as bands, plus the enlargement that makes them reduce to `small`.

    This is where iterated back-projection ends up, found in one step for each axis.
    """
    scale = sharp.shape[1] // small.shape[1]
    (reduce_rows, lift_rows), (reduce_columns, lift_columns) = (
        (matrix.to(small) for matrix in _operators(size, scale)) for size in small.shape[1:]
    )
    missing = small - torch.einsum("bk,khw->bhw", to_bands, reduce_rows @ sharp @ reduce_columns.T)
    large = lift_rows[keep.rows] @ missing @ lift_columns[keep.columns].T
    return large.add_(torch.einsum("bk,khw->bhw", to_bands, sharp[:, keep.rows, keep.columns]))


def _operators(size: int, scale: int) -> tuple[Tensor, Tensor]:
    """Bicubic reduction along one axis as a matrix, and the bicubic enlargement that it undoes exactly."""

    def matrix(old: int, new: int) -> Tensor:
        return _resample.resample(torch.eye(old, dtype=torch.float64)[None, None], (new, old), (new / old, 1))[0, 0]

    reduce, enlarge = matrix(size * scale, size), matrix(size, size * scale)
    lift = enlarge @ (reduce @ enlarge).inverse()
    return reduce, lift.masked_fill(lift.abs() < 1e-12, 0)  # denormal numbers are slow
