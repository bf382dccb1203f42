"""No-data and blank pixels: their shapes, and filling them from the pixels around."""

import math

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import conjugate_gradients, count_along_bands, over_rectangles, spectra_at

_TENSION = 0.1  # more suits rough scenes, and less smooth ones


def fill_gaps(x: Tensor, reach: int = 6) -> Tensor:
    """Grow each `(…, H, W)` image `reach` pixels into its NaNs, so that they make no edge; the rest become 0."""
    for _ in range(reach):
        gap = x.isnan()
        if not gap.any():
            return x
        total, count = (F.avg_pool2d(F.pad(part, (1, 1, 1, 1)), 3, 1) for part in (x.nan_to_num(), (~gap).to(x.dtype)))
        x = torch.where(gap, total / count, x)
    return x.nan_to_num()


def fill_every_gap(x: Tensor) -> Tensor:
    """`(N, bands, H, W)` without NaN, and still like a cube, for a network that knows nothing of no-data.

    A gap is filled from its edges, and further in with its band's mean. An empty band repeats the nearest other one.
    """
    gap = x.isnan()
    if not gap.any():
        return x
    band = torch.arange(x.shape[1], device=x.device)
    distance = (band[:, None] - band).abs() + len(band) * gap.flatten(2).all(2)[:, None]
    x = torch.stack([image[nearest] for image, nearest in zip(x, distance.argmin(2), strict=True)])
    mean = x.nanmean((2, 3), keepdim=True).nan_to_num()
    return torch.where(x.isnan(), fill_gaps(x - mean) + mean, x)


def flat_pixels(x: Tensor) -> Tensor:
    """The pixels of `(bands, …)` that hold one value in all bands with data. In under four, that may well be chance."""

    def ends(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.nan_to_num(torch.inf).amin(0), x.nan_to_num(-torch.inf).amax(0)

    might_be = torch.ge(*ends(x[:: math.ceil(len(x) / 8)]))  # a few bands rule out most pixels
    spectra = spectra_at(x, might_be)
    return might_be.index_put((might_be,), torch.eq(*ends(spectra)) & (count_along_bands(~spectra.isnan()) >= 4))


def without_flat_pixels(x: Tensor) -> Tensor:
    """`(bands, …)` with NaN for them. Without any, it is `x` itself."""
    return x.masked_fill(flat, torch.nan) if (flat := flat_pixels(x)).any() else x


def opened(mask: Tensor, tall: int, wide: int) -> Tensor:
    """The set pixels of `(…, h, w)` that lie in a full rectangle of this size."""
    corners = F.pad(over_rectangles(torch.logical_and, mask, tall, wide), (wide - 1, wide - 1, tall - 1, tall - 1))
    return over_rectangles(torch.logical_or, corners, tall, wide)


def in_squares(mask: Tensor, side: int) -> Tensor:
    """The same for squares, with all beyond the image counted as set."""
    return opened(F.pad(mask, [side] * 4, value=True), side, side)[..., side:-side, side:-side]


def dilated(mask: Tensor, reach: int) -> Tensor:
    """The pixels of `(…, h, w)` that lie within `reach` of a set one, along both axes."""
    return F.max_pool2d(mask[None].float(), 2 * reach + 1, 1, reach)[0] > 0


def interpolated(x: Tensor, lost: Tensor, known: Tensor) -> Tensor:
    """`(count, h, w)` with its `lost` pixels filled from the `known` ones, by a thin plate under tension.

    It minimises `‖Δx‖² + tension · ‖∇x‖²` over those pixels, with free edges. A plate alone overshoots on texture.
    """
    if not lost.any():
        return x
    lost, known = lost.cpu(), known.cpu()
    near = dilated(lost, 2) & (lost | known)
    number = near.flatten().cumsum(0).view_as(near) - 1
    down, across = near[:-1] & near[1:], near[:, :-1] & near[:, 1:]
    first, second = (torch.cat([number[end][down], number[:, end][across]]).numpy() for end in np.s_[:-1, 1:])
    links = scipy.sparse.csr_matrix((np.ones(len(first), "f4"), (first, second)), (int(near.sum()),) * 2)
    laplacian = scipy.sparse.csr_array(scipy.sparse.csgraph.laplacian(links + links.T))  # 1.10 takes no array
    free = lost[near].numpy()
    rows = laplacian[free] @ laplacian + _TENSION * laplacian[free]
    among, values = rows[:, free], x[:, near.to(x.device)].T.cpu().masked_fill(lost[near][:, None], 0)
    wanted = -torch.from_numpy(rows @ values.contiguous().numpy())
    size = wanted.norm(dim=0).clamp(min=1e-20)
    found = conjugate_gradients(lambda v: torch.from_numpy(among @ v.numpy()), wanted / size, 600, 1e-4)
    result = x.clone()
    result[:, lost.to(x.device)] = (found * size).T.to(x.device)
    return result
