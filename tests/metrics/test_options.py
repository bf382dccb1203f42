"""Ranges, clamping, pooling, layouts, and what `evaluate` returns."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio

from hsirestore import io, metrics
from hsirestore.metrics import ScoreWarning
from hsirestore.metrics.record import NAMES
from tests.helpers import in_small_chunks, pair

pytestmark = pytest.mark.filterwarnings("error::hsirestore.metrics.ScoreWarning")


def every(pred, target, **options):
    return metrics.evaluate(pred, target, scale=4, scores=NAMES, **options).to_dict()


def test_cubes_around_zero_need_their_range_but_dark_reflectance_does_not():
    pred, target = pair(3, 12, 12)
    for score in (metrics.psnr, metrics.ssim, metrics.evaluate):
        with pytest.raises(ValueError, match=r"data_range.*\(-1, 1\)"):
            score(2 * pred - 1, 2 * target - 1)
        with pytest.raises(ValueError, match="data_range"):
            score((2 * pred - 1).numpy(), (2 * target - 1).numpy(), band_axis=0)
    assert metrics.psnr(pred - 0.02, target - 0.02).item() == pytest.approx(metrics.psnr(pred, target).item())
    alone = metrics.evaluate(-9 * pred, -9 * target, scale=1, scores=("sam", "ergas"))
    torch.testing.assert_close(
        (alone.sam, alone.ergas), (metrics.sam(pred, target), metrics.ergas(pred, target, scale=1))
    )


@given(st.sampled_from([(-1, 1), (100, 400), (-3e-20, -1e-20), (0, 255)]), st.booleans(), st.booleans())
def test_a_pair_maps_both_cubes_to_the_unit_range(ends, masked, as_arrays):
    pred, target = (x.double() for x in pair(2, 3, 20, 20))
    mask, span = torch.arange(400).view(20, 20) > 3 if masked else None, ends[1] - ends[0]
    expected = every(pred, target, mask=mask)
    cubes = [(x * span + ends[0]).numpy() if as_arrays else x * span + ends[0] for x in (pred, target)]
    options = {"data_range": ends, "mask": mask, "band_axis": 1}
    assert every(*cubes, **options) == pytest.approx(expected | {"rmse": expected["rmse"] * span})
    for name in ("psnr", "ssim", "sam", "ergas", "mrae", "uiqi"):
        scale = {"scale": 4} if name == "ergas" else {}
        assert float(getattr(metrics, name)(*cubes, **options, **scale)) == pytest.approx(expected[name])


def test_a_pair_may_hold_tensors():
    pred, target = pair(3, 12, 12)
    expected = metrics.psnr(pred, target, data_range=target.max() - target.min())
    torch.testing.assert_close(metrics.psnr(pred, target, data_range=target.aminmax()), expected)


def test_a_pair_overrides_the_units_of_a_scene():
    pred, target = (x.double() for x in pair(3, 12, 12))
    scenes = (io.Scene((2 * x - 1).numpy(), scale_factor=[1, 2, 3], offset=5) for x in (pred, target))
    assert metrics.sam(*scenes, data_range=(-1, 1)) == pytest.approx(metrics.sam(pred, target).item())


@pytest.mark.parametrize("data_range", [None, 0.8, (0.2, 0.9), "band_max"])
def test_clamping(data_range):
    pred, target = torch.randn(3, 12, 12), torch.rand(3, 12, 12)
    low, high = {None: (0, 1), 0.8: (0, 0.8), "band_max": (0, target.amax((1, 2), True))}.get(data_range, data_range)
    expected = every(pred.clamp(min=low).clamp(max=high), target, data_range=data_range)
    assert every(pred, target, data_range=data_range, clamp=True) == pytest.approx(expected)
    assert every(pred.numpy(), target.numpy(), data_range=data_range, clamp=True, band_axis=0) == pytest.approx(
        expected
    )


def test_clamping_needs_the_range_and_hides_no_nan():
    pred, target = pair(3, 12, 12)
    with pytest.raises(ValueError, match="data_range"):
        metrics.evaluate(255 * pred, 255 * target, scores="sam", clamp=True)
    scene = io.Scene(1000 + 10000 * target.numpy(), scale_factor=1e-4, offset=-0.1)
    with pytest.raises(ValueError, match=r"offset.*two ends"):
        metrics.evaluate(scene, scene, data_range=10000, clamp=True)
    assert metrics.evaluate(scene, scene, scores="rmse", data_range=(1000, 11000), clamp=True).rmse == 0
    pred[0, 0, 0] = torch.nan
    assert all(map(math.isnan, every(pred, target, clamp=True).values()))


def test_pooled_psnr_is_that_of_scikit_image():
    target = torch.rand(2, 3, 9, 9)
    pred = target + torch.randn_like(target) * torch.rand(2, 3, 1, 1)
    expected = [peak_signal_noise_ratio(t.numpy(), p.numpy(), data_range=2) for p, t in zip(pred, target, strict=True)]
    assert metrics.psnr(pred, target, data_range=2, pooled=True, reduction="image").tolist() == pytest.approx(expected)
    assert metrics.evaluate(pred, target, scores="psnr", data_range=2, pooled=True).psnr.item() == pytest.approx(
        np.mean(expected)
    )
    by_maximum = peak_signal_noise_ratio(target[0].numpy(), pred[0].numpy(), data_range=target[0].max().item())
    assert metrics.psnr(pred[0], target[0], data_range="band_max", pooled=True).item() == pytest.approx(by_maximum)


def test_a_black_image_does_not_raise_the_psnr():
    target = torch.rand(3, 4, 12, 12)
    target[1] = 0
    pred = target + torch.tensor([0.01, 1e-5, 0.01]).view(3, 1, 1, 1)
    with pytest.warns(ScoreWarning, match=r"^PSNR leaves out image 1 \(constant\)$"):
        assert metrics.psnr(pred, target).item() == pytest.approx(40)
    assert metrics.psnr(pred, target, reduction="image").tolist() == pytest.approx([40, 100, 40])
    assert metrics.evaluate(pred, target, scores="psnr", protocol="sspsr").psnr.item() == pytest.approx(60)
    pred[1] = 0
    with pytest.warns(ScoreWarning, match=r"^PSNR leaves out image 1 \(constant\)$"):
        assert metrics.psnr(pred, target, reduction="image").tolist() == pytest.approx([40, math.nan, 40], nan_ok=True)
    pred[1] = 0.1
    assert metrics.psnr(pred, target).item() == pytest.approx(100 / 3)


def test_evaluate_by_image_with_a_choice_of_scores():
    pred, target = pair(3, 4, 12, 12)
    scores = metrics.evaluate(pred, target, scores=("mrae", "psnr", "sam"), reduction="image")
    assert list(dict(scores)) == ["mrae", "psnr", "sam"]
    for name in ("mrae", "psnr", "sam"):
        expected = getattr(metrics, name)(pred, target, reduction="image")
        assert dict(scores)[name] == scores[name].tolist() == getattr(scores, name).tolist() == expected.tolist()
    assert [len(line.split()) for line in str(scores).splitlines()] == [4, 5, 5]
    assert ("sam" in scores, "cc" in scores, scores.cc) == (True, False, None)
    with pytest.raises(KeyError, match="mrae, psnr, sam"):
        scores["cc"]
    arrays = metrics.evaluate(pred.numpy(), target.numpy(), band_axis=1, reduction="image")
    assert (arrays.psnr.dtype, arrays["ergas"]) == (np.float64, None)
    assert arrays.psnr == pytest.approx(scores.psnr.numpy())


def test_five_axes():
    pred, target = pair(2, 3, 14, 14)
    mask = torch.arange(196).view(14, 14).expand_as(target) > 1
    expected = every(pred, target, mask=mask)
    for own_mask in (mask[:, None], mask, mask[:, 0], mask[0, 0].numpy()):
        assert every(pred[:, None], target[:, None], mask=own_mask) == expected
        assert every(pred[:, None], target, mask=own_mask) == expected
    arrays = pred[:, None].numpy(), target[:, None].numpy()
    assert every(*arrays, band_axis=2, mask=mask[:, None].numpy()) == pytest.approx(expected)


@pytest.mark.parametrize("bands_last", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("data_range", [1, "band_max"])
def test_chunks_windows_and_the_order_in_memory_change_nothing(bands_last, data_range, monkeypatch):
    pred, target = pair(2, 18, 150, 75)
    target[0, 1, 70, 70] = torch.nan
    expected = every(pred.double(), target.double(), data_range=data_range)
    maps = [score(pred, target, reduction="pixel") for score in (metrics.sam, metrics.rmse)]
    in_small_chunks(monkeypatch, 4000)
    cubes = [
        x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x
        for x, last in zip((pred, target), bands_last, strict=True)
    ]
    for given_cubes in (cubes, [x.numpy() for x in cubes]):
        assert every(*given_cubes, data_range=data_range, band_axis=1) == pytest.approx(expected, rel=2e-6)
        for score, whole in zip((metrics.sam, metrics.rmse), maps, strict=True):
            np.testing.assert_allclose(score(*given_cubes, reduction="pixel", band_axis=1), whole, rtol=1e-5)


def test_reduced_precision_in_products_of_matrices_does_not_reach_ssim():
    pred, target = pair(8, 32, 32)
    expected = metrics.ssim(pred.double(), target.double()).item()
    torch.set_float32_matmul_precision("medium")
    try:
        assert metrics.ssim(pred, target).item() == pytest.approx(expected, rel=1e-6)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": ["psnr", "lpips"]}, "scores must be one of.*got 'lpips'"),
        ({"scores": []}, "at least one"),
        ({"scores": "ergas"}, "ERGAS needs scale"),
        ({"data_range": (1, -1)}, "low < high"),
        ({"data_range": (0, 1, 2)}, "low < high"),
        ({"data_range": (-math.inf, 1)}, "data_range"),
        ({"reduction": "band"}, "reduction must be one of 'mean', 'image'"),
        ({"pooled": True, "protocol": "sspsr"}, "cannot take pooled"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        metrics.evaluate(*pair(3, 12, 12), **options)
    with pytest.raises(ValueError, match=r"must be \(N, 1, bands, H, W\)"):
        metrics.evaluate(*pair(1, 2, 3, 12, 12))
