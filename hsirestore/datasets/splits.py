"""The papers' training and test splits, cut from your own copy of each scene."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from hsirestore import degrade
from hsirestore._core.checks import check_choice, check_integer
from hsirestore._core.regions import ALL, Region, regions
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import CubeLike


@dataclass(frozen=True)
class Pairs(Dataset[tuple[Tensor, Tensor]]):
    """Regions of a cube as `(degraded, clean)` tensors: reduced by `scale`, and then with the noise of `case`.

    With a `seed` each item always gets the same noise. Without one, noise comes fresh, with a random quarter turn.
    """

    cube: Tensor
    regions: list[Region]
    scale: int | None = None
    case: int | None = None
    seed: int | None = None

    def __len__(self) -> int:
        return len(self.regions)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        rows, columns = self.regions[index]
        clean = self.cube[:, rows, columns].clone(memory_format=torch.contiguous_format)
        if self.case is not None and self.seed is None:
            clean = clean.rot90(int(torch.randint(4, ())), (1, 2)).contiguous()
        reduced = degrade.bicubic_downsample(clean, self.scale or 1) if self.scale or self.case is None else clean
        if self.case is None:
            return reduced, clean
        generator = None if self.seed is None else torch.Generator().manual_seed(self.seed + index % len(self))
        return degrade.noise_case(reduced, self.case, generator=generator), clean

    def __repr__(self) -> str:
        return f"Pairs({len(self)} regions)"


class Split(NamedTuple):
    """`crop` is the scene as the paper uses it, cropped and scaled; the three datasets are regions of it."""

    crop: Tensor
    train: Pairs
    validation: Pairs
    test: Pairs


def _area(top: int, bottom: int, left: int, right: int) -> Region:
    return Region(slice(top, bottom), slice(left, right))


_PLANS = {  # the shape of the crop, the region for training, and those for testing
    "ssaformer-chikusei": ((128, 2304, 2048), _area(512, 2304, 0, 2048), regions(512, 2048, 512, 512)),
    "ssaformer-houston": ((48, 4172, 1202), _area(512, 4172, 0, 1202), regions(512, 1024, 256, 256)),
    "ssaformer-pavia": ((102, 1096, 715), _area(0, 1096, 224, 715), regions(896, 224, 224, 224)),
    "man-washington": ((191, 1280, 303), _area(0, 1080, 0, 303), [_area(1080, 1280, 0, 303)]),
    "man-pavia": ((102, 1096, 715), _area(0, 1096, 0, 480), [_area(0, 1096, 480, 715)]),
}
SPLITS = tuple(_PLANS)


def paper_split(
    name: str,
    cube: CubeLike,
    *,
    scale: int | None = None,
    case: int | None = None,
    seed: int = 0,
    band_axis: int | None = None,
) -> Split:
    """Cut a scene as a paper does.

    `"ssaformer-chikusei"`, `"ssaformer-houston"` and `"ssaformer-pavia"` need a `scale` of 2, 4 or 8, and
    `"man-washington"` and `"man-pavia"` a noise `case` from 1 to 4. `cube` is the scene as it is distributed, or
    already cropped. `seed` draws the validation patches and the test noise.

    >>> split = paper_split("ssaformer-pavia", torch.rand(1, 1096, 715).expand(102, -1, -1), scale=4)
    >>> len(split.train), len(split.validation), len(split.test)
    (86, 10, 4)
    >>> [tuple(cube.shape) for cube in split.test[0]]
    [(102, 56, 56), (102, 224, 224)]
    """
    _, train, test = _PLANS[check_choice("name", name, SPLITS)]
    seed, denoising = check_integer("seed", seed, 0), name.startswith("man")
    if (scale if denoising else case) is not None:
        raise ValueError(f"{name} takes {'case and no scale' if denoising else 'scale and no case'}")
    if denoising:
        case, side = check_choice("case", case, (1, 2, 3, 4)), 128
    else:
        scale = check_choice("scale", scale, (2, 4, 8))
        side = min(32 * scale, 128 if name == "ssaformer-pavia" else 256)

    crop = _crop(name, cube, band_axis).to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    low, high = (crop.amin((1, 2), keepdim=True), crop.amax((1, 2), keepdim=True)) if denoising else (0, crop.max())
    if not (crop.amin().isfinite() and (high - low).isfinite().all() and (high > low).all()):
        raise ValueError(f"cube must be finite and {'vary in every band' if denoising else 'have a positive maximum'}")
    crop.sub_(low).div_(high - low)

    starts = (range(area.start, area.stop - side + 1, side // 2) for area in train)
    patches = [_area(top, top + side, left, left + side) for top, left in product(*starts)]
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(seed), device="cpu").tolist()
    held = set(order[: 0 if denoising else round(len(patches) / 10)])
    return Split(
        crop,
        Pairs(crop, [patch for number, patch in enumerate(patches) if number not in held], scale, case),
        Pairs(crop, [patches[number] for number in sorted(held)], scale, case, seed),
        Pairs(crop, list(test), scale, case, seed),
    )


def _crop(name: str, cube: CubeLike, band_axis: int | None) -> Tensor:
    """The part of the distributed scene that the paper uses."""
    source, wanted = as_source(cube, band_axis=band_axis), _PLANS[name][0]
    shape = source.shape[1:] if source.shape[0] == 1 else source.shape
    if shape == wanted:
        return source.read()[0]
    if name == "ssaformer-chikusei" and shape == (128, 2517, 2335):
        return source.read(region=_area(106, 2410, 143, 2191))[0]
    if name == "ssaformer-houston" and shape[0] in (48, 50) and sorted(shape[1:]) == [1202, 4172]:
        spectral = source.read()[0, :48]
        return spectral if shape[1] == 4172 else spectral.mT
    if name == "man-washington" and shape == (191, 1280, 307):
        return source.read(region=Region(ALL, slice(0, 303)))[0]
    if name.endswith("pavia") and shape == (102, 1096, 1096):
        whole = source.read()[0]
        filled = whole.amax((0, 1)) > 0
        if filled.sum() != 715:
            raise ValueError(f"cube must have 715 columns beside its blank strip, got {int(filled.sum())}")
        return whole[:, :, filled]
    raise ValueError(f"cube must be the scene of {name}, whose crop has (bands, H, W) = {wanted}; got {shape}")
