"""ENVI's `map info`. GDAL only translates its coordinate system, from a header made for that."""

import math
import re
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from hsirestore.cubes.georeferencing import parsed_crs
from hsirestore.cubes.tags import canonical
from hsirestore.io._gdal import quietly, rasterio
from hsirestore.io._header import Header

SYSTEM = ("map info", "projection info", "coordinate system string")
ARBITRARY = "Arbitrary, 1, 1, 0, 0, 1, 1"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_UNITS = {"Meters": "m|met(er|re)s?", "Km": "km|kilomet(er|re)s?", "Feet": "ft|feet|foot", "Yards": "yards?"}
_UNITS |= {"Miles": "miles?", "Nautical Miles": "nauticalmiles?"}
_ANGLES = {
    "degrees": 1,
    "degree": 1,
    "decimaldegrees": 1,
    "minutes": 60,
    "seconds": 3600,
    "radians": math.pi / 180,
}  # in a degree
_DATUMS = {  # EPSG's code for each, and its `canonical` spellings
    4326: "wgs(19)?84|worldgeodeticsystem1984",
    4322: "wgs(19)?72",
    4269: "nad(19)?83|northamerican?1983",
    4267: "nad(19)?27|northamerican?1927.*",
    4258: "etrs(19)?89",
    4230: "ed(19)?50|european1950.*",
    4277: "osgb(19)?36|ordnancesurveyofgreatbritain36",
    4275: "ntf|nouvelletriangulationfrancaise.*",
    4618: "sad(19)?69(brazil)?",
    4283: "gda(19)?94|geocentricdatumofaustralia1994",
    4203: "agd(19)?84|australiangeodetic1984",
}


class MapInfo(NamedTuple):
    name: str
    numbers: list[float]  # the tie point's column, row, x and y, and a pixel's width and height
    zone: str
    words: list[str]  # the hemisphere and the datum, as far as they are given
    units: str
    rotation: float

    @staticmethod
    def parse(text: str) -> "MapInfo":
        spaced = re.sub(r"(?i),\s*(\d\d?) ?([a-z]|north|south)\s*,", r", \1, \2,", text)  # 33N is two fields
        name, *fields = (field.strip() for field in spaced.strip("{}, \n").split(","))
        numbers = list(takewhile(re.compile(_NUMBER).fullmatch, fields))
        # A seventh number is a zone, or else the rest of a number that has a decimal comma.
        has_zone = re.search("utm|stateplane", canonical(name)) or re.search(r"(?i), *(north|south) *(,|$)|, *0$", text)
        if len(numbers) not in ((6, 7) if has_zone else (6,)) or not all(map(float, numbers[4:6])):
            raise ValueError(f"map info must give a name, six numbers with decimal points, and any zone; got {text!r}")
        named, words = {"units": "", "rotation": "0"}, []
        for field in fields[len(numbers) :]:
            if found := re.fullmatch(rf"(?i)units?[\s=:]+(.+)|rotation[\s=:]+({_NUMBER})", field):
                named |= {"units": canonical(found[1])} if found[1] else {"rotation": found[2]}
            elif re.fullmatch("|".join([*_UNITS.values(), *_ANGLES]), canonical(field)) and len(field) > 1:
                named["units"] = canonical(field)
            elif "=" in field or (re.fullmatch(_NUMBER, field) and float(field)):  # NEON's end with a 0
                raise ValueError(f"map info has the unknown field {field!r}; got {text!r}")
            elif field and not re.fullmatch(_NUMBER, field):
                words.append(field)
        zone = numbers[6] if len(numbers) == 7 else ""
        return MapInfo(name, list(map(float, numbers[:6])), zone, words, named["units"], float(named["rotation"]))

    @property
    def transform(self) -> tuple[float, ...]:
        """The grid turns anticlockwise about its tie point, whose pixel counts from 1."""
        column, row, *lengths = self.numbers
        x, y, wide, tall = (length / _ANGLES.get(self.units, 1) for length in lengths)
        cos, sin = (round(function(math.radians(self.rotation)), 15) for function in (math.cos, math.sin))
        is_flipped = abs(self.rotation) == 180  # as GDAL writes a grid whose rows run northwards
        a, b, d, e = (wide, 0, 0, tall) if is_flipped else (wide * cos, tall * sin, wide * sin, -tall * cos)
        return a, b, x - a * (column - 1) - b * (row - 1), d, e, y - d * (column - 1) - e * (row - 1)

    def crs(self, projection_info: str) -> str | None:
        """GDAL knows few spellings, and takes any other for WGS 84 and metres. So it sees only those that it knows."""
        words, is_utm = list(self.words), canonical(self.name).startswith("utm")
        hemisphere = [self._hemisphere(words.pop(0) if words else "")] if is_utm else []
        words = [word for word in words if canonical(word) not in ("north", "south")]
        units = [f"units={unit}" for unit, spellings in _UNITS.items() if re.fullmatch(spellings, self.units)]
        fields = [self.name, "1, 1, 0, 0, 1, 1", self.zone and f"{float(self.zone):g}", *hemisphere, "WGS-84", *units]
        found = _through_gdal(", ".join(filter(None, fields)), projection_info, "")
        if not found or not (found.is_projected or found.is_geographic):
            return _as_wkt(found)
        if len(words) > 1 or (self.units and not (units if found.is_projected else units or self.units in _ANGLES)):
            raise ValueError(f"map info has the unknown field {(words[1:] or [self.units])[0]!r}")
        names = [field for field in projection_info.split(",") if re.fullmatch("[^=]*[a-zA-Z]{2}[^=]*", field)]
        words = [] if canonical(self.name).startswith("state") else words or names[:-1]  # the last names the projection
        if is_utm and not words:
            warnings.warn("map info gives no datum, so it is taken for NAD27, as GDAL takes it", stacklevel=1)
            words = ["NAD27"]
        return _on_datum(found, words[0]) if words else _as_wkt(found)

    def _hemisphere(self, word: str) -> str:
        """Some cameras give the latitude band, where S is in the north, from 32° to 40°."""
        if float(self.zone or 0) not in range(1, 61):
            raise ValueError(f"the UTM zone in map info must be from 1 to 60, got {self.zone or 'none'}")
        if word.upper() == "S" and 3.5e6 < self.numbers[3] < 4.5e6:
            warnings.warn("the S in map info is taken for the latitude band; if not, write South", stacklevel=1)
            return "North"
        if found := re.fullmatch("(?i)(north(ern)?|[np-rt-x])|south(ern)?|[c-hj-ms]", word):
            return "North" if found[1] else "South"
        raise ValueError(f"map info must give North or South after the UTM zone, got {word!r}")


@lru_cache(maxsize=64)
def _on_datum(found: Any, datum: str) -> str:
    from pyproj.crs import ProjectedCRS

    name = canonical(datum.strip().removeprefix("D_"))
    own, crs = parsed_crs(found.to_wkt()), None
    with suppress(ValueError):
        crs = parsed_crs(next((f"EPSG:{code}" for code, x in _DATUMS.items() if re.fullmatch(x, name)), datum.strip()))
    # PROJ knows many more by name, but also offers what is merely similar.
    if not crs or not crs.is_geographic or not re.fullmatch(_DATUMS.get(crs.to_epsg(), canonical(crs.name)), name):
        raise ValueError(f"map info has the unknown datum {datum.strip()!r}; add a coordinate system string")
    crs = crs.to_2d()
    if own.is_projected:
        crs = ProjectedCRS(
            own.coordinate_operation, f"{crs.name} / {own.coordinate_operation.name}", own.coordinate_system, crs
        )
    return str(rasterio.CRS.from_user_input(crs.to_epsg() or crs.to_wkt()).to_wkt())


def stated_crs(map_info: str, projection_info: str, wkt: str) -> str | None:
    """A coordinate system string prevails over the other two, as it does in ENVI."""
    if not wkt:
        return MapInfo.parse(map_info).crs(projection_info)
    try:
        with quietly():
            stated = rasterio.CRS.from_wkt(wkt)
    except ValueError as error:
        raise ValueError(f"coordinate system string in its header must be WKT: {error}") from error
    found = _through_gdal(map_info or ARBITRARY, projection_info, wkt)  # which also finds its EPSG code
    return _as_wkt(
        stated if not found or found.linear_units.lower().startswith("foot") else found
    )  # but not which foot


def system_fields(crs: str) -> dict[str, str]:
    """Those of `SYSTEM` that GDAL writes for it."""
    profile = {"count": 1, "height": 1, "width": 1, "dtype": "uint8", "transform": rasterio.Affine(2, 0, 2, 0, -2, 2)}
    with _in_memory(b"", b"") as (header, data):
        rasterio.open(data.name, "w", driver="ENVI", crs=rasterio.CRS.from_user_input(crs), **profile).close()
        written = Header(bytes(header.getbuffer()).decode()).fields
    return {key: written[key] for key in SYSTEM if key in written}


@lru_cache(maxsize=64)
def _through_gdal(*values: str) -> Any:
    text = "ENVI\nsamples = 1\nlines = 1\nbands = 1\ndata type = 1\ninterleave = bsq\n"
    text += "".join(f"{key} = {{{value}}}\n" for key, value in zip(SYSTEM, values, strict=True) if value)
    with _in_memory(text.encode(), b"\0\0") as (_, data), rasterio.open(data.name, driver="ENVI") as dataset:
        return dataset.crs


def _as_wkt(crs: Any) -> str | None:
    return None if not crs or crs.to_wkt().startswith('LOCAL_CS["Arbitrary"') else str(crs.to_wkt())


@contextmanager
def _in_memory(header: bytes, data: bytes) -> Iterator[tuple[Any, Any]]:
    folder = uuid.uuid4().hex
    with (
        quietly(GDAL_PAM_ENABLED="NO"),
        rasterio.MemoryFile(header, dirname=folder, filename="a.hdr") as first,
        rasterio.MemoryFile(data, dirname=folder, filename="a.img") as second,
    ):
        yield first, second
