"""The value of white, for work that depends on a cube's scale. It is 1 unless it is given, and is never guessed."""

import torch

from hsirestore._core.checks import ArgumentError, check_positive
from hsirestore._core.values import check_scale
from hsirestore.cubes.source import Source


def white_of(source: Source, data_range: float | None) -> float:
    if data_range is None and not source.is_float:
        raise ArgumentError(
            f"cube holds integers ({source.data.dtype}), so pass ", "data_range", ", the value of white"
        )
    return 1.0 if data_range is None else check_positive("data_range", data_range)


def check_unit_scale(source: Source) -> None:
    """Refuse a cube that, at a glimpse of its good bands, does not run from about 0 to 1."""
    values = source.glimpse() if source.bad_bands is None else source.glimpse()[~source.bad_bands]
    check_scale(torch.from_numpy(values), white_of(source, None))
