"""Wavelengths in whatever unit a file states."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

WAVELENGTH_NAMES = ("wavelength", "wavelengths", "wl", "wav", "wvl", "lambda")
_LIGHT = 299_792_458e9  # nanometres a second
_UNITS = {  # each spelling: a length in nanometres, or what is to be divided by the value
    r"wave ?numbers?.*|1 ?/ ?cm|cm ?\^?[-−]1": (1e7, True),
    r"ghz": (_LIGHT / 1e9, True),
    r"mhz": (_LIGHT / 1e6, True),
    r"angstroms?|å": (0.1, False),
    r"nm|nano ?met(er|re)s?": (1.0, False),
    r"[uµμ]m|microns?|micro ?met(er|re)s?": (1e3, False),
    r"mm|millimet(er|re)s?": (1e6, False),
    r"cm|centimet(er|re)s?": (1e7, False),
    r"m|met(er|re)s?": (1e9, False),
}
_UNSTATED = r"|unknown|unspecified|none|n/a"


def to_nanometres(values: Any, unit: str | None, centres: Any = None) -> NDArray[np.float64] | None:
    """Wavelengths, or the widths that go with `centres`, in nanometres; `None` if `unit` is not one of theirs.

    Without a unit, centres below 100 are micrometres, since no spectrometer of this kind sees 100 nm. But whole
    numbers that start below 100 only number the bands.
    """
    values, name = np.asarray(values, np.float64), _plain(unit)
    middles = values if centres is None else np.asarray(centres, np.float64)
    if re.fullmatch(_UNSTATED, name):
        if not (middles % 1).any() and middles[middles > 0].min(initial=np.inf) < 100:
            return None
        name = "um" if middles.max() < 100 else "nm"
    for spellings, (factor, is_reciprocal) in _UNITS.items():
        if re.fullmatch(spellings, name):
            converted: NDArray[np.float64] = factor * values / (np.square(middles) if is_reciprocal else 1)
            return converted if factor == 1 else converted.round(9)  # 0.0058 µm is 5.8 nm, and not a hair less
    return None


def is_known_unit(unit: str) -> bool:
    return any(re.fullmatch(spellings, _plain(unit)) for spellings in (*_UNITS, _UNSTATED, "index|bands?( numbers?)?"))


def _plain(unit: str | None) -> str:
    """`Nanometers (nm)` and `[nm]` as `nanometers` and `nm`."""
    return re.split(r"[(\[,]", " ".join((unit or "").lower().split()).strip("{}<>()[]. "))[0].strip()
