"""Train `pretrained("ssaformer-x2")`, `-x4` or `-x8`."""

from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.recipes import data, loop
from hsirestore import degrade, models

COMPACT = {
    "bands": 1,
    "dim": 48,
    "groups": 2,
    "depth": 2,
    "heads": 3,
    "window": 4,
    "mlp_ratio": 2,
    "upsample_dim": 24,
    "spectral_scale": 1.0,
    "paper": True,
    "confined": True,
    "bicubic_skip": True,
    "local_contrast": True,
}
SIDE = {2: 20, 4: 16, 8: 8}  # of a reduced crop
BATCH = {2: 12, 4: 12, 8: 16}


def image(cube: Tensor) -> Tensor:
    """One image of a crop: the mean of a few adjacent bands, or less a share of some others."""

    def stretch() -> Tensor:
        count = 1 + data.below(len(cube) // 6 + 1)
        return cube[data.below(len(cube) - count + 1) :][:count].mean(0, keepdim=True)

    mixed = stretch() if data.below(4) else stretch() - data.uniform() * stretch()
    return mixed if data.below(2) else -mixed


def main() -> None:
    parser = loop.options(__doc__, steps=10000, lr=1.5e-3, switches=("spatial", "spectral", "deformable"))
    parser.add_argument("--scale", type=int, choices=(2, 4, 8), required=True)
    parser.add_argument("--start", type=Path, help="weights to start from, of any scale")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    switches = {name: getattr(args, name) for name in ("spatial", "spectral", "deformable")}
    model = models.SSAformer(scale=args.scale, **COMPACT | switches | args.set)
    if args.start:
        start = models.load(args.start)
        fresh = {"output": start.scale != args.scale, "gate": not start.config["confined"]}
        kept = {name: tensor for name, tensor in start.state_dict().items() if not any(map(fresh.get, name.split(".")))}
        model.load_state_dict(kept, strict=False)

    training, validation = data.split(args.data)
    side = SIDE[args.scale] * args.scale
    pool = [
        level / level.diff(dim=1).square().mean((1, 2), keepdim=True).sqrt()
        for name, cube in training.items()
        for level in data.pyramid(cube, (1, 1.4, 2, 3) if name.startswith("cave") else (1, 1, 1.15, 1.3, 1.5), side)
    ]

    def loss(model: nn.Module) -> Tensor:
        sources = [pool[data.below(len(pool))] for _ in range(BATCH[args.scale])]
        real = [image(data.crop(cube, side)) for cube in sources[1:]]
        sharp = torch.stack([*real, data.painted([image(sources[0])], side)]).to(args.device)
        small = degrade.bicubic_downsample(sharp, args.scale)
        error = (model(small) - sharp).square().mean((1, 2, 3))
        bicubic = (degrade.bicubic_upsample(small, args.scale) - sharp).square().mean((1, 2, 3))
        # The gain in dB, where a crop much flatter than its scene counts for little.
        return (error + 0.1 * bicubic + 0.03).log().mean()

    loop.train(model, loss, lambda model: data.upscaling_gains(validation, model, args.device), args)


if __name__ == "__main__":
    main()
