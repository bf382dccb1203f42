"""Pairs that are stored as pairs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.utils.data import Dataset

from hsirestore._core.checks import check_choice, check_integer
from hsirestore.datasets.images import Image, Scaling, images_of, share_bad_bands
from hsirestore.datasets.scenes import Entry, Scenes, entries_of, is_named_set
from hsirestore.datasets.squares import Squares, seeded_for_item
from hsirestore.io.stacks import StackImage

_LISTED = 5  # files in a message


class StoredPairs(Dataset[tuple[Tensor, ...]]):
    """Items of `(input, target)`, or `(input, guide, target)`, as float32 `(bands, h, w)` tensors on the CPU.

    Scenes are matched by name, and the images of stacks by their order. A target's height and width must be the same
    whole multiple of its input's, and of its guide's. Bad bands are left out as in `Patches`, and no-data is NaN.

    Args:
        inputs: A folder, files, cubes of any kind, or `(file, variable)` for a stack of images. `(folder, variable)`
            takes that variable from each file.
        targets: The same.
        size: Take a random square of so many target pixels, which is free of no-data if any is. By default, the whole.
        guides: The same as `inputs`.
        data_range: As for `Patches`, or one for each of `"inputs"`, `"guides"` and `"targets"` in a dict. Under
            `"max"` and `"band"`, an input that has its target's bands is scaled as that is.
        band_axis: Where an array, or one in a file that does not tell, has its bands.
        length: The items in an epoch, which go round the pairs; by default, one for each.
        augment: Turn and flip the squares of each item alike, at random.
        seed: Give each item the same square every time, as for validation.
        in_memory: Read the files once, and hold them in their stored type.

    Attributes:
        names: Of the pairs, in their order.

    Examples:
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
        sides = {side: entries_of(scenes, None, band_axis) for side, scenes in given.items() if scenes is not None}
        if not all(len(sides[side]) == 1 and not is_named_set(given[side]) for side in sides):
            sides = _matched(sides)
        ranges = data_range if isinstance(data_range, Mapping) else dict.fromkeys(sides, data_range)
        ranges = {check_choice("a key of data_range", side, list(sides)): each for side, each in ranges.items()}
        columns = [images_of(entries, ranges.get(side), in_memory) for side, entries in sides.items()]
        self.images = [_checked(group) for group in zip(*columns, strict=True)]
        share_bad_bands(image for column in columns for image in column)
        self.names, self.seed = (
            [image.name for image in columns[-1]],
            None if seed is None else check_integer("seed", seed, 0),
        )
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


def _matched(sides: dict[str, list[Entry]]) -> dict[str, list[Entry]]:
    """Each side in the order of the targets. None may be left over, since a mean over fewer would mislead."""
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


def _checked(group: Sequence[Image]) -> Sequence[Image]:
    first, target = group[0], group[-1]
    for image in group:
        scale = target.height // image.height
        if (target.height, target.width) != (scale * image.height, scale * image.width):
            raise ValueError(
                f"the target, {target.label}, has {target.height}×{target.width} pixels, which is no whole multiple of "
                f"the {image.height}×{image.width} of {image.label}; are they in this order, and is band_axis right?"
            )
    if len(first.is_good) == len(target.is_good) and first.scaling == target.scaling:
        first.scaled_like = target
    return group


def _check_batchable(groups: Sequence[Sequence[Image]]) -> None:
    def shapes(group: Sequence[Image]) -> list[str]:
        return [f"{image.bands} bands at ×{group[-1].height // image.height}" for image in group]

    for group in groups:
        for one, other, mine, theirs in zip(groups[0], group, shapes(groups[0]), shapes(group), strict=True):
            if mine != theirs:
                raise ValueError(
                    f"{one.label} has {mine} and {other.label} has {theirs}, so their squares cannot be batched; "
                    "make one StoredPairs for each kind"
                )
