"""A detector's stripe: an offset of its line, which grows with brightness as far as it is an error of gain."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore.noise.lines import Lines, LineSums, Places
from hsirestore.noise.prediction import Predictor

_ERROR = 0.1  # the variance of the error in a line's mean stripe, as a share of that of the stripes
_STEEPEST = 4  # a band's deviation over the distance from its mean to its black, at most
_MOST_GAIN = 0.5  # of its error; beyond it, a line is dead or the fit is wrong


class Growth(NamedTuple):
    """A stripe is `base + slope · truth` times as strong as over the average scene. Both are `(bands, 1)`.

    The slope is 0 for offsets alone, and for gains alone 1 over the distance from the average to the band's black.
    """

    base: Tensor
    slope: Tensor

    def over(self, truth: Tensor) -> Tensor:
        return self.base + self.slope * truth


class Stripes(NamedTuple):
    """A value is `truth + offset · growth.over(truth)`, in standard units."""

    lines: Lines
    offsets: Tensor  # (bands, lines)
    growth: Growth

    @staticmethod
    def of(lines: Lines, stripes: Tensor, means: Tensor, growth: Growth) -> "Stripes":
        """From each line's mean stripe and its mean value, as `(bands, lines)`. Over black, a gain cannot be seen."""
        seen = growth.over(means - stripes).clamp(min=0)
        return Stripes(lines, stripes * seen * (1 + _ERROR) / (seen.square() + _ERROR), growth)

    def size(self) -> Tensor:
        return self.offsets.square().mean(1).sqrt()

    def take_from(self, x: Tensor, places: Places) -> None:
        """In place, from `(bands, n, h, w)`."""
        offsets, gains = self._at(places, x.device)
        x.sub_(offsets).div_(gains)

    def added_to(self, x: Tensor, places: Places) -> Tensor:
        offsets, gains = self._at(places, x.device)
        return torch.addcmul(offsets, x, gains)

    def _at(self, places: Places, device: torch.device) -> tuple[Tensor, Tensor]:
        index, most = self.lines.through(*places).to(device), _MOST_GAIN / self.growth.slope
        offsets = self.offsets.clamp(-most, most)
        return (offsets * self.growth.base).to(device)[:, index], (1 + offsets * self.growth.slope).to(device)[:, index]


def fit_growth(lines: Lines, x: Tensor, measured: Tensor, places: Places, predictor: Predictor) -> Growth:
    """From a striped `(bands, n, h, w)` sample: how each line's misses rise with the prediction, for their mean."""
    miss = predictor.z_scores(x.flatten(1)).mul_(predictor.deviation)
    predicted, weight = x.flatten(1) - miss, measured.flatten(1).float()
    index = lines.through(*places).expand_as(x[0]).flatten()
    count, predictions, misses, squares, products = (
        LineSums.of(index, (term * weight).T.contiguous().cpu(), torch.ones(1, len(index)).float()).sums[:, 0].T
        for term in (1, predicted, miss, predicted * predicted, predicted * miss)
    )
    level, offset = predictions / count.clamp(min=1), misses / count.clamp(min=1)
    spread, rise = squares - level * predictions, products - level * misses
    mean, square = (part.sum(1, keepdim=True) / count.sum(1, keepdim=True) for part in (predictions, squares))
    slope = (offset * rise).sum(1, True) / (offset * (offset * spread - rise * (level - mean))).sum(1, True)
    slope = slope.clamp(min=0).minimum(_STEEPEST / (square - mean.square()).sqrt()).nan_to_num(0, 0, 0).abs()
    return Growth((1 - slope * mean.nan_to_num()).float(), slope.float())
