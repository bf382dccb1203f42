"""Small parts that the blocks share.

Blocks take `(N, dim, H, W)` and keep it channels-last in memory. There a permutation to `(N, H, W, dim)` is free, and
a 1×1 convolution is a linear layer, which CPUs run faster than `nn.Linear`.

A block calls each of its children, and never changes a child's output in place, so that hooks and pruning work. Each
layer's `reset_parameters` gives its own parameters their start.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx import Proxy
from torch.utils.checkpoint import checkpoint

from hsirestore._core.tracing import is_traced, one_fx_node

_FEW_PAIRS = 1024  # of a query and a key; with so few, a CPU's fused attention takes twice the time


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
    return x.contiguous(memory_format=torch.contiguous_format if torch.compiler.is_compiling() else torch.channels_last)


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


@one_fx_node
def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None = None) -> Tensor:
    """`softmax(scale · Q Kᵀ + bias) V`."""
    is_small = query.is_cpu and not torch.compiler.is_compiling() and query.shape[-2] * key.shape[-2] <= _FEW_PAIRS
    if is_small or is_traced():  # FLOP counters that trace do not know the fused kernel
        products = query @ key.mT
        scores = products * scale if bias is None else torch.add(bias, products, alpha=scale)
        return scores.softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scale)


def run(module: Callable[[Tensor], Tensor], x: Tensor, checkpointing: bool) -> Tensor:
    """Call `module`; with `checkpointing`, recompute its activations in the backward pass rather than keep them."""
    if checkpointing and torch.is_grad_enabled():
        result: Tensor = checkpoint(module, x, use_reentrant=False)
        return result
    return module(x)


def conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class PresetConv2d(nn.Conv2d):
    """A convolution that starts at `gain` times the usual size, or by passing on its first `passing` channels."""

    def __init__(self, *args: Any, gain: float = 1.0, passing: int = 0, **kwargs: Any) -> None:
        self.gain, self.passing = gain, passing
        super().__init__(*args, **kwargs)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        for parameter in self.parameters():
            parameter.mul_(self.gain)
        if self.passing:
            nn.init.dirac_(self.weight[:, : self.passing])


def pixel_shuffles(dim: int, scale: int) -> nn.Sequential:
    """Enlarges by any product of twos and threes, with a convolution before each step."""
    layers = nn.Sequential()
    for factor in (2, 3):
        while scale % factor == 0:
            layers.extend([conv3x3(dim, factor**2 * dim), nn.PixelShuffle(factor)])
            scale //= factor
    return layers


def mlp(dim: int, ratio: float) -> nn.Sequential:
    hidden = max(1, int(dim * ratio))
    return nn.Sequential(nn.Conv2d(dim, hidden, 1), _ChannelGELU(), nn.Conv2d(hidden, dim, 1))


class _ChannelGELU(nn.Module):
    """GELU on a contiguous view of a channels-last tensor, for which a CPU has a faster kernel."""

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel of an `(N, dim, H, W)` tensor."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def per_band(module: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a 2-D module to each band of an `(N, dim, bands, H, W)` tensor."""
    images, _, bands = x.shape[:3]
    result: Tensor = module(channels_last(x.transpose(1, 2).flatten(0, 1))).unflatten(0, (images, bands))
    return result.transpose(1, 2)
