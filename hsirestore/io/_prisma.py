"""PRISMA's HDF-EOS5, levels 1 to 2D: the two spectrometers as one cube, or the pan image."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import ArgumentError
from hsirestore._core.regions import shifted, spans
from hsirestore.cubes.on_disk import Box, OnDisk, size_of
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.tags import as_text, tags_among
from hsirestore.io._blocks import as_cube
from hsirestore.io._contents import Contents

_PIXEL = 30.0  # metres; the pan image has six times as many
_FULL_SCALE = 65535  # the count that stands for the top of a level 2 product's scale
_AT_ONCE = 2**23  # values
_USED = re.compile(r"List_(Cw|Fwhm)_.*|L2Scale.*|(ScaleFactor|Offset)_.*|Epsg_Code")


class _Detector(NamedTuple):
    counts: OnDisk
    gain: float
    offset: float


def scene_in(contents: Contents, variable: str | None) -> Scene | None:
    """The two spectrometers have scales of their own, so the values are given as physical ones."""
    swaths = (re.fullmatch(r"HDFEOS/SWATHS/PRS_L(1|2[BCD])_[HP]CO", name) for name in contents.variables)
    level, attrs = next((swath[1] for swath in swaths if swath), None), contents.attrs
    if level is None:
        return None
    if variable is not None and variable.lower() not in ("pan", "vnir", "swir"):
        raise ArgumentError("for PRISMA, ", "variable", f" must be pan, vnir, swir or none; got {variable!r}")
    names = ["Vnir", "Swir"] if variable is None else [variable.title()]
    try:
        detectors = [_detector(contents, level, name) for name in names]
        bands, spectrum = ([(0, 0)], {}) if names == ["Pan"] else _bands(attrs, names, detectors)
        data = _physical(detectors, np.array(bands))
        place = _place(attrs, data.shape, _detector(contents, level, "Vnir").counts.shape) if level == "2D" else {}
    except KeyError as error:
        raise ValueError(f"it is a PRISMA product of level {level} without {error}") from error
    tags = tags_among({name: value for name, value in attrs.items() if not _USED.fullmatch(name)})
    tags["units"] = "W m-2 sr-1 um-1" if level in ("1", "2B") else "1"
    return Scene(data, nodata=np.nan, tags=tags, **spectrum, **place)


def _physical(detectors: list[_Detector], bands: NDArray[Any]) -> OnDisk:
    """A pixel for which a detector has 0 in every band is no-data, as outside the swath."""
    if len({detector.counts.shape[1:] for detector in detectors}) > 1:
        raise ValueError(f"its VNIR and SWIR differ in size: {[each.counts.shape for each in detectors]}")

    def read(box: Box) -> NDArray[Any]:
        values, (owner, own_band) = np.empty(size_of(box), np.float32), bands[box[0]].T
        for number in set(owner.tolist()):
            counts, gain, offset = detectors[number]
            for rows in spans(values.shape[1], max(1, _AT_ONCE // (len(counts) * values.shape[2]))):
                part = counts.read((slice(0, len(counts)), shifted(rows, box[1].start), box[2]))
                physical = part[own_band[owner == number]] * gain + offset
                values[owner == number, rows] = np.where(part.any(0), physical, np.nan)
        return values

    return OnDisk((len(bands), *detectors[0].counts.shape[1:]), np.float32, read)


def _detector(contents: Contents, level: str, name: str) -> _Detector:
    swath, field, axes = ("PCO", "Cube", (0, 1, 2)) if name == "Pan" else ("HCO", f"{name.upper()}_Cube", (1, 0, 2))
    stored = contents.variables[f"HDFEOS/SWATHS/PRS_L{level}_{swath}/Data Fields/{field}"].data
    counts = as_cube(stored, axes, contents.file_bytes)
    if level == "1":
        attrs = {"ScaleFactor_Pan": 1, "Offset_Pan": 0, **contents.attrs}
        return _Detector(counts, 1 / _number(attrs, f"ScaleFactor_{name}"), -_number(attrs, f"Offset_{name}"))
    low, high = (_number(contents.attrs, f"L2Scale{name}{end}") for end in ("Min", "Max"))
    return _Detector(counts, (high - low) / _FULL_SCALE, low)


def _bands(
    attrs: Mapping[str, Any], names: list[str], detectors: list[_Detector]
) -> tuple[list[tuple[int, int]], dict[str, Any]]:
    """Each band's detector and place there, in wavelength order. One that was not acquired has a wavelength of 0."""
    found = []
    for number, (name, detector) in enumerate(zip(names, detectors, strict=True)):
        centres, widths = (np.ravel(attrs[f"List_{kind}_{name}"]).tolist() for kind in ("Cw", "Fwhm"))
        flags = np.ravel(attrs.get(f"List_Cw_{name}_Flags", np.ones(len(centres))))
        if not len(centres) == len(widths) == len(flags) == len(detector.counts):
            raise ValueError(f"it lists {len(centres)} wavelengths for {len(detector.counts)} {name.upper()} bands")
        found += [
            (centre, widths[band], number, band) for band, centre in enumerate(centres) if centre > 0 and flags[band]
        ]
    if not found:
        raise ValueError("none of its bands has a wavelength")
    found.sort()
    return [each[2:] for each in found], {"wavelengths": [x[0] for x in found], "fwhm": [x[1] for x in found]}


def _place(attrs: Mapping[str, Any], shape: tuple[int, ...], cube: tuple[int, ...]) -> dict[str, Any]:
    """The corners are the centres of the cube's corner pixels, unless they lie as far apart as its edges do."""
    left, top, right = (
        _number(attrs, f"Product_{name}") for name in ("ULcorner_easting", "ULcorner_northing", "LRcorner_easting")
    )
    inward = 0 if abs(right - left - cube[2] * _PIXEL) < 1 else _PIXEL / 2
    side = _PIXEL / round(shape[2] / cube[2])
    return {"crs": f"EPSG:{as_text(attrs['Epsg_Code'])}", "transform": (side, 0, left - inward, 0, -side, top + inward)}


def _number(attrs: Mapping[str, Any], name: str) -> float:
    return float(np.ravel(attrs[name])[0])
