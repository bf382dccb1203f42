"""`.npy` and `.npz` files. Nothing is unpickled."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import numpy as np
from numpy.lib.format import MAGIC_PREFIX, write_array_header_1_0

from hsirestore.cubes.scene import Scene
from hsirestore.io.raw import Raw
from hsirestore.io.stacks import Chooser
from hsirestore.io.variables import RECORD, Variables, to_stack, to_variables


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    variables = variables_in(path)
    scene = to_stack(variables, variable, band_axis, path, matlab=False).one()
    if not isinstance(view := scene.data, np.memmap):
        yield scene
        return
    with path.open("rb") as file:  # through the map, every page that was read would stay in memory
        offset = view.offset + view.ctypes.data - variables["cube"].ctypes.data
        yield replace(scene, data=Raw(file, view.shape, view.dtype, view.strides, offset))


@contextmanager
def chooser(path: Path) -> Iterator[Chooser]:
    yield partial(to_stack, variables_in(path), path=path, matlab=False)


@contextmanager
def create(paths: list[Path], like: Scene) -> Iterator[Scene]:
    (path,), shape, dtype = paths, like.data.shape, like.data.dtype.newbyteorder("=")
    with path.open("w+b") as file:
        if path.suffix.lower() == ".npz":
            scene = replace(like, data=np.zeros(shape, dtype))
            yield scene
            np.savez(file, **to_variables(scene, band_axis=0))
        else:  # np.load reads the first array of a file, so the record can follow it unseen
            write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            yield replace(like, data=Raw.new(file, shape, dtype))
            file.seek(0, 2)
            np.save(file, to_variables(like, band_axis=0)[RECORD])


def variables_in(path: Path) -> Variables:
    try:
        return _load(path)
    except (BadZipFile, EOFError, MemoryError, SyntaxError, TokenError, ValueError, zlib.error) as error:
        raise ValueError(f"it is damaged, pickled or not a NumPy file ({str(error).partition('. ')[0]})") from error


def _load(path: Path) -> Variables:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.memmap):
        with path.open("rb") as file:
            file.seek(loaded.offset + loaded.nbytes)
            has_record = file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX  # and not padding
            file.seek(loaded.offset + loaded.nbytes)
            return {"cube": loaded} | ({RECORD: np.load(file, allow_pickle=False)} if has_record else {})
    with loaded:
        variables = {}
        for name in loaded.files:
            try:
                variables[name] = np.asarray(loaded[name])
            except ValueError as error:  # pickled notes may lie beside a good cube, and are left alone
                if "allow_pickle" not in str(error):
                    raise
        return variables
