"""The blocks' convolutions: how their weights start, and how they lie in memory."""

from collections.abc import Mapping
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from hsirestore._core.checks import check_number

Network = TypeVar("Network", bound=nn.Module)
NEAR_ZERO = 0.02  # the size at which a residual branch's last layer starts, over the usual one


def branch_gain(paper: bool | None = None, init_scale: float | None = None) -> float:
    if init_scale is not None:
        return check_number("init_scale", init_scale, 0, 10)
    return 1.0 if paper else NEAR_ZERO


def conv3x3(inputs: int, outputs: int, *, gain: float = 1.0) -> nn.Conv2d:
    return _preset(nn.Conv2d(inputs, outputs, 3, padding=1), gain, 0)


def conv1x1(inputs: int, outputs: int, *, gain: float = 1.0, passing: int = 0, bias: bool = True) -> nn.Conv2d:
    """It starts at `gain` times the usual size, except that it passes on its first `passing` channels."""
    return _preset(nn.Conv2d(inputs, outputs, 1, bias=bias), gain, passing)


def _preset(conv: nn.Conv2d, gain: float, passing: int) -> nn.Conv2d:
    """Not by a subclass, which FLOP counters such as thop would leave out."""
    if gain != 1 or passing:
        conv.reset_parameters = partial(_restart, conv, gain, passing)  # type: ignore[method-assign]
        _scale(conv, gain, passing)
    return with_gradients_strides(conv)


def _restart(conv: nn.Conv2d, gain: float, passing: int) -> None:
    nn.Conv2d.reset_parameters(conv)
    _scale(conv, gain, passing)


def _scale(conv: nn.Conv2d, gain: float, passing: int) -> None:
    with torch.no_grad():
        for parameter in conv.parameters():
            parameter.mul_(gain)
    if passing:
        nn.init.dirac_(conv.weight[:, :passing])


def with_gradients_strides(conv: nn.Conv2d) -> nn.Conv2d:
    """A weight that lies alike in both layouts is labelled channels-last, as its gradient will be.

    `DistributedDataParallel` compares the strides of the two, even along axes of length 1, and warns if they differ.
    """
    is_either = conv.weight.is_contiguous(memory_format=torch.channels_last)
    return conv.to(memory_format=torch.channels_last) if is_either else conv


def filled(model: Network, tensors: Mapping[str, Tensor]) -> Network:
    """A network from the meta device, with copies of `tensors` that keep their dtype and take its strides."""
    empty = model.state_dict()
    copies = {name: torch.empty_like(empty[name], dtype=x.dtype, device="cpu").copy_(x) for name, x in tensors.items()}
    model.load_state_dict(copies, assign=True)
    return model
