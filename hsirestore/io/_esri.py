"""ESRI's BIL, BIP and BSQ: raw values, and a header of `KEY value` lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import affine
import numpy as np

from hsirestore._core.checks import check_choice
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import parsed_nodata
from hsirestore.cubes.tags import tags_among
from hsirestore.cubes.wavelengths import to_nanometres
from hsirestore.io._envi import Layout, opened_raw
from hsirestore.io._gdal import quietly, rasterio
from hsirestore.io._header import read_text
from hsirestore.io.formats import check_no_choice
from hsirestore.io.raw import INTERLEAVES, packed_strides
from hsirestore.io.siblings import header_and_data, header_of, named

_KINDS = {"unsignedint": "u", "signedint": "i", "float": "f"}
_BYTE_ORDERS = {"i": "<", "lsbfirst": "<", "m": ">", "msbfirst": ">"}


def recognises(path: Path) -> bool:
    header = path if path.suffix.lower() == ".hdr" else header_of(path)
    text = "" if header is None else read_text(header)
    return bool(re.search(r"(?im)^\s*nrows\s+\d", text)) and not re.search(r"(?im)^\s*samples\s*=", text)


@contextmanager
def open(path: Path, variable: str | None, band_axis: int | None) -> Iterator[Scene]:
    check_no_choice(variable, band_axis)
    header, data_file = header_and_data(path, lambda file: file.suffix.lower() == ".flt")
    # Some cameras list their wavelengths on lines of their own, between two keywords.
    text = re.sub(
        r"(?is)wavelengths\s(.*)wavelengths_end",
        lambda run: f"wavelengths {' '.join(run[1].split())}",
        read_text(header),
    )
    entries = (line.split(maxsplit=1) for line in text.splitlines())
    fields = {words[0].lower(): words[1].strip() for words in entries if len(words) == 2 and words[0][0].isalpha()}
    layout = _layout(fields, is_float=data_file.suffix.lower() == ".flt")
    found: dict[str, Any] = {"transform": _transform(fields, layout.shape[1], data_file)}
    if nodata := fields.pop("nodata", None) or fields.pop("nodata_value", None):
        found["nodata"] = parsed_nodata(nodata, layout.dtype)
    if centres := fields.pop("wavelengths", None):
        found["wavelengths"] = to_nanometres(np.array(centres.split(), float), fields.pop("wavelength_units", None))
    for file in named(header.with_suffix(".prj")):
        with quietly():
            found["crs"] = rasterio.CRS.from_wkt(read_text(file), morph_from_esri_dialect=True).to_wkt()
    with opened_raw(data_file, layout) as data:
        yield Scene(data, **found, tags=tags_among(fields))


def _layout(fields: dict[str, str], is_float: bool) -> Layout:
    """It takes its keys out of `fields`."""

    def whole(key: str, default: int | None = None, least: int = 1) -> int:
        word = fields.pop(key, str(default)).split()[0]
        if not word.isdecimal() or int(word) < least:
            raise ValueError(f"{key.upper()} in its header must be a whole number from {least} up, got {word}")
        return int(word)

    def choice(key: str, default: str, choices: Any) -> str:
        return str(check_choice(key.upper(), fields.pop(key, default).split()[0].lower(), list(choices)))

    bands, height, width = shape = whole("nbands", 1), whole("nrows"), whole("ncols")
    kind = _KINDS[choice("pixeltype", "float" if is_float else "unsignedint", _KINDS)]
    bits = check_choice("NBITS", whole("nbits", 32 if kind == "f" else 8), (32, 64) if kind == "f" else (8, 16, 32, 64))
    dtype = np.dtype(f"{_BYTE_ORDERS[choice('byteorder', 'i', _BYTE_ORDERS)]}{kind}{bits // 8}")
    interleave, start = choice("layout", "bil", INTERLEAVES), whole("skipbytes", 0, 0)
    strides, line = packed_strides(shape, dtype.itemsize, INTERLEAVES[interleave]), width * dtype.itemsize
    band_row, gap = whole("bandrowbytes", line, line), whole("bandgapbytes", 0, 0)
    if interleave == "bsq":
        fields.pop("totalrowbytes", None)
        strides[0] += gap
        return Layout(shape, dtype, strides, start, start + bands * strides[0] - gap)
    least = bands * (band_row if interleave == "bil" else line)
    strides[:2] = band_row if interleave == "bil" else strides[0], whole("totalrowbytes", least, least)
    return Layout(shape, dtype, strides, start, start + height * strides[1])


def _transform(fields: dict[str, str], height: int, data: Path) -> tuple[float, ...] | None:
    """From the header, whose keys it takes out, or else from a world file."""
    keys = ("ulxmap", "ulymap", "xdim", "ydim", "cellsize", "xllcorner", "yllcorner", "xllcenter", "yllcenter")
    given = {key: float(fields.pop(key).split()[0]) for key in keys if key in fields}
    wide, tall = (given.get(key, given.get("cellsize", 1)) for key in ("xdim", "ydim"))
    for x, y, inward, rows_below in (
        ("ulxmap", "ulymap", 0.5, 0.5),
        ("xllcorner", "yllcorner", 0, height),
        ("xllcenter", "yllcenter", 0.5, height - 0.5),
    ):
        if x in given and y in given:
            return wide, 0, given[x] - inward * wide, 0, -tall, given[y] + rows_below * tall
    for suffix in (f"{data.suffix[:2]}{data.suffix[-1:]}w", f"{data.suffix}w", ".wld"):
        for file in named(data.with_name(data.stem + suffix)):
            return tuple(affine.loadsw(read_text(file)))
    return None
