"""Finding stripes that no longer follow rows or columns, as after georectification."""

import math
from itertools import product

import torch
from torch import Tensor

from hsirestore._core.algebra import local_mean, mix
from hsirestore.noise.chance import SIGNIFICANT
from hsirestore.noise.cleaning import Cleaned
from hsirestore.noise.covariance import BandNoise, diagonal_detail
from hsirestore.noise.lines import Lines, Places
from hsirestore.noise.low_rank import principal_components

_PATCHES, _CHANNELS = 128, 12  # how much of the sample is searched
_FIRST_ANGLES = 48  # that are tried over 180°
_FIRST_REACH = 16  # pixels
_REFINEMENT = 3  # each stage of the search compares pixels this many times as far apart
_PRECISION = 0.15  # of the angle, in pixels from one end of the image to the other
_BETTER = 1.3  # the ratio by which they must beat the nearest row or column
_NARROW = 0.25  # pixels: the spacing for stripes whose edges are not sharp
_NEARLY = 0.95  # the share of the narrow lines' agreement from which sharp ones, which are fewer, are taken
_BESIDE = 6  # pixels off a line, at which stripes no longer agree
_PHASES = 8  # places of a sharp stripe's edge that are tried within a pixel


class Pixels:
    """`(channels, pixels)` values of unit variance, and where in an image they lie."""

    def __init__(self, values: Tensor, rows: Tensor, columns: Tensor, height: int, width: int) -> None:
        self.values, self.energy = values, float(values.square().sum())
        self.rows, self.columns, self.height, self.width = rows, columns, height, width
        self.squares = dict[int, Tensor]()  # for each side, the square that each pixel lies in, numbered without gaps

    def agreement(self, lines: Lines, reach: int | None = None) -> tuple[float, float]:
        """The mean product of two pixels on one line, and in one square of side `reach`; and its error by chance."""
        group = lines.through(self.rows, self.columns)
        if reach is not None:
            crossing = math.ceil(reach * math.sqrt(2) / lines.spacing) + 1  # no more lines than these cross a square
            group = self._squares(reach) * crossing + group % crossing
        counts = group.bincount()
        sums = self.values.new_zeros(len(self.values), len(counts)).index_add_(1, group, self.values)
        pairs = max(int((counts * (counts - 1)).sum()), 1) * len(self.values)
        return (float(sums.square().sum()) - self.energy) / pairs, math.sqrt(2 / pairs)

    def _squares(self, side: int) -> Tensor:
        if side not in self.squares:
            place = self.rows // side * (self.width // side + 1) + self.columns // side
            self.squares[side] = place.unique(return_inverse=True)[1]
        return self.squares[side]


def stripe_directions(sample: Cleaned, places: Places, noise: BandNoise, height: int, width: int) -> tuple[Lines, ...]:
    """The columns and the rows, and before them any slant that the fine detail of some weak components shows."""
    whole, slant = sample.marks.usable.flatten(1).all(1).nonzero()[:_PATCHES, 0], None
    if len(whole) >= 4:
        white = mix(noise.whitening()[0], sample.values.index_select(1, whole))
        axes = principal_components(diagonal_detail(white).flatten(1))[1][:, min(3, len(white) // 3) :]
        chosen = (torch.linspace(0, 1, _CHANNELS).square() * (axes.shape[1] - 1) * 0.8).round().long().unique()
        channels = mix(axes[:, chosen].T, white).cpu()
        channels -= local_mean(channels, 5)
        channels /= channels.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1e-9)
        rows, columns = (place[whole.cpu()].expand_as(channels[0]).flatten() for place in places)
        slant = find_slant(Pixels(channels.flatten(1), rows, columns, height, width))
    upright = Lines(0, height, width), Lines(math.pi / 2, height, width)
    if slant is None:
        return upright
    # Lines that nearly coincide would each take the same stripes.
    return slant, *(lines for lines in upright if abs(math.sin(lines.angle - slant.angle)) * lines.length > _BESIDE)


def find_slant(pixels: Pixels) -> Lines | None:
    """The slanted lines along which the pixels agree, if there are any."""
    angle = _best_angle(pixels)
    if angle is None:
        return None
    # Stripes that were resampled by nearest neighbour have sharp edges, a pixel apart along a row or across the lines.
    narrow = Lines(angle, pixels.height, pixels.width, _NARROW)
    sharp = max((_with_edges(pixels, angle, along_rows) for along_rows in (False, True)), key=pixels.agreement)
    return sharp if pixels.agreement(sharp)[0] > _NEARLY * pixels.agreement(narrow)[0] else narrow


def _best_angle(pixels: Pixels) -> float | None:
    """Compare near pixels at all angles, and then ever farther ones at angles close to the best."""
    size, step, reach = max(pixels.height, pixels.width), math.pi / _FIRST_ANGLES, _FIRST_REACH

    def agreement(angle: float) -> tuple[float, float]:
        return pixels.agreement(Lines(angle, pixels.height, pixels.width, 0.5), reach)

    angles = [step * number for number in range(_FIRST_ANGLES) if number % (_FIRST_ANGLES // 2)]
    while True:
        (score, error), angle = max((agreement(angle), angle) for angle in angles)
        if score < SIGNIFICANT * error:
            return None
        if step * size < _PRECISION:
            break
        step, reach = step / _REFINEMENT, min(reach * _REFINEMENT, size)
        angles = [angle + step * number for number in range(-_REFINEMENT, _REFINEMENT + 1)]

    # A scene's own grain is far broader than that of stripes.
    beside = max(agreement(angle + turn * _BESIDE / reach)[0] for turn in (-1, 1))
    is_slanted = score > _BETTER * agreement(angle - math.remainder(angle, math.pi / 2))[0]
    return angle if is_slanted and score - beside > max(SIGNIFICANT * error, score / 2) else None


def _with_edges(pixels: Pixels, angle: float, along_rows: bool) -> Lines:
    """The lines of a pixel's width whose edges fit best."""

    def lines(angle: float, phase: float) -> Lines:
        """With this `phase` at the image's centre, so that a small turn leaves them in place."""
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        spacing = max(cos, sin) if along_rows else 1
        centre = (sin * (pixels.height - 1) + cos * (pixels.width - 1)) / 2 / spacing
        return Lines(angle, pixels.height, pixels.width, spacing, (phase - centre) % 1)

    def agreement(place: tuple[float, float]) -> float:
        return pixels.agreement(lines(*place))[0]

    angle, phase = max(((angle, number / _PHASES) for number in range(_PHASES)), key=agreement)
    turn, shift = 2 * _PRECISION / max(pixels.height, pixels.width), 1 / _PHASES
    for step in (1, 1 / 2, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32):
        near = product((0, -step * turn, step * turn), (0, -step * shift, step * shift))
        angle, phase = max(((angle + a, phase + b) for a, b in near), key=agreement)
    return lines(angle, phase)
