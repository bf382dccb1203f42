"""What the scores over sliding windows share."""

from abc import abstractmethod

import torch
from torch import Tensor

from hsirestore._core.batches import Cubes
from hsirestore._core.devices import widened
from hsirestore.metrics._range import DataRange
from hsirestore.metrics._score import Bounds, Measured, Score, between


class Windowed(Score):
    """The mean over the wholly valid windows of each band."""

    higher_is_better = True

    def __init__(self, window: object, side: int, must_fit: bool) -> None:
        """An image smaller than the window is an error if that `must_fit`, and otherwise has nothing to score."""
        self.window, self.side, self.overlap, self.must_fit = window, side, side - 1, must_fit

    @abstractmethod
    def windows(self, cubes: Cubes, data_range: DataRange) -> tuple[Tensor, Tensor | None, Bounds]:
        """The score of each window, which of them count unless all do, and the bounds that float32 needs."""

    def check_fits(self, height: int, width: int) -> bool:
        if self.must_fit and min(height, width) < self.side:
            raise ValueError(
                f"window={self.window!r} needs at least {self.side}×{self.side} pixels, got {height}×{width}"
            )
        return min(height, width) >= self.side

    def measure(self, cubes: Cubes, data_range: DataRange) -> Measured:
        count = cubes.pixels()
        if not self.check_fits(*cubes.target.shape[2:]):
            return {"count": count, "terms": 0 * count, "total": widened(0 * count)}, lambda: between(count, high=0)
        scores, counted, bounds = self.windows(cubes, data_range)
        if counted is None:
            total, terms = scores.sum((2, 3)), torch.full_like(count, scores.shape[2] * scores.shape[3])
        else:  # a NaN prediction spoils the score even if it lies in no whole window
            total, terms = scores.where(counted, 0).sum((2, 3)) + 0 * cubes.pred.sum((2, 3)), counted.sum((2, 3))
        sums = {"count": count, "terms": terms, "total": widened(total)}
        return sums, lambda: bounds + between(total if counted is None else total / terms)
