"""The time and memory of the whole-cube functions, beside those of another checkout."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor

import hsirestore
from benchmarks.measuring import heading, megabytes, row

ROUNDS = 3
SAMPLE = Path(__file__).parents[1] / "hsirestore/io/indian_pines.npz"  # this checkout's, for both
WORKS = {
    "denoise": "`denoise`, 100×768×768 with white noise",
    "upscale": "`upscale` by 2, 100×192×192",
    "pan": "`sharpen` of the same, with a pan guide",
    "rgb": "and with an RGB guide",
}


def prepared(work: str, side: int, device: str = "cpu") -> tuple[Callable[[], Tensor], Tensor]:
    """The call, and its right answer, on the sample scene mirrored over and over."""
    tile = np.load(SAMPLE)["cube"][:100].astype("f4")
    tile = (tile - tile.min((1, 2), keepdims=True)) / np.ptp(tile, (1, 2), keepdims=True)
    clean = torch.from_numpy(np.pad(tile, ((0, 0), (0, side - 96), (0, side - 96)), "symmetric"))
    clean = clean.to(device)
    if work == "denoise":
        noise = 0.05 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
        return partial(hsirestore.denoise, clean + noise.to(device), progress=False), clean
    small = hsirestore.degrade.bicubic_downsample(clean, 2)
    if work == "upscale":
        return partial(hsirestore.upscale, small, 2, progress=False), clean
    guide = clean[:33].unflatten(0, (1 if work == "pan" else 3, -1)).mean(1)
    return partial(hsirestore.sharpen, small, guide, progress=False), clean


def measure(work: str, device: str) -> None:
    if work in ("pan", "rgb") and not hasattr(hsirestore, "sharpen"):
        return
    call, clean = prepared(work, 768 if work == "denoise" else 384, device)
    # That loads the code and the weights. A GPU also chooses its kernels for each size.
    (prepared(work, 96)[0] if device == "cpu" else call)()
    results, start = [], time.perf_counter()
    memory = megabytes(lambda: results.append(call()), device)
    torch.get_device_module(device).synchronize()
    print(time.perf_counter() - start, memory, float(hsirestore.metrics.psnr(results[0], clean)))


def measure_in(checkout: Path, work: str, device: str) -> list[float]:
    """In a process of its own, which imports that checkout's package."""
    command = [sys.executable, __file__, "--only", work, "--device", device]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout.resolve())})
    return [float(figure) for figure in output.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, nargs="?", help="its folder; without it, this one's figures alone")
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.other is None:
        for work in args.only:
            measure(work, args.device)
        return
    if not (args.other / "hsirestore").is_dir():
        parser.error(f"{args.other} holds no hsirestore package")
    checkouts = {"This one": Path(__file__).parents[1], "The other": args.other}
    cases = [(work, name) for work in args.only for name in checkouts]
    rounds = [[measure_in(checkouts[name], work, args.device) for work, name in cases] for _ in range(ROUNDS)]
    heading("Work", "Checkout", "Seconds", "MB", "PSNR, dB")
    for (work, name), *runs in zip(cases, *rounds, strict=True):
        if runs[0]:
            taken, memory, score = (median(figures) for figures in zip(*runs, strict=True))
            row(WORKS[work], name, f"{taken:.3g}", f"{memory:.0f}", f"{score:.2f}")


if __name__ == "__main__":
    main()
