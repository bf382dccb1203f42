"""Degradations as parts of a network."""

import copy

import pytest
import torch
from torch import nn

from hsirestore import degrade
from hsirestore.degrade import PSF, Downsample, SpectralResponse
from tests.degrade.test_draws import RANDOM
from tests.helpers import ROOT

WAVELENGTHS = torch.linspace(400, 700, 6)
KERNEL = torch.tensor([[1.0, 2, 1, 0], [2, 6, 3, 1], [1, 3, 2, 1], [0, 1, 1, 0]]) / 25
# How each is built, its parameter's name, the truth, a start, and a step size.
LEARNED = {
    "matrix": (SpectralResponse, "matrix", torch.eye(6)[:2] + 0.2, torch.ones(2, 6) / 6, 0.05),
    "centres": (
        lambda x: SpectralResponse(centres=x, fwhm=90, wavelengths=WAVELENGTHS),
        "centres",
        torch.tensor([480.0, 630]),
        torch.tensor([520.0, 570]),
        3,
    ),
    "kernel": (lambda x: Downsample(2, psf=PSF.from_kernel(x)), "psf.weights", KERNEL, torch.ones(4, 4) / 16, 0.01),
    "mtf": (lambda x: Downsample(2, psf=PSF.gaussian(x)), "psf.mtf", torch.tensor(0.1), torch.tensor(0.7), 0.1),
    "one band's fwhm": (
        lambda x: Downsample(2, psf=PSF.per_band([PSF.box()] * 5 + [PSF.gaussian(fwhm=x)])),
        "psf.psfs.5.fwhm",
        torch.tensor([1.5, 0.9]),
        torch.ones(2),
        0.05,
    ),
}
each_learned = pytest.mark.parametrize(("build", "name", "truth", "start", "step"), LEARNED.values(), ids=LEARNED)


@each_learned
def test_a_parameter_is_learned(build, name, truth, start, step):
    network, cube = nn.Sequential(build(nn.Parameter(start.clone()))), torch.randn(2, 6, 12, 12)
    assert [*dict(network.named_parameters())] == [*network.state_dict()] == [f"0.{name}"]
    optimiser = torch.optim.Adam(network.parameters(), step)
    for _ in range(200):
        optimiser.zero_grad()
        (network(cube) - build(truth)(cube)).square().mean().backward()
        optimiser.step()
    found = network.state_dict()[f"0.{name}"]
    torch.testing.assert_close(found / found.sum() if truth is KERNEL else found, truth, atol=2e-3, rtol=2e-3)


@each_learned
def test_a_parameter_follows_its_module(build, name, truth, start, step):
    module, cube = build(nn.Parameter(start.clone())), torch.rand(6, 12, 12)
    expected, before = build(truth)(cube), module(cube)
    torch.testing.assert_close(torch.func.functional_call(module, {name: truth}, cube), expected)
    twin = copy.deepcopy(module).double()
    twin.load_state_dict({name: truth.double()}, assign=True)
    torch.testing.assert_close(twin(cube.double()), expected.double(), atol=1e-6, rtol=0)
    assert module(cube).equal(before)
    assert module.to("meta")(cube.to("meta")).shape == expected.shape
    assert next(module.parameters()).is_meta


def test_fixed_options_are_in_no_state_dict_and_lose_no_digits_to_a_cast():
    def build():
        return nn.Sequential(Downsample(2, psf=PSF.from_kernel(KERNEL)), SpectralResponse(torch.eye(6) / 3))

    cube = torch.rand(6, 8, 8)
    assert not build().state_dict()
    assert build().half()(cube).equal(build()(cube))


def test_learned_centres_are_checked_too():
    for centres in (torch.tensor([0.55]), nn.Parameter(torch.tensor([0.55]))):  # in micrometres
        with pytest.raises(ValueError, match="run from 400 to 700"):
            SpectralResponse(centres=centres, fwhm=0.05, wavelengths=WAVELENGTHS)
        with pytest.raises(ValueError, match="run from 400 to 700"):
            degrade.spectral_response(torch.rand(6, 2, 2), centres=centres, fwhm=0.05, wavelengths=WAVELENGTHS)
    with pytest.raises(TypeError, match="must be one tensor"):
        PSF.gaussian((nn.Parameter(torch.tensor(0.3)),) * 2)


def test_an_option_is_an_attribute():
    module = degrade.GaussianNoise(0.1, per="image")
    module.sigma = 0
    assert repr(module) == "GaussianNoise(sigma=0, per='image')"
    assert not module(torch.zeros(1, 2, 2)).any()
    assert repr(Downsample(4, psf=PSF.box())) == "Downsample(scale=4, psf=PSF.box())"


def test_what_0_2_0_stored_still_loads():
    stored = torch.load(ROOT / "tests/stored/degradations-0.2.0.pt", weights_only=False)
    torch.testing.assert_close(stored["network"](stored["input"]), stored["output"])

    # There, a parameter was learned by keeping it on the network too, and only that name was stored.
    network = nn.Module()
    network.matrix, network.kernel = nn.Parameter(torch.ones(2, 6)), nn.Parameter(torch.ones(4, 4))
    network.mix, network.blur = SpectralResponse(network.matrix), Downsample(2, psf=PSF.from_kernel(network.kernel))
    with pytest.warns(UserWarning, match=r"the weights lack (mix\.matrix|blur\.psf\.weights)"):  # as from safetensors
        network.load_state_dict({"matrix": torch.eye(6)[:2], "kernel": KERNEL})
    assert network.mix.matrix.equal(torch.eye(6)[:2])
    assert network.blur.psf.weights.equal(KERNEL)
    state = network.state_dict()
    del state["mix.matrix"]
    with pytest.raises(RuntimeError, match=r"Missing.*mix\.matrix"):
        network.load_state_dict(state)


OPTICS = [Downsample(2, psf=psf) for psf in (None, PSF.gaussian(0.3), PSF.from_kernel(nn.Parameter(KERNEL.clone())))]
OPTICS += [Downsample(3, psf=PSF.per_band([PSF.box(), PSF.gaussian(0.2)] * 3)), SpectralResponse(torch.eye(6)[:2] / 3)]


@pytest.mark.parametrize("module", OPTICS + [module(*arguments) for module, arguments in RANDOM], ids=repr)
def test_in_a_training_step(module):
    def seeded(function, cube):
        torch.manual_seed(1)
        return function(cube)

    cube = torch.rand(2, 6, 13, 12)
    if hasattr(module, "sigma"):
        module.sigma = (0.1, 0.2)  # a graph drops the draw that one number does not need
    with torch.inference_mode():  # whose tensors must not be kept for later
        expected = seeded(module, cube).clone()
    with torch.autocast("cpu"):
        found = seeded(module, cube.requires_grad_())
    torch.testing.assert_close(found, expected, equal_nan=True)
    found.nan_to_num().sum().backward()
    assert cube.grad.isfinite().all()
    if not isinstance(module, degrade.ResampledNoise):  # whose sampling has a size that depends on values
        torch.compiler.reset()
        compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(seeded(compiled, cube), expected, equal_nan=True)
