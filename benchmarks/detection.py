"""A matched filter's false alarms on single-pixel targets, before and after `denoise`."""

import argparse
from pathlib import Path

import scipy.io
import torch
from torch import Tensor

import hsirestore
from benchmarks.measuring import heading, row
from benchmarks.scenes import read_cube


def false_alarms(cube: Tensor, background: Tensor, spectrum: Tensor, targets: Tensor) -> Tensor:
    """For each target, the other pixels of `cube` that score higher, with the covariance of `background`."""
    spectra = background.flatten(1).double()
    scores = torch.linalg.solve(spectra.cov(), spectrum - spectra.mean(1)) @ cube.flatten(1).double()
    return (scores[~targets.flatten()] > scores[targets.flatten()][:, None]).sum(1)


def compared(cube: Tensor, spectrum: Tensor, targets: Tensor) -> list[Tensor]:
    clean = hsirestore.denoise(cube, progress=False)
    return [false_alarms(*both, spectrum, targets) for both in ((cube, cube), (clean, clean), (clean, cube))]


def planted(cube: Tensor, z_score: float) -> tuple[Tensor, Tensor, Tensor]:
    """With a little of an unusual spectrum in 30 pixels: as much as gives this z-score on the raw cube."""
    spectra = cube.flatten(1).double()
    change = spectra.mean(1) * torch.linspace(0, 20, len(cube)).sin()
    change *= z_score / (change @ torch.linalg.solve(spectra.cov(), change)).sqrt()
    targets = (torch.randperm(spectra.shape[1]) < 30).view(cube.shape[1:])
    return cube + change.float()[:, None, None] * targets, spectra.mean(1) + change, targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of .npz scenes, in which targets are planted")
    parser.add_argument("--real", type=Path, help="a MAT file with `hsi_sub`, `tgt_spectra` and `gtImg_sub`")
    args = parser.parse_args()
    torch.manual_seed(0)
    heading("False alarms", "Raw", "Denoised, with its own covariance", "Denoised, with the raw covariance")
    if args.real:
        file = scipy.io.loadmat(args.real)
        cube, spectrum, targets = (torch.from_numpy(file[name]) for name in ("hsi_sub", "tgt_spectra", "gtImg_sub"))
        counts = compared(cube.permute(2, 0, 1), spectrum[:, 0], targets > 0)
        row("Each real target", *(", ".join(map(str, count.tolist())) for count in counts))
    for path in sorted(args.data.glob("*.npz")):
        counts = [compared(*planted(read_cube(path), z_score)) for z_score in (4, 8)]
        row(
            path.stem, *(" and ".join(str(int(count.median())) for count in both) for both in zip(*counts, strict=True))
        )


if __name__ == "__main__":
    main()
