"""The commands and their options."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from hsirestore import __version__
from hsirestore.cli._parts import Bands, window

_MODULES = dict.fromkeys(("info", "convert", "orthorectify"), "plain") | dict.fromkeys(("evaluate", "noise"), "scoring")
_DTYPES = ("same", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")
_PSFS = "mtf=0.3, fwhm=1.2, either with two values such as mtf=0.3,0.25, box, bicubic, or a .npy file of its kernel"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """A command that takes many files has `input` and `output` too, unless it has an `out_dir`."""
    top = parser()
    args, rest = top.parse_known_args(argv)
    if rest and ("files" not in args or any(word.startswith("-") for word in rest)):
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    if "files" not in args:
        return args
    args.files += map(Path, rest)  # those after an option
    if args.out_dir is not None:
        if args.plot or getattr(args, "filled", None):
            top.error("--plot and --filled name one file, so they do not go with --out-dir")
    elif len(args.files) != 2 or args.suffix or args.skip_existing:
        top.error("name one INPUT and its OUTPUT, or pass --out-dir, which --suffix and --skip-existing need too")
    else:
        args.input, args.output = args.files
    return args


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="hsirestore",
        description="Restore and score hyperspectral scenes in ENVI, TIFF, NetCDF, HDF5, MAT and NumPy files.",
    )
    top.add_argument("--version", action="version", version=f"hsirestore {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, **files: str) -> argparse.ArgumentParser:
        new = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        new.set_defaults(module=_MODULES.get(name, "rewriting"))
        for file, about in files.items():
            new.add_argument(file, type=Path, metavar=file.upper(), help=about)
        _reading_options(new, "", "a file that leaves a choice")
        new.add_argument("--bands", type=Bands.parse, help="only these: from 0, as 0,5,10-19 or 10:20, or as 450-900nm")
        new.add_argument("--window", type=window, metavar="ROWS,COLUMNS", help="only this part, such as 0:100,50:150")
        new.add_argument("--plot", type=Path, metavar="FILE", help="also write a picture (.png, .pdf, .svg)")
        new.add_argument("--overwrite", action="store_true", help="replace existing files")
        new.add_argument("--quiet", action="store_true", help="show no progress bar")
        return new

    def batch_command(name: str, summary: str) -> argparse.ArgumentParser:
        new = command(name, summary)
        about = "INPUT and OUTPUT, whose suffix picks the format; or with --out-dir, any number of inputs"
        new.add_argument("files", type=Path, nargs="+", metavar="FILE", help=about)
        new.add_argument("--out-dir", type=Path, metavar="FOLDER", help="write each result there, named as its input")
        new.add_argument("--suffix", type=suffix, help="the format of those, such as .tif (default: the input's)")
        new.add_argument("--skip-existing", action="store_true", help="leave out an input whose result is there")
        return new

    command("info", "describe a scene", input="the scene")

    noise = command("noise", "measure a scene's noise", input="the scene")
    noise.add_argument("--format", choices=("table", "json"), default="table", help="default: table")
    noise.add_argument("--save", type=Path, metavar="FILE", help="write the noise model, for denoise --noise")

    evaluate = command(
        "evaluate",
        "print the six scores",
        pred="a scene, or a folder of them",
        target="the reference, or a folder paired by name",
    )
    evaluate.add_argument("--scale", type=float, help="the enlargement, for ERGAS; 1 for denoising")
    evaluate.add_argument(
        "--data-range",
        type=span_or_ends,
        metavar="RANGE",
        help="in the target's stored units: a number, band_max, or two ends as in --data-range=-1,1 (default: 1)",
    )
    evaluate.add_argument("--ssim-window", choices=("gaussian", "uniform"), help="default: gaussian")
    evaluate.add_argument("--protocol", choices=("sspsr", "qrnn3d"), help="give the numbers of that paper's script")
    evaluate.add_argument("--format", choices=("table", "json", "csv"), default="table", help="default: table")
    for side in ("pred", "target"):
        _reading_options(evaluate, f"{side}-", f"{side.upper()} alone")

    files = {"input": "the scene", "output": "where to write; the suffix picks the format"}
    degrade = batch_command("degrade", "reduce a scene or add noise, in the order of the options below")
    degrade.add_argument("--scale", type=float, help="reduce by this factor")
    degrade.add_argument("--psf", type=psf, help=f"the blur of that: {_PSFS} (default: as MATLAB's imresize)")
    degrade.add_argument("--poisson", type=float, metavar="PEAK", help="shot noise, with this many photons at white")
    degrade.add_argument(
        "--gaussian", "--sigma", type=float, metavar="SIGMA", help="Gaussian noise, in the stored units"
    )
    degrade.add_argument("--case", type=int, choices=(1, 2, 3, 4), help="one of the denoising paper's noise cases")
    degrade.add_argument("--preset", metavar="NAME", help="one of QRNN3D's noise settings, such as blind or mixture")
    degrade.add_argument("--stripes", type=int, metavar="BANDS", help="stripes on this many bands")
    degrade.add_argument("--impulse", type=float, metavar="DENSITY", help="salt and pepper on every band")
    degrade.add_argument("--deadlines", type=int, metavar="BANDS", help="dead columns on this many bands")
    degrade.add_argument("--data-range", type=float, metavar="WHITE", help="the stored value of white (default: 1)")
    degrade.add_argument("--seed", type=int, default=0, help="with --out-dir, each file adds its name; default: 0")

    denoise = batch_command("denoise", "remove noise, stripes, impulses and dead lines")
    denoise.add_argument(
        "--noise", type=noise_level, help="a standard deviation, or a file from `noise --save` (default: estimated)"
    )
    denoise.add_argument("--strength", type=float, default=1.0, help="from 0, which changes nothing, to 1 (default: 1)")
    for repair in ("stripes", "impulses", "dead_lines", "clipping"):
        option, about = f"--no-{repair.replace('_', '-')}", f"do not repair {repair.replace('_', ' ')}"
        denoise.add_argument(option, dest=repair, action="store_false", help=about)
    denoise.add_argument("--filled", type=Path, metavar="FILE", help="also write a scene with 1 for each filled value")
    inpaint = batch_command("inpaint", "fill in the no-data inside a scene")
    upscale = batch_command("upscale", "enlarge a scene")
    upscale.add_argument("--scale", type=int, required=True, help="the enlargement, from 2 to 16")
    upscale.add_argument("--psf", type=psf, help=f"the sensor's blur: {_PSFS} (default: estimated, and printed)")
    guided = {"input": files["input"], "guide": "a finer pan, RGB or multispectral image", "output": files["output"]}
    sharpen = command("sharpen", "enlarge a scene with the detail of a finer image", **guided)
    sharpen.add_argument("--psf", type=psf, help=f"the scene's blur: {_PSFS} (default: estimated)")
    _reading_options(sharpen, "guide-", "GUIDE alone")
    apply = command("apply", "run a saved network, tile by tile", model="a file that models.save wrote", **files)
    apply.add_argument(
        "--data-range",
        type=data_range,
        metavar="RANGE",
        help="the stored value that the network knows as 1: a number or band_max (default: 1)",
    )
    apply.add_argument("--tile", type=int, default=64, help="the side of a tile, in pixels (default: 64)")
    apply.add_argument("--overlap", type=int, default=16, help="the pixels that two tiles share (default: 16)")
    convert = batch_command("convert", "write a scene in another format")
    mapped = {
        "input": "a scene in EMIT's geometry",
        "product": "the .nc file with its table",
        "output": files["output"],
    }
    for copier in (convert, command("orthorectify", "put an EMIT scene on the map by its look-up table", **mapped)):
        copier.add_argument("--dtype", choices=_DTYPES, default="same", help="the output's type (default: same)")
    for writer in (degrade, denoise, inpaint, upscale, sharpen, apply):
        writer.add_argument("--dtype", choices=_DTYPES, help="the output's type; same is the input's (default: floats)")
    for network in (denoise, inpaint, upscale, sharpen, apply):
        network.add_argument("--device", default="cpu", help="such as cuda or mps (default: cpu)")
    return top


def suffix(text: str) -> str:
    return f".{text.lstrip('.')}"


def span_or_ends(text: str) -> float | str | tuple[float, float]:
    """Ends are taken only from below 0, since `10,000` and `0,5` are single numbers to many who type them."""
    low, comma, high = text.strip("() ").partition(",")
    return (float(low), float(high)) if comma and float(low) < 0 else data_range(text)


def data_range(text: str) -> float | str:
    return text if text == "band_max" else float(text)


def psf(text: str) -> dict[str, Any] | str | Path:
    """The argument of `PSF.gaussian`, the name of another constructor, or a kernel's file."""
    name, _, values = text.partition("=")
    if name in ("mtf", "fwhm"):
        widths = tuple(map(float, values.split(",")))
        return {name: widths[0] if len(widths) == 1 else widths}
    if text in ("box", "bicubic"):
        return text
    if text.lower().endswith(".npy"):
        return Path(text)
    raise argparse.ArgumentTypeError(f"must be {_PSFS}; got {text!r}")


def noise_level(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def _reading_options(command: argparse.ArgumentParser, prefix: str, subject: str) -> None:
    command.add_argument(f"--{prefix}variable", metavar="NAME", help=f"the array to read from {subject}")
    command.add_argument(f"--{prefix}band-axis", type=int, metavar="AXIS", help=f"the band axis in {subject}: 0 or -1")
