"""Enlarging a cube with the help of a finer image of the same ground."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.algebra import detail, mix, ramp
from hsirestore._core.batches import Mask
from hsirestore._core.devices import on_device
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore._core.placement import Placement
from hsirestore.cubes.guides import as_guide
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, CubeLike
from hsirestore.degrade.psf import PSF
from hsirestore.noise.survey import Surveying
from hsirestore.restore._enlarging import MAX_SCALE, Enlargement, Enlarging, Estimate, Surveyed, Upscaler, by_network
from hsirestore.restore._pairing import Pairing, TileSurvey
from hsirestore.restore._registration import moved_back, nearby, with_room_to_shift, without_drift, without_gaps
from hsirestore.runner import Output, run

_PRIOR = 0.6  # the weight of the whole image's gains, beside those of a place that has the usual amount of detail
_QUIET = 0.3  # of the usual variance of the detail: a mismatch far below it means nothing
_MISMATCH = 0.2, 0.6  # over the detail that the cube expects, from which the guide is doubted, and ignored


@recorded
def sharpen(
    cube: Cube,
    guide: CubeLike,
    *,
    psf: PSF | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = True,
    model: Upscaler | None = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Cube:
    """Enlarge a cube to the pixel size of a finer pan, RGB or multispectral image, and give it that image's detail.

    It finds the scale, the guide's spectral response and units, the cube's blur, and a shift between the two. The
    result covers the cube's ground, and reduces to the cube to within its noise. Where the guide has no data or shows
    something else, the detail comes from the network. That, and the other arguments, are as in `upscale`.

    Args:
        guide: Any kind of cube of up to 64 bands, or one `(H, W)` image, 2 to 16 times as fine. If both are
            georeferenced, it may cover other ground too; otherwise its shape is a whole multiple of the cube's.
        mask: True where the cube is valid, per pixel or per value.
        band_axis: Where an array has its bands; it serves both.

    Examples:
        >>> from hsirestore import degrade, io
        >>> sharp = torch.from_numpy(io.sample().values()[:30])
        >>> small = degrade.downsample(sharp, 4, psf=degrade.PSF.gaussian(mtf=0.3))
        >>> sharpen(small, sharp[:10].mean(0)).shape
        torch.Size([30, 96, 96])
    """
    source = as_source(cube, band_axis=band_axis, mask=mask)
    finer, placement = as_guide(guide, source, band_axis, MAX_SCALE)
    method = _Sharpening(placement, psf, model, source.shape, source.work_device(device))
    result: Cube = run(method, source, Output(out, dtype, overwrite), progress, finer)
    return result


class _Sharpening(Enlarging):
    """The guide gives each band the detail that it explains, and the network works on what it does not."""

    label = "sharpening"

    def __init__(
        self, placement: Placement, psf: PSF | None, model: Upscaler | None, shape: Shape, device: torch.device
    ) -> None:
        super().__init__(placement.scale, psf, model, shape, device)
        self.placement = placement

    def fit(self, shape: Shape) -> list[Pass]:
        return [Surveying(shape, Surveyed), TileSurvey(self.placement, self.told)]

    def windows(self, shape: Shape) -> list[Window]:
        return [
            window._replace(guide=self.placement.in_guide(with_room_to_shift(window.reads, self.scale)))
            for window in super().windows(shape)
        ]

    def apply(self, fitted: tuple[Enlargement, Pairing | None], window: Window, x: Tensor, guide: Tensor) -> Tensor:
        (fit, pairing), guided = fitted, None
        if pairing is not None:
            guide = self.placement.laid_out(guide[0], with_room_to_shift(window.reads, self.scale))
            guide = pairing.units.standardise(pairing.fill.taken_from(guide)).to(self.device)
            guided = partial(_injection, guide, on_device(pairing, self.device))
        return self.enlarged(fit, window, x[0].contiguous(), guided)


def _injection(guide: Tensor, pairing: Pairing, estimate: Estimate) -> Callable[[slice], Tensor]:
    """A band's detail is the guide's, times gains that change from place to place, as the materials do.

    Around each pixel, a ridge regression corrects the whole image's gains by what they leave unexplained there.
    """
    unseen, measured = _unseen_detail(guide, pairing, estimate)
    channels = detail(mix(pairing.response, estimate.signal))
    products = nearby(channels[:, None] * channels).permute(2, 3, 0, 1)
    precision = (products + guide.new_full([len(channels)], _PRIOR).diag()).inverse().permute(2, 3, 0, 1).contiguous()

    def detail_of(bands: slice) -> Tensor:
        left = detail(estimate.signal[bands]) - mix(pairing.gains[bands], channels)
        products, result = nearby(channels[:, None] * left), mix(pairing.gains[bands], unseen)
        for row, channel in zip(precision, measured, strict=True):
            result.addcmul_(estimate.common.enlarged((row[:, None] * products).sum(0)), channel)
        return result

    return detail_of


def _unseen_detail(guide: Tensor, pairing: Pairing, estimate: Estimate) -> tuple[Tensor, Tensor]:
    """What the guide's channels have that the cube's sensor cannot see, and the part of that which was measured.

    Where the guide is missing or disagrees with the cube, the network's guess stands in for it.
    """
    sensor, (filled, gaps), (down, across) = estimate.common, without_gaps(guide), pairing.shift
    weight = 1 - moved_back(gaps, (round(down), round(across)), sensor.scale).round()

    def faded(x: Tensor) -> Tensor:
        """`x` less its local mean, so that it makes no edge where the weight takes it to 0."""
        total, count = (nearby(sensor.reduced(part)) for part in (x * weight, weight))
        return (x - sensor.enlarged(total / count.clamp(min=1e-3))) * weight

    predicted = mix(pairing.response, estimate.coarse)
    fine = moved_back(mix(pairing.channels, filled), pairing.shift, sensor.scale)
    fine = without_drift(fine, predicted, pairing.strength, weight, sensor)
    excess = fine - sensor.enlarged(sensor.undone(predicted))
    seen = sensor.reduced(faded(excess))
    mismatch, expected = (nearby(mix(pairing.strength[None], detail(x).square())) for x in (seen, predicted))
    weight *= 1 - sensor.enlarged(ramp(mismatch / (expected + _QUIET), *_MISMATCH)).clamp(0, 1)

    guess = torch.zeros_like(excess)
    if weight.min() < 1:
        strongest = sensor.as_bicubic(mix(pairing.response[: len(estimate.sharp) // 2], estimate.signal))
        guess[: len(strongest)] = sensor.unseen(by_network(estimate.network, strongest, sensor.scale))
    unseen = (guess + sensor.unseen(faded(excess - guess))) * pairing.trust[:, None, None]
    return unseen, unseen * weight
