"""`hsirestore info`, `convert` and `orthorectify`, which change no value, and so need no torch."""

import re
from argparse import Namespace
from textwrap import shorten
from typing import Any

import numpy as np

import hsirestore
from hsirestore import io
from hsirestore._core.escaping import on_one_line
from hsirestore.cli._files import open_scene, part_of, rewriting, save_picture
from hsirestore.io.writing import check_scene_fits


def info(args: Namespace) -> None:
    with open_scene(args.input, args) as scene:
        bands, height, width = scene.data.shape
        lines = {
            "size": f"{bands} bands, {height} rows, {width} columns",
            "data type": scene.data.dtype.name,
            "wavelengths": _span(scene.wavelengths, " nm"),
            "bad bands": None if scene.bad_bands is None else f"{scene.bad_bands.sum()} of {bands}",
            "no-data": _span(scene.nodata),
            "scale factor": _span(scene.scale_factor),
            "offset": _span(scene.offset),
            "reflectance scale": _span(scene.reflectance_scale),
            "coordinates": scene.crs and re.sub(r'^\w+\["([^"]*)".*', r"\1", scene.crs, flags=re.DOTALL),
            "bounds": scene.bounds and "left {:.10g}, bottom {:.10g}, right {:.10g}, top {:.10g}".format(*scene.bounds),
            "control points": scene.gcps and len(scene.gcps),
        }
        print("\n".join(f"{name:<19}{text}" for name, text in lines.items() if text))
        for name, text in (scene.tags or {}).items():
            print(f"{'tag':<19}{shorten(on_one_line(f'{name}: {text}'), 300, placeholder='…')}")
        if args.plot:
            save_picture(hsirestore.plot.compare({args.input.name: scene}), args)


def convert(args: Namespace) -> None:
    is_mapped = args.command == "orthorectify"
    with rewriting(args, "On the map" if is_mapped else "Converted", whole=is_mapped) as (scene, output):
        scene = part_of(io.orthorectify(scene, args.product), args) if is_mapped else scene
        if scene.data.dtype.kind == "f":  # `write` refuses integers that do not fit, but would clip floats
            check_scene_fits(scene, output["dtype"])
        io.write(output.pop("out"), scene, **output)


orthorectify = convert


def _span(values: Any, unit: str = "") -> str | None:
    if values is None:
        return None
    return " to ".join(dict.fromkeys(f"{end:.8g}" for end in (np.min(values), np.max(values)))) + unit
