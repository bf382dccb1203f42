"""Small steps on a guide image, and the detail by which it is compared with a cube. Images are `(channels, h, w)`."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.gaps import fill_gaps
from hsirestore._core.regions import Region
from hsirestore._core.resample import Taps, filtered

Shift = tuple[float, float]  # in fine pixels, down and across: where the guide shows what belongs at 0

_LOBES = 3  # of the Lanczos kernel that shifts a guide
_BRIDGED = 1  # pixels into a gap, up to which a guide's own neighbours stand in for it


def farthest_shift(scale: int) -> int:
    return max(3, scale)


def with_room_to_shift(coarse: Region, scale: int) -> Region:
    """The part of the fine grid that a region of the cube needs."""
    room = _room_to_shift(scale)
    return Region(*(slice(side.start - room, side.stop + room) for side in coarse.scaled(scale)))


def without_gaps(guide: Tensor) -> tuple[Tensor, Tensor]:
    """The guide with every NaN filled, and as `(1, h, w)` floats the pixels at which that is no good guess."""
    is_missing = guide.isnan().any(0, keepdim=True)
    if not is_missing.any():
        return guide, is_missing.float()
    is_far = is_missing.float()
    for side in ((2 * _BRIDGED + 1, 1), (1, 2 * _BRIDGED + 1)):
        is_far = -F.max_pool2d(-is_far, side, 1, (side[0] // 2, side[1] // 2))
    return fill_gaps(guide), is_far


def moved_back(guide: Tensor, shift: Shift, scale: int) -> Tensor:
    """A guide that was read `with_room_to_shift`, without that room and without its `shift`."""
    room = _room_to_shift(scale)

    def taps(size: int, by: float) -> Taps:
        steps = torch.arange(1 - _LOBES, _LOBES + 1) + math.floor(by)
        weight = (steps - by).sinc() * ((steps - by) / _LOBES).sinc()
        return torch.arange(room, size - room)[:, None] + steps, (weight / weight.sum()).expand(size - 2 * room, -1)

    return filtered(guide[None], taps(guide.shape[1], shift[0]), taps(guide.shape[2], shift[1]))[0]


def detail(x: Tensor) -> Tensor:
    """How each pixel differs from the mean of its 3×3 square."""
    padded = F.pad(x, [1] * 4, "replicate")
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return torch.add(x, rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:], alpha=-1 / 9)


def nearby(x: Tensor) -> Tensor:
    """A mean over `(…, h, w)` by the binomial kernel of five taps, whose deviation is one pixel."""
    y = F.pad(x.flatten(0, -3), [2] * 4, "replicate")
    for _ in range(4):
        y = y[:, 1:] + y[:, :-1]
        y = y[..., 1:] + y[..., :-1]
    return y.div_(256).view(x.shape)


def _room_to_shift(scale: int) -> int:
    return farthest_shift(scale) + _LOBES + 1
