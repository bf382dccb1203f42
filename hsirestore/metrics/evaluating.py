"""Several scores in one call."""

from collections.abc import Callable, Iterable
from typing import Any, Concatenate, cast

from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_choice
from hsirestore._core.layout import Array
from hsirestore.metrics._range import Range
from hsirestore.metrics._scoring import Arguments, ByImage, CubeLike, Overloaded, scored
from hsirestore.metrics.protocols import ProtocolName, protocol_named, scores_named
from hsirestore.metrics.record import USUAL, Scores, ScoresInRadians
from hsirestore.metrics.ssim import Window


def _overloaded(
    function: Callable[Concatenate[CubeLike, Arguments], Scores[Any]],
) -> Overloaded[Arguments, Scores[Tensor], Scores[Array], Scores[float]]:
    return cast(Any, function)  # type: ignore[no-any-return]


@_overloaded
def evaluate(
    pred: CubeLike,
    target: CubeLike,
    *,
    scale: float | None = None,
    scores: str | Iterable[str] | None = None,
    data_range: Range = None,
    clamp: bool = False,
    pooled: bool = False,
    ssim_window: Window | None = None,
    protocol: ProtocolName | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
    reduction: ByImage = "mean",
    progress: bool = False,
) -> Scores[Any]:
    """Several scores at once, for which a file is read only once. The other arguments are those of every score.

    Args:
        scale: The enlargement, or 1 for denoising. Without it ERGAS is `None`, as a guess would be off by that factor.
        scores: By default `"psnr"`, `"ssim"`, `"sam"`, `"ergas"`, `"cc"` and `"rmse"`. There are also `"mrae"`,
            `"uiqi"` and `"q2n"`. An image smaller than its window has an SSIM or a UIQI of NaN.
        clamp: First clamp the prediction to the `data_range`, as many scripts do.
        pooled: For PSNR, take one MSE over all the bands of an image.
        ssim_window: `"gaussian"` by default, or `"uniform"`.
        protocol: Give the numbers that the scripts of `"sspsr"` or `"qrnn3d"` print, quirks included. The first takes
            a `scale` of 4 unless it is told one, and the second gives SAM in radians.
        progress: Show a bar if the work on arrays or files takes long.

    Examples:
        >>> target = torch.linspace(0.5, 1, 3 * 16 * 16).view(3, 16, 16)
        >>> round(evaluate(target - 0.01, target, scale=1).to_dict()["psnr"], 2)
        40.0
    """
    chosen = scores_named(scores, scale, ssim_window, pooled, protocol)
    reduction = check_choice("reduction", reduction, ("mean", "image"))
    values = scored(chosen, pred, target, reduction, mask, band_axis, data_range, clamp, progress)
    named: dict[str, Any] = {score.name: value for score, value in zip(chosen, values, strict=True)}
    record = ScoresInRadians if protocol_named(protocol).in_radians else Scores
    return record(**named, names=USUAL if scores is None else tuple(named))
