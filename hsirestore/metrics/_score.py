"""What a score is: sums that can be gathered part by part, and the value that follows from them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.averaging import Partial
from hsirestore._core.batches import Cubes
from hsirestore._core.checks import as_runs
from hsirestore.metrics._range import DataRange

Sums: TypeAlias = dict[str, Tensor]  # each (N, bands), or (N,); or one "map", which is (N, H, W)
Bounds: TypeAlias = list[tuple[float, Tensor, Tensor, float]]  # each holds if its values lie between its two numbers
# With the sums come bounds that hold if the cubes were ordinary: nothing undefined, and nothing too much for float32.
# A score that needs float64 is not asked for them.
Measured: TypeAlias = tuple[Sums, Callable[[], Bounds]]


class Note(NamedTuple):
    """Part of a warning, if any band or image is `chosen`."""

    text: str  # with {} for them
    noun: str
    chosen: Tensor

    def worded(self, chosen: Sequence[float]) -> str:
        return self.text.format(f"{self.noun}{'s' if sum(chosen) > 1 else ''} {as_runs(map(bool, chosen))}")


class Tally(NamedTuple):
    sums: Sums
    data_range: DataRange
    is_ordinary: bool  # then no rule for undefined parts can apply
    notes: list[Note]  # which the score adds to


class Score(ABC):
    name: ClassVar[str]
    higher_is_better: ClassVar[bool]
    loss: ClassVar[str | None] = None  # its twin in `losses`
    reductions: ClassVar[tuple[str, ...]] = ("mean", "image", "band")

    within: ClassVar[str] = ""  # a score whose sums include its own
    needs_range: ClassVar[bool] = False
    needs_float64: ClassVar[bool] = False
    compiles_in_float32: ClassVar[bool] = False  # it keeps its own values in range
    is_physical: ClassVar[bool] = False  # it is given both cubes in a multiple of physical units
    bands_at_once: ClassVar[int | None] = 1  # the fewest that are worth measuring together; None if it needs all
    chunk: ClassVar[int] = 2**20  # values at once on a CPU, so that they and what is made of them stay in its cache
    side = 1  # of its window
    overlap = 0  # of neighbouring windows
    keeps_map = False  # of a value for each pixel
    counts_every_band = False  # as the papers' scripts do, even where it is undefined

    @abstractmethod
    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        """The sums over one part of the cubes, which hold 0 wherever they are not valid."""

    def merge(self, parts: Sums) -> Sums:
        """The sums over the same bands in several regions, from those of each along a first axis."""
        how = {"low": torch.amin, "high": torch.amax}
        return {name: how.get(name, torch.sum)(sums, 0) for name, sums in parts.items()}

    def by_band(self, tally: Tally) -> Partial:
        """`(N, bands)` scores."""
        raise NotImplementedError(f"{self.name} has no value for a band")

    def by_image(self, tally: Tally) -> Partial:
        """`(N,)` scores."""
        return self.by_band(tally).mean()

    def settled(self, tally: Tally, scores: Partial, noun: str, is_averaged: bool) -> Partial:
        """The scores of bands or images, without those that the others show to be meaningless."""
        return scores

    def of_images(self, tally: Tally) -> Partial:
        """`by_image`, with a note of any image that has no score."""
        scores = self.by_image(tally)
        if scores.defined is not None:
            tally.notes.append(Note(f"{self.name.upper()} has nothing to score in {{}}", "image", ~scores.defined))
        return scores

    def reduced(self, tally: Tally, reduction: str) -> Tensor:
        if reduction == "pixel":
            return tally.sums["map"]
        if reduction == "band":
            return self.settled(tally, self.by_band(tally), "band", is_averaged=False).filled()
        scores = self.settled(tally, self.of_images(tally), "image", is_averaged=reduction == "mean")
        return (scores.mean() if reduction == "mean" else scores).filled()

    def differentiable(self, cubes: Cubes) -> Tensor:
        """The mean score of masked cubes, or 0 if they have none, with its gradient and without checks or warnings."""
        sums, _ = self.measure(cubes, DataRange())
        return self.by_image(Tally(sums, DataRange(), False, [])).mean().filled(0).to(cubes.pred.dtype)

    def if_ordinary(self, cubes: Cubes) -> Tensor | None:
        """The same for cubes without a mask, and quicker, if their values show that they are ordinary."""
        sums, bounds = self.measure(cubes, DataRange())
        tally = Tally(sums, DataRange(), True, [])
        return self.by_image(tally).value.mean().to(cubes.pred.dtype) if all_hold(bounds()) else None

    def leave_out(self, tally: Tally, value: Tensor, undefined: Tensor, why: str, spoilt: Tensor) -> Partial:
        """Leave out the `undefined` bands, except those where `spoilt` shows a NaN prediction."""
        is_sound, measured = spoilt == spoilt, tally.sums["count"] > 0
        left_out = undefined & is_sound & measured
        verb = "counts, as the protocol does," if self.counts_every_band else "leaves out"
        tally.notes.append(Note(f"{self.name.upper()} {verb} {{}} ({why})", "band", left_out.any(0)))
        return Partial(value.where(is_sound, torch.nan), measured if self.counts_every_band else measured ^ left_out)

    def mean_of_terms(self, tally: Tally, why: str) -> Partial:
        """For a score whose sums are a "total" of so many "terms" in each band."""
        total, terms = tally.sums["total"], tally.sums["terms"]
        if tally.is_ordinary:
            return Partial(total / terms)
        return self.leave_out(tally, total / terms.clamp(min=1), terms == 0, why, total)


def between(x: Tensor, low: float = -math.inf, high: float = math.inf) -> Bounds:
    """That all of `x` lies there, as a NaN never does."""
    least, most = x.aminmax()
    return [(low, least, most, high)]


def moderate(squares: Tensor) -> Bounds:
    """That float32 sums of squares have neither overflowed nor lost their terms to underflow."""
    return between(squares, 1e-24, 1e36)


def all_hold(bounds: Bounds) -> bool:
    """This waits once for a GPU."""
    if bounds[0][1].is_cpu:
        return all(low < least.item() and most.item() < high for low, least, most, high in bounds)
    values = iter(torch.stack([end for bound in bounds for end in bound[1:3]]).tolist())
    return all(low < next(values) and next(values) < high for low, _, _, high in bounds)
