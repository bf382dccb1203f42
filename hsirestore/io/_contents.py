"""Finding a cube among the variables of a NetCDF or HDF5 file."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hsirestore.cubes import cf
from hsirestore.cubes.cf_gaps import UNWRITTEN_FLOAT, Gaps
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.tags import as_text
from hsirestore.cubes.wavelengths import WAVELENGTH_NAMES
from hsirestore.io._blocks import as_cube
from hsirestore.io.stacks import Stack, choose, given_axis, likely_axis


class Contents(NamedTuple):
    variables: Mapping[str, cf.Variable]  # under their paths, without the first slash
    attrs: Mapping[str, Any]
    file_bytes: int
    is_netcdf: bool

    def scene(self, variable: str | None, band_axis: int | None) -> Scene:
        """For a product, which has its own way to state its place."""
        return self.stack(variable, band_axis, on_a_map=False).one()

    def stack(self, variable: str | None, band_axis: int | None, on_a_map: bool = True) -> Stack:
        arrays = {name: each.data for name, each in self.variables.items()}
        name, number = choose(arrays, variable, [name for name, data in arrays.items() if _is_cube(data)])
        data, dims, attrs = self.variables[name]
        if data.dtype.kind not in "fiu" or len(data.shape) not in (2, 3, 4):
            raise ValueError(f"{name} holds {data.dtype} of shape {data.shape}; a cube has 3 axes of real numbers")
        cube, dims = cf.Described(name, self.variables, {**self.attrs, **attrs}), ("band", *dims)[-3:]
        axes = cf.in_order(dims, self._band_axis(cube, dims, band_axis) if len(data.shape) > 2 else 0)
        # No value of our own files is unwritten, and any may equal NetCDF's mark for that.
        is_ours = name == "cube" and as_text(self.attrs.get("Conventions")) == "CF-1.8" and data.unwritten == 0
        gaps = Gaps.of(attrs, data.dtype, self.is_netcdf and not is_ours)

        others = set(gaps.others) - (set() if self.is_netcdf else {UNWRITTEN_FLOAT})
        is_plain = not others and not gaps.has_range and gaps.dtype.kind == data.dtype.kind

        def values(number: int) -> OnDisk:
            stored: OnDisk = as_cube(data, axes, self.file_bytes, number)
            if is_plain:
                return stored
            return OnDisk(stored.shape, gaps.dtype, lambda box: gaps.marked(stored.read(box)), block=stored.block)

        first, (band, *sides) = values(0), (dims[axis] for axis in axes)
        place, problem = cube.place(sides, first.shape[1:]) if on_a_map else ({}, None)
        if problem:
            warnings.warn(f"{name}'s {problem}", stacklevel=1)
        scene = Scene(first, nodata=gaps.nodata, **cube.band_fields(len(first), band), **place)
        return Stack(name, data.shape, lambda number: replace(scene, data=values(number)), number)

    def _band_axis(self, cube: cf.Described, dims: tuple[str, ...], given: int | None) -> int:
        shape = self.variables[cube.name].data.shape
        bands, rows, columns = (
            [n for n in range(3) if dims[n].lower() in names] for names in (cf.BANDS, cf.ROWS, cf.COLUMNS)
        )
        bands = bands or [n for n in range(3) if rows and columns and n not in rows + columns]
        bands = bands or [n for n in range(3) if cube.per_band(WAVELENGTH_NAMES, shape[n - 3], dims[n])]
        if (axis := given_axis(given, shape)) is not None and not (len(bands) == 1 and any(dims)):
            return axis
        shapes = (each.data.shape for each in self.variables.values())
        return bands[0] if len(bands) == 1 else likely_axis(cube.name, shape, shapes)


def _is_cube(data: Any) -> bool:
    """It may have one time before its three axes."""
    return data.dtype.kind in "fiu" and (len(data.shape) == 3 or (len(data.shape) == 4 and data.shape[0] == 1))
