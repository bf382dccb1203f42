"""Train `pretrained("man-denoiser")`."""

import torch
from torch import Tensor, nn

from benchmarks.recipes import data, loop
from benchmarks.scenes import denoising_pair, mean_psnr
from hsirestore import degrade, models

BANDS, SIDE = 56, 32


def noisy(clean: Tensor) -> Tensor:
    """Mostly the paper's cases, with the share of spoilt bands varied, and sometimes lighter noise."""
    level = data.log_uniform(0.02, 0.12)
    cube = degrade.gaussian_noise(clean, [0.1, (level, 2 * level), *[(0.1, 0.2)] * 6][data.below(8)])
    if data.below(3):
        count = int(len(clean) * data.uniform(0.08, 0.3))
        order = torch.randperm(len(clean)).tolist()
        cube = degrade.impulse_noise(cube, bands=order[:count])
        if data.below(4):
            cube = degrade.deadline_noise(cube, bands=order[count // 2 :][:count], lines=(1, 4))
    return cube


def main() -> None:
    args = loop.options(__doc__, steps=12000, lr=5e-3, switches=("dense", "attention")).parse_args()
    torch.manual_seed(args.seed)
    training, validation = data.split(args.data)
    pool = [
        version
        for name, cube in training.items()
        for level in data.pyramid(cube, (3,) if name.startswith("cave") else (1, 1.5), SIDE)
        for version in data.contrasts(level)[name.startswith("cave") :]
    ]

    def loss(model: nn.Module) -> Tensor:
        square = data.crop(pool[data.below(len(pool))], SIDE) if data.below(6) else data.painted(pool, SIDE)
        clean = data.other_sensor(square, BANDS)
        error = model(noisy(clean)[None].to(args.device))[0] - clean.to(args.device)
        # The logarithm makes this PSNR, so that easy bands count as much as hard ones.
        return (error.square().mean((1, 2)) + 1e-4).log().mean()

    def validate(model: nn.Module) -> str:
        def restore(cube: Tensor) -> Tensor:
            return model(cube[None].to(args.device))[0].cpu()

        scores = {
            case: mean_psnr(restore, (denoising_pair(cube[:, :128, :128], case) for cube in validation.values()))
            for case in (2, 4)
        }
        return ", ".join(f"Case {case} {score:.2f} dB" for case, score in scores.items())

    loop.train(models.MANDenoiser(dense=args.dense, attention=args.attention, **args.set), loss, validate, args)


if __name__ == "__main__":
    main()
