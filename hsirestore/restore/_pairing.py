"""What a guide says of a cube, fitted on a sample of tiles of both."""

import math
import warnings
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.algebra import detail, extremes, leading_components, mix, spectra_at
from hsirestore._core.gaps import fill_gaps
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass, Window
from hsirestore._core.placement import Placement
from hsirestore._core.regions import Region
from hsirestore.degrade.psf import PSF
from hsirestore.noise.repeats import Fill, find_fill
from hsirestore.noise.survey import Units, check_no_sentinel
from hsirestore.restore._enlarging import Enlargement, Surveyed
from hsirestore.restore._registration import Explanation, Shift, moved_back, register, with_room_to_shift, without_gaps
from hsirestore.restore._sensor import Sensor

_SIDE, _ACROSS, _KEPT = 32, 8, 12  # coarse pixels in a tile's side; tiles that are tried along an axis; and in all
_LEAST_PIXELS = 16  # coarse ones that both images show, under which nothing is fitted
_MOST_CHANNELS = 9  # of the guide's principal components
_RELATED = 0.4  # the share of a channel's detail that the cube must explain
_ROUGHER = 6  # times the first channel's ratio of fine to coarse detail, beyond which another's fine detail is noise


class Pairing(NamedTuple):
    """The guide's channels are those principal components of its detail that the cube explains, at unit variance."""

    shift: Shift
    sensor: Sensor
    fill: Fill  # the guide's
    units: Units
    channels: Tensor  # (channels, the guide's bands)
    strength: Tensor  # (channels,): the variance of each before it was scaled, over that of all
    trust: Tensor  # (channels,): the share of its fine detail that is scene
    response: Tensor  # (channels, bands): makes them from the cube
    gains: Tensor  # (bands, channels): each band's detail for a unit of theirs


_Tile = tuple[float, Tensor, Tensor]  # its worth; the cube in standard units; and the guide, with room to shift


class TileSurvey(Pass):
    """It turns a `Surveyed` cube into its `Enlargement` and a `Pairing`, which is `None` for a guide of no use."""

    label = "matching the guide"

    def __init__(self, placement: Placement, told: Sensor | None) -> None:
        self.placement, self.told, self.scale = placement, told, placement.scale

    def windows(self, shape: Shape) -> list[Window]:
        tiles = (Region(*sides) for sides in product(*map(_spread_over, self.placement.covered(*shape[2:]))))
        return [Window(at, at, at, self.placement.in_guide(with_room_to_shift(at, self.scale))) for at in tiles]

    def measure(self, known: Surveyed, window: Window, *values: Tensor) -> list[_Tile]:
        cube, (top, left) = known.units.standardise(known.fill.taken_from(values[0][0].cpu())), window.reads.corner
        guide = self.placement.laid_out(values[1][0].cpu(), with_room_to_shift(window.reads, self.scale))
        share = math.prod(float((~x.isnan()).any(0).float().mean()) for x in (cube, guide))
        return [(share * (1 + math.sin(4 * top + left) / 10), cube, guide)]  # so that full tiles come from all over

    def merge(self, earlier: list[_Tile], later: list[_Tile]) -> list[_Tile]:
        return sorted(earlier + later, key=lambda tile: -tile[0])[:_KEPT]

    def conclude(self, known: Surveyed, total: list[_Tile]) -> tuple[Enlargement, Pairing | None]:
        cube, guide = (torch.stack(images, 1) for images in list(zip(*total, strict=True))[1:])
        told = self.told and self.told.of_bands(known.units.live)
        if len(cube) and (pairing := fit_pairing(cube, guide, self.placement, told)):
            sensor = self.told or pairing.sensor
            return Enlargement(known, self.scale, sensor, pairing.gains @ pairing.response), pairing
        message = "the guide does not show what the cube does, or too little of it; the result is upscale's"
        warnings.warn(message, stacklevel=1)
        return Enlargement(known, self.scale, self.told), None


def fit_pairing(cube: Tensor, guide: Tensor, placement: Placement, told: Sensor | None) -> Pairing | None:
    """From `(bands, tiles, h, w)` of each, with NaN for no-data."""
    fill, scale = _guide_fill(guide, cube, placement), placement.scale
    guide = fill.taken_from(guide)
    units = _guide_units(guide)
    if not units.live.any():
        return None
    if told is not None and told.is_per_band:
        tiles = [told.as_common(fill_gaps(tile)) for tile in cube.unbind(1)]
        cube, told = torch.stack(tiles, 1).masked_fill(cube.isnan(), torch.nan), told.common
    filled, gaps = zip(*map(without_gaps, units.standardise(guide).unbind(1)), strict=True)
    guide, bands = torch.stack(filled, 1), detail(cube)
    is_missing = F.max_pool2d(moved_back(torch.cat(gaps), (0, 0), scale), 3 * scale, scale, scale) > 0.5
    valid = ~is_missing & (4 * bands.isnan().sum(0) < len(bands)) & (bands.abs() > 0).any(0)
    if min(valid.shape[1:]) >= _SIDE // 3:  # a tile's edge was blurred with ground that the tile does not show
        valid[:, [0, -1]] = valid[:, :, [0, -1]] = False
    if valid.sum() < _LEAST_PIXELS:
        return None

    def seen(shift: Shift, sensor: Sensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        fine = moved_back(guide, shift, scale)
        return fine, spectra_at(detail(sensor.reduced(fine.flatten(0, 1))).view(-1, *valid.shape), valid).double()

    strongest = leading_components(seen(placement.rest, Sensor.of(PSF.box(), scale), valid)[1], 1).float()
    if not len(strongest):
        return None
    shift, sensor, found = register(mix(strongest, guide)[0], bands.nan_to_num_(), valid, scale, placement.rest, told)
    (fine, coarse), bands = seen(shift, sensor, found.valid), spectra_at(bands, valid).double()

    channels, (freedom, pixels) = leading_components(coarse, _MOST_CHANNELS), found.basis.shape
    coefficients = channels @ coarse @ found.basis.T
    explained = 1 - (1 - coefficients.square().sum(1)) * pixels / (pixels - freedom)  # R², adjusted
    if not (is_related := explained > _RELATED).any():
        return None
    response = coefficients[is_related] @ found.to_basis
    size = (response @ bands).square().mean(1, keepdim=True).sqrt()
    channels, response = channels[is_related] / size, response / size
    strength = 1 / (channels * coarse.std(1)).square().sum(1)

    counted = found.valid.repeat_interleave(scale, 1).repeat_interleave(scale, 2)
    roughness = spectra_at(detail(mix(channels.float(), fine)), counted).square().mean(1)
    trust = explained[is_related].clamp(max=1) * (_ROUGHER * roughness[0] / roughness).clamp(max=1)
    predicted = response @ bands
    gains = torch.linalg.solve(predicted @ predicted.T, predicted @ bands.T).T
    fields = channels, strength / strength.sum(), trust, response, gains
    return Pairing(shift, sensor, fill, units, *(field.float() for field in fields))


def _guide_fill(guide: Tensor, cube: Tensor, placement: Placement) -> Fill:
    """An area of one value is fill, unless the cube shows it and its edge too, as it does those of a test chart."""
    fill, scale = find_fill(guide, extremes(guide)[0]), placement.scale
    if (scene := fill.taken_from(guide)) is guide:
        return fill
    bands, sensor = detail(fill_gaps(cube)), Sensor.of(PSF.gaussian(mtf=0.3), scale)

    def unexplained(guide: Tensor) -> float:
        brightness = _guide_units(guide).standardise(guide).mean(0)
        seen = detail(sensor.reduced(moved_back(fill_gaps(brightness), placement.rest, scale)))
        is_missing = F.max_pool2d(moved_back(brightness.isnan().float(), (0, 0), scale), scale) > 0.5
        valid = ~is_missing & (4 * cube.isnan().sum(0) < len(cube))
        return float(Explanation(bands, valid).unexplained(seen).norm()) if valid.sum() >= _LEAST_PIXELS else 1

    return fill if unexplained(scene) < unexplained(guide) else Fill(False, fill.values[:0])


def _guide_units(guide: Tensor) -> Units:
    """A band is left out if it is constant, or has under half the data of the fullest."""
    values = guide.flatten(1)
    count = (~values.isnan()).sum(1)
    low, high = extremes(values)
    live = (high > low) & (2 * count > count.max())
    check_no_sentinel("guide", torch.cat([low[live], high[live]]), values)
    return Units(live, values[live].nanmean(1), (high - low)[live])


def _spread_over(span: slice) -> list[slice]:
    """Tiles of one size, evenly along an axis."""
    length = span.stop - span.start
    count = min(_ACROSS, max(1, round(length / _SIDE)))
    side = min(length // count, 3 * _SIDE // 2 if count == 1 else _SIDE)
    starts = (span.start + number * (length - side) // max(count - 1, 1) for number in range(count))
    return [slice(start, start + side) for start in starts]
