import math
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import degrade, io, metrics
from hsirestore.metrics import ScoreWarning
from tests.helpers import external, pair, psnr

pytestmark = pytest.mark.filterwarnings("error::hsirestore.metrics.ScoreWarning")


def test_sam_of_a_cube_with_itself_is_exactly_zero_despite_a_zero_pixel():
    cube = torch.rand(31, 8, 8)
    assert metrics.sam(cube, cube) == 0
    cube[:, 0, 0] = 0
    assert metrics.sam(cube, cube) == 0


def test_sam_runs_across_bands():
    assert metrics.sam(torch.tensor([[[1.0, 3.0]], [[1.0, 3.0]]]), torch.ones(2, 1, 2)) == pytest.approx(0, abs=1e-5)


def test_sam_is_accurate_at_both_ends():
    target, pred = torch.tensor([1.0, 0]).view(2, 1, 1), torch.tensor([1.0, 1e-5]).view(2, 1, 1)
    assert metrics.sam(pred, target, degrees=False).item() == pytest.approx(1e-5, rel=1e-5)
    assert metrics.sam(-pred, target, degrees=False).item() == pytest.approx(math.pi - 1e-5, abs=1e-6)


@given(st.floats(-20, 20))
def test_sam_ignores_brightness(exponent):
    pred, target = pair(5, 4, 4)
    torch.testing.assert_close(
        metrics.sam(pred * 10**exponent * (0.5 + torch.rand(4, 4)), target), metrics.sam(pred, target)
    )


def test_ergas_divides_by_the_scale_and_leaves_out_a_dead_band():
    pred, target = torch.full((3, 4, 4), 1.1), torch.ones(3, 4, 4)
    assert metrics.ergas(pred, target, scale=4).item() == pytest.approx(2.5)
    pred[0] = target[0] = 0
    with pytest.warns(ScoreWarning, match="ERGAS leaves out band 0 "):
        assert metrics.ergas(pred, target, scale=4).item() == pytest.approx(2.5)


def test_psnr_averages_decibels_and_ssim_guesses_no_range():
    assert metrics.psnr(torch.tensor([0.1, 0.01]).view(2, 1, 1), torch.zeros(2, 1, 1)).item() == pytest.approx(30)
    assert metrics.ssim(torch.full((1, 16, 16), 0.01), torch.full((1, 16, 16), 0.02)).item() == pytest.approx(5 / 6)


def test_a_perfect_band_is_infinite_but_a_dead_one_is_left_out():
    pred, target = pair(5, 12, 12)
    expected = metrics.evaluate(pred[2:], target[2:], scale=1)
    pred[:2] = target[:2] = 0
    with pytest.warns(ScoreWarning, match="PSNR leaves out bands 0-1.*ERGAS.*CC") as caught:
        scores = metrics.evaluate(pred, target, scale=1)
    assert [Path(warning.filename).name for warning in caught] == ["test_conventions.py"]
    torch.testing.assert_close((scores.psnr, scores.ergas, scores.cc), (expected.psnr, expected.ergas, expected.cc))
    pred[3] = target[3]
    with pytest.warns(ScoreWarning, match="infinite.* band 3"):
        assert metrics.psnr(pred, target) == math.inf
    with pytest.warns(ScoreWarning, match="infinite"):
        assert metrics.psnr(pred[:2], target[:2]) == math.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_bad_prediction_is_never_left_out(dtype):
    target = torch.rand(2, 33, 33, dtype=dtype) + 0.1
    pred = target.clone()
    pred[:, :11] = 0
    assert metrics.sam(pred, target).item() == pytest.approx(30)
    assert metrics.cc(torch.stack([target[0], torch.full_like(target[1], 0.1)]), target).item() == pytest.approx(0.5)


@pytest.mark.parametrize("level", [0.0, 0.5])
def test_nan_in_the_prediction_spoils_every_score(level):
    pred, target = pair(2, 3, 12, 12)
    target[1, 0], target[1, :, 0, 0], pred[1, 0, 0, 0] = level, 0, torch.nan
    assert all(math.isnan(score) for score in metrics.evaluate(pred, target, scale=1).to_dict().values())


def test_a_psnr_that_a_nan_spoils_is_not_called_infinite():
    pred, target = pair(2, 3, 12, 12)
    pred[1], target[1], pred[0, 0, 0, 0] = 0, 0, torch.nan
    assert metrics.psnr(pred, target).isnan()


def test_infinity_is_refused_in_the_target_and_is_no_good_score_in_the_prediction():
    pred, target = pair(3, 12, 12)
    pred[0, 5, 5] = torch.inf
    assert not any(math.isfinite(score) for score in metrics.evaluate(pred, target, scale=1).to_dict().values())
    for score in (metrics.psnr, metrics.ssim, metrics.sam, metrics.cc, metrics.rmse):
        with pytest.raises(ValueError, match="target must be finite"):
            score(target, pred)


@given(st.integers(11, 20), st.integers(11, 20), st.sampled_from(["pixel", "value", "nan", "masked array"]))
def test_a_mask_equals_a_crop(height, width, kind):
    pred, target = (x.numpy() for x in pair(20, 20, 3))
    expected = metrics.evaluate(pred[:height, :width], target[:height, :width], scale=2, band_axis=-1)
    mask = np.zeros(target.shape, bool)
    mask[:height, :width] = True
    pred[~mask], target[~mask] = np.nan, np.nan if kind == "nan" else -32768
    target = np.ma.masked_array(target, ~mask) if kind == "masked array" else target
    found = metrics.evaluate(pred, target, scale=2, band_axis=-1, mask={"pixel": mask[..., 0], "value": mask}.get(kind))
    assert dict(found) == pytest.approx(dict(expected), rel=1e-5)


def test_a_wholly_masked_image_is_left_out_and_nothing_at_all_is_nan():
    pred, target = pair(2, 3, 12, 12)
    mask = torch.tensor([False, True]).view(2, 1, 1).expand(2, 12, 12)
    with pytest.warns(ScoreWarning, match="nothing to score in image 0"):
        scores = metrics.evaluate(pred, target, scale=1, mask=mask)
    assert dict(scores) == pytest.approx(dict(metrics.evaluate(pred[1], target[1], scale=1)), rel=1e-5)
    with pytest.warns(ScoreWarning, match="nothing to score"):
        assert np.isnan(list(dict(metrics.evaluate(pred, target, scale=1, mask=mask[0])).values())).all()


@given(st.sampled_from([0, 1, 2, -1]), st.booleans())
def test_layouts_agree(axis, batched):
    pred, target = pair(4, 12, 13)
    arrays = [np.moveaxis(x.numpy(), 0, axis).copy()[::-1].copy()[::-1] for x in (pred, target)]
    arrays, axis = ([x[None] for x in arrays], axis + (axis >= 0)) if batched else (arrays, axis)
    scores = metrics.evaluate(*arrays, scale=2, band_axis=axis)
    assert type(scores.psnr) is float
    assert dict(scores) == pytest.approx(dict(metrics.evaluate(pred, target, scale=2)), rel=1e-5)


def test_a_read_only_memory_map_is_read_without_complaint():
    pred, target = pair(3, 12, 12)
    np.save("target.npy", target.numpy())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        score = metrics.psnr(pred.numpy(), np.load("target.npy", mmap_mode="r"), band_axis=0)
    assert score == pytest.approx(metrics.psnr(pred, target).item())


def test_the_record_prints_a_table_and_asks_for_the_scale():
    scores = metrics.evaluate(*pair(3, 12, 12))
    assert scores.ergas is None
    assert [line.split()[0] for line in str(scores).splitlines()] == ["PSNR", "SSIM", "SAM", "ERGAS", "CC", "RMSE"]
    assert "pass scale" in str(scores)


ONE = torch.ones(3, 12, 12)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: metrics.sam(ONE.numpy(), ONE.numpy()),
            ValueError,
            r"band_axis=-1 for \(H, W, bands\), or band_axis=0",
        ),
        (lambda: metrics.sam(ONE, ONE[:1]), ValueError, r"same shape, got \(3, 12, 12\) and \(1, 12, 12\)"),
        (lambda: metrics.sam(ONE[0], ONE[0]), ValueError, "pred must have 3 axes"),
        (lambda: metrics.sam(ONE, ONE.numpy(), band_axis=0), TypeError, "both be tensors"),
        (lambda: metrics.sam(ONE, [1]), TypeError, "target must be a torch.Tensor"),
        (lambda: metrics.sam(ONE * 1j, ONE), TypeError, "real numbers"),
        (lambda: metrics.sam(ONE, ONE, mask=ONE), TypeError, "mask must be boolean"),
        (lambda: metrics.sam(ONE, ONE, mask=ONE[0, 0] > 0), ValueError, "mask must have shape"),
        (lambda: metrics.sam(ONE, ONE, reduction="band"), ValueError, "reduction must be one of"),
        (lambda: metrics.psnr(ONE, ONE.int()), ValueError, "integers.*data_range"),
        (lambda: metrics.ssim(ONE, -3 * ONE), ValueError, "reaches 3.*data_range"),
        (lambda: metrics.psnr(ONE, ONE, data_range=0), ValueError, "data_range must be above 0"),
        (lambda: metrics.ergas(ONE, ONE, scale=0.25), ValueError, "scale must be.* at least 1, got 0.25"),
        (lambda: metrics.ssim(ONE[:, :5], ONE[:, :5]), ValueError, "11×11 pixels, got 5×12"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_constant_band_may_lower_the_psnr_but_never_raise_it():
    target = torch.rand(4, 8, 8, dtype=torch.float64)
    target[2:] = 0.5
    pred = target + torch.tensor([0.1, 0.001, 2e-9, 0.1], dtype=torch.float64).view(4, 1, 1)
    assert metrics.psnr(pred, target, reduction="band").tolist() == pytest.approx([20, 60, 173.979, 20], abs=1e-3)
    with pytest.warns(ScoreWarning, match="PSNR leaves out band 2 "):
        assert metrics.psnr(pred, target).item() == pytest.approx(100 / 3)
    assert metrics.psnr(pred[2:], target[2:]).item() == pytest.approx(96.990, abs=1e-3)


def test_emits_constant_bands_do_not_flatter_an_interpolation():
    target = torch.from_numpy(io.read(external("formats/envi/emit20250324t221005_jpl_unmix_ex.hdr")).values())
    small = degrade.bicubic_downsample(target, 2)
    pred = torch.nn.functional.interpolate(small[None], target.shape[1:], mode="bicubic")[0]
    varies = target.amax((1, 2)) > target.amin((1, 2))
    with pytest.warns(ScoreWarning, match="constant"):
        assert metrics.psnr(pred, target).item() == pytest.approx(psnr(pred[varies], target[varies]))
