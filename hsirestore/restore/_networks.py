"""What the methods that run a network share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from hsirestore._core.devices import plain_settings
from hsirestore._core.layout import Shape, check_band_count
from hsirestore._core.method import Method
from hsirestore._core.networks import evaluating
from hsirestore.models import pretrained

shipped = cache(pretrained)


class NetworkMethod(Method):
    """A method around a network that ships with the package, or around the caller's `model` in its place."""

    def __init__(self, weights: str, model: nn.Module | None, shape: Shape, device: torch.device) -> None:
        check_band_count(shape)
        self.weights, self.model, self.device = weights, model, device
        for parameter in [] if model is None else model.parameters():
            has_other_index = self.device.index not in (None, parameter.device.index or 0)
            if parameter.device.type != self.device.type or has_other_index:
                raise ValueError(
                    f"model is on {parameter.device}, but the work is done on {self.device}; "
                    f"move it there, or pass device={str(parameter.device)!r}"
                )
            if parameter.dtype != torch.float32:
                raise TypeError(f"model must hold float32, got {parameter.dtype}; pass model.float()")

    @property
    def network(self) -> nn.Module:
        """Each of Dask's workers loads the shipped weights for itself."""
        return shipped(self.weights, device=self.device) if self.model is None else self.model

    @contextmanager
    def settings(self) -> Iterator[None]:
        with plain_settings(self.device), evaluating(self.model):
            yield
