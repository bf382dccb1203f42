"""ENVI: raw values, and a header of text. GDAL's sidecars are never read."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from hsirestore._core.atomic import resolved
from hsirestore.cubes.georeferencing import check_kept
from hsirestore.cubes.scene import Scene, unit_fields
from hsirestore.cubes.storing import parsed_nodata
from hsirestore.cubes.tags import is_interpreted
from hsirestore.cubes.wavelengths import is_known_unit, to_nanometres
from hsirestore.io._envi_place import place_fields, read_place
from hsirestore.io._header import Header, as_item, as_value, mistaken_for, read_text
from hsirestore.io.formats import RAW, check_no_choice
from hsirestore.io.raw import INTERLEAVES, Raw, packed_strides
from hsirestore.io.siblings import described_by, header_and_data, header_of, named, sidecars_by_name

_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 6: "c8", 9: "c16", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_BYTE_ORDERS = {"0": "0+|little(endian)?|lsf|lsb|(host)?intel", "1": "0*1|big(endian)?|msf|msb|network(ieee)?"}
_INTERLEAVES = {"bsq": "bsq|bandsequential", "bil": "bil|bandinterleavedbyline", "bip": "bip|bandinterleavedbypixel"}
_BEST_GZIP = 1032  # the most that one byte of it can hold
_PLAIN_DESCRIPTION = "Written by hsirestore"
sidecars = sidecars_by_name


class Layout(NamedTuple):
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    strides: list[int]
    offset: int
    size: int  # of the file, in bytes
    is_zipped: bool = False

    @property
    def longest_trailer(self) -> int:
        """Anything longer could be one more band, row or column."""
        return math.prod(self.shape) // max(self.shape) * self.dtype.itemsize - 1

    def fits(self, size: int) -> bool:
        return 0 <= size - self.size <= self.longest_trailer


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    check_no_choice(variable, band_axis)
    header_file, data_file = header_and_data(path, partial(_fits, path))
    header = Header(read_text(header_file))
    layout = _layout(header)
    with opened_raw(data_file, layout) as data:
        place = read_place(header)
        yield Scene(data, **read_fields(header, layout.shape[0], data.dtype), **place)


@contextmanager
def opened_raw(path: Path, layout: Layout) -> Iterator[Raw]:
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        size = path.stat().st_size
        if layout.is_zipped or path.suffix.lower() == ".gz":
            if layout.size > _BEST_GZIP * size:
                raise ValueError(f"its header describes {layout.size} bytes, an absurd size for {size} of gzip")
            file = stack.enter_context(TemporaryFile())
            size = _unzip(path, file, layout.size + layout.longest_trailer + 1)
        if not layout.fits(size):
            raise ValueError(f"its header describes {layout.size} bytes, but {path.name} holds {size}")
        data = Raw(file, layout.shape, layout.dtype, layout.strides, layout.offset)
        data.writeable = False
        data.block = layout.shape if file.writable() else data.block  # as it was unzipped
        yield data


def read_fields(header: Header, bands: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The fields of a `Scene`, but for its place."""
    keys = ("wavelength", "fwhm", "bbl", "data gain values", "data offset values")
    centres, widths, good, gains, offsets = (header.numbers(key, bands) for key in keys)
    scale, nodata = (header.numbers(key, 1) for key in ("reflectance scale factor", "data ignore value"))
    names = [name.strip() for name in header.fields.get("band names", "").strip("{} \n").split(",")]
    names = names[:-1] if len(names) == bands + 1 and not names[-1] else names
    tags = {name: " ".join(text.split()) for name, text in header.tags.items() if not is_interpreted(name)}
    if (description := tags.pop("description", "").strip("{} ")) not in ("", _PLAIN_DESCRIPTION):
        tags["description"] = description
    if any(names) and len(names) != bands:  # names may hold commas, so that is no fault of the scene
        tags["source band names"] = " ".join(header.fields["band names"].split())
    is_named = len(names) == bands and any(names) and names != [f"Band {band + 1}" for band in range(bands)]
    unit = header.word("wavelength units")
    if centres is not None and not is_known_unit(unit):
        raise ValueError(f"wavelength units must be such as Nanometers or Micrometers, got {unit!r}")
    return {
        "wavelengths": None if centres is None else to_nanometres(centres, unit),
        "fwhm": None if widths is None else to_nanometres(widths, unit, centres),
        "bad_bands": None if good is None else good == 0,
        **unit_fields(gains, offsets),
        "reflectance_scale": None if scale is None else scale[0],
        "nodata": None if nodata is None else parsed_nodata(header.word("data ignore value").strip(",\"'()"), dtype),
        "band_names": names if is_named else None,
        "tags": tags,
    }


def places(path: Path) -> list[Path]:
    """The data file and header to write, unless that would change how another file is read."""
    data = path
    if path.suffix.lower() == ".hdr":
        inner = path.with_suffix("")
        data = inner if inner.suffix.lower() in RAW[1:] else path.with_suffix(".img")
        data = header_and_data(path, partial(_fits, path))[1] if path.is_file() and data_files(path) else data
    header = header_of(data) or (path if path.suffix.lower() == ".hdr" else data.with_suffix(".hdr"))
    if data.suffix.lower() == ".gz":
        raise FileExistsError(f"cannot write {path}: it describes the compressed {data.name}; choose another name")
    others = [file for file in data_files(header) if not (data.exists() and file.samefile(data))]
    if others := others or (named(header.with_suffix(".tif")) if header.exists() and not data.exists() else []):
        raise FileExistsError(f"cannot write {path}: {others[0].name} uses the header {header.name}")
    if data.is_symlink() and (own := header_of(resolved(data))) and resolved(own) != resolved(header):
        raise FileExistsError(f"cannot write {path}: it links to a file with its own header, {own}; write that file")
    return [data, header]


def data_files(header: Path) -> list[Path]:
    return described_by(header, partial(_fits, header))


@contextmanager
def create(paths: list[Path], like: Scene) -> Iterator[Scene]:
    data_file, header_file = paths
    dtype = np.dtype({"float16": "f4", "int8": "i2"}.get(like.data.dtype.name, like.data.dtype.name)).newbyteorder("<")
    interleave = data_file.suffix[1:].lower() if data_file.suffix.lower() in (".bil", ".bip") else "bsq"
    text = _header_text(like, dtype, interleave)
    check_kept(like.metadata, read_place(Header(text)), "ENVI")
    header_file.write_bytes(text.encode(errors="replace"))
    with data_file.open("w+b") as file:
        yield replace(like, data=Raw.new(file, like.data.shape, dtype, INTERLEAVES[interleave]))


def _layout(header: Header) -> Layout:
    if not header.fields:
        raise ValueError("its header holds none of ENVI's keys, such as `samples = 640`")
    if re.search("tiff|jpeg|png|hdf|netcdf|nitf|meta|virtual", header.word("file type"), re.IGNORECASE):
        raise ValueError(f"its header's file type is {header.word('file type')!r}, so open the image itself")
    if header.word("read procedures"):
        raise ValueError("its header has read procedures, which only ENVI itself can run")
    bands, height, width = shape = header.whole("bands"), header.whole("lines"), header.whole("samples")
    if 0 in shape:
        raise ValueError(f"its header describes no values: {bands} bands, {height} lines and {width} samples")
    if (code := header.whole("data type")) not in _TYPES:
        raise ValueError(f"data type must be one of {', '.join(map(str, _TYPES))}, got {code}")
    dtype = np.dtype("<>"[int(header.choice("byte order", _BYTE_ORDERS, "0"))] + _TYPES[code])
    if bands > 1 and not header.word("interleave"):
        raise ValueError("its header gives no interleave; add `interleave = bsq`, `bil` or `bip`")
    interleave = header.choice("interleave", _INTERLEAVES, "bsq")
    strides, start = packed_strides(shape, dtype.itemsize, INTERLEAVES[interleave]), header.whole("header offset", "0")

    # Only for BIL and BIP do ENVI and GDAL agree on what a major frame is: a line.
    major, minor = (header.numbers(f"{size} frame offsets", 2) for size in ("major", "minor"))
    if minor is not None and minor.any():
        raise ValueError("its header has minor frame offsets, which are not supported")
    before, after = (0, 0) if major is None else np.nan_to_num(major, nan=-1).astype(int).tolist()
    if min(before, after) < 0 or ((before or after) and interleave == "bsq"):
        raise ValueError("its header's major frame offsets are supported only for BIL and BIP, and from 0 up")
    strides[1] += before + after
    size = start + math.prod(shape) * dtype.itemsize + height * (before + after)
    is_zipped = header.choice("file compression", {"0": "0+|no(ne)?|false", "1": "0*1|yes|true|gzip"}, "0") == "1"
    return Layout(shape, dtype, strides, start + before, size, is_zipped)


def _fits(header: Path, data: Path) -> bool:
    try:
        return _layout(Header(read_text(header))).fits(data.stat().st_size)
    except (OSError, ValueError):
        return False


def _unzip(path: Path, file: IO[bytes], enough: int) -> int:
    try:
        with gzip.open(path) as stream:
            while file.tell() < enough and file.write(stream.read(2**22)):
                pass
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"its compressed data is damaged: {error}") from error
    return file.tell()


def _header_text(scene: Scene, dtype: np.dtype[Any], interleave: str) -> str:
    (bands, height, width), tags = scene.data.shape, dict(scene.tags or {})
    fields: dict[str, Any] = {
        "description": "{" + as_value(tags.pop("description", _PLAIN_DESCRIPTION)).strip("{}") + "}",
        "samples": width,
        "lines": height,
        "bands": bands,
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": next(code for code, name in _TYPES.items() if name == dtype.str[1:]),
        "interleave": interleave,
        "byte order": 0,
        "data ignore value": scene.nodata if scene.nodata is None or dtype.kind == "f" else int(scene.nodata),
        "reflectance scale factor": scene.reflectance_scale,
        "wavelength units": None if scene.wavelengths is None and scene.fwhm is None else "Nanometers",
    }
    lists = {
        "band names": None if scene.band_names is None else np.array([*map(as_item, scene.band_names.tolist())]),
        "wavelength": scene.wavelengths,
        "fwhm": scene.fwhm,
        "bbl": None if scene.bad_bands is None else (~scene.bad_bands).astype(int),
        "data gain values": scene.scale_factor,
        "data offset values": scene.offset,
    }
    fields |= place_fields(scene)
    fields |= {key: "{\n" + ",\n".join(map(str, x.tolist())) + "}" for key, x in lists.items() if x is not None}
    for name, text in tags.items():
        key = " ".join(re.sub(r"[^\w.()/-]", " ", name).split()).lstrip("/") or "tag"
        is_taken = is_interpreted(key) or mistaken_for(key) or key.lower() in fields
        fields[f"source {key}" if is_taken else key] = as_value(text)
    return "ENVI\n" + "".join(f"{key} = {value}\n" for key, value in fields.items() if value is not None)
