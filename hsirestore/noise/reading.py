"""How a cube's values are to be read, before anything is known of its noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsirestore._core.devices import on_device
from hsirestore.noise.bands import Derived, Part, find_derived, without_scene
from hsirestore.noise.repeats import Marks, Repeats, find_repeats, flat_pixels, wide_areas, without_flat_pixels
from hsirestore.noise.survey import Survey, Units, fit_units


class Reading(NamedTuple):
    part: Part
    derived: Derived
    units: Units
    repeats: Repeats

    def read(self, x: Tensor, device: torch.device) -> tuple[Tensor, Marks, Tensor]:
        """The live bands of `(all bands, n, h, w)` in standard units on `device`, their marks, and the flat pixels."""
        x = self.part.of(x)
        standard, flat = self.units.standardise(x).to(device).contiguous(), flat_pixels(x).to(device)
        if flat.any():
            counts_photons = 2 * (self.repeats.photon > 0).sum() > len(standard)  # so a pixel may have none at all
            flat = wide_areas(flat) if counts_photons else flat
            standard.masked_fill_(flat, torch.nan)
        return standard, on_device(self.repeats, device).marks(standard), flat


def fit_reading(survey: Survey, part: Part, wanted: Tensor) -> Reading:
    """Of the `wanted` bands, those are live that vary, are not derived from others, and show a scene."""
    patches = without_flat_pixels(part.of(survey.patches))
    live = wanted & (survey.high > survey.low) & part.coverages[part.number] & ~patches.isnan().flatten(1).all(1)
    derived = find_derived(patches, live)
    units = fit_units(survey._replace(patches=patches), live & ~derived.bands)
    standard, low, high = (units.standardise(values) for values in (patches, survey.low, survey.high))
    is_top = survey.high == survey.high.where(live, -torch.inf).max()  # bands may share the sensor's ceiling
    at_high = survey.at_high.where(~is_top, survey.at_high[is_top & live].sum())
    repeats = find_repeats(standard, low, high, at_high[units.live])
    if not units.live.any():
        return Reading(part, derived, units, repeats)

    kept = ~without_scene(standard, repeats.marks(standard).measured(standard), units.spread)
    units = Units(units.live.masked_scatter(units.live, kept), units.centre[kept], units.spread[kept])
    return Reading(part, derived, units, Repeats(*(table[..., kept] for table in repeats)))
