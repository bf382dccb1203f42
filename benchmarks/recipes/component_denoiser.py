"""Train `pretrained("component-denoiser")`, the network inside `hsirestore.denoise`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.recipes import data, loop
from benchmarks.scenes import denoising_pair, mean_psnr
from hsirestore import denoise, models
from hsirestore.restore.denoising import GUIDES

SIDE, BATCH, KEPT = 32, 8, 24


def components(cube: Tensor) -> Tensor:
    """The clean principal components of a random sensor's view of the scene, in units of a random noise level."""
    if len(cube) > 40:
        cube = data.other_sensor(cube, int(data.log_uniform(31, 220)))
    level = data.uniform(0.06, 0.16) if data.below(3) else data.log_uniform(0.005, 0.1)
    white = (cube - cube.mean((1, 2), keepdim=True)) / (level * (1 + torch.rand(len(cube), 1, 1) * data.below(2)))
    # The axes come from the noisy cube, as they do in use.
    noisy = white + torch.randn_like(white)
    energy = noisy.flatten(1).cov() + 4 * F.avg_pool2d(noisy, 4, 2).flatten(1).cov()
    return torch.einsum("bk,bhw->khw", torch.linalg.eigh(energy).eigenvectors.flip(1)[:, :KEPT], white)


def example(pool: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """A clean group of `count` components, as `denoise` forms them, and which of its places are in use."""
    source = pool[data.below(len(pool))]
    clean = data.crop(source, SIDE) if data.below(4) else data.painted([source], SIDE)
    if not data.below(8):
        clean = torch.cat([clean[:GUIDES], clean[count + data.below(KEPT - 2 * count + GUIDES + 1) :]])
    turn = torch.randn(count, count).triu(1).tril(2) * data.uniform(0, 0.4)
    mix = torch.matrix_exp(turn - turn.T) * torch.randn(count, 1).sign() * data.log_uniform(0.7, 1.4)
    used = torch.arange(count) < (count if data.below(8) else 1 + data.below(count))
    clean = torch.einsum("jk,khw->jhw", mix, clean[:count])
    for _ in range(max(data.below(12) - 8, 0)):  # a speck of a rare material, which must survive
        top, left, side = data.below(SIDE), data.below(SIDE), 1 + data.below(3)
        spectrum = torch.randn(count, 1, 1) * torch.rand(count, 1, 1) ** 3 * data.log_uniform(10, 300)
        clean[:, top : top + side, left : left + side] += spectrum
    return clean, used[:, None, None]


def noise(clean: Tensor) -> Tensor:
    """Unit noise, and in the first crop the share of the stripes that lies along the components."""
    stripes = torch.randn_like(clean[:, :, :1]) * torch.randn_like(clean[:, :, :1, :1]).mul(0.5).exp()
    stripes[1:] = 0
    stripes = stripes * data.log_uniform(0.1, 1.2)
    return torch.randn_like(clean) + (stripes if data.below(3) else stripes.mT)


def main() -> None:
    args = loop.options(__doc__, steps=12000, lr=3e-3).parse_args()
    torch.manual_seed(args.seed)
    model = models.ComponentDenoiser(**args.set)
    training, validation = data.split(args.data)
    pool = [
        components(version)
        for name, cube in training.items()
        for level in data.pyramid(cube, (1, 2, 3) if name.startswith("cave") else (1, 1.2, 1.5), SIDE)
        for version in data.contrasts(level)
        for _ in range(2 if name.startswith("cave") else 5)
    ]

    def loss(model: nn.Module) -> Tensor:
        examples = [example(pool, count) for _ in range(BATCH)]
        clean, used = (torch.stack(part).to(args.device) for part in zip(*examples, strict=True))
        error = (model((clean + noise(clean)) * used) - clean) * used
        return (error.square().mean((2, 3)).sum(1) + 0.5).log().mean()

    def validate(model: nn.Module) -> str:
        scores = {
            case: mean_psnr(
                lambda cube: denoise(cube, model=model, device=args.device, progress=False),
                (denoising_pair(cube, case) for cube in validation.values()),
            )
            for case in (1, 4)
        }
        return ", ".join(f"Case {case} {score:.2f} dB" for case, score in scores.items())

    count = model.components
    loop.train(model, loss, validate, args)


if __name__ == "__main__":
    main()
