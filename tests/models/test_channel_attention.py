import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import models
from tests.helpers import shaken


def sampled(layer, x, confined):
    """A 1×1 DC by sampling. Its confinement is that of a single pixel."""
    offset, logits = F.conv2d(x, layer.predict.weight, layer.predict.bias, padding=1).split([2, 1], 1)
    offset, mask = ((2 * offset).tanh() / 2, 0.5 + logits.sigmoid()) if confined else (offset, 2 * logits.sigmoid())
    return models.deform_conv2d(x, offset, layer.weight, mask=mask)


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("spread", [0, 0.3, 3])  # offsets at the kink, on the pixel, and off it
def test_the_closed_form_has_the_values_and_gradients_of_sampling(paper, spread):
    block, x = models.ChannelAttention(12, paper=paper).double(), torch.randn(9, 12, 2, 2, dtype=torch.float64)
    first, second, _ = block.children()
    for layer in (first, second):
        layer.predict.weight.data.normal_(std=spread)
    hidden = F.leaky_relu(sampled(first, x.mean((2, 3), keepdim=True), not paper), 0 if paper else 0.1)
    results = block(x), x * sampled(second, hidden, not paper).sigmoid()
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), list(block.parameters())) for y in results))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4))
def test_it_pools_as_torch_does(height, width, pool):
    block, x = models.ChannelAttention(6, deformable=False, pool=pool), torch.randn(2, 6, height, width)
    first, second, _ = block.children()
    gate = second(F.leaky_relu(first(F.adaptive_avg_pool2d(x, pool)), 0.1)).sigmoid()
    torch.testing.assert_close(block(x), x * gate.mean((2, 3), keepdim=True))

    block = shaken(models.ChannelAttention(6, pool=pool, paper=True))
    first, second, _ = block.children()
    gate = sampled(second, sampled(first, F.adaptive_avg_pool2d(x, pool), False).relu(), False).sigmoid()
    torch.testing.assert_close(block(x), x * gate.mean((2, 3), keepdim=True))


@pytest.mark.parametrize("pool", [1, 3])
@pytest.mark.parametrize("push", [-50.0, 50.0, None])
def test_neither_wild_offsets_nor_negative_units_kill_the_gate(pool, push):
    def variation(**options):
        torch.manual_seed(0)
        block, x = models.ChannelAttention(12, pool=pool, **options), 1 + 3 * torch.rand(9, 12, pool, pool)
        first, second, _ = block.children()
        if push is None:
            first.weight.data = -first.weight.abs()
        else:
            for layer in (first, second):
                layer.predict.bias.data.fill_(push)
        return (block(x) / x)[..., 0, 0].std(0).min()

    assert variation(paper=True) == 0
    assert variation() > 1e-4


@pytest.mark.parametrize("pool", [1, 3])
def test_a_confined_gate_has_the_papers_parameters_and_starts_as_it_does(pool):
    free, confined = (models.ChannelAttention(12, pool=pool, paper=True, confined=each) for each in (False, True))
    confined.load_state_dict(dict(free.named_parameters()))
    x = torch.rand(2, 12, 5, 5)
    torch.testing.assert_close(confined(x), free(x))


def test_the_gates_survive_a_script_that_initialises_every_convolution():
    for _ in range(20):
        block = models.DeformableSpectralAttention(24)
        for layer in block.modules():
            if isinstance(layer, torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
        block(torch.rand(2, 24, 8, 8)).square().sum().backward()
        assert all(parameter.grad.any() for parameter in block.gate.parameters())
