"""The scores against scikit-image, torchmetrics and plain float64 NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import minimum_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torchmetrics.functional import image as peer

from hsirestore import metrics
from tests.helpers import DEVICES, in_small_chunks, real_cube

WANG = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}


def reference(pred, target, data_range=1.0, scale=4, window="gaussian", mask=None):
    """The six scores of one (bands, H, W) cube."""
    pred, target = (np.asarray(x, np.float64) / data_range for x in (pred, target))
    mask = np.ones(target.shape, bool) if mask is None else mask
    pred, target = pred * mask, target * mask
    bands = [(p[m], t[m]) for p, t, m in zip(pred, target, mask, strict=True)]
    options, side = (WANG, 11) if window == "gaussian" else ({}, 7)
    maps = [
        structural_similarity(p, t, data_range=1, full=True, **options)[1] for p, t in zip(pred, target, strict=True)
    ]
    whole = minimum_filter(mask, (1, side, side), mode="constant")
    p, t = pred[:, mask.any(0)], target[:, mask.any(0)]
    cosine = (p * t).sum(0) / np.linalg.norm(p, axis=0) / np.linalg.norm(t, axis=0)
    return {
        "psnr": np.mean([peak_signal_noise_ratio(t, p, data_range=1) for p, t in bands]),
        "ssim": np.mean([values[valid].mean() for values, valid in zip(maps, whole, strict=True)]),
        "sam": np.degrees(np.arccos(cosine.clip(-1, 1))).mean(),
        "ergas": 100 / scale * np.sqrt(np.mean([np.mean((p - t) ** 2) / t.mean() ** 2 for p, t in bands])),
        "cc": np.mean([np.corrcoef(p, t)[0, 1] for p, t in bands]),
        "rmse": np.sqrt(np.mean((pred - target)[mask] ** 2)) * data_range,
    }


def close(expected):
    return pytest.approx(expected, rel=1e-5, abs=0)


@pytest.fixture(params=["whole", "in small blocks"])
def _blocks_of_any_size(request, monkeypatch):
    if request.param != "whole":
        in_small_chunks(monkeypatch, 3000)


@pytest.mark.usefixtures("_blocks_of_any_size")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("window", ["gaussian", "uniform"])
@pytest.mark.parametrize("masked", [False, True])
def test_a_real_scene(device, window, masked):
    target = real_cube(step=20, side=70)
    pred, mask = target + 0.05 * torch.randn_like(target), torch.rand(target.shape) > 0.005 * masked
    expected = reference(pred, target, window=window, mask=mask.numpy())
    pred, target, common = pred.to(device), target.to(device), {"mask": mask} if masked else {}
    assert dict(metrics.evaluate(pred, target, scale=4, ssim_window=window, **common)) == close(expected)
    for name, options in (
        {name: {} for name in expected} | {"ssim": {"window": window}, "ergas": {"scale": 4}}
    ).items():
        score = getattr(metrics, name)(pred, target, **options, **common)
        assert (score.item(), score.device.type) == (close(expected[name]), device)


def test_torchmetrics_agrees_on_a_batch():
    pred, target = torch.rand(2, 3, 5, 20, 20, dtype=torch.float64)
    assert metrics.sam(pred, target, degrees=False).item() == close(peer.spectral_angle_mapper(pred, target).item())
    assert metrics.ergas(pred, target, scale=2).item() == close(
        peer.error_relative_global_dimensionless_synthesis(pred, target, 2).item()
    )
    assert metrics.psnr(pred, target).item() == close(
        peer.peak_signal_noise_ratio(pred, target, 1.0, dim=(2, 3)).item()
    )


@pytest.mark.parametrize("dtype", ["u1", "i1", "<u2", ">u2", "i2", "u4", ">i4", "i8", "u8", "f2", ">f4", "f8", "g"])
def test_every_real_dtype_gives_the_float64_answer(dtype):
    random = np.random.default_rng(0)
    top = 1000.0 if np.dtype(dtype).kind == "f" else float(np.iinfo(dtype).max)
    target = random.random((3, 16, 16)) * 0.7 * top
    pred, target = (target + random.random(target.shape) * 0.2 * top).astype(dtype), target.astype(dtype)
    expected = close(reference(target, pred, top))
    assert dict(metrics.evaluate(target, pred, data_range=top, scale=4, band_axis=0)) == expected
    if dtype[0] not in ">g":
        assert (
            dict(metrics.evaluate(torch.from_numpy(target), torch.from_numpy(pred), data_range=top, scale=4))
            == expected
        )


def test_bfloat16_and_autocast_do_not_degrade_a_score():
    target = torch.rand(3, 16, 16)
    pred, target = (target + 0.1 * torch.rand_like(target)).bfloat16(), target.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert dict(metrics.evaluate(pred, target, scale=4)) == close(reference(pred.float(), target.float()))


@pytest.mark.usefixtures("_blocks_of_any_size")
@given(st.sampled_from([1e-30, 1e-20, 1e-10, 1, 1e10, 1e20, 1e30]), st.sampled_from([0, -0.5, 3, 100]))
def test_extreme_sizes_and_offsets(size, offset):
    target = torch.rand(3, 40, 40)
    pred, target = (target + 0.1 * torch.randn_like(target) + offset) * size, (target + offset) * size
    assert dict(metrics.evaluate(pred, target, scale=4, data_range=size)) == close(reference(pred, target, size))


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_prediction_on_another_scale(size):
    target = torch.rand(3, 16, 16)
    pred = (target + torch.rand_like(target)) * size
    expected = reference(pred, target)
    del expected["ssim"]  # near 0, where a relative error means nothing
    assert {name: dict(metrics.evaluate(pred, target, scale=4))[name] for name in expected} == close(expected)


def test_band_max_takes_each_target_bands_maximum():
    target = torch.rand(3, 16, 16) * torch.tensor([1, 50, 4000]).view(3, 1, 1)
    pred, peak = target * 0.9, target.amax((1, 2), keepdim=True)
    scores, expected = metrics.evaluate(pred, target, data_range="band_max"), reference(pred / peak, target / peak)
    assert (scores.psnr.item(), scores.ssim.item()) == close((expected["psnr"], expected["ssim"]))


@pytest.mark.usefixtures("_blocks_of_any_size")
def test_reductions():
    target = torch.rand(3, 4, 40, 41)
    pred = target + 0.2 * torch.rand_like(target) * torch.rand(3, 4, 1, 1)
    images = [reference(p, t) for p, t in zip(pred, target, strict=True)]
    for name in images[0]:
        score, options = getattr(metrics, name), {"scale": 4} if name == "ergas" else {}
        assert score(pred, target, reduction="image", **options).tolist() == close([image[name] for image in images])
        assert score(pred, target, **options).item() == close(np.mean([image[name] for image in images]))
        if name != "sam":
            bands = [reference(pred[1, [band]], target[1, [band]])[name] for band in range(4)]
            assert score(pred, target, reduction="band", **options)[1].tolist() == close(bands)
            assert score(pred[1], target[1], reduction="band", **options).tolist() == close(bands)
    angles = torch.cosine_similarity(pred.double(), target.double()).arccos().rad2deg()
    torch.testing.assert_close(metrics.sam(pred, target, reduction="pixel"), angles.float(), atol=1e-4, rtol=0)
    torch.testing.assert_close(metrics.rmse(pred, target, reduction="pixel"), (pred - target).square().mean(1).sqrt())
