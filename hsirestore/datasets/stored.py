"""Pairs that are stored as pairs."""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.utils.data import Dataset

from hsirestore._core.checks import check_choice, check_integer
from hsirestore.datasets.images import Image, Scaling, images_of, share_bad_bands
from hsirestore.datasets.pairing import paired
from hsirestore.datasets.scenes import Scenes
from hsirestore.datasets.squares import Squares, seeded_for_item

_OTHER_UNITS = 50  # the ratio of an input's values to its target's, beyond which they are not in the same units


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
        data_range: As for `Patches`, or one for each of `"inputs"`, `"guides"` and `"targets"` in a dict. Without a
            dict, an input that has its target's bands is scaled as that is.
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
        sides = paired({side: scenes for side, scenes in given.items() if scenes is not None}, band_axis)
        ranges = data_range if isinstance(data_range, Mapping) else dict.fromkeys(sides, data_range)
        ranges = {check_choice("a key of data_range", side, list(sides)): each for side, each in ranges.items()}
        columns = [images_of(entries, ranges.get(side), in_memory) for side, entries in sides.items()]
        self.images = [_checked(group) for group in zip(*columns, strict=True)]
        is_shared = not isinstance(data_range, Mapping) and len(columns[0][0].is_good) == len(columns[-1][0].is_good)
        for first, *_, target in self.images if is_shared else []:
            first.scaled_like = target if len(first.is_good) == len(target.is_good) else None
        share_bad_bands(image for column in columns for image in column)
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
    def shapes(group: Sequence[Image]) -> list[str]:
        return [f"{image.bands} bands at ×{group[-1].height // image.height}" for image in group]

    for group in groups:
        for one, other, mine, theirs in zip(groups[0], group, shapes(groups[0]), shapes(group), strict=True):
            if mine != theirs:
                raise ValueError(
                    f"{one.label} has {mine} and {other.label} has {theirs}, so their squares cannot be batched; "
                    "make one StoredPairs for each kind"
                )
