"""SSIM, summed over the windows of a block."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.devices import moved
from hsirestore.metrics._blocks import Block, carefully, is_moderate, widen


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
    return widen(carefully(partial(_measure, window, data_range), block))


def _measure(window: Window, data_range: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    pred, target, valid = block
    # The maps are centred, so that E[x²] − μ² does not cancel. Any level near the values will do.
    counted = target[0, 0, ::16].numel() if valid is None else valid[:, :, ::16].sum((2, 3)).clamp(min=1)
    pred_level, target_level = (x[:, :, ::16].sum((2, 3)) / counted for x in (pred, target))
    squared_range = moved(data_range.square(), target.device, target.dtype)
    c1, c2 = 0.01**2 * squared_range, 0.03**2 * window.variance_share * squared_range
    constants = [pred_level, target_level, pred_level + target_level, pred_level - target_level, 2 * c1, 2 * c2]

    # Eight bands fill a CPU's vector register, and more would evict each other from its cache as they are interleaved.
    parts = list(block.split(1, 8 if target.is_cpu else None))
    scratch = target.new_empty(4 * parts[0][1].target.numel())  # shared, since fresh memory is slow to touch
    stacked = torch.stack(constants)
    total, count, power = torch.cat(
        [_sums(part, window.taps, stacked[..., bands], scratch) for bands, part in parts], 2
    )
    precise = power < 16 * squared_range  # which keeps the rounding in a variance far below C2
    return torch.stack([total, count]), (total.isfinite() & precise & is_moderate(squared_range)).all()


def _sums(block: Block, taps: Tensor, constants: Tensor, scratch: Tensor) -> Tensor:
    """The sum of SSIM, the count of windows, and the largest E[s²] seen, as `(3, n, bands)`.

    With s = pred + target and d = pred − target, SSIM needs four filtered maps rather than five:

        (1 − 2 μd² / (μs² + μd² + 2 C1)) · (1 − 2 σd² / (σs² + σd² + 2 C2))
    """
    pred, target, valid = block
    images, bands, height, width = target.shape
    maps = scratch[: 4 * target.numel()].view(2, 2, images, height, width, bands).movedim(-1, -3)
    # Spread along a channels-last row, a band's constant is added in long vector loops.
    rows = constants[:, :, None, None].expand(-1, -1, 1, width, -1).contiguous().movedim(-1, -3)
    (pred_level, target_level), (s_level, d_level, twice_c1, twice_c2) = rows[:2], rows[2:, ..., len(taps) - 1 :]

    s, d = maps[0]
    s.copy_(pred).sub_(pred_level).add_(d.copy_(target).sub_(target_level))
    torch.sub(s, d, alpha=2, out=d)
    torch.mul(maps[0], maps[0], out=maps[1])
    means, powers = (_filter(pair.flatten(0, 1), taps).unflatten(0, (2, images)) for pair in maps)
    power = powers[0, :, :, ::8].movedim(1, -1).amax(1).mT.contiguous().amax(2)

    (variance_s, variance_d), (mean_s, mean_d) = powers.addcmul_(means, means, value=-1), means
    mean_s.add_(s_level)
    mean_d.add_(d_level).square_()
    torch.addcmul(mean_d, mean_s, mean_s, out=mean_s).add_(twice_c1)
    variance_s.add_(variance_d).add_(twice_c2)
    one = target.new_ones(())
    ssim = torch.addcdiv(one, mean_d, mean_s, value=-2, out=mean_d)
    ssim.mul_(torch.addcdiv(one, variance_d, variance_s, value=-2, out=variance_d))

    if valid is None:
        return torch.stack([ssim.movedim(1, -1).sum(1).sum(1), torch.full_like(power, ssim[0, 0].numel()), power])
    whole = _filter(s.copy_(~valid), taps) == 0
    # A NaN prediction spoils the score even if it lies in no whole window.
    return torch.stack([ssim.where(whole, 0).sum((2, 3)) + 0 * pred.sum((2, 3)), whole.sum((2, 3)), power])


def _filter(x: Tensor, taps: Tensor) -> Tensor:
    """Filter each channel with the separable window, over the valid region."""
    size, channels = len(taps), x.shape[1]
    if x.is_cpu and x.dtype == torch.float32:
        kernel = taps.to(x).repeat(channels, 1, 1, 1)
        # Rows whose length is a power of two share a cache set, so the pass down the columns avoids such a width.
        first, second = (kernel, kernel.mT) if x.shape[3] % 32 == 0 else (kernel.mT, kernel)
        return F.conv2d(F.conv2d(x, first, groups=channels), second, groups=channels)
    # A GPU may convolve in TF32, which has too few digits, and a CPU has no fast convolution in float64.
    for axis in (2, 3):
        shifted = x.unfold(axis, size, 1).unbind(-1)
        x = torch.zeros_like(shifted[0])
        for tap, part in zip(taps.tolist(), shifted, strict=True):
            x.add_(part, alpha=tap)
    return x
