"""A `Scene` as a source."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from hsirestore._core.layout import Zoom, check_array
from hsirestore.cubes.georeferencing import on_new_grid
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.cubes.scene import OF_THE_BANDS, Scene, around_result
from hsirestore.cubes.source import Source
from hsirestore.cubes.storing import float_dtype, has_mask

_LARGE_FILE = 10 * 2**20  # values


@dataclass(frozen=True)
class SceneSource(Source):
    scene: Scene = field(kw_only=True)

    @staticmethod
    def of(scene: Scene, name: str, band_axis: int | None) -> Source:
        """A scene has its bands first, so `band_axis` is left to serve any bare array in the same call."""
        check_array(name, scene.data)
        # A result has NaN where the mask was, and says so, for other programs to mask it too.
        described = replace(scene, nodata=math.nan) if scene.nodata is None and has_mask(scene.data) else scene
        return SceneSource(scene.data, (0, 1, 2), scene.nodata, scene.bad_bands, scene=described)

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
        return around_result(self.scene, values, zoom)

    def nudged(self, result: Any, pixels: float) -> Any:
        return replace(result, **on_new_grid(result.metadata, corner=(pixels, pixels)))

    def with_bands(self, result: Any, bands: Scene) -> Any:
        return replace(result, **dict.fromkeys(OF_THE_BANDS) | bands.metadata)
