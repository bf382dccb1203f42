"""A cube with what its file says about it."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

PER_BAND = {
    "wavelengths": np.float64,
    "fwhm": np.float64,
    "bad_bands": np.bool_,
    "scale_factor": np.float64,
    "offset": np.float64,
    "band_names": np.str_,
}


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A cube and its metadata. Any field but `data` may be `None`; `dataclasses.replace` makes a changed copy.

    Attributes:
        data: The stored values as a `(bands, H, W)` NumPy array. From `open`, it is read only when sliced.
            A GeoTIFF with a mask band gives a masked array.
        wavelengths: Each band's centre, in nanometres.
        fwhm: Each band's full width at half maximum, in nanometres.
        nodata: The stored value that marks no-data. NaN always does.
        bad_bands: True for each band that the file marks as bad.
        scale_factor: For each band, `physical = stored · scale_factor + offset`. One number serves for all.
        offset: See `scale_factor`.
        reflectance_scale: ENVI's `reflectance scale factor`, which a reflectance of 1 is stored as.
        band_names: Each band's name.
        crs: The coordinate system, as WKT or a code such as `"EPSG:32633"`.
        transform: `(a, b, c, d, e, f)` in rasterio's order: a pixel's corner lies at `x = a · column + b · row + c`
            and `y = d · column + e · row + f`.
        gcps: Ground control points in `crs`, each `(row, column, x, y, z)`.
        rpcs: Rational polynomial coefficients, under GDAL's names.

    Examples:
        >>> scene = Scene(np.array([[[7, -99]]], np.int16), nodata=-99, wavelengths=[550])
        >>> scene.values().tolist()
        [[[7.0, nan]]]
    """

    data: Any
    _: KW_ONLY
    wavelengths: NDArray[np.float64] | None = None
    fwhm: NDArray[np.float64] | None = None
    nodata: float | None = None
    bad_bands: NDArray[np.bool_] | None = None
    scale_factor: NDArray[np.float64] | None = None
    offset: NDArray[np.float64] | None = None
    reflectance_scale: float | None = None
    band_names: NDArray[np.str_] | None = None
    crs: str | None = None
    transform: tuple[float, ...] | None = None
    gcps: tuple[tuple[float, ...], ...] | None = None
    rpcs: dict[str, str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(getattr(self.data, "dtype", None), np.dtype):
            raise TypeError(f"data must be a NumPy array, got {type(self.data).__name__}")
        if self.data.dtype.kind not in "fiu":
            kind = "complex values" if self.data.dtype.kind == "c" else self.data.dtype
            raise ValueError(f"data must hold real numbers, got {kind}")
        if len(self.data.shape) != 3 or 0 in self.data.shape:
            raise ValueError(f"data must be a non-empty (bands, H, W) array, got shape {self.data.shape}")

        bands, tidy = self.data.shape[0], dict[str, Any]()
        for name, dtype in PER_BAND.items():
            if (given := getattr(self, name)) is None:
                continue
            if name == "bad_bands" and np.asarray(given).dtype != np.bool_:
                raise TypeError(f"bad_bands must be booleans, one a band, got {np.asarray(given).dtype}")
            tidy[name] = np.full(bands, given, dtype) if np.ndim(given) == 0 else np.asarray(given, dtype)
            if tidy[name].shape != (bands,):
                raise ValueError(f"{name} must have one value for each of {bands} bands, got shape {np.shape(given)}")
        if self.transform is not None:
            if len(self.transform) not in (6, 9):  # an Affine has a third, constant row
                raise ValueError(f"transform must be (a, b, c, d, e, f), got {self.transform}")
            tidy["transform"] = tuple(map(float, self.transform))[:6]
        if self.gcps is not None:
            tidy["gcps"] = tuple(tuple(map(float, point)) for point in self.gcps)
        for name, kind in (("nodata", float), ("reflectance_scale", float), ("crs", str)):
            if getattr(self, name) is not None:
                tidy[name] = kind(getattr(self, name))
        vars(self).update(tidy)

    @property
    def metadata(self) -> dict[str, Any]:
        """Every field but `data` that is set."""
        named = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "data"}
        return {name: value for name, value in named.items() if value is not None}

    @property
    def bounds(self) -> tuple[float, float, float, float] | None:
        """`(left, bottom, right, top)` on the map."""
        if self.transform is None:
            return None
        _, height, width = self.data.shape
        x, y = np.reshape(self.transform, (2, 3)) @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        return float(x.min()), float(y.min()), float(x.max()), float(y.max())

    def values(self, index: Any = np.s_[:, :, :]) -> NDArray[np.floating[Any]]:
        """`data[index]` as floats in the stored units, with NaN for no-data: what the rest of the library takes."""
        stored = self.data[index]
        values: NDArray[np.floating[Any]] = np.ma.filled(stored.astype(float_dtype(stored.dtype)), np.nan)
        if self.nodata is not None and can_hold(stored.dtype, self.nodata):
            values[np.asarray(stored) == stored.dtype.type(self.nodata)] = np.nan
        return values

    def with_data(self, data: Any, *, zoom: float | None = None) -> "Scene":
        """The same scene around other data. If its size differs, the georeferencing follows and the bounds stay.

        `zoom` gives the exact enlargement, for a size that was rounded.
        """
        scene = replace(self, data=data)
        down, across = (zoom or new / old for new, old in zip(data.shape[1:], self.data.shape[1:], strict=True))
        changes = dict[str, Any]()
        if self.transform is not None:
            changes["transform"] = np.divide(self.transform, [across, down, 1] * 2)
        if self.gcps is not None:
            changes["gcps"] = np.multiply(self.gcps, [down, across, 1, 1, 1])
        if self.rpcs is not None:
            changes["rpcs"] = rpcs = dict(self.rpcs)
            for axis, factor in (("LINE", down), ("SAMP", across)):  # these count from the first pixel's centre
                rpcs[f"{axis}_OFF"] = str((float(rpcs[f"{axis}_OFF"]) + 0.5) * factor - 0.5)
                rpcs[f"{axis}_SCALE"] = str(float(rpcs[f"{axis}_SCALE"]) * factor)
        return replace(scene, **changes)

    def __repr__(self) -> str:
        return f"Scene({self.data.dtype} {tuple(self.data.shape)}{''.join(f', {name}' for name in self.metadata)})"


def float_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds the stored values."""
    return np.promote_types(stored, np.float32)


def can_hold(dtype: np.dtype[Any], value: float) -> bool:
    """Whether `value` can be stored in `dtype`: exactly in an integer type, and without overflow in a float type."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return bool(np.isfinite(dtype.type(value)) or not np.isfinite(value))
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def to_nanometres(values: Any, unit: str | None, centres: Any = None) -> NDArray[np.float64] | None:
    """Wavelengths, or the widths that go with `centres`, in nanometres; `None` if `unit` has no length.

    Without a unit, centres below 100 are micrometres: no spectrometer of this kind sees 100 nm.
    """
    name = (unit or "").strip(" {}").lower().replace("metre", "meter").removesuffix("s")
    if name in ("", "unknown", "<unspecified>"):
        name = "um" if np.max(values if centres is None else centres) < 100 else "nm"
    if name == "wavenumber" and centres is not None:  # per centimetre
        in_proportion: NDArray[np.float64] = 1e7 * np.asarray(values, np.float64) / np.square(centres)
        return in_proportion
    for factor, names in _LENGTHS.items():
        if name in names:
            converted = np.asarray(values, np.float64) * factor
            return converted if factor == 1 else converted.round(9)  # 0.0058 µm is 5.8 nm, and not a hair less
    return None


_LENGTHS = {
    0.1: ("angstrom",),
    1.0: ("nm", "nanometer"),
    1e3: ("um", "µm", "μm", "\ufffdm", "micron", "micrometer"),
    1e6: ("mm", "millimeter"),
    1e7: ("cm", "centimeter"),
    1e9: ("m", "meter"),
}
