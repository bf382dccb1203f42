"""MAT files: versions 4 to 7 through SciPy, and 7.3 through h5py."""

import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import without_float16
from hsirestore.io._blocks import Stored
from hsirestore.io.stacks import Chooser
from hsirestore.io.variables import RECORD, to_stack, to_variables

Named = Iterator[tuple[str, Any]]
_MAX_BYTES = 2**31 - 2**10  # MATLAB's limit for one variable before version 7.3
_SMALL = 2**22  # values; a matrix of no more is read at once


@contextmanager
def chooser(path: Path) -> Iterator[Chooser]:
    try:
        is_hdf5 = scipy.io.matlab.matfile_version(str(path))[0] == 2
        variables = {} if is_hdf5 else dict(_read_classic(path))
    except (scipy.io.matlab.MatReadError, IndexError, MemoryError, OSError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"it is damaged or not a MAT file ({error})") from error
    if not is_hdf5:
        yield partial(to_stack, variables, path=path, matlab=True)
        return

    from hsirestore.io._hdf5 import contents_of

    with contents_of(path) as contents:
        yield partial(to_stack, dict(_as_in_matlab(contents.variables)), path=path, matlab=True)


@contextmanager
def create(paths: list[Path], like: Scene) -> Iterator[Scene]:
    dtype = without_float16(like.data.dtype)
    if (size := math.prod(like.data.shape) * dtype.itemsize) > _MAX_BYTES:
        raise ValueError(f"a MAT variable holds at most 2 GiB, and this cube is {size / 2**30:.1f}; write a GeoTIFF")
    scene = replace(like, data=np.zeros(like.data.shape, dtype))
    yield scene
    with paths[0].open("wb") as file:
        scipy.io.savemat(file, to_variables(scene, band_axis=2))


def _read_classic(path: Path) -> Named:
    def flatten(name: str, value: Any) -> Named:
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from flatten(f"{name}.{field}", value[field].item())
        elif isinstance(value, np.ndarray):
            yield name, value

    def loaded(mat_dtype: bool) -> dict[str, Any]:
        contents = scipy.io.loadmat(str(path), mat_dtype=mat_dtype)
        return dict(pair for name, value in contents.items() for pair in flatten(name, value))

    # MATLAB saves space by storing whole doubles as integers, and a result must not be rounded for that. `mat_dtype`
    # gives each array its class back, but drops imaginary parts with a warning.
    with warnings.catch_warnings(record=True) as dropped:
        warnings.simplefilter("always")
        variables = loaded(mat_dtype=True)
    complex_ones = {name: x for name, x in loaded(mat_dtype=False).items() if x.dtype.kind == "c"} if dropped else {}
    return iter((variables | complex_ones).items())


def _as_in_matlab(variables: Any) -> Named:
    for path, each in variables.items():
        name, data, kind = path.replace("/", "."), _reversed(each.data), each.text("MATLAB_class")
        is_small = len(data.shape) <= 2 and math.prod(data.shape) <= _SMALL
        if name.startswith("#") or 0 in data.shape:
            continue
        if data.dtype.names == ("real", "imag"):
            yield name, np.broadcast_to(np.complex64(0), data.shape)  # only ever named in an error
        elif kind == "char" and name == RECORD and is_small:
            yield name, np.array(data[()].astype("<u2").tobytes().decode("utf-16-le"))
        elif kind == "logical":
            yield name, data[()] != 0 if is_small else np.broadcast_to(False, data.shape)
        elif kind != "char" and data.dtype.kind in "fiu":
            yield name, data[()] if is_small else data


def _reversed(stored: Stored) -> Stored:
    """MATLAB stores columns first, so h5py sees the axes reversed."""
    chunks = stored.chunks and stored.chunks[::-1]
    return Stored(stored.shape[::-1], stored.dtype, lambda index: np.asarray(stored[index[::-1]]).T, chunks)
