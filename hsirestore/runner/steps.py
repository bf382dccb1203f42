"""What happens to one window, wherever it runs."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from hsirestore._core.layout import Array
from hsirestore._core.method import Method, Window
from hsirestore._core.regions import Region, cut_at


def without_bad_bands(x: Tensor, bad: Array | None) -> Tensor:
    if bad is None or not bad.any():
        return x
    return x.masked_fill(torch.tensor(bad, device=x.device)[:, None, None], torch.nan)


def apply(method: Method, fitted: Any, window: Window, x: Tensor, bad: Array | None, *guide: Tensor) -> Tensor:
    """The method's result for `window.covers`. If it keeps the bands, the bad ones are the input's, pixels repeated."""
    with method.settings():
        result = method.apply(fitted, window, without_bad_bands(x, bad), *guide)
    if bad is None or not bad.any() or not method.keeps_bad_bands or result.shape[1] != x.shape[1]:
        return result
    bands, scale = bad.nonzero()[0].tolist(), method.scale
    repeated = x[:, bands].repeat_interleave(scale, 2).repeat_interleave(scale, 3)
    result[:, bands] = 0  # in what it adds to other windows
    window.owns.within(window.covers).of(result)[:, bands] = window.owns.within(window.reads.scaled(scale)).of(repeated)
    return result


class Overlaps:
    """Which windows add to which. Where results overlap they are summed, so a method that blends weighs its own."""

    def __init__(self, windows: Sequence[Window]) -> None:
        owned = [window.owns for window in windows]
        self.rows = sorted({edge for region in owned for edge in (region.rows.start, region.rows.stop)})
        self.columns = sorted({edge for region in owned for edge in (region.columns.start, region.columns.stop)})

    def spills(self, window: Window) -> Iterator[tuple[tuple[int, int], Region]]:
        """Each part of the window's result that another window owns, after that window's corner."""
        pieces = product(cut_at(self.rows, window.covers.rows), cut_at(self.columns, window.covers.columns))
        for (row, rows), (column, columns) in pieces:
            if (owner := (self.rows[row], self.columns[column])) != window.owns.corner:
                yield owner, Region(rows, columns)


def cut_out(result: Tensor, window: Window, region: Region) -> tuple[Region, Tensor]:
    """A copy of part of a window's result, so that the rest can be freed."""
    return region, region.within(window.covers).of(result).clone()


def complete(result: Tensor, window: Window, additions: Sequence[tuple[Region, Tensor]]) -> Tensor:
    """What the window owns of its result, with what other windows add to it."""
    owned = window.owns.within(window.covers).of(result)
    if additions:
        owned = owned.clone()
    for region, values in additions:
        region.within(window.owns).of(owned).add_(values)
    return owned
