"""SSIM, summed over the windows of a block."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore.metrics._blocks import Block, carefully, widen


class Window(NamedTuple):
    taps: Tensor  # the window is their outer product
    variance_share: float  # of the sample variance, that the window's own variance is


_GAUSSIAN = (-torch.arange(-5, 6, dtype=torch.float64, device="cpu").square() / (2 * 1.5**2)).softmax(0)
WINDOWS = {
    "gaussian": Window(_GAUSSIAN, 1.0),
    "uniform": Window(torch.full((7,), 1 / 7, dtype=torch.float64, device="cpu"), 48 / 49),
}


def similarity(block: Block, window: Window, data_range: Tensor) -> Tensor:
    """The sum of SSIM over the wholly valid windows, and their count, as `(2, n, bands)`.

    `data_range` is `(n, bands)`.
    """
    parts = (carefully(partial(_measure, window, data_range[:, bands]), part) for bands, part in block.split(1))
    return torch.cat([widen(part) for part in parts], 2)


def _measure(window: Window, data_range: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """With s = pred + target and d = pred − target, SSIM needs four filtered maps rather than five:

    SSIM = (1 − 2 μd² / (μs² + μd² + 2 C1)) · (1 − 2 σd² / (σs² + σd² + 2 C2))
    """
    pred, target, valid = block
    images, bands, height, width = target.shape
    unit = (1 / data_range).to(target)[..., None, None]
    maps = target.new_empty(2, 2, images, height, width, bands).permute(0, 1, 2, 5, 3, 4)
    values, squares = maps
    values[0].copy_(pred + target)
    values[1].copy_(pred - target)

    # Centred, so that E[x²] − μ² does not cancel. Any level near the values will do, so a few rows give it.
    level = values[..., ::8, :].sum((-2, -1), keepdim=True)
    level /= (
        values[0, ..., ::8, :][0, 0].numel()
        if valid is None
        else valid[..., ::8, :].sum((-2, -1), keepdim=True).clamp(min=1)
    )
    torch.square(values.sub_(level).mul_(unit), out=squares)
    means, powers = _filter(maps.flatten(0, 2), window.taps).unflatten(0, (2, 2, images))
    largest = powers[0, ..., ::4, :].amax()

    variances = powers.addcmul_(means, means, value=-1)
    means = means.add_(level * unit).square_()
    loss = means[1].div_(means[0].add_(means[1]).add_(2 * 0.01**2))
    contrast = variances[1].div_(variances[0].add_(variances[1]).add_(2 * 0.03**2 * window.variance_share))
    quarter = loss.sub_(0.5).mul_(contrast.sub_(0.5))

    if valid is None:
        total = 4 * quarter.sum((2, 3))
        count = torch.full_like(total, quarter[0, 0].numel())
    else:
        whole = _filter((~valid).to(target.dtype).contiguous(memory_format=torch.channels_last), window.taps) == 0
        # A NaN prediction spoils the score even if it lies in no whole window.
        total, count = 4 * quarter.where(whole, 0).sum((2, 3)) + 0 * pred.sum((2, 3)), whole.sum((2, 3))
    return torch.stack([total, count]), total.isfinite().all() & (largest < 16) & (unit.amin() > 1e-30)


def _filter(x: Tensor, taps: Tensor) -> Tensor:
    """Filter each channel with the separable window, over the valid region."""
    size, channels = len(taps), x.shape[1]
    if x.is_cpu and x.dtype == torch.float32:
        kernel = taps.to(x).repeat(channels, 1, 1, 1)
        return F.conv2d(F.conv2d(x, kernel.mT, groups=channels), kernel, groups=channels)
    # A GPU may convolve in TF32, which has too few digits, and a CPU has no fast convolution in float64.
    for axis in (2, 3):
        shifted = x.unfold(axis, size, 1).unbind(-1)
        x = torch.zeros_like(shifted[0])
        for tap, part in zip(taps.tolist(), shifted, strict=True):
            x.add_(part, alpha=tap)
    return x
