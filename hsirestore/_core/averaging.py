"""Means, ratios and roots where some parts are undefined. No gradient from those parts is NaN."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.tracing import may_need_gradient


class Partial(NamedTuple):
    """Scores, of which only the `defined` ones enter a mean. That keeps "left out" apart from a true NaN."""

    value: Tensor
    defined: Tensor | None = None  # None if all are
    easy: Tensor | None = None  # those that may lower a mean, but never raise it

    def counted(self) -> Tensor:
        """Which enter the mean over the last axis."""
        defined = torch.ones_like(self.value, dtype=torch.bool) if self.defined is None else self.defined
        if self.easy is None:
            return defined
        usual = Partial(self.value, defined & ~self.easy).mean().filled()
        return defined & ~(self.easy & (self.value >= usual[..., None]))

    def mean(self) -> "Partial":
        """Over the last axis."""
        if self.value.shape[-1] == 1:
            return Partial(self.value.squeeze(-1), None if self.defined is None else self.defined.squeeze(-1))
        if self.defined is None:
            return Partial(self.value.mean(-1))
        counted = self.counted()
        count = counted.sum(-1)
        return Partial(self.value.where(counted, 0).sum(-1) / count.clamp(min=1), count > 0)

    def filled(self, undefined: float = torch.nan) -> Tensor:
        return self.value if self.defined is None else self.value.where(self.defined, undefined)


def ratio(top: Tensor, bottom: Tensor, undefined: Tensor, otherwise: float = 0) -> Tensor:
    return (top / bottom.masked_fill(undefined, 1)).masked_fill(undefined, otherwise)


def root(squares: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0."""
    if not may_need_gradient():
        return squares.sqrt()
    is_zero = squares == 0
    return squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
