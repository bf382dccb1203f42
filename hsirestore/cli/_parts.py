"""`--bands` and `--window`. This module loads before the arguments are parsed, so it imports nothing heavy."""

import re
from argparse import ArgumentTypeError
from collections.abc import Iterable
from typing import NamedTuple

_NUMBER, _UNIT = r"(\d+\.?\d*|\.\d+)", "(nm|[uµμ]m)"


class Bands(NamedTuple):
    """Each item is a range of indices, or of nanometres."""

    items: list[tuple[float, float, bool]]  # the first, the last, and whether they are wavelengths

    @staticmethod
    def parse(text: str) -> "Bands":
        items = list[tuple[float, float, bool]]()
        for word in text.lower().replace(" ", "").split(","):
            if found := re.fullmatch(rf"{_NUMBER}{_UNIT}?[-:–]{_NUMBER}{_UNIT}", word):
                ends = (found[1], found[2] or found[4]), (found[3], found[4])
                first, last = (round(float(number) * (1 if unit == "nm" else 1000), 6) for number, unit in ends)
                items.append((first, last, True))
            elif found := re.fullmatch(r"(\d+)(?:[-–](\d+))?", word):
                items.append((int(found[1]), int(found[2] or found[1]), False))
            elif found := re.fullmatch(r"(\d*):(\d*)", word):
                items.append((int(found[1] or 0), int(found[2]) - 1 if found[2] else float("inf"), False))
            if not found or items[-1][0] > items[-1][1]:
                raise ArgumentTypeError(f"must be such as 0,5,10-19 or 10:20 or 450-900nm, got {word!r}")
        return Bands(items)

    def among(self, count: int, wavelengths: Iterable[float] | None) -> list[int]:
        chosen = list[int]()
        for first, last, is_length in self.items:
            if is_length and wavelengths is None:
                raise ValueError("--bands gives wavelengths, but the scene states none")
            if not is_length and (first >= count or count <= last < float("inf")):
                raise ValueError(f"--bands counts from 0 to {count - 1} here; for wavelengths, write 450-900nm")
            places = list(wavelengths if is_length and wavelengths is not None else range(count))
            found = [band for band, place in enumerate(places) if first <= round(place, 6) <= last]
            if not found:
                raise ValueError(
                    f"no band lies from {first:g} to {last:g} nm; they run from {min(places):g} to {max(places):g}"
                )
            chosen += found
        return list(dict.fromkeys(chosen))


def window(text: str) -> tuple[slice, slice]:
    found = re.fullmatch(r"(\d*):(\d*),(\d*):(\d*)", text.replace(" ", ""))
    if not found:
        raise ArgumentTypeError(f"must be rows and columns, such as 0:100,50:150; got {text!r}")
    top, bottom, left, right = (int(end) if end else None for end in found.groups())
    return slice(top or 0, bottom), slice(left or 0, right)
