"""The scores, and `evaluate`."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from hsirestore._core.checks import check_choice, check_integer, check_number
from hsirestore._core.devices import moved
from hsirestore._core.layout import check_band_count
from hsirestore.cubes.masks import Mask
from hsirestore.cubes.pairs import Pair, as_pair
from hsirestore.cubes.source import CubeLike
from hsirestore.metrics._protocols import Protocol, protocol_named
from hsirestore.metrics._scoring import NAMES, DataRange, Scoring
from hsirestore.metrics._structure import WINDOWS
from hsirestore.metrics.record import Scores, ScoresInRadians

Window = Literal["gaussian", "uniform"]
ProtocolName = Literal["sspsr", "qrnn3d"]
ByBand = Literal["mean", "image", "band"]


def psnr(
    pred: CubeLike,
    target: CubeLike,
    *,
    data_range: DataRange = None,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Any:
    """Peak signal-to-noise ratio in dB: `10 log₁₀(data_range² / MSE)` for each band, then the mean over bands.

    `data_range` is 1 by default, and `"band_max"` takes each target band's maximum. A band without error scores
    `inf`. A band that is constant in the target enters the mean only if it lowers that, or if no band varies.

    >>> target = torch.zeros(2, 4, 4)
    >>> psnr(target + torch.tensor([0.1, 0.01]).view(2, 1, 1), target)
    tensor(30.)
    """
    return _score("psnr", as_pair(pred, target, band_axis, mask), reduction, data_range=data_range)


def ssim(
    pred: CubeLike,
    target: CubeLike,
    *,
    data_range: DataRange = None,
    window: Window = "gaussian",
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Any:
    """Structural similarity, averaged over the wholly valid windows of each band, and then over bands.

    `(2 μp μt + C1)(2 σpt + C2) / ((μp² + μt² + C1)(σp² + σt² + C2))`, with `C1 = (0.01 data_range)²` and
    `C2 = (0.03 data_range)²`. `"gaussian"` is the 11×11 window of Wang et al., with σ = 1.5. `"uniform"` is
    scikit-image's default 7×7 with sample covariance.

    >>> ssim(torch.full((1, 16, 16), 0.01), torch.full((1, 16, 16), 0.02))
    tensor(0.8333)
    """
    pair = as_pair(pred, target, band_axis, mask)
    _check_fits(window, len(WINDOWS[check_choice("window", window, list(WINDOWS))].taps), pair)
    return _score("ssim", pair, reduction, data_range=data_range, protocol=protocol_named(None, window))


def sam(
    pred: CubeLike,
    target: CubeLike,
    *,
    degrees: bool = True,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: Literal["mean", "image", "pixel"] = "mean",
) -> Any:
    """Spectral angle: `arccos(⟨p, t⟩ / (‖p‖ ‖t‖))` across each pixel's valid bands, then the mean over pixels.

    A zero target spectrum is left out, and a zero prediction counts as 90°.

    >>> sam(torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.ones(2, 1, 1))
    tensor(45.0000)
    """
    angle = _score("sam", as_pair(pred, target, band_axis, mask), reduction)
    return angle if degrees else angle * (math.pi / 180)


def ergas(
    pred: CubeLike,
    target: CubeLike,
    *,
    scale: float,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Any:
    """Relative global error: `100 / scale · √(mean over bands of (RMSE_b / mean(target_b))²)`.

    `scale` is the enlargement, at least 1, and 1 for denoising. A band whose mean is zero is left out.

    >>> ergas(torch.full((3, 4, 4), 1.1), torch.ones(3, 4, 4), scale=4)
    tensor(2.5000)
    """
    return _score("ergas", as_pair(pred, target, band_axis, mask), reduction, scale=check_number("scale", scale, 1))


def cc(
    pred: CubeLike, target: CubeLike, *, mask: Mask = None, band_axis: int | None = None, reduction: ByBand = "mean"
) -> Any:
    """Cross correlation: Pearson's coefficient for each band, then the mean over bands.

    A constant target band is left out, and a constant prediction counts as 0.

    >>> target = torch.rand(3, 8, 8)
    >>> cc(5 - 2 * target, target)
    tensor(-1.0000)
    """
    return _score("cc", as_pair(pred, target, band_axis, mask), reduction)


def rmse(
    pred: CubeLike,
    target: CubeLike,
    *,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: Literal["mean", "image", "band", "pixel"] = "mean",
) -> Any:
    """Root mean squared error over the whole cube, in its units.

    >>> rmse(torch.full((3, 4, 4), 0.5), torch.zeros(3, 4, 4))
    tensor(0.5000)
    """
    return _score("rmse", as_pair(pred, target, band_axis, mask), reduction)


def mrae(
    pred: CubeLike, target: CubeLike, *, mask: Mask = None, band_axis: int | None = None, reduction: ByBand = "mean"
) -> Any:
    """Mean relative absolute error: the mean of `|p − t| / |t|` in each band, then the mean over bands.

    A value that is zero in the target is left out.

    >>> mrae(torch.tensor([[[1.1, 3.0, 9.0]]]), torch.tensor([[[1.0, 2.0, 0.0]]]))
    tensor(0.3000)
    """
    return _score("mrae", as_pair(pred, target, band_axis, mask), reduction)


def uiqi(
    pred: CubeLike,
    target: CubeLike,
    *,
    window: int = 8,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByBand = "mean",
) -> Any:
    """Universal image quality index, averaged over the wholly valid square windows of each band, and then over bands.

    `2 μp μt / (μp² + μt²) · 2 σpt / (σp² + σt²)`, where a factor that is 0 / 0 counts as 1. From *A Universal Image
    Quality Index* (doi:10.1109/97.995823).

    >>> target = torch.rand(3, 16, 16)
    >>> uiqi(2 * target, target)
    tensor(0.6400)
    """
    pair, side = as_pair(pred, target, band_axis, mask), check_integer("window", window, 2, 1024)
    _check_fits(window, side, pair)
    return _score("uiqi", pair, reduction, side=side)


def q2n(
    pred: CubeLike,
    target: CubeLike,
    *,
    block: int = 32,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: Literal["mean", "image"] = "mean",
) -> Any:
    """UIQI for whole spectra, each taken as one hypercomplex number, in squares of `block` pixels side by side.

    From *Hypercomplex Quality Assessment of Multi/Hyperspectral Images* (doi:10.1109/LGRS.2009.2022650). The image is
    mirrored at its far edges, and in each square both cubes are standardised by the target's bands. A square counts
    by its valid pixels, and a band that is constant in it is left out there.

    >>> target = torch.rand(5, 40, 40)
    >>> q2n(target, target)
    tensor(1.)
    """
    pair = as_pair(pred, target, band_axis, mask)
    check_band_count(pair.target.shape)
    return _score("q2n", pair, reduction, side=check_integer("block", block, 2, 1024))


def evaluate(
    pred: CubeLike,
    target: CubeLike,
    *,
    scale: float | None = None,
    data_range: DataRange = None,
    ssim_window: Window | None = None,
    protocol: ProtocolName | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
    progress: bool = False,
) -> Scores[Any]:
    """PSNR, SSIM, SAM, ERGAS, CC and RMSE in one pass.

    Without `scale`, ERGAS is `None`, since a guess would be off by that factor. An image smaller than the SSIM
    window has an SSIM of NaN. `progress` shows a bar if the work takes long.

    `ssim_window` is `"gaussian"` by default. `protocol` gives the numbers that the scripts of `"sspsr"` or `"qrnn3d"`
    print, quirks included: the first takes a `scale` of 4 unless it is told one, and the second gives SAM in radians.

    >>> target = torch.linspace(0.5, 1, 3 * 16 * 16).view(3, 16, 16)
    >>> round(evaluate(target - 0.01, target, scale=1).to_dict()["psnr"], 2)
    40.0
    """
    pair = as_pair(pred, target, band_axis, mask)
    rules = protocol_named(protocol, ssim_window)
    scoring, names = gather_all(pair, scale, data_range, rules, progress)
    scores = {name: _for_caller(scoring.by_image(name).mean().filled(), pair) for name in names}
    scoring.warn(stacklevel=2)
    return (ScoresInRadians if rules.in_radians else Scores)(**{"ergas": None} | scores)


def gather_all(
    pair: Pair, scale: float | None, data_range: DataRange, protocol: Protocol, progress: bool = False
) -> tuple[Scoring, list[str]]:
    """The pass behind `evaluate`, and the names of the scores that it can give."""
    scale = protocol.scale if scale is None else check_number("scale", scale, 1)
    names = [name for name in NAMES if name != "ergas" or scale is not None]
    return Scoring(pair, names, data_range=data_range, protocol=protocol, scale=scale or 1, progress=progress), names


def _check_fits(window: object, side: int, pair: Pair) -> None:
    height, width = pair.target.shape[2:]
    if min(height, width) < side:
        raise ValueError(f"window={window!r} needs at least {side}×{side} pixels, got {height}×{width}")


def _score(name: str, pair: Pair, reduction: str, **options: Any) -> Any:
    finer = {"sam": ["pixel"], "q2n": [], "rmse": ["band", "pixel"]}.get(name, ["band"])
    check_choice("reduction", reduction, ["mean", "image", *finer])
    scoring = Scoring(pair, [name], keep_maps=reduction == "pixel", **options)
    if reduction == "pixel":
        result = scoring.by_pixel().rad2deg() if name == "sam" else scoring.by_pixel()
    elif reduction == "band":
        result = scoring.by_band(name).filled()
    else:
        scores = scoring.by_image(name)
        result = (scores.mean() if reduction == "mean" else scores).filled()
    scoring.warn(stacklevel=3)
    return _for_caller(result if pair.target.batched or reduction == "mean" else result[0], pair)


def _for_caller(result: Tensor, pair: Pair) -> Any:
    """A float or a float64 array for arrays. For tensors, float32 unless one of them is float64."""
    if not isinstance(pair.target.data, Tensor):
        return result.numpy() if result.ndim else result.item()
    double = torch.float64 in (pair.pred.data.dtype, pair.target.data.dtype)
    return moved(result, pair.target.device, torch.float64 if double else torch.float32)
