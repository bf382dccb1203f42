"""What each block adds to a small host network, which learns from patches and is scored on whole images."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn

from benchmarks.measuring import heading, row
from benchmarks.recipes import data
from benchmarks.recipes.ablations import evenly, scenes_in
from benchmarks.scenes import mean_psnr
from hsirestore import degrade, models

BANDS, SIDE, SIGMA = 8, 16, 0.05  # of the network's input in training
Build = Callable[[int], nn.Module]


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def added(build: Build) -> Build:
    return lambda dim: Residual(build(dim))


def convolutions(dim: int, hidden: int, kind: type[nn.Conv2d | nn.Conv3d] = nn.Conv2d) -> nn.Module:
    return Residual(kind(dim, hidden, 3, padding=1), nn.GELU(), kind(hidden, dim, 3, padding=1))


FLAT: dict[str, Build] = {
    "No block": nn.Identity,
    "Plain residual convolutions": partial(convolutions, hidden=20),
    "`OverlappingCrossAttention`": added(partial(models.OverlappingCrossAttention, window=8)),
    "`SpatialAttentionBlock`": partial(models.SpatialAttentionBlock, window=8),
    "with `paper=True`": partial(models.SpatialAttentionBlock, window=8, paper=True),
    "`ChannelAttention`": models.ChannelAttention,
    "`DeformableSpectralAttention`": added(models.DeformableSpectralAttention),
    "`SpatialSpectralBlock`": models.SpatialSpectralBlock,
    "`SpatialSpectralGroup`": partial(models.SpatialSpectralGroup, depth=1),
    "`DeformConv2d`": added(lambda dim: models.DeformConv2d(dim, dim)),
    "`DenseConnectedModule`": models.DenseConnectedModule,
    "`MemoryAttention`": added(models.MemoryAttention),
}
DEEP: dict[str, Build] = {
    "No block, band by band": nn.Identity,
    "Plain residual 3-D convolutions": partial(convolutions, hidden=1, kind=nn.Conv3d),
    "`CrossBandAttention`": added(models.CrossBandAttention),
    "`MemoryAugmentedAttention`": models.MemoryAugmentedAttention,
}


class Host(nn.Module):
    """Two blocks between two convolutions, which correct the input or its bicubic enlargement.

    For blocks that take `(N, dim, bands, H, W)`, the convolutions see one band at a time.
    """

    def __init__(self, name: str, scale: int) -> None:
        super().__init__()
        self.scale, self.is_deep = scale, name in DEEP
        bands, dim = (1, 8) if self.is_deep else (BANDS, 24)
        conv = partial(nn.Conv3d, kernel_size=(1, 3, 3)) if self.is_deep else partial(nn.Conv2d, kernel_size=3)
        self.first, self.last = conv(bands, dim, padding="same"), conv(dim, bands * scale**2, padding="same")
        self.blocks = nn.Sequential(*((FLAT | DEEP)[name](dim) for _ in range(2)))

    def forward(self, x: Tensor) -> Tensor:
        centred = 4 * (x - 0.25)
        change = self.last(self.blocks(self.first(centred[:, None] if self.is_deep else centred)))
        change = change.transpose(1, 2).flatten(1, 2) if self.is_deep else change
        return degrade.bicubic_upsample(x, self.scale) + 0.1 * torch.pixel_shuffle(change, self.scale)


def groups(scenes: Iterable[Tensor], firsts: Sequence[int]) -> list[Tensor]:
    """Runs of neighbours among 31 evenly spaced bands. With all 31, the scores are too noisy to rank blocks."""
    return [cube[first : first + BANDS] for cube in (evenly(x) / x.max() for x in scenes) for first in firsts]


def degraded(clean: Tensor, scale: int) -> Tensor:
    return degrade.gaussian_noise(clean, SIGMA) if scale == 1 else degrade.bicubic_downsample(clean, scale)


def trained(name: str, scale: int, seed: int, pool: list[Tensor], args: argparse.Namespace) -> nn.Module:
    torch.manual_seed(seed)
    model = Host(name, scale)
    stored = args.output / f"{''.join(filter(str.isalnum, name))}-{scale}-{seed}-{args.steps}-{args.lr}.pt"
    if stored.exists():
        model.load_state_dict(torch.load(stored))
        return model
    optimiser = torch.optim.Adam(model.to(args.device).parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, args.lr, total_steps=args.steps, pct_start=0.1)
    torch.manual_seed(seed)  # again, so that every network sees the same crops
    for _ in range(args.steps):
        clean = torch.stack([data.crop(pool[data.below(len(pool))], SIDE * scale) for _ in range(8)]).to(args.device)
        optimiser.zero_grad()
        (model(degraded(clean, scale)) - clean).abs().mean().backward()
        optimiser.step()
        schedule.step()
    torch.save(model.cpu().state_dict(), stored)
    return model


def in_tiles(model: nn.Module, scale: int, x: Tensor) -> Tensor:
    """Each pixel comes from the middle of one tile. Blending several would average their errors, and flatter tiles."""
    result = x.new_empty(len(x), x.shape[1] * scale, x.shape[2] * scale)
    tops, lefts = ([*range(0, size - SIDE, SIDE // 2), size - SIDE] for size in x.shape[1:])
    for top in tops:
        tiles = model(torch.stack([x[:, top : top + SIDE, left : left + SIDE] for left in lefts]))
        for left, tile in zip(lefts, tiles, strict=True):
            above, before = (SIDE // 4 * scale if start else 0 for start in (top, left))
            place = result[:, top * scale : (top + SIDE) * scale, left * scale : (left + SIDE) * scale]
            place[:, above:, before:] = tile[:, above:, before:]
    return result


def psnr(model: nn.Module, scale: int, cubes: list[Tensor]) -> tuple[float, float]:
    """On whole images, and on tiles of the size that it learned from."""
    torch.manual_seed(0)
    sharp = [cube[:, : cube.shape[1] // 2 * 2, : cube.shape[2] // 2 * 2] for cube in cubes]
    pairs = [(degraded(cube, scale), cube) for cube in sharp]
    return mean_psnr(lambda x: model(x[None])[0], pairs), mean_psnr(partial(in_tiles, model, scale), pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of .npz scenes, each with a (bands, H, W) array `cube`")
    parser.add_argument("output", type=Path, help="a folder for the trained networks, which are used again")
    parser.add_argument("test", type=Path, nargs="?", help="scenes to score on, in place of the validation scenes")
    parser.add_argument("--steps", type=int, default=1000, help="of Adam")
    parser.add_argument("--lr", type=float, default=5e-3, help="the peak learning rate")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each network")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of the rows to run")
    parser.add_argument("--device", default="cpu", help="where the networks train")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    torch.set_flush_denormal(True)
    training, validation = data.split(args.data)
    scored = scenes_in(args.test) if args.test else validation.values()
    pool, cubes = groups(training.values(), range(24)), groups(scored, (0, 8, 15, 23))

    heading("Two of", "Their parameters", "×2, dB", "Over tiles", "Denoising, dB", "Over tiles")
    for name in filter(lambda name: any(part in name for part in args.only), FLAT | DEEP):
        cells = []
        for scale in (2, 1):
            runs = [psnr(trained(name, scale, seed, pool, args), scale, cubes) for seed in range(args.seeds)]
            whole, gaps = [run[0] for run in runs], [run[0] - run[1] for run in runs]
            cells += [f"{mean(whole):.2f} ± {(max(whole) - min(whole)) / 2:.2f}", f"{max(gaps, key=abs):+.2f}"]
        row(name, f"{sum(parameter.numel() for parameter in Host(name, 1).blocks.parameters()):,}", *cells)


if __name__ == "__main__":
    main()
