"""Random patches of any scenes, for training."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset

from hsirestore._core.checks import check_integer
from hsirestore.datasets.images import Scaling, images_of, share_bad_bands
from hsirestore.datasets.scenes import Scenes, entries_of
from hsirestore.datasets.squares import Squares, seeded_for_item


class Patches(Dataset[tuple[Tensor, ...]]):
    """Random squares as `(degraded, clean)` pairs of float32 `(bands, h, w)` tensors on the CPU.

    Every place in every scene is equally likely, but for those that touch no-data. Bands that a scene marks as bad are
    left out of all scenes with its band count. Draws follow torch's seed, and differ in each worker and epoch.

    Args:
        scenes: A folder, files, cubes of any kind, or `(file, variable)` for a stack of images. Only the square is
            read, wherever the format allows.
        size: The side of a clean square.
        degradation: Maps the clean tensor to the degraded one, as the modules of `degrade` do. If it gives a tuple,
            such as `(coarse, guide)`, an item has all of that before the clean tensor.
        length: The items in an epoch; by default, as many as would tile the scenes.
        data_range: What the values are divided by; `"max"` for each scene's maximum; or `"band"`, which maps each band
            of each scene to [0, 1]. Without it, they must be floats that run from about 0 to 1.
        bands: Take a random run of so many adjacent bands, as scenes with different band counts need.
        augment: Turn and flip each square at random.
        seed: Give each item the same square and noise every time, as for validation.
        in_memory: Read the files once, and hold them in their stored type.
        variable: Which array to take from a MAT or `.npz` file that holds several.
        band_axis: Where an array, or one in such a file, has its bands.

    Examples:
        >>> from hsirestore import degrade, io
        >>> patches = Patches(io.sample(), 32, degrade.BicubicDownsample(4), data_range=10000)
        >>> len(patches), [tuple(cube.shape) for cube in patches[0]]
        (9, [(200, 8, 8), (200, 32, 32)])
    """

    def __init__(
        self,
        scenes: Scenes,
        size: int,
        degradation: Callable[[Tensor], Any],
        *,
        length: int | None = None,
        data_range: Scaling = None,
        bands: int | None = None,
        augment: bool = True,
        seed: int | None = None,
        in_memory: bool = False,
        variable: str | None = None,
        band_axis: int | None = None,
    ) -> None:
        if not callable(degradation):
            raise TypeError(f"degradation must be a module or a function, got {type(degradation).__name__}")
        self.size, self.degradation = check_integer("size", size), degradation
        self.seed = None if seed is None else check_integer("seed", seed, 0)
        images = images_of(entries_of(scenes, variable, band_axis), data_range, in_memory)
        share_bad_bands(images)
        fewest, most = min(images, key=lambda image: image.bands), max(images, key=lambda image: image.bands)
        if bands is not None:
            bands = check_integer("bands", bands, 1, fewest.bands)
        elif fewest.bands != most.bands:
            raise ValueError(
                f"scene {fewest.name} has {fewest.bands} good bands and scene {most.name} has {most.bands}, so their "
                f"patches cannot be batched; pass bands={fewest.bands} or fewer, for a random run of adjacent bands"
            )
        self._squares = Squares([[image] for image in images], self.size, augment, bands)
        tiles = sum((image.height // self.size) * (image.width // self.size) for image in images)
        self._length = tiles if length is None else check_integer("length", length)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        with seeded_for_item(self.seed, range(self._length)[index]):
            (clean,), is_free = self._squares.draw(0, len(self._squares.groups))
            if not is_free:
                raise ValueError(
                    f"no {self.size}×{self.size} square of the scenes is free of no-data; "
                    "take a smaller size, or mark empty bands as bad"
                )
            degraded = self.degradation(clean.clone())
        return (*degraded, clean) if isinstance(degraded, tuple) else (degraded, clean)

    def __repr__(self) -> str:
        return f"Patches({len(self)} of {self.size}×{self.size} pixels from {len(self._squares.groups)} scenes)"
