"""Arguments that may be numbers, arrays, or tensors that are learned."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hsirestore._core.checks import ArgumentError
from hsirestore._core.devices import is_readable


def real_numbers(name: str, value: Tensor | ArrayLike | None) -> Tensor:
    """A float tensor as it is, and anything else in float64."""
    if not isinstance(value, Tensor):
        if isinstance(value, (tuple, list)) and any(getattr(each, "requires_grad", False) for each in value):
            raise TypeError(f"to be learned, {name} must be one tensor, and not a list of them")
        if np.asarray(value).dtype.kind not in "fiu":
            raise TypeError(f"{name} must hold real numbers, got {value!r}")
        value = torch.from_numpy(np.array(value, np.float64))
    numbers = value if value.is_floating_point() else value.cpu().double()
    if is_fixed(numbers) and not numbers.isfinite().all():
        raise ArgumentError("", name, " must be finite")
    return numbers


def is_fixed(values: Tensor) -> bool:
    """Whether they are checked in every call. That must neither wait for a GPU, nor stop a training run."""
    return is_readable(values) and not values.requires_grad


def snapshot(value: Any) -> Any:
    """A tensor's values as they are now, so that they `is_fixed`."""
    return value.detach().cpu() if isinstance(value, Tensor) and not value.is_meta else value


class Learnable(nn.Module):
    """A module whose options may be parameters. A `state_dict` of version 1 lacks those, which then stay."""

    _version = 2

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
        own = dict(self.named_parameters(prefix.removesuffix("."), recurse=False))
        if metadata.get("version", 1) < 2 and (missing := sorted(own.keys() - state.keys())):
            if "version" not in metadata:
                warnings.warn(f"the weights lack {', '.join(missing)}, as those of 0.2.0 do; it stays", stacklevel=1)
            state = own | state
        super()._load_from_state_dict(state, prefix, metadata, *rest)
