"""The value of white, for work that depends on a cube's scale. It is 1 unless it is given, and is never guessed."""

import torch

from hsirestore._core.values import check_scale, white_for
from hsirestore.cubes.source import Source


def white_of(source: Source, data_range: float | None) -> float:
    return white_for(source.data.dtype, source.is_float, data_range)


def check_unit_scale(source: Source) -> None:
    """Refuse a cube that, at a glimpse of its good bands, does not run from about 0 to 1."""
    values = source.glimpse() if source.bad_bands is None else source.glimpse()[~source.bad_bands]
    check_scale(torch.from_numpy(values), white_of(source, None))
