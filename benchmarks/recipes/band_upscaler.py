"""Train `pretrained("upscaler-x2")` or `-x4`. The examples are made on the device."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.recipes import data, loop
from hsirestore import degrade, models
from hsirestore.degrade import PSF
from hsirestore.restore._sensor import Sensor

BANDS = 32  # to which every scene is binned
SIDE = 24  # of a reduced crop
PAINTED = 0.25  # the share of synthetic crops
ZOOMS, MIXTURES = 24, 4  # of each scene, and of each crop
OPTICS, BATCHES = 8, 64  # so many sensors are mixed in so many batches


class Atlas:
    """The pixels of many images in one table, from which one gather cuts many crops."""

    def __init__(self, images: list[Tensor], device: str) -> None:
        self.pixels = torch.cat([image.flatten(1).T for image in images]).to(device)
        self.sizes = torch.tensor([image.shape[1:] for image in images])
        self.starts = self.sizes.prod(1).cumsum(0) - self.sizes.prod(1)

    def crops(self, which: Tensor, side: int) -> Tensor:
        """`(n, side, side, BANDS)`, turned and flipped at random. A small image is mirrored at its borders."""
        sizes = self.sizes[which, :, None]
        lines = (torch.rand(sizes.shape) * ((sizes - side).clamp(min=0) + 1)).long() + torch.arange(side)
        lines = torch.minimum(lines % (2 * sizes), 2 * sizes - 1 - lines % (2 * sizes))
        rows, columns = lines.where(torch.rand(sizes.shape) < 0.5, lines.flip(2)).unbind(1)
        rows, columns = (x.to(self.pixels.device) for x in (self.starts[which, None] + rows * sizes[:, 1], columns))
        index = rows[:, :, None] + columns[:, None]
        index[::2] = index[::2].mT.clone()
        return F.embedding(index, self.pixels)


def with_unit_detail(cube: Tensor) -> Tensor:
    return cube / cube.diff(dim=1).square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-6)


def zoomed(cube: Tensor, most: float) -> Tensor:
    """Reduced a little or by up to `most`, not quite alike along the two axes, and half of the time turned."""
    if data.below(2):
        angle = data.uniform(0, math.pi / 2)
        cos, sin, (height, width) = math.cos(angle), math.sin(angle), cube.shape[1:]
        turn = torch.tensor([[[cos, -sin * height / width, 0], [sin * width / height, cos, 0]]])
        grid = F.affine_grid(turn, [1, *cube.shape], align_corners=False)
        cube = F.grid_sample(cube[None], grid, "bicubic", "reflection", align_corners=False)[0]
    zoom = data.log_uniform(1.05, most)
    return degrade.resize(cube, [round(side / max(1, zoom * data.log_uniform(0.87, 1.15))) for side in cube.shape[1:]])


def mixtures(count: int) -> Tensor:
    """`(count, BANDS)`: the mean of a few adjacent bands, less a share of others as in `upscale` and `sharpen`."""

    def mean(widest: float) -> Tensor:
        distance = (torch.arange(BANDS) + 0.5 - BANDS * torch.rand(count, 1)).abs()
        return F.normalize((widest / 2 * torch.rand(count, 1) + 1 - distance).clamp(0, 1), p=1)

    share = torch.rand(count, 1) * torch.where(torch.rand(count, 1) < 0.2, 1, 0.5)
    return 1.3 * (mean(BANDS / 6) - share * mean(2 * BANDS)) * torch.randn(count, 1).sign()


def examples(atlas: Atlas, chances: Tensor, count: int, scale: int) -> tuple[Tensor, Tensor, Tensor]:
    """Crops as one random sensor sees them, after `upscale`'s correction filter; the crops; and bicubic's error."""
    crops = atlas.crops(chances.multinomial(count // MIXTURES, replacement=True), SIDE * scale)
    weights = mixtures(count).view(-1, MIXTURES, BANDS).to(crops.device)
    sharp = (weights @ crops.flatten(1, 2).mT).view(count, *crops.shape[1:3])
    if not data.below(6):  # a soft scene
        sharp = degrade.downsample(sharp, 1, psf=PSF.gaussian(fwhm=data.uniform(0.9, 1.7)))
    psf = ([PSF.bicubic()] * 6 + [PSF.gaussian(data.uniform(0.12, 0.55))] * 5 + [PSF.box()])[data.below(12)]
    small = degrade.downsample(sharp, scale, psf=psf)
    sigma = 0.1 * torch.rand(count, 1, 1).square() * (torch.rand(count, 1, 1) < 0.2)
    small = Sensor.of(psf, scale).as_bicubic(small + sigma.to(small.device) * torch.randn_like(small))
    return small[:, None], sharp[:, None], (degrade.bicubic_upsample(small, scale) - sharp).square().mean((1, 2))


def main() -> None:
    parser = loop.options(__doc__, steps=10000, lr=2e-3)
    parser.add_argument("--scale", type=int, choices=(2, 4), required=True)
    parser.add_argument("--batch", type=int, default=256, help="crops in a step")
    parser.add_argument("--start", type=Path, help="weights to start from, of as many blocks or fewer")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    model = models.BandUpscaler(args.scale, **args.set).to(memory_format=torch.channels_last)
    if args.start:
        model.load_state_dict(models.load(args.start).state_dict(), strict=False)

    training, validation = data.split(args.data)
    binned = {
        name: F.adaptive_avg_pool3d(with_unit_detail(x)[None], (BANDS, None, None))[0] for name, x in training.items()
    }
    real = [
        zoomed(cube, 3 if name.startswith("cave") else 1.5) if level >= (2 if name.startswith("cave") else 7) else cube
        for name, cube in binned.items()
        for level in range(ZOOMS)
    ]
    painted = data.paintings(list(binned.values()), 80, ZOOMS * len(binned))
    atlas = Atlas([with_unit_detail(image) for image in real + painted], args.device)
    chances = torch.tensor([(1 - PAINTED) / len(real)] * len(real) + [PAINTED / len(painted)] * len(painted))

    def batches() -> Iterator[list[Tensor]]:
        count = args.batch * BATCHES
        while True:
            parts = [examples(atlas, chances, count // OPTICS, args.scale) for _ in range(OPTICS)]
            order = torch.randperm(count).to(args.device)
            fields = (torch.cat(field)[order].split(args.batch) for field in zip(*parts, strict=True))
            yield from zip(*fields, strict=True)

    stream = batches()

    def loss(model: nn.Module) -> Tensor:
        small, sharp, bicubic = next(stream)
        with torch.autocast(small.device.type, torch.bfloat16, enabled=small.is_cuda):
            error = (model(small) - sharp).square().mean((1, 2, 3))
        # The gain in dB, where a crop much flatter than its scene counts for little.
        return (error + 0.05 * bicubic + 0.01).log().mean()

    loop.train(model, loss, lambda model: data.upscaling_gains(validation, model, args.device), args)


if __name__ == "__main__":
    main()
