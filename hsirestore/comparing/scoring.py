"""The scores in a table: ours, and the caller's own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from hsirestore import metrics
from hsirestore._core.checks import check_choice, check_positive
from hsirestore._core.layout import Array
from hsirestore._core.networks import as_input_of, evaluating
from hsirestore.cubes.scene import Scene
from hsirestore.metrics.protocols import ProtocolName, protocol_named

Score: TypeAlias = str | Callable[[Tensor, Tensor], Any]
Scores: TypeAlias = str | Iterable[Score] | Mapping[str, Score]


class Format(NamedTuple):
    title: str
    style: str  # for `format`
    best: Callable[[list[float]], float] | None


FORMATS = {
    "psnr": Format("PSNR (dB)", ".2f", max),
    "ssim": Format("SSIM", ".4f", max),
    "sam": Format("SAM (degrees)", ".3f", min),
    "ergas": Format("ERGAS", ".3f", min),
    "cc": Format("CC", ".4f", max),
    "rmse": Format("RMSE", ".4f", min),
    "mrae": Format("MRAE", ".4f", min),
    "uiqi": Format("UIQI", ".4f", max),
    "q2n": Format("Q2n", ".4f", max),
}
_IN_RADIANS = {"sam": Format("SAM (radians)", ".4f", min)}


class Scorer:
    """One of our own functions, such as `metrics.ergas`, stands for its name, and gets the scale and the protocol."""

    def __init__(self, scores: Scores, clamp: bool, scale: float | None, protocol: ProtocolName | None) -> None:
        if not isinstance(scores, Mapping):
            listed = [scores] if isinstance(scores, str) else list(scores)
            scores = {x if isinstance(x, str) else getattr(x, "__name__", type(x).__name__): x for x in listed}
            if len(scores) < len(set(listed)):
                raise ValueError("two scores have the same name; pass a mapping from names to scores")
        if not scores:
            raise ValueError("scores must not be empty")
        self.scores = {str(name): _ours(score) or score for name, score in scores.items()}
        self.clamp, self.protocol, self.formats = clamp, protocol, dict[str, Format]()
        self.scale = protocol_named(protocol).scale if scale is None else check_positive("scale", scale)
        known = FORMATS | _IN_RADIANS if protocol_named(protocol).in_radians else FORMATS
        for name, score in self.scores.items():
            if callable(score):
                self.formats[name] = Format(name, "#.5g", _best_of(score))
            else:
                own = known[check_choice("scores", score, list(known))]
                self.formats[name] = own if name == score else own._replace(title=name)

    def of(self, result: Tensor, truth: Tensor, inputs: Sequence[Any], units: Array | None) -> dict[str, float]:
        """The scale is that of the coarsest input. `units` are the gain and offset that make the cubes physical."""
        widths = [x.shape[-1] for x in inputs if getattr(x, "ndim", 0) == 3]
        (height, width), scale = truth.shape[1:], max(1, result.shape[-1] / min(widths, default=truth.shape[2]))
        if 0 <= result.shape[-2] - height < scale and 0 <= result.shape[-1] - width < scale:
            result = result[..., :height, :width]  # the reduced size was rounded up
        if result.shape != truth.shape:
            raise ValueError(f"the result must have the scene's shape, {tuple(truth.shape)}; got {tuple(result.shape)}")
        result, ours = result.clamp(0, 1) if self.clamp else result, {}
        if names := list(dict.fromkeys(score for score in self.scores.values() if isinstance(score, str))):
            pair: list[Any] = [result, truth]
            if units is not None:
                pair = [Scene(x.numpy(), scale_factor=units[0], offset=units[1]) for x in pair]
            scale = self.scale or scale
            ours = metrics.evaluate(*pair, scale=scale, scores=names, data_range=1, protocol=self.protocol).to_dict()
        return {
            name: ours[x] if isinstance(x, str) else _called(name, x, result, truth) for name, x in self.scores.items()
        }


def _ours(score: object) -> str | None:
    return next((name for name in FORMATS if score is getattr(metrics, name)), None)


def _best_of(score: object) -> Callable[[list[float]], float] | None:
    """By torchmetrics' attribute, which any function can be given too."""
    if isinstance(score, partial) and (name := _ours(score.func)):
        return FORMATS[name].best
    is_higher = getattr(score, "higher_is_better", None)
    return None if is_higher is None else max if is_higher else min


def _called(name: str, score: Callable[[Tensor, Tensor], Any], result: Tensor, truth: Tensor) -> float:
    pair = [as_input_of(score, x.clone()[None]) if isinstance(score, nn.Module) else x.clone() for x in (result, truth)]
    try:
        with torch.no_grad(), evaluating(score):
            return float(score(*pair))
    except Exception as error:
        raise ValueError(f"the score {name} gave no number for two {tuple(pair[0].shape)} tensors: {error}") from error
