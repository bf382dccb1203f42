"""Finding which stored scenes belong together."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hsirestore import io
from hsirestore.datasets.scenes import Entry, Scenes, entries_of, has_its_variable
from hsirestore.io.reading import scenes_in
from hsirestore.io.stacks import StackImage

_LISTED = 5  # files in a message


def paired(given: Mapping[str, Scenes], band_axis: int | None) -> dict[str, list[Entry]]:
    """Each side in the order of the targets. Lone files or cubes belong together whatever their names."""
    sides = {side: entries_of(scenes, None, band_axis) for side, scenes in given.items()}
    has_names = any(len(sides[side]) > 1 or _is_a_named_set(scenes, sides[side][0]) for side, scenes in given.items())
    for side, entries in sides.items():
        if len(entries) == 1 and side != "targets":
            sides[side] = _one_band_images(entries[0], len(sides["targets"]), has_names) or entries
        sides[side] = [_with_a_band(entry) for entry in sides[side]]
    return _matched(sides) if has_names else sides


def _is_a_named_set(scenes: Any, first: Entry) -> bool:
    place = scenes[0] if has_its_variable(scenes) else scenes
    return first.place != Path(place) if isinstance(place, str | os.PathLike) else isinstance(place, Mapping)


def _one_band_images(entry: Entry, count: int, has_names: bool) -> list[Entry]:
    """A folder of pan images looks like the bands of one scene, and so does an `(N, H, W)` stack of them."""
    if not isinstance(entry.place, Path):
        return []
    if entry.place.is_dir():
        files = scenes_in(entry.place) if has_names else {}
        return entries_of(files, None, None) if count == len(files) or (files and count > 1) else []
    if entry.variable is None:
        return []
    with suppress(ValueError), io.open(entry.place, variable=entry.variable, band_axis=0) as scene:
        if len(scene.data) == count:
            return [Entry(str(number), image, None, 0) for number, image in enumerate(scene.values())]
    return []


def _with_a_band(entry: Entry) -> Entry:
    place: Any = entry.place
    return entry._replace(place=place[None], band_axis=0) if getattr(place, "ndim", None) == 2 else entry


def _matched(sides: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """None may be left over, since a mean over fewer would mislead."""
    named = {side: {entry.name: entry for entry in entries} for side, entries in sides.items()}
    for side, entries in sides.items():
        if len(named[side]) < len(entries):
            counts = Counter(entry.name for entry in entries)
            raise ValueError(
                f"{side} must have different names, got {_listed([x for x in entries if counts[x.name] > 1])}"
            )
    everywhere = set.intersection(*map(set, named.values()))
    if alone := [entry for entries in sides.values() for entry in entries if entry.name not in everywhere]:
        for entries in sides.values():
            with entries[0].opened():  # a stack that cannot be read counts as one image, and that is the cause
                pass
        found = ", ".join(f"{len(entries)} {side}{_source(entries[0])}" for side, entries in sides.items())
        raise ValueError(f"there is no partner of the same name for {_listed(alone)}, among {found}")
    return {side: [entries[name] for name in named["targets"]] for side, entries in named.items()}


def _source(entry: Entry) -> str:
    return f" in {entry.place.file.path}" if isinstance(entry.place, StackImage) else ""


def _listed(entries: Sequence[Entry]) -> str:
    more = len(entries) - _LISTED
    return ", ".join(entry.label for entry in entries[:_LISTED]) + (f" and {more} more" if more > 0 else "")
