"""The degradations and the datasets, beside the few lines of plain torch that would replace each."""

import argparse
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.measuring import heading, race, row
from hsirestore import datasets, degrade
from hsirestore.degrade import PSF

SHAPES = [(1, 31, 32, 32), (1, 31, 64, 64), (16, 31, 64, 64), (1, 102, 224, 224)]
Step = Callable[[Tensor], Tensor]


def uniform(x: Tensor, width: int = 1) -> Tensor:
    return torch.rand(*x.shape[:2], 1, width, device=x.device)


def normal(x: Tensor, width: int) -> Tensor:
    return torch.randn(*x.shape[:2], 1, width, device=x.device)


def some_columns(x: Tensor, share: float) -> Tensor:
    return uniform(x, x.shape[3]).argsort(-1) < share * x.shape[3]


def gaussian(x: Tensor, sigma: float | Tensor = 0.1) -> Tensor:
    return x + sigma * torch.randn_like(x)


def impulses(x: Tensor, density: float | Tensor = 0.2) -> Tensor:
    draw = torch.rand_like(x)
    return torch.where(draw < density, (draw < density / 2).float(), x)


def stripes(x: Tensor, chosen: Tensor | bool = True) -> Tensor:
    return x + chosen * some_columns(x, 0.1) * (uniform(x, x.shape[3]) - 0.5) / 2


def mixture(x: Tensor, has_stripes: bool) -> Tensor:
    third = 3 * uniform(x).argsort(1) // x.shape[1]
    noisy = impulses(gaussian(x, 0.1 + 0.1 * uniform(x)), 0.2 * (third == 0))
    return (stripes(noisy, third == 2) if has_stripes else noisy).masked_fill(some_columns(x, 0.1) & (third == 1), 0)


def turned(x: Tensor) -> Tensor:
    turn = x.new_tensor([[[0.978, -0.208, 0], [0.208, 0.978, 0]]]).expand(len(x), -1, -1)
    grid = F.affine_grid(turn, list(x.shape), align_corners=False)
    return x + 0.15 * F.grid_sample(torch.randn_like(x), grid, padding_mode="reflection", align_corners=False)


def blurred(x: Tensor, kernels: Tensor) -> Tensor:
    padded = F.pad(x, [(kernels.shape[-1] - 4) // 2] * 4, "reflect")
    return F.conv2d(padded, kernels.expand(x.shape[1], -1, -1)[:, None], stride=4, groups=x.shape[1])


def randomly_blurred(x: Tensor) -> Tensor:
    sigma = 4 / torch.pi * (-2 * (0.15 + 0.3 * torch.rand(len(x), 1, device=x.device)).log()).sqrt()
    line = (-((torch.arange(20, device=x.device) - 9.5) / sigma).square() / 2).softmax(1)
    kernels = (line[:, :, None] * line[:, None]).repeat_interleave(x.shape[1], 0)
    return blurred(x.flatten(0, 1)[None], kernels).view(*x.shape[:2], x.shape[2] // 4, -1)


def cases(bands: int, device: str) -> dict[str, tuple[nn.Module, Step]]:
    """The plain lines have their kernels and matrices ready, check nothing, and know nothing of no-data."""
    psf, each = PSF.gaussian(0.3), PSF.per_band([PSF.gaussian(mtf) for mtf in torch.linspace(0.2, 0.4, bands)])
    kernel, matrix, smoothing = (torch.rand(size, device=device) for size in ((14, 14), (3, bands), (bands, bands)))
    resized = partial(F.interpolate, mode="bicubic", antialias=True)

    def mixed(weights: Tensor, x: Tensor) -> Tensor:
        return (weights @ x.flatten(2)).unflatten(2, x.shape[2:])

    return {
        "`GaussianNoise(0.1)`": (degrade.GaussianNoise(0.1), gaussian),
        "with a σ for each image": (
            degrade.GaussianNoise((0, 0.1), per="image"),
            lambda x: gaussian(x, 0.1 * uniform(x[:, :1])),
        ),
        "`ImpulseNoise`": (degrade.ImpulseNoise(), impulses),
        "`DeadlineNoise`": (degrade.DeadlineNoise(), lambda x: x.masked_fill(some_columns(x, 0.1), 0)),
        "`StripeNoise`": (degrade.StripeNoise(), stripes),
        "`PoissonNoise`": (degrade.PoissonNoise(), lambda x: torch.poisson(100 * x) / 100),
        "`NoiseCase(4)`": (degrade.NoiseCase(4), partial(mixture, has_stripes=False)),
        '`NoisePreset("mixture")`': (degrade.NoisePreset("mixture"), partial(mixture, has_stripes=True)),
        "`CorrelatedNoise`": (degrade.CorrelatedNoise(0.1), lambda x: x + 0.1 * mixed(smoothing, torch.randn_like(x))),
        "`ResampledNoise`": (degrade.ResampledNoise(0.1), turned),
        "`OffsetStripeNoise`": (degrade.OffsetStripeNoise(0.1), lambda x: x + 0.1 * normal(x, x.shape[3])),
        "`GainStripeNoise`": (degrade.GainStripeNoise(), lambda x: x * (1 + 0.1 * normal(x, x.shape[3]))),
        "`DeadColumnNoise`": (degrade.DeadColumnNoise(), lambda x: x.masked_fill(some_columns(x[:, :1], 0.1), 0)),
        "`ClippedNoise`": (degrade.ClippedNoise(0.1), lambda x: gaussian(x).clamp(min=0)),
        "`DropPixels`": (degrade.DropPixels(0.5), lambda x: x.masked_fill(torch.rand_like(x[:, :1]) < 0.5, torch.nan)),
        "`DropBands`": (degrade.DropBands(5), lambda x: x.masked_fill(uniform(x).argsort(1) < 5, torch.nan)),
        "`RandomChoice` of two": (
            degrade.RandomChoice([degrade.GaussianNoise(0.1), degrade.ImpulseNoise()]),
            lambda x: torch.stack([random.choice([gaussian, impulses])(image) for image in x]),
        ),
        "`BicubicDownsample(2)`": (degrade.BicubicDownsample(2), partial(resized, scale_factor=1 / 2)),
        "`BicubicDownsample(4)`": (degrade.BicubicDownsample(4), partial(resized, scale_factor=1 / 4)),
        "`BicubicUpsample(2)`": (degrade.BicubicUpsample(2), partial(resized, scale_factor=2)),
        "`Resize((24, 40))`": (degrade.Resize((24, 40)), partial(resized, size=(24, 40))),
        "`Downsample(4)`, Gaussian": (
            degrade.Downsample(4, psf=psf),
            partial(blurred, kernels=psf.kernel(4).to(kernel)),
        ),
        "one for each band": (degrade.Downsample(4, psf=each), partial(blurred, kernels=each.kernel(4).to(kernel))),
        "a 14×14 kernel": (degrade.Downsample(4, psf=PSF.from_kernel(kernel)), partial(blurred, kernels=kernel)),
        "a box": (degrade.Downsample(4, psf=PSF.box()), partial(F.avg_pool2d, kernel_size=4)),
        "`RandomDownsample(4)`": (degrade.RandomDownsample(4), randomly_blurred),
        "`SpectralResponse`": (degrade.SpectralResponse(matrix), partial(mixed, matrix)),
    }


def by_hand(cubes: list[Tensor], size: int, degradation: Step) -> tuple[Tensor, Tensor]:
    cube = random.choice(cubes)
    top, left = (random.randrange(side - size + 1) for side in cube.shape[1:])
    clean = cube[:, top : top + size, left : left + size]
    clean = (clean.flip(2) if random.random() < 0.5 else clean).rot90(random.randrange(4), (1, 2)).contiguous()
    return degradation(clean), clean


def from_arrays(arrays: list[h5py.Dataset | Tensor]) -> list[Tensor]:
    image = random.randrange(len(arrays[0]))
    return [torch.as_tensor(array[image]).float() / 2047 for array in arrays]


def time_datasets(folder: Path) -> None:
    sizes = [(31, 32), (31, 64), (102, 128)]
    heading("`Patches` of cubes in memory", *(f"{bands}×{size}×{size}" for bands, size in sizes))
    for name, ours, plain in (
        ("Alone", lambda x: x, lambda x: x),
        ("With Gaussian noise", degrade.GaussianNoise(0.1), gaussian),
    ):
        cells = []
        for bands, size in sizes:
            cubes = [torch.rand(bands, 400, 500) for _ in range(4)]
            item = partial(datasets.Patches(cubes, size, ours).__getitem__, 0)
            cells.append(race(item, partial(by_hand, cubes, size, plain), "cpu"))
        row(name, *cells)

    shapes, path = {"ms": (8, 16, 16), "pan": (1, 64, 64), "gt": (8, 64, 64)}, folder / "train.h5"
    with h5py.File(path, "w") as file:
        file.update({name: 2047 * torch.rand(500, *shape).double().numpy() for name, shape in shapes.items()})
    heading("`StoredPairs` of 8×64×64 stacks in HDF5", "Beside h5py")
    with h5py.File(path) as file:
        for in_memory in (False, True):
            pairs = datasets.StoredPairs((path, "ms"), (path, "gt"), None, (path, "pan"), 2047, in_memory=in_memory)
            arrays = [torch.from_numpy(file[name][:]) if in_memory else file[name] for name in shapes]
            cell = race(lambda pairs=pairs: pairs[random.randrange(500)], partial(from_arrays, arrays), "cpu")
            row("In memory" if in_memory else "From the file", cell)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=["degradations", "datasets"])
    args = parser.parse_args()
    if args.only != "datasets":
        heading("Beside plain torch", *("×".join(map(str, shape)) for shape in SHAPES))
        cubes = [torch.rand(shape, device=args.device) for shape in SHAPES]
        tables = [cases(x.shape[1], args.device) for x in cubes]
        for name in tables[0]:
            works = [[partial(step, x) for step in table[name]] for x, table in zip(cubes, tables, strict=True)]
            assert all(ours().shape == plain().shape for ours, plain in works)
            row(name, *(race(*both, args.device) for both in works))
    if args.only != "degradations":
        with tempfile.TemporaryDirectory() as folder:
            time_datasets(Path(folder))


if __name__ == "__main__":
    main()
