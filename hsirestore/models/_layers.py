"""Small parts that the blocks share. Each layer's `reset_parameters` gives its own parameters their start.

Blocks take `(N, dim, H, W)` and keep it channels-last in memory. There a permutation to `(N, H, W, dim)` is free, and
a 1×1 convolution is a linear layer, which CPUs run faster than `nn.Linear`.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hsirestore._core.algebra import local_mean
from hsirestore._core.checks import check_number
from hsirestore._core.tracing import is_transformed, one_fx_node

if TYPE_CHECKING:  # torch's annotations let a layer return anything

    class Conv2d(nn.Conv2d):
        __call__: Callable[..., Tensor]

    class Sequential(nn.Sequential):
        __call__: Callable[..., Tensor]
else:
    from torch.nn import Conv2d, Sequential

PresetConv2d = nn.Conv2d  # as networks that 0.2.0 pickled name it
NEAR_ZERO = 0.02  # the size at which a residual branch's last layer starts, over the usual one


def branch_gain(paper: bool | None = None, init_scale: float | None = None) -> float:
    if init_scale is not None:
        return check_number("init_scale", init_scale, 0, 10)
    return 1.0 if paper else NEAR_ZERO


def conv3x3(inputs: int, outputs: int, *, gain: float = 1, groups: int = 1, bias: bool = True) -> Conv2d:
    return _preset(Conv2d(inputs, outputs, 3, padding=1, groups=groups, bias=bias), gain, 0)


def conv1x1(inputs: int, outputs: int, *, gain: float = 1, passing: int = 0, bias: bool = True) -> Conv2d:
    """It starts at `gain` times the usual size, except that it passes on its first `passing` channels."""
    return _preset(Conv2d(inputs, outputs, 1, bias=bias), gain, passing)


def _preset(conv: Conv2d, gain: float, passing: int) -> Conv2d:
    """Not by a subclass, which FLOP counters such as thop would leave out."""
    if gain != 1 or passing:
        conv.reset_parameters = partial(_start, conv, gain, passing)  # type: ignore[method-assign]
        _start(conv, gain, passing, is_drawn=True)
    # A weight that lies alike in both layouts is labelled channels-last, as its gradient will be.
    # `DistributedDataParallel` compares the strides of the two, even along axes of length 1, and warns if they differ.
    is_either = conv.weight.is_contiguous(memory_format=torch.channels_last)
    return conv.to(memory_format=torch.channels_last) if is_either else conv


def _start(conv: Conv2d, gain: float, passing: int, is_drawn: bool = False) -> None:
    if not is_drawn:
        Conv2d.reset_parameters(conv)
    for parameter in conv.parameters():
        parameter.detach().mul_(gain)
    if passing:
        nn.init.dirac_(conv.weight[:, :passing])


def channels_last(x: Tensor) -> Tensor:
    """`x` with its channels innermost in memory. A compiler chooses its own layout, and traces the plain one best."""
    if torch.compiler.is_compiling():
        return x.contiguous()
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)  # `vmap` takes no `memory_format`


@one_fx_node
def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


@one_fx_node
def detail_and_contrast(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each band less its local mean, over its local contrast; and that contrast."""
    precise = at_least_float32(x)
    detail = precise - local_mean(local_mean(precise, 3), 3)
    contrast = local_mean(local_mean(detail.abs(), 5), 5)
    return (detail / (contrast + 1e-12)).to(x.dtype), contrast.to(x.dtype)


def along_channels(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of the last axis to the channels. For free sizes, torch's compiler fails on a bare view."""
    return channels_last(function(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))


def windows_across(size: int, window: int) -> int:
    """How many windows cover `size` pixels."""
    count = (size + window - 1) // window
    # A traced graph takes a size of 1 for a special case, and would refuse small images. A spare window is harmless.
    return max(count, 2) if torch.compiler.is_compiling() else count


@one_fx_node
def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until the height and width are multiples of `multiple`."""
    below, right = ((size + multiple - 1) // multiple * multiple - size for size in x.shape[2:])
    return F.pad(x, (0, right, 0, below), mode="replicate")


@one_fx_node
def cropped_like(x: Tensor, like: Tensor) -> Tensor:
    """The top left of `x`. Unlike a slice, negative padding leaves an exported graph its free size."""
    return F.pad(x, (0, like.shape[-1] - x.shape[-1], 0, like.shape[-2] - x.shape[-2]))


def run(module: Callable[[Tensor], Tensor], x: Tensor, checkpointing: bool) -> Tensor:
    """Call `module`; with `checkpointing`, recompute its activations in the backward pass rather than keep them."""
    if checkpointing and torch.is_grad_enabled() and not is_transformed():  # `torch.func` cannot recompute
        module = partial(checkpoint, module, use_reentrant=False)
    return module(x)


def upsampler(dim: int, scale: int) -> nn.Sequential:
    """Enlarges by any product of twos and threes, with a convolution before each pixel shuffle."""
    layers = nn.Sequential()
    for factor in (2, 3):
        while scale % factor == 0:
            layers.extend([conv3x3(dim, factor**2 * dim), nn.PixelShuffle(factor)])
            scale //= factor
    return layers


def mlp(dim: int, ratio: float, *, gain: float = 1) -> Sequential:
    hidden = max(1, int(dim * ratio))
    return Sequential(conv1x1(dim, hidden), _ChannelGELU(), conv1x1(hidden, dim, gain=gain))


class _ChannelGELU(nn.Module):
    """GELU on a contiguous view of a channels-last tensor, for which a CPU has a faster kernel."""

    def forward(self, input: Tensor) -> Tensor:
        return along_channels(F.gelu, input)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel of an `(N, dim, H, W)` tensor."""

    def forward(self, input: Tensor) -> Tensor:
        return along_channels(super().forward, input)


def per_band(module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2-D module to each band of an `(N, dim, bands, H, W)` tensor."""
    images, _, bands = x.shape[:3]
    mapped = channels_last(module(channels_last(x.transpose(1, 2).flatten(0, 1))))
    by_image: Tensor = mapped.unflatten(0, (images, bands))  # `torch.unflatten` takes no fx proxies in torch 2.6
    return by_image.transpose(1, 2)
