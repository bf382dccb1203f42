"""Which files go together: a header and its data, an image and its sidecars, and the parts of an EnMAP product."""

import os
import re
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from hsirestore.io.formats import NAMED, RAW

_BY_NAME = (".aux.xml", ".ovr", ".msk", ".stac.json")  # sidecars that follow a file's whole name
_BY_STEM = (".tfw", ".tifw", ".tiffw", ".wld", ".tab", ".rpb", "_rpc.txt", ".rpc")
_listings = ContextVar[dict[Path, list[str]]]("listings")


@contextmanager
def listing_once() -> Iterator[None]:
    """Within it, a folder is listed once and then only `note_new` adds to it. So time grows as the files do."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def note_new(path: Path) -> None:
    if (names := _listings.get({}).get(path.parent.absolute())) is not None and path not in named(path):
        insort(names, path.name, key=str.lower)


def _between(folder: Path, first: str, last: str) -> list[Path]:
    """The files whose names, in lower case, sort from `first` to before `last`."""
    listings = _listings.get({})
    if (names := listings.get(folder.absolute())) is None:
        names = listings[folder.absolute()] = sorted(os.listdir(folder), key=str.lower) if folder.is_dir() else []
    start, stop = (bisect_left(names, name.lower(), key=str.lower) for name in (first, last))
    return sorted(filter(Path.is_file, (folder / name for name in names[start:stop])))


def named(path: Path) -> list[Path]:
    """The files of this name in any case, which GDAL and Windows do not tell apart."""
    return _between(path.parent, path.name, f"{path.name}\0")


def sidecars_by_name(path: Path) -> list[Path]:
    """Those that GDAL and its tools make as they please."""
    return [path.with_name(path.name + ending) for ending in _BY_NAME]


def sidecars_by_stem(path: Path) -> list[Path]:
    return [file for ending in _BY_STEM for file in named(path.with_name(path.stem + ending))]


def header_of(data: Path) -> Path | None:
    """`a.img.hdr`, or else `a.hdr`, in any case. That of `a.img.gz` may leave out the `.gz`."""
    for stem in dict.fromkeys((data.name, data.stem, unzipped(data).stem)):
        if (exact := data.with_name(f"{stem}.hdr")).is_file():
            return exact
        if headers := named(exact):
            return max(headers, key=lambda header: header.stem == stem)
    return None


def described_by(header: Path, fits: Callable[[Path], bool] = lambda _: False) -> list[Path]:
    """The files that would be read through `header`: those with a raw file's suffix, or else any other that `fits`."""
    files = [
        file
        for file in _between(header.parent, header.stem, f"{header.stem}/")  # "/" sorts just after "."
        if header.stem.lower() in (file.name.lower(), file.stem.lower(), unzipped(file).stem.lower())
        and file.suffix.lower() not in (*NAMED, ".hdr")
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


def enmap_images(path: Path) -> list[Path]:
    """Those of the EnMAP product whose folder or METADATA.XML this is."""
    products = list(path.iterdir()) if path.is_dir() else [path]
    stems = [f"{file.name[:-13]}-spectral_image" for file in products if file.name.lower().endswith("-metadata.xml")]
    files = (file for stem in stems for file in _between(products[0].parent, stem, f"{stem}~"))
    return [file for file in files if enmap_name(file) and file.suffix.lower() != ".hdr"]


def enmap_name(image: Path) -> re.Match[str] | None:
    """For an EnMAP image: its product, and at level 1B its detector."""
    return re.fullmatch(r"(?i)(.+)-SPECTRAL_IMAGE(?:_(VNIR|SWIR))?(?:_COG)?\.(tiff?|bsq|bil|bip|hdr)", image.name)


def files_of(path: Path) -> list[Path]:
    """All that is read of the scene which `path` names, with the data first. Of a folder, that is all in it."""
    if path.is_dir():
        return [path, *path.iterdir()]
    if images := enmap_images(path):
        return [*(file for image in images for file in files_of(image)), path]
    if path.suffix.lower() == ".hdr":
        others = _between(path.parent, f"{path.stem}.", f"{path.stem}/")  # one of which is the data, by its size
        files = [*(described_by(path) or [file for file in others if file.suffix.lower() not in NAMED]), path]
    else:
        files = [path, *filter(None, [header_of(path)])]
    return files + sidecars_by_name(files[0]) + sidecars_by_stem(files[0])
