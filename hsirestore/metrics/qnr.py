"""Quality with no reference: D_λ, D_s, QNR and HQNR, as the MATLAB pansharpening toolboxes compute them by default.

Q(x, y) is the universal quality index in squares of `block` pixels side by side, averaged over the squares. The
coarse cube is first expanded to the fine grid.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.averaging import Partial
from hsirestore._core.batches import Cubes, Mask
from hsirestore._core.checks import check_choice, check_integer, check_number
from hsirestore._core.layout import check_band_count
from hsirestore._core.regions import long_spans
from hsirestore.metrics._fusion import Fusion, as_fusion
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Note
from hsirestore.metrics._scoring import for_caller, report
from hsirestore.metrics._types import ByImage, CubeLike, Result, overloaded
from hsirestore.metrics.q2n import Q2n, in_squares
from hsirestore.metrics.uiqi import quality_index

MTF: TypeAlias = float | Sequence[float]
_STRIP = 2**21  # values worked on at once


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
    return _scored("d_lambda", lambda run: run.spectral(mtf), pred, coarse, None, block, mask, band_axis, reduction)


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
    return _scored("d_s", _Run.spatial, pred, coarse, guide, block, mask, band_axis, reduction)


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
    return _scored("qnr", lambda run: run.quality(None), pred, coarse, guide, block, mask, band_axis, reduction)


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
    return _scored("hqnr", lambda run: run.quality(mtf), pred, coarse, guide, block, mask, band_axis, reduction)


class _Run:
    """The distortions of each image, strip by strip. A pixel counts if it has data in every band that varies."""

    def __init__(self, fusion: Fusion, block: int) -> None:
        check_band_count(fusion.pred.shape)
        self.fusion, self.block, coarse, height = fusion, block, fusion.coarse, fusion.pred.shape[2]
        self.varies = coarse.nan_to_num(torch.inf).amin((2, 3)) < coarse.nan_to_num(-torch.inf).amax((2, 3))
        squares = height if torch.compiler.is_compiling() else _STRIP * height // fusion.pred.numel() // block
        self.strips = long_spans(height, max(squares, 1) * block, block)

    def quality(self, mtf: MTF | None) -> Partial:
        spectral, spatial = self.spectral(mtf), self.spatial()
        return Partial((1 - spectral.value) * (1 - spatial.value), spectral.counted() & spatial.counted())

    def spectral(self, mtf: MTF | None) -> Partial:
        if mtf is not None:
            return self._khan(mtf)
        pairs = self.varies[:, :, None] & self.varies[:, None]
        return self._change_in_quality(None, pairs.triu(1))

    def spatial(self) -> Partial:
        return self._change_in_quality(self.fusion.guide, self.varies[:, :, None])

    def _change_in_quality(self, guide: Tensor | None, pairs: Tensor) -> Partial:
        """The mean over these pairs of a band and a guide's band, or another band, of how far their Q has moved."""
        fusion, changes, pixels = self.fusion, [], []
        reduced = None if guide is None else fusion.reduced(guide)
        for rows in self.strips:
            pred, expanded = fusion.with_gaps(rows), fusion.expanded(fusion.coarse, rows)
            counted = ((fusion.has_data(rows) & ~expanded.isnan()) | ~self.varies[..., None, None]).all(1, keepdim=True)
            others = pred, expanded
            if guide is not None and reduced is not None:
                others = guide[:, :, rows], fusion.expanded(reduced, rows)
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
        fusion, q2n, bands = self.fusion, Q2n(self.block), self.fusion.pred.shape[1]
        mtfs = [check_number("mtf", each, 1e-6, 1) for each in (mtf if isinstance(mtf, Iterable) else [mtf])]
        if len(mtfs) not in (1, bands):
            raise ValueError(f"mtf must be one number, or one for each of {bands} bands; got {len(mtfs)}")
        totals, pixels = [], []
        for rows in self.strips:
            has_data, blurred = fusion.has_data(rows), fusion.blurred(rows, mtfs)
            cubes = Cubes(blurred, fusion.expanded(fusion.coarse, rows), has_data & ~blurred.isnan())
            sums, _ = q2n.measure(cubes.masked(), DataRange())
            # The blur took a NaN prediction for no-data, but that is never left out.
            totals.append(sums["total"] + 0 * fusion.with_gaps(rows).where(has_data, 0).sum((1, 2, 3)))
            pixels.append(sums["pixels"])
        total, count = torch.stack(totals).sum(0), torch.stack(pixels).sum(0)
        return Partial(1 - total / count.clamp(min=1), (count > 0) | total.isnan())


def _scored(
    name: str,
    score: Callable[[_Run], Partial],
    pred: Any,
    coarse: Any,
    guide: Any,
    block: int,
    mask: Mask,
    band_axis: int | None,
    reduction: str,
) -> Result:
    check_choice("reduction", reduction, ("mean", "image"))
    given = [pred, coarse] if name == "d_lambda" else [pred, coarse, guide]
    with torch.set_grad_enabled(torch.compiler.is_compiling() and torch.is_grad_enabled()):
        if all(isinstance(cube, Tensor) for cube in given):
            fusion, is_batch = as_fusion(pred, coarse, guide, mask, band_axis), pred.ndim > 3
        else:
            from hsirestore.metrics._streaming import read_fusion

            fusion, is_batch = read_fusion(given, mask, band_axis)
        run = _Run(fusion, check_integer("block", block, 2, 1024))
        scores = score(run)
        result = scores.mean().filled() if reduction == "mean" else scores.filled()[slice(None) if is_batch else 0]
    notes = [
        Note(
            f"{name.upper()} leaves out {{}} (constant in coarse)",
            "band",
            (~run.varies & ~fusion.coarse.isnan().all(3).all(2)).any(0),
        ),
        Note(f"{name.upper()} has nothing to score in {{}}", "image", ~scores.counted()),
    ]
    known = [x.detach().nan_to_num(0, torch.inf, -torch.inf) for x in (fusion.coarse, fusion.guide) if x is not None]
    report(notes, [torch.stack(x.aminmax()) for x in known], DataRange(), stacklevel=3)
    return for_caller(result, given, name, None)
