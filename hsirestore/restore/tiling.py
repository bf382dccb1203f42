"""Running any module on a large cube, tile by tile."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, Literal

import torch
from numpy.typing import DTypeLike
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.checks import check_choice, check_integer, check_positive
from hsirestore._core.devices import moved
from hsirestore._core.gaps import fill_every_gap
from hsirestore._core.layout import Shape
from hsirestore._core.method import Method, Pass, Window
from hsirestore._core.networks import as_input_of, evaluating
from hsirestore._core.regions import ALL, Region
from hsirestore.cubes.history import recorded
from hsirestore.cubes.kinds import as_source
from hsirestore.cubes.source import Cube, Source
from hsirestore.runner import Output, run
from hsirestore.runner.steps import without_bad_bands


@recorded
def tiled(
    model: Callable[[Tensor], Tensor],
    cube: Cube,
    *,
    tile: int,
    overlap: int,
    data_range: float | Literal["band_max"] | None = None,
    mask: Mask = None,
    band_axis: int | None = None,
    progress: bool = True,
    out: Any = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Cube:
    """Run `model` on `tile` × `tile` squares that share `overlap` pixels, and blend the results.

    The no-data of a `Scene`, of a `DataArray`, or of any cube with a `mask` does not spread: the model sees it filled
    in from nearby values, and it comes back as NaN. So do bad bands, which come back as they were. NaN in a bare
    tensor or array goes to the model as it is.

    Args:
        model: Maps `(N, bands, h, w)` to any band count, enlarged by any whole factor. It runs in evaluation mode and
            without gradients. Each tile goes to its device and dtype, and the result is on the cube's device.
        cube: Any kind of cube, which comes back as the same kind. For a lazy one, the model runs once at the call,
            on zeros, to show the result's shape.
        tile: The side of a tile. Those at the far edges may be smaller, but are always wider than `overlap`.
        overlap: For a network with windows or strides, make `tile − overlap` a multiple of them.
        data_range: The value that the model knows as 1. The cube is divided by it, and the result multiplied.
            `"band_max"` takes each band's largest size.
        mask: True where valid, per pixel or per value.
        band_axis: Where an array has its bands.
        progress: Show a bar if the work takes long.
        out: What to fill tile by tile and return: a float array such as a memory map, a scene from `io.create`, or
            the path of a file.
        dtype: The type of that file, if not floats.
        overwrite: Replace that file if it is there.

    Examples:
        >>> cube = torch.rand(3, 37, 53)
        >>> torch.allclose(tiled(torch.nn.Identity(), cube, tile=16, overlap=4), cube)
        True
    """
    source, output = as_source(cube, band_axis=band_axis, mask=mask), Output(out, dtype, overwrite)
    tile = check_integer("tile", tile)
    overlap = check_integer("overlap", overlap, 0, tile - 1)
    if not callable(model):
        raise TypeError(f"model must be a module or a function, got {type(model).__name__}")
    if isinstance(data_range, str):
        check_choice("data_range", data_range, ["band_max"])
    elif data_range is not None:
        data_range = check_positive("data_range", data_range)
    knows_nodata = source.has_metadata or source.nodata is not None or mask is not None
    method = _Tiling(model, tile, overlap, data_range, knows_nodata, source)
    result: Cube = run(method, source, output, progress)
    return result


class _Tiling(Method):
    takes_batches = True

    def __init__(
        self,
        model: Callable[[Tensor], Tensor],
        tile: int,
        overlap: int,
        data_range: float | str | None,
        fills_gaps: bool,
        source: Source,
    ) -> None:
        self.model, self.overlap, self.data_range, self.fills_gaps = model, overlap, data_range, fills_gaps
        self.rows, self.columns = (
            [slice(start, min(start + tile, size)) for start in range(0, max(size - overlap, 1), tile - overlap)]
            for size in source.shape[2:]
        )
        self.rehearsed = self._rehearse(source)
        self.row_weights, self.column_weights = (
            _blend(tiles, overlap, self.scale) for tiles in (self.rows, self.columns)
        )

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [_BandMaxima()] if self.data_range == "band_max" else []

    def windows(self, shape: Shape) -> Sequence[Window]:
        """Each tile owns the pixels up to where the next one starts."""
        owned = (
            [
                slice(tile.start, stop)
                for tile, stop in zip(tiles, [*(t.start for t in tiles[1:]), tiles[-1].stop], strict=True)
            ]
            for tiles in (self.rows, self.columns)
        )
        return [
            Window(Region(*tile), Region(*own).scaled(self.scale), Region(*tile).scaled(self.scale))
            for tile, own in zip(product(self.rows, self.columns), product(*owned), strict=True)
        ]

    def result_shape(self, shape: Shape) -> Shape:
        return shape[0], self.bands, shape[2] * self.scale, shape[3] * self.scale

    def apply(self, band_maxima: Tensor | None, window: Window, x: Tensor) -> Tensor:
        result = self.rehearsed.pop(window.reads.corner, None)
        if result is None:
            result = self._run_model(x, self.data_range if band_maxima is None else band_maxima)
        expected = (len(x), self.bands, *window.covers.size)
        if result.shape != expected:
            raise ValueError(
                f"model must enlarge by one whole factor: for {tuple(x.shape)}, "
                f"expected {expected} and got {tuple(result.shape)}"
            )
        top, left = window.reads.corner
        result = result * moved(self.row_weights[top][:, None] * self.column_weights[left], x.device, x.dtype)
        if self.fills_gaps:
            gap = x.isnan() if self.bands == x.shape[1] else x.isnan().all(1, keepdim=True)
            result.masked_fill_(gap.repeat_interleave(self.scale, 2).repeat_interleave(self.scale, 3), torch.nan)
        return result

    @contextmanager
    def settings(self) -> Iterator[None]:
        with torch.no_grad(), evaluating(self.model):
            yield

    def _rehearse(self, source: Source) -> dict[tuple[int, int], Tensor]:
        """Learn the result's bands and scale from the first tile. If its result is real, keep it for `apply`."""
        first, is_real = Region(self.rows[0], self.columns[0]), not source.is_lazy and self.data_range != "band_max"
        if is_real:
            x = without_bad_bands(source.read(ALL, first), source.bad_bands)
        else:
            x = torch.zeros(*source.shape[:2], *first.size, dtype=source.exact_dtype, device=source.device)
        with self.settings():
            result = self._run_model(x, self.data_range if is_real else None)
        self.bands, self.scale = result.shape[1], max(1, result.shape[-1] // x.shape[-1])
        if self.data_range == "band_max" and self.bands != source.shape[1]:
            raise ValueError(
                f'"band_max" needs a model that keeps the {source.shape[1]} bands, but it gives {self.bands}'
            )
        return {first.corner: result} if is_real else {}

    def _run_model(self, x: Tensor, white: Any) -> Tensor:
        seen = x.clone() if white is None else x / white  # a copy, since the model may work in place
        seen = fill_every_gap(seen) if self.fills_gaps else seen
        result = self.model(as_input_of(self.model, seen))
        if not isinstance(result, Tensor) or result.ndim != 4:
            raise TypeError(f"model must give an (N, bands, h, w) tensor, got {getattr(result, 'shape', type(result))}")
        result = moved(result, x.device, x.dtype)
        return result if white is None else result * white


class _BandMaxima(Pass):
    """Each band's largest size, as `(N, bands, 1, 1)`; 1 for a band that has none."""

    def measure(self, known: None, window: Window, *values: Tensor) -> Tensor:
        return values[0].abs().nan_to_num(0, 0).amax((2, 3), keepdim=True)

    def merge(self, earlier: Tensor, later: Tensor) -> Tensor:
        return earlier.maximum(later)

    def conclude(self, known: None, total: Tensor) -> Tensor:
        return total.where(total > 0, 1)


def _blend(tiles: list[slice], overlap: int, scale: int) -> dict[int, Tensor]:
    """Along one axis, each tile's weights under its start. They sum to 1 at every pixel of the result.

    They fall off towards a tile's edges, where a network has seen the least context.
    """
    total, ramps = torch.zeros(tiles[-1].stop * scale, dtype=torch.float64, device="cpu"), {}
    for tile in tiles:
        inward = torch.arange((tile.stop - tile.start) * scale, dtype=torch.float64, device="cpu") + 0.5
        ramps[tile.start] = (inward.minimum(inward.flip(0)) / max(overlap * scale, 0.5)).clamp(max=1).square()
        total[tile.start * scale : tile.stop * scale] += ramps[tile.start]
    return {start: ramp / total[start * scale :][: len(ramp)] for start, ramp in ramps.items()}
