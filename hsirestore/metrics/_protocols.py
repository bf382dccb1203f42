"""The ways in which two papers' public scripts score, beside our own."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.checks import check_choice
from hsirestore.metrics._angles import angles
from hsirestore.metrics._blocks import Block

_QRNN3D_EPSILON = 1e-8
_ROUNDING = 1e-6  # by which a cosine may pass 1, as it does by chance in the script's float32


class Protocol(NamedTuple):
    window: str = "gaussian"
    ssim_range: float = 1.0  # times the data range
    scale: float | None = None  # for ERGAS, if none is given
    counts_every_band: tuple[str, ...] = ()  # the scores that leave out no band, even where they are undefined
    angles: Callable[[Block, Tensor], tuple[Tensor, Tensor]] | None = None  # in place of `angles`; it takes the ranges
    in_radians: bool = False


def _between_nonzero_spectra(block: Block, _: Tensor) -> tuple[Tensor, Tensor]:
    angle, defined = angles(block)
    defined &= (block.masked().pred != 0).any(1).to(defined.device)
    return angle.where(defined, 0), defined


def _with_epsilon(block: Block, data_range: Tensor) -> tuple[Tensor, Tensor]:
    """`arccos((⟨p, t⟩ + ε) / ((‖p‖ + ε)(‖t‖ + ε)))`, which has no value for most spectra beside a zero one."""
    cosines = []
    for _, part in block.split(2):
        pred, target = (x / data_range[:, :, None, None] for x in part.masked().in_double()[:2])
        lengths = (pred.square().sum(1).sqrt() + _QRNN3D_EPSILON) * (target.square().sum(1).sqrt() + _QRNN3D_EPSILON)
        cosines.append(((pred * target).sum(1) + _QRNN3D_EPSILON) / lengths)
    cosine, defined = torch.cat(cosines, 1), (~block.target.isnan()).any(1).to(cosines[0].device)
    return cosine.where(cosine > 1 + _ROUNDING, cosine.clamp(-1, 1)).arccos().where(defined, 0), defined


OURS = Protocol()
PROTOCOLS = {
    "sspsr": Protocol("uniform", scale=4, counts_every_band=("psnr", "ergas", "cc"), angles=_between_nonzero_spectra),
    "qrnn3d": Protocol("uniform", ssim_range=2, counts_every_band=("psnr",), angles=_with_epsilon, in_radians=True),
}


def protocol_named(name: str | None, ssim_window: str | None) -> Protocol:
    if name is None:
        return OURS._replace(window=check_choice("ssim_window", ssim_window or OURS.window, ("gaussian", "uniform")))
    protocol = PROTOCOLS[check_choice("protocol", name, list(PROTOCOLS))]
    if ssim_window not in (None, protocol.window):
        raise ValueError(f"protocol {name!r} has a {protocol.window} SSIM window, so it cannot take {ssim_window!r}")
    return protocol
