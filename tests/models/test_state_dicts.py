"""A `state_dict` says which arithmetic its weights were trained with."""

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from hsirestore import models
from tests.helpers import ROOT, shaken

STORED = ROOT / "tests/stored/blocks-0.2.0"


def users_network(**options):
    """As 0.2.0 built it, to write the stored files."""
    return nn.Sequential(
        nn.Conv2d(3, 6, 1),
        models.SpatialAttentionBlock(6, heads=2, window=4, mlp_ratio=1, **options),
        models.DeformableSpectralAttention(6),
        models.DeformableSpectralAttention(6, confined=True),
        models.DeformableSpectralAttention(6, confined=True, pool=2),
        models.DeformableSpectralAttention(6, deformable=False),
        models.SpatialSpectralGroup(6, depth=1, heads=1, window=2, mlp_ratio=1, spectral_scale=1.0),
        models.DeformConv2d(6, 4, 1),
        models.DenseConnectedModule(4, layers=1),
        models.MemoryAttention(4, slots=2),
    )


def old_weights():
    return safetensors.torch.load_file(STORED / "state_dict.safetensors")


def through_safetensors(module):
    return safetensors.torch.load(safetensors.torch.save(module.state_dict()))


def assert_gives_the_old_outputs(network):
    outputs = safetensors.torch.load_file(STORED / "outputs.safetensors")
    x = outputs["input"]
    for name, layer in network.named_children():
        torch.testing.assert_close(layer(x), outputs[name])
        x = outputs[name]


@pytest.mark.parametrize("on_meta", [False, True])
def test_weights_of_0_2_0_give_their_outputs_and_again_once_saved_anew(on_meta):
    weights = old_weights()
    with torch.device("meta" if on_meta else "cpu"):
        first, second = users_network(), users_network()
    first.load_state_dict(weights, assign=on_meta)
    second.load_state_dict(through_safetensors(first), assign=on_meta)
    assert_gives_the_old_outputs(first)
    assert_gives_the_old_outputs(second)
    assert weights.keys() == old_weights().keys()


def test_a_network_that_0_2_0_pickled_gives_its_outputs():
    network = torch.load(STORED / "pickled.pt", weights_only=False)
    assert_gives_the_old_outputs(network)
    rebuilt = users_network()
    rebuilt.load_state_dict(network.state_dict())
    assert_gives_the_old_outputs(rebuilt)


def test_new_weights_bring_the_new_arithmetic_back():
    new, used, x = shaken(users_network()), users_network(), torch.randn(2, 3, 5, 7)
    used.load_state_dict(old_weights())
    used.load_state_dict(through_safetensors(new))
    torch.testing.assert_close(used(x), new(x), atol=0, rtol=0)


def test_a_stated_argument_counts_for_weights_without_a_record():
    network = users_network(paper=False)
    network.load_state_dict(old_weights())
    assert (network[1].attention.paper, network[2].gate.paper) == (False, True)


def test_a_block_whose_weights_are_left_out_keeps_its_defaults():
    network = users_network()
    some = {name: x for name, x in old_weights().items() if name.startswith("2.") or name.endswith("bias")}
    network.load_state_dict(some, strict=False)
    assert (network[1].attention.paper, network[2].gate.paper) == (False, True)


@pytest.mark.parametrize(
    ("block", "saved", "built", "message"),
    [
        (models.SpatialAttentionBlock, {}, {"window": 8}, "saved with window=5.*has window=8"),
        (models.SpatialAttentionBlock, {}, {"window": 6, "overlap": 0}, "saved with window=5.*has window=6"),
        (models.SpatialAttentionBlock, {}, {"paper": True}, "saved with paper=False, but.*paper=True"),
        (models.ChannelAttention, {"paper": True}, {"confined": True}, "saved with confined=False"),
    ],
)
def test_an_argument_that_contradicts_the_weights_is_named(block, saved, built, message):
    with pytest.raises(RuntimeError, match=message):
        block(8, **built).load_state_dict(through_safetensors(block(8, **saved)))


def test_weights_without_their_table_fit_another_window():
    small, large = (models.OverlappingCrossAttention(8, window=side) for side in (5, 8))
    rest = {name: x for name, x in small.state_dict().items() if name != "position_table"}
    large.load_state_dict(rest, strict=False)
    models.OverlappingCrossAttention(8, window=8).load_state_dict(large.state_dict())
    assert large.qkv.weight.equal(small.qkv.weight)


def test_old_weights_for_another_window_are_named():
    network = users_network()
    network[1] = models.SpatialAttentionBlock(6, heads=2, window=8, mlp_ratio=1)
    with pytest.raises(RuntimeError, match="another window"):
        network.load_state_dict(old_weights())


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("start", [torch.clone, torch.zeros_like])
def test_the_record_survives_a_moving_average_of_every_entry(is_old, dtype, start):
    network, loaded = users_network().to(dtype), users_network()
    if is_old:
        network.load_state_dict(old_weights())
    state = network.state_dict()
    average = {name: start(x) for name, x in state.items()}
    for _ in range(50):
        for name, x in average.items():
            x.mul_(0.99).add_(state[name], alpha=0.01)
    loaded.load_state_dict(average)
    for found, expected in zip(loaded.buffers(), network.buffers(), strict=True):
        torch.testing.assert_close(found.to(dtype), expected)


def test_an_average_made_before_the_old_weights_came_gets_their_arithmetic():
    network, by_hand, loaded = users_network(), users_network(), users_network()
    averaged = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.9))
    network.load_state_dict(old_weights())
    for _ in range(40):
        averaged.update_parameters(network)
        for average, latest in zip(by_hand.state_dict().values(), network.state_dict().values(), strict=True):
            average.lerp_(latest, 0.9)
    loaded.load_state_dict(by_hand.state_dict())
    for each in (averaged.module, by_hand, loaded):
        assert_gives_the_old_outputs(each)


def test_a_functional_call_takes_the_arithmetic_of_its_state():
    old, x = users_network(), torch.randn(2, 3, 5, 7)
    old.load_state_dict(old_weights())
    torch.testing.assert_close(torch.func.functional_call(users_network(), old.state_dict(), x, strict=True), old(x))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit")
@pytest.mark.parametrize("tool", ["fx", "jit", "export"])
def test_a_graph_keeps_the_record(tool):
    new, loaded, x = shaken(users_network()), users_network(), torch.randn(2, 3, 5, 7)
    graph = {
        "fx": lambda: torch.fx.symbolic_trace(new),
        "jit": lambda: torch.jit.trace(new, x),
        "export": lambda: torch.export.export(new, (x,)).module(),
    }[tool]()
    loaded.load_state_dict(graph.state_dict())
    torch.testing.assert_close(loaded(x), new(x))


@pytest.mark.parametrize("record", [torch.zeros(4), torch.tensor([1, torch.nan, 5, 7]), torch.ones(5)])
def test_a_damaged_record_is_refused(record):
    block = models.OverlappingCrossAttention(8)
    with pytest.raises(ValueError, match="damaged"):
        block.load_state_dict(block.state_dict() | {"arithmetic": record})
