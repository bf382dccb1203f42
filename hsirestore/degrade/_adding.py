"""Adding any noise to any kind of cube."""

from collections.abc import Callable
from typing import TypeAlias, cast

import torch
from torch import Generator, Tensor

from hsirestore._core.checks import check_positive
from hsirestore._core.method import Method, Window
from hsirestore._core.values import check_scale
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, Source
from hsirestore.cubes.white import white_of
from hsirestore.degrade._dice import Dice
from hsirestore.runner import Output, run
from hsirestore.runner.steps import without_bad_bands

Noise: TypeAlias = Callable[[Tensor, Dice], Tensor]  # from (N, bands, H, W) values to noisy ones


class White:
    """A caller's `data_range`, and its `value`, which is 1 by default."""

    def __init__(self, data_range: float | None) -> None:
        self.data_range, self.value = (
            data_range,
            1.0 if data_range is None else check_positive("data_range", data_range),
        )


def add_noise(
    noise: Noise, cube: Cube, band_axis: int | None, generator: Generator | None, *, white: White | None = None
) -> Cube:
    """`white` is given for a noise that depends on it, and the cube is then checked to be on that scale."""
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
    source = as_source(cube, band_axis=band_axis)
    limit = None if white is None else white_of(source, white.data_range)
    if source.is_lazy or source.is_large_file:
        return cast(Cube, run(_LazyNoise(noise, source, generator, limit), source, Output(may_spill=True)))
    x = source.read()
    good = without_bad_bands(x, source.bad_bands)
    check_scale(good, limit)
    return cast(Cube, source.give_back(torch.where(good.isnan(), x, noise(good, Dice(x, generator)))))


class _LazyNoise(Method):
    """The seed is drawn at the call, so a chunk has the same noise whenever and wherever it is computed."""

    label = "degrading"

    def __init__(self, noise: Noise, source: Source, generator: Generator | None, white: float | None) -> None:
        pixel = torch.zeros(1, source.shape[1], 1, 1, device="cpu")
        dice = Dice(pixel, generator)
        self.seed = int(torch.randint(2**62, (), generator=generator, device=dice.device))
        dice.width, dice.columns = source.shape[3], slice(0, 1)
        noise(pixel, dice)  # so that a mistake in the options shows now
        self.noise, self.white, self.size = noise, white, source.shape[2:]

    def apply(self, fitted: None, window: Window, x: Tensor) -> Tensor:
        check_scale(x, self.white)
        return torch.where(x.isnan(), x, self.noise(x, Dice.for_window(x, self.seed, window.reads, self.size)))
