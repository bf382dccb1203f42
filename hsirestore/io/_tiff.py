"""GeoTIFF, and TIFF with one page for each band."""

import json
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import ArgumentError, check_integer, prefixing_errors
from hsirestore.cubes.georeferencing import check_kept
from hsirestore.cubes.on_disk import Box
from hsirestore.cubes.scene import Scene, completed
from hsirestore.cubes.storing import has_mask, without_float16
from hsirestore.cubes.tags import under_free_names
from hsirestore.io import _envi
from hsirestore.io._blocks import as_cube
from hsirestore.io._envi_place import read_place as read_header_place
from hsirestore.io._gdal import CACHE_BYTES, Bands, opened, quietly, rasterio, read_place, scene_of
from hsirestore.io._header import Header, read_text
from hsirestore.io._images import stacked
from hsirestore.io.formats import TILE, check_no_choice
from hsirestore.io.siblings import header_of, named, sidecars_by_name, sidecars_by_stem

KEEPS_MASKS = True
_DESCRIPTION = "TIFFTAG_IMAGEDESCRIPTION"
_MOST_COLOURS = 4  # a page with no more bands may be a preview


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    with opened(path, "GTiff") as dataset:
        pages, description = _pages(dataset, variable), dataset.tags().get(_DESCRIPTION, "")
        if not pages:
            check_no_choice(variable, band_axis)
            yield _with_header(_as_described(scene_of(dataset, path), description), path)
            return
    if len(pages) == 1:
        check_no_choice(None, band_axis)
        with _page(path, pages[0]) as scene:
            yield _with_header(_as_described(scene, ""), path)
        return
    scene = stacked({f"page {page}": partial(_page, path, page) for page in pages})
    scene = _as_described(scene, description if pages[0] == 1 else "")
    if band_axis is not None and (axis := check_integer("band_axis", band_axis, -3, 2) % 3):
        scene = Scene(
            as_cube(scene.data, [axis, 0, 3 - axis], path.stat().st_size), nodata=scene.nodata, tags=scene.tags
        )
    yield _with_header(scene, path)


def sidecars(path: Path) -> list[Path]:
    """Those that GDAL or we would read with it."""
    by_stem = [*sidecars_by_stem(path), *filter(None, [own_header(path)])]
    for suffix in (".tif", ".tiff", ".png", ".jpg", ".jp2", ".ntf") if by_stem else ():
        for other in named(path.with_suffix(suffix)):
            if not (path.exists() and other.samefile(path)):
                raise FileExistsError(f"cannot write {path}: it would share {by_stem[0].name} with {other.name}")
    return sidecars_by_name(path) + by_stem


def own_header(path: Path) -> Path | None:
    """An ENVI header beside it that serves no other file."""
    header = header_of(path)
    return header if header and not _envi.data_files(header) else None


@contextmanager
def create(paths: list[Path], like: Scene) -> Iterator[Scene]:
    (path,), (count, height, width) = paths, like.data.shape
    dtype = without_float16(like.data.dtype).name
    if dtype.endswith("int64") and abs(like.nodata or 0) > 2**53:
        raise ValueError(f"GDAL cannot write the no-data value {int(like.nodata or 0)} exactly; write ENVI or NetCDF")
    tiles = {"tiled": True, "blockxsize": TILE, "blockysize": TILE} if min(height, width) >= 512 else {}
    profile = {"driver": "GTiff", "dtype": dtype, "nodata": like.nodata, "photometric": "minisblack"}

    with rasterio.Env(GDAL_PAM_ENABLED="NO", GDAL_TIFF_INTERNAL_MASK="YES", GDAL_CACHEMAX=CACHE_BYTES):  # no sidecars
        with quietly(), rasterio.MemoryFile() as memory:  # a trial, so that a refusal comes before the work
            with memory.open(count=1, height=1, width=1, **profile) as dataset:
                _write_place(dataset, like)
            with memory.open() as dataset:
                check_kept(like.metadata, read_place(dataset), "GeoTIFF")
        try:
            with quietly():
                sizes = {"count": count, "height": height, "width": width}
                dataset = rasterio.open(path.resolve(), "w", interleave="band", **sizes, **profile, **tiles)
            with dataset:
                _write_place(dataset, like)
                _write_bands(dataset, like)
                data = _Writing(dataset, has_mask(like.data) and like.nodata is None)
                yield replace(like, data=data)
        except (rasterio.errors.RasterioError, SystemError) as error:
            raise OSError(f"cannot write {path.name}; is the disk full? {error.__cause__ or error}") from error
        _verify(path, like, data.written)


class _Writing(Bands):
    writeable = True

    def __init__(self, dataset: Any, masked: bool) -> None:
        super().__init__(dataset, list(dataset.indexes))
        self.masked, self.written = masked, list[tuple[Box, int]]()  # each part, and its checksum

    def write(self, box: Box, values: NDArray[Any]) -> None:
        window, plain = rasterio.windows.Window.from_slices(*box[1:]), np.ascontiguousarray(np.ma.getdata(values))
        self.dataset.write(plain, self.numbers[box[0]], window=window)
        if self.masked:
            hidden = np.ma.getmaskarray(values)
            if (hidden != hidden[0]).any():
                raise ValueError("scene.data has a mask that differs among its bands, so scene.nodata must be set")
            self.dataset.write_mask(~hidden[0], window=window)

        def overlaps(other: Box) -> bool:
            return all(a.start < b.stop and b.start < a.stop for a, b in zip(box, other, strict=True))

        self.written = [earlier for earlier in self.written if not overlaps(earlier[0])]
        self.written.append((box, zlib.crc32(plain.data)))


def _pages(dataset: Any, variable: str | None) -> list[int]:
    """Those that make the cube, counted from 1. A file of one image, but for its overviews and masks, gives none."""
    groups, listed = defaultdict[tuple[int, ...], list[int]](list), dataset.tags(ns="SUBDATASETS")
    for text in listed.values():
        if found := re.fullmatch(r"Page (\d+) \((\d+)P x (\d+)L x (\d+)B\)", text):
            page, width, height, bands = map(int, found.groups())
            groups[bands, height, width].append(page)
    choices = {
        f"page {run[0]}": ((len(run) * bands, height, width), run)
        for (bands, height, width), pages in groups.items()
        for run in ([pages] if bands == 1 else [[page] for page in pages])
    }
    if not choices:
        return []
    sizes = {
        name: (len(run) > 1 or shape[0] > _MOST_COLOURS, math.prod(shape)) for name, (shape, run) in choices.items()
    }
    best = [name for name in choices if sizes[name] == max(sizes.values())] if variable is None else [variable]
    if len(best) > 1 or best[0] not in choices:
        names = ", ".join(f"{name!r} {shape}" for name, (shape, _) in list(choices.items())[:12])
        raise ArgumentError("it holds several images, so pass ", "variable", f" as one of {names}")
    return choices[best[0]][1]


@contextmanager
def _page(path: Path, page: int) -> Iterator[Scene]:
    with opened(path, "GTiff", page) as dataset:
        yield scene_of(dataset, path)


def _as_described(scene: Scene, description: str) -> Scene:
    """ImageJ and tifffile describe the whole stack. It may have more than three axes, or lie past the pages."""
    imagej = description if description.startswith("ImageJ=") else ""
    stack = dict(re.findall(r"(?m)^(images|channels|slices|frames)=(\d+)", imagej))
    axes = [int(size) for name, size in stack.items() if name != "images"] or [int(size) for size in stack.values()]
    axes += list(scene.data.shape[1:]) * bool(axes)
    with suppress(KeyError, TypeError, ValueError):
        axes = [int(size) for size in json.loads(description)["shape"]]
    # GDAL copies a description to a crop of the image, so only one that ends in this image's size is believed.
    sizes = [size for size in axes if size > 1]
    if axes[-2:] == list(scene.data.shape[1:]) and scene.data.dtype.kind != "c":
        if len(sizes) > 3:
            raise ValueError(f"it describes a stack of shape {tuple(axes)}, and a cube has 3 axes")
        if math.prod(sizes) > math.prod(scene.data.shape) and (scene.crs is None and scene.transform is None):
            raise ValueError(f"it describes {sizes[0]} images but has pages for {len(scene.data)}; save it as BigTIFF")
    is_a_layout = re.match(r'ImageJ=|{"shape"|<\?xml', (scene.tags or {}).get(_DESCRIPTION, ""))
    return replace(scene, tags={k: v for k, v in (scene.tags or {}).items() if not (k == _DESCRIPTION and is_a_layout)})


def _with_header(scene: Scene, path: Path) -> Scene:
    """ENVI keeps what it knows of a TIFF in a header beside it. That fills in what the TIFF leaves out."""
    if (file := own_header(path)) is None:
        return scene
    with prefixing_errors(f"{file.name}: "):
        header = Header(read_text(file))
        stated = tuple(map(header.whole, ("bands", "lines", "samples"), map(str, scene.data.shape)))
        if stated != scene.data.shape:
            raise ValueError(f"it describes (bands, H, W) = {stated}, but the TIFF has {scene.data.shape}")
        place = {} if scene.transform else read_header_place(header)
        return completed(scene, _envi.read_fields(header, stated[0], scene.data.dtype) | place)


def _write_place(dataset: Any, scene: Scene) -> None:
    crs = rasterio.CRS.from_user_input(scene.crs) if scene.crs else rasterio.CRS()
    if scene.transform:
        dataset.transform = rasterio.Affine(*scene.transform)
    if scene.gcps and not scene.transform:
        dataset.gcps = ([rasterio.control.GroundControlPoint(*point) for point in scene.gcps], crs)
    elif scene.crs:
        dataset.crs = crs
    if scene.gcps and scene.transform:  # GeoTIFF's own tags hold only one of the two
        dataset.update_tags(geo_points=" ".join(map(repr, np.ravel(scene.gcps).tolist())))
    if scene.rpcs:
        dataset.update_tags(ns="RPC", **scene.rpcs)


def _write_bands(dataset: Any, scene: Scene) -> None:
    good = None if scene.bad_bands is None else (~scene.bad_bands).astype(int)
    columns = {"wavelength": scene.wavelengths, "fwhm": scene.fwhm, "bbl": good}
    for band in dataset.indexes:
        tags = {key: str(values[band - 1]) for key, values in columns.items() if values is not None}
        if tags.keys() - {"bbl"}:
            tags["wavelength_units"] = "Nanometers"
        dataset.update_tags(band, **tags)
    if scene.scale_factor is not None:
        dataset.scales = scene.scale_factor.tolist()
    if scene.offset is not None:
        dataset.offsets = scene.offset.tolist()
    if scene.band_names is not None:
        dataset.descriptions = scene.band_names.tolist()
    if scene.reflectance_scale is not None:
        dataset.update_tags(reflectance_scale_factor=repr(scene.reflectance_scale))
    for name, text in under_free_names(scene.tags).items():
        key = re.sub(r"[=:\x00-\x1f]", " ", name).strip() or "tag"  # GDAL ends a name at either sign
        dataset.update_tags(**{f"source {key}" if key in ("ns", "bidx") else key: text.replace("\0", " ")})


def _verify(path: Path, like: Scene, written: list[tuple[Box, int]]) -> None:
    """GDAL can run out of disk as it closes a file and raise nothing, so read back all that was written."""
    try:
        with opened(path, "GTiff") as dataset:
            data = Bands(dataset, list(dataset.indexes))
            whole = all(zlib.crc32(data.read(box).data) == checksum for box, checksum in written)
            lost = like.metadata.keys() - scene_of(dataset, path).metadata.keys()
            whole &= not lost & {"wavelengths", "nodata", "bad_bands"}
    except ValueError:
        whole = False
    if not whole:
        raise OSError(f"cannot write {path.name}: it does not read back as it was written; is the disk full?")
