"""What `denoise` loses when each of its steps is taken out, on the noise or the scene that the step is for."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

import hsirestore
from benchmarks import sensor_noise
from benchmarks.measuring import heading, row
from benchmarks.scenes import read_cube, unit_bands
from hsirestore import degrade


class Task(NamedTuple):
    noisy: Tensor
    clean: Tensor
    scored: Tensor | None = None  # all values, by default


def spoilt(clean: Tensor, spoil: Callable[[Tensor], Tensor]) -> Task:
    return Task(spoil(clean), clean)


def processed(clean: Tensor, process: Callable[[Tensor], Tensor]) -> Task:
    return Task(process(degrade.gaussian_noise(clean, 0.05)), process(clean))


def planted(clean: Tensor, where: Any, size: float) -> Task:
    """With a spectrum of its own added to some values, which are the ones scored."""
    scored = torch.zeros_like(clean, dtype=torch.bool)
    scored[where] = True
    clean = clean + size * scored * (torch.arange(len(clean))[:, None, None] / 9).sin().sign()
    return Task(degrade.gaussian_noise(clean, 0.02), clean, scored)


def mosaic(cube: Tensor) -> Tensor:
    is_early, is_left = torch.arange(len(cube))[:, None, None] < 0.6 * len(cube), torch.arange(cube.shape[2]) < 50
    return cube.where(is_early == is_left, torch.nan)


ALL = slice(None)
TASKS: dict[str, Callable[[Tensor], Task]] = {
    **{
        kind: partial(spoilt, spoil=partial(lambda add, x: add(x, torch.default_generator), add))
        for kind, add in sensor_noise.KINDS.items()
    },
    **{f"Case {case}": partial(spoilt, spoil=degrade.NoiseCase(case)) for case in (2, 4)},
    "σ = 0.005": partial(spoilt, spoil=degrade.GaussianNoise(0.005)),
    "4 bands, σ = 0.002": lambda x: spoilt(x[:: len(x) // 4 + 1], degrade.GaussianNoise(0.002)),
    "2% random impulses": partial(
        spoilt, spoil=lambda x: degrade.gaussian_noise(x, 0.05).where(torch.rand_like(x) > 0.02, torch.rand_like(x))
    ),
    "Pixels repeated 3×3": partial(processed, process=lambda x: F.interpolate(x[None, :, :48, :48], scale_factor=3)[0]),
    "Each band four times": partial(processed, process=lambda x: x[::4].repeat_interleave(4, 0)),
    "Halves in other bands": partial(processed, process=mosaic),
    "Rows of crops": partial(planted, where=(ALL, [row for row in range(80) if row % 6 < 3]), size=0.1),
    "A road": partial(planted, where=(ALL, ALL, 40), size=0.3),
    "Most of two columns in one band": partial(planted, where=(20, slice(70), slice(40, 42)), size=0.3),
    "A faint 3×3 patch": partial(planted, where=(ALL, slice(40, 43), slice(40, 43)), size=0.02),
    "Two pixels in one band": partial(planted, where=(20, 40, slice(40, 42)), size=0.2),
}

# The step, the task that it is for, and what to replace in order to take it out.
STEPS: list[tuple[str, str, str, Any]] = [
    ("Repeated rows and columns", "Pixels repeated 3×3", "noise.reading._LEAST_COPIES", 2),
    ("Derived bands", "Each band four times", "noise.reading._INHERITED", math.inf),
    ("Parts of a mosaic", "Halves in other bands", "noise.reading._LEAST_PART", 2),
    ("Stuck values", "Case 4", "noise.repeats._spikes", lambda *_: []),
    ("Impulses", "2% random impulses", "noise.prediction.LEAST_BANDS", math.inf),
    ("Features among the impulses", "Two pixels in one band", "noise.prediction._ALIKE", 0),
    ("Noise that bands share", "Spectral", "noise.low_rank._shared", lambda *_: None),
    ("The map of the noise's level", "Shot", "noise.random_noise._UNEVEN", math.inf),
    ("Telling noise from texture", "4 bands, σ = 0.002", "noise.random_noise.MANY_BANDS", 0),
    ("Stripes", "Shared stripes", "noise.stripes._NEGLIGIBLE", math.inf),
    ("Their smoothness along the spectrum", "Shared stripes", "noise.line_means._WIDTHS", [0.01]),
    ("Their slant", "Oblique stripes", "noise.lines.SlantSearch.lines", lambda _: None),
    ("Their growth with brightness", "Gain stripes", "noise.stripes._STEEPEST", 0),
    ("Layers", "Rows of crops", "noise.line_means._LAYERED", math.inf),
    ("Roads", "A road", "noise.line_means._ROAD", math.inf),
    ("Short lines", "Most of two columns in one band", "noise.line_means._UNEVEN", math.inf),
    ("Block means in the components", "Case 2", "restore._components._BLOCK_WEIGHT", 0),
    ("Spare components that are smooth", "Case 2", "restore._components._SPARES", 0),
    ("Smoothing their spectra", "Case 2", "restore._components._smoothed", lambda spectra, _: spectra),
    ("The scene's black", "Case 2", "restore._components._DARKEST", 1),
    ("Filtering the faint components", "σ = 0.005", "restore._components._wiener", lambda images, _: 0 * images),
    ("The bias of clipping", "Clipped", "restore._estimating.Estimator.unclip", lambda *_: None),
    ("Giving back rare spectra", "A faint 3×3 patch", "restore._estimating.give_back_rare_spectra", lambda *_: None),
    ("Giving back features", "Two pixels in one band", "restore._estimating.give_back_features", lambda *_: None),
]


def score(task: Task) -> float:
    error = (hsirestore.denoise(task.noisy, progress=False) - task.clean).square()
    return float(-10 * (error if task.scored is None else error[task.scored]).nanmean().log10())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of .npz scenes; those named cave_* are left out")
    paths = sorted(parser.parse_args().data.glob("*.npz"))
    cubes = [unit_bands(read_cube(path)) for path in paths if not path.name.startswith("cave")]
    heading("Without", "On", "Loss, dB")
    for step, name, target, replacement in STEPS:
        torch.manual_seed(0)
        tasks = [TASKS[name](cube) for cube in cubes]
        whole = mean(map(score, tasks))
        with patch(f"hsirestore.{target}", replacement):
            row(step, name, f"{whole - mean(map(score, tasks)):.2f}")


if __name__ == "__main__":
    main()
