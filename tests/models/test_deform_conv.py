import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from hsirestore.models import DeformConv2d, deform_conv2d


def plain(input, offset, weight, bias, stride, padding, dilation, mask):
    """One tap, channel and corner at a time."""
    images, channels, height, width = input.shape
    taps, (tall, wide) = weight[0, 0].numel(), offset.shape[2:]
    group_size, offset_size = weight.shape[1], channels // (offset.shape[1] // (2 * taps))
    outputs = len(weight) // (channels // group_size)
    result = torch.zeros(images, len(weight), tall, wide, dtype=input.dtype) + (
        0 if bias is None else bias[:, None, None]
    )
    for channel, tap in itertools.product(range(channels), range(taps)):
        (i, j), field = divmod(tap, weight.shape[3]), channel // offset_size * taps + tap
        y = offset[:, 2 * field] + (torch.arange(tall) * stride[0] - padding[0] + i * dilation[0])[:, None]
        x = offset[:, 2 * field + 1] + torch.arange(wide) * stride[1] - padding[1] + j * dilation[1]
        sample = 0
        for row, column in itertools.product((y.floor(), y.floor() + 1), (x.floor(), x.floor() + 1)):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            value = input[torch.arange(images)[:, None, None], channel, row.long() % height, column.long() % width]
            sample = sample + value * inside * (1 - (y - row).abs()) * (1 - (x - column).abs())
        group = slice(channel // group_size * outputs, (channel // group_size + 1) * outputs)
        sample = sample if mask is None else sample * mask[:, field]
        result[:, group] += weight[group, channel % group_size, i, j][:, None, None] * sample[:, None]
    return result


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize("peer", ["plain", "torchvision"])
@given(
    pairs(1, 3),
    pairs(1, 2),
    pairs(0, 2),
    pairs(1, 2),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([1, 2]),
    st.booleans(),
)
def test_values_and_gradients_match(peer, kernel, stride, padding, dilation, groups, offset_groups, extras):
    reference = plain if peer == "plain" else pytest.importorskip("torchvision").ops.deform_conv2d

    def leaf(*shape):
        return torch.randn(*shape, dtype=torch.float64, requires_grad=True)

    x, weight = leaf(2, 4, 6, 7), leaf(8, 4 // groups, *kernel)
    size = F.conv2d(x, weight, None, stride, padding, dilation, groups).shape[2:]
    taps = offset_groups * kernel[0] * kernel[1]
    bias, mask = (leaf(8), leaf(2, taps, *size)) if extras else (None, None)
    arguments = (x, leaf(2, 2 * taps, *size), weight, bias, stride, padding, dilation, mask)
    ours, theirs = deform_conv2d(*arguments), reference(*arguments)
    torch.testing.assert_close(ours, theirs)
    leaves, push = [a for a in arguments if isinstance(a, torch.Tensor)], torch.randn_like(ours)
    torch.testing.assert_close(torch.autograd.grad(ours, leaves, push), torch.autograd.grad(theirs, leaves, push))


@given(pairs(1, 4), pairs(1, 2), pairs(0, 2), pairs(1, 2))
def test_the_module_starts_as_a_plain_convolution_even_after_kaiming(kernel, stride, padding, dilation):
    layer = DeformConv2d(4, 6, kernel, stride=stride, padding=padding, dilation=dilation, groups=2, offset_groups=2)
    layer.apply(lambda part: isinstance(part, torch.nn.Conv2d) and torch.nn.init.kaiming_normal_(part.weight))
    x = torch.randn(2, 4, 9, 8)
    torch.testing.assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias, stride, padding, dilation, 2))


@pytest.mark.parametrize("size", [(24, 24), (1, 1), (7, 100), (33, 600)])
@pytest.mark.parametrize("way", ["grid_sample", "corners", "torchvision"])
def test_at_zero_offset_the_slope_is_towards_the_next_pixel(size, way):
    convolve = pytest.importorskip("torchvision").ops.deform_conv2d if way == "torchvision" else deform_conv2d
    x, offset = torch.randn(1, 1, *size), torch.zeros(1, 2, *size, requires_grad=True)

    def total(offset):
        return convolve(x, offset, torch.ones(1, 1, 1, 1)).sum()

    slopes = torch.func.grad(total)(offset) if way == "corners" else torch.autograd.grad(total(offset), offset)[0]
    torch.testing.assert_close(slopes, torch.cat([F.pad(x, (0, 0, -1, 1)), F.pad(x, (-1, 1, 0, 0))], 1) - x)


def test_the_plain_formula_has_the_values_and_gradients_of_a_loop():
    x, offset, weight = (torch.randn(shape).double() for shape in [(2, 4, 6, 7), (2, 18, 6, 7), (3, 4, 3, 3)])

    def energy(convolve, x, offset):
        return convolve(x, 3 * offset, weight, None, (1, 1), (1, 1), (1, 1), None).square().sum()

    found = torch.func.grad_and_value(energy, (1, 2))(deform_conv2d, x, offset)
    expected = energy(plain, x.requires_grad_(), offset.requires_grad_())
    torch.testing.assert_close(found, (torch.autograd.grad(expected, (x, offset)), expected))


def test_bfloat16_keeps_its_place_on_a_wide_map():
    x = (torch.arange(300) % 2).expand(1, 1, 2, 300).bfloat16()
    offset = torch.tensor([0, 0.25]).view(1, 2, 1, 1).expand(1, 2, 2, 300).bfloat16()
    result = deform_conv2d(x, offset, torch.ones(1, 1, 1, 1).bfloat16())
    assert result.dtype == torch.bfloat16
    assert result[0, 0, 0, :298].tolist() == [0.25, 0.75] * 149


def test_wrong_shapes_are_named():
    x, weight = torch.rand(1, 4, 5, 5), torch.rand(2, 4, 3, 3)
    with pytest.raises(ValueError, match=r"offset must have shape \(1, 18, 3, 3\), got \(1, 18, 5, 5\)"):
        deform_conv2d(x, torch.zeros(1, 18, 5, 5), weight)
    with pytest.raises(ValueError, match="mask must have shape"):
        deform_conv2d(x, torch.zeros(1, 18, 3, 3), weight, mask=torch.ones(1, 1, 3, 3))
    with pytest.raises(ValueError, match="groups"):
        deform_conv2d(x, torch.zeros(1, 18, 3, 3), weight[:, :3])
