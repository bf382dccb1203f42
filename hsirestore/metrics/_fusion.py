"""A sharpened cube beside what it was made from, and the pansharpening toolboxes' filters for comparing them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hsirestore._core.batches import Mask, as_batch, as_valid
from hsirestore._core.devices import in_float64
from hsirestore._core.filters import Separable, around_no_data
from hsirestore._core.resample import Taps, taps

# The weights of the six samples on each side of a point halfway between two, in the 23-tap polynomial interpolator.
_HALFWAY = (0.610668182370, -0.145397186478, 0.043619155884, -0.010385513306, 0.001615524292, -0.000120162964)
_REACH = 12  # coarse pixels, of that interpolator however often it is repeated
_MTF_REACH, _KAISER_BETA = 20, 0.5  # in fine pixels


@dataclass
class Fusion:
    """Each is `(N, bands, H, W)`. `coarse` and `guide` have NaN for no-data."""

    pred: Tensor
    coarse: Tensor
    guide: Tensor | None
    valid: Tensor | None  # in the shape of `pred`

    @property
    def scale(self) -> int:
        return self.pred.shape[2] // self.coarse.shape[2]

    def expanded(self, x: Tensor, rows: slice) -> Tensor:
        """These fine rows of a coarse float64 image, enlarged."""
        (index, weight), columns = (_interpolator(size, self.scale, x.device) for size in x.shape[2:])
        return around_no_data(x, Separable((index[rows], weight[rows]), columns))

    def reduced(self, x: Tensor) -> Tensor:
        """A fine float64 image on the coarse grid, as by MATLAB's `imresize`."""
        rows, columns = (taps(size, size // self.scale, 1 / self.scale) for size in x.shape[2:])
        return around_no_data(x, Separable(rows, columns))

    def with_gaps(self, rows: slice) -> Tensor:
        """These rows of the prediction in float64, with NaN wherever the mask or the coarse cube has no data."""
        return in_float64(self.pred[:, :, rows]).where(self.has_data(rows), torch.nan)

    def has_data(self, rows: slice) -> Tensor:
        device, width = self.coarse.device, self.pred.shape[3]
        down, across = torch.arange(rows.start, rows.stop, device=device), torch.arange(width, device=device)
        known = (~self.coarse.index_select(2, down // self.scale).isnan()).index_select(3, across // self.scale)
        return known if self.valid is None else known & self.valid[:, :, rows]

    def blurred(self, rows: slice, mtfs: list[float]) -> Tensor:
        """These rows of the prediction under the sensor's MTF, which is one for all bands or one for each."""
        height, width = self.pred.shape[2:]
        top, bottom = max(rows.start - _MTF_REACH, 0), min(rows.stop + _MTF_REACH, height)
        x = self.with_gaps(slice(top, bottom))
        offsets = torch.arange(-_MTF_REACH, _MTF_REACH + 1, device=x.device)
        down = (torch.arange(rows.start, rows.stop, device=x.device)[:, None] + offsets).clamp(0, height - 1) - top
        across = (torch.arange(width, device=x.device)[:, None] + offsets).clamp(0, width - 1)
        weight = torch.stack([_mtf_filter(offsets.double(), mtf, self.scale) for mtf in mtfs])[:, None]
        return around_no_data(x, Separable((down, weight), (across, weight)))


def as_fusion(pred: Tensor, coarse: Tensor, guide: Tensor | None, mask: Mask, band_axis: int | None) -> Fusion:
    """Check that the tensors fit together. A guide of one band may lack that axis."""
    fine, small = as_batch("pred", pred, band_axis), as_batch("coarse", coarse, band_axis)
    (images, bands, height, width), scale = fine.shape, fine.shape[2] // small.shape[2]
    if (
        scale < 2
        or small.shape[:2] != (images, bands)
        or (scale * small.shape[2], scale * small.shape[3]) != (height, width)
    ):
        raise ValueError(
            "pred must have the images and bands of coarse, and a whole multiple of its height and width, from 2 up; "
            f"got {tuple(pred.shape)} and {tuple(coarse.shape)}"
        )
    if guide is not None:
        is_plane = guide.ndim == 2 or (guide.ndim == 3 and pred.ndim > 3)
        guide = as_batch("guide", guide.unsqueeze(-3)) if is_plane else as_batch("guide", guide, band_axis)
        if guide.shape[0] != images or guide.shape[2:] != (height, width):
            raise ValueError(
                f"guide must have the images and size of pred, got {tuple(guide.shape)} and {tuple(fine.shape)}"
            )
    if small.device != fine.device or (guide is not None and guide.device != fine.device):
        raise ValueError(f"coarse and guide must be on the device of pred, which is {fine.device}")
    small, guide = in_float64(small), None if guide is None else in_float64(guide)
    if mask is None:
        return Fusion(fine, small, guide, None)
    valid = as_valid(mask, pred, band_axis).to(small.device)
    seen = valid.unflatten(3, (-1, scale)).unflatten(2, (-1, scale)).any(5).any(3)
    guide = None if guide is None else guide.where(valid.any(1, keepdim=True), torch.nan)
    return Fusion(fine, small.where(seen, torch.nan), guide, valid)


def _interpolator(size: int, scale: int, device: torch.device) -> Taps:
    """It wraps round the borders, and puts sample i on the fine pixel `scale · i + scale / 2`.

    It can only double, so bicubic serves for a scale that is no power of two.
    """
    if scale & (scale - 1):
        return taps(size, size * scale, scale)
    steps = torch.arange(2 * _REACH, device=device)
    response = (steps == _REACH).double()
    while len(response) < 2 * _REACH * scale:
        terms = [weight * (response.roll(k) + response.roll(-k - 1)) for k, weight in enumerate(_HALFWAY)]
        response = torch.stack([response, torch.stack(terms).sum(0)], 1).flatten()
    fine = torch.arange(size * scale, device=device)[:, None] - scale // 2
    return (fine // scale + _REACH - steps) % size, response[fine % scale + steps * scale]


def _mtf_filter(offsets: Tensor, mtf: float, scale: int) -> Tensor:
    """A Gaussian response of `mtf` at the coarse grid's Nyquist frequency, made a filter under a Kaiser window."""
    response = mtf ** (offsets * scale / _MTF_REACH).square()
    weight = (response * (2 * math.pi / len(offsets) * offsets * offsets[:, None]).cos()).sum(1)
    weight = weight * (_KAISER_BETA * (1 - (offsets / _MTF_REACH).square()).sqrt()).i0()
    return weight / weight.sum()
