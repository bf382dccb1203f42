"""What every block, network and loss owes to a GPU and to other people's training code."""

import copy
import pickle
from functools import partial

import pytest
import torch

from hsirestore import losses, models
from tests.helpers import DEVICES, reach, shaken

FLAT, DEEP = (2, 8, 7, 9), (2, 8, 5, 7, 9)
SMALL = {"dim": 8, "groups": 1, "depth": 1, "heads": 2, "upsample_dim": 4}
BLOCKS = {
    "OCA": (lambda: models.OverlappingCrossAttention(8, heads=1), FLAT),
    "SAB": (lambda: models.SpatialAttentionBlock(8, heads=2, window=6), FLAT),
    "SEB": (lambda: models.DeformableSpectralAttention(8), FLAT),
    "SEB pooled": (lambda: models.DeformableSpectralAttention(8, pool=3), FLAT),
    "SEB of the paper": (lambda: models.DeformableSpectralAttention(8, paper=True), FLAT),
    "gate": (lambda: models.ChannelAttention(8), FLAT),
    "SSAB": (lambda: models.SpatialSpectralBlock(8), FLAT),
    "SSAG": (lambda: models.SpatialSpectralGroup(8, depth=1), FLAT),
    "DC": (lambda: models.DeformConv2d(8, 8), FLAT),
    "DCM": (lambda: models.DenseConnectedModule(8), FLAT),
    "memory": (lambda: models.MemoryAttention(8), FLAT),
    "cross-band": (lambda: models.CrossBandAttention(8, span=3, window=4), DEEP),
    "MAN": (lambda: models.MemoryAugmentedAttention(8, span=3), DEEP),
    "MANDenoiser": (lambda: models.MANDenoiser(span=3, dim=8, layers=1, heads=1), FLAT),
    "ComponentDenoiser": (lambda: models.ComponentDenoiser(8, dim=4), FLAT),
    "ComponentDenoiser informed": (lambda: models.ComponentDenoiser(8, dim=4, scales=4, informed=True), FLAT),
}
BASELINES = {  # in evaluation mode, where none draws random numbers or mixes a batch
    "SSPSR": (lambda: models.SSPSR(8, 2, dim=64, depth=1, group_size=5).eval(), FLAT),
    "MSDformer": (lambda: models.MSDformer(8, 2, dim=64, depth=2, heads=2, group_size=5).eval(), FLAT),
    "GDRRN": (lambda: models.GDRRN(8, 2, dim=8, recursions=2).eval(), FLAT),
    "FCNN3D": (lambda: models.FCNN3D(2).eval(), (2, 3, 3, 4)),
    "SERT": (lambda: models.SERT(8, dim=16, depths=[2], windows=[4], strips=[2], heads=2, slots=4).eval(), FLAT),
    "PartialDNet": (lambda: models.PartialDNet().eval(), (2, 3, 3, 4)),
    "QRNN3D": (lambda: models.QRNN3D(dim=2, levels=1).eval(), (2, 3, 5, 7)),
    "HSDT": (lambda: models.HSDT(dim=4, levels=1, bands=3).eval(), (2, 3, 5, 7)),
}
NETWORKS = (
    BLOCKS
    | BASELINES
    | {
        "BandUpscaler": (lambda: models.BandUpscaler(2, dim=4, depth=1), FLAT),
        "SSAformer": (lambda: models.SSAformer(8, 2, **SMALL), FLAT),
        "SSAformer with skip": (lambda: models.SSAformer(8, 2, bicubic_skip=True, local_contrast=True, **SMALL), FLAT),
    }
)
LOSSES = {
    name: (partial(getattr(losses, name), *[4] * (name == "ERGASLoss")), (2, 3, 12, 13))
    for name in losses.__all__
    if name.endswith("Loss")
}
PAIRED = LOSSES.keys() - {"TotalVariationLoss"}


@pytest.fixture(params=list(NETWORKS | LOSSES))
def case(request):
    """A module and its inputs."""
    build, shape = (NETWORKS | LOSSES)[request.param]
    return shaken(build()), [torch.rand(shape) for _ in range(2 if request.param in PAIRED else 1)]


def with_gradient(module, inputs):
    first = inputs[0].clone().requires_grad_()
    output = module(first, *inputs[1:])
    output.float().square().sum().backward()
    return output, first.grad


def test_the_meta_device_needs_no_value(case):
    module, inputs = case
    shape = module(*inputs).shape
    output, gradient = with_gradient(module.to("meta"), [x.to("meta") for x in inputs])
    assert (output.shape, output.device.type, gradient.device.type) == (shape, "meta", "meta")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(case, device, dtype):
    module, inputs = case
    expected, first = module(*inputs), inputs[0].to(device).requires_grad_()
    with torch.autocast(device, dtype):
        output = module.to(device)(first, *(x.to(device) for x in inputs[1:]))
    output.float().mean().backward()
    torch.testing.assert_close(output.float().cpu(), expected, atol=0.1, rtol=0.05)
    assert first.grad.isfinite().all()


@pytest.mark.parametrize("variant", ["float64", "channels-last", "pickled", "compiled", *DEVICES[1:]])
def test_the_same_values_and_gradients(case, variant, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # whose rounding can tip a value over a kink
    module, inputs = case
    before = copy.deepcopy(inputs)
    expected = with_gradient(module, inputs)
    if variant == "channels-last":
        has_3d = any(parameter.ndim == 5 for parameter in module.parameters())
        module = module.to(memory_format=torch.channels_last_3d if has_3d else torch.channels_last)
        inputs = [x.movedim(1, -1).contiguous().movedim(-1, 1) for x in inputs]
    elif variant == "pickled":
        module = pickle.loads(pickle.dumps(module))
    elif variant == "compiled":
        torch.compiler.reset()
        module = torch.compile(module, fullgraph=True, backend="aot_eager")
    else:
        place = torch.float64 if variant == "float64" else variant
        module, inputs = module.to(place), [x.to(place) for x in inputs]
    found = with_gradient(module, inputs)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=2e-4, check_dtype=False, check_device=False)
    assert found[0].dtype == inputs[0].dtype
    torch.testing.assert_close(inputs, before, atol=0, rtol=0, check_dtype=False, check_device=False)


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (3, 5), (17, 23)])
def test_a_block_keeps_any_shape(name, size):
    build, shape = BLOCKS[name]
    x = torch.rand(*shape[:-2], *size)
    result = build()(x)
    assert result.shape == x.shape
    assert result.isfinite().all()


@pytest.mark.parametrize("name", NETWORKS)
def test_images_in_a_batch_stay_apart(name):
    build, shape = NETWORKS[name]
    seen = reach(shaken(build()), torch.rand(shape), 1)
    assert seen[1].any()
    assert not seen[0].any()


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_learns_from_the_start(name):
    build, shape = NETWORKS[name]
    module = build()
    module(torch.randn(shape)).square().sum().backward()
    assert [name for name, value in module.named_parameters() if value.requires_grad and not value.grad.any()] == []


@pytest.mark.parametrize("name", NETWORKS)
def test_bad_input_is_named(name):
    build, shape = NETWORKS[name]
    for x in (torch.rand(shape[1:]), torch.rand(0, *shape[1:])):
        with pytest.raises(ValueError, match=r"takes a non-empty \(N, "):
            build()(x)
    for x in (torch.ones(shape, dtype=torch.int16), torch.rand(shape).numpy()):
        with pytest.raises(TypeError, match="takes"):
            build()(x)
