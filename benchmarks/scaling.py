"""How time and memory grow with the pixels, and the denoisers' cost with the bands."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import hsirestore
from benchmarks.measuring import heading, megabytes, row, seconds
from hsirestore import degrade, metrics, models


def scene(channels: int, height: int, width: int) -> Tensor:
    """Five smooth materials, and noise."""
    shares = degrade.resize(torch.rand(5, height // 8, width // 8), (height, width)) / 5
    return degrade.gaussian_noise(torch.einsum("bk,khw->bhw", torch.rand(channels, 5), shares)[None], 0.05)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)

    def cost(work: Callable[[Tensor], object], *shapes: tuple[int, int, int]) -> list[tuple[float, float]]:
        works = [partial(work, scene(*shape).to(device)) for shape in shapes]
        return list(
            zip(seconds(*works, device=device, rounds=3), (megabytes(work, device) for work in works), strict=True)
        )

    denoiser = models.MANDenoiser().to(device)
    jobs = {
        "`evaluate`": (lambda x: metrics.evaluate(x[:, 1:], x[:, :-1], scale=1), 128, 256),
        "`bicubic_downsample`": (lambda x: degrade.bicubic_downsample(x, 4), 128, 384),
        "`SpatialAttentionBlock`": (
            models.SpatialAttentionBlock(180, heads=6, window=16, mlp_ratio=2).to(device),
            180,
            128,
        ),
        "`DeformConv2d`": (models.DeformConv2d(64, 64).to(device), 64, 128),
        "`SSAformer`, one group": (models.SSAformer(102, 4, groups=1).to(device), 102, 40),
        "`MANDenoiser`": (denoiser, 31, 64),
        "`denoise`": (partial(hsirestore.denoise, progress=False), 100, 192),
        "`upscale` by 2": (partial(hsirestore.upscale, scale=2, progress=False), 100, 48),
    }
    heading("Work", "Input", "s", "s at 10× the pixels", "Ratio", "MB", "MB at 10×")
    for name, (work, channels, side) in jobs.items():
        (time, memory), (longer, more) = cost(work, (channels, side, side), (channels, 2 * side, 5 * side))
        row(
            name,
            f"{channels}×{side}×{side}",
            f"{time:.3f}",
            f"{longer:.2f}",
            f"{longer / time:.1f}",
            f"{memory:.0f}",
            f"{more:.0f}",
        )

    heading("`denoise` on 64×64: bands", "s", "Ratio to 100 bands", "MB")
    costs = cost(jobs["`denoise`"][0], *((bands, 64, 64) for bands in (100, 224, 425, 1000)))
    for bands, (time, memory) in zip((100, 224, 425, 1000), costs, strict=True):
        row(bands, f"{time:.2f}", f"{time / costs[0][0]:.1f}", f"{memory:.0f}")

    heading("`MANDenoiser` on 64×64: bands", "s", "ms a band", "MB")
    counts = (31, 102, 224, 425)
    for bands, (time, memory) in zip(counts, cost(denoiser, *((bands, 64, 64) for bands in counts)), strict=True):
        row(bands, f"{time:.2f}", f"{1000 * time / bands:.1f}", f"{memory:.0f}")


if __name__ == "__main__":
    main()
