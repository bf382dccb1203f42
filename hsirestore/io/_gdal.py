"""Images through rasterio. Only the driver that a file's name calls for ever sees it, so it cannot point elsewhere."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.checks import needs_extra
from hsirestore._core.regions import regions
from hsirestore.cubes.on_disk import Box, OnDisk, size_of
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.storing import parsed_nodata
from hsirestore.io._band_tags import band_fields
from hsirestore.io._blocks import Unpacking, check_plausible
from hsirestore.io.siblings import named

with needs_extra("io"):
    import rasterio
    from rasterio.enums import ColorInterp, Interleaving, MaskFlags
    from rasterio.errors import NotGeoreferencedWarning, RasterioError
    from rasterio.windows import Window

__all__ = ["CACHE_BYTES", "Bands", "opened", "quietly", "rasterio", "read_place", "scene_of"]

CACHE_BYTES = 2**26  # GDAL's default is a twentieth of the machine's memory
_ALPHA_SIDE = 2048  # of the squares in which an alpha band is looked through


class Bands(OnDisk):
    """Some of a dataset's bands, by GDAL's numbers."""

    def __init__(self, dataset: Any, numbers: list[int]) -> None:
        dtype = "complex64" if "complex" in dataset.dtypes[0] else dataset.dtypes[0]
        super().__init__((len(numbers), dataset.height, dataset.width), dtype)
        self.dataset, self.numbers = dataset, numbers

    def read(self, box: Box) -> NDArray[Any]:
        try:
            values: NDArray[Any] = self.dataset.read(self.numbers[box[0]], window=Window.from_slices(*box[1:]))
        except RasterioError as error:
            raise ValueError(f"the data in {self.dataset.name} is damaged: {error.__cause__ or error}") from error
        return values


def _masked(data: OnDisk, dataset: Any, has_alpha: bool) -> OnDisk:
    """No-data where the last band, the alpha, is 0; or without one, where GDAL's masks are."""
    count, is_shared = len(data) - has_alpha, has_alpha or MaskFlags.per_dataset in dataset.mask_flag_enums[0]

    def read(box: Box) -> Any:
        if has_alpha:
            valid = data.read((slice(count, count + 1), *box[1:]))
        else:
            valid = dataset.read_masks(1 if is_shared else dataset.indexes[box[0]], window=Window.from_slices(*box[1:]))
        return np.ma.masked_array(data.read(box), np.broadcast_to(valid == 0, size_of(box)).copy())

    return OnDisk((count, *data.shape[1:]), data.dtype, read, masked=True, block=data.block)


@contextmanager
def quietly(**settings: Any) -> Iterator[None]:
    with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, **settings), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@contextmanager
def opened(path: Path, driver: str, page: int | None = None) -> Iterator[Any]:
    place = path.parent.resolve() / path.name
    with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES):
        try:
            with quietly():
                dataset = rasterio.open(place if page is None else f"GTIFF_DIR:{page}:{place}", driver=driver)
        except RasterioError as error:
            raise ValueError(f"GDAL does not accept it as {driver} ({error})") from error
        with dataset:
            yield dataset


def scene_of(dataset: Any, path: Path) -> Scene:
    whole = Bands(dataset, list(dataset.indexes))
    check_plausible(whole.shape, whole.dtype.itemsize, path.stat().st_size)
    alpha, hides_any = _alpha(dataset, path)
    numbers = [number for number in dataset.indexes if number != alpha]
    together = dataset.count if dataset.interleaving is Interleaving.pixel else 1
    block = (together, *(dataset.shape if dataset.driver == "PNG" else dataset.block_shapes[0]))
    stored = Bands(dataset, [*numbers, alpha] if alpha and hides_any else numbers)
    data: OnDisk = Unpacking(stored, block, dataset.driver == "PNG" or dataset.compression is not None)
    # GDAL would open a .msk sidecar with any driver, so the question is asked only where there is none.
    flags = [] if named(Path(f"{path}.msk")) else dataset.mask_flag_enums[0]
    nodata = None if dataset.nodata is None else parsed_nodata(repr(dataset.nodata), data.dtype)
    # rasterio gives a no-data value only as a float, which rounds such an integer. GDAL's mask is exact.
    is_long = data.dtype.name.endswith("int64")
    is_inexact = is_long and MaskFlags.nodata in flags and (nodata is None or abs(nodata) >= 2**53)
    if hides_any or is_inexact or flags == [MaskFlags.per_dataset]:
        data, nodata = _masked(data, dataset, hides_any), None if is_inexact else nodata
    return Scene(data, nodata=nodata, **band_fields(dataset, numbers, path), **read_place(dataset))


def read_place(dataset: Any) -> dict[str, Any]:
    points, points_crs = dataset.gcps
    crs, spare = dataset.crs or points_crs, dataset.tags().get("geo_points", "")
    gcps = [(point.row, point.col, point.x, point.y, point.z or 0) for point in points]
    return {
        "crs": crs.to_wkt() if crs else None,
        "transform": None if dataset.transform.is_identity else tuple(dataset.transform)[:6],
        "gcps": gcps or np.array(spare.split(), float).reshape(-1, 5).tolist() or None,
        "rpcs": dataset.tags(ns="RPC") or None,
    }


def _alpha(dataset: Any, path: Path) -> tuple[int | None, bool]:
    """The number of the band that is a mask, if there is one, and whether it hides any pixel."""
    if ColorInterp.alpha not in dataset.colorinterp[1:]:
        return None, False
    number, status = dataset.colorinterp.index(ColorInterp.alpha, 1) + 1, path.stat()
    levels = _levels(dataset.name, dataset.driver, number, status.st_size, status.st_mtime_ns)
    return (number, 0 in levels) if len(levels - {0}) <= 1 else (None, False)


@lru_cache(maxsize=1024)
def _levels(name: str, driver: str, number: int, *_: int) -> set[float]:
    """A band's values, until it is seen to have three. A band of data that is tagged as alpha soon shows those."""
    levels = set[float]()
    with quietly(), rasterio.open(name, driver=driver) as dataset:
        band, (tall, wide) = Bands(dataset, [number]), dataset.block_shapes[0]
        wide = max(wide, _ALPHA_SIDE // wide * wide)
        for region in regions(dataset.height, dataset.width, max(1, _ALPHA_SIDE**2 // wide // tall) * tall, wide):
            levels.update(np.unique(band.read((slice(0, 1), *region)))[:3].tolist())
            if len(levels) > 2:
                break
    return levels
