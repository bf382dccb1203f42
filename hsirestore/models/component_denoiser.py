"""The small network inside `hsirestore.denoise`."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.algebra import is_plain_float32, local_mean
from hsirestore._core.checks import check_integer
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._base import Network, check_input
from hsirestore.models._layers import at_least_float32, channels_last, conv1x1, conv3x3, cropped_like, pad_to_multiple


class ComponentDenoiser(Network):
    """A U-Net that denoises principal components together. Maps `(N, components, H, W)` to the same shape.

    The components come strongest first, with noise of unit variance. Their own strength runs from nothing to
    thousands, so the network sees their detail at each scale, compressed by `asinh`. Its output depends on nearby
    pixels alone. Each of its `scales` is half as fine as the last.

    An `informed` one also sees how the noise correlates between pixels, and each pixel's spectrum as seen from 0, which
    should be the scene's black. Shading then moves a spectrum in a known direction.

    >>> ComponentDenoiser()(torch.randn(1, 12, 17, 23)).shape
    torch.Size([1, 12, 17, 23])
    """

    def __init__(self, components: int = 12, *, dim: int = 48, scales: int = 3, informed: bool = False) -> None:
        super().__init__(locals())
        self.components: int = self.config["components"]
        self.scales, self.informed = check_integer("scales", scales, 3, 6), informed
        self.embed = nn.ModuleList(conv3x3(2 * components, dim) for _ in range(scales))
        self.encode = nn.ModuleList(
            _Gated(dim) if scale < 2 else nn.Sequential(_Gated(dim), _Gated(dim)) for scale in range(scales)
        )
        self.down = nn.ModuleList(nn.Conv2d(dim, dim, 2, stride=2) for _ in range(scales - 1))
        self.up = nn.ModuleList(nn.Sequential(conv1x1(dim, 4 * dim), nn.PixelShuffle(2)) for _ in range(scales - 1))
        self.decode = nn.ModuleList(_Gated(dim) for _ in range(scales - 1))
        self.output = conv3x3(dim, 3 * components, gain=0.1)
        if informed:
            self.inform = nn.ModuleList(conv1x1(components + 5, dim, gain=0.1) for _ in range(scales))
            self.shading = conv1x1(dim, 3, gain=0.1)

    def forward(self, x: Tensor, level: Tensor | None = None, correlation: Tensor | None = None) -> Tensor:
        """`level`, `(N, 1, H, W)`, is the noise's deviation where that is not 1. `correlation`, `(N, 2)`, is that of
        the noise between neighbouring pixels, down and across; only an `informed` network uses it.
        """
        check_input(self, x, "N, components, H, W", self.components)
        multiple = 2 ** (self.scales - 1)
        image = channels_last(pad_to_multiple(x, multiple))
        level = torch.ones_like(image[:, :1]) if level is None else pad_to_multiple(level, multiple)
        correlation = x.new_zeros(x.shape[0], 2) if correlation is None else correlation

        views = [_View.of(image, level)]
        for scale in range(1, self.scales):  # a mean of n × n pixels has 1 / n of their noise
            views.append(_View.of(F.avg_pool2d(image, 2**scale) * 2**scale, F.avg_pool2d(level, 2**scale)))
        skips: list[Tensor] = []
        for scale, view in enumerate(views):
            features = self.embed[scale](view.details)
            if self.informed:
                features = features + self.inform[scale](view.context(correlation))
            skips.append(self.encode[scale](features + self.down[scale - 1](skips[-1]) if scale else features))
        features = skips.pop()
        for scale in reversed(range(self.scales - 1)):
            features = self.decode[scale](skips.pop() + self.up[scale](features))

        # The noise is a free term plus a share of each detail, so a shrinkage need not be carried through the net.
        noise = _weighed(self.output(features), views[0].details)
        if self.informed:
            noise = noise + views[0].direction * _weighed(self.shading(features), views[0].along)
        return x - cropped_like(noise * level, x)


class _View(NamedTuple):
    """The components at one scale, in units of the local noise."""

    details: Tensor  # how each pixel differs from its 3×3 mean, and that from a wider mean
    direction: Tensor  # of the local spectrum, from black
    brightness: Tensor  # its distance from black
    along: Tensor  # the two details in that direction

    @staticmethod
    def of(x: Tensor, level: Tensor) -> "_View":
        near = local_mean(x, 3)
        wide = local_mean(local_mean(near, 3), 3)
        details = [(x - near) / level, (near - wide) * (2 / level)]
        spectrum = at_least_float32(near / level)  # whose squares overflow half precision
        length = (spectrum.square().sum(1, keepdim=True) + 1).sqrt()
        direction = (spectrum / length).to(x.dtype)
        along = torch.cat([(detail * direction).sum(1, keepdim=True) for detail in details], 1)
        return _View(_compressed(torch.cat(details, 1)), direction, (length.log() / 2).to(x.dtype), _compressed(along))

    def context(self, correlation: Tensor) -> Tensor:
        told = 3 * correlation[:, :, None, None].expand_as(self.along)
        return channels_last(torch.cat([2 * self.direction, self.brightness, self.along, told], 1))


@one_fx_node
def _compressed(x: Tensor) -> Tensor:
    """Linear near the noise level, and logarithmic far above it."""
    if not is_plain_float32(x):
        return 2 * torch.asinh(x / 2)
    return (x.square().add_(4).sqrt_().add_(x.abs()).div_(2).log_().mul_(2)).copysign_(x)  # a CPU's `asinh` is slow


def _weighed(weights: Tensor, details: Tensor) -> Tensor:
    free, fine_share, broad_share = weights.chunk(3, 1)
    fine, broad = details.chunk(2, 1)
    return free + fine_share * fine + broad_share * broad


class _Gated(nn.Module):
    """A residual block with a product in it, through which one component can steer another."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.expand, self.project = conv3x3(dim, 2 * dim), conv1x1(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.expand(x).chunk(2, 1)
        return x + self.project(value * gate.tanh())
