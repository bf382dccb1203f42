"""Garzelli and Nencini's Q2n: the universal quality index of whole spectra."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import check_integer
from hsirestore._core.layout import check_band_count
from hsirestore._core.resample import mirrored
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Partial, Score, Tally, ratio, root
from hsirestore.metrics._scoring import ByImage, CubeLike, Result, overloaded, scored
from hsirestore.metrics.ssim import FLAT


@overloaded
def q2n(
    pred: CubeLike,
    target: CubeLike,
    *,
    block: int = 32,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByImage = "mean",
) -> Result:
    """UIQI for whole spectra, each taken as one hypercomplex number, in squares of `block` pixels side by side.

    From *Hypercomplex Quality Assessment of Multi/Hyperspectral Images* (doi:10.1109/LGRS.2009.2022650). The image is
    mirrored at its far edges, and in each square both cubes are standardised by the target's bands. A square counts
    by its valid pixels, and a band that is constant in it is left out there.

    >>> target = torch.rand(5, 40, 40)
    >>> q2n(target, target)
    tensor(1.)
    """
    return scored([Q2n(block)], pred, target, reduction, mask, band_axis)[0]


class Q2n(Score):
    name, higher_is_better, reductions = "q2n", True, ("mean", "image")
    needs_float64, bands_at_once = True, None

    def __init__(self, block: int = 32) -> None:
        self.side = check_integer("block", block, 2, 1024)

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        check_band_count(cubes.target.shape)
        valid = torch.ones_like(cubes.target, dtype=torch.bool) if cubes.valid is None else cubes.valid
        quality, pixels = _quality(*(in_squares(x, self.side) for x in (cubes.pred, cubes.target, valid)))
        total = (quality * pixels).sum(1) + 0 * cubes.pred.sum((1, 2, 3))  # a NaN prediction is never left out
        return {"total": total, "pixels": pixels.sum(1)}, list

    def by_image(self, tally: Tally) -> Partial:
        total, pixels = tally.sums["total"], tally.sums["pixels"]
        return Partial(total / pixels.clamp(min=1), (pixels > 0) | total.isnan())


def in_squares(x: Tensor, side: int) -> Tensor:
    """`(N, bands, H, W)`, mirrored at its far edges up to a multiple of `side`, as `(N, squares, bands, side²)`."""
    for axis in (2, 3):
        if (size := x.shape[axis]) % side:
            x = x.index_select(axis, mirrored(torch.arange(size + -size % side, device=x.device), size))
    return x.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5).flatten(4).flatten(1, 2)


def _quality(pred: Tensor, target: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """The Q2n of each square, and how many of its pixels count; both `(N, squares)`."""
    has_data = valid.any(3, keepdim=True)
    counted = (valid | ~has_data).all(2, keepdim=True) & has_data.any(2, keepdim=True)
    count = counted.sum(3, keepdim=True)

    # Each band is standardised as the target's is, around 1. One that is flat there becomes 1, as a padding band does.
    pred_mean, target_mean = ((x * counted).sum(3, keepdim=True) / count.clamp(min=1) for x in (pred, target))
    pred, target = (pred - pred_mean) * counted, (target - target_mean) * counted
    variance = target.square().sum(3, keepdim=True) / (count - 1).clamp(min=1)
    is_flat = variance <= FLAT**2 * target_mean.square()
    gain = ratio(torch.ones_like(variance), root(variance), is_flat)
    pred, target = pred * gain, target * gain

    size = 1
    while size < pred.shape[2]:
        size *= 2
    pred_level = (1 + (pred_mean - target_mean) * gain).square().sum((2, 3)) + (size - pred.shape[2])
    luminance = 2 * root(pred_level * size) / (pred_level + size)
    covariance = _hypercomplex(target @ pred.mT, size).norm(dim=-1)
    pixels = (count * ~is_flat.all(2, keepdim=True)).flatten(1)
    return ratio(luminance * 2 * covariance, (pred.square() + target.square()).sum((2, 3)), pixels == 0), pixels


def _hypercomplex(products: Tensor, size: int) -> Tensor:
    """`Σ t p*` as `size` coefficients, from the `(…, bands, bands)` sums of `t_i p_j`."""
    bands, units = products.shape[-1], torch.arange(size, device=products.device)
    conjugation = 2 * (units == 0).to(torch.int8) - 1
    # e_i e_j = signs[i, j] · e_(i xor j), by Cayley and Dickson's rule (a, b)(c, d) = (ac − d*b, da + bc*).
    signs = conjugation[None, :1]
    while len(signs) < size:
        own = conjugation[: len(signs)]
        signs = torch.cat([torch.cat([signs, signs.T], 1), torch.cat([signs * own, -signs.T * own], 1)])
    signed = F.pad(products * (signs * conjugation)[:bands, :bands], (0, size - bands))
    return signed.gather(-1, (units[:bands, None] ^ units).expand_as(signed)).sum(-2)
