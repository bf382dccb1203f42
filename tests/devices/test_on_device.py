"""Every public function on an accelerator, against the CPU.

These run on CUDA and MPS where they are present, and `test_simulated.py` runs them again on the simulated accelerator.
"""

import copy
import os
import sys
import warnings
from contextlib import contextmanager, nullcontext
from functools import partial, wraps

import numpy as np
import pytest
import torch

import hsirestore
from hsirestore import classical, datasets, degrade, denoise, io, losses, metrics, models, plot, tiled, upscale
from hsirestore._core import method
from hsirestore._core.resample import enlarge
from hsirestore.metrics.torchmetrics import RestorationScores
from tests.degrade.test_learned import LEARNED
from tests.helpers import DEVICES, real_cube, shaken
from tests.test_every_module import LOSSES, NETWORKS, PAIRED

SIMULATED = bool(os.environ.get("HSIRESTORE_SIMULATE"))
if SIMULATED:
    from tests.devices import simulated

    simulated.register()


class Device:
    def __init__(self, kind, accelerator=None):
        self.kind, self.accelerator = kind, accelerator
        self.name = simulated.NAME if accelerator else kind
        self.tolerance = 1e-4

    @contextmanager
    def without_waiting(self, allowed=0):
        """Fail if the host waits for the device more often than is allowed. Real MPS cannot tell."""
        if self.accelerator:
            self.accelerator.waits.clear()
        elif self.kind == "cuda" and not allowed:
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            if self.name == "cuda":
                torch.cuda.set_sync_debug_mode("default")
        assert not self.accelerator or self.accelerator.waits[allowed:] == [], self.accelerator.waits

    def assert_close(self, found, expected):
        if isinstance(expected, torch.Tensor):
            assert found.device.type == self.name
            found = found.cpu()
        torch.testing.assert_close(found, expected, atol=self.tolerance, rtol=self.tolerance, equal_nan=True)


@pytest.fixture(params=["cuda", "mps"] if SIMULATED else DEVICES[1:])
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # whose rounding can tip a value over a kink
    if SIMULATED:
        # It must look like the original, whose `__wrapped__` torch reads when it first loads its compiler.
        is_available = wraps(torch.backends.mps.is_available)(lambda: request.param == "mps")
        monkeypatch.setattr(torch.backends.mps, "is_available", is_available)
    with simulated.Accelerator(request.param) if SIMULATED else nullcontext() as accelerator:
        yield Device(request.param, accelerator)


# For what does not depend on the kind of device, one simulated kind is enough.
ANY_KIND = pytest.mark.parametrize("device", ["cuda"] if SIMULATED else DEVICES[1:], indirect=True)


def seeded():
    return torch.Generator().manual_seed(0)


def spoilt_cube():
    """With work for every step of `denoise`: every defect, a rare pixel, a flat area, a duplicate and no-data."""
    cube = real_cube(step=6, side=40)
    cube[:, 20, 20] = torch.linspace(0, 9, len(cube)).sin()
    cube = degrade.stripe_noise(degrade.noise_case(cube, 4, generator=seeded()), bands=9, generator=seeded())
    cube[:, :3, :3], cube[:, :, 30], cube[9, 8:20, 8:20], cube[11] = torch.nan, 0, 0.25, cube[10]
    return cube


def saved_and_loaded(x):
    torch.manual_seed(0)
    models.save(models.MANDenoiser(span=3, dim=8, layers=1, heads=1).to(x.device), "model.safetensors")
    return models.load("model.safetensors", device=x.device)(x[None, :4].nan_to_num())


def accumulated(x):
    metric = RestorationScores(scale=2).to(x.device)
    metric.update(0.9 * x, x)
    return torch.stack(list(metric.compute().values()))


def compared(x):
    torch.manual_seed(0)
    methods = {"network": models.QRNN3D(dim=2, levels=1).to(x.device)}
    return hsirestore.compare(methods, x[:4], "blind", 1, scores=["rmse"]).rows[0].mean["rmse"]


def from_authors(x):
    weight = x[:2, 5:11, 5:8].reshape(2, 2, 3, 3) / 9
    state = {f"{name}.weight": weight for name in ("input", "conv1", "conv2", "output")}
    return models.from_authors("gdrrn", state, scale=2).to(x.device)(x[None, :2, 5:, 5:])


def classified(x):
    torch.manual_seed(0)
    return models.BlurClassifier(3, 5, 4, dim=4).to(x.device)(x[:6, 8:16, 8:16].view(1, 2, 3, 8, 8), x[:1, 20, 5:10])


def fused(x):
    return x[:5].nan_to_num(), x[:5, ::2, ::2], x[5:6]


def split(x):
    cube = x[0, 5:, 5:].abs().repeat(32, 21)[:1096, :715].expand(102, -1, -1)
    return datasets.paper_split("ssaformer-pavia", cube, scale=4).test[0][0]


VALID = torch.rand(40, 40, generator=seeded(), device="cpu") > 0.01
LEVELS = torch.linspace(0.1, 0.2, 28, dtype=torch.float64)
DEGRADATIONS = {
    "bicubic_downsample": [3],
    "bicubic_upsample": [2],
    "resize": [(9, 50)],
    "downsample": [3],
    "spectral_response": [torch.rand(3, 28, generator=seeded(), device="cpu")],
    "gaussian_noise": [LEVELS],
    "impulse_noise": [],
    "deadline_noise": [],
    "stripe_noise": [],
    "poisson_noise": [],
    "noise_case": [4],
    "noise_preset": ["mixture"],
    "correlated_noise": [0.1],
    "resampled_noise": [0.1],
    "offset_stripe_noise": [0.1],
    "gain_stripe_noise": [],
    "dead_column_noise": [],
    "clipped_noise": [0.1],
    "random_downsample": [3],
    "drop_pixels": [0.5],
    "drop_bands": [3],
}


def degradation(name, x):
    options = {"generator": seeded()} if name.startswith(("random", "drop")) or "noise" in name else {}
    options |= {"bands": [1, -2]} if name == "deadline_noise" else {}
    return getattr(degrade, name)(x, *DEGRADATIONS[name], **options)


CALLS = {
    "denoise": lambda x: denoise(x, mask=VALID),
    "estimate_noise": lambda x: hsirestore.estimate_noise(x).sigma,
    "inpaint": lambda x: hsirestore.inpaint(x[:9], VALID),
    "filled_mask": hsirestore.filled_mask,
    "snr": lambda x: plot.snr(hsirestore.estimate_noise(x)).axes[0].lines[0].get_ydata(),
    "upscale": lambda x: upscale(x[:, :12, :12], 2),
    "estimate_psf": lambda x: hsirestore.estimate_psf(x, 2).kernel(2).numpy(),
    "BlurClassifier": classified,
    "PSF": lambda x: upscale(x[:, :16, :16], 3, psf=degrade.PSF.from_kernel(torch.ones(4, 3, device=x.device))),
    "sharpen": lambda x: hsirestore.sharpen(degrade.downsample(x[:, 8:], 2), x[:3, 8:].roll(1, 2)),
    "tiled": lambda x: tiled(torch.nn.AvgPool2d(3, 1, 1), x, tile=16, overlap=4, mask=VALID, data_range="band_max"),
    **{name: partial(degradation, name) for name in DEGRADATIONS},
    "psnr": lambda x: metrics.psnr(0.9 * x, x, data_range="band_max", reduction="band"),
    "ssim": lambda x: metrics.ssim(1e20 * x, 0.9e20 * x, data_range=1e20),  # too large for float32's sums
    "sam": lambda x: metrics.sam(x + 0.1, x, reduction="pixel"),
    "ergas": lambda x: metrics.ergas(0.9 * x, x, scale=2, mask=VALID),
    "cc": lambda x: metrics.cc((x[:, 3:] * 100).int(), (x[:, 3:] * 9).int()),
    "rmse": lambda x: metrics.rmse(0.9 * x, x, reduction="pixel"),
    **{name: lambda x, name=name: getattr(metrics, name)(0.9 * x + 0.1, x) for name in ("mrae", "uiqi", "q2n")},
    "protocols": lambda x: sum(metrics.evaluate(x + 0.1, x, protocol=name).sam for name in ("sspsr", "qrnn3d")),
    **{
        name: lambda x, name=name: getattr(classical, name)(x[:, :14, :14])
        for name in ("lrmr", "nailrma", "lrtv", "mnf")
    },
    "fit_mnf": lambda x: classical.fit_mnf(x).components(x, 3),
    "per_band": lambda x: upscale(
        x[:4, :12, :12], 2, psf=degrade.PSF.per_band(map(degrade.PSF.gaussian, (0.2, 0.3) * 2))
    ),
    "draw": lambda x: degrade.draw(torch.nn.Sequential(degrade.DropBands(3, generator=seeded())), x)[1]["0.bands"],
    "RandomChoice": lambda x: degrade.RandomChoice([abs, torch.neg], generator=seeded())(x[:, None]),
    "StoredPairs": lambda x: datasets.StoredPairs(x[:, ::2, ::2], x, 8, data_range="band", seed=0)[0][0].numpy(),
    "Patches": lambda x: datasets.Patches(x, 8, degrade.NoiseCase(4), seed=0)[0][0].numpy(),
    "Comparison": compared,
    "from_authors": from_authors,
    "evaluate": lambda x: metrics.evaluate(0.9 * x, x, scale=1).ssim,
    "RestorationScores": accumulated,
    **{
        name: lambda x, name=name: getattr(losses, name)(0.9 * x + 0.1, x, VALID)
        for name in losses.__all__
        if name.islower()
    },
    "ergas_loss": lambda x: losses.ergas_loss(0.9 * x + 0.1, x, VALID, scale=4),
    "total_variation_loss": lambda x: losses.total_variation_loss(x.nan_to_num(), VALID),
    "d_lambda": lambda x: metrics.d_lambda(*fused(x)[:2], block=8),
    **{name: lambda x, name=name: getattr(metrics, name)(*fused(x), block=8) for name in ("d_s", "qnr", "hqnr")},
    "deform_conv2d": lambda x: models.deform_conv2d(
        x[None, :2, 5:, 5:], x[None, :18, 7:, 7:], x[:4, 5:11, 5:8].reshape(4, 2, 3, 3)
    ),
    "save": saved_and_loaded,
    "pretrained": lambda x: models.pretrained("ssaformer-x4", device=x.device)(x[None, :1, 5:14, 5:14]),
    "paper_split": split,
    "false_colour": plot.false_colour,
    "compare": lambda x: plot.compare({"a": x}).axes[0].images[0].get_array().data,
    "spectra": lambda x: plot.spectra(x, [(9, 9)]).axes[0].lines[0].get_ydata(),
    "error_map": lambda x: plot.error_map(0.9 * x, x).axes[0].images[0].get_array().data,
    "sam_map": lambda x: plot.sam_map(x + 0.1, x).axes[0].images[0].get_array().data,
    "psnr_per_band": lambda x: plot.psnr_per_band(0.9 * x, x).axes[0].lines[0].get_ydata(),
    "report": lambda x: plot.report(0.9 * x, x).axes[5].lines[0].get_ydata(),
}


def test_no_public_name_is_left_out():
    names = {
        name
        for module in (hsirestore, classical, degrade, metrics, losses, models, plot, datasets)
        for name in module.__all__
    }
    built = {type(build()).__name__ for build, _ in (NETWORKS | LOSSES).values()}
    modules, records = (
        {"classical", "datasets", "degrade", "io", "losses", "metrics", "models"},
        {"MNF", "NoiseModel", "Pairs", "Scores", "Split"},
    )
    twins = {name.title().replace("_", "") for name in DEGRADATIONS}  # which only call their function
    assert names - CALLS.keys() - built - twins - modules - records <= {"PRESETS", "SPLITS", "ScoreWarning", "load"}


@pytest.mark.parametrize("name", CALLS)
def test_a_function_gives_the_cpus_result(device, name):
    cube = spoilt_cube().clamp(-0.5, 2)
    expected = CALLS[name](cube)
    found = CALLS[name](cube.to(device.name))
    if name == "denoise" and not SIMULATED:  # other rounding can tip a value over a threshold
        found, expected = (found - expected.to(device.name)).abs().nanmean(), torch.tensor(0.0)
    device.assert_close(found, expected)


@pytest.mark.parametrize("name", NETWORKS | LOSSES)
def test_a_block_or_loss_never_waits_for_the_device(device, name):
    build, shape = (NETWORKS | LOSSES)[name]
    module, inputs = shaken(build()), [torch.rand(shape) for _ in range(2 if name in PAIRED else 1)]

    def step(module, first, *rest):
        output = module(first.requires_grad_(), *rest)
        output.square().sum().backward()
        with torch.no_grad():
            return output.detach(), first.grad, module(first, *rest)

    on_device = copy.deepcopy(module).to(device.name), *(x.to(device.name) for x in inputs)
    with device.without_waiting():
        found = step(*on_device)
    for ours, expected in zip(found, step(module, *inputs), strict=True):
        device.assert_close(ours, expected)


CHECKING_A_RANGE = {"impulse_noise", "stripe_noise", "poisson_noise", "noise_case", "noise_preset"}


@pytest.mark.parametrize("source", ["torch", "cpu", "device"])
@pytest.mark.parametrize("name", DEGRADATIONS)
def test_a_degradation_waits_for_the_device_only_to_check_a_range(device, name, source):
    module, cube = getattr(degrade, name.title().replace("_", ""))(*DEGRADATIONS[name]), torch.rand(2, 28, 9, 12)
    if hasattr(module, "draw") and source != "torch":
        own = simulated.Generator() if SIMULATED else torch.Generator(device.name)
        module.generator = seeded() if source == "cpu" else own
    cube, is_moved = cube.to(device.name), name == "poisson_noise" and (device.kind == "mps" or source == "cpu")
    with nullcontext() if is_moved else device.without_waiting(allowed=int(name in CHECKING_A_RANGE)):
        result, drawn = module.draw(cube) if hasattr(module, "draw") else (module(cube), {})
    assert {x.device.type for x in (result, *drawn.values())} == {device.name}


@pytest.mark.parametrize("name", LEARNED)
def test_a_learned_degradation_waits_only_to_size_a_gaussian(device, name):
    build, _, truth, *_ = LEARNED[name]
    module, cube = build(torch.nn.Parameter(truth.clone())), torch.rand(2, 6, 9, 12)

    def step(module, cube):
        result = module(cube)
        return result.detach(), torch.autograd.grad(result.square().sum(), [*module.parameters()])[0]

    on_device = copy.deepcopy(module).to(device.name), cube.to(device.name)
    with device.without_waiting(allowed=int("mtf" in name or "fwhm" in name)):
        found = step(*on_device)
    for ours, expected in zip(found, step(module, cube), strict=True):
        device.assert_close(ours, expected)


FILTERS = {
    "down": degrade.BicubicDownsample(3),
    "up": degrade.BicubicUpsample(2),
    "box": degrade.Downsample(3, psf=degrade.PSF.box()),
    "kernel": degrade.Downsample(3, psf=degrade.PSF.from_kernel(LEVELS.view(4, 7))),
    "per band": degrade.Downsample(3, psf=degrade.PSF.per_band(map(degrade.PSF.gaussian, (0.2, 0.3, 0.4)))),
    "per image": lambda x: degrade.random_downsample(x, 3, generator=seeded()),
}


@pytest.mark.parametrize("shape", [(2, 3, 9, 12), (2, 3, 600, 720)], ids=["patch", "large"])
@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_keeps_its_digits_and_its_gaps_under_autocast_and_tf32(device, name, shape, monkeypatch):
    def step(cube):
        with torch.autocast(cube.device.type, torch.bfloat16, enabled=not SIMULATED):  # which has no such kernels
            result = FILTERS[name](cube.requires_grad_())
        return result.detach(), torch.autograd.grad(result.nan_to_num().square().sum(), cube)[0]

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    cube = torch.rand(shape)
    cube[0, 1, :4, :7] = torch.nan
    on_device = cube.to(device.name)
    with device.without_waiting():
        found = step(on_device)
    torch.testing.assert_close([x.cpu() for x in found], step(cube), atol=2e-5, rtol=2e-5, equal_nan=True)


@ANY_KIND
def test_taps_stay_on_the_device_and_serve_a_later_training_step(device):
    cube = torch.rand(2, 3, 11, 13).to(device.name)
    for work, most in ((partial(enlarge, scale=2), 16), (degrade.BicubicDownsample(4), 30)):
        with torch.inference_mode(not SIMULATED):  # whose tensors cannot be made in that mode
            work(cube)
        before = device.accelerator.operations if SIMULATED else 0
        work(cube)
        assert not SIMULATED or device.accelerator.operations - before <= most  # views included
        assert work(cube.clone().requires_grad_()).requires_grad


@ANY_KIND
def test_a_table_that_is_changed_in_place_is_uploaded_again(device):
    cube, matrix = torch.ones(3, 2, 2).to(device.name), torch.ones(1, 3)
    assert [degrade.spectral_response(cube, matrix.mul_(2)).max().item() for _ in range(2)] == [6, 12]


@pytest.mark.parametrize("has_generator", [False, True])
def test_a_random_choice_never_waits(device, has_generator):
    kinds = [degrade.GaussianNoise((0.1, 0.2), per="image"), torch.nn.Identity()]
    module, cube = degrade.RandomChoice(kinds, generator=seeded() if has_generator else None), torch.zeros(9, 2, 8, 8)
    cube = cube.to(device.name)
    with device.without_waiting():
        result, drawn = module.draw(cube)
    is_clean = (result == 0).flatten(1).all(1).tolist()
    assert is_clean == (drawn["choice"] == 1).tolist() == drawn["0.sigma"].isnan().tolist()
    assert len(set(is_clean)) == 2


@pytest.mark.filterwarnings("ignore::hsirestore.metrics.ScoreWarning")
@pytest.mark.parametrize("name", [name for name in metrics.__all__ if name.islower()])
def test_a_score_waits_for_the_device_once(device, name):
    target = spoilt_cube().clamp(0, 1).to(device.name)
    cubes = (
        fused(target)[: 2 if name == "d_lambda" else 3]
        if name in ("d_lambda", "d_s", "qnr", "hqnr")
        else (target + 0.1, target)
    )
    options = {"mask": VALID.to(device.name)} | ({"scale": 2} if name in ("ergas", "evaluate") else {})
    options |= {"data_range": "band_max", "clamp": True} if name == "evaluate" else {}
    options |= {"data_range": target.nan_to_num().amax()} if name == "psnr" else {}
    needs_float64 = name in ("uiqi", "q2n", "d_lambda", "d_s", "qnr", "hqnr")
    with nullcontext() if needs_float64 and device.kind == "mps" else device.without_waiting(allowed=1):
        score = getattr(metrics, name)(cubes[0].requires_grad_(), *cubes[1:], **options)
    assert not (score.psnr if name == "evaluate" else score).requires_grad


def test_the_adaptor_never_waits_and_makes_its_checks_at_the_end(device):
    metric, target = RestorationScores(scale=2).to(device.name), torch.rand(3, 2, 12, 12)
    target[0] = 0
    pred = target + torch.tensor([1e-5, 0.01, 0.01]).view(3, 1, 1, 1)
    pred, target = pred.to(device.name), target.to(device.name)
    with device.without_waiting():
        metric.update(pred, target)
    with pytest.warns(metrics.ScoreWarning, match="SAM, ERGAS, CC"):
        assert metric.compute()["psnr"].item() == pytest.approx(40)
    for change, message in ((-1, "below zero.*data_range"), (3, "data_range"), (torch.inf, "finite")):
        metric.reset()
        metric.update(pred, target + change)
        metric.update(pred, target)
        with pytest.raises(ValueError, match=message):
            metric.compute()
        with pytest.raises(ValueError, match=message):
            metrics.psnr(pred, target + change)


@pytest.mark.parametrize("kind", ["mosaic", "clipped", "photons", "correlated", "as it is"])
def test_every_path_through_denoise(device, kind):
    cube, options = real_cube(step=2, side=40), {"impulses": kind != "as it is", "stripes": False, "strength": 0.9}
    cube = {
        "mosaic": cube + torch.randn_like(cube) * torch.where(torch.arange(40) < 20, 0.01, 0.1),
        "clipped": degrade.clipped_noise(cube, 0.2),
        "photons": torch.poisson(cube),
        "correlated": degrade.gain_stripe_noise(degrade.correlated_noise(cube, 0.05)),
    }.get(kind, cube)
    assert (denoise(cube.to(device.name), **options).cpu() - denoise(cube, **options)).abs().mean() < device.tolerance


RESTORERS = pytest.mark.parametrize("restore", [denoise, partial(upscale, scale=2)], ids=["denoise", "upscale"])


@RESTORERS
def test_the_work_can_move_while_a_float64_scene_stays(device, restore, monkeypatch):
    """In several windows, and too large for the survey to see whole."""
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    monkeypatch.setattr("hsirestore.noise.survey._MOST_PATCHES", 8)
    scene = io.Scene(spoilt_cube()[:, :16].double().numpy(), bad_bands=np.arange(28) == 5)
    found = restore(scene, device=device.name).data
    assert found.dtype == np.float64
    assert np.nanmean(np.abs(found - restore(scene).data)) < device.tolerance
    assert not SIMULATED or device.accelerator.operations > 100


@pytest.mark.skipif(not SIMULATED, reason="only the simulator shows where the work is done")
@ANY_KIND
def test_the_heavy_products_of_the_fit_run_on_the_device(device, monkeypatch):
    on_host, product = [], torch.Tensor.__matmul__

    def counted(left, right):
        on_host.append(left.is_cpu * left.numel() * right.shape[-1])
        return product(left, right)

    monkeypatch.setattr(torch.Tensor, "__matmul__", counted)
    cube = degrade.gaussian_noise(real_cube(step=5, side=96).repeat(1, 2, 2), 0.05)
    denoise(cube)
    alone, on_host[:] = sum(on_host), []
    denoise(cube, device=device.name)
    assert sum(on_host) < alone / 4 or device.accelerator.kind == "mps"  # which has no float64


@pytest.mark.skipif(not SIMULATED, reason="only the simulator counts them")
@ANY_KIND
@pytest.mark.parametrize("scale", [2, 4])
def test_upscale_takes_few_operations(device, scale):
    cube = torch.nn.functional.pad(real_cube(step=1, side=96)[:100], [16] * 4, "reflect").to(device.name)
    upscale(cube, scale)
    assert device.accelerator.operations < 3000


def test_tiled_moves_a_float64_array_to_the_model_and_back(device):
    cube, model = np.random.default_rng(0).random((3, 9, 9)), torch.nn.Conv2d(3, 2, 1)
    expected = tiled(model, cube, tile=6, overlap=2, band_axis=0)
    device.assert_close(tiled(model.to(device.name), cube, tile=6, overlap=2, band_axis=0), expected)


@ANY_KIND
@pytest.mark.parametrize("name", [name for name in CALLS if name.islower() and name != "save"])
def test_a_default_device_changes_nothing(device, name):
    cube = spoilt_cube().clamp(-0.5, 2)
    expected = CALLS[name](cube)
    with torch.device(device.name):
        found = CALLS[name](cube)
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("restore", "weights"), [(denoise, "component-denoiser"), (partial(upscale, scale=2), "ssaformer-x2")]
)
def test_a_model_on_another_device_is_named_before_any_work(device, restore, weights):
    cube = torch.full((3, 9, 9), torch.inf)  # which the survey would refuse
    with pytest.raises(ValueError, match=f"model is on {device.name}:0, but the work is done on cpu"):
        restore(cube, model=models.pretrained(weights, device=device.name))
    with pytest.raises(ValueError, match=f"model is on cpu, but the work is done on {device.name}"):
        restore(cube, model=models.pretrained(weights), device=device.name)


@ANY_KIND
@pytest.mark.parametrize("name", ["denoise", "upscale", "evaluate", "noise_case"])
def test_deterministic_mode(device, name, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cube = spoilt_cube().clamp(-0.5, 2).to(device.name)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (CALLS[name](cube).cpu() for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(first, second, atol=0, rtol=0, equal_nan=True)


@ANY_KIND
@pytest.mark.parametrize("name", ["SSAformer", "SEB pooled", "DC"])
def test_training_in_deterministic_mode(device, name, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    build, shape = NETWORKS[name]
    module, x = shaken(build()).to(device.name), torch.rand(shape).to(device.name).requires_grad_()
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (torch.autograd.grad(module(x).square().sum(), x)[0].cpu() for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert first.equal(second)


@pytest.mark.skipif(not SIMULATED, reason="a real device needs no proof that it refuses")
class TestPlantedFaults:
    """Each fault works on the CPU, and the checks above must fail on it."""

    def test_a_constant_left_on_the_cpu(self, device, monkeypatch):
        monkeypatch.setattr("hsirestore.restore.denoising.on_device", lambda record, _: record)
        with pytest.raises(RuntimeError, match="same device"):
            test_a_function_gives_the_cpus_result(device, "denoise")

    def test_a_cpu_generator(self, device, monkeypatch):
        def draw(self, sampler, generator, shape):
            return sampler(shape, generator=generator, device=self.like.device)

        monkeypatch.setattr("hsirestore.degrade._random.RandomSource._draw", draw)
        with pytest.raises(RuntimeError, match="generator"):
            test_a_function_gives_the_cpus_result(device, "gaussian_noise")

    def test_numpy_on_the_device(self, device, monkeypatch):
        monkeypatch.setattr("hsirestore.losses._terms.unit", lambda x, _: x.new_full((), x.numpy().max()))
        with pytest.raises(TypeError, match="to numpy"):
            test_a_function_gives_the_cpus_result(device, "sam_loss")

    def test_float64_on_mps(self, device, monkeypatch):
        monkeypatch.setattr(sys.modules["hsirestore.metrics.errors"], "widened", lambda x: x.double())
        with pytest.raises(TypeError, match="float64") if device.kind == "mps" else nullcontext():
            test_a_function_gives_the_cpus_result(device, "psnr")

    def test_moving_and_converting_in_one_step(self, device, monkeypatch):
        monkeypatch.setattr("hsirestore.restore.tiling.moved", lambda x, *place: x.to(*place))
        with pytest.raises(AssertionError, match="not close") if device.kind == "mps" else nullcontext():
            test_tiled_moves_a_float64_array_to_the_model_and_back(device)

    def test_a_loss_that_waits(self, device, monkeypatch):
        monkeypatch.setattr("hsirestore.losses._terms._weighted", lambda values, _: values[values > 0].mean())
        with pytest.raises(AssertionError, match=r"aten\.index"):
            test_a_block_or_loss_never_waits_for_the_device(device, "GradientLoss")

    def test_pooling_that_pads_by_itself(self, device, monkeypatch):
        pool = partial(torch.nn.functional.avg_pool2d, stride=1, padding=1, count_include_pad=False)
        monkeypatch.setattr("hsirestore.models.component_denoiser.local_mean", pool)
        with pytest.raises(RuntimeError, match="channels-last") if device.kind == "cuda" else nullcontext():
            test_a_block_or_loss_never_waits_for_the_device(device, "ComponentDenoiser")


FLAWS = {
    "none": lambda pred, target: None,
    "no-data": lambda pred, target: target[1, 2, 3, 4:6].fill_(torch.nan),
    "a NaN prediction": lambda pred, target: pred[1, 2, 3, 4].fill_(torch.nan),
    "an infinite prediction": lambda pred, target: pred[1, 2, 3, 4].fill_(torch.inf),
    "an infinite target": lambda pred, target: target[1, 2, 3, 4].fill_(torch.inf),
    "out of range": lambda pred, target: target[1, 2, 3, 4].fill_(3),
    "a constant band": lambda pred, target: target[1, 2].fill_(0.5),
    "a constant prediction": lambda pred, target: pred[1, 2].fill_(0.5),
    "a zero band": lambda pred, target: target[1, 2].zero_(),
    "a zero spectrum": lambda pred, target: target[1, :, 3, 4].zero_(),
    "an exact band": lambda pred, target: pred[1, 2].copy_(target[1, 2]),
}


@ANY_KIND
@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("chunk", [500, 2**24])
def test_a_score_without_a_mask_keeps_every_rule_and_waits_again_only_for_a_flaw(device, flaw, chunk, monkeypatch):
    monkeypatch.setattr("hsirestore.metrics._tallying._GPU_CHUNK", chunk)
    pred, target = 0.1 + 0.8 * torch.rand(2, 2, 4, 12, 12)
    FLAWS[flaw](pred, target)

    def outcome(score, *cubes, waits):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                with waits:
                    found = score(*cubes)
            except ValueError as error:
                return [], [str(error)]
        values = [found] if isinstance(found, torch.Tensor) else [found[name] for name in found.names]
        return [x.cpu() for x in values], [str(warning.message) for warning in caught]

    for score in (
        *(getattr(metrics, name) for name in ("psnr", "ssim", "sam", "cc", "rmse", "mrae")),
        partial(metrics.ergas, scale=2),
        partial(metrics.sam, reduction="pixel"),
        partial(metrics.psnr, reduction="band", data_range=(-1, 4)),
        partial(metrics.evaluate, scale=2, data_range="band_max", clamp=True),
        partial(metrics.evaluate, protocol="sspsr"),
    ):
        waits = device.without_waiting(allowed=1 if flaw == "none" else 2)
        found, said = outcome(score, pred.to(device.name), target.to(device.name), waits=waits)
        expected, expected_said = outcome(score, pred, target, waits=nullcontext())
        assert said == expected_said
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5, equal_nan=True)
