"""The detail that a guide gives to the bands of one window. All is in standard units."""

import torch
from torch import Tensor, nn

from hsirestore._core.algebra import mix
from hsirestore.restore._drift import without_drift
from hsirestore.restore._enlarging import Estimate
from hsirestore.restore._groups import by_network
from hsirestore.restore._guide import detail, moved_back, nearby, without_gaps
from hsirestore.restore._pairing import Pairing
from hsirestore.restore._sensor import Sensor

_PRIOR = 0.6  # the weight of the whole image's gains, beside those of a place that has the usual amount of detail
_QUIET = 0.3  # of the usual variance of the detail: a mismatch far below it means nothing
_MISMATCH = 0.2, 0.6  # over the detail that the cube expects, from which the guide is doubted, and ignored


class Injection:
    """A band's detail is the guide's, times gains that change from place to place, as the materials do.

    Around each pixel, a ridge regression corrects the whole image's gains by what they leave unexplained there.
    """

    def __init__(self, guide: Tensor, pairing: Pairing, estimate: Estimate, network: nn.Module) -> None:
        self.gains, self.estimate = pairing.gains, estimate
        self.unseen, self.measured = unseen_detail(guide, pairing, estimate, network)
        self.channels = detail(mix(pairing.response, estimate.signal))
        products = nearby(self.channels[:, None] * self.channels).permute(2, 3, 0, 1)
        precision = (products + guide.new_full([len(self.channels)], _PRIOR).diag()).inverse()
        self.precision = precision.permute(2, 3, 0, 1).contiguous()

    def of(self, bands: slice) -> Tensor:
        left = detail(self.estimate.signal[bands]) - mix(self.gains[bands], self.channels)
        products, result = nearby(self.channels[:, None] * left), mix(self.gains[bands], self.unseen)
        for row, channel in zip(self.precision, self.measured, strict=True):
            result.addcmul_(self.estimate.sensor.enlarged((row[:, None] * products).sum(0)), channel)
        return result


def unseen_detail(guide: Tensor, pairing: Pairing, estimate: Estimate, network: nn.Module) -> tuple[Tensor, Tensor]:
    """What the guide's channels have that the cube's sensor cannot see, and the part of that which was measured.

    Where the guide is missing or disagrees with the cube, the network's guess stands in for it.
    """
    sensor, (filled, gaps), (down, across) = estimate.sensor, without_gaps(guide), pairing.shift
    weight = 1 - moved_back(gaps, (round(down), round(across)), sensor.scale).round()
    predicted = mix(pairing.response, estimate.coarse)
    fine = moved_back(mix(pairing.channels, filled), pairing.shift, sensor.scale)
    fine = without_drift(fine, predicted, pairing.strength, weight, sensor)
    excess = fine - sensor.enlarged(sensor.undone(predicted))

    mismatch, expected = (
        nearby(mix(pairing.strength[None], detail(x).square()))
        for x in (sensor.reduced(_faded(excess, weight, sensor)), predicted)
    )
    doubt = ((mismatch / (expected + _QUIET) - _MISMATCH[0]) / (_MISMATCH[1] - _MISMATCH[0])).clamp(0, 1)
    weight *= 1 - sensor.enlarged(doubt).clamp(0, 1)

    guess, trust = torch.zeros_like(excess), pairing.trust[:, None, None]
    if weight.min() < 1:
        strongest = sensor.as_bicubic(mix(pairing.response[: len(estimate.sharp) // 2], estimate.signal))
        guess[: len(strongest)] = sensor.unseen(by_network(network, strongest, sensor.scale))
    unseen = (guess + sensor.unseen(_faded(excess - guess, weight, sensor))) * trust
    return unseen, unseen * weight


def _faded(x: Tensor, weight: Tensor, sensor: Sensor) -> Tensor:
    """`x` less its local mean, so that it makes no edge where `weight` takes it to 0."""
    total, count = (nearby(sensor.reduced(part)) for part in (x * weight, weight))
    return (x - sensor.enlarged(total / count.clamp(min=1e-3))) * weight
