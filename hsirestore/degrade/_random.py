"""Random draws for each band of each image, and the record of them."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Generator, Tensor

from hsirestore._core.checks import check_integer
from hsirestore._core.devices import uploaded, wide_device
from hsirestore._core.regions import ALL
from hsirestore._core.seeding import next_seed
from hsirestore.degrade._options import Per

Drawn: TypeAlias = dict[str, Tensor]


class Recording(NamedTuple):
    """A module's `draw` passes this to its function as the `generator`, and the function fills `drawn`."""

    generator: Generator | None
    drawn: Drawn

    def __str__(self) -> str:  # for a scene's history
        return "torch's own" if self.generator is None else f"seed {self.generator.initial_seed()}"


def checked_generator(generator: Generator | Recording | None) -> tuple[Generator | None, Drawn | None]:
    own, drawn = generator if isinstance(generator, Recording) else (generator, None)
    if own is not None and not isinstance(own, Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(own).__name__}")
    return own, drawn


class RandomSource:
    """Draws that broadcast over `like`, an `(N, bands, H, W)` tensor.

    They are made where the generator lives, so a CPU generator gives the same noise for a cube on any device.
    """

    images = rows = columns = ALL  # the part of the whole batch that `like` shows

    def __init__(self, like: Tensor, generator: Generator | None, drawn: Drawn | None = None) -> None:
        self.like, self.drawn = like, drawn
        self.device = like.device if generator is None else generator.device
        self.shared = self.own = generator  # for the draws of a band or a column, and for those of each value
        self.shape = self.count, _, self.height, self.width = like.shape  # the last three are of the whole batch

    def note(self, name: str, value: Tensor | float, per: Literal["image", "band", "column"]) -> None:
        """Put what broadcasts over `like` on the record, as `(N,)`, `(N, bands)` or `(N, bands, W)`."""
        if self.drawn is not None:
            whole = value if isinstance(value, Tensor) else self.like.new_full((), value)
            lines = whole.expand(*self.shape[:2], 1, self.width)[:, :, 0]
            self.drawn[name] = {"image": lines[:, 0, 0], "band": lines[:, :, 0], "column": lines}[per].clone()

    def sigma(self, levels: Tensor | tuple[float, float], per: Per) -> Tensor | float:
        """The noise's level, from what `checked_sigma` gave. It goes on the record."""
        if isinstance(levels, tuple):
            (low, high), share = levels, self.uniform()  # even for one number, so a seed has one noise at every level
            sigma = low if low == high else low + (high - low) * (share if per == "band" else share[:, :1])
        else:
            count, each = (self.shape[1], "a band") if per == "band" else (self.count, "an image")
            if (shape := tuple(levels.shape)) not in ((), (count,)):
                raise ValueError(f'with per="{per}", sigma must have one value {each}, ({count},); got {shape}')
            levels = uploaded(levels, self.like.device, self.like.dtype).expand(count)[:, None, None]
            sigma = levels if per == "band" else levels[self.images, None]
        self.note("sigma", sigma, per)
        return sigma

    def uniform(self, width: int = 1) -> Tensor:
        """One for each band, or for each of its columns."""
        return self._draw(torch.rand, self.shared, (*self.shape[:2], 1, width))

    def uniform_values(self, bands: int | None = None) -> Tensor:
        """One for each value, or for each pixel of so many `bands`."""
        return self._draw(torch.rand, self.own, (self.shape[0], bands or self.shape[1], *self.shape[2:]))

    def normal(self, width: int) -> Tensor:
        """One for each of so many lines of each band."""
        return self._draw(torch.randn, self.shared, (*self.shape[:2], 1, width))

    def normal_values(self, sigma: Tensor | float = 1.0, more: int = 0) -> Tensor:
        """One for each value, and for so many `more` rows and columns."""
        images, bands, height, width = self.shape
        shape = images, bands, height + more, width + more
        if isinstance(sigma, float) and self.like.dtype == torch.float32:  # which saves a pass over the values
            return self._draw(partial(torch.normal, 0.0, sigma), self.own, shape)
        return self._draw(torch.randn, self.own, shape).mul_(sigma)

    def poisson(self, rate: Tensor) -> Tensor:
        device, generator = wide_device(self.device), self.own  # MPS has no Poisson kernel
        if generator is not None and device != self.device:
            generator = Generator().manual_seed(next_seed(generator))
        return uploaded(torch.poisson(rate.to(device), generator), self.like.device)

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
        total = self.shape[1]
        if isinstance(bands, int):
            return self.band_ranks() < check_integer("bands", bands, 0, total)
        chosen = torch.full((total, 1, 1), bands is None, device=self.like.device)
        for band in bands or []:
            chosen[check_integer("an index in bands", band, -total, total - 1)].fill_(True)
        return chosen

    def _draw(self, sampler: Callable[..., Tensor], generator: Generator | None, shape: tuple[int, ...]) -> Tensor:
        # Always float32, so that a seed gives the same noise whatever the cube's dtype.
        draws = sampler(shape, generator=generator, device=self.device, dtype=torch.float32)
        return uploaded(draws, self.like.device, self.like.dtype)
