"""Cutting an image into regions."""

import sys
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")


class Region(NamedTuple):
    rows: slice
    columns: slice

    def grown(self, margin: int, height: int, width: int) -> "Region":
        """With `margin` more pixels on each side, as far as the image goes."""
        sides = zip(self, (height, width), strict=True)
        return Region(*(slice(max(side.start - margin, 0), min(side.stop + margin, size)) for side, size in sides))

    def within(self, outer: "Region") -> "Region":
        """The same pixels, counted from the corner of `outer`."""
        sides = zip(self, outer, strict=True)
        return Region(*(slice(side.start - base.start, side.stop - base.start) for side, base in sides))

    def scaled(self, scale: int) -> "Region":
        return Region(*(slice(side.start * scale, side.stop * scale) for side in self))


def spans(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def regions(height: int, width: int, tall: int, wide: int) -> list[Region]:
    """Regions of at most `tall` × `wide` pixels that cover the image, row by row."""
    return [Region(*sides) for sides in product(spans(height, tall), spans(width, wide))]


def with_progress(steps: Sequence[T], label: str, show: bool) -> Iterable[T]:
    """Show a bar on standard error once the work has taken two seconds."""
    return tqdm(steps, desc=label, unit="tile", delay=2, leave=False, disable=not show, file=sys.stderr)
