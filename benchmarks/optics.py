"""The quality benchmark's tables for `upscale` and `sharpen`."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from torch import Tensor

import hsirestore
from benchmarks.measuring import heading, row
from benchmarks.scenes import mean_psnr, upscaling_pair
from hsirestore import degrade, metrics
from hsirestore.degrade import PSF

GAUSSIAN = PSF.gaussian(mtf=0.3)
SENSORS = {f"Gaussian ×{scale}": (scale, GAUSSIAN) for scale in (2, 3, 4)} | {"Box ×4": (4, PSF.box())}
SENSORS |= {f"Bicubic ×{scale}": (scale, PSF.bicubic()) for scale in (2, 4, 8)}
BLURS = {"Bicubic": PSF.bicubic()} | {f"MTF {mtf}": PSF.gaussian(mtf) for mtf in (0.15, 0.3, 0.45)}


def gain(result: Tensor, small: Tensor, sharp: Tensor) -> float:
    """Over bicubic enlargement, in dB."""
    bicubic = degrade.resize(small, sharp.shape[1:])
    return mean_psnr(lambda x: x, [(result, sharp)]) - mean_psnr(lambda x: x, [(bicubic, sharp)])


def back_projection(small: Tensor, scale: int, psf: PSF) -> Tensor:
    large = degrade.bicubic_upsample(small, scale)
    for _ in range(50):
        large += degrade.bicubic_upsample(small - degrade.downsample(large, scale, psf=psf), scale)
    return large


def mtf_glp(small: Tensor, guide: Tensor) -> Tensor:
    """Each band's regression on the reduced guide, times the detail that the guide loses by that reduction."""
    scale = guide.shape[1] // small.shape[1]
    reduced = degrade.downsample(guide, scale, psf=GAUSSIAN)
    details = [torch.cat([x.diff(dim=axis).flatten(1) for axis in (1, 2)], 1).T.double() for x in (reduced, small)]
    gains, lost = torch.linalg.lstsq(*details).solution.T.float(), guide - degrade.bicubic_upsample(reduced, scale)
    return degrade.bicubic_upsample(small, scale) + torch.tensordot(gains, lost, 1)


def upscaling_tables(cubes: dict[str, Tensor], device: str) -> None:
    upscale, seeded = partial(hsirestore.upscale, device=device, progress=False), torch.Generator().manual_seed(0)
    rows, angles = dict[str, list[str]](), {name: [] for name in cubes}
    for scale, psf in SENSORS.values():
        gains = dict[str, list[float]]()
        for scene, cube in cubes.items():
            small, sharp = upscaling_pair(cube, scale, psf)
            noisy, ours = degrade.gaussian_noise(small, 0.01, generator=seeded), upscale(small, scale, psf=psf)
            results = {
                "Back-projection alone": (back_projection(small, scale, psf), small),
                "`hsirestore.upscale`": (ours, small),
                "with noise of σ = 0.01": (upscale(noisy, scale, psf=psf), noisy),
            }
            for mtf in (0.2, 0.4) if psf is GAUSSIAN else ():
                results[f"told an MTF of {mtf}"] = upscale(small, scale, psf=PSF.gaussian(mtf)), small
            for name, pair in results.items():
                gains.setdefault(name, []).append(gain(*pair, sharp))
            before, after = (metrics.sam(x, sharp) for x in (degrade.bicubic_upsample(small, scale), ours))
            angles[scene].append(f"{before:.2f} → {after:.2f}")
        for name in rows | gains:
            rows.setdefault(name, []).append(f"{mean(gains[name]):.2f}" if name in gains else "")
    for title, table in (("Gain over bicubic, dB", rows), ("SAM in degrees, bicubic → `upscale`", angles)):
        heading(title, *SENSORS)
        for name, cells in table.items():
            row(name, *cells)


def blind_table(cubes: list[Tensor], device: str) -> None:
    upscale = partial(hsirestore.upscale, device=device, progress=False)
    heading("Gain over bicubic, dB: mean (worst scene)", *BLURS)
    for scale, sigma, is_told in product((2, 4), (0, 0.01), (False, True)):
        cells, seeded = [], torch.Generator().manual_seed(0)
        for psf in BLURS.values():
            gains = []
            for small, sharp in (upscaling_pair(cube, scale, psf) for cube in cubes):
                noisy = degrade.gaussian_noise(small, sigma, generator=seeded)
                gains.append(gain(upscale(noisy, scale, psf=psf if is_told else None), noisy, sharp))
            cells.append(f"{mean(gains):.2f} ({min(gains):.2f})")
        row(f"×{scale}{f', σ = {sigma}' if sigma else ''}, {'told the PSF' if is_told else 'no `psf`'}", *cells)


def sharpening_table(cubes: list[Tensor], real_pair: Path | None, device: str) -> None:
    methods: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "Bicubic": lambda small, guide: degrade.resize(small, guide.shape[1:]),
        "MTF-GLP, told the blur": mtf_glp,
        "`hsirestore.sharpen`": partial(hsirestore.sharpen, device=device, progress=False),
    }
    pairs = [upscaling_pair(cube, 4, GAUSSIAN) for cube in cubes]
    heading("dB", "Pan, gain at ×4", "RGB, gain at ×4", *([f"`{real_pair.name}` at ×3, PSNR"] if real_pair else []))
    for name, method in methods.items():
        cells = [
            mean(gain(method(small, guide_of(sharp, bands)), small, sharp) for small, sharp in pairs)
            for bands in (1, 3)
        ]
        if real_pair:
            cube, guide = (torch.from_numpy(np.load(real_pair)[key].astype(np.float32)) for key in ("cube", "guide"))
            cells.append(mean_psnr(partial(method, guide=guide), [upscaling_pair(cube, 3, GAUSSIAN)]))
        row(name, *(f"{cell:.2f}" for cell in cells))


def guide_of(cube: Tensor, bands: int) -> Tensor:
    """The means of equal parts of the first third of the bands."""
    return torch.stack([part.mean(0) for part in cube[: len(cube) // 3].tensor_split(bands)])
