"""What a score is: sums that can be gathered chunk by chunk, and the value that follows from them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, TypeAlias

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes
from hsirestore._core.tracing import may_need_gradient
from hsirestore.metrics._range import DataRange

Sums: TypeAlias = dict[str, Tensor]  # each (N, bands), or (N,); or one "map", which is (N, H, W)
Bounds: TypeAlias = list[tuple[float, Tensor, Tensor, float]]  # each holds if its values lie between its two numbers
# With the sums come bounds that hold if the cubes were ordinary: nothing undefined, and nothing too much for float32.
# A score that needs float64 is not asked for them.
Measured: TypeAlias = tuple[Sums, Callable[[], Bounds]]
Notes: TypeAlias = dict[str, Tensor]  # warnings, with "band{}" or "image{}" for those that each chooses, if any


class Partial(NamedTuple):
    """Scores, of which only the `defined` ones enter a mean. That keeps "left out" apart from a true NaN."""

    value: Tensor
    defined: Tensor | None = None  # None if all are

    def counted(self) -> Tensor:
        return torch.ones_like(self.value, dtype=torch.bool) if self.defined is None else self.defined

    def mean(self) -> "Partial":
        """Over the last axis."""
        if self.value.shape[-1] == 1:
            return Partial(self.value.squeeze(-1), None if self.defined is None else self.defined.squeeze(-1))
        if self.defined is None:
            return Partial(self.value.mean(-1))
        return average(self.filled(0).sum(-1), self.defined.sum(-1))

    def filled(self, undefined: float = torch.nan) -> Tensor:
        return self.value if self.defined is None else self.value.where(self.defined, undefined)


class Tally(NamedTuple):
    sums: Sums
    is_ordinary: bool  # then no rule for undefined parts can apply
    data_range: DataRange
    notes: Notes  # which the score adds to


class Score(ABC):
    name: ClassVar[str]
    higher_is_better: ClassVar[bool]
    loss: ClassVar[str | None] = None  # its twin in `losses`
    reductions: ClassVar[tuple[str, ...]] = ("mean", "image", "band")
    flaw: ClassVar[str]  # of a band that it leaves out

    within: ClassVar[str] = ""  # a score whose sums include its own
    needs_range: ClassVar[bool] = False
    needs_float64: ClassVar[bool] = False
    compiles_in_float32: ClassVar[bool] = False  # it keeps its own values in range
    is_physical: ClassVar[bool] = False  # it is given both cubes in a multiple of physical units
    bands_at_once: ClassVar[int | None] = 1  # the fewest that are worth measuring together; None if it needs all
    chunk: ClassVar[int] = 2**19  # values at once on a CPU, so that they and what is made of them stay in its cache
    side = 1  # of its window
    overlap = 0  # of neighbouring windows
    keeps_map = False  # of a value for each pixel
    counts_every_band = False  # as the papers' scripts do, even where it is undefined
    workspace: Tensor | None = None  # bytes that it may resize, and use again for each chunk

    @abstractmethod
    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        """The sums over one chunk of the cubes, which hold 0 wherever they are not valid."""

    def merge(self, first: Sums, second: Sums) -> Sums:
        """The sums over the same bands in two regions."""
        how = {"low": torch.minimum, "high": torch.maximum}
        return {name: how.get(name, torch.add)(x, second[name]) for name, x in first.items()}

    def by_band(self, tally: Tally) -> Partial:
        """`(N, bands)` scores. Unless a score says otherwise, its sums are a "total" of so many "terms"."""
        total, terms = tally.sums["total"], tally.sums["terms"]
        if tally.is_ordinary:
            return Partial(total / terms)
        return self.leave_out(tally, total / terms.clamp(min=1), terms == 0, total)

    def by_image(self, tally: Tally) -> Partial:
        """`(N,)` scores."""
        return self.by_band(tally).mean()

    def of_images(self, tally: Tally) -> Partial:
        """`by_image`, with a note of any image that has no score."""
        scores = self.by_image(tally)
        if scores.defined is not None:
            tally.notes[f"{self.name.upper()} has nothing to score in image{{}}"] = ~scores.defined
        return scores

    def reduced(self, tally: Tally, reduction: str) -> Tensor:
        if reduction == "pixel":
            return tally.sums["map"]
        scores = self.by_band(tally) if reduction == "band" else self.of_images(tally)
        return (scores.mean() if reduction == "mean" else scores).filled()

    def as_loss(self, cubes: Cubes, is_ordinary: bool) -> tuple[Tensor, Callable[[], bool]]:
        """The mean score of masked cubes, or 0, with no checks; and what tells whether they were indeed ordinary."""
        sums, bounds = self.measure(cubes, DataRange())
        mean = self.by_image(Tally(sums, is_ordinary, DataRange(), {})).mean()
        return mean.filled(0).to(cubes.pred.dtype), lambda: all_hold(bounds())

    def leave_out(self, tally: Tally, value: Tensor, undefined: Tensor, spoilt: Tensor) -> Partial:
        """Leave out the `undefined` bands, except those where `spoilt` shows a NaN prediction."""
        is_sound, measured = spoilt == spoilt, tally.sums["count"] > 0
        left_out = undefined & is_sound & measured
        verb = "counts, as the protocol does," if self.counts_every_band else "leaves out"
        tally.notes[f"{self.name.upper()} {verb} band{{}} ({self.flaw})"] = left_out.any(0)
        return Partial(value.where(is_sound, torch.nan), measured if self.counts_every_band else measured ^ left_out)


def average(total: Tensor, count: Tensor, is_ordinary: bool = False) -> Partial:
    return Partial(total / count) if is_ordinary else Partial(total / count.clamp(min=1), count > 0)


def ratio(top: Tensor, bottom: Tensor, undefined: Tensor, otherwise: float = 0) -> Tensor:
    """With no NaN in the gradient where it is `undefined`."""
    return (top / bottom.masked_fill(undefined, 1)).masked_fill(undefined, otherwise)


def root(squares: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0."""
    if not may_need_gradient():
        return squares.sqrt()
    is_zero = squares == 0
    return squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)


def between(x: Tensor, low: float = -math.inf, high: float = math.inf) -> Bounds:
    """That all of `x` lies there, as a NaN never does."""
    return [(low, *x.aminmax(), high)]


def moderate(squares: Tensor) -> Bounds:
    """That float32 sums of squares have neither overflowed nor lost their terms to underflow."""
    return between(squares, 1e-24, 1e36)


def all_hold(bounds: Bounds) -> bool:
    """This waits once for a GPU."""
    if bounds[0][1].is_cpu:
        return all(low < least.item() and most.item() < high for low, least, most, high in bounds)
    values = iter(torch.stack([end for bound in bounds for end in bound[1:3]]).tolist())
    return all(low < next(values) and next(values) < high for low, _, _, high in bounds)
