"""Every block and network under the tools that people use on their own networks."""

import copy

import pytest
import torch
from fvcore.nn import FlopCountAnalysis
from torch import nn
from torch.nn.utils import parametrizations, prune, spectral_norm
from torch.utils.flop_counter import FlopCounterMode

from hsirestore import degrade, models
from tests.helpers import shaken
from tests.test_every_module import NETWORKS

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit:FutureWarning")


@pytest.fixture(params=list(NETWORKS))
def case(request):
    build, shape = NETWORKS[request.param]
    return shaken(build()), torch.rand(shape)


def children(module):
    """All that can be called, but for the layer that MSDformer's authors never call."""
    dead = [module.mixers[0]] if isinstance(module, models.MSDformer) else []
    return {
        name: child
        for name, child in module.named_modules()
        if child not in dead and not isinstance(child, nn.ModuleList)
    }


def weighted(module):
    return {
        name: child
        for name, child in children(module).items()
        if isinstance(child, nn.modules.conv._ConvNd | nn.Linear)
    }


@pytest.mark.parametrize("gradients", [False, True])
def test_every_forward_hook_fires_and_keeps_what_it_saw(case, gradients):
    (module, x), seen = case, []
    for name, child in children(module).items():
        child.register_forward_hook(
            lambda _, ins, out, name=name: seen.extend((name, y, y.clone()) for y in (*ins, out))
        )
    with torch.set_grad_enabled(gradients):
        module(x)
    assert {name for name, _, _ in seen} == children(module).keys()
    assert [name for name, kept, then in seen if not torch.equal(kept, then)] == []


def test_every_backward_hook_fires(case):
    (module, x), seen = case, set()
    for name, child in children(module).items():
        child.register_full_backward_hook(lambda *_, name=name: seen.add(name))
    module(x.requires_grad_()).square().sum().backward()
    assert seen == children(module).keys()


@pytest.mark.parametrize(
    "rewrite",
    [lambda layer: prune.l1_unstructured(layer, "weight", 0.3), spectral_norm, parametrizations.spectral_norm],
)
def test_a_rewritten_weight_is_used_and_learns(case, rewrite):
    module, x = case
    plain, layers = copy.deepcopy(module), weighted(module)
    for layer in layers.values():
        rewrite(layer.train())
    for _ in range(2):  # a weight that was read outside its layer's call would be stale the second time
        module(x).square().sum().backward()
    result = module.eval()(x)
    for name, layer in layers.items():
        assert all(parameter.grad is not None for parameter in layer.parameters())
        plain.get_submodule(name).weight.data = layer.weight.detach()
    torch.testing.assert_close(result, plain(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("images", [1, 16])  # for which a CPU takes different kernels
def test_gradients_have_their_weights_strides_or_ddp_would_warn(name, images):
    build, shape = NETWORKS[name]
    module = build()
    module(torch.rand(images, *shape[1:])).square().sum().backward()
    trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    assert [name for name, weight in trained.items() if weight.grad.stride() != weight.stride()] == []


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("order", [list, reversed])
def test_resetting_every_part_is_as_building_anew(name, order, monkeypatch):
    """With each random draw replaced by a constant that shows its parameters."""
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda self, low=0, high=1, **_: self.fill_(high))
    monkeypatch.setattr(torch.Tensor, "normal_", lambda self, mean=0, std=1, **_: self.fill_(mean + 2 * std))
    fresh, used = (NETWORKS[name][0]() for _ in range(2))
    for tensor in used.state_dict().values():
        tensor.fill_(7)
    for part in order(list(used.modules())):
        if hasattr(part, "reset_parameters"):
            part.reset_parameters()
    torch.testing.assert_close(used.state_dict(), fresh.state_dict(), atol=0, rtol=0)


def test_two_flop_counters_agree_and_see_every_layer(case):
    module, x = case
    traced = FlopCountAnalysis(module, x).unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    assert all(traced.by_module()[name] > 0 for name in weighted(module))
    products = sum(traced.by_operator()[kind] for kind in ("conv", "linear", "matmul", "bmm"))
    with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        module(x)
    if any(isinstance(part, models.OverlappingCrossAttention) for part in module.modules()):
        assert 2 * products <= counter.get_total_flops() < 5 * products  # with the zeros that pad its heads of 2 to 8
    else:
        assert counter.get_total_flops() == 2 * products


def test_convolutions_are_of_the_exact_type_that_counters_such_as_thop_look_up():
    for network in (NETWORKS["SSAformer with skip"][0](), models.MANDenoiser()):
        assert {type(x) for x in weighted(network).values() if not isinstance(x, models.DeformConv2d)} == {nn.Conv2d}


def test_the_flops_of_attention_by_hand():
    block, pixels = models.OverlappingCrossAttention(12, heads=2, window=8), 16 * 24
    counted = FlopCountAnalysis(block, torch.rand(1, 12, 16, 24)).unsupported_ops_warnings(False).total()
    assert counted == pixels * (4 * 12 * 12 + 2 * 12**2 * 12)


@pytest.mark.parametrize(
    "resizing",
    [degrade.BicubicUpsample(2), degrade.BicubicDownsample(2), degrade.Resize((5, 7)), degrade.Downsample(2)],
    ids=repr,
)
def test_a_network_that_resizes_is_counted(resizing):
    network, x = nn.Sequential(resizing, nn.Conv2d(3, 4, 1)), torch.rand(1, 3, 6, 8)
    counted = FlopCountAnalysis(network, x).unsupported_ops_warnings(False).by_module()
    assert counted["1"] == 3 * network(x).numel()


def test_torch_fx_gives_a_graph_for_any_size(case):
    module, x = case
    only_x = {"level": None, "correlation": None} if isinstance(module, models.ComponentDenoiser) else {}
    graph = torch.fx.symbolic_trace(module, only_x)
    for cube in (x, x[:1, ..., 1:, 2:]):
        torch.testing.assert_close(graph(cube, *only_x.values()), module(cube))
