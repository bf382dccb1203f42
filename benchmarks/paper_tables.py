"""Score a model on a paper's split of your own copy of a scene, and print the paper's rows beside it."""

import argparse
import csv
import runpy
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor

import hsirestore
from benchmarks.measuring import heading, row
from hsirestore import datasets, degrade, io, metrics, models

SCORES = ("psnr", "ssim", "sam", "cc", "rmse", "ergas")


def read_model(name: str, args: argparse.Namespace) -> Callable[[Tensor], Tensor]:
    """A function from a degraded `(bands, H, W)` cube to the restored one."""
    if name == "hsirestore":
        options = {"device": args.device}
        return lambda x: (
            hsirestore.upscale(x, args.scale, psf=hsirestore.degrade.PSF.bicubic(), **options)
            if args.scale
            else hsirestore.denoise(x, **options)
        )
    if name.endswith(".py"):
        network = runpy.run_path(name)["model"].to(args.device)
    else:
        network = models.load(name, device=args.device)
    return lambda x: hsirestore.tiled(network, x, tile=args.tile or max(x.shape[1:]), overlap=(args.tile or 0) // 4)


def score(method: Callable[[Tensor], Tensor], test: datasets.Pairs) -> list[str]:
    # SSAformer's tables use scikit-image's default window, and an ERGAS scale of 4 at every factor.
    conventions = {"scale": 4, "ssim_window": "uniform"} if test.scale else {"scale": 1}
    pairs = (test[number] for number in range(len(test)))
    images = [metrics.evaluate(method(degraded), clean, **conventions).to_dict() for degraded, clean in pairs]
    return [f"{mean(image[name] for image in images):.4f}" for name in SCORES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=datasets.SPLITS)
    parser.add_argument("scene", type=Path)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--scale", type=int, choices=(2, 4, 8))
    task.add_argument("--case", type=int, choices=(1, 2, 3, 4))
    parser.add_argument(
        "--model",
        default="hsirestore",
        help="a saved network, or a .py file that defines a module `model` (default: denoise or upscale)",
    )
    parser.add_argument("--tile", type=int, help="run the network in tiles of this side")
    parser.add_argument("--variable")
    parser.add_argument("--band-axis", type=int)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    cube = io.read(args.scene, variable=args.variable, band_axis=args.band_axis).data
    test = datasets.paper_split(args.split, cube, scale=args.scale, case=args.case, band_axis=0).test
    baseline = ("Bicubic", degrade.BicubicUpsample(args.scale)) if args.scale else ("Noisy", torch.nn.Identity())
    heading("Method", *map(str.upper, SCORES))
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        for printed in csv.DictReader(file):
            if (printed["split"], int(printed["setting"])) == (args.split, args.scale or args.case):
                row(f"{printed['method']} (paper)", *(printed[name] for name in SCORES))
    for name, method in (baseline, (args.model, read_model(args.model, args))):
        row(f"{name} (measured)", *score(method, test))
    if args.case:
        print("\nThe paper's SSIM is not the standard one, and cannot be compared with the measured rows.")


if __name__ == "__main__":
    main()
