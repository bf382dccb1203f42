"""A `DataArray` as a source, and a result as a `DataArray` whose coordinates follow its grid."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from xarray import DataArray, Variable

from hsirestore._core.layout import Array, Zoom
from hsirestore.cubes import cf
from hsirestore.cubes.cf_gaps import MARKS
from hsirestore.cubes.cf_writing import band_coordinates, grid_mapping_attributes, unit_attributes
from hsirestore.cubes.georeferencing import SAME_PLACE, check_same_grid, on_new_grid
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.source import Source
from hsirestore.cubes.tags import after_work, canonical, on_other_pixels
from hsirestore.cubes.xarray_scenes import LISTS, described, find_dims, kept_nodata, marked

# Attributes that a new grid, or a new set of bands, would make false.
_OF_THE_GRID = {"transform", "res", "map_info", "lines", "samples"}
_OF_THE_BANDS = {*LISTS, "bands", "reflectance_scale_factor", "scale_factor", "add_offset"}
_OF_THE_BANDS |= {"data_gain_values", "data_offset_values"}


@dataclass(frozen=True)
class DataArraySource(Source):
    array: DataArray = field(kw_only=True)

    @staticmethod
    def of(array: DataArray, name: str, band_axis: int | None) -> Source:
        dims, (data, nodata) = find_dims(array, name, band_axis), marked(array)
        bad_bands = described(array, dims[-3]).bad_bands(array.sizes[dims[-3]], dims[-3])
        return DataArraySource(data, array.get_axis_num(dims), nodata, bad_bands, array=array)

    @property
    def dims(self) -> list[Any]:
        """Those of (N,) bands, H and W."""
        return [self.array.dims[axis] for axis in self.axes]

    @cached_property
    def cube(self) -> cf.Described:
        return described(self.array, self.dims[-3])

    @property
    def kept_nodata(self) -> float | None:
        return kept_nodata(self.array, self.nodata)

    def describe(self) -> Scene:
        place, _ = self.cube.place(self.dims[-2:], self.shape[2:])
        fields = self.cube.band_fields(self.shape[1], self.dims[-3])
        return Scene(self.blank_image(), nodata=self.kept_nodata, **fields, **place)

    def align(self, mask: DataArray) -> Any:
        if not set(self.dims[-2:]) <= set(mask.dims) <= set(self.dims):
            raise ValueError(f"mask must have the dimensions {self.dims[-2:]} or {self.dims}, got {list(mask.dims)}")
        if mask.sizes.items() <= self.array.sizes.items():
            _check_coordinates(mask, self.array, self.dims[-2:], "mask and cube")
        return mask.variable.set_dims(self.array.dims).data

    def matched_to(self, target: Source) -> Source:
        """Two arrays with the same dimensions are compared by name."""
        if isinstance(target, DataArraySource) and self.array.sizes == target.array.sizes:
            return replace(self, axes=self.array.get_axis_num(target.dims))
        return self

    def check_coordinates(self, target: Source) -> None:
        if not isinstance(target, DataArraySource):
            return
        if self.dims[-2:] == target.dims[-2:]:
            _check_coordinates(self.array, target.array, self.dims[-2:], "pred and target")
        for dim in self.array.indexes.keys() & target.array.indexes.keys() & set(self.dims[:-2]):
            ours, theirs = self.array.indexes[dim], target.array.indexes[dim]
            if not ours.equals(theirs) and set(ours) == set(theirs):
                raise ValueError(f"pred and target have their {dim} in different orders; use pred.reindex_like(target)")

    def wrap(self, values: Any, zoom: Zoom = (1, 1)) -> DataArray:
        old, band = self.array, self.dims[-3]
        sizes = dict(zip(old.dims, values.shape, strict=True))
        coords = {name: coordinate.variable for name, coordinate in old.coords.items()}
        stale = {name for name in old.attrs if canonical(str(name)) in (*MARKS, "unsigned")}
        stale |= {name for name, value in self.cube.attrs.items() if value is None}  # lists of other bands
        if sizes[band] != old.sizes[band]:
            coords = {name: variable for name, variable in coords.items() if band not in variable.dims}
            stale |= _OF_THE_BANDS
        if zoom != (1, 1):
            coords = self._on_new_grid(coords, sizes, zoom, 0)
            stale |= _OF_THE_GRID

        true = after_work(old.attrs if zoom == (1, 1) else on_other_pixels(old.attrs), self.work)
        attrs = {name: value for name, value in true.items() if name not in stale}
        result = DataArray(values, coords, old.dims, old.name, attrs)
        result.name = old.name  # or it takes a Dask array's own
        # The old encoding would round the result into the input's integers. No-data is NaN now, and gets its value
        # back when the result is written.
        kept = {"_FillValue": self.kept_nodata, "grid_mapping": old.encoding.get("grid_mapping")}
        result.encoding = {name: value for name, value in kept.items() if value is not None}
        return result

    def nudged(self, result: Any, pixels: float) -> Any:
        coords = {name: coordinate.variable for name, coordinate in result.coords.items()}
        return result.assign_coords(replace(self, array=result)._on_new_grid(coords, result.sizes, (1, 1), pixels))

    def with_bands(self, result: Any, bands: Scene) -> Any:
        dim = self.dims[-3]
        result = result.drop_vars([name for name, coordinate in result.coords.items() if dim in coordinate.dims])
        kept = {name: value for name, value in result.attrs.items() if name not in _OF_THE_BANDS}
        result.attrs = kept | unit_attributes(bands)
        return result.assign_coords(band_coordinates(bands, dim))

    def _on_new_grid(
        self, coords: dict[Hashable, Variable], sizes: Mapping[Hashable, int], zoom: Zoom, corner: float
    ) -> dict[Hashable, Variable]:
        """For a grid that starts `corner` pixels down and to the right, and is `zoom` times as fine."""
        for dim, factor in zip(self.dims[-2:], zoom, strict=True):
            place = (np.arange(sizes[dim]) + 0.5) / factor - 0.5 + corner
            coords = {name: self._resampled(name, variable, dim, place) for name, variable in coords.items()}
        if (mapping := self.cube.mapping) is not None:
            coords[mapping] = self._new_mapping(coords[mapping], zoom, corner)
        return coords

    def _resampled(self, name: Hashable, coordinate: Variable, dim: Hashable, place: Array) -> Variable:
        """A coordinate at each `place` among the old pixels: on the line through its two nearest, or a label."""
        if dim not in coordinate.dims:
            return coordinate
        old, coordinate = self.array.sizes[dim], coordinate.to_base_variable()
        if coordinate.dtype.kind not in ("fiumM" if name == dim else "fmM"):
            return coordinate.isel({dim: place.round().astype(int).clip(0, old - 1)})
        before = np.floor(place).astype(int).clip(0, max(old - 2, 0))
        exact = coordinate.astype(float) if coordinate.dtype.kind in "fiu" else coordinate
        start = exact.isel({dim: before})
        step = exact.isel({dim: (before + 1).clip(max=old - 1)}) - start
        if str(name).lower() in ("lon", "longitude"):
            step = step - 360 * (step / 360).round()  # the short way round
        if old == 1 and name == dim and coordinate.dtype.kind in "fiu":
            transform = self._transform() or cf.NOWHERE
            step = step + transform[0 if dim == self.dims[-1] else 4]
        centres = (start + step * Variable([dim], place - before)).transpose(*coordinate.dims)
        return Variable(coordinate.dims, centres.data, coordinate.attrs)

    def _new_mapping(self, mapping: Variable, zoom: Zoom, corner: float) -> Variable:
        fields, attrs = self.cube.control, {key: x for key, x in mapping.attrs.items() if key != "GeoTransform"}
        if (stated := self.cube.stated_transform) not in (None, cf.NOWHERE):
            fields["transform"] = self._transform() or stated
        attrs |= grid_mapping_attributes(on_new_grid(fields, (corner, corner), zoom))
        return Variable(mapping.dims, mapping.data, attrs)

    def _transform(self) -> tuple[float, ...] | None:
        return self.cube.transform(self.dims[-2:], [self.array.sizes[dim] for dim in self.dims[-2:]])


def mask_for_scene(mask: DataArray, scene: Scene) -> Any:
    """The mask's values as `(bands or 1, H, W)`, once it is seen to lie on the scene's grid."""
    mask = mask.expand_dims("band") if mask.ndim == 2 else mask
    dims = find_dims(mask.astype("u1"), "mask", 0)
    place, _ = described(mask, dims[0]).place(dims[1:], [mask.sizes[dim] for dim in dims[1:]])
    stated = {name: value for name, value in place.items() if value is not None}
    check_same_grid(stated, scene.metadata, scene.data.shape[1], scene.data.shape[2], names=("mask", "cube"))
    return mask.transpose(*dims).data


def _check_coordinates(first: DataArray, second: DataArray, dims: list[Hashable], names: str) -> None:
    """Refuse axes that differ. This also covers uneven ones, which no transform describes."""
    for dim in dims:
        if all(dim in array.coords and array.coords[dim].dtype.kind in "fiu" for array in (first, second)):
            ours, theirs = (array.coords[dim].values.astype(float) for array in (first, second))
            step = np.abs(np.diff(theirs)).mean() if len(theirs) > 1 else np.inf
            if (offset := np.abs(ours - theirs).max() / step) > SAME_PLACE:
                raise ValueError(f"{names} lie on different grids: their {dim} differs by up to {offset:.3g} pixels")
