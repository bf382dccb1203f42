"""`hsirestore degrade`, `denoise` and `upscale`: one scene in, and one out."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import hsirestore
from hsirestore import io
from hsirestore._checks import check_integer, check_number
from hsirestore._cubes import Array
from hsirestore._resample import zoomed_size
from hsirestore.cli._files import magnitude, open_scene, picture_writer
from hsirestore.degrade.resizing import MAX_SCALE
from hsirestore.io.files import destinations
from hsirestore.io.values import Values, nodata_for


def denoise(args: Namespace) -> None:
    def work(source: Any, out: Values) -> None:
        hsirestore.denoise(source, band_axis=0, device=args.device, progress=not args.quiet, out=out)

    _rewrite(args, work, "Denoised")


def upscale(args: Namespace) -> None:
    def work(source: Any, out: Values) -> None:
        hsirestore.upscale(source, args.scale, band_axis=0, device=args.device, progress=not args.quiet, out=out)

    _rewrite(args, work, f"Upscaled ×{args.scale}", zoom=args.scale)


def degrade(args: Namespace) -> None:
    functions, generator = (
        hsirestore.degrade,
        torch.Generator().manual_seed(check_integer("--seed", args.seed, 0, 2**63)),
    )
    white = {"data_range": args.data_range, "generator": generator}
    steps: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "scale": lambda x: functions.bicubic_downsample(x, args.scale),
        "poisson": lambda x: functions.poisson_noise(x, args.poisson, **white),
        "gaussian": lambda x: functions.gaussian_noise(x, args.gaussian, generator=generator),
        "case": lambda x: functions.noise_case(x, args.case, **white),
        "stripes": lambda x: functions.stripe_noise(x, bands=args.stripes, **white),
        "impulse": lambda x: functions.impulse_noise(x, args.impulse, **white),
        "deadlines": lambda x: functions.deadline_noise(x, bands=args.deadlines, generator=generator),
    }
    chosen = [step for name, step in steps.items() if getattr(args, name) is not None]
    if not chosen:
        raise ValueError(f"say how to degrade the scene: {', '.join(f'--{name}' for name in steps)}")

    def work(source: Values, out: Values) -> None:
        cube = torch.from_numpy(source[:, :, :])
        for step in chosen:
            cube = step(cube)
        out[:, :, :] = cube.numpy()

    scale = 1 if args.scale is None else check_number("--scale", args.scale, 1, MAX_SCALE)
    _rewrite(args, work, "Degraded", zoom=1 / scale)


def _rewrite(args: Namespace, work: Callable[[Values, Values], None], title: str, zoom: float = 1) -> None:
    write_picture = picture_writer(args)
    with open_scene(args.input, args) as scene:
        if any(place.exists() and place.samefile(args.input) for place in destinations(args.output)):
            raise ValueError(f"writing {args.output} would destroy the input {args.input}; choose another name")
        bands, height, width = scene.data.shape
        dtype = np.dtype(args.dtype or scene.data.dtype)
        if dtype.kind != "f" and scene.data.dtype.kind == "f" and (size := magnitude(scene)) < 2:
            raise ValueError(f"--dtype {dtype} would round away the values of {args.input}, which lie near {size:.2g}")
        blank: Array = np.broadcast_to(np.zeros((), dtype), (bands, *zoomed_size(height, width, zoom)))
        like = replace(scene.with_data(blank, zoom=zoom), nodata=nodata_for(scene, dtype))
        with io.create(args.output, like, overwrite=args.overwrite) as output:
            work(Values(scene), Values(output))
        if write_picture:
            with io.open(args.output) as result:
                write_picture(hsirestore.plot.compare({args.input.name: scene, title: result}))
