"""Deformable convolution (DC), built on `grid_sample` so that it needs no compiled code."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.fused import fused_or_plain
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._base import check_input

Pair = int | tuple[int, int]


@one_fx_node
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """Modulated deformable convolution, with the arguments of `torchvision.ops.deform_conv2d`.

    `out(p) = Σₖ weight[k] · mask[k](p) · input(p + pₖ + offset[k](p))`, sampled bilinearly, with zeros beyond the
    image. Sampling runs in float32 or better, since half precision cannot count the pixels of a wide image.
    At a whole pixel the gradient for an offset is the slope towards the next one down or to the right. The arguments
    that are not listed here are as for `conv2d`.

    Args:
        input: `(N, in_channels, H, W)`.
        offset: `(N, 2 · offset_groups · kh · kw, out_H, out_W)`; for each tap, the shift down and then to the right.
        weight: `(out_channels, in_channels / groups, kh, kw)`.
        mask: `(N, offset_groups · kh · kw, out_H, out_W)`.

    Examples:
        >>> x, weight = torch.rand(1, 3, 8, 8), torch.rand(5, 3, 3, 3)
        >>> still = deform_conv2d(x, torch.zeros(1, 18, 6, 6), weight)
        >>> torch.allclose(still, F.conv2d(x, weight), atol=1e-5)
        True
    """
    strides, pads, gaps = _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1)
    _check_shapes(input, offset, weight, mask, strides, pads, gaps)
    images, channels, height, width = input.shape
    outputs, group_size, kernel_height, kernel_width = weight.shape
    out_height, out_width = offset.shape[2:]
    taps = kernel_height * kernel_width
    precise = torch.promote_types(input.dtype, torch.float32)

    def places(side: int, count: int, way: int) -> Tensor:
        kernel = torch.arange(-pads[way], side * gaps[way] - pads[way], gaps[way], device=input.device)
        return kernel[:, None].add(torch.arange(count, device=input.device, dtype=precise), alpha=strides[way])

    # Offset groups go into the batch, and taps are stacked along the height.
    shift = offset.to(precise).reshape(-1, kernel_height, kernel_width, 2, out_height, out_width)
    rows, columns = places(kernel_height, out_height, 0)[:, None, :, None], places(kernel_width, out_width, 1)[:, None]
    y, x = (place.flatten(1, 3) for place in (shift[:, :, :, 0] + rows, shift[:, :, :, 1] + columns))
    samples = _sampled(input.to(precise).reshape(y.shape[0], -1, height, width), y, x)
    if mask is not None:
        samples = samples * mask.reshape(-1, 1, taps * out_height, out_width)
    samples = samples.to(input.dtype).reshape(images, channels // group_size, group_size * taps, -1)

    kernels = weight.reshape(channels // group_size, -1, group_size * taps)
    result = kernels.expand(images, -1, -1, -1) @ samples  # fvcore would count a broadcast product for one image
    result = result.reshape(images, outputs, out_height, out_width)
    return result if bias is None else result + bias.to(result.dtype)[:, None, None]


class DeformConv2d(nn.Conv2d):
    """DC: a convolution that predicts where to sample and how much each sample counts.

    One 3×3 convolution gives the offsets and the mask, `2 · sigmoid`. It starts at zero, so the layer starts as a
    plain convolution. The default padding keeps the height and width for an odd kernel.

    >>> DeformConv2d(8, 16, 3)(torch.rand(1, 8, 5, 7)).shape
    torch.Size([1, 16, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair = 3,
        *,
        stride: Pair = 1,
        padding: Pair | None = None,
        dilation: Pair = 1,
        groups: int = 1,
        offset_groups: int = 1,
        bias: bool = True,
    ) -> None:
        kernel, gaps = _pair("kernel_size", kernel_size, 1), _pair("dilation", dilation, 1)
        reach = (gaps[0] * (kernel[0] - 1), gaps[1] * (kernel[1] - 1))
        pads = (reach[0] // 2, reach[1] // 2) if padding is None else _pair("padding", padding, 0)
        sizes = check_integer("in_channels", in_channels), check_integer("out_channels", out_channels)
        super().__init__(*sizes, kernel, _pair("stride", stride, 1), pads, gaps, groups, bias)
        if in_channels % check_integer("offset_groups", offset_groups):
            raise ValueError(f"in_channels must be a multiple of offset_groups, got {in_channels} and {offset_groups}")

        self.taps = offset_groups * kernel[0] * kernel[1]
        self.predict = OffsetPredictor(in_channels, 3 * self.taps, stride=stride)
        # Padding that centres the 3×3 predictor on the kernel, and gives it as many outputs.
        down, across = ((pad + 1 - r // 2, pad + 1 - (r + 1) // 2) for pad, r in zip(pads, reach, strict=True))
        self.predict_padding = (*across, *down)
        self.geometry = (_pair("stride", stride, 1), pads, gaps)

    def forward(self, input: Tensor) -> Tensor:
        check_input(self, input, "N, in_channels, H, W", self.in_channels)
        offset, mask = self._sampling(input)
        return deform_conv2d(input, offset, self.weight, self.bias, *self.geometry, mask=mask)

    def _sampling(self, input: Tensor) -> tuple[Tensor, Tensor]:
        """The offsets and the mask."""
        offset, logits = self.predict(F.pad(input, self.predict_padding)).split([2 * self.taps, self.taps], 1)
        return offset, 2 * logits.sigmoid()


class OffsetPredictor(nn.Module):
    """A 3×3 convolution that starts at zero. It is no `Conv2d`, so that a script that initialises those leaves it."""

    def __init__(self, inputs: int, outputs: int, *, stride: Pair = 1, padding: int = 0) -> None:
        super().__init__()
        self.stride, self.padding = stride, padding
        self.weight, self.bias = nn.Parameter(torch.zeros(outputs, inputs, 3, 3)), nn.Parameter(torch.zeros(outputs))

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input, self.weight, self.bias, self.stride, self.padding)


def _sampled(source: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """`(N, channels, H, W)` at the places `(N, h, w)`, bilinearly, with zeros beyond the image."""
    # `grid_sample` has no gradient on older MPS, and no deterministic one on CUDA. Padding would fix a graph's size.
    is_strict = not source.is_cpu and (not source.is_cuda or torch.are_deterministic_algorithms_enabled())
    if is_strict or torch.compiler.is_compiling():
        return _from_corners(source, y, x)
    return fused_or_plain(_on_grid, _from_corners, source, y, x)


def _on_grid(source: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """`grid_sample` takes places as shares of a side. For a power of two those are exact, and whole pixels whole."""
    height, width = source.shape[2:]
    tall, wide = (1 << (side - 1).bit_length() for side in (height, width))
    grid = torch.stack([(place + (1 - side) / 2) * (2 / side) for place, side in ((x, wide), (y, tall))], -1)
    padded = source if (tall, wide) == (height, width) else F.pad(source, (0, wide - width, 0, tall - height))
    return F.grid_sample(padded.contiguous(), grid, mode="bilinear", padding_mode="zeros", align_corners=False)


def _from_corners(source: Tensor, y: Tensor, x: Tensor) -> Tensor:
    _, channels, height, width = source.shape
    pixels, top, left = F.pad(source, (1, 1, 1, 1)).flatten(2), y.detach().floor(), x.detach().floor()
    rows = [(top.long() + step).clamp(0, height + 1) for step in (1, 2)]
    columns = [(left.long() + step).clamp(0, width + 1) for step in (1, 2)]

    def at(row: Tensor, column: Tensor) -> Tensor:
        index = (row * (width + 2) + column).flatten(1)[:, None].expand(-1, channels, -1)
        return torch.unflatten(pixels.gather(2, index), 2, y.shape[1:])

    upper, lower = (torch.lerp(at(row, columns[0]), at(row, columns[1]), (x - left)[:, None]) for row in rows)
    return torch.lerp(upper, lower, (y - top)[:, None])


def _pair(name: str, value: Pair, low: int) -> tuple[int, int]:
    first, second = value if isinstance(value, (tuple, list)) else (value, value)
    if torch.compiler.is_compiling():
        return first, second
    return check_integer(name, first, low), check_integer(name, second, low)


def _check_shapes(
    input: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None, *geometry: tuple[int, int]
) -> None:
    for name, tensor in (("input", input), ("offset", offset), ("weight", weight)):
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            raise TypeError(f"{name} must be a floating-point tensor, got {getattr(tensor, 'dtype', type(tensor))}")
        if tensor.ndim != 4 or tensor.numel() == 0:
            raise ValueError(f"{name} must have 4 axes and not be empty, got shape {tuple(tensor.shape)}")
    images, channels = input.shape[:2]
    if channels % weight.shape[1] or weight.shape[0] % (channels // weight.shape[1]):
        raise ValueError(f"weight of shape {tuple(weight.shape)} does not split {channels} input channels into groups")

    taps = weight.shape[2] * weight.shape[3]
    size = [
        (length + 2 * pad - gap * (kernel - 1) - 1) // stride + 1
        for length, kernel, stride, pad, gap in zip(input.shape[2:], weight.shape[2:], *geometry, strict=True)
    ]
    groups = max(1, offset.shape[1] // (2 * taps))
    if channels % groups:
        raise ValueError(f"offset has {groups} offset groups, which must divide the {channels} input channels")
    for name, field, count in (("offset", offset, 2 * groups * taps), ("mask", mask, groups * taps)):
        if field is not None and field.shape != (images, count, *size):
            raise ValueError(f"{name} must have shape {(images, count, *size)}, got {tuple(field.shape)}")
