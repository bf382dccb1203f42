"""What a file says of a scene that we do not interpret, and which of it a piece of work makes false."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hsirestore import __version__

HISTORY, FOUND = "hsirestore history", " found "
_LONGEST_LIST = 4096  # items, which is one for each of the most bands that we take

# By their `canonical` names. These are fields of a `Scene`, or describe the file and not the scene.
_INTERPRETED = re.compile(
    r"samples|lines|bands|headeroffset|filetype|datatype|interleave|byteorder|filecompression|(major|minor)frameoffsets"
    r"|wavelengths?(units)?|fwhm|bbl|bandnames|band\d+|longname|data(ignorevalue|gainvalues|offsetvalues)"
    r"|fillvalue|missingvalue|nodata(vals)?|scalefactor|addoffset|scales|offsets|reflectancescalefactor|unsigned"
    r"|mapinfo|projectioninfo|coordinatesystemstring|geopoints|geopointheights|rpcinfo|areaorpoint"
    r"|crs|crswkt|spatialref|(geo)?transform|res|gridmapping|coordinates|conventions"
    r"|ncproperties|netcdf.*|dimensionlist|referencelist|chunksizes|tifftag([xy]resolution|resolutionunit)"
)
_OF_THE_VALUES = re.compile(
    r"statistics.*|(valid|actual|data)(range|min|max)|min(imum)?|max(imum)?|tifftag(min|max)samplevalue"
    r"|defaultstretch|zplotrange|.*(checksum|md5|sha256)"
)
_OF_THE_PIXELS = re.compile(
    r".*(pixelsize|spatialresolution|groundsampl|gsd$).*|.*resolution[xy]?|[xy]start|dimensions"
)
_OF_THE_GROUND = re.compile(
    r"[xy]start|dimensions|.*(most(latitude|longitude)|bound|extent|corner|cent(er|re)(lat|lon|east|north)|cloud).*"
    r"|geospatial.*(min|max)"
)
_OF_THE_BANDS = re.compile("defaultbands|dimensions")


@lru_cache(1024)
def canonical(name: str) -> str:
    """A name without its case, spaces and punctuation, in which people and programs differ."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def is_interpreted(name: str) -> bool:
    return bool(_INTERPRETED.fullmatch(canonical(name)))


def tags_among(attributes: Mapping[Any, Any]) -> dict[str, str]:
    """Those that we do not interpret, as text. A list is written as in ENVI: `{1, 2, 3}`."""
    tags = {str(name): as_text(value) for name, value in attributes.items() if not is_interpreted(str(name))}
    return {name: text for name, text in tags.items() if text is not None}


def as_text(value: Any) -> str | None:
    """`None` for what is neither text nor numbers, or is too long for a tag."""
    items = np.asarray(value, object).ravel() if isinstance(value, list | tuple) else np.ravel(value)
    if not 0 < len(items) <= _LONGEST_LIST or not all(
        isinstance(x, str | bytes | int | float | np.number) for x in items
    ):
        return None
    words = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]
    return words[0] if len(words) == 1 else "{" + ", ".join(words) + "}"


def under_free_names(tags: Mapping[str, str] | None) -> dict[str, str]:
    """For writing: a tag that a reader would interpret gets "source" before its name."""
    return {f"source {name}" if is_interpreted(name) else name: text for name, text in (tags or {}).items()}


def history_entry(operation: str, settings: Mapping[str, object]) -> str:
    return f"hsirestore {__version__} {operation}({_listed(settings)})"


def with_findings(entry: str, findings: Mapping[str, object]) -> str:
    return entry + FOUND + _listed(findings)


def _listed(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}: {value}" for name, value in values.items())


def after_work(tags: Mapping[str, Any] | None, entry: str | None = None) -> dict[str, Any]:
    """For other values, and with an `entry` added to the history."""
    kept = _without(tags, _OF_THE_VALUES)
    earlier = [kept.pop(name) for name in list(kept) if entry and canonical(str(name)) == canonical(HISTORY)]
    return kept | ({HISTORY: " | ".join([*earlier, entry])} if entry else {})


def on_other_pixels(tags: Mapping[str, Any] | None) -> dict[str, Any]:
    return _without(tags, _OF_THE_PIXELS)


def on_less_ground(tags: Mapping[str, str] | None) -> dict[str, str]:
    return _without(after_work(tags), _OF_THE_GROUND)


def on_other_bands(tags: Mapping[str, str] | None, count: int, chosen: Sequence[int] | None = None) -> dict[str, str]:
    """A list with an entry for each of the `count` old bands follows the `chosen` ones, or else is dropped."""
    kept = {}
    for name, text in _without(after_work(tags), _OF_THE_BANDS).items():
        items = text[1:-1].split(",") if text.startswith("{") and text.endswith("}") else []
        if len(items) != count:
            kept[name] = text
        elif chosen is not None:
            kept[name] = "{" + ", ".join(items[band].strip() for band in chosen) + "}"
    return kept


def _without(tags: Mapping[str, Any] | None, false: re.Pattern[str]) -> dict[str, Any]:
    return {name: text for name, text in (tags or {}).items() if not false.fullmatch(canonical(str(name)))}
