"""The text of an ENVI header, as people and cameras write it."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import needs_extra
from hsirestore.cubes.tags import canonical

with needs_extra("io"):
    import ftfy

_MAX_BYTES = 2**24  # thousands of bands need under a megabyte
_LONGEST_LINE = 9000  # GDAL reads no line of 10,000 characters

# The keys that we interpret, each with its other spellings. Case, spaces and punctuation never matter.
_KEYS = {
    "samples": (),
    "lines": (),
    "bands": (),
    "header offset": ("header bytes",),
    "file type": (),
    "data type": (),
    "interleave": ("interleaving",),
    "byte order": ("endian", "endianness"),
    "file compression": (),
    "major frame offsets": (),
    "minor frame offsets": (),
    "read procedures": (),
    "wavelength": ("wavelengths", "wave"),
    "wavelength units": ("wavelength unit", "wavelengths units", "wavelengths unit"),
    "fwhm": ("fwhms",),
    "bbl": ("bad band list", "bad bands list"),
    "band names": ("band name",),
    "data ignore value": ("data ignore values", "data ignore", "ignore value", "no data", "no data value"),
    "data gain values": ("data gain value",),
    "data offset values": ("data offset value",),
    "reflectance scale factor": ("reflectance scale",),
    "map info": (),
    "projection info": (),
    "coordinate system string": (),
    "geo points": (),
    "geo point heights": (),
    "rpc info": (),
}
_SPELLINGS = {canonical(spelling): key for key, others in _KEYS.items() for spelling in (key, *others)}
_MISSPELT = 0.85  # difflib's ratio, from which an unknown key is taken for a slip; one letter off in 7 gives 0.86


def read_text(path: Path) -> str:
    if (size := path.stat().st_size) > _MAX_BYTES:
        raise ValueError(f"a header has at most {_MAX_BYTES} bytes, but {path.name} has {size}")
    return ftfy.guess_bytes(path.read_bytes())[0].replace("\0", "").lstrip("\ufeff")


class Header:
    """`fields` holds the keys that we interpret, under their usual names, and `tags` all the others."""

    def __init__(self, text: str) -> None:
        self.fields, self.tags = dict[str, str](), dict[str, str]()
        for name, value in _entries(text):
            key = _SPELLINGS.get(canonical(name))
            if key is None:
                self.tags[name] = value
            elif self.fields.setdefault(key, value).lower().split() != value.lower().split():
                raise ValueError(f"its header gives {key} twice, with different values")
        for name in self.tags:
            if (key := mistaken_for(name)) and key not in self.fields:
                raise ValueError(f"its header has the unknown key {name!r}; if that means {key!r}, spell it so")

    def word(self, key: str, default: str = "") -> str:
        """A value without its comments, brackets and quotes."""
        plain = unicodedata.normalize("NFKC", self.fields.get(key, "")).replace("−", "-").replace("–", "-")
        return re.sub(r"[;#].*", "", plain).strip("{}[]\"'“”‘’ \t\n") or default

    def numbers(self, key: str, count: int | None = None) -> NDArray[np.float64] | None:
        words = self.word(key).replace(",", " ").split()
        if words and count is not None and len(words) != count:
            raise ValueError(f"its header must give {count} for {key}, but gives {len(words)} values")
        try:
            return np.array([word.strip("\"'()") for word in words], np.float64) if words else None
        except ValueError as error:
            raise ValueError(f"{key} in its header must be numbers: {error}") from error

    def whole(self, key: str, default: str = "") -> int:
        if not (word := self.word(key, default)):
            raise ValueError(f"its header gives no {key}")
        if not (digits := re.fullmatch(r"\+?(\d{1,18})(\.0*)?", word)):
            raise ValueError(f"{key} must be a whole number, got {word!r}")
        return int(digits[1])

    def choice(self, key: str, choices: Mapping[str, str], default: str = "") -> str:
        """`choices` maps each meaning to a pattern of its `canonical` spellings."""
        word = self.word(key, default)
        for meaning, pattern in choices.items():
            if re.fullmatch(pattern, canonical(word)) and not word.startswith("-"):
                return meaning
        raise ValueError(f"{key} must be one of {', '.join(choices)}, got {word!r}")


def mistaken_for(name: str) -> str | None:
    """The key that this one is, or nearly is."""
    if canonical(name).startswith("source"):  # as tags are renamed
        return None
    close = get_close_matches(canonical(name)[:64], _SPELLINGS, 1, _MISSPELT)
    return _SPELLINGS[close[0]] if close else None


def _entries(text: str) -> Iterator[tuple[str, str]]:
    lines = [line.strip().strip("\x1a") for line in re.split(r"[\r\n]+", text)]
    lines = [line for line in reversed(lines) if line and not line.startswith(";")]
    while lines:
        line = lines.pop()
        if line.startswith(("#", "//", "%")):
            continue
        name, equals, value = line.partition("=")
        if ":" in name and canonical(name.partition(":")[0]) in _SPELLINGS:
            name, equals, value = line.partition(":")
        if not equals:
            if canonical(re.split(r"[-+\d{]", line)[0]) in _SPELLINGS or re.search(r"\s(bsq|bil|bip)$", line, re.I):
                raise ValueError(f"its header's line {line[:60]!r} has no =")
            continue
        name, parts = " ".join(name.lower().split()), [value.strip()]
        if not parts[0] and lines and (lines[-1].startswith("{") or "=" not in lines[-1]):
            parts = [lines.pop()]
        if parts[0].startswith("{"):
            _read_on_to_the_brace(name, parts, lines)
        while parts[-1].endswith(",") and lines and "=" not in lines[-1]:
            parts.append(lines.pop())
        yield name, "\n".join(parts)


def _read_on_to_the_brace(name: str, parts: list[str], lines: list[str]) -> None:
    """Move lines to `parts` until one ends with a brace, but for a comment."""
    while not re.search(r"}[\s,;]*$|}\s*[;#]", parts[-1]):
        if not lines or re.match(r"[\w ]+=\s*{", lines[-1]):
            if closed := next((part for part in parts if "}" in part), None):
                raise ValueError(f"its header has {closed.rpartition('}')[2].strip()[:60]!r} after the }} of {name}")
            raise ValueError(f"its header never closes the {{ of {name}")
        parts.append(lines.pop())
    parts[-1] = re.sub(r"}\s*([;#].*|,)$", "}", parts[-1])


def as_item(text: str) -> str:
    """A header has no way to escape its own punctuation, so an item of a list gets look-alikes in its place."""
    return " ".join(text.translate(str.maketrans("{},=\0", "();: ")).split()).lstrip(";")


def as_value(text: str) -> str:
    """The same for a tag. It may be a list, and one that is long takes a line for each item."""
    is_list = text.startswith("{") and text.endswith("}")
    plain = " ".join((text[1:-1] if is_list else text).translate(str.maketrans("{}\0\x1a", "()  ")).split())
    if is_list and len(plain) > _LONGEST_LINE:
        return "{\n" + ",\n".join(map(as_item, plain.split(","))) + "}"
    return f"{{{plain}}}" if is_list or not plain else plain
