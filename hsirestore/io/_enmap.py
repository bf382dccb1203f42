"""EnMAP, levels 1B to 2A: a GeoTIFF or ENVI image, whose bands are described in the METADATA.XML beside it."""

import warnings
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from hsirestore._core.checks import ArgumentError
from hsirestore.cubes.scene import Scene, completed, unit_fields
from hsirestore.io.siblings import enmap_name, named

_OF_A_BAND = ("wavelengthCenterOfBand", "FWHMOfBand", "GainOfBand", "OffsetOfBand")
_EMPTY = -1_000_000  # the mean of a band without data
_TAGS = {
    "processing level": "base/level",
    "acquisition time": "base/temporalCoverage/startTime",
    "sun elevation": "specific/sunElevationAngle/center",
    "sun azimuth": "specific/sunAzimuthAngle/center",
}


def image_among(images: list[Path], variable: str | None) -> Path:
    """At level 1B each detector has an image of its own, and the two do not lie on one grid."""
    chosen = [file for file in images if len(images) == 1 or f"_{variable}".lower() in file.name.lower()]
    if len(chosen) != 1:
        names = ", ".join(file.name for file in images)
        raise ArgumentError(f"it has the images {names}, so name one, or pass ", "variable", " as vnir or swir")
    return chosen[0]


def with_metadata(scene: Scene, image: Path) -> Scene:
    """It fills in what the image leaves out, if that is named as one of EnMAP's."""
    name, count = enmap_name(image), len(scene.data)
    if name is None or not (files := named(image.with_name(f"{name[1]}-METADATA.XML"))):
        if name and scene.wavelengths is None:
            warnings.warn(f"{image.name} has no {name[1]}-METADATA.XML beside it, so no wavelengths", stacklevel=1)
        return scene
    try:
        root = ElementTree.parse(files[0]).getroot()
        bands = sorted(
            root.findall("specific/bandCharacterisation/bandID"), key=lambda band: int(band.attrib["number"])
        )
        table = np.array([[float(band.findtext(key, key)) for key in _OF_A_BAND] for band in bands]).reshape(-1, 4)
        means = {
            int(x.attrib["number"]): float(x.findtext("mean", 0)) for x in root.findall("product/bandStatistics/bandID")
        }
        nodata = float(fill) if (fill := root.findtext("specific/backgroundValue")) else None
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise ValueError(f"{files[0].name} is damaged: {error}") from error
    detector = (name[2] or "").upper()
    own = slice(-count, None) if detector == "SWIR" else slice(count if detector else None)
    if len(table[own]) != count or int(root.findtext(f"specific/numberOf{detector}Bands") or count) != count:
        if scene.wavelengths is None:
            raise ValueError(f"it has {count} bands, which are not those that {files[0].name} describes")
        return scene  # it was made from the product, and describes itself
    centres, widths, gains, offsets = table[own].T
    is_empty = np.array([means.get(number + 1) == _EMPTY for number in range(len(table))])[own]
    fields = {
        "wavelengths": centres,
        "fwhm": widths,
        "bad_bands": is_empty if is_empty.any() else None,
        "nodata": nodata,
    }
    tags = {tag: text.strip() for tag, path in _TAGS.items() if (text := root.findtext(path))}
    are_counts = scene.data.dtype.kind != "f" and scene.scale_factor is None and scene.reflectance_scale is None
    return completed(scene, fields | (unit_fields(gains, offsets) if are_counts else {}) | {"tags": tags})
