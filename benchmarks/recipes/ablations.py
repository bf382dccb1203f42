"""SSAformer's ablations on a small 31-band network at ×4, each with the same steps and crops."""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn

from benchmarks.measuring import heading, row
from benchmarks.recipes import data, loop
from benchmarks.scenes import mean_psnr, read_cube, upscaling_pair
from hsirestore import degrade, losses, metrics, models

BANDS, SCALE, SIDE, BATCH = 31, 4, 48, 8
SMALL = {"dim": 48, "groups": 2, "depth": 2, "heads": 3, "window": 4, "mlp_ratio": 2, "upsample_dim": 32}
SMALL |= {"spectral_scale": 1.0, "bicubic_skip": True, "local_contrast": True}
VARIANTS = {"Whole": None, "No SAB": "spatial", "No SEB": "spectral", "No deformable convolution": "deformable"}


def evenly(cube: Tensor) -> Tensor:
    return cube[torch.linspace(0, len(cube) - 1, BANDS).round().long()]


def scenes_in(folder: Path) -> list[Tensor]:
    return [read_cube(path) for path in sorted(folder.glob("*.npz")) if not path.name.startswith("cave")]


def gains(model: nn.Module, cubes: list[Tensor]) -> tuple[float, float]:
    """Over bicubic: in PSNR, and in SAM."""
    device, pairs = next(model.parameters()).device, [upscaling_pair(evenly(cube), SCALE) for cube in cubes]
    methods = lambda x: model(x[None].to(device))[0].cpu(), partial(degrade.bicubic_upsample, scale=SCALE)
    with torch.no_grad():
        angles = [mean(float(metrics.sam(method(small), sharp)) for small, sharp in pairs) for method in methods]
    return mean_psnr(methods[0], pairs) - mean_psnr(methods[1], pairs), angles[0] - angles[1]


def trained(switch: str | None, seed: int, args: argparse.Namespace) -> nn.Module:
    training, validation = data.split(args.data)
    pool = [level / cube.max() for cube in training.values() for level in data.pyramid(cube, (1, 1.3), SIDE)]
    torch.manual_seed(seed)
    model = models.SSAformer(BANDS, SCALE, **SMALL | ({switch: False} if switch else {}) | args.set)
    torch.manual_seed(seed)  # again, so that every variant sees the same crops

    def loss(model: nn.Module) -> Tensor:
        crops = [data.crop(pool[data.below(len(pool))], SIDE) for _ in range(BATCH)]
        sharp = torch.stack([evenly(crop) if data.below(2) else data.other_sensor(crop, BANDS) for crop in crops])
        sharp = sharp.to(args.device)
        return losses.hybrid_loss(model(degrade.bicubic_downsample(sharp, SCALE)), sharp)

    def report(model: nn.Module) -> str:
        return f"{gains(model, list(validation.values()))[0]:+.2f} dB on the validation scenes"

    run = {"output": args.output / f"without-{switch or 'nothing'}-{seed}.safetensors"}
    loop.train(model, loss, report, argparse.Namespace(**vars(args) | run))
    return model


def main() -> None:
    parser = loop.options(__doc__, steps=3500, lr=2e-3, output="a folder for the runs, which are resumed")
    parser.add_argument("test", type=Path, help="a folder of scenes to score on; those named cave_* are left out")
    args = parser.parse_args()
    cubes = scenes_in(args.test)
    seeds = args.seed, args.seed + 1
    runs = {(name, seed): trained(switch, seed, args) for seed in seeds for name, switch in VARIANTS.items()}

    heading("Over bicubic", "Parameters", "PSNR, dB, for each seed", "SAM, degrees, for each seed")
    for name in VARIANTS:
        psnr, sam = zip(*(gains(runs[name, seed], cubes) for seed in seeds), strict=True)
        count = sum(parameter.numel() for parameter in runs[name, args.seed].parameters())
        row(name, f"{count:,}", *(", ".join(f"{gain:+.2f}" for gain in each) for each in (psnr, sam)))


if __name__ == "__main__":
    main()
