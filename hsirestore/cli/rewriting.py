"""`hsirestore denoise`, `inpaint`, `upscale`, `sharpen`, `apply` and `degrade`: each makes one scene from another."""

import math
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import torch

import hsirestore
from hsirestore import io, models
from hsirestore._core.checks import check_integer, prefixing_errors
from hsirestore._core.devices import usable_device
from hsirestore._core.regions import ALL
from hsirestore._core.seeding import seed_for_scene
from hsirestore.cli._files import open_scene, rewriting
from hsirestore.cubes.guides import as_guide
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.tags import FOUND, HISTORY
from hsirestore.degrade import PSF
from hsirestore.io.reading import read_array
from hsirestore.io.writing import check_scene_fits


def denoise(args: Namespace) -> None:
    noise = hsirestore.NoiseModel.load(args.noise) if isinstance(args.noise, Path) else args.noise
    shared = {"noise": noise, "impulses": args.impulses, "dead_lines": args.dead_lines, "progress": not args.quiet}
    own = {"strength": args.strength, "stripes": args.stripes, "clipping": args.clipping, "device": args.device}
    with rewriting(args, "Denoised") as (scene, output):
        hsirestore.denoise(scene, **shared, **own, **output)
        if args.filled:
            hsirestore.filled_mask(scene, **shared, out=args.filled, overwrite=args.overwrite)


def inpaint(args: Namespace) -> None:
    with rewriting(args, "Inpainted") as (scene, output):
        hsirestore.inpaint(scene, device=args.device, progress=not args.quiet, **output)


def upscale(args: Namespace) -> None:
    with rewriting(args, f"Upscaled ×{args.scale}") as (scene, output):
        hsirestore.upscale(scene, args.scale, psf=_psf(args), device=args.device, progress=not args.quiet, **output)
    if args.psf is None:
        with io.open(args.output) as result:
            print(f"{args.input}:{FOUND}{(result.tags or {})[HISTORY].rpartition(FOUND)[2]}")


def sharpen(args: Namespace) -> None:
    with rewriting(args, "Sharpened") as (scene, output), open_scene(args.guide, args, "guide", whole=True) as guide:
        if args.window and not (scene.transform and guide.transform):
            guide = _same_ground(guide, args)
        hsirestore.sharpen(scene, guide, psf=_psf(args), device=args.device, progress=not args.quiet, **output)


def apply(args: Namespace) -> None:
    with rewriting(args, args.model.stem) as (scene, output):
        model = models.load(args.model, device=usable_device(args.device))
        if args.data_range is None and not model.config.get("local_contrast"):  # with that, any units will do
            as_source(scene).check_unit_scale()
        options = {"tile": args.tile, "overlap": args.overlap, "data_range": args.data_range}
        hsirestore.tiled(model, scene, **options, progress=not args.quiet, **output)


def degrade(args: Namespace) -> None:
    functions, psf = hsirestore.degrade, _psf(args)
    if psf is not None and (args.scale is None or args.scale % 1):
        raise ValueError("--psf needs a whole --scale; with 1, it only blurs")
    seed = check_integer("seed", args.seed, 0, 2**63)
    generator = torch.Generator().manual_seed(seed_for_scene(seed, args.output.stem) if args.out_dir else seed)
    white = {"data_range": args.data_range, "generator": generator}
    steps: dict[str, Callable[[io.Scene], io.Scene]] = {
        "scale": lambda x: (
            functions.bicubic_downsample(x, args.scale)
            if psf is None
            else functions.downsample(x, int(args.scale), psf=psf)
        ),
        "poisson": lambda x: functions.poisson_noise(x, args.poisson, **white),
        "gaussian": lambda x: functions.gaussian_noise(x, args.gaussian, generator=generator),
        "case": lambda x: functions.noise_case(x, args.case, **white),
        "preset": lambda x: functions.noise_preset(x, args.preset, **white),
        "stripes": lambda x: functions.stripe_noise(x, bands=args.stripes, **white),
        "impulse": lambda x: functions.impulse_noise(x, args.impulse, **white),
        "deadlines": lambda x: functions.deadline_noise(x, bands=args.deadlines, generator=generator),
    }
    chosen = [step for name, step in steps.items() if getattr(args, name) is not None]
    if not chosen:
        raise ValueError(f"say how to degrade the scene: {', '.join(f'--{name}' for name in steps)}")

    with rewriting(args, "Degraded") as (scene, output):
        check_scene_fits(scene, output["dtype"])
        for step in chosen:
            scene = step(scene)
        io.write(output.pop("out"), scene, **output)


def _same_ground(guide: io.Scene, args: Namespace) -> io.Scene:
    """The part of a guide under `--window`, by the two shapes."""
    with open_scene(args.input, args, whole=True) as whole:
        scale = as_guide(guide, as_source(whole), None, math.inf)[1].scale
    return guide.view(ALL, *(slice(side.start * scale, side.stop and side.stop * scale) for side in args.window))


def _psf(args: Namespace) -> PSF | None:
    if args.psf is None:
        return None
    with prefixing_errors("--psf: "):
        if isinstance(args.psf, Path):
            return PSF.from_kernel(read_array(args.psf))
        return (
            PSF.gaussian(**args.psf)
            if isinstance(args.psf, dict)
            else {"box": PSF.box, "bicubic": PSF.bicubic}[args.psf]()
        )
