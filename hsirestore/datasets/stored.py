"""Pairs that are stored as pairs."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset

from hsirestore import io
from hsirestore._core.checks import check_choice, check_integer
from hsirestore.datasets.images import Image, Scaling, images_of, share_bad_bands
from hsirestore.datasets.patches import Squares, seeded_for_item
from hsirestore.datasets.scenes import Entry, Scenes, entries_of, has_its_variable
from hsirestore.io.reading import scenes_in
from hsirestore.io.stacks import StackImage

_LISTED = 5  # files in a message
_OTHER_UNITS = 50  # the ratio of an input's values to its target's, beyond which they are not in the same units


class StoredPairs(Dataset[tuple[Tensor, ...]]):
    """Items of `(input, target)`, or `(input, guide, target)`, as float32 `(bands, h, w)` tensors on the CPU.

    Each side is what `Patches` takes as scenes; `(folder, variable)` takes that variable from each file. Scenes are
    matched by name, the images of stacks by their order, and `names` lists the pairs. A target's height and width must
    be the same whole multiple of its input's, and of its guide's. No-data is NaN.

    An item is whole, or with `size` a random square of so many target pixels, which is free of no-data if any is.
    `data_range` may be a dict with one for each of `"inputs"`, `"guides"` and `"targets"`. Without a dict, an input
    that has its target's bands is scaled as that is. The items go round the pairs, by default once. Bad bands and the
    other options are as in `Patches`.

    >>> pairs = StoredPairs({"a": torch.rand(31, 16, 20)}, {"a": torch.rand(31, 64, 80)}, size=32)
    >>> [tuple(cube.shape) for cube in pairs[0]]
    [(31, 8, 8), (31, 32, 32)]
    """

    def __init__(
        self,
        inputs: Scenes,
        targets: Scenes,
        size: int | None = None,
        guides: Scenes | None = None,
        data_range: Scaling | Mapping[str, Scaling] = None,
        band_axis: int | None = None,
        *,
        length: int | None = None,
        augment: bool = True,
        seed: int | None = None,
        in_memory: bool = False,
    ) -> None:
        given = {"inputs": inputs, "guides": guides, "targets": targets}
        sides = _paired({side: scenes for side, scenes in given.items() if scenes is not None}, band_axis)
        ranges = data_range if isinstance(data_range, Mapping) else dict.fromkeys(sides, data_range)
        ranges = {check_choice("a key of data_range", side, list(sides)): each for side, each in ranges.items()}
        columns = [images_of(entries, ranges.get(side), in_memory) for side, entries in sides.items()]
        self.images = [_checked(group) for group in zip(*columns, strict=True)]
        is_shared = not isinstance(data_range, Mapping) and len(columns[0][0].is_good) == len(columns[-1][0].is_good)
        for first, *_, target in self.images if is_shared else []:
            first.scaled_like = target if len(first.is_good) == len(target.is_good) else None
        share_bad_bands([image for column in columns for image in column])
        if is_shared:
            _check_same_units(columns[0][0], columns[-1][0])
        self.names = [image.name for image in columns[-1]]
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        self._length = len(self.names) if length is None else check_integer("length", length)
        self._squares = None if size is None else Squares(self.images, check_integer("size", size), augment)
        if size is not None:
            _check_batchable(self.images)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        index = range(self._length)[index]
        pair = index % len(self.names)
        if self._squares is None:
            return tuple(image.whole() for image in self.images[pair])
        with seeded_for_item(self.seed, index):
            return tuple(self._squares.draw(pair, pair + 1)[0])

    def __repr__(self) -> str:
        return f"StoredPairs({len(self)} items from {len(self.names)} pairs)"


def _paired(given: Mapping[str, Scenes], band_axis: int | None) -> dict[str, list[Entry]]:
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
            repeated = [entry for entry in entries if counts[entry.name] > 1]
            raise ValueError(f"{side} must have different names, got {_listed(repeated)}")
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


def _checked(group: Sequence[Image]) -> Sequence[Image]:
    target = group[-1]
    for image in group:
        scale = target.height // image.height
        if (target.height, target.width) != (scale * image.height, scale * image.width):
            raise ValueError(
                f"the target, {target.label}, has {target.height}×{target.width} pixels, which is no whole multiple of "
                f"the {image.height}×{image.width} of {image.label}; are they in this order, and is band_axis right?"
            )
    return group


def _check_same_units(first: Image, target: Image) -> None:
    sizes = [image.root_mean_square() for image in (first, target)]
    if 0 < _OTHER_UNITS * min(sizes) < max(sizes):
        raise ValueError(
            f"once scaled, {first.label} has values of about {sizes[0]:.2g}, but its target about {sizes[1]:.2g}; "
            'give each its own white, as in data_range={"inputs": 255, "targets": 65535}'
        )


def _check_batchable(groups: Sequence[Sequence[Image]]) -> None:
    shapes = [[f"{image.bands} bands at ×{group[-1].height // image.height}" for image in group] for group in groups]
    for group, own in zip(groups, shapes, strict=True):
        for one, other, mine, theirs in zip(groups[0], group, shapes[0], own, strict=True):
            if mine != theirs:
                raise ValueError(
                    f"{one.label} has {mine} and {other.label} has {theirs}, so their squares cannot be batched; "
                    "make one StoredPairs for each kind"
                )
