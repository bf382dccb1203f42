"""Which header goes with which data file."""

import os
from collections.abc import Callable
from pathlib import Path

from hsirestore.io.formats import NAMED, RAW


def named(path: Path) -> list[Path]:
    """The files of this name in any case, which GDAL and Windows do not tell apart."""
    names, wanted = os.listdir(path.parent) if path.parent.is_dir() else [], path.name.lower()
    return sorted(filter(Path.is_file, (path.parent / name for name in names if name.lower() == wanted)))


def header_of(data: Path) -> Path | None:
    """`a.img.hdr`, or else `a.hdr`, in any case. That of `a.img.gz` may leave out the `.gz`."""
    for stem in dict.fromkeys((data.name, data.stem, unzipped(data).stem)):
        if (exact := data.with_name(f"{stem}.hdr")).is_file():
            return exact
        if headers := named(exact):
            return max(headers, key=lambda header: header.stem == stem)
    return None


def described_by(header: Path, fits: Callable[[Path], bool]) -> list[Path]:
    """The files that would be read through `header`: those with a raw file's suffix, or else any other that `fits`."""
    siblings, stem = header.parent.iterdir() if header.parent.is_dir() else [], header.stem.lower()
    files = [
        file
        for file in sorted(siblings)
        if stem in (file.name.lower(), file.stem.lower(), unzipped(file).stem.lower())
        and file.suffix.lower() not in (*NAMED, ".hdr")
        and file.is_file()
        and (file.name == header.stem or header_of(file) in (None, header))
    ]
    usual = [file for file in files if unzipped(file).suffix.lower() in RAW or file.name == header.stem]
    plain = [file for file in usual if unzipped(file) == file or unzipped(file) not in usual]
    return plain or [file for file in files if fits(file)]


def header_and_data(path: Path, fits: Callable[[Path], bool]) -> tuple[Path, Path]:
    """From either of the two."""
    if path.suffix.lower() != ".hdr":
        if (header := header_of(path)) is None:
            raise ValueError(f"its name tells no format, and it has no ENVI header {unzipped(path).stem}.hdr beside it")
        return header, path
    files = described_by(path, fits)
    if not files:
        raise ValueError("no data file beside it uses it as its header")
    if len(files) > 1:
        raise ValueError(f"it could describe {', '.join(file.name for file in files)}; name the data file")
    return path, files[0]


def unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path
