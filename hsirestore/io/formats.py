"""The formats. A new one is a module with `open`, or with `chooser` if its files hold named arrays; and a line here.

A module may also have `recognises(path)`, to take only some of the files with its suffixes. One that writes has
`create(paths, like)`, and may have `places(path)` for the files that it makes, and `sidecars(path)` for those that
would describe them.
"""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

PathLike = str | os.PathLike[str]
TILE = 128  # the side of a written GeoTIFF's tile; scenes are written in whole ones
HDF5 = (".nc", ".nc4", ".h5", ".hdf5", ".he5", ".hdf")
RAW = ("", ".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin", ".envi")


class Format(NamedTuple):
    module: str
    reads: tuple[str, ...] | None  # the suffixes; None for any
    writes: tuple[str, ...] = ()


FORMATS = [
    Format("_images", None),
    Format("_tiff", (".tif", ".tiff"), (".tif", ".tiff")),
    Format("_mat", (".mat",), (".mat",)),
    Format("_numpy", (".npy", ".npz"), (".npy", ".npz")),
    Format("_netcdf", HDF5, (".nc",)),
    Format("_hdf5", HDF5),
    Format("_esri", None),
    Format("_envi", None, (*RAW, ".hdr")),
]
NAMED = {".png", *(suffix for each in FORMATS for suffix in each.reads or ())}  # the suffixes that tell a format


class NoChoiceError(ValueError):
    """`variable` or `band_axis` was given for a file that leaves no choice."""


def check_no_choice(variable: str | None, band_axis: int | None) -> None:
    if variable is not None or band_axis not in (None, 0):
        raise NoChoiceError("variable and band_axis are for files that leave a choice; this one says what it holds")


def reader_of(path: Path) -> ModuleType:
    modules = (_module(each.module) for each in FORMATS if each.reads is None or path.suffix.lower() in each.reads)
    return next(module for module in modules if not hasattr(module, "recognises") or module.recognises(path))


def writer_of(path: Path) -> ModuleType:
    for each in FORMATS:
        if path.suffix.lower() in each.writes:
            return _module(each.module)
    known = " ".join(suffix for each in FORMATS for suffix in each.writes if suffix)
    raise ValueError(f"cannot write {path}: the name must end in one of {known}")


def _module(name: str) -> ModuleType:
    return import_module(f"hsirestore.io.{name}")
