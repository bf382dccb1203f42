"""The small network inside `hsirestore.denoise`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._checks import check_integer
from hsirestore.models._layers import channels_last, check_input, conv3x3, local_mean, pad_to_multiple


class ComponentDenoiser(nn.Module):
    """A U-Net that denoises principal components together. Maps `(N, components, H, W)` to the same shape.

    The components come strongest first, with noise of unit variance. Their own strength runs from nothing to
    thousands, so the network sees only their detail at three scales, compressed by `asinh`. It is blind to their
    means, and its output depends on nearby pixels alone.

    >>> ComponentDenoiser()(torch.randn(1, 12, 17, 23)).shape
    torch.Size([1, 12, 17, 23])
    """

    def __init__(self, components: int = 12, *, dim: int = 48) -> None:
        super().__init__()
        self.components, dim = check_integer("components", components), check_integer("dim", dim)
        self.config = {"components": components, "dim": dim}
        self.embed = nn.ModuleList(conv3x3(2 * components, dim) for _ in range(3))
        self.encode = nn.ModuleList([_Gated(dim), _Gated(dim), nn.Sequential(_Gated(dim), _Gated(dim))])
        self.down = nn.ModuleList(nn.Conv2d(dim, dim, 2, stride=2) for _ in range(2))
        self.up = nn.ModuleList(nn.Sequential(nn.Conv2d(dim, 4 * dim, 1), nn.PixelShuffle(2)) for _ in range(2))
        self.decode = nn.ModuleList(_Gated(dim) for _ in range(2))
        self.output = conv3x3(dim, 3 * components)
        with torch.no_grad():
            for parameter in self.output.parameters():
                parameter.mul_(0.1)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, components, H, W", self.components)
        image = channels_last(pad_to_multiple(x, 4))
        details = _details(image)
        scales = [self.encode[0](self.embed[0](details))]
        for level in (1, 2):
            coarse = self.embed[level](_details(F.avg_pool2d(image, 2**level) * 2**level))
            scales.append(self.encode[level](coarse + self.down[level - 1](scales[-1])))
        features = scales.pop()
        for level in (1, 0):
            features = self.decode[level](scales.pop() + self.up[level](features))
        # The noise is a free term plus a share of each detail, so a shrinkage need not be carried through the net.
        free, *shares = self.output(features).chunk(3, 1)
        fine, broad = details.chunk(2, 1)
        noise = free + shares[0] * fine + shares[1] * broad
        return x - F.pad(noise, (0, x.shape[3] - image.shape[3], 0, x.shape[2] - image.shape[2]))


def _details(x: Tensor) -> Tensor:
    """How each pixel differs from its 3×3 mean, and that from a wider mean; linear near the noise level."""
    near = local_mean(x, 3)
    wide = local_mean(local_mean(near, 3), 3)
    return 2 * torch.asinh(torch.cat([x - near, 2 * (near - wide)], 1) / 2)


class _Gated(nn.Module):
    """A residual block with a product in it, through which one component can steer another."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.expand, self.project = conv3x3(dim, 2 * dim), nn.Conv2d(dim, dim, 1)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.expand(x).chunk(2, 1)
        result: Tensor = x + self.project(value * gate.tanh())
        return result
