import pytest
import torch

from hsirestore import degrade, models
from tests.helpers import reach, shaken

SMALL = {"dim": 8, "groups": 1, "depth": 2, "heads": 2, "upsample_dim": 4}


@pytest.mark.parametrize(
    ("options", "millions"),
    [
        ({"groups": 3}, 17.1682),
        ({}, 22.5856),
        ({"groups": 5}, 28.0030),
        ({"groups": 6}, 33.4204),
        ({"spatial": False}, 13.1866),
        ({"spectral": False}, 17.7417),
        ({"deformable": False}, 22.4694),
    ],
)
def test_ssaformer_has_the_papers_parameter_counts(options, millions):
    with torch.device("meta"):
        model = models.SSAformer(102, 4, **options)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 4) == millions


@pytest.mark.parametrize("scale", [2, 3, 4, 8])
@pytest.mark.parametrize("size", [(17, 23), (3, 5), (1, 1)])
def test_ssaformer_takes_any_size(scale, size):
    assert models.SSAformer(3, scale, **SMALL)(torch.rand(1, 3, *size)).shape == (
        1,
        3,
        size[0] * scale,
        size[1] * scale,
    )


def test_a_band_mismatch_names_both_counts():
    with pytest.raises(ValueError, match="bands=31, got 103"):
        models.SSAformer(31, 2, **SMALL)(torch.rand(1, 103, 4, 4))


def test_the_bicubic_skip_starts_near_bicubic():
    x = torch.rand(1, 3, 9, 9)
    result = models.SSAformer(3, 4, bicubic_skip=True, **SMALL)(x)
    torch.testing.assert_close(result, degrade.bicubic_upsample(x, 4), atol=0.01, rtol=0)


def test_local_contrast_makes_ssaformer_work_in_any_units():
    model, x = shaken(models.SSAformer(3, 2, bicubic_skip=True, local_contrast=True, **SMALL)), torch.rand(1, 3, 9, 9)
    torch.testing.assert_close((model(500 * x + 300) - 300) / 500, model(x))


@pytest.mark.parametrize("bands", [1, 2, 36, 103])
def test_the_denoiser_computes_each_bands_features_once(bands):
    model, batches = models.MANDenoiser(), []
    for module in model.modules():
        if isinstance(module, models.DenseConnectedModule):
            module.register_forward_hook(lambda _, inputs, __: batches.append(len(inputs[0])))
    assert model(torch.rand(1, bands, 6, 5)).shape == (1, bands, 6, 5)
    assert batches == [bands] * 5


def test_only_attention_joins_the_denoisers_bands():
    x = torch.rand(1, 9, 8, 8)
    assert reach(models.MANDenoiser(attention=False), x, (0, 4)).flatten(2).any(2).sum() == 1
    assert reach(models.MANDenoiser(), x, (0, 4)).flatten(2).any(2).all()


@pytest.mark.parametrize(
    "build", [lambda **k: models.SSAformer(3, 2, **SMALL, **k), lambda **k: models.MANDenoiser(span=3, **k)]
)
def test_checkpointing_keeps_the_gradients_and_saves_memory(build):
    def run(checkpointing):
        torch.manual_seed(0)
        model, saved = build(checkpointing=checkpointing), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
            output = model(torch.rand(1, 3, 16, 16))
        output.square().sum().backward()
        return [p.grad for p in model.parameters()], sum(saved)

    (plain, kept), (recomputed, less) = run(False), run(True)
    torch.testing.assert_close(recomputed, plain)
    assert less < kept / 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: models.SSAformer(3, 5), "scale must be one of 2, 3, 4, 8, got 5"),
        (lambda: models.SSAformer(3, 2, dim=10), "multiple of heads"),
        (lambda: models.SSAformer(0, 2), "bands must be"),
        (lambda: models.MANDenoiser(span=0), "span must be"),
        (lambda: models.MANDenoiser(window=6), "multiple of 4"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
