import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from hsirestore import degrade, models
from hsirestore.models.storage import PRETRAINED
from hsirestore.restore._blur import evidence
from tests.helpers import ROOT, psnr, real_cube, shaken
from tests.test_every_module import BASELINES, NETWORKS


def tiny():
    return shaken(
        models.SSAformer(np.int64(3), 2, dim=8, groups=1, depth=1, heads=2, upsample_dim=4, bicubic_skip=True)
    )


def rewrite(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    arguments = json.dumps(json.loads(metadata["arguments"]) | changes.pop("arguments", {}))
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file(tensors, path, metadata | {"arguments": arguments} | changes)


@pytest.mark.parametrize(
    "build", [tiny, lambda: models.MANDenoiser(span=3, window=None), lambda: models.ComponentDenoiser(3, dim=4)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_network_saved_after_small_patches_loads_and_runs_larger(build, dtype):
    model = build().to(dtype, memory_format=torch.channels_last)
    model(torch.rand(1, 3, 16, 16, dtype=dtype))
    models.save(model, "model.safetensors")
    loaded, x = models.load("model.safetensors"), torch.rand(1, 3, 64, 64, dtype=dtype)
    Path("model.safetensors").write_bytes(b"")  # the network must not depend on its file
    torch.testing.assert_close(loaded(x), model(x))
    assert not loaded.training
    assert [each.stride() for each in loaded.parameters()] == [each.stride() for each in build().parameters()]
    assert all(parameter.requires_grad for parameter in loaded.parameters())


@pytest.mark.parametrize("name", [*BASELINES, "SSAformer", "MANDenoiser", "ComponentDenoiser", "BandUpscaler"])
def test_config_holds_each_argument_and_nothing_else(name):
    model = NETWORKS[name][0]()
    assert model.config.keys() == inspect.signature(type(model)).parameters.keys()


def test_a_compiled_network_is_unwrapped():
    models.save(torch.compile(tiny(), backend="eager"), "model.safetensors")
    assert models.load("model.safetensors").scale == 2


def test_what_could_not_be_loaded_is_not_saved():
    with pytest.raises(TypeError, match="got Conv2d"):
        models.save(torch.nn.Conv2d(1, 1, 1), "model.safetensors")
    with pytest.raises(TypeError, match=r"Mine, a subclass of MANDenoiser.*state_dict.*MANDenoiser\(\*\*model.config"):
        models.save(type("Mine", (models.MANDenoiser,), {})(), "model.safetensors")
    model = tiny()
    model.output = torch.nn.Conv2d(4, 9, 3)
    with pytest.raises(ValueError, match="changed after it was built"):
        models.save(model, "model.safetensors")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: torch.save({}, path), "not a safetensors file"),
        (lambda path: safetensors.torch.save_file({"w": torch.ones(1)}, path), "not written by hsirestore"),
        (lambda path: rewrite(path, format_version="3"), "format version 3"),
        (lambda path: rewrite(path, architecture="os.system"), "architecture must be"),
        (lambda path: rewrite(path, arguments={"groups": 10**9}), "more layers"),
        (lambda path: rewrite(path, arguments={"dim": 10**6}), "ask for"),
        (lambda path: rewrite(path, arguments={"dim": 10**30}), "describe no SSAformer"),
        (lambda path: rewrite(path, arguments={"window": 10**5}), "window must be"),
        (lambda path: rewrite(path, arguments={"colour": 1}), "colour"),
        (lambda path: rewrite(path, arguments={"paper": True}), "saved with paper=False"),
    ],
)
def test_a_bad_file_is_refused(spoil, message):
    path = Path("model.safetensors")
    models.save(tiny(), path)
    spoil(path)
    with pytest.raises(ValueError, match=f"cannot load model.safetensors.*{message}"):
        models.load(path)


@pytest.mark.parametrize(
    "name", ["format-1/ssaformer", "format-1/man-denoiser", "format-1/component-denoiser", "model-format-2/ssaformer"]
)
def test_stored_files_give_their_outputs_and_again_once_saved_anew(name):
    stored = ROOT / f"tests/stored/{name}.safetensors"
    expected = np.load(stored.with_name("outputs.npz"))
    models.save(models.load(stored), "anew.safetensors")
    for path in (stored, "anew.safetensors"):
        result = models.load(path)(torch.from_numpy(expected["input"]))
        torch.testing.assert_close(result, torch.from_numpy(expected[stored.stem]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", PRETRAINED)
def test_shipped_weights_are_small_and_work_in_float16(name):
    assert (Path(models.__file__).parent / "weights" / f"{name}.safetensors").stat().st_size < 2_000_000
    model = models.pretrained(name)
    inputs = [real_cube(side=16)[None, : {"man-denoiser": 20, "component-denoiser": 12}.get(name, 1)].half()]
    if name == "blur-classifier":
        inputs = [x[None].half() for x in evidence(real_cube(side=24).unfold(1, 8, 8).unfold(2, 8, 8).flatten(1, 2), 2)]
    with torch.no_grad():
        expected = model(*(x.float() for x in inputs))
        torch.testing.assert_close(expected, model.half()(*inputs).float(), atol=0.02, rtol=0)
        assert model(*map(torch.zeros_like, inputs)).isfinite().all()


def test_the_shipped_denoiser_removes_case_4():
    clean = real_cube(side=48)
    with torch.no_grad():
        assert psnr(models.pretrained("man-denoiser")(degrade.noise_case(clean, 4)[None])[0], clean) > 27
