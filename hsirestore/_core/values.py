"""The scale of a cube's values."""

import math

import torch
from torch import Tensor

from hsirestore._core.checks import ArgumentError, check_positive
from hsirestore._core.tracing import is_transformed

_HEADROOM = 4  # Case 2's noise alone can carry a cube past twice its range


def white_for(dtype: object, is_float: bool, data_range: float | None) -> float:
    """The value of white, which is 1 unless it is given, and is never guessed."""
    if data_range is None and not is_float:
        raise ArgumentError(f"cube holds integers ({dtype}), so pass ", "data_range", ", the value of white")
    return 1.0 if data_range is None else check_positive("data_range", data_range)


def check_scale(x: Tensor, white: float | None) -> None:
    """Refuse values that are plainly on another scale. This waits once for a GPU, and is left out of a graph."""
    if white is None or x.is_meta or not x.numel() or torch.compiler.is_compiling() or is_transformed():
        return
    x = x.detach()
    largest = max(abs(end.item()) for end in x.aminmax()) if x.is_cpu else math.nan
    if math.isnan(largest):
        largest = x.abs().nan_to_num_(0, torch.inf).amax().item()
    if largest > _HEADROOM * white:
        raise ArgumentError(
            f"cube reaches {largest:g}, far past a white of {white:g}, so pass its own as ", "data_range"
        )
