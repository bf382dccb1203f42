"""What GDAL's tools and the EnMAP-Box say of an image's bands, wherever they put it."""

import json
import re
import warnings
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hsirestore._core.checks import prefixing_errors
from hsirestore.cubes.scene import unit_fields
from hsirestore.cubes.tags import as_text, canonical, is_interpreted, tags_among
from hsirestore.cubes.wavelengths import to_nanometres

_SYNONYMS = {"wavelengths": "wavelength", "badbandmultiplier": "bbl", "enmapboxbadbandmultiplier": "bbl"}
_SYNONYMS |= {"centerwavelength": "wavelength", "fullwidthhalfmax": "fwhm", "wavelengthunit": "wavelengthunits"}
_ROUNDED = "centralwavelengthum", "fwhmum"
_IN_A_NAME = re.compile(r"(?i)(?:.*\()?(\d+\.?\d*) ?((?:nano|micro)meters|[nuµ]m)\)?")  # as GDAL names ENVI's bands


def band_fields(dataset: Any, numbers: list[int], path: Path) -> dict[str, Any]:
    """The fields of a `Scene` for these bands, but for its no-data and its place."""
    sources = list(_sources(dataset, numbers, path))

    def first(key: str, default: Any = None) -> tuple[Any, Any]:
        """The values of the first source that has them for every band, and their unit."""
        stated = [bands for bands in sources if any(band.get(key) is not None for band in bands)]
        for bands in stated:
            values = [_numbers(band.get(key, default)) for band in bands]
            if all(len(value) == 1 for value in values):
                units = (source[0].get("wavelengthunits") for source in (bands, *sources[:-2]))
                return np.concatenate(values), next(filter(None, units), None)
        if stated:
            warnings.warn(f"{path.name} does not give one number for each band's {key}", stacklevel=1)
        return None, None

    (centres, unit), (widths, own_unit), (good, _) = first("wavelength"), first("fwhm"), first("bbl", 1)
    names, gains, offsets = (
        [x[n - 1] for n in numbers] for x in (dataset.descriptions, dataset.scales, dataset.offsets)
    )
    bands = [{key.lower(): x for key, x in (dataset.tags(n) | dataset.tags(n, ns="IMAGERY")).items()} for n in numbers]
    common = [key for key in bands[0] if all(key in band for band in bands) and not key.endswith("_um")]
    listed = {key: [band[key] for band in bands] for key in common if not key.startswith("statistics_")}
    per_band = {key: as_text(x[:1] if len({*x}) == 1 else x) for key, x in listed.items() if not is_interpreted(key)}
    return {
        "wavelengths": None if centres is None else to_nanometres(centres, unit),
        "fwhm": None if widths is None else to_nanometres(widths, own_unit, centres),
        "bad_bands": None if good is None else good == 0,
        "band_names": [name or "" for name in names] if any(names) else None,
        "reflectance_scale": _plain(dataset.tags(ns="ENVI") | dataset.tags()).get("reflectancescalefactor"),
        **unit_fields(gains, offsets),
        "tags": tags_among(per_band | dataset.tags(ns="IMAGERY") | dataset.tags()),
    }


def _sources(dataset: Any, numbers: list[int], path: Path) -> Iterator[list[dict[str, Any]]]:
    """Each has the tags of every band. GDAL's own come last, since they are rounded to a nanometre."""
    sidecar, stac = Path(f"{path}.stac.json"), dict[str, Any]()
    if sidecar.is_file():
        with prefixing_errors(f"{sidecar.name} is damaged: "):
            stac = dict(json.loads(sidecar.read_bytes() or "{}")).get("properties") or {}
    if len(stac.get("eo:bands", [])) == dataset.count:
        yield [_plain(stac["eo:bands"][n - 1]) | {"wavelengthunits": "unknown"} for n in numbers]
    stated = ([dataset.tags(n, domain) for domain in (None, *dataset.tag_namespaces(n))] for n in numbers)
    yield (bands := [_plain(dict(ChainMap(*domains))) for domains in stated])
    domains = [name for name in dataset.tag_namespaces() if not name.startswith(("xml:", "json:"))]
    for tags in map(_plain, (stac.get("envi:metadata", {}), *(dataset.tags(ns=name) for name in (None, *domains)))):
        lists = {key: _numbers(tags.get(key)) for key in ("wavelength", "fwhm", "bbl")}
        own = {key: values for key, values in lists.items() if len(values) == dataset.count}
        unit = {"wavelengthunits": tags.get("wavelengthunits")}
        yield [unit | {key: values[n - 1] for key, values in own.items()} for n in numbers] if own else [unit]
    named = (_IN_A_NAME.fullmatch(dataset.descriptions[n - 1] or "") for n in numbers)
    yield [{"wavelength": name[1], "wavelengthunits": name[2]} if name else {} for name in named]
    yield [{"wavelength": x.get(_ROUNDED[0]), "fwhm": x.get(_ROUNDED[1]), "wavelengthunits": "um"} for x in bands]


def _numbers(tag: Any) -> list[float]:
    """Those in a number or a list, in any brackets and with any unit."""
    text = str(tag).lower().replace("true", "1").replace("false", "0")
    return [float(number) for number in re.findall(r"(?<![\w.])-?\d*\.?\d+(?:e[-+]?\d+)?|\bnan\b", text)]


def _plain(tags: dict[str, Any]) -> dict[str, Any]:
    return {_SYNONYMS.get(canonical(key), canonical(key)): value for key, value in tags.items()}
