"""The files that a command's arguments name."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hsirestore
from hsirestore import io
from hsirestore._core.atomic import staged
from hsirestore._core.checks import check_absent
from hsirestore._core.regions import ALL
from hsirestore.io.reading import files_of, open_among_others
from hsirestore.io.writing import destinations

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def open_scene(path: Path, args: Namespace, side: str = "", whole: bool = False) -> Iterator[io.Scene]:
    """With the options for its `side`, if its file leaves a choice. Then `part_of` that."""
    with open_among_others(path, *choice_for(args, side)) as scene:
        yield scene if whole else part_of(scene, args)


def choice_for(args: Namespace, side: str) -> tuple[str | None, int | None]:
    """The variable and band axis that are given for this side, or else the shared ones."""
    variable, band_axis = (getattr(args, f"{side}_{name}", None) for name in ("variable", "band_axis"))
    return args.variable if variable is None else variable, args.band_axis if band_axis is None else band_axis


def part_of(scene: io.Scene, args: Namespace) -> io.Scene:
    """What `--bands` and `--window` choose."""
    if args.bands is None and args.window is None:
        return scene
    count, *size = scene.data.shape
    centres = None if scene.wavelengths is None else scene.wavelengths.tolist()
    rows, columns = args.window or (ALL, ALL)
    if any((side.stop or 0) > end for side, end in zip((rows, columns), size, strict=True)):
        raise ValueError(f"--window must lie within the scene's {size[0]} rows and {size[1]} columns")
    return scene.view(ALL if args.bands is None else args.bands.among(count, centres), rows, columns)


@contextmanager
def rewriting(args: Namespace, title: str, whole: bool = False) -> Iterator[tuple[io.Scene, dict[str, Any]]]:
    """Yield the open input, and the arguments that send a result to the output. Afterwards, draw both if asked."""
    write_picture = picture_writer(args)
    with open_scene(args.input, args, whole=whole) as scene:
        check_survives(args.input, args.output)
        for place in destinations(args.output):
            check_free(place, args.overwrite)
        dtype = scene.data.dtype if args.dtype == "same" else args.dtype
        yield scene, {"out": args.output, "dtype": dtype, "overwrite": args.overwrite}
        if write_picture:
            with io.open(args.output) as result:
                write_picture(hsirestore.plot.compare({args.input.name: scene, title: result}))


def check_survives(path: Path, output: Path) -> None:
    """A folder's images are its bands, so one more would spoil it too."""
    files = [file for file in files_of(path) if file.exists()]
    is_a_band = output.suffix.lower() in (".tif", ".tiff") and output.resolve().parent in files
    if is_a_band or any(place.exists() and place.samefile(file) for place in destinations(output) for file in files):
        raise ValueError(f"writing {output} would destroy the input {path}; choose another name")


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse now what would stop a file from being written after the long work."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    check_absent(path, overwrite)


def picture_writer(args: Namespace) -> Callable[["Figure"], None] | None:
    """What writes `--plot`, if it was given. All that could stop it is checked now, before the long work."""
    path: Path | None = args.plot
    if path is None:
        return None
    from hsirestore import plot  # noqa: F401

    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg"):
        raise ValueError(f"--plot must end in .png, .jpg, .pdf or .svg, got {path}")
    check_free(path, args.overwrite)
    for scene in (getattr(args, name, None) for name in ("input", "guide", "pred", "target")):
        if scene and scene.resolve() in (path.resolve(), path.resolve().parent) and path.suffix.lower() == ".png":
            raise ValueError(f"--plot {path} would spoil the input {scene}; choose another name")

    def write(figure: "Figure") -> None:
        with staged(path, overwrite=args.overwrite) as temporary:
            figure.savefig(temporary)

    return write
