"""The one way in which the library reads a caller's cube, and gives a result back."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.batches import exact_dtype
from hsirestore._core.devices import CPU, moved, usable_device
from hsirestore._core.layout import Array, Shape, Sliceable, Zoom
from hsirestore._core.regions import ALL, Region, few_rows
from hsirestore._core.tracing import is_traced
from hsirestore._core.values import check_scale, white_for
from hsirestore.cubes.georeferencing import on_new_grid
from hsirestore.cubes.lazy import in_memory, is_lazy
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.cubes.scene import OF_THE_BANDS, Scene, around_result, blank
from hsirestore.cubes.storing import can_hold, decode, float_dtype, has_mask, step_aside
from hsirestore.cubes.tags import after_work

WHOLE = Region(ALL, ALL)
_LARGE_FILE = 10 * 2**20  # values
CubeLike: TypeAlias = Tensor | Array | Scene | Sliceable
Cube = TypeVar("Cube", bound=CubeLike)  # a cube that comes back as the same kind
Result = TypeVar("Result")


@dataclass(frozen=True)
class Source:
    """A cube or a batch of cubes, read window by window as `(N, bands, H, W)` floats with NaN for no-data.

    Nothing is copied or converted until it is read, so a file stays on disk. This class serves bare tensors and
    arrays. A kind of cube that carries metadata overrides `describe` and `wrap`.
    """

    data: Any  # the stored values, in the caller's layout
    axes: tuple[int, ...]  # the axes of `data` that hold (N,) bands, H and W
    nodata: float | None = None
    bad_bands: Any = None  # (bands,) booleans
    mask: Tensor | None = None  # (N, bands, H, W), true where valid
    rescale: Array | None = None  # (2, bands): a gain and a shift into other units
    work: str | None = None  # what is being done to it, for the history of the result

    @property
    def batched(self) -> bool:
        return len(self.axes) == 4

    @property
    def shape(self) -> Shape:
        sizes = (self.data.shape[axis] for axis in self.axes)
        *images, bands, height, width = map(int, sizes) if is_traced() else sizes  # a tracer gives them as tensors
        return images[0] if images else 1, bands, height, width

    @property
    def device(self) -> torch.device:
        return self.data.device if isinstance(self.data, Tensor) else CPU

    @property
    def is_float(self) -> bool:
        return self.data.is_floating_point() if isinstance(self.data, Tensor) else bool(self.data.dtype.kind == "f")

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.data)

    @property
    def is_large_file(self) -> bool:
        """Whether it is an open scene that had better not be read whole."""
        return False

    @property
    def has_metadata(self) -> bool:
        return type(self) is not Source

    @property
    def exact_dtype(self) -> torch.dtype:
        """What `read` gives: float32 where that holds every value exactly, and float64 otherwise."""
        return exact_dtype(self.data.dtype.itemsize if self.rescale is None else 8, self.is_float, self.device)

    @property
    def result_dtype(self) -> Any:
        """The caller's own float dtype, and float32 for integers."""
        if isinstance(self.data, Tensor):
            return self.data.dtype if self.is_float else torch.float32
        return self.data.dtype.newbyteorder("=") if self.is_float else np.dtype(np.float32)

    @property
    def kept_nodata(self) -> float | None:
        """The no-data value that goes along with a result."""
        return self.nodata

    def work_device(self, asked: torch.device | str | None) -> torch.device:
        """The one that was `asked` for, or else the cube's. For a lazy cube, it is on Dask's workers."""
        return self.device if asked is None else usable_device(asked, here=not self.is_lazy)

    def in_layout(self, sides: tuple[Any, ...]) -> tuple[Any, ...]:
        """Sizes or slices for `(N, bands, H, W)`, in the order of the caller's axes."""
        own = sides[-len(self.axes) :]
        return tuple(own[self.axes.index(axis)] for axis in range(len(self.axes)))

    def turned_back(self, x: Any) -> Any:
        """An `(N, bands, H, W)` tensor or array, viewed in the caller's layout."""
        x, order = x if self.batched else x[0], self.in_layout(tuple(range(len(self.axes))))
        return x.permute(order) if isinstance(x, Tensor) else x.transpose(order)

    def read(
        self, images: slice | None = None, region: Region | None = None, bands: slice | list[int] | None = None
    ) -> Tensor:
        """A part, or the whole. It may share the caller's memory, so never write to it."""
        # torch 2.6 cannot compile a function that has a slice as a default.
        images, region, bands = images or ALL, region or WHOLE, bands or ALL
        piece = self.data[self.in_layout((images, bands, *region))]
        if isinstance(piece, Tensor):
            x = piece.to(self.exact_dtype).permute(self.axes)
        else:
            piece = in_memory(piece)
            if self.nodata is not None or isinstance(piece, np.ma.MaskedArray):
                piece = decode(piece, self.nodata)
            x = from_numpy(piece.transpose(self.axes), np.float32 if self.exact_dtype == torch.float32 else np.float64)
        x = x if self.batched else x[None]
        if self.rescale is not None:
            gain, shift = torch.from_numpy(self.rescale[:, bands, None, None])
            x = torch.addcmul(shift, x, gain)
        return x if self.mask is None else x.where(region.of(self.mask[images, bands]), torch.nan)

    def white(self, data_range: float | None) -> float:
        return white_for(self.data.dtype, self.is_float, data_range)

    def check_unit_scale(self) -> None:
        """Refuse a cube that, at a glimpse of its good bands, does not run from about 0 to 1."""
        good = ALL if self.bad_bands is None else ~self.bad_bands
        check_scale(torch.from_numpy(self.glimpse()[good]), self.white(None))

    def glimpse(self) -> Array:
        """A few rows of the first image, as `(bands, rows, W)`."""
        return self.read(slice(0, 1), Region(few_rows(self.shape[2]), ALL))[0].numpy(force=True)

    def describe(self) -> Scene:
        """What is known of the bands and the grid of one image, around blank data."""
        return Scene(self.blank_image(), nodata=self.nodata)

    def blank_image(self) -> Array:
        """Data of the stored type, or of floats where a mask leaves gaps that the stored type cannot show."""
        if isinstance(self.data, Tensor):
            return blank(self.shape[1:], np.dtype(np.float64 if self.data.dtype == torch.float64 else np.float32))
        masked = self.mask is not None or has_mask(self.data)
        return blank(self.shape[1:], self.result_dtype if masked else self.data.dtype)

    def align(self, mask: Any) -> Any:
        """The values of a `DataArray` that masks this cube."""
        return mask.data

    def matched_to(self, target: "Source") -> "Source":
        """With its axes read in the order of those of `target`, where their names tell."""
        return self

    def check_coordinates(self, target: "Source") -> None:
        """Refuse a `target` that lies elsewhere by what only this kind of cube knows."""

    def wrap(self, values: Any, zoom: Zoom = (1, 1)) -> Any:
        """A result, already in the caller's layout and dtype, as the caller's kind of cube."""
        return values

    def nudged(self, result: Result, pixels: float) -> Result:
        """What `wrap` gave, with its grid moved down and to the right by so many of its own pixels."""
        return result

    def with_bands(self, result: Result, bands: Scene) -> Result:
        """What `wrap` gave, with what `bands` says of its bands and units, in place of what this cube says."""
        return result

    def give_back(self, result: Tensor, zoom: Zoom = (1, 1)) -> Any:
        """A whole `(N, bands, H, W)` result as the caller's kind of cube."""
        return self.wrap(self.arrange(result), zoom)

    def arrange(self, result: Tensor) -> Any:
        """An `(N, bands, H, W)` result as a tensor or an array, in the caller's layout and float dtype."""
        result = self.turned_back(result)
        if isinstance(self.data, Tensor):
            return moved(result, self.device, self.result_dtype)
        return as_result(result, self.result_dtype, self.kept_nodata)


@dataclass(frozen=True)
class SceneSource(Source):
    scene: Scene = field(kw_only=True)

    @property
    def is_large_file(self) -> bool:
        return isinstance(self.data, OnDisk) and math.prod(self.shape) > _LARGE_FILE

    @property
    def result_dtype(self) -> Any:
        return float_dtype(self.data.dtype)  # that of `Scene.values`

    def describe(self) -> Scene:
        return replace(self.scene, data=self.blank_image())

    def align(self, mask: Any) -> Any:
        from hsirestore.cubes.xarray_source import mask_for_scene

        return mask_for_scene(mask, self.scene)

    def wrap(self, values: Any, zoom: Zoom = (1, 1)) -> Scene:
        return around_result(replace(self.scene, tags=after_work(self.scene.tags, self.work)), values, zoom)

    def nudged(self, result: Any, pixels: float) -> Any:
        return replace(result, **on_new_grid(result.metadata, corner=(pixels, pixels)))

    def with_bands(self, result: Any, bands: Scene) -> Any:
        return replace(result, **dict.fromkeys(OF_THE_BANDS) | bands.metadata)


def as_result(result: Tensor, dtype: np.dtype[Any], nodata: float | None) -> Array:
    """An array in which no valid value equals `nodata`, since that would then pass for no-data."""
    marked = nodata is not None and can_hold(dtype, nodata)
    values = result.numpy(force=True).astype(dtype, copy=marked)
    if nodata is not None and marked:
        step_aside(values, nodata, values)
    return values


def from_numpy(array: Array, dtype: type[np.generic]) -> Tensor:
    """Share the array's memory where torch can, and copy it otherwise."""
    shareable = array.flags.writeable and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return torch.from_numpy(np.asarray(array, dtype) if shareable else np.array(array, dtype))
