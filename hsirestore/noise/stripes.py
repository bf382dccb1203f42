"""A detector's stripe: an offset of its line, which grows with brightness as far as it is an error of gain."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore.noise.line_means import stripes_in
from hsirestore.noise.lines import Lines, Places
from hsirestore.noise.low_rank import BandNoise, band_sets
from hsirestore.noise.prediction import Predictor
from hsirestore.noise.repeats import Marked

_LEAST = 16  # pixels in a line for its mean to say anything, and lines for their statistics to
_NEGLIGIBLE = 0.15  # of the noise's deviation, in the most striped band
_ERROR = 0.1  # the variance of the error in a line's mean stripe, as a share of that of the stripes
_STEEPEST = 4  # a band's deviation over the distance from its mean to its black, at most


class Stripes(NamedTuple):
    """A value is `truth + offset · (base + slope · truth)`, in standard units.

    The slope is 0 for offsets alone, and for gains alone 1 over the distance from the average to the band's black.
    """

    lines: Lines
    offsets: Tensor  # (bands, lines), over the average scene
    base: Tensor  # (bands, 1)
    slope: Tensor  # (bands, 1)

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
        most = 0.5 / self.slope  # where a gain is off by more than half, a line is dead or the fit is wrong
        index, offsets = self.lines.through(*places).to(device), self.offsets.clamp(-most, most)
        return (offsets * self.base).to(device)[:, index], (1 + offsets * self.slope).to(device)[:, index]


class LineSums(NamedTuple):
    """Sums of some quantities along some of a family's lines."""

    lines: Tensor  # (lines,): which
    sums: Tensor  # (lines, k, quantities)

    @staticmethod
    def of(index: Tensor, values: Tensor, weights: Tensor) -> "LineSums":
        """From each pixel's line, `(pixels, quantities)` and `(k, pixels)` weights."""
        order = index.argsort(stable=True)
        lines, counts = index[order].unique_consecutive(return_counts=True)
        starts = counts.cumsum(0) - counts
        sums = [F.embedding_bag(order, values, starts, mode="sum", per_sample_weights=row[order]) for row in weights]
        return LineSums(lines, torch.stack(sums, 1).double())

    def merged(self, other: "LineSums") -> "LineSums":
        lines, places = torch.cat([self.lines, other.lines]).unique(return_inverse=True)
        sums = self.sums.new_zeros(len(lines), *self.sums.shape[1:])
        return LineSums(lines, sums.index_add_(0, places, torch.cat([self.sums, other.sums])))

    def whole(self, count: int) -> Tensor:
        """`(k, quantities, count)`: the sums of all the lines, with zeros for those that nothing was seen of."""
        return self.sums.new_zeros(count, *self.sums.shape[1:]).index_copy_(0, self.lines, self.sums).permute(1, 2, 0)


def sums_along(lines: Lines, pixels: Tensor, places: Places) -> list[LineSums]:
    """From `(pixels, bands + 1)` values, whose last band is 1 and which are all 0 where a pixel is not usable.

    A line far narrower than a pixel may hold only a short stretch of the image, on which the cosines see nothing. Then
    the scene is also measured along the mirror image of the lines.
    """
    rows, columns = (place.flatten() for place in torch.broadcast_tensors(*places))
    weights = lines.weights(rows, columns)
    mirrored = [(lines.width - 1 - columns, weights[:1])] if lines.spacing < 0.5 else []
    return [LineSums.of(lines.through(rows, across), pixels, by) for across, by in [(columns, weights), *mirrored]]


def mean_stripes(
    lines: Lines, sums: list[LineSums], earlier: tuple[Stripes, ...], noise: BandNoise, spread: Tensor, shared: float
) -> tuple[Tensor, Tensor] | None:
    """Each line's mean stripe and its mean value, as `(bands, lines)`, or `None` if there are no stripes.

    The `earlier` ones were taken out of the sums. Their means go back in, but not their gains. Neighbouring lines have
    this `shared` correlation in their noise, and `spread` takes the bands to the cube's units.
    """
    total, *mirrored = (part.whole(lines.total) for part in sums)
    count, sigma = total[0, -1], noise.sigma[:, None]
    if lines.length < _LEAST or (count / lines.spacing >= _LEAST).sum() * lines.spacing < _LEAST:
        return None
    for _, offsets, base, slope in (family for family in earlier if family.lines == lines):
        total[:, :-1] += offsets * (base + slope * (total[0, :-1] / count.clamp(min=1))) * total[:, -1:]
    profiles, stripes = _profiles(total)[:, :, count > 0] / sigma, torch.zeros_like(total[0, :-1])
    for part in mirrored:
        profiles[1:] += _profiles(part)[:, :, count > 0] / sigma
    for some in band_sets(len(sigma)):
        correlation = torch.eye(len(sigma[some])) if noise.correlation is None else noise.correlation[some, some]
        unit = 1 / (noise.sigma * spread)[some]
        stripes[some, count > 0] = stripes_in(profiles[:, some], lines, correlation, unit, shared)
    stripes *= count.sqrt() / count.clamp(min=count.max() / 4)
    if (stripes.square().mean(1) < _NEGLIGIBLE**2).all():
        return None
    return (stripes * sigma).float(), (total[0, :-1] / count.clamp(min=1)).float()


def _profiles(total: Tensor) -> Tensor:
    """From `(weights, bands + 1, lines)` sums: each line's mean and its means under the cosines, at equal noise."""
    values, weights, count = total[:, :-1], total[:, -1:], total[0, -1].clamp(min=1)
    plain = values[0] - values[0].sum(1, keepdim=True) / total[0, -1].sum() * weights[0]
    under_cosines = values[1:] - values[0] / count * weights[1:]  # made blind to a constant on the line's own pixels
    return torch.cat([plain[None], under_cosines]) / count.sqrt()


def fit_stripes(
    lines: Lines, stripes: Tensor, means: Tensor, sample: Marked, places: Places, predictor: Predictor
) -> Stripes:
    """From `mean_stripes`, and from how each line's misses in a striped sample rise with the prediction."""
    x, measured = sample.values.flatten(1), sample.measured().flatten(1)
    miss = predictor.z_scores(x).mul_(predictor.deviation)
    predicted, weight, index = x - miss, measured.float(), lines.through(*places).expand_as(sample.usable).flatten()
    count, predictions, misses, squares, products = (
        LineSums.of(index, (term * weight).T.contiguous().cpu(), torch.ones(1, len(index)).float()).sums[:, 0].T
        for term in (1, predicted, miss, predicted * predicted, predicted * miss)
    )
    level, offset = predictions / count.clamp(min=1), misses / count.clamp(min=1)
    spread, rise = squares - level * predictions, products - level * misses
    mean, square = (part.sum(1, keepdim=True) / count.sum(1, keepdim=True) for part in (predictions, squares))
    slope = (offset * rise).sum(1, True) / (offset * (offset * spread - rise * (level - mean))).sum(1, True)
    slope = slope.clamp(min=0).minimum(_STEEPEST / (square - mean.square()).sqrt()).nan_to_num(0, 0, 0).abs()
    base, slope = (1 - slope * mean.nan_to_num()).float(), slope.float()

    # The lines of a band that is mostly estimated show the stripes of other bands, and not its own.
    stripes = stripes * (3 * count.sum(1, keepdim=True) > 2 * int(sample.usable.sum()))
    seen = (base + slope * (means - stripes)).clamp(min=0)  # over black, a gain cannot be seen
    return Stripes(lines, stripes * seen * (1 + _ERROR) / (seen.square() + _ERROR), base, slope)
