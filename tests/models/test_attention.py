import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import models
from hsirestore.models import _attend, cross_band_attention, overlapping_attention
from tests.helpers import reach, shaken


def plain_oca(block, x, paper=False):
    """One query at a time."""
    window, wide, size = block.window, block.key_window, block.dim // block.heads
    query, key, value = block.qkv(x).unflatten(1, (3, block.heads, size)).unbind(1)
    key, value, inside = (F.pad(part, [(wide - window) // 2, wide] * 2) for part in (key, value, x[0, 0] ** 0))
    table = block.position_table.view(window + wide - 1, window + wide - 1, block.heads)
    result = torch.zeros_like(query)
    for row, column in itertools.product(range(x.shape[2]), range(x.shape[3])):
        top, left = row - row % window, column - column % window
        keys, values = (part[..., top : top + wide, left : left + wide].flatten(-2) for part in (key, value))
        bias = table[window - 1 - row % window :, window - 1 - column % window :][:wide, :wide].flatten(0, 1).T
        scores = (query[..., row, column, None] * keys).sum(2) / math.sqrt(size) + bias
        if not paper:
            scores = scores + inside[top : top + wide, left : left + wide].flatten().log().detach()
        result[..., row, column] = (scores.softmax(-1)[:, :, None] * values).sum(-1)
    return block.project(result.flatten(1, 2))


@pytest.mark.parametrize("paper", [False, True])
@given(
    st.integers(1, 9), st.integers(1, 9), st.integers(1, 7), st.sampled_from([0, 0.3, 0.5, 1]), st.sampled_from([1, 3])
)
def test_oca_equals_a_loop_over_windows(paper, height, width, window, overlap, heads):
    block = shaken(models.OverlappingCrossAttention(24, heads=heads, window=window, overlap=overlap, paper=paper))
    x = torch.randn(2, 24, height, width, dtype=torch.float64)
    expected = plain_oca(block.double(), x, paper)
    torch.testing.assert_close(block(x), expected)
    with torch.no_grad():  # where the fused kernel runs
        torch.testing.assert_close(block(x), expected)


@pytest.mark.parametrize("window", [5, 8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("gradients", [False, True])
def test_oca_of_a_uniform_image_is_the_same_at_the_border(window, dtype, gradients):
    block = shaken(models.OverlappingCrossAttention(8, heads=2, window=window, init_scale=1)).to(dtype)
    with torch.set_grad_enabled(gradients):
        result = block(torch.randn(1, 8, 1, 1).expand(1, 8, 27, 30).to(dtype))
    middle = result[..., 12:13, 12:13].expand_as(result)
    torch.testing.assert_close(result, middle, atol=8 * torch.finfo(dtype).eps, rtol=0)


def test_oca_in_chunks_equals_the_loop(monkeypatch):
    monkeypatch.setattr(overlapping_attention, "_CPU_CHUNK", 5000)
    block, x = shaken(models.OverlappingCrossAttention(12, heads=4)), torch.randn(2, 12, 13, 11)
    with torch.no_grad():
        torch.testing.assert_close(block(x), plain_oca(block, x))


@pytest.mark.parametrize("paper", [False, True])
def test_scores_in_parts_have_the_values_and_gradients_of_the_loop(monkeypatch, paper):
    monkeypatch.setattr(_attend, "_CPU_SCORES", 20000)
    block = shaken(models.OverlappingCrossAttention(12, heads=4, paper=paper)).double()
    x = torch.randn(2, 12, 13, 11, dtype=torch.float64, requires_grad=True)
    results = block(x), plain_oca(block, x, paper)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), [x, *block.parameters()]) for y in results))


def test_oca_pads_the_head_size_for_fused_kernels(monkeypatch):
    sizes, original = [], F.scaled_dot_product_attention
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda q, *a, **k: sizes.append(q.shape[-1]) or original(q, *a, **k)
    )
    models.OverlappingCrossAttention(180).requires_grad_(False)(torch.randn(1, 180, 5, 5))
    assert sizes == [48]


@pytest.mark.parametrize("block", [models.OverlappingCrossAttention, models.SpatialAttentionBlock])
def test_a_pixel_sees_exactly_its_overlapping_window(block):
    seen = reach(block(8, heads=2), torch.randn(1, 8, 15, 15), (0, slice(None), 7, 7))[0].any(0)
    expected = torch.zeros(15, 15, dtype=torch.bool)
    expected[4:11, 4:11] = True
    assert seen.equal(expected)


@pytest.mark.parametrize("pool", [1, 3])
def test_the_spectral_gate_sees_the_whole_image_and_only_scales_channels(pool):
    block, x = shaken(models.DeformableSpectralAttention(12, pool=pool)).double(), torch.randn(1, 12, 12, 12).double()
    assert reach(block, x, (0, slice(None), 0, 0))[0].any(0).all()
    gate = block(x) / block.features(x)
    torch.testing.assert_close(gate, gate[..., :1, :1].expand_as(gate))
    assert ((gate > 0) & (gate < 1)).all()


def test_a_block_counts_its_identity_path_once():
    block, x = models.SpatialSpectralBlock(8), torch.randn(1, 8, 6, 6)
    with torch.no_grad():
        for layer in (block.spatial.attention.project, block.spatial.mlp[2], block.spectral.features[2], block.mlp[2]):
            layer.weight.zero_()
            layer.bias.zero_()
    torch.testing.assert_close(block(x), x)


def plain_cross_band(block, x):
    """One band, head and region at a time."""
    query, key, value = (
        F.conv3d(x, block.qkv.weight[..., None], block.qkv.bias).unflatten(1, (3, block.heads, -1)).unbind(1)
    )
    result, (bands, height, width) = torch.zeros_like(value), x.shape[2:]
    side = block.window or max(height, width)
    places = itertools.product(
        range(len(x)), range(block.heads), range(bands), range(0, height, side), range(0, width, side)
    )
    for image, head, band, top, left in places:
        q, k, v, out = (t[image, head, :, :, top : top + side, left : left + side] for t in (query, key, value, result))
        near = [t for t in range(band - block.span // 2, band - block.span // 2 + block.span) if 0 <= t < bands]
        cosines = torch.stack([F.cosine_similarity(q[:, band].flatten(), k[:, t].flatten(), 0) for t in near])
        gaussian = (-((torch.tensor(near) - band) ** 2) / (2 * block.log_width[head, 0].exp() ** 2)).exp()
        weights = (cosines * block.log_temperature[head, 0].exp()).exp() * gaussian
        out[:, band] = (v[:, near] * (weights / weights.sum())[:, None, None]).sum(1)
    return F.conv3d(result.flatten(1, 2), block.project.weight[..., None], block.project.bias)


@pytest.mark.parametrize(("span", "heads", "window"), [(5, 1, None), (4, 2, 3), (35, 2, 4), (1, 1, 2)])
def test_cross_band_attention_equals_a_loop_over_bands(span, heads, window, monkeypatch):
    block = shaken(models.CrossBandAttention(8, span=span, heads=heads, window=window)).double()
    x = torch.randn(2, 8, 7, 5, 6, dtype=torch.float64)
    expected = plain_cross_band(block, x)
    torch.testing.assert_close(block(x), expected)
    monkeypatch.setattr(cross_band_attention, "_MAX_SCORES", 200)
    with torch.no_grad():
        torch.testing.assert_close(block(x), expected)


@pytest.mark.parametrize("block", [models.CrossBandAttention, models.MemoryAugmentedAttention])
@pytest.mark.parametrize(("band", "expected"), [(6, [4, 5, 6, 7, 8]), (0, [0, 1, 2])])
def test_a_band_sees_exactly_its_span(block, band, expected):
    seen = reach(block(8, span=5), torch.randn(1, 8, 12, 4, 4), (0, slice(None), band))
    assert seen.any(1).flatten(2).any(2)[0].nonzero().flatten().tolist() == expected


def test_memory_attention_is_equation_5_at_each_pixel():
    block, x = models.MemoryAttention(8), torch.randn(2, 8, 3, 4)
    recalled = (block.query(x).movedim(1, -1) @ block.memory).softmax(-1) @ block.memory.T
    torch.testing.assert_close(block(x), block.project(recalled.movedim(-1, 1)))
    assert reach(block, x, (0, slice(None), 1, 2)).any(1).nonzero().tolist() == [[0, 1, 2]]


def test_a_dense_module_sees_one_pixel_further_for_each_layer():
    seen = reach(models.DenseConnectedModule(16, layers=3), torch.randn(1, 16, 11, 11), (0, slice(None), 5, 5))
    assert seen[0].any(0).any(0).nonzero().flatten().tolist() == list(range(2, 9))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_more_windows_than_a_cuda_kernel_takes(monkeypatch, is_compiled):
    module, x = shaken(models.OverlappingCrossAttention(2, heads=1, window=1)), torch.rand(1, 2, 257, 256)
    attend, batches = F.scaled_dot_product_attention, []

    def counted(query, *arguments, **options):
        batches.append(len(query))
        return attend(query, *arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", counted)
    if is_compiled:
        found = torch.compile(module, fullgraph=True, backend="eager")(x.requires_grad_())
        expected = module.project(module.qkv(x)[:, 4:])  # a window of one pixel attends to itself
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), x) for output in (found, expected)))
    else:
        module.to("meta")(x.to("meta"))
    assert batches == [65535, 257 * 256 - 65535]


def test_sert_splits_its_strips_too(monkeypatch):
    attend, batches = F.scaled_dot_product_attention, []
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda q, *a, **k: batches.append(len(q)) or attend(q, *a, **k)
    )
    with torch.device("meta"):
        models.SERT(8, dim=16, depths=[1], windows=[4], strips=[1], heads=2, slots=4)(torch.rand(1, 8, 600, 600))
    assert max(batches) == 65535
