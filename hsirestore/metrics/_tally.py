"""The pass over two cubes that gathers what the scores are made from."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.checks import ArgumentError
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore._core.regions import Region
from hsirestore._core.resample import mirrored
from hsirestore.cubes.pairs import Pair
from hsirestore.metrics import _structure
from hsirestore.metrics._angles import angles
from hsirestore.metrics._bands import Need, Sums, band_sums, merged, relative_errors
from hsirestore.metrics._blocks import Block, block_plan, widen
from hsirestore.metrics._protocols import OURS, Protocol
from hsirestore.metrics._quality import band_quality, spectral_quality

_NEEDS: dict[str, set[Need]] = {
    "psnr": {"error", "extremes"},
    "ssim": {"extremes"},
    "sam": set(),
    "ergas": {"error", "mean"},
    "cc": {"moments"},
    "rmse": {"error"},
    "mrae": {"extremes"},
    "uiqi": {"extremes"},
    "q2n": set(),
    "band_max": {"extremes"},
}


class Tally(NamedTuple):
    """For n images. All is in float64."""

    bands: Sums  # each (n, bands); for SSIM, UIQI and MRAE, also a sum under that name, and the count of its "terms"
    images: Sums  # each (n,): the sum of "sam" or "q2n", and the count of its "pixels"
    maps: list[tuple[Region, Tensor]]  # each (n, h, w): the angle, or else the RMSE


class Tallying(Pass):
    """Gathers what the scores in `names` need. What is known beforehand is each band's range, as `(n, bands)`."""

    label = "scoring"

    def __init__(
        self,
        pair: Pair,
        names: Collection[str],
        protocol: Protocol = OURS,
        side: int = 1,
        keep_maps: bool = False,
        check_range: bool = False,
    ) -> None:
        """`side` is that of UIQI's window, or of Q2n's squares."""
        self.names, self.protocol, self.keep_maps, self.check_range = names, protocol, keep_maps, check_range
        self.needs = set[Need]().union(*(_NEEDS[name] for name in names))
        self.window = _structure.WINDOWS[protocol.window]
        self.side = len(self.window.taps) if "ssim" in names else side
        self.good, self.units, self.bands = pair.good_bands, pair.units, pair.target.shape[1]
        self.expects_gaps = pair.target.mask is not None or pair.target.nodata is not None
        self.groups, self.regions = block_plan(pair.target.shape, pair.target.device, side if "q2n" in names else 1)

    def windows(self, shape: Shape) -> Sequence[Window]:
        """Each also reads what its last sliding window needs, or what its last square mirrors."""
        widened = Region.grown if "q2n" in self.names else Region.extended
        return [Window(widened(region, self.side - 1, *shape[2:]), region, region) for region in self.regions]

    def measure(self, data_range: Tensor, window: Window, *values: Tensor) -> Tally:
        dtype = torch.promote_types(values[0].dtype, values[-1].dtype)
        pred, target = (self._good(x.detach()).to(dtype) for x in (values[0], values[-1]))
        block = Block(pred, target, ~target.isnan() if self.expects_gaps else None)
        rows, columns = window.owns.within(window.reads)
        with torch.autocast(target.device.type, enabled=False):
            if "q2n" in self.names:
                total, pixels = spectral_quality(_whole_squares(block, rows, columns, self.side), self.side)
                return Tally({}, {"q2n": total, "pixels": pixels}, [])
            return self._tally(block, block.part(rows=rows, columns=columns), window.owns, self._good(data_range))

    def merge(self, earlier: Tally, later: Tally) -> Tally:
        images = {name: sums + later.images[name] for name, sums in earlier.images.items()}
        return Tally(merged(earlier.bands, later.bands), images, earlier.maps + later.maps)

    def conclude(self, known: Tensor, total: Tally) -> Tally:
        """Bad bands get their places back, with a count of 0."""
        if self.good is None:
            return total
        bands = {name: sums.new_zeros(len(sums), self.bands) for name, sums in total.bands.items()}
        for name, sums in total.bands.items():
            bands[name][:, self.good] = sums
        return total._replace(bands=bands)

    def _tally(self, block: Block, core: Block, region: Region, data_range: Tensor) -> Tally:
        bands, images, maps = band_sums(self.needs, core) if self.needs else {}, {}, []
        if self.check_range and (largest := bands["high"].maximum(-bands["low"]).max()) > 2:
            raise range_needed(f"target reaches {largest:g}, so it is not on a scale of 0 to 1")
        for name in {"ssim", "uiqi", "mrae"}.intersection(self.names):
            bands[name], bands["terms"] = self._terms(name, block, data_range)
        if "sam" in self.names:
            spectra, other_way = self._physical(core), self.protocol.angles
            angle, defined = angles(spectra) if other_way is None else other_way(spectra, data_range)
            images = {"sam": angle.sum((1, 2)), "pixels": defined.sum((1, 2))}
            maps = [(region, angle.where(defined, torch.nan))] if self.keep_maps else []
        elif self.keep_maps:
            pred, target, _ = core.masked()
            error = (widen(pred) - widen(target)).square().sum(1) / widen((~core.target.isnan()).sum(1))
            maps = [(region, error.sqrt())]
        return Tally(bands, images, maps)

    def _terms(self, name: str, block: Block, data_range: Tensor) -> Tensor:
        """A score's sum in each band, and the count of its terms, as `(2, n, bands)`."""
        if min(block.target.shape[2:]) < self.side:
            return data_range.new_zeros(2, *data_range.shape)
        if name == "ssim":
            ranges = self.protocol.ssim_range * data_range.where(data_range > 0, 1)
            return _structure.similarity(block, self.window, ranges)
        return (
            band_quality(self._physical(block), self.side) if name == "uiqi" else relative_errors(self._physical(block))
        )

    def _good(self, x: Tensor) -> Tensor:
        return x if self.good is None else x[:, self.good]

    def _physical(self, block: Block) -> Block:
        """The spectra in physical units, or in any multiple of them, which leaves angles and ratios as they are."""
        if self.units is None:
            return block
        gain, offset = self._good(torch.tensor(self.units, device="cpu"))[:, :, None, None]
        if not offset.any() and (gain == gain[0]).all():
            return block
        # The offset is added in stored units, where whole numbers cancel exactly.
        shift, gain = (offset / gain).to(block.target.dtype), (gain / gain.abs().max()).to(block.target.dtype)
        return Block((block.pred + shift).mul_(gain), (block.target + shift).mul_(gain), block.valid)


def _whole_squares(block: Block, rows: slice, columns: slice, side: int) -> Block:
    """This part of a block, mirrored at the far edges up to a multiple of `side`."""
    pred, target = block.pred, block.target
    for axis, span in ((2, rows), (3, columns)):
        index = torch.arange(span.start, span.stop + (span.start - span.stop) % side, device=target.device)
        pred, target = (x.index_select(axis, mirrored(index, x.shape[axis])) for x in (pred, target))
    return Block(pred, target, None)


def range_needed(reason: str) -> ArgumentError:
    return ArgumentError(
        f"{reason}: pass ", "data_range", ' with the span of possible values, such as 255 or 10000, or "band_max"'
    )
