"""Cutting an image into regions."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeVar

ALL = slice(None)
Images = TypeVar("Images", bound=Any)


class Region(NamedTuple):
    rows: slice
    columns: slice

    @property
    def size(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def corner(self) -> tuple[int, int]:
        return self.rows.start, self.columns.start

    def of(self, x: Images) -> Images:
        """This part of a `(…, H, W)` tensor or array."""
        part: Images = x[..., self.rows, self.columns]
        return part

    def grown(self, margin: int, height: int, width: int) -> "Region":
        """With `margin` more pixels on each side, as far as the image goes."""
        sides = zip(self, (height, width), strict=True)
        return Region(*(slice(max(side.start - margin, 0), min(side.stop + margin, size)) for side, size in sides))

    def extended(self, overhang: int, height: int, width: int) -> "Region":
        """With `overhang` more pixels below and to the right, as far as the image goes."""
        sides = zip(self, (height, width), strict=True)
        return Region(*(slice(side.start, min(side.stop + overhang, size)) for side, size in sides))

    def within(self, outer: "Region") -> "Region":
        """The same pixels, counted from the corner of `outer`."""
        return Region(*(shifted(side, -base.start) for side, base in zip(self, outer, strict=True)))

    def scaled(self, scale: int) -> "Region":
        return Region(*(slice(side.start * scale, side.stop * scale) for side in self))


def shifted(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def spans(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def long_spans(size: int, step: int, least: int, overlap: int = 0) -> list[slice]:
    """As `spans`, but the last has `least` pixels or more if `size` has, and the others reach `overlap` further.

    >>> [(span.start, span.stop) for span in long_spans(10, 4, least=3, overlap=2)]
    [(0, 6), (4, 10)]
    """
    last = max(size - least, 0) // step * step
    return [*(slice(start, start + step + overlap) for start in range(0, last, step)), slice(last, size)]


def regions(height: int, width: int, tall: int, wide: int) -> list[Region]:
    """Regions of at most `tall` × `wide` pixels that cover the image, row by row."""
    return [Region(*sides) for sides in product(spans(height, tall), spans(width, wide))]


def few_rows(height: int) -> slice:
    """About four rows across an image, for a quick look at the size of its values."""
    return slice(height // 8, height, height // 4 + 1)


def cut_at(edges: Sequence[int], span: slice) -> Iterator[tuple[int, slice]]:
    """`span` in pieces that cross none of the rising `edges`, each with the number of the cell that it lies in.

    >>> list(cut_at([0, 4, 8, 10], slice(3, 8)))
    [(0, slice(3, 4, None)), (1, slice(4, 8, None))]
    """
    for cell in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        if edges[cell] < edges[cell + 1]:
            yield cell, slice(max(span.start, edges[cell]), min(span.stop, edges[cell + 1]))
