"""Small steps of linear algebra on spectra. Images here are `(bands, …)`."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.devices import has_exact_products, in_float64, is_readable, moved, widened
from hsirestore._core.tracing import one_fx_node


def mix(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply each spectrum by `matrix`. A diagonal one may be given as its diagonal, which is far quicker."""
    matrix = moved(matrix, x.device, x.dtype)
    if matrix.ndim == 1:
        return per_band(matrix, x) * x
    product = matrix @ x.flatten(1) if has_exact_products() else (widened(matrix) @ widened(x.flatten(1))).to(x.dtype)
    return product.view(len(matrix), *x.shape[1:])


def mixed_into(total: Tensor, matrix: Tensor, x: Tensor) -> Tensor:
    """`total += mix(matrix, x)`, for a contiguous total."""
    if not has_exact_products():
        return total.add_(mix(matrix, x))
    return total.flatten(1).addmm_(moved(matrix, x.device, x.dtype), x.flatten(1)).view_as(total)


def per_band(values: Tensor, like: Tensor) -> Tensor:
    """One value a band, shaped to broadcast over `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's least and greatest value, in `(bands, …)` with NaN for no-data. Without data, they are ±infinity."""
    low, high = x.flatten(1).amin(1), x.flatten(1).amax(1)
    if low.isnan().any():
        return x.nan_to_num(torch.inf).flatten(1).amin(1), x.nan_to_num(-torch.inf).flatten(1).amax(1)
    return low, high


def ramp(x: Tensor, start: float, end: float) -> Tensor:
    """0 at `start` and 1 at `end`, straight between them, and level beyond."""
    return ((x - start) / (end - start)).clamp(0, 1)


def spectra_at(x: Tensor, pixels: Tensor) -> Tensor:
    """`x[:, pixels]` for a mask of pixels, which a CPU does several times faster this way."""
    return x.flatten(1).gather(1, pixels.flatten().nonzero().T.expand(len(x), -1))


def put_spectra(x: Tensor, pixels: Tensor, spectra: Tensor) -> None:
    """`x[:, pixels] = spectra` in the same way, for a contiguous `x`."""
    x.view(len(x), -1).scatter_(1, pixels.flatten().nonzero().T.expand_as(spectra), spectra)


def around(centres: Tensor, shape: Sequence[int], reach: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The flat indices within `reach` of flat `centres`, as `(places, centres)`, and which lie inside the `shape`.

    The others are those of the nearest that do.
    """
    index, inside = torch.zeros_like(centres)[None], torch.ones_like(centres, dtype=torch.bool)[None]
    for place, size, most in zip(torch.unravel_index(centres, shape), shape, reach, strict=True):
        wanted = place + torch.arange(-most, most + 1, device=centres.device)[:, None]
        held = wanted.clamp(0, size - 1)
        index, inside = (index[:, None] * size + held).flatten(0, 1), (inside[:, None] & (held == wanted)).flatten(0, 1)
    return index, inside


def over_rectangles(combine: Callable[..., Tensor], x: Tensor, tall: int, wide: int, stride: int = 1) -> Tensor:
    """`combine` the values in each rectangle of the last two axes. A CPU does this several times faster than a pool."""
    for axis, size in ((-2, tall), (-1, wide)):
        x = reduce(combine, x.unfold(axis, size, stride).unbind(-1))
    return x


def whole_squares(mask: Tensor, side: int = 2, stride: int = 1) -> Tensor:
    """Which squares of the last two axes are set all over, laid out as by `avg_pool2d`."""
    return over_rectangles(torch.logical_and, mask, side, side, stride)


@one_fx_node
def local_mean(x: Tensor, side: int) -> Tensor:
    """The mean of the pixels in the odd square around each pixel."""
    # With padding of its own, a channels-last `avg_pool2d` has a wrong gradient on CUDA in some releases.
    is_plain = is_plain_float32(x)
    total, count = (
        over_rectangles(torch.add, part, side, side) if is_plain else F.avg_pool2d(part, side, 1)
        for part in (F.pad(x, [side // 2] * 4), F.pad(torch.ones_like(x[:1, :1]), [side // 2] * 4))
    )
    return total / count


def detail(x: Tensor) -> Tensor:
    """How each pixel of `(channels, h, w)` or `(bands, tiles, h, w)` differs from the mean of its 3×3 square."""
    padded = F.pad(x, [1] * 4, "replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return torch.add(x, rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:], alpha=-1 / 9)


def cell_sums(x: Tensor) -> Tensor:
    """Of the 2×2 cells that cover the last two axes."""
    padding = 0, x.shape[-1] % 2, 0, x.shape[-2] % 2
    return over_rectangles(torch.add, F.pad(x, padding) if any(padding) else x, 2, 2, stride=2)


def is_plain_float32(x: Tensor) -> bool:
    """Whether `x` is float32 on the CPU, and is neither traced nor differentiated."""
    return is_readable(x) and x.dtype == torch.float32 and not x.requires_grad


def any_along(mask: Tensor, axis: int) -> Tensor:
    """`mask.any(axis)`, which a CPU does many times faster on bytes."""
    return mask.view(torch.uint8).amax(axis).bool() if mask.shape[axis] else mask.any(axis)


def count_along_bands(mask: Tensor) -> Tensor:
    """How many bands of each pixel are set."""
    return mask.view(torch.uint8).sum(0, dtype=torch.int16)


def cosine_transform(x: Tensor) -> Tensor:
    """The orthonormal DCT-II of `(…, side, side)`."""
    number = torch.arange(x.shape[-1], dtype=x.dtype, device=x.device)
    cosines = F.normalize((math.pi * number[:, None] * (number + 0.5) / len(number)).cos())
    return cosines @ x @ cosines.T


def steps(patches: Tensor) -> Tensor:
    """`(bands, n)`: the differences between neighbours in `(bands, patches, h, w)`."""
    return torch.cat([patches.diff(dim=axis).flatten(1) for axis in (2, 3)], 1)


def second_moments(spectra: Tensor) -> Tensor:
    """`x xᵀ` averaged over the columns of `(bands, n)`, on its device. The result is in float64 on the CPU."""
    wide = in_float64(spectra)
    return (wide @ wide.T).cpu() / max(wide.shape[1], 1)


def principal_axes(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """The variances, strongest first, and their axes as columns."""
    variances, axes = torch.linalg.eigh(covariance)
    return variances.flip(0), axes.flip(1)


def whitening_by(covariance: Tensor) -> tuple[Tensor, Tensor]:
    """A root of the covariance, and its inverse."""
    root = torch.linalg.cholesky(covariance)
    return root, torch.linalg.solve_triangular(root, torch.eye(len(root), dtype=root.dtype), upper=False)


def relative_axes(covariance: Tensor, expected: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The generalised eigenvalues, greatest first; their spectra as columns; and the rows that pick those out."""
    root, whiten = whitening_by(expected)
    ratios, axes = principal_axes(whiten @ covariance @ whiten.T)
    return ratios, root @ axes, axes.T @ whiten


def leading_components(x: Tensor, most: int) -> Tensor:
    """The matrix that turns `(bands, n)` into its leading components, as orthonormal rows. Each band counts alike."""
    size = x.norm(dim=1).clamp(min=1e-9)
    variances, axes = principal_axes(x @ x.T / size / size[:, None])
    count = min(most, int((variances > 1e-5 * variances[0].clamp(min=1)).sum()))  # fainter ones may be rounding
    matrix: Tensor = (axes[:, :count] / variances[:count].sqrt()).T / size
    return matrix


def conjugate_gradients(product: Callable[[Tensor], Tensor], wanted: Tensor, steps: int, tolerance: float) -> Tensor:
    """For each column of `wanted`, what a positive definite `product` turns into it, to a residual of this length."""
    found, residual, direction = torch.zeros_like(wanted), wanted.clone(), wanted
    size = residual.square().sum(0)
    for _ in range(steps):
        if not (size > tolerance**2).any():
            break
        step = product(direction)
        length = size / (direction * step).sum(0).clamp(min=1e-20)
        found.addcmul_(direction, length)
        previous, size = size, residual.addcmul_(step, length, value=-1).square().sum(0)
        direction = torch.addcmul(residual, direction, size / previous.clamp(min=1e-20))
    return found


def noise_edge(bands: int, samples: float) -> float:
    """The largest variance that unit noise shows along any axis, by the Marchenko–Pastur law."""
    return (1 + math.sqrt(bands / max(samples, 1))) ** 2
