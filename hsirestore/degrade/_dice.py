"""Random draws for each band of each image."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Generator, Tensor

from hsirestore._core.checks import check_integer
from hsirestore._core.regions import ALL, Region

Bands: TypeAlias = int | Sequence[int] | None


def checked_bands(bands: Bands) -> int | list[int] | None:
    if bands is None or not isinstance(bands, Iterable):
        return None if bands is None else check_integer("bands", bands, 0)
    indices = bands.tolist() if isinstance(bands, Tensor) else bands
    return [check_integer("an index in bands", band, -sys.maxsize) for band in indices]


class Dice:
    """Draws that broadcast over `like`, an `(N, bands, H, W)` tensor.

    They are made where the generator lives, so a CPU generator gives the same noise for a cube on any device.
    """

    def __init__(self, like: Tensor, generator: Generator | None) -> None:
        self.like = like
        self.device = like.device if generator is None else generator.device
        self.shared = self.own = generator  # for the draws of a band or a column, and for those of each value
        self.height, self.width = like.shape[2:]  # of the whole image
        self.rows, self.columns = ALL, ALL  # the part of it that `like` shows

    @staticmethod
    def for_window(like: Tensor, seed: int, region: Region, size: tuple[int, int]) -> "Dice":
        """Every window of an image makes the same draws for its bands and columns, and its own for each value."""
        dice = Dice(like, Generator().manual_seed(seed))
        dice.own = Generator().manual_seed(int(np.random.SeedSequence([seed, *region.corner]).generate_state(1)[0]))
        (dice.height, dice.width), (dice.rows, dice.columns) = size, region
        return dice

    def uniform(self, width: int = 1) -> Tensor:
        """One for each band, or for each of its columns."""
        return self._draw(torch.rand, self.shared, 1, width)

    def uniform_values(self) -> Tensor:
        return self._draw(torch.rand, self.own, *self.like.shape[2:])

    def normal(self, width: int) -> Tensor:
        """One for each of so many lines of each band."""
        return self._draw(torch.randn, self.shared, 1, width)

    def normal_values(self, more: int = 0) -> Tensor:
        """One for each value, and for so many `more` rows and columns."""
        return self._draw(torch.randn, self.own, self.like.shape[2] + more, self.like.shape[3] + more)

    def poisson(self, rate: Tensor) -> Tensor:
        device = "cpu" if self.device.type == "mps" else self.device  # MPS has no Poisson kernel
        return torch.poisson(rate.to(device), self.own).to(self.like.device)

    def integers(self, low: int, high: int, width: int = 1) -> Tensor:
        """Whole numbers from `low` to `high`, ends included."""
        return low + (self.uniform(width) * (high - low + 1)).long().clamp(max=high - low)

    def ranks(self) -> Tensor:
        """A random order of the columns of each band."""
        return self.uniform(self.width).argsort(-1)

    def band_ranks(self) -> Tensor:
        """A random order of the bands of each image."""
        return self.uniform().argsort(1)

    def bands(self, bands: int | list[int] | None) -> Tensor:
        """True on the chosen bands: a count to draw, a list of indices, or `None` for all."""
        total = self.like.shape[1]
        if isinstance(bands, int):
            return self.band_ranks() < check_integer("bands", bands, 0, total)
        chosen = torch.full((total, 1, 1), bands is None, device=self.like.device)
        for band in bands or []:
            chosen[check_integer("an index in bands", band, -total, total - 1)].fill_(True)
        return chosen

    def _draw(self, sampler: Callable[..., Tensor], generator: Generator | None, height: int, width: int) -> Tensor:
        shape = (*self.like.shape[:2], height, width)
        # Always float32, so that a seed gives the same noise whatever the cube's dtype.
        return sampler(shape, generator=generator, device=self.device, dtype=torch.float32).to(self.like)
