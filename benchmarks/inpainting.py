"""`inpaint` beside scikit-image's biharmonic inpainting, on the lost values alone."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch
import torch.nn.functional as F
from skimage.restoration import inpaint_biharmonic
from torch import Tensor

import hsirestore
from benchmarks.measuring import heading, row, seconds
from benchmarks.releases import prepared
from benchmarks.scenes import read_cube, unit_bands


def holes(bands: int, height: int, width: int) -> Tensor:
    corners = torch.rand(1, height - 8, width - 8) < 0.003
    return (F.max_pool2d(F.pad(corners.float(), [4] * 4), 5, 1, 2) > 0).expand(bands, -1, -1)


GAPS: dict[str, Callable[[int, int, int], Tensor]] = {
    "Half of the values, apart in each band": lambda *shape: torch.rand(shape) < 0.5,
    "A tenth of the columns, in a third of the bands": lambda bands, height, width: (
        (torch.rand(bands, 1, width) < 0.1) & (torch.rand(bands, 1, 1) < 1 / 3)
    ).expand(-1, height, -1),
    "5×5 holes through all bands": holes,
    "Half of the pixels, in all bands": lambda bands, *size: (torch.rand(size) < 0.5).expand(bands, -1, -1),
}


def biharmonic(cube: Tensor, lost: Tensor) -> Tensor:
    bands = zip(cube.masked_fill(lost, 0).numpy(), lost.numpy(), strict=True)
    return torch.from_numpy(np.stack([inpaint_biharmonic(band, gaps) if gaps.any() else band for band, gaps in bands]))


def scores(cube: Tensor, lost: Tensor) -> list[float]:
    """The peer's PSNR and ours, over the lost values that we fill."""
    ours = hsirestore.inpaint(cube, ~lost, progress=False)
    scored = lost & ~ours.isnan()
    return [float(-10 * (filled - cube)[scored].square().mean().log10()) for filled in (biharmonic(cube, lost), ours)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of .npz scenes")
    parser.add_argument("--side", type=int, default=768, help="of the cube that is timed")
    args = parser.parse_args()
    torch.manual_seed(0)
    cubes = [unit_bands(read_cube(path)).nan_to_num() for path in sorted(args.data.glob("*.npz"))]
    denoise, large = prepared("denoise", args.side)
    heading("Lost", "Biharmonic, dB", "`inpaint`, dB", "Least lead", "Time, over `denoise`'s")
    for name, gaps in GAPS.items():
        peer, ours = zip(*(scores(cube, gaps(*cube.shape)) for cube in cubes), strict=True)
        inpaint = partial(hsirestore.inpaint, large.masked_fill(gaps(*large.shape), torch.nan), progress=False)
        taken, usual = seconds(inpaint, denoise, rounds=3)
        lead = min(a - b for a, b in zip(ours, peer, strict=True))
        row(name, f"{mean(peer):.1f}", f"{mean(ours):.1f}", f"{lead:.1f}", f"{taken / usual:.2f}")


if __name__ == "__main__":
    main()
