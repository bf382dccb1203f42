"""Training crops. All randomness comes from torch's global generator, which the checkpoint keeps."""

import math
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.scenes import mean_psnr, read_cube, unit_bands, upscaling_pair
from hsirestore import degrade, models, upscale

VALIDATION = ("abu_airport_4", "abu_urban_3", "chikusei_64", "enmap_potsdam_c", "cave_flowers")


def uniform(low: float = 0, high: float = 1) -> float:
    return low + (high - low) * float(torch.rand(()))


def log_uniform(low: float, high: float) -> float:
    return math.exp(uniform(math.log(low), math.log(high)))


def below(count: int) -> int:
    return int(torch.randint(count, ()))


def split(folder: Path) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The training and validation scenes of a folder of `.npz` files, without their bad bands."""
    scenes = {path.stem: good_bands(read_cube(path)) for path in sorted(folder.glob("*.npz"))}
    validation = {name: scenes.pop(name) for name in VALIDATION if name in scenes}
    if not validation and len(scenes) > 1:
        validation = dict([scenes.popitem()])
    if not validation or not scenes:
        raise SystemExit(f"{folder} must hold at least two .npz scenes, one to train on and one to validate")
    return scenes, validation


def upscaling_gains(scenes: dict[str, Tensor], model: models.BandUpscaler | models.SSAformer, device: str) -> str:
    """Of `upscale` with this network over bicubic enlargement, for each scene."""
    ours = partial(upscale, scale=model.scale, psf=degrade.PSF.bicubic(), model=model, device=device, progress=False)
    bicubic = partial(degrade.bicubic_upsample, scale=model.scale)
    pairs = {name: [upscaling_pair(cube, model.scale)] for name, cube in scenes.items()}
    return ", ".join(f"{name} {mean_psnr(ours, x) - mean_psnr(bicubic, x):+.2f} dB" for name, x in pairs.items())


def good_bands(cube: Tensor) -> Tensor:
    """Drop constant bands, and those that the others explain to no better than 15% of their spread."""
    cube = cube[cube.flatten(1).std(1) > 0]
    correlation = torch.corrcoef(cube.flatten(1).double()) + 1e-9 * torch.eye(len(cube))
    return cube[correlation.inverse().diagonal().rsqrt() < 0.15]


def pyramid(cube: Tensor, zooms: tuple[float, ...], least: int) -> list[Tensor]:
    """The cube reduced by each of `zooms` that leaves `least` pixels a side. Reducing hides repeated pixels."""
    return [degrade.bicubic_downsample(cube, zoom) for zoom in zooms if min(cube.shape[1:]) / zoom >= least]


def crop(cube: Tensor, side: int) -> Tensor:
    """A random square, turned and flipped at random."""
    top, left = below(cube.shape[1] - side + 1), below(cube.shape[2] - side + 1)
    square = cube[:, top : top + side, left : left + side].rot90(below(4), (1, 2))
    return square.flip(2) if below(2) else square


def other_sensor(cube: Tensor, bands: int) -> Tensor:
    """`bands` bands at a random spacing and place in the spectrum, in either order."""
    step = min(log_uniform(0.35, 2), (len(cube) - 1) / bands)
    place = uniform(0, len(cube) - 1 - step * bands) + step * torch.arange(bands)
    lower = place.long().clamp(max=len(cube) - 2)
    sampled = torch.lerp(cube[lower], cube[lower + 1], (place - lower)[:, None, None])
    return sampled.flip(0) if below(2) else sampled


def contrasts(cube: Tensor) -> list[Tensor]:
    """The cube with its bands scaled to [0, 1], as it is and with its brightest pixels dimmed.

    A few glints leave many scenes dark once scaled, and other scenes have none.
    """
    plain = unit_bands(cube)
    bright = plain.flatten(1).quantile(0.99, dim=1)[:, None, None]
    return [plain, unit_bands((plain / bright / 1.5).tanh())]


def painted(scenes: list[Tensor], side: int) -> Tensor:
    """A synthetic square of roofs and roads: rectangles and discs of real texture, dropped on one another."""
    return textured(scenes[below(len(scenes))], shapes(side))


def paintings(scenes: list[Tensor], side: int, count: int) -> list[Tensor]:
    """From those of the scenes that have room for this `side`, or else as large as any has room for."""
    side = min(side, max(min(cube.shape[1:]) for cube in scenes))
    return [painted([cube for cube in scenes if min(cube.shape[1:]) >= side], side) for _ in range(count)]


def shapes(side: int, layers: int = 6) -> Tensor:
    """The share of each pixel that each of some materials covers, as `(layers, side, side)`."""
    fine = (torch.arange(3 * side) + 0.5) / 3
    turn = uniform(0, math.pi)
    owner = torch.zeros(3 * side, 3 * side, dtype=torch.long)
    for _ in range(int(log_uniform(10, 120))):
        angle = turn if below(4) else uniform(0, math.pi)
        y, x = fine[:, None] - uniform(0, side), fine - uniform(0, side)
        along = (x * math.cos(angle) + y * math.sin(angle)) / log_uniform(side / 40, side / 2)
        across = (y * math.cos(angle) - x * math.sin(angle)) / log_uniform(side / 80, side / 6)
        owner[(torch.maximum(along.abs(), across.abs()) if below(4) else along.hypot(across)) < 1] = below(layers)
    return degrade.bicubic_downsample((owner == torch.arange(layers)[:, None, None]).float(), 3)


def textured(source: Tensor, cover: Tensor) -> Tensor:
    side = cover.shape[1]
    result = torch.zeros(len(source), side, side)
    for share in cover:
        result += share * torch.lerp(crop(source, 1), crop(source, side), uniform(0.1, 0.7))
    return result
