"""The scores under their names, and the ways in which two papers' public scripts score, beside our own."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes
from hsirestore._core.checks import ArgumentError, check_choice, check_number
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Measured, Score
from hsirestore.metrics.cc import CC
from hsirestore.metrics.errors import ERGAS, MRAE, PSNR, RMSE
from hsirestore.metrics.q2n import Q2n
from hsirestore.metrics.record import NAMES, USUAL
from hsirestore.metrics.sam import SAM
from hsirestore.metrics.ssim import SSIM, TAPS, UIQI

ProtocolName: TypeAlias = Literal["sspsr", "qrnn3d"]
_QRNN3D_EPSILON = 1e-8
_ROUNDING = 1e-6  # by which a cosine may pass 1, as it does by chance in the script's float32


class _BetweenNonzeroSpectra(SAM):
    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        target = cubes.target * (cubes.pred != 0).any(1, keepdim=True)
        return super().measure(Cubes(cubes.pred, target, cubes.valid), data_range)


class _WithEpsilon(SAM):
    """`arccos((⟨p, t⟩ + ε) / ((‖p‖ + ε)(‖t‖ + ε)))`, which has no value for most spectra beside a zero one."""

    needs_float64, needs_range = True, True

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        pred, target = (x / data_range.span_for(x) for x in (cubes.pred, cubes.target))
        lengths = (pred.square().sum(1).sqrt() + _QRNN3D_EPSILON) * (target.square().sum(1).sqrt() + _QRNN3D_EPSILON)
        cosine: Tensor = ((pred * target).sum(1) + _QRNN3D_EPSILON) / lengths
        defined = torch.ones_like(cosine, dtype=torch.bool) if cubes.valid is None else cubes.valid.any(1)
        angle = cosine.where(cosine > 1 + _ROUNDING, cosine.clamp(-1, 1)).arccos()
        return self.summed(angle.where(defined, 0), defined), list


class Protocol(NamedTuple):
    window: str | None = None  # for SSIM, if it allows only one
    ssim_range: float = 1.0  # times the data range
    scale: float | None = None  # for ERGAS, if none is given
    counts_every_band: tuple[str, ...] = ()  # the scores that leave out no band, even where they are undefined
    sam: type[SAM] | None = None  # in place of ours
    in_radians: bool = False


_PROTOCOLS = {
    "sspsr": Protocol("uniform", scale=4, counts_every_band=("psnr", "ergas", "cc"), sam=_BetweenNonzeroSpectra),
    "qrnn3d": Protocol("uniform", ssim_range=2.0, counts_every_band=("psnr",), sam=_WithEpsilon, in_radians=True),
}


def protocol_named(name: str | None) -> Protocol:
    return Protocol() if name is None else _PROTOCOLS[check_choice("protocol", name, list(_PROTOCOLS))]


def scores_named(
    names: str | Iterable[str] | None, scale: float | None, window: str | None, pooled: bool, protocol: str | None
) -> list[Score]:
    """By default the usual six, or five if there is no scale for ERGAS."""
    rules = protocol_named(protocol)
    if rules.window and window not in (None, rules.window):
        raise ValueError(f"protocol {protocol!r} has a {rules.window} SSIM window, so it cannot take {window!r}")
    if protocol and pooled:
        raise ValueError(f"protocol {protocol!r} averages the PSNR of each band, so it cannot take pooled=True")
    scale = rules.scale if scale is None else check_number("scale", scale, 1)
    if names is None:
        names = [name for name in USUAL if name != "ergas" or scale is not None]
    names = [check_choice("scores", name, NAMES) for name in ([names] if isinstance(names, str) else names)]
    if not names:
        raise ValueError("scores must name at least one score")
    if "ergas" in names and scale is None:
        raise ArgumentError("ERGAS needs ", "scale", ": the enlargement, or 1 for denoising")
    scores = {
        "psnr": PSNR(pooled, "psnr" in rules.counts_every_band),
        "ssim": SSIM(check_choice("ssim_window", window or rules.window or "gaussian", list(TAPS)), rules.ssim_range),
        "sam": (rules.sam or SAM)(not rules.in_radians),
        "ergas": ERGAS(scale or 1, "ergas" in rules.counts_every_band),
        "cc": CC("cc" in rules.counts_every_band),
        "rmse": RMSE(),
        "mrae": MRAE(),
        "uiqi": UIQI(),
        "q2n": Q2n(),
    }
    return [scores[name] for name in dict.fromkeys(names)]
