"""Checks that read a tensor's values."""

import torch
from torch import Tensor

from hsirestore._core.checks import ArgumentError

_HEADROOM = 4  # Case 2's noise alone can carry a cube past twice its range


def check_scale(x: Tensor, white: float | None) -> None:
    """Refuse values that are plainly on another scale."""
    if white is not None and not x.is_meta and (x.abs() > _HEADROOM * white).any():
        largest = x.abs().nan_to_num(0, torch.inf).max().item()
        raise ArgumentError(
            f"cube reaches {largest:g}, far past a white of {white:g}, so pass its own as ", "data_range"
        )
