"""Small parts that the blocks share.

Blocks take `(N, dim, H, W)` and keep it channels-last in memory. There a permutation to `(N, H, W, dim)` is free, and
a 1×1 convolution is a linear layer, which CPUs run faster than `nn.Linear`.

A block calls each of its children, and never changes a child's output in place, so that hooks and pruning work. Each
layer's `reset_parameters` gives its own parameters their start.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx import Proxy
from torch.utils.checkpoint import checkpoint

from hsirestore._core.algebra import local_mean
from hsirestore._core.tracing import is_transformed, one_fx_node
from hsirestore.models._convolutions import conv1x1, conv3x3

PresetConv2d = nn.Conv2d  # as networks that 0.2.0 pickled name it


def check_input(module: nn.Module, x: Tensor, layout: str, channels: int | None) -> None:
    """Check `x` against a layout such as `"N, bands, H, W"`, whose second axis must have `channels` entries."""
    if isinstance(x, Proxy):
        return
    axes = layout.split(", ")
    if not isinstance(x, Tensor):
        raise TypeError(f"{type(module).__name__} takes a torch.Tensor, got {type(x).__name__}")
    if not x.is_floating_point():
        raise TypeError(f"{type(module).__name__} takes floating-point values, got {x.dtype}")
    if x.ndim != len(axes) or x.numel() == 0:
        raise ValueError(f"{type(module).__name__} takes a non-empty ({layout}) tensor, got shape {tuple(x.shape)}")
    if channels is not None and x.shape[1] != channels:
        raise ValueError(
            f"{type(module).__name__} was built for {axes[1]}={channels}, "
            f"got {x.shape[1]} in a ({layout}) tensor of shape {tuple(x.shape)}"
        )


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
        result: Tensor = checkpoint(module, x, use_reentrant=False)
        return result
    return module(x)


def pixel_shuffles(dim: int, scale: int) -> nn.Sequential:
    """Enlarges by any product of twos and threes, with a convolution before each step."""
    layers = nn.Sequential()
    for factor in (2, 3):
        while scale % factor == 0:
            layers.extend([conv3x3(dim, factor**2 * dim), nn.PixelShuffle(factor)])
            scale //= factor
    return layers


def mlp(dim: int, ratio: float, *, gain: float = 1.0) -> nn.Sequential:
    hidden = max(1, int(dim * ratio))
    return nn.Sequential(conv1x1(dim, hidden), _ChannelGELU(), conv1x1(hidden, dim, gain=gain))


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
    result: Tensor = mapped.unflatten(0, (images, bands))
    return result.transpose(1, 2)
