"""The baselines against their authors' code, and what holds of each in any clone."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hsirestore import degrade, models
from hsirestore.models.authors import BASELINES as BY_NAME
from hsirestore.models.baselines import partial_dnet
from tests.helpers import external, reach, shaken
from tests.test_every_module import BASELINES


def reference(name):
    file = np.load(external(f"references/{name}.npz"))
    arrays = {key: torch.from_numpy(file[key]) for key in file.files}
    state = {key.removeprefix("state/"): value for key, value in arrays.items() if "/" in key}
    return arrays, state


def assert_close(found, expected):
    torch.testing.assert_close(found, expected.reshape(found.shape), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", BY_NAME)
def test_the_authors_weights_give_the_authors_output(name):
    arrays, state = reference(name)
    x, expected = arrays["input"], arrays["output"]
    model = models.from_authors(name, state, **({"scale": 2} if name in ("gdrrn", "fcnn3d") else {}))
    if name == "fcnn3d":
        x, expected = (cube[..., 0].movedim(-1, 1) for cube in (x, expected))
    assert_close(getattr(model, "body", model)(x.reshape(1, *x.shape[-3:])), expected)


def test_the_other_outputs_of_the_authors_code():
    arrays, state = reference("hsdt")
    assert_close(models.from_authors("hsdt", state, learned_query=False)(arrays["input"][0]), arrays["output_flex"])
    arrays, state = reference("partial_dnet")
    assert_close(models.from_authors("partial_dnet", state).noise_levels(arrays["input"][None]), arrays["noise_level"])


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: models.SSPSR(128, 4), 13_564_392),
        (lambda: models.MSDformer(128, 4), 15_526_788),
        (lambda: models.MSDformer(128, 4, overlap=0), 14_901_473),
        (lambda: models.GDRRN(31, 4), 218_880),
        (lambda: models.FCNN3D(2), 39_405),
        (lambda: models.SERT(31), 1_905_319),
        (lambda: models.PartialDNet().denoiser, 1_286_177),
        (lambda: models.PartialDNet().estimator, 176_209),
        (lambda: models.QRNN3D(), 860_453),
        (lambda: models.HSDT(dim=8), 134_350),
        (lambda: models.HSDT(), 521_158),
        (lambda: models.HSDT(levels=3), 2_094_786),
    ],
)
def test_published_parameter_counts(build, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build().parameters()) == count


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (17, 10)])
def test_any_height_and_width(name, size):
    build, shape = BASELINES[name]
    model = build()
    scale = getattr(model, "scale", 1)
    result = model(torch.rand(1, shape[1], *size))
    assert result.shape == (1, shape[1], size[0] * scale, size[1] * scale)
    assert result.isfinite().all()


@pytest.mark.parametrize("name", ["FCNN3D", "PartialDNet", "QRNN3D", "HSDT"])
@pytest.mark.parametrize("bands", [1, 2, 19, 37])
def test_any_band_count(name, bands):
    assert BASELINES[name][0]()(torch.rand(1, bands, 2, 3)).shape[1] == bands


@pytest.mark.parametrize("network", [models.SSPSR, models.MSDformer])
@pytest.mark.parametrize(("bands", "scale"), [(1, 2), (8, 3), (9, 4), (14, 8), (15, 2)])
def test_any_grouping_and_scale(network, bands, scale):
    assert network(bands, scale, dim=6, depth=1)(torch.rand(1, bands, 2, 3)).shape == (1, bands, 2 * scale, 3 * scale)


@pytest.mark.parametrize("name", BASELINES)
def test_save_and_load(name):
    build, shape = BASELINES[name]
    model, x = shaken(build()).train(), torch.rand(shape)
    model(x)  # which moves batch norm's statistics
    models.save(model, "model.safetensors")
    torch.testing.assert_close(models.load("model.safetensors")(x), model.eval()(x))


@pytest.mark.parametrize("name", BASELINES)
def test_in_training_every_parameter_that_wants_a_gradient_gets_one(name):
    """Or `DistributedDataParallel` would wait for it."""
    build, shape = BASELINES[name]
    model = build().train()
    model(torch.rand(shape if name != "HSDT" else (2, 3, 4, 4))).sum().backward()
    assert [key for key, value in model.named_parameters() if value.requires_grad and value.grad is None] == []


class TestSteps:
    """Each against a slow and obvious twin, or by what it can see."""

    def test_sspsr_averages_overlapping_groups(self):
        model, x, seen = models.SSPSR(17, 2, dim=4, depth=1), torch.rand(1, 17, 3, 4), []
        model.trunk.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
        model(x)
        parts = torch.full((3, 17, 3, 4), torch.nan)
        for number, start in enumerate([0, 6, 9]):
            parts[number, start : start + 8] = model.branch_output(model.branch(x[:, start : start + 8]))[0]
        torch.testing.assert_close(seen[0][0], parts.nanmean(0))

    def test_msdformer_averages_overlapping_groups(self):
        model, seen = models.MSDformer(17, 2, dim=6, depth=1), []
        for number, conv in enumerate(model.embed.to_bands):
            conv.register_forward_hook(lambda _, __, output, number=number: torch.full_like(output, 6.0 * (number + 1)))
        model.embed.output.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
        model(torch.rand(1, 17, 1, 1))
        assert seen[0].flatten().tolist() == [6] * 6 + [9, 9, 12] + [15] * 5 + [18] * 3

    def test_msdformers_dead_parameters_are_just_those_named(self):
        model = shaken(models.MSDformer(8, 2, dim=6, depth=2, heads=2))
        model(torch.rand(1, 8, 4, 4)).square().sum().backward()
        assert [key for key, value in model.named_parameters() if value.grad is None] == [
            "mixers.0.weight",
            "mixers.0.bias",
        ]
        assert model.blocks[0].qkv.weight.grad.flatten(1).any(1).tolist() == [False] * 6 + [True] * 12

    def test_gdrrn_rectifies_both_skips(self):
        body, x = models.GDRRN(3, 1, dim=4, recursions=2).body, torch.randn(1, 3, 5, 5)
        first = features = F.relu(body.embed(F.relu(x)))
        for _ in range(2):
            features = first + body.second(F.relu(body.first(F.relu(features))))
        torch.testing.assert_close(body(x), F.relu(x) + body.output(F.relu(features)))

    def test_fcnn3d_mirrors_the_bicubic_enlargement(self):
        model, x = models.FCNN3D(2), torch.rand(1, 5, 4, 3)
        padded = np.pad(degrade.bicubic_upsample(x, 2), [(0, 0), (4, 4), (6, 6), (6, 6)], "symmetric")
        torch.testing.assert_close(model(x), model.body(torch.from_numpy(padded)))

    def test_sert_attends_within_strips_and_rolls_without_a_mask(self):
        model = shaken(models.SERT(2, dim=8, depths=[2], windows=[4], strips=[1], heads=2)).eval()
        (plain, rolled), x = model.stages[0], torch.rand(1, 8, 8, 8)
        rows, columns = (torch.zeros(8, 8, dtype=torch.bool) for _ in range(2))
        rows[1, :4] = columns[:4, 2] = True
        for attention, strip in ((plain.wide, rows), (plain.tall, columns)):
            assert torch.equal(reach(lambda x, f=attention: f(x, x, x), x[:, :4], (0, 0, 1, 2))[0].any(0), strip)
        assert reach(rolled, x, (0, 0, 0, 0))[0].any(0).any(1).tolist() == [True] * 2 + [False] * 4 + [True] * 2

    def test_sert_pads_by_reflection(self):
        model, x = BASELINES["SERT"][0](), torch.rand(1, 8, 6, 5)
        torch.testing.assert_close(model(x), model(F.pad(x, (0, 3, 0, 2), "reflect"))[..., :6, :5])

    def test_sert_drops_branches_only_in_training(self):
        model = models.SERT(2, dim=8, depths=[2], windows=[2], strips=[1], heads=2, drop_path=0.5)
        x = torch.rand(1, 2, 2, 2).expand(64, -1, -1, -1)
        assert len(model(x).round(decimals=4).unique(dim=0)) >= 4
        assert model.eval()(x).std(0).max() < 1e-6

    @pytest.mark.parametrize(
        ("band", "neighbours"),
        [
            (17, range(36)),
            (18, [*range(18), *range(19, 37)]),
            (21, [*range(3, 21), *range(22, 40)]),
            (22, range(4, 40)),
        ],
    )
    def test_partial_dnet_band_by_band(self, band, neighbours, monkeypatch):
        monkeypatch.setattr(partial_dnet, "_AT_ONCE", 7 * 6)
        model, x = models.PartialDNet(), torch.rand(2, 40, 2, 3)
        with torch.no_grad():
            levels = torch.stack([model.estimator(plane[None, None]).mean().expand(2, 3) for plane in x[1]])
            expected = model.denoiser(
                *(cube[None, [*some]] for some in ([band], neighbours) for cube in (x[1], levels))
            )
            torch.testing.assert_close(model(x)[1, band], expected[0, 0])

    @pytest.mark.parametrize("number", range(10))
    def test_qrnn3d_layers_run_up_and_down_by_turns(self, number):
        model = models.QRNN3D(dim=1).eval()
        layer = [*model.encode, *model.decode][number]
        x = torch.rand(1, layer.norm.num_features, 4, 2, 2)
        z, f = layer.conv(layer.norm(x)).chunk(2, 1)
        expected, state = torch.empty_like(z), 0
        for band in (3, 2, 1, 0) if number % 2 else (0, 1, 2, 3):
            forget = f[:, :, band].sigmoid()
            expected[:, :, band] = state = forget * state + (1 - forget) * z[:, :, band].tanh()
        torch.testing.assert_close(layer(x), expected)

    def test_hsdt_uses_its_query_for_its_own_band_count_and_by_chance_in_training(self):
        def uses_query(model, bands):
            model.zero_grad()
            model(torch.rand(2, bands, 2, 2)).square().sum().backward()
            return model.embed.query.weight.grad is not None and bool(model.embed.query.weight.grad.any())

        model = models.HSDT(dim=2, levels=1, bands=5)
        assert 3 < sum(uses_query(model, 5) for _ in range(20)) < 17
        assert [uses_query(model.eval(), bands) for bands in (5, 6)] == [True, False]
        assert not uses_query(models.HSDT(dim=2, levels=1, bands=5, learned_query=False).eval(), 5)


class TestCheckpoints:
    @pytest.fixture
    def state(self):
        shapes = {"input": (8, 3), "conv1": (8, 2), "conv2": (8, 2), "output": (3, 8)}
        return {f"{name}.weight": torch.rand(*shape, 3, 3) for name, shape in shapes.items()}

    @pytest.mark.parametrize(
        "saved",
        [
            lambda state: state,
            lambda state: {"net": state, "epoch": 50, "optimizer": {"state": {}}},
            lambda state: {"model": {f"module.{key}": value for key, value in state.items()}},
            lambda state: {key: value.double().numpy() for key, value in state.items()},
        ],
    )
    def test_as_it_was_saved(self, state, saved):
        model = models.from_authors("gdrrn", saved(state), scale=3)
        assert model.config == {"bands": 3, "scale": 3, "dim": 8, "groups": 4, "recursions": 9}
        torch.testing.assert_close(model.body.second.weight, state["conv2.weight"], atol=0, rtol=0)
        assert not model.training
        assert model.body.second.weight.requires_grad
        assert model.body.second.weight.data_ptr() != state["conv2.weight"].data_ptr()

    @pytest.mark.parametrize("key", ["input.weight", "conv2.weight", "other.bias"])
    @pytest.mark.parametrize("value", [None, torch.ones(5)])
    def test_a_misfit_names_the_key(self, state, key, value):
        state[key] = torch.ones(1) if key == "other.bias" else value
        with pytest.raises(ValueError, match=f"does not fit GDRRN.*{key}"):
            models.from_authors("gdrrn", state, scale=2)

    @pytest.mark.parametrize("name", BY_NAME)
    def test_a_key_that_is_missing_or_cut_is_named_in_the_authors_words(self, name):
        state = reference(name)[1]
        arguments = {"scale": 2} if name in ("gdrrn", "fcnn3d") else {}
        for key in [key for key in state if "batches" not in key][:: len(state) // 7 + 1]:
            for changed in (None, state[key].new_ones(state[key].numel() + 1)):
                with pytest.raises(ValueError, match=re.escape(key.removeprefix("estimator/"))):
                    models.from_authors(name, state | {key: changed}, **arguments)

    def test_what_is_no_state_dict_and_what_shapes_cannot_tell(self, state):
        with pytest.raises(TypeError, match=r"pass its state_dict\(\)"):
            models.from_authors("gdrrn", {"model": torch.nn.Identity()})
        with pytest.raises(TypeError, match=r"torch\.load"):
            models.from_authors("gdrrn", "checkpoint.pth")
        with pytest.raises(TypeError, match="does not tell its scale"):
            models.from_authors("gdrrn", state)

    def test_keras_kernels_under_the_names_of_the_hdf5_file(self):
        shapes = [(9, 9, 7, 1, 64), (1, 1, 1, 64, 32), (1, 1, 1, 32, 9), (5, 5, 3, 9, 1)]
        state = {}
        for number, shape in enumerate(shapes, 1):
            layer = f"conv3d_{number}/conv3d_{number}"
            state |= {f"{layer}/kernel:0": torch.rand(shape), f"{layer}/bias:0": torch.rand(shape[-1])}
        weight = models.from_authors("fcnn3d", state, scale=2).body.layers[0].weight
        assert weight[5, 0, 1, 2, 3] == state["conv3d_1/conv3d_1/kernel:0"][2, 3, 1, 0, 5]
