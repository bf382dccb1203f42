"""Reading a scene in whichever format its name says."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.atomic import resolved
from hsirestore._core.checks import prefixing_errors
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.cubes.scene import Scene
from hsirestore.io import _enmap, _numpy
from hsirestore.io.formats import NAMED, RAW, NoChoiceError, PathLike, reader_of
from hsirestore.io.siblings import described_by, enmap_images


def read(path: PathLike, *, variable: str | None = None, band_axis: int | None = None) -> Scene:
    """Read a scene into memory, as `(bands, H, W)` in native byte order.

    Args:
        path: A local file, or a folder with one image a band. An ENVI scene opens by its header or its data file, and
            an EnMAP product by its image, its `METADATA.XML` or its folder.
        variable: Which array to take, if the file holds several cubes. For PRISMA, `"pan"` is the pan image.
        band_axis: Where the file's array has its bands. A MAT array is `(H, W, bands)` unless this says otherwise.
            A NumPy or HDF5 file needs it, unless `write` made the file, or its names or wavelengths tell.

    Examples:
        >>> from hsirestore.io import write
        >>> write("pines.tif", sample())
        >>> read("pines.tif")
        Scene(uint16 (200, 96, 96))
    """
    with _opened(Path(path), variable, band_axis) as scene, prefixing_errors(f"cannot read {path}: "):
        data = scene.data[:, :, :]
        return replace(scene, data=np.asanyarray(data, data.dtype.newbyteorder("="), order="C"))


@contextmanager
def open(path: PathLike, *, variable: str | None = None, band_axis: int | None = None) -> Iterator[Scene]:
    """`read`, but the data stays on disk until it is sliced, as `data[bands, rows, columns]`.

    Only `.npz` files, and MAT files before version 7.3, are read at once.

    >>> from hsirestore.io import write
    >>> write("pines.img", sample())
    >>> with open("pines.hdr") as scene:
    ...     scene.data[:, :8, :4].shape
    (200, 8, 4)
    """
    with _opened(Path(path), variable, band_axis) as scene:
        # Passed on without its scene, the data still says what is no-data. A plain array can take no attribute.
        data: Any = scene.data.view(np.memmap) if isinstance(scene.data, np.ndarray) else scene.data
        data.scene_nodata = scene.nodata
        yield replace(scene, data=data)


@contextmanager
def open_among_others(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    """`open`, with options that serve several files, and that a file without such a choice ignores."""
    with ExitStack() as stack:
        for options in ((variable, band_axis), (variable, None), (None, band_axis), (None, None)):
            try:
                scene = stack.enter_context(open(path, variable=options[0], band_axis=options[1]))
                break
            except ValueError as error:
                if not isinstance(error.__cause__, NoChoiceError):
                    raise
        yield scene


def scenes_in(folder: Path) -> dict[str, Path]:
    """The scenes in a folder, under their names without the suffix. Without any, its PNGs, or else its folders."""
    entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
    files = [file for file in entries if file.is_file() and file.suffix.lower() in (*NAMED, ".hdr")]
    tiffs = {name for file in files if file.suffix.lower() in (".tif", ".tiff") for name in (file.name, file.stem)}
    scenes: dict[str, Path] = {}
    for file in [file for file in files if file.suffix.lower() != ".png"] or files or filter(Path.is_dir, entries):
        name, inner = file.stem if file.is_file() else file.name, Path(file.stem)
        if file.suffix.lower() == ".hdr":
            if name in tiffs and not described_by(file):
                continue
            name = inner.stem if inner.suffix.lower() in RAW else name  # a.img.hdr is the scene a
        if scenes.setdefault(name, file) != file:
            raise ValueError(f"{scenes[name]} and {file} have the same name, so neither can be paired")
    return scenes


def read_array(path: Path) -> NDArray[Any]:
    """The array in a `.npy` file, whatever its shape."""
    with prefixing_errors(f"cannot read {path}: "):
        return np.asarray(next(iter(_numpy.variables_in(path).values()), []))


def sample() -> Scene:
    """A real scene that ships with the package: the top left 96×96 pixels of AVIRIS Indian Pines, in 200 bands.

    The values are uint16 radiance, the water-absorption bands are removed, and no wavelengths are given. By
    Baumgardner, Biehl and Landgrebe, Purdue University, doi:10.4231/R7RX991C, under CC BY 3.0. We raised 2.7%
    of the values by 768, since our source had lost every byte 13.

    >>> sample().data.shape
    (200, 96, 96)
    """
    with resources.as_file(resources.files("hsirestore.io") / "indian_pines.npz") as path:
        return read(path, band_axis=0)


@contextmanager
def _opened(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    if not resolved(path).is_file() and not path.is_dir():  # which also keeps out URLs and GDAL's virtual paths
        raise FileNotFoundError(f"cannot read {path}: no such file")
    with ExitStack() as stack:
        with prefixing_errors(f"cannot read {path}: "):
            images = enmap_images(path)
            file, variable = (_enmap.image_among(images, variable), None) if images else (path, variable)
            if hasattr(reader := reader_of(file), "open"):
                scene = _enmap.with_metadata(stack.enter_context(reader.open(file, variable, band_axis)), file)
            else:
                scene = stack.enter_context(reader.chooser(file))(variable, band_axis).one()
        if isinstance(scene.data, OnDisk):
            scene.data.name = str(path)
            stack.callback(setattr, scene.data, "closed", True)
        yield scene
