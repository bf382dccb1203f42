"""The shipped weights on the test scenes, beside HyDe, the classical methods, bicubic enlargement and MTF-GLP."""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean

import hyde
import torch
from torch import Tensor

import hsirestore
from benchmarks import optics, sensor_noise
from benchmarks.measuring import heading, row
from benchmarks.scenes import Method, mean_psnr, read_cube, unit_bands
from hsirestore import classical, degrade, metrics, models

denoise = partial(hsirestore.denoise, progress=False)


def peers() -> dict[str, Method]:
    def bands_last(method: Method) -> Method:
        return lambda cube: torch.as_tensor(method(cube.permute(1, 2, 0).clone())).float().permute(2, 0, 1)

    return {
        **{f"`classical.{name}`": getattr(classical, name) for name in ("mnf", "lrmr", "nailrma", "lrtv")},
        "HyDe, HyRes": bands_last(hyde.HyRes()),
        "HyDe, HyMiNoR": bands_last(hyde.HyMiNoR()),
        "HyDe, FastHyDe": bands_last(hyde.FastHyDe()),
    }


def denoising_table(title: str, cubes: dict[str, Tensor], methods: dict[str, Method], seeds: int) -> None:
    cases = {f"Case {case}": degrade.NoiseCase(case) for case in (1, 2, 3, 4)}
    scenes = {name: unit_bands(cube) for name, cube in cubes.items()}
    table = hsirestore.compare(methods, scenes, cases, seeds, scores=["psnr"])
    heading(title, *cases, "Seconds a scene")
    for name in methods:
        rows = [table[name, case] for case in cases]
        row(name, *(f"{each.mean['psnr']:.2f}" for each in rows), f"{mean(each.seconds for each in rows):.2f}")


def sensor_table(cubes: list[Tensor], method: Method) -> None:
    heading("Noise, dB", "Input", "MNF", "`hsirestore.denoise`")
    for kind in sensor_noise.KINDS:
        pairs = sensor_noise.pairs(kind, cubes)
        scores = mean_psnr(lambda cube: cube, pairs), mean(sensor_noise.best_mnf(*pair) for pair in pairs)
        row(kind, *(f"{score:.1f}" for score in (*scores, mean_psnr(method, pairs))))


def harm_table(cubes: dict[str, Tensor], method: Method) -> None:
    heading(
        "Scene",
        "Gain at σ = 0.02, dB",
        "Rare 3×3 patch: error after / before",
        "Clean cube against itself denoised, dB",
    )
    for name, cube in cubes.items():
        clean, patch = unit_bands(cube), (slice(None), slice(40, 43), slice(40, 43))
        rare = clean.clone()
        rare[patch] = 0.5 + 0.4 * torch.linspace(0, 20, len(cube)).sin()[:, None, None]
        noisy = degrade.gaussian_noise(rare, 0.02, generator=torch.Generator().manual_seed(0))
        restored = method(noisy)
        gain = metrics.psnr(restored, rare) - metrics.psnr(noisy, rare)
        ratio = (restored - rare)[patch].norm() / (noisy - rare)[patch].norm()
        row(name, f"{gain:.1f}", f"{ratio:.2f}", f"{mean_psnr(method, [(clean, clean)]):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of .npz scenes; those named cave_* are scored apart")
    parser.add_argument("--device", default="cpu", help="for our methods; HyDe runs on the CPU")
    parser.add_argument("--only", choices=("denoise", "upscale", "sharpen"))
    parser.add_argument("--pair", type=Path, help="an .npz with a `cube` and a real `guide` on the same grid")
    parser.add_argument("--seeds", type=int, default=1, help="draws of each noise case")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    cubes = {path.stem: read_cube(path) for path in sorted(args.data.glob("*.npz"))}
    airborne = {name: cube for name, cube in cubes.items() if not name.startswith("cave")}
    if not airborne:
        parser.error(f"there are no airborne .npz scenes in {args.data}")

    if args.only in (None, "denoise"):
        network, ours = models.pretrained("man-denoiser", device=args.device), partial(denoise, device=args.device)
        methods = {"Noisy input": lambda cube: cube} | ({} if args.no_peers else peers())
        methods['`pretrained("man-denoiser")`'] = network
        methods["`hsirestore.denoise`"] = ours
        sensor_table(list(airborne.values()), ours)
        denoising_table("Airborne scenes, dB", airborne, methods, args.seeds)
        for name in sorted(cubes.keys() - airborne.keys()):
            denoising_table(f"{name}, dB", {name: cubes[name]}, methods, args.seeds)
        harm_table(cubes, ours)
    if args.only in (None, "upscale"):
        optics.blind_table(list(airborne.values()), args.device)
        optics.upscaling_tables(airborne, args.device)
    if args.only in (None, "sharpen"):
        optics.sharpening_table(list(airborne.values()), args.pair, args.device)


if __name__ == "__main__":
    main()
