"""Train `pretrained("component-denoiser")`, the network inside `hsirestore.denoise`."""

import math
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.recipes import data, loop
from hsirestore import models

GUIDES = 4  # the leading components, which some examples show beside fainter ones
KEPT = 24  # components of each version of a scene
BATCHES = {32: 12, 40: 8, 64: 3}  # crops of each side in a step; the coarsest scale needs some large ones


class Example(NamedTuple):
    clean: Tensor  # (count, side, side)
    noisy: Tensor
    used: Tensor  # (count, 1, 1): which places of the group are in use
    level: Tensor  # (1, side, side): what the network is told of the noise, a little off
    correlation: Tensor  # (2,)


def components(cube: Tensor, level: float | None = None) -> Tensor:
    """The clean principal components of a random sensor's view of the scene, in units of its noise `level`."""
    if len(cube) > 40:
        cube = data.other_sensor(cube, int(data.log_uniform(31, 220)))
    level = level or (data.uniform(0.06, 0.17) if data.below(3) else data.log_uniform(0.004, 0.08))
    white = cube / (level * (1 + torch.rand(len(cube), 1, 1) * data.below(2) * 0.7))
    # The axes and the black come from the noisy cube, as they do in use.
    noisy = white + torch.randn_like(white)
    blocks = F.avg_pool2d(noisy, 4, 2).flatten(1)
    axes = torch.linalg.eigh(noisy.flatten(1).cov() + 2 * blocks.cov()).eigenvectors.flip(1)[:, :KEPT]
    darkest = blocks.mean(0).argsort()[: math.ceil(0.03 * blocks.shape[1])]
    return torch.einsum("bk,bhw->khw", axes, white - blocks[:, darkest].mean(1)[:, None, None])


def example(pool: list[Tensor], covers: list[Tensor], count: int, side: int) -> Example:
    """A group of `count` components, as `denoise` forms them."""
    source = pool[data.below(len(pool))]
    clean = (
        data.crop(source, side)
        if data.below(5)
        else data.textured(source, data.crop(covers[data.below(len(covers))], side))
    )
    if not data.below(12):  # a black that means nothing
        clean = clean - data.crop(source, 1)
    if not data.below(12):
        clean = torch.cat([clean[:GUIDES], clean[count + data.below(KEPT - 2 * count + GUIDES + 1) :]])
    turn = torch.randn(count, count).triu(1).tril(2) * data.uniform(0, 0.4)
    mix = torch.matrix_exp(turn - turn.T) * torch.randn(count, 1).sign() * data.log_uniform(0.7, 1.4)
    used = torch.arange(count) < (count if data.below(3) else count - data.below(7 if data.below(3) else count))
    clean = torch.einsum("jk,khw->jhw", mix, clean[:count])
    for _ in range(max(data.below(16) - 12, 0)):  # a speck of a rare material, which must survive
        top, left, size = data.below(side), data.below(side), 1 + data.below(3)
        spectrum = torch.randn(count, 1, 1) * torch.rand(count, 1, 1) ** 3 * data.log_uniform(10, 300)
        clean[:, top : top + size, left : left + size] += spectrum

    level, (noise, correlation) = noise_level(clean), unit_noise(count, side)
    noise = noise * level * (0.04 * torch.randn(count, 1, 1)).exp()
    if not data.below(12):  # what is left of stripes
        stripes = torch.randn(count, 1, side) * data.log_uniform(0.05, 0.4)
        noise += stripes if data.below(3) else stripes.mT
    used = used[:, None, None]
    told = level * (0.03 * torch.randn_like(level)).exp() if level.std() else level
    return Example(clean * used, (clean + noise) * used, used, told, correlation + 0.01 * torch.randn(2))


def noise_level(clean: Tensor) -> Tensor:
    """Mostly even; or rising with brightness, as shot noise does; or with a step, as in a mosaic."""
    kind, side = data.below(12), clean.shape[1]
    if kind < 2:
        level = (clean[:3].norm(dim=0, keepdim=True) + data.log_uniform(1, 30)).sqrt()
    elif kind == 2:
        level = data.crop(
            torch.where(torch.arange(side) < data.below(side), 1, data.log_uniform(1, 10)).expand(1, side, side), side
        )
    else:
        level = torch.ones(1, side, side)
    return level / level.square().mean().sqrt()


def unit_noise(count: int, side: int) -> tuple[Tensor, Tensor]:
    """White, or resampled onto a turned grid, or blurred; and how neighbours correlate, down and across."""
    kind = data.below(10)
    if kind > 1:
        return torch.randn(count, side, side), torch.zeros(2)
    noise = torch.randn(1, count, 2 * side, 2 * side)
    if kind:
        angle, zoom = data.uniform(0, math.pi / 2), data.uniform(0.8, 1.1) / 2
        turn = zoom * torch.tensor([[[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0]]])
        grid = F.affine_grid(turn, [1, count, side, side], align_corners=False)
        noise = F.grid_sample(noise, grid, "bilinear" if data.below(4) else "nearest", align_corners=False)[0]
    else:
        widths = data.uniform(0.35, 0.9) * (0.25 * torch.randn(2, 1)).exp()
        down, across = (-torch.arange(-2, 3).square() / (2 * widths.square())).exp()
        noise = F.conv2d(noise[0, :, None, : side + 4, : side + 4], (down[:, None] * across)[None, None])[:, 0]
    noise = noise / noise.std()
    return noise, torch.stack([(noise[:, 1:] * noise[:, :-1]).mean(), (noise[:, :, 1:] * noise[:, :, :-1]).mean()])


def versions(scenes: dict[str, Tensor]) -> list[Tensor]:
    return [
        components(version)
        for name, cube in scenes.items()
        for level in data.pyramid(cube, (1, 1, 1, 1.4, 2.2) if name.startswith("cave") else (1, 1.2, 1.5), 40)
        for version in data.contrasts(level)
        for _ in range(2 if name.startswith("cave") else 5)
    ]


def main() -> None:
    parser = loop.options(__doc__, steps=22000, lr=7e-4, decay=0.2)
    parser.add_argument("--start", type=Path, help="a smaller network, whose weights are the start of those it shares")
    parser.add_argument("--bfloat16", action="store_true", help="autocast, which is quicker on some processors")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    model = models.ComponentDenoiser(**{"scales": 4, "informed": True} | args.set)
    if args.start:
        model.up[-1][0].weight.data *= 0.1
        model.load_state_dict(models.load(args.start).state_dict(), strict=False)
    count, (training, validation) = model.components, data.split(args.data)
    pool, covers = versions(training), [data.shapes(72) for _ in range(min(12 * len(training), 300))]
    large_enough = {side: [cube for cube in pool if min(cube.shape[1:]) >= side] for side in BATCHES}
    sides = [side for side, cubes in large_enough.items() if cubes]
    held_out = {name: components(data.contrasts(cube)[0], 0.1)[:count] for name, cube in validation.items()}
    held_out_noise = {name: torch.randn_like(clean) for name, clean in held_out.items()}

    def loss(model: nn.Module) -> Tensor:
        side = sides[data.below(len(sides))]
        examples = [example(large_enough[side], covers, count, side) for _ in range(BATCHES[side])]
        batch = Example(*(torch.stack(part).to(args.device) for part in zip(*examples, strict=True)))
        with torch.autocast(torch.device(args.device).type, torch.bfloat16, enabled=args.bfloat16):
            error = (model(batch.noisy, batch.level, batch.correlation) - batch.clean) * batch.used
        return (error.square().mean((2, 3)).sum(1) + 0.5).log().mean()

    @torch.no_grad()
    def validate(model: nn.Module) -> str:
        errors = {
            name: (model((clean + held_out_noise[name])[None].to(args.device))[0].cpu() - clean).square().mean()
            for name, clean in held_out.items()
        }
        return ", ".join(f"{name} {-10 * error.log10():.2f}" for name, error in errors.items()) + " dB less noise"

    loop.train(model, loss, validate, args)


if __name__ == "__main__":
    main()
