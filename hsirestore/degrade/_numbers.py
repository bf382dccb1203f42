"""Arguments that may be numbers, arrays, or tensors that want a gradient."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hsirestore._core.checks import ArgumentError
from hsirestore._core.devices import CPU, moved


def real_numbers(name: str, value: Tensor | ArrayLike | None) -> Tensor:
    """`value` as a finite float64 tensor on the CPU."""
    if not isinstance(value, Tensor):
        if np.asarray(value).dtype.kind not in "fiu":
            raise TypeError(f"{name} must hold real numbers, got {value!r}")
        value = torch.from_numpy(np.array(value, np.float64))
    numbers = moved(value, CPU, torch.float64)
    if not numbers.isfinite().all():
        raise ArgumentError("", name, " must be finite")
    return numbers
