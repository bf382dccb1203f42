"""A cube with what its file says about it."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hsirestore._core.checks import check_positive, needs_extra
from hsirestore._core.regions import ALL
from hsirestore.cubes import georeferencing
from hsirestore.cubes import tags as tagging
from hsirestore.cubes.lazy import in_memory, is_lazy
from hsirestore.cubes.on_disk import part
from hsirestore.cubes.storing import decode

if TYPE_CHECKING:
    from xarray import DataArray

PER_BAND = {
    "wavelengths": np.float64,
    "fwhm": np.float64,
    "bad_bands": np.bool_,
    "scale_factor": np.float64,
    "offset": np.float64,
    "band_names": np.str_,
}
OF_THE_BANDS = (*PER_BAND, "reflectance_scale")


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """A cube and its metadata. Any field but `data` may be `None`; `dataclasses.replace` makes a changed copy.

    Attributes:
        data: The stored values as a `(bands, H, W)` NumPy array. From `open`, it is read only when sliced.
            A GeoTIFF with a mask band gives a masked array. It may also be a Dask array.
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
        tags: All else that the file says, as text: the time, the sensor, the sun's angles. Work on the scene drops
            those that it makes false, and adds itself to `"hsirestore history"`.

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
    tags: dict[str, str] | None = None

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
        if isinstance(self.nodata, Integral) and int(tidy["nodata"]) != int(self.nodata):
            tidy["nodata"] = int(self.nodata)  # near the ends of 64 bits, a float would be another number
        tidy["tags"] = {str(name): str(text) for name, text in dict(self.tags or {}).items()} or None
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
        """`data[index]` as floats in the stored units, with NaN for no-data."""
        return decode(in_memory(self.data[index]), self.nodata)

    def crop(self, rows: slice, columns: slice) -> "Scene":
        """A rectangle of the scene, in its own place on the map. From an open file, only that is read.

        >>> Scene(np.ones((1, 8, 8)), transform=(30, 0, 600, 0, -30, 900)).crop(slice(2, 6), slice(-4, None)).bounds
        (720.0, 720.0, 840.0, 840.0)
        """
        return replace(self.view(ALL, rows, columns), data=self.data[:, rows, columns])

    def select(self, bands: slice | ArrayLike) -> "Scene":
        """Some of the bands, by indices, a slice or booleans. From an open file, only those are read.

        >>> Scene(np.ones((3, 8, 8)), wavelengths=[450, 550, 650]).select([2, 0]).wavelengths.tolist()
        [650.0, 450.0]
        """
        view, chosen = self.view(bands), self._chosen(bands)
        return replace(view, data=self.data[chosen] if is_lazy(self.data) else view.data[ALL])

    def view(self, bands: slice | ArrayLike = ALL, rows: slice = ALL, columns: slice = ALL) -> "Scene":
        """`select` and `crop`, but nothing is read until the result is sliced. So a part of an open file can stream."""
        (count, height, width), chosen = self.data.shape, self._chosen(bands)
        rows, columns = check_span("rows", rows, height), check_span("columns", columns, width)
        data = part(self.data, chosen, rows, columns)
        tags = self.tags if chosen == list(range(count)) else tagging.on_other_bands(self.tags, count, chosen)
        tags = tags if data.shape[1:] == (height, width) else tagging.on_less_ground(tags)
        changes = {name: x[chosen] for name, x in self.metadata.items() if name in PER_BAND}
        changes |= georeferencing.on_new_grid(self.metadata, corner=(rows.start, columns.start))
        return replace(self, data=data, tags=tags, **changes)

    def with_data(self, data: Any, *, zoom: float | tuple[float, float] | None = None) -> "Scene":
        """The same ground in other data. If that was resampled, the georeferencing follows and the bounds stay.

        `zoom` gives the exact enlargement for a size that was rounded, or one for the height and one for the width.
        For a part of the scene, use `crop`.
        """
        scene = replace(self, data=data)
        (height, width), (tall, wide) = self.data.shape[1:], data.shape[1:]
        change = f"from {height}×{width} to {tall}×{wide} pixels"
        if zoom is None and tall * width != wide * height:
            raise ValueError(
                f"the height and width change by different factors, {change}; "
                "for a part of the scene use scene.crop(rows, columns), and if it was resampled pass zoom"
            )
        zoom = tall / height if zoom is None else zoom
        down, across = (
            check_positive("zoom", factor) for factor in (zoom if isinstance(zoom, tuple | list) else [zoom] * 2)
        )
        if abs(tall - height * down) >= 1 or abs(wide - width * across) >= 1:
            raise ValueError(f"zoom={zoom} does not lead {change}; for a part of the scene use scene.crop")
        kept = tagging.after_work(self.tags if (down, across) == (1, 1) else tagging.on_other_pixels(self.tags))
        return replace(scene, **georeferencing.on_new_grid(self.metadata, zoom=(down, across)), tags=kept)

    def to_xarray(self) -> "DataArray":
        """A `(band, y, x)` array as rioxarray lays one out, with `wavelength`, `fwhm` and `bbl` as coordinates."""
        with needs_extra("xarray"):
            from hsirestore.cubes.xarray_scenes import to_xarray

        return to_xarray(self)

    @staticmethod
    def from_xarray(array: "DataArray", *, band_axis: int | None = None) -> "Scene":
        """The scene in a `DataArray`. `band_axis` is needed only if no dimension is named for the bands."""
        with needs_extra("xarray"):
            from hsirestore.cubes.xarray_scenes import to_scene

        return to_scene(array, band_axis)

    def _chosen(self, bands: slice | ArrayLike) -> list[int]:
        count = self.data.shape[0]
        try:
            found = np.arange(count)[bands if isinstance(bands, slice) else np.atleast_1d(bands)]
        except IndexError as error:
            raise ValueError(f"bands must be indices, a slice or booleans for {count} bands: {error}") from error
        if found.ndim != 1 or not len(found):
            raise ValueError(f"bands must choose at least one of {count} bands, in a flat list; got {bands!r}")
        return list(found.tolist())

    def __repr__(self) -> str:
        return f"Scene({self.data.dtype} {tuple(self.data.shape)}{''.join(f', {name}' for name in self.metadata)})"


def around_result(scene: Scene, data: Any, zoom: tuple[float, float]) -> Scene:
    """`scene.with_data`, but a result with another band count loses what was said of the old bands and units."""
    if data.shape[0] != scene.data.shape[0]:
        cleared: dict[str, Any] = dict.fromkeys(OF_THE_BANDS)
        scene = replace(scene, **cleared, tags=tagging.on_other_bands(scene.tags, scene.data.shape[0]))
    return scene.with_data(data, zoom=zoom)


def blank(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Data that takes no memory, for a scene that only describes."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def check_span(name: str, span: slice, size: int) -> slice:
    if not isinstance(span, slice) or span.step not in (None, 1):
        raise TypeError(f"{name} must be a slice without a step, such as slice(0, 64); got {span!r}")
    start, stop, _ = span.indices(size)
    if start >= stop:
        raise ValueError(f"{name} must take at least one of the scene's {size}, got {span}")
    return slice(start, stop)


def physical_units(scene: Scene) -> NDArray[Any] | None:
    """Each band's gain and offset as a `(2, bands)` array, or `None` if the scene states neither."""
    if not scene.metadata.keys() & {"scale_factor", "offset", "reflectance_scale"}:
        return None
    ones = np.ones(scene.data.shape[0])
    gain = ones / (scene.reflectance_scale or 1) if scene.scale_factor is None else scene.scale_factor
    return np.stack([gain, 0 * ones if scene.offset is None else scene.offset])


def unit_fields(gain: Any, offset: Any) -> dict[str, Any]:
    """The fields of a `Scene`. A gain of 1 or an offset of 0, which GDAL and rioxarray state by default, is none."""
    return {
        "scale_factor": None if gain is None or np.all(np.equal(gain, 1)) else np.squeeze(gain),
        "offset": None if offset is None or not np.any(offset) else np.squeeze(offset),
    }


def completed(scene: Scene, fields: dict[str, Any]) -> Scene:
    """With those of `fields` that it lacks. Its own wavelengths and widths give way if they are these, rounded."""
    own = scene.metadata | {"tags": fields["tags"] | (scene.tags or {})}
    for name in ("wavelengths", "fwhm"):
        is_whole = name in own and not (own[name] % 1).any()
        if is_whole and fields.get(name) is not None and np.allclose(own[name], fields[name], rtol=0, atol=0.501):
            del own[name]
    return Scene(scene.data, **fields | own)
