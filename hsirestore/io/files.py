"""Reading and writing a scene in whichever format its name says."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import resources
from pathlib import Path

import numpy as np

from hsirestore._atomic import staged
from hsirestore.io import _envi, _numpy
from hsirestore.io.scene import Scene, can_hold

PathLike = str | os.PathLike[str]
TIFF, NUMPY, MAT = (".tif", ".tiff"), (".npy", ".npz"), (".mat",)


def read(path: PathLike, *, variable: str | None = None, band_axis: int | None = None) -> Scene:
    """Read a scene into memory, as `(bands, H, W)` in native byte order.

    Args:
        path: A local file. An ENVI scene opens by its header or its data file.
        variable: Which array to take, if a MAT or `.npz` file holds several cubes.
        band_axis: Where the file's array has its bands. A MAT array is `(H, W, bands)` unless this says otherwise.
            A NumPy file needs it, unless `write` made the file or its wavelengths match just one axis.

    Examples:
        >>> write("pines.tif", sample())
        >>> read("pines.tif")
        Scene(uint16 (200, 96, 96))
    """
    with open(path, variable=variable, band_axis=band_axis) as scene:
        data = scene.data[:, :, :]
        convert = np.array if isinstance(data, np.memmap) else np.asanyarray
        return replace(scene, data=convert(data, data.dtype.newbyteorder("="), order="C"))


def write(path: PathLike, scene: Scene, *, overwrite: bool = False) -> None:
    """Write a scene with its metadata. It appears whole or not at all, and replaces a file only with `overwrite`.

    The suffix picks the format: `.tif`, `.mat`, `.npy`, `.npz`, or for ENVI `.img`, `.dat`, `.raw`, `.bsq`, `.bil`,
    `.bip` or `.hdr`. A dtype that the format lacks is widened, so no value changes.
    """
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a Scene, such as Scene(array) for (bands, H, W); got {type(scene).__name__}")
    bands, height, width = scene.data.shape
    step = max(1, 2**24 // (bands * width))
    with create(path, scene, overwrite=overwrite) as output:
        for top in range(0, height, step):
            rows = scene.data[:, top : top + step, :]
            if np.ma.is_masked(rows) and scene.nodata is None and rows.dtype.kind != "f":
                raise ValueError("scene.data is a masked array of integers, so scene.nodata must say what to store")
            output.data[:, top : top + step, :] = np.ma.filled(rows, np.nan if scene.nodata is None else scene.nodata)


@contextmanager
def open(path: PathLike, *, variable: str | None = None, band_axis: int | None = None) -> Iterator[Scene]:
    """`read`, but ENVI, GeoTIFF and `.npy` data stay on disk until they are sliced, as `data[bands, rows, columns]`.

    >>> write("pines.img", sample())
    >>> with open("pines.hdr") as scene:
    ...     scene.data[:, :8, :4].shape
    (200, 8, 4)
    """
    file = Path(path)
    if not file.is_file():  # which also keeps out URLs and GDAL's virtual paths
        raise FileNotFoundError(f"cannot read {file}: {'it is a folder' if file.is_dir() else 'no such file'}")
    suffix = file.suffix.lower()
    if suffix in NUMPY + MAT:
        with _naming(file):
            if suffix in NUMPY:
                scene = _numpy.read(file, variable, band_axis)
            else:
                from hsirestore.io import _mat

                scene = _mat.read(file, variable, band_axis)
        yield scene
        return

    from hsirestore.io import _raster

    with ExitStack() as stack:
        with _naming(file):
            if variable is not None or band_axis not in (None, 0):
                raise ValueError("variable and band_axis are for MAT and NumPy files; this format says what it holds")
            scene = stack.enter_context(_raster.open_tiff(file) if suffix in TIFF else _raster.open_envi(file))
        yield scene


@contextmanager
def create(path: PathLike, like: Scene, *, overwrite: bool = False) -> Iterator[Scene]:
    """Yield a scene with the shape, dtype and metadata of `like`, whose `data` is to be filled slice by slice.

    ENVI and GeoTIFF go straight to disk. The file appears when the block ends without an error.

    >>> scene = sample()
    >>> with create("copy.tif", scene) as output:
    ...     output.data[:, :48, :] = scene.data[:, :48]
    ...     output.data[:, 48:, :] = scene.data[:, 48:]
    """
    file, suffix = Path(path), Path(path).suffix.lower()
    places = destinations(file)
    for place in places:
        if place.exists() and not overwrite:
            raise FileExistsError(f"{place} exists; to replace it, pass overwrite=True (--overwrite)")
    if like.nodata is not None and not can_hold(like.data.dtype, like.nodata):
        like = replace(like, nodata=None)  # no value can equal it

    if suffix in NUMPY + MAT:
        if suffix in NUMPY:
            save = _numpy.write
        else:
            from hsirestore.io import _mat

            _mat.check_size(like)
            save = _mat.write
        with staged(file) as temporary:
            scene = replace(like, data=np.zeros(like.data.shape, like.data.dtype.newbyteorder("=")))
            yield scene
            save(temporary, scene)
        return

    from hsirestore.io import _raster

    # GDAL's sidecars would describe the old file, and take precedence over the new one.
    stale = [places[0].with_name(places[0].name + ending) for ending in (".aux.xml", ".ovr", ".msk")]
    with staged(places[0], stale) as temporary:
        header = None if suffix in TIFF else temporary.with_name(places[1].name)
        with _raster.create(temporary, header, like) as scene:
            yield scene


def destinations(path: Path) -> list[Path]:
    """The files that writing to `path` makes, the data first."""
    if path.suffix.lower() in TIFF + NUMPY + MAT:
        return [path]
    if path.suffix.lower() not in (*_envi.SUFFIXES, ".hdr"):
        known = " ".join((*TIFF, *MAT, *NUMPY, *_envi.SUFFIXES[1:], ".hdr"))
        raise ValueError(f"cannot write {path}: the name must end in one of {known}")
    return list(_envi.destinations(path))


def scenes_in(folder: Path) -> dict[str, Path]:
    """The scenes in a folder, under their names without the suffix."""
    scenes: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() in (*TIFF, *NUMPY, *MAT, ".hdr") and not file.name.startswith("."):
            inner = Path(file.stem)  # a.img.hdr is the scene a
            name = inner.stem if file.suffix.lower() == ".hdr" and inner.suffix.lower() in _envi.SUFFIXES else file.stem
            if scenes.setdefault(name, file) != file:
                raise ValueError(f"{scenes[name]} and {file} have the same name, so neither can be paired")
    return scenes


def sample() -> Scene:
    """A real scene that ships with the package: the top left 96×96 pixels of AVIRIS Indian Pines, in 200 bands.

    The values are uint16 radiance, the water-absorption bands are removed, and no wavelengths are given. By
    Baumgardner, Biehl and Landgrebe, Purdue University, doi:10.4231/R7RX991C, under CC BY 3.0.

    >>> sample().data.shape
    (200, 96, 96)
    """
    with resources.as_file(resources.files("hsirestore.io") / "indian_pines.npz") as path:
        return read(path, band_axis=0)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Put the file's name in front of what is wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from error
