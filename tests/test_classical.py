"""The classical denoisers against their authors' code, SciPy and slow twins."""

import dask.array
import numpy as np
import pytest
import scipy.linalg
import torch
from skimage.restoration import denoise_tv_chambolle

from hsirestore import classical, degrade, io
from hsirestore._core import method as runner_method
from hsirestore.classical import _lrtv, _method, _patches
from tests.helpers import external, mapped_scene, psnr, smooth_scene

NAMES = ["lrmr", "nailrma", "lrtv", "mnf"]
EVERY = pytest.mark.parametrize("name", NAMES)


def run(name, cube, white=None, **options):
    return getattr(classical, name)(cube, **options, **({} if name == "mnf" else {"data_range": white}))


def noisy_pair(side=24):
    clean = smooth_scene(side, step=4)
    return degrade.gaussian_noise(clean, 0.1), clean


@pytest.mark.parametrize(("name", "agreement"), [("lrmr", 33), ("nailrma", 45), ("lrtv", 80)])
def test_against_the_authors_code(name, agreement):
    file = np.load(external(f"references/{name}.npz"))
    clean, noisy, theirs = (torch.from_numpy(file[key]).float() for key in ("clean", "input", "output"))
    ours = run(name, noisy)
    assert psnr(ours, clean) == pytest.approx(psnr(theirs, clean), abs=0.2)
    assert psnr(ours, theirs) > agreement


@EVERY
def test_each_removes_noise_in_any_units(name):
    noisy, clean = noisy_pair()
    result = run(name, noisy)
    assert psnr(result, clean) > psnr(noisy, clean) + 4
    stored = (noisy * 4096).permute(1, 2, 0).double().numpy()
    scaled = run(name, stored, 4096, band_axis=-1)
    assert scaled.dtype == np.float64
    assert psnr(torch.from_numpy(scaled / 4096).permute(2, 0, 1), result) > 60


@pytest.mark.parametrize("name", ["lrmr", "lrtv"])
def test_impulses_go_to_the_sparse_part(name):
    noisy, clean = noisy_pair(64)
    spoilt = degrade.impulse_noise(noisy, 0.2, bands=[3])
    assert psnr(run(name, spoilt, rank=2)[3], clean[3]) > psnr(spoilt[3], clean[3]) + 6


@EVERY
def test_a_scene_keeps_its_no_data_its_bad_and_constant_bands_and_its_map(name):
    scene = mapped_scene()
    scene.data[7, scene.data[7] != -9999] = 123
    result, values = run(name, scene, 10000), scene.values()
    assert (result.transform, result.wavelengths.tolist()) == (scene.transform, scene.wavelengths.tolist())
    np.testing.assert_array_equal(np.isnan(result.data), np.isnan(values))
    np.testing.assert_array_equal(result.data[[4, 7]], values[[4, 7]])
    others = scene.select(~np.isin(np.arange(len(values)), [4, 7]))
    np.testing.assert_allclose(np.delete(result.data, [4, 7], 0), run(name, others, 10000).data, atol=1)


@EVERY
def test_masked_values_have_no_say_and_do_little_harm(name):
    noisy, clean = noisy_pair()
    valid = torch.rand(noisy.shape) > 0.02
    valid[:, :5, :5] = False
    first, second = (run(name, noisy.where(valid, fill), mask=valid) for fill in (0.0, 1e9))
    torch.testing.assert_close(first, second, equal_nan=True)
    assert (first - clean)[valid].norm() < 1.2 * (run(name, noisy) - clean)[valid].norm()


@EVERY
def test_a_lazy_cube_in_parts_and_a_batch(name, monkeypatch):
    noisy, clean = noisy_pair(40)
    whole = run(name, noisy)
    torch.testing.assert_close(run(name, torch.stack([noisy.flip(1), noisy]))[1], whole)
    monkeypatch.setattr(_method, "_WHOLE_VALUES", noisy.numel() // 2)
    monkeypatch.setattr(_method.Thresholding, "margin", 10)
    monkeypatch.setattr(runner_method, "WINDOW_VALUES", 1)
    lazy = run(name, dask.array.from_array(noisy.numpy(), (9, 13, 40)), band_axis=0)
    assert isinstance(lazy, dask.array.Array)
    assert psnr(torch.from_numpy(lazy.compute()), clean) == pytest.approx(psnr(whole, clean), abs=1)
    np.testing.assert_allclose(lazy, run(name, noisy), atol=1e-4)


@EVERY
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 9, 9), (3, 1, 30), (50, 2, 3)])
def test_any_shape_and_any_content(name, shape):
    for cube in (torch.rand(shape), torch.zeros(shape), torch.rand(shape[1:]).expand(shape)):
        assert run(name, cube).isfinite().all()
    assert run(name, torch.full(shape, torch.nan)).isnan().all()


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_cube_on_another_scale_is_refused(name):
    for cube in (io.sample(), 100 * torch.rand(3, 9, 9)):
        with pytest.raises(ValueError, match="data_range"):
            run(name, cube)


def test_patches_lie_at_every_step_and_then_at_every_place():
    x, seen = torch.rand(2, 11, 4), []

    def restore(patches):
        seen.extend(patches[:, 0, 0].tolist())
        return patches.mean(1, keepdim=True).expand_as(patches)

    result = _patches.Patching(5, 4).averaged(x, restore)
    assert seen == x[0, [0, 4, 5, 6], 0].tolist()
    torch.testing.assert_close(result[:, 5, 0], (x[:, 4:9].mean((1, 2)) + x[:, 5:10].mean((1, 2))) / 2)


def test_lrmr_against_godec_as_it_is_printed():
    noisy = noisy_pair(12)[0].double()
    x, generator = noisy.flatten(1).T, torch.Generator().manual_seed(5)
    sparse = torch.zeros_like(x)
    for _ in range(101):
        sketch = (x - sparse).T @ (x - sparse) @ torch.randn(1, len(noisy), 3, generator=generator)[0].double()
        low_rank = (x - sparse) @ sketch @ sketch.pinverse()
        sparse = (x - low_rank).sign() * ((x - low_rank).abs() - 0.1).clamp(min=0)
    ours = classical.lrmr(noisy, rank=3, threshold=0.1, seed=5)
    torch.testing.assert_close(ours, low_rank.T.view_as(noisy), atol=1e-3, rtol=0)


def test_nailrma_finds_the_rank():
    cube = (torch.rand(30, 3) @ torch.rand(3, 900)).view(30, 30, 30) / 2 + 0.01 * torch.randn(30, 30, 30)
    found = classical.nailrma(cube)
    assert [torch.equal(found, classical.nailrma(cube, rank=rank)) for rank in (2, 3, 4)] == [False, True, False]


def test_the_total_variation_step_against_scikit_image(monkeypatch):
    monkeypatch.setattr(_lrtv, "_TV_STEPS", 500)
    monkeypatch.setattr(_lrtv, "_TV_TOLERANCE", 1e-9)
    x = noisy_pair(12)[0][:3].double()
    expected = denoise_tv_chambolle(x.numpy(), 0.1, eps=1e-12, max_num_iter=5000, channel_axis=0)
    np.testing.assert_allclose(_lrtv._less_variation(x, 0.1), expected, atol=1e-3)


def test_lrtv_has_at_most_its_rank():
    assert torch.linalg.matrix_rank(classical.lrtv(noisy_pair()[0], rank=2).flatten(1), rtol=1e-4) == 2


@pytest.mark.parametrize("values", [10 * 2**20, 1])
def test_mnf_against_scipys_generalised_eigenproblem(values, monkeypatch):
    monkeypatch.setattr(runner_method, "WINDOW_VALUES", values)
    cube = (noisy_pair(40)[0][::4].double() * torch.logspace(0, 3, 11)[:, None, None] + 50).numpy()
    cube[:, 30:34, 5:9] = np.nan
    spectra = cube.reshape(11, -1)
    steps = np.hstack([np.diff(cube, axis=axis).reshape(11, -1) for axis in (1, 2)])
    spectra, steps = (x[:, ~np.isnan(x[0])] for x in (spectra, steps))
    ratios, vectors = (x[..., ::-1] for x in scipy.linalg.eigh(np.cov(spectra), np.cov(steps) / 2))

    transform, mean = classical.fit_mnf(cube, band_axis=0), spectra.mean(1)[:, None, None]
    np.testing.assert_allclose(transform.snr, ratios - 1, atol=1e-5)
    expected = np.tensordot(vectors.T, cube - mean, 1)
    np.testing.assert_allclose(abs(transform.components(cube, 4, band_axis=0)), abs(expected[:4]), atol=1e-4)
    for count, told in ((3, 3), ((ratios > 1.25).sum(), None)):
        restored = mean + np.tensordot(np.linalg.inv(vectors.T)[:, :count], expected[:count], 1)
        np.testing.assert_allclose(classical.mnf(cube, told, band_axis=0), restored, rtol=1e-5, atol=1e-4)


def test_mnf_components_are_a_scene_on_the_same_map_without_wavelengths():
    scene = mapped_scene()
    transform = classical.fit_mnf(scene)
    components = transform.components(scene)
    assert (len(components.data), components.transform, components.wavelengths) == (16, scene.transform, None)
    np.testing.assert_allclose(np.nanvar(components.data, (1, 2), ddof=1), transform.snr + 1, rtol=1e-4)
    assert not transform.vectors[:, 4].any()
