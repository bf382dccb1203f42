"""Families of parallel lines along which stripes may run: the rows, the columns, and a slant that is searched for."""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.algebra import local_mean, mix
from hsirestore._core.regions import Region
from hsirestore.noise.low_rank import SIGNIFICANT, BandNoise, diagonal_detail, principal_components
from hsirestore.noise.repeats import Marked

LONG = 128  # pixels, beyond which a scene may repeat itself along a line
_PATCHES, _CHANNELS = 128, 12  # how much of the sample is searched for a slant
_PRECISION = 0.15  # of its angle, in pixels from one end of the image to the other
_BESIDE = 6  # pixels off a line, at which stripes no longer agree

Places = tuple[Tensor, Tensor]  # the rows of some `(n, h, w)` pixels, as `(n, h, 1)`, and their columns, as `(n, 1, w)`


def places_in(region: Region) -> Places:
    rows, columns = (torch.arange(side.start, side.stop) for side in region)
    return rows[None, :, None], columns[None, None]


class Lines(NamedTuple):
    """The lines at `angle`, in radians from the columns, in an image of this size."""

    angle: float
    height: int
    width: int
    spacing: float = 1.0  # from one to the next, in pixels
    phase: float = 0.5  # how far into the first line the image starts, as a share of that

    @property
    def total(self) -> int:
        return int(self._extent(self.angle) / self.spacing + self.phase) + 1

    @property
    def length(self) -> float:
        return self._extent(self.angle - math.pi / 2) + 1

    def through(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Which line each pixel lies on, in a shape that broadcasts over the pixels."""
        if self.angle in (0, math.pi / 2):
            rows, columns = (rows, columns.new_zeros(())) if self.angle else (rows.new_zeros(()), columns)
        return (self._position(self.angle, rows, columns) / self.spacing + self.phase).long().clamp(0, self.total - 1)

    def weights(self, rows: Tensor, columns: Tensor) -> Tensor:
        """`(4, …)`: 1, and three slow cosines at the pixels' places along their lines."""
        along = (self._position(self.angle - math.pi / 2, rows, columns) + 0.5) / self.length
        # A scene that repeats itself is hidden from slow cosines, but not from a chirp.
        turns = along, 2 * along, 4 * self.length / LONG * along.square() if self.length > LONG else 3 * along
        return torch.stack([torch.ones_like(along), *(math.sqrt(2) * (math.pi * t).cos() for t in turns)]).float()

    def _position(self, angle: float, rows: Tensor, columns: Tensor) -> Tensor:
        """The distance across lines at `angle`, from the first that touches the image."""
        down, across = -math.sin(angle), math.cos(angle)
        first = min(0, down * (self.height - 1)) + min(0, across * (self.width - 1))
        return rows.double() * down + columns.double() * across - first

    def _extent(self, angle: float) -> float:
        return abs(math.sin(angle)) * (self.height - 1) + abs(math.cos(angle)) * (self.width - 1)


def stripe_directions(sample: Marked, places: Places, noise: BandNoise, height: int, width: int) -> tuple[Lines, ...]:
    """The columns and the rows, and before them any slant that the fine detail of some weak components shows."""
    upright = Lines(0, height, width), Lines(math.pi / 2, height, width)
    if len(whole := sample.usable.flatten(1).all(1).nonzero()[:_PATCHES, 0]) < 4:
        return upright
    white = mix(noise.whitening()[0], sample.values.index_select(1, whole))
    axes = principal_components(diagonal_detail(white).flatten(1))[1][:, min(3, len(white) // 3) :]
    chosen = (torch.linspace(0, 1, _CHANNELS).square() * (axes.shape[1] - 1) * 0.8).round().long().unique()
    channels = mix(axes[:, chosen].T, white).cpu()
    channels -= local_mean(channels, 5)
    channels /= channels.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1e-9)
    rows, columns = (place[whole.cpu()].expand_as(channels[0]).flatten() for place in places)
    if (slant := SlantSearch(channels.flatten(1), rows, columns, height, width).lines()) is None:
        return upright
    # Lines that nearly coincide would each take the same stripes.
    return slant, *(lines for lines in upright if abs(math.sin(lines.angle - slant.angle)) * lines.length > _BESIDE)


class SlantSearch:
    """Among `(channels, pixels)` values of unit variance, which lie at these rows and columns of an image."""

    def __init__(self, values: Tensor, rows: Tensor, columns: Tensor, height: int, width: int) -> None:
        self.values, self.energy = values, float(values.square().sum())
        self.rows, self.columns, self.size = rows, columns, (height, width)
        self.squares = dict[int, Tensor]()  # for each side, the square that each pixel lies in, numbered without gaps

    def lines(self) -> Lines | None:
        """Those along which the pixels agree. Stripes that were resampled by nearest neighbour have sharp edges."""
        if (angle := self._best_angle()) is None:
            return None
        narrow = Lines(angle, *self.size, spacing=0.25)
        sharp = max((self._with_edges(angle, along_rows) for along_rows in (False, True)), key=self._agreement)
        return sharp if self._agreement(sharp)[0] > 0.95 * self._agreement(narrow)[0] else narrow  # they are fewer

    def _agreement(self, lines: Lines, reach: int | None = None) -> tuple[float, float]:
        """The mean product of two pixels on one line, and in one square of side `reach`; and its error by chance."""
        group = lines.through(self.rows, self.columns)
        if reach is not None:
            if reach not in self.squares:
                place = self.rows // reach * (lines.width // reach + 1) + self.columns // reach
                self.squares[reach] = place.unique(return_inverse=True)[1]
            crossing = math.ceil(reach * math.sqrt(2) / lines.spacing) + 1  # no more lines than these cross a square
            group = self.squares[reach] * crossing + group % crossing
        counts = group.bincount()
        sums = self.values.new_zeros(len(self.values), len(counts)).index_add_(1, group, self.values)
        pairs = max(int((counts * (counts - 1)).sum()), 1) * len(self.values)
        return (float(sums.square().sum()) - self.energy) / pairs, math.sqrt(2 / pairs)

    def _best_angle(self) -> float | None:
        """Compare near pixels at all angles, and then ones three times as far apart at angles close to the best."""

        def agreement(angle: float) -> tuple[float, float]:
            return self._agreement(Lines(angle, *self.size, spacing=0.5), reach)

        step, reach = math.pi / 48, 16
        angles = [step * number for number in range(48) if number % 24]  # but for the columns and the rows
        while True:
            (score, error), angle = max((agreement(angle), angle) for angle in angles)
            if score < SIGNIFICANT * error:
                return None
            if step * max(self.size) < _PRECISION:
                break
            step, reach = step / 3, min(reach * 3, max(self.size))
            angles = [angle + step * number for number in range(-3, 4)]

        # They must clearly beat the nearest row or column. And a scene's own grain is far broader than that of stripes.
        is_slanted = score > 1.3 * agreement(angle - math.remainder(angle, math.pi / 2))[0]
        beside = max(agreement(angle + turn * _BESIDE / reach)[0] for turn in (-1, 1))
        return angle if is_slanted and score - beside > max(SIGNIFICANT * error, score / 2) else None

    def _with_edges(self, angle: float, along_rows: bool) -> Lines:
        """The lines whose edges fit best, a pixel apart along a row or else across the lines."""

        def lines(angle: float, phase: float) -> Lines:
            """With this `phase` at the image's centre, so that a small turn leaves them in place."""
            cos, sin, (height, width) = abs(math.cos(angle)), abs(math.sin(angle)), self.size
            spacing = max(cos, sin) if along_rows else 1
            centre = (sin * (height - 1) + cos * (width - 1)) / 2 / spacing
            return Lines(angle, height, width, spacing, (phase - centre) % 1)

        def best(angles: list[float], phases: list[float]) -> tuple[float, float]:
            return max(product(angles, phases), key=lambda place: self._agreement(lines(*place))[0])

        angle, phase = best([angle], [eighths / 8 for eighths in range(8)])
        for step in (1, 1 / 2, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32):
            turn, shift = step * 2 * _PRECISION / max(self.size), step / 8
            angle, phase = best([angle, angle - turn, angle + turn], [phase, phase - shift, phase + shift])
        return lines(angle, phase)
