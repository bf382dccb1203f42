"""The files that a command's arguments name."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hsirestore
from hsirestore import io
from hsirestore._core.atomic import resolved, staged
from hsirestore._core.checks import check_absent
from hsirestore._core.regions import ALL
from hsirestore.io.reading import open_among_others
from hsirestore.io.siblings import files_of
from hsirestore.io.writing import footprint

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = {"plot": (".png", ".jpg", ".jpeg", ".pdf", ".svg"), "save": (".json",)}  # of outputs that are no scenes


def inputs_of(args: Namespace, more: Iterable[Path] = ()) -> dict[object, Path]:
    """Under the identity of each file that the command reads, the argument that leads to it."""
    named = (
        getattr(args, name, None) for name in ("input", "guide", "product", "pred", "target", "model", "noise", "psf")
    )
    paths = [*(path for path in named if isinstance(path, Path)), *more]
    return {_identity(file): path for path in paths for file in files_of(path) if file.exists()}


def check_spared(inputs: dict[object, Path], output: Path, files: Iterable[Path]) -> None:
    """Refuse an `output` that would make or remove one of `files` on or in an input."""
    for file in files:
        for place in (file, *resolved(file).parents):
            if path := inputs.get(_identity(place)):
                raise ValueError(f"writing {output} would destroy the input {path}; choose a name outside it")


def check_outputs(args: Namespace) -> None:
    """Refuse, before any work, what would spoil an input or another output, or could not be written."""
    inputs, taken = inputs_of(args), set[object]()
    for option in ("output", "filled", "plot", "save"):
        if (path := getattr(args, option, None)) is None:
            continue
        if option in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[option]:
            raise ValueError(f"--{option} must end in {', '.join(_SUFFIXES[option])}, got {path}")
        places, stale = ([path], []) if option in _SUFFIXES else footprint(path)
        check_spared(inputs, path, places + stale)
        if not path.parent.is_dir():
            raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
        if taken & set(map(_identity, places + stale)):
            raise ValueError(f"--{option} {path} would take the place of another output")
        taken.update(map(_identity, places + stale))
        for place in places:
            check_absent(place, args.overwrite)
    if args.plot:
        from hsirestore import plot  # noqa: F401  (which needs its extra)


def _identity(path: Path) -> object:
    """The same for every name of one file, in any case that its file system ignores."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else str(resolved(path)).casefold()


@contextmanager
def open_scene(path: Path, args: Namespace, side: str = "", whole: bool = False) -> Iterator[io.Scene]:
    """With the options for its `side`, if its file leaves a choice. Then `part_of` that."""
    with open_among_others(path, *choice_for(args, side)) as scene:
        yield scene if whole else part_of(scene, args)


def choice_for(args: Namespace, side: str) -> tuple[str | None, int | None]:
    """The variable and band axis that are given for this side, or else the shared ones."""
    variable, band_axis = (getattr(args, f"{side}_{name}", None) for name in ("variable", "band_axis"))
    return args.variable if variable is None else variable, args.band_axis if band_axis is None else band_axis


def part_of(scene: io.Scene, args: Namespace, twin: io.Scene | None = None) -> io.Scene:
    """What `--bands` and `--window` choose. Wavelengths are those of `twin`, if it is given."""
    if args.bands is None and args.window is None:
        return scene
    count, *size = scene.data.shape
    rows, columns = args.window or (ALL, ALL)
    if any((side.stop or 0) > end for side, end in zip((rows, columns), size, strict=True)):
        raise ValueError(f"--window must lie within the scene's {size[0]} rows and {size[1]} columns")
    return scene.view(
        ALL if args.bands is None else args.bands.among(count, (twin or scene).wavelengths), rows, columns
    )


@contextmanager
def rewriting(args: Namespace, title: str, whole: bool = False) -> Iterator[tuple[io.Scene, dict[str, Any]]]:
    """Yield the open input, and the arguments that send a result to the output. Afterwards, draw both if asked."""
    with open_scene(args.input, args, whole=whole) as scene:
        dtype = scene.data.dtype if args.dtype == "same" else args.dtype
        yield scene, {"out": args.output, "dtype": dtype, "overwrite": args.overwrite}
        if args.plot:
            with io.open(args.output) as result:
                save_picture(hsirestore.plot.compare({args.input.name: scene, title: result}), args)


def save_picture(figure: "Figure", args: Namespace) -> None:
    with staged(args.plot, overwrite=args.overwrite) as temporary:
        figure.savefig(temporary)
