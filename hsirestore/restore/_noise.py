"""Measuring an image's noise, before any tile is denoised."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hsirestore._regions import Region
from hsirestore.restore import _defects
from hsirestore.restore._components import Components, fit_components
from hsirestore.restore._image import Image
from hsirestore.restore._stripes import Profiles, Stripes
from hsirestore.restore._subspace import MANY_BANDS, Subspace, fit_subspace
from hsirestore.restore._survey import PATCH, Survey, squares, survey


@dataclass(frozen=True)
class Noise:
    """All that is known of an image's noise. It is the same for every tile, which is why tiles leave no seams."""

    survey: Survey
    subspace: Subspace
    defects: _defects.Defects
    stripes: Stripes | None
    components: Components

    def repair(self, x: Tensor, region: Region, device: torch.device) -> tuple[Tensor, Tensor]:
        """A tile whitened and free of stripes and defects, and its `(h, w)` usable pixels. The others are 0."""
        standard, defects = self.survey.standardise(_without_fill(x)).to(device), self.defects.to(device)
        known = defects.known(standard)
        if self.stripes is not None:
            rows, columns = (torch.arange(side.start, side.stop) for side in region)
            standard -= self.stripes.at(rows[:, None], columns[None]).to(device)
        return defects.repair(standard, known, self.subspace.to(device), x.shape[2])[0], known.usable


def measure_noise(image: Image) -> Noise | None:
    """`None` if the image has too little in it to tell noise from signal."""
    found = survey(lambda tile: _without_fill(image.read(tile)), image.tiles("surveying"))
    stripes, bands = None, len(found.sample)
    # Strong stripes pass in part for impulses or for signal at first, so a second look finds what the first left.
    for looks_left in (2, 1, 0):
        sample = found.sample if stripes is None else found.sample - stripes.at(found.rows, found.columns)
        fitted = _defects.fit(found.sample, sample) if bands else None
        if fitted is None:
            return None
        rough, defects = fitted
        known = defects.known(found.sample)
        white, missing, _ = defects.repair(sample, known, rough, PATCH)
        filled = rough.unwhiten(white)
        subspace = fit_subspace(filled, missing, known.usable, final=True)
        white = subspace.whiten(filled).mul_(known.usable)
        levels = subspace.sigma[:, 0].double() * found.spread[:, 0] / found.spread.max()
        components = fit_components(white, known.usable, levels, len(subspace.variances))
        noise = Noise(found, subspace, defects, stripes, components)

        more = _find_stripes(image, noise, white, known.usable) if looks_left and bands >= MANY_BANDS else None
        if more is None:
            break
        stripes = more if stripes is None else Stripes(stripes.rows + more.rows, stripes.columns + more.columns)
    return noise


def _find_stripes(image: Image, noise: Noise, sample: Tensor, usable: Tensor) -> Stripes | None:
    found, profiles = noise.survey, Profiles(len(sample), *image.batch.shape[2:])
    if found.complete:
        profiles.add(squares(sample), squares(usable), squares(found.rows)[:, :, 0], squares(found.columns)[:, 0])
    else:
        for tile, _ in image.tiles("finding stripes"):
            white, usable = noise.repair(image.read(tile), tile, image.device)
            profiles.add(white[:, None], usable[None], *(torch.arange(side.start, side.stop) for side in tile))
    return profiles.stripes(noise.subspace)


def _without_fill(x: Tensor) -> Tensor:
    """A pixel with one value in every band is a border or a fill that nobody marked. It passes through as it is."""
    flat = x.amin(0) == x.amax(0)
    return x.masked_fill(flat, torch.nan) if len(x) >= MANY_BANDS and flat.any() else x
