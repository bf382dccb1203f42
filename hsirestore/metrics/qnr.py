"""Quality with no reference: D_λ, D_s, QNR and HQNR, as the MATLAB pansharpening toolboxes compute them by default.

Q(x, y) is the universal quality index in squares of `block` pixels side by side, averaged over the squares. The
coarse cube is first expanded to the fine grid.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.batches import Cubes, Mask, as_batch, as_valid
from hsirestore._core.checks import check_choice, check_integer, check_number
from hsirestore._core.devices import in_float64
from hsirestore._core.filters import Separable, around_no_data
from hsirestore._core.layout import check_band_count
from hsirestore._core.regions import long_spans
from hsirestore._core.resample import Taps, taps
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Partial
from hsirestore.metrics._scoring import ByImage, CubeLike, Result, for_caller, overloaded, report
from hsirestore.metrics.q2n import Q2n, in_squares
from hsirestore.metrics.ssim import quality_index

MTF: TypeAlias = float | Sequence[float]
_Formula: TypeAlias = Callable[["Fusion"], Partial]
_STRIP = 2**21  # values worked on at once
# The weights of the six samples on each side of a point halfway between two, in the 23-tap polynomial interpolator.
_HALFWAY = (0.610668182370, -0.145397186478, 0.043619155884, -0.010385513306, 0.001615524292, -0.000120162964)
_REACH = 12  # coarse pixels, of that interpolator however often it is repeated
_MTF_REACH, _KAISER_BETA = 20, 0.5  # in fine pixels


@overloaded
def d_lambda(
    pred: CubeLike,
    coarse: CubeLike,
    *,
    mtf: MTF | None = None,
    block: int = 32,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByImage = "mean",
) -> Result:
    """Spectral distortion: the mean over pairs of bands of `|Q(pred_i, pred_j) − Q(coarse_i, coarse_j)|`. 0 is best.

    With `mtf`, it is Khan's form, which `hqnr` uses: `1 − Q2n` of `pred`, blurred by that MTF, against `coarse`.

    >>> band = torch.rand(1, 8, 8)
    >>> d_lambda(torch.rand(1, 32, 32) * torch.tensor([1, 2]).view(2, 1, 1), torch.cat([band, band]))
    tensor(0.3600)
    """
    return _scored("d_lambda", lambda x: x.spectral(mtf), [pred, coarse], block, mask, band_axis, reduction)


@overloaded
def d_s(
    pred: CubeLike,
    coarse: CubeLike,
    guide: CubeLike,
    *,
    block: int = 32,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByImage = "mean",
) -> Result:
    """Spatial distortion: the mean over bands of `|Q(pred_i, guide) − Q(coarse_i, reduced guide)|`. 0 is best.

    The guide has the size of `pred`, and should be in its units. If it has several bands, the mean is over them too.

    >>> guide = torch.rand(1, 32, 32, dtype=torch.float64)
    >>> from hsirestore.degrade import bicubic_downsample
    >>> round(d_s(2 * guide, bicubic_downsample(guide, 4), guide).item(), 4)
    0.36
    """
    return _scored("d_s", Fusion.spatial, [pred, coarse, guide], block, mask, band_axis, reduction)


@overloaded
def qnr(
    pred: CubeLike,
    coarse: CubeLike,
    guide: CubeLike,
    *,
    block: int = 32,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByImage = "mean",
) -> Result:
    """Quality with no reference: `(1 − d_lambda)(1 − d_s)` for each image. 1 is best.

    From *Multispectral and Panchromatic Data Fusion Assessment Without Reference* (doi:10.14358/PERS.74.2.193).
    """
    return _scored("qnr", lambda x: x.quality(None), [pred, coarse, guide], block, mask, band_axis, reduction)


@overloaded
def hqnr(
    pred: CubeLike,
    coarse: CubeLike,
    guide: CubeLike,
    *,
    mtf: MTF = 0.3,
    block: int = 32,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByImage = "mean",
) -> Result:
    """Hybrid quality with no reference: `qnr` with Khan's spectral distortion. 1 is best.

    `mtf` is the sensor's response at the coarse grid's Nyquist frequency: one for all bands, or one for each. From
    *A New Benchmark Based on Recent Advances in Multispectral Pansharpening* (doi:10.1109/MGRS.2020.3019315).
    """
    return _scored("hqnr", lambda x: x.quality(mtf), [pred, coarse, guide], block, mask, band_axis, reduction)


def _scored(
    name: str, score: _Formula, cubes: list[Any], block: int, mask: Mask, band_axis: int | None, reduction: str
) -> Result:
    check_choice("reduction", reduction, ("mean", "image"))
    with torch.set_grad_enabled(torch.compiler.is_compiling() and torch.is_grad_enabled()):
        if all(isinstance(cube, Tensor) for cube in cubes):
            fusion, is_batch = Fusion(cubes, mask, band_axis, block), cubes[0].ndim > 3
        else:
            from hsirestore.metrics._streaming import read_fusion

            fusion, is_batch = read_fusion(cubes, mask, band_axis, block)
        scores = score(fusion)
        result = scores.mean().filled() if reduction == "mean" else scores.filled()[slice(None) if is_batch else 0]
    is_constant = ~fusion.varies & ~fusion.coarse.isnan().all(3).all(2)
    notes = {
        f"{name.upper()} leaves out band{{}} (constant in coarse)": is_constant.any(0),
        f"{name.upper()} has nothing to score in image{{}}": ~scores.counted(),
    }
    known = [x.detach().nan_to_num(0, torch.inf, -torch.inf) for x in (fusion.coarse, fusion.guide) if x is not None]
    report([notes], [torch.stack(x.aminmax()) for x in known], DataRange(), stacklevel=3)
    return for_caller(result, cubes, name, None)


class Fusion:
    """`pred`, `coarse` and any `guide`, each as `(N, bands, H, W)`. The last two are float64, with NaN for no-data.

    Each image's distortions are summed strip by strip. A pixel counts if it has data in every band that varies.
    """

    def __init__(self, cubes: Sequence[Tensor], mask: Mask, band_axis: int | None, block: int) -> None:
        """Check that they fit together. A guide of one band may lack that axis."""
        pred, coarse, guide = cubes[0], cubes[1], cubes[2] if len(cubes) > 2 else None
        fine, small = as_batch("pred", pred, band_axis), as_batch("coarse", coarse, band_axis)
        scale = fine.shape[2] // small.shape[2]
        if scale < 2 or fine.shape != (*small.shape[:2], scale * small.shape[2], scale * small.shape[3]):
            raise ValueError(
                "pred must have the images and bands of coarse, and a whole multiple of its height and width, from 2 "
                f"up; got {tuple(pred.shape)} and {tuple(coarse.shape)}"
            )
        if guide is not None:
            is_plane = guide.ndim == 2 or (guide.ndim == 3 and pred.ndim > 3)
            guide = as_batch("guide", guide.unsqueeze(-3)) if is_plane else as_batch("guide", guide, band_axis)
            if len(guide) != len(fine) or guide.shape[2:] != fine.shape[2:]:
                shapes = f"{tuple(guide.shape)} and {tuple(fine.shape)}"
                raise ValueError(f"guide must have the images and size of pred, got {shapes}")
        if any(cube.device != pred.device for cube in cubes):
            raise ValueError(f"coarse and guide must be on the device of pred, which is {pred.device}")
        self.pred, self.coarse, self.scale = fine, in_float64(small), scale
        self.guide = None if guide is None else in_float64(guide)
        self.valid = None if mask is None else as_valid(mask, pred, band_axis).to(self.coarse.device)
        if self.valid is not None:
            seen = self.valid.unflatten(3, (-1, scale)).unflatten(2, (-1, scale)).any(5).any(3)
            self.coarse = self.coarse.where(seen, torch.nan)
            self.guide = None if self.guide is None else self.guide.where(self.valid.any(1, keepdim=True), torch.nan)
        self.varies = self.coarse.nan_to_num(torch.inf).amin((2, 3)) < self.coarse.nan_to_num(-torch.inf).amax((2, 3))
        self.block, height = check_integer("block", block, 2, 1024), fine.shape[2]
        check_band_count(fine.shape)
        squares = height if torch.compiler.is_compiling() else _STRIP * height // fine.numel() // self.block
        self.strips = long_spans(height, max(squares, 1) * self.block, self.block)

    def quality(self, mtf: MTF | None) -> Partial:
        spectral, spatial = self.spectral(mtf), self.spatial()
        return Partial((1 - spectral.value) * (1 - spatial.value), spectral.counted() & spatial.counted())

    def spectral(self, mtf: MTF | None) -> Partial:
        if mtf is not None:
            return self._khan(mtf)
        pairs = self.varies[:, :, None] & self.varies[:, None]
        return self._change_in_quality(None, pairs.triu(1))

    def spatial(self) -> Partial:
        return self._change_in_quality(self.guide, self.varies[:, :, None])

    def _change_in_quality(self, guide: Tensor | None, pairs: Tensor) -> Partial:
        """The mean over these pairs of a band and a guide's band, or another band, of how far their Q has moved."""
        changes, pixels = [], []
        reduced = None if guide is None else self._reduced(guide)
        for rows in self.strips:
            (has_data, pred), expanded = self._strip(rows), self._expanded(self.coarse, rows)
            counted = ((has_data & ~expanded.isnan()) | ~self.varies[..., None, None]).all(1, keepdim=True)
            others = pred, expanded
            if guide is not None and reduced is not None:
                others = guide[:, :, rows], self._expanded(reduced, rows)
                counted = counted & ~(others[0] + others[1]).isnan().any(1, keepdim=True)
            fine, coarse = (self._quality_sums(x, y, counted) for x, y in zip((pred, expanded), others, strict=True))
            changes.append(fine - coarse)
            pixels.append(counted.sum((1, 2, 3)))
        count, change = torch.stack(pixels).sum(0)[:, None, None], torch.stack(changes).sum(0)
        defined = (pairs & (count > 0)).expand_as(change)
        return Partial((change.abs() / count.clamp(min=1)).flatten(1), defined.flatten(1)).mean()

    def _quality_sums(self, x: Tensor, y: Tensor, counted: Tensor) -> Tensor:
        """Q of each band of `x` with each of `y`, summed over the squares, each times the pixels that it counts."""
        padding = (0, -x.shape[3] % self.block, 0, -x.shape[2] % self.block)
        x, y, ones = (
            in_squares(F.pad(each.where(counted, 0), padding), self.block) for each in (x, y, counted.double())
        )
        pixels = ones.sum(3, keepdim=True)
        count = pixels.clamp(min=1)
        mean_x, mean_y, power_x, power_y = (each.sum(3, keepdim=True) / count for each in (x, y, x * x, y * y))
        return (quality_index(mean_x, mean_y.mT, power_x + power_y.mT, x @ y.mT / count) * pixels).sum(1)

    def _khan(self, mtf: MTF) -> Partial:
        q2n, bands = Q2n(self.block), self.pred.shape[1]
        mtfs = [check_number("mtf", each, 1e-6, 1) for each in (mtf if isinstance(mtf, Iterable) else [mtf])]
        if len(mtfs) not in (1, bands):
            raise ValueError(f"mtf must be one number, or one for each of {bands} bands; got {len(mtfs)}")
        totals, pixels = [], []
        for rows in self.strips:
            (has_data, pred), blurred = self._strip(rows), self._blurred(rows, mtfs)
            cubes = Cubes(blurred, self._expanded(self.coarse, rows), has_data & ~blurred.isnan())
            sums, _ = q2n.measure(cubes.masked(), DataRange())
            # The blur took a NaN prediction for no-data, but that is never left out.
            totals.append(sums["total"] + 0 * pred.where(has_data, 0).sum((1, 2, 3)))
            pixels.append(sums["pixels"])
        total, count = torch.stack(totals).sum(0), torch.stack(pixels).sum(0)
        return Partial(1 - total / count.clamp(min=1), (count > 0) | total.isnan())

    def _expanded(self, x: Tensor, rows: slice) -> Tensor:
        """These fine rows of a coarse float64 image, enlarged."""
        (index, weight), columns = (_interpolator(size, self.scale, x.device) for size in x.shape[2:])
        return around_no_data(x, Separable((index[rows], weight[rows]), columns))

    def _reduced(self, x: Tensor) -> Tensor:
        """A fine float64 image on the coarse grid, as by MATLAB's `imresize`."""
        rows, columns = (taps(size, size // self.scale, 1 / self.scale) for size in x.shape[2:])
        return around_no_data(x, Separable(rows, columns))

    def _strip(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Where the mask and the coarse cube have data in these rows, and the prediction with NaN elsewhere."""
        device, width = self.coarse.device, self.pred.shape[3]
        down, across = torch.arange(rows.start, rows.stop, device=device), torch.arange(width, device=device)
        known = (~self.coarse.index_select(2, down // self.scale).isnan()).index_select(3, across // self.scale)
        known = known if self.valid is None else known & self.valid[:, :, rows]
        return known, in_float64(self.pred[:, :, rows]).where(known, torch.nan)

    def _blurred(self, rows: slice, mtfs: list[float]) -> Tensor:
        """These rows of the prediction under the sensor's MTF, which is one for all bands or one for each."""
        height, width = self.pred.shape[2:]
        top, bottom = max(rows.start - _MTF_REACH, 0), min(rows.stop + _MTF_REACH, height)
        _, x = self._strip(slice(top, bottom))
        offsets = torch.arange(-_MTF_REACH, _MTF_REACH + 1, device=x.device)
        down = (torch.arange(rows.start, rows.stop, device=x.device)[:, None] + offsets).clamp(0, height - 1) - top
        across = (torch.arange(width, device=x.device)[:, None] + offsets).clamp(0, width - 1)
        weight = torch.stack([_mtf_filter(offsets.double(), mtf, self.scale) for mtf in mtfs])[:, None]
        return around_no_data(x, Separable((down, weight), (across, weight)))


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
