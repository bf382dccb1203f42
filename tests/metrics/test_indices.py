"""MRAE, UIQI, Q2n and the two protocols, against their authors' values and slow twins."""

import math

import dask.array
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from skimage.metrics import structural_similarity

from hsirestore import io, metrics
from hsirestore.metrics import ScoreWarning
from tests.helpers import external, in_small_chunks, real_cube

pytestmark = pytest.mark.filterwarnings("error::hsirestore.metrics.ScoreWarning")


def pair(bands, height, width):
    target = real_cube(9, 64)[:bands, :height, :width].double() + 0.1
    return target.roll(1, 0) / 4 + target * 0.8 + 0.05 * torch.randn_like(target), target


def slow_mrae(pred, target):
    return np.nanmean(np.abs(pred - target) / np.abs(target), (1, 2)).mean()


def slow_uiqi(pred, target, side=8):
    p, t = (sliding_window_view(x, (side, side), (1, 2)).reshape(len(x), -1, side**2) for x in (pred, target))
    covariance = ((p - p.mean(2, keepdims=True)) * (t - t.mean(2, keepdims=True))).mean(2)
    quality = 4 * covariance * p.mean(2) * t.mean(2) / (p.var(2) + t.var(2)) / (p.mean(2) ** 2 + t.mean(2) ** 2)
    return np.nanmean(quality, 1).mean()


def conjugate(x):
    return np.concatenate([x[:1], -x[1:]])


def product(x, y):
    if len(x) == 1:
        return x * y
    (a, b), (c, d) = np.split(x, 2), np.split(y, 2)
    return np.concatenate([product(a, c) - product(conjugate(d), b), product(d, a) + product(b, conjugate(c))])


def slow_q2n(pred, target, side=8):
    padding = [(0, 0), *((0, -size % side) for size in target.shape[1:])]
    pred, target = (np.pad(x, padding, "symmetric") for x in (pred, target))
    qualities, weights = [], []
    for top, left in np.ndindex(target.shape[1] // side, target.shape[2] // side):
        p, t = (x[:, top * side :, left * side :][:, :side, :side].reshape(len(x), -1) for x in (pred, target))
        p, t = (x[:, ~np.isnan(t).any(0)] for x in (p, t))
        p, t = ((x - t.mean(1, keepdims=True)) / t.std(1, ddof=1, keepdims=True) + 1 for x in (p, t))
        spare = 2 ** math.ceil(math.log2(len(t))) - len(t)
        p, t = (np.pad(x, [(0, spare), (0, 0)], constant_values=1) for x in (p, t))
        covariance = product(t, conjugate(p)).mean(1) - product(t.mean(1), conjugate(p.mean(1)))
        levels = np.linalg.norm(p.mean(1)), np.linalg.norm(t.mean(1))
        luminance = 2 * math.prod(levels) / math.hypot(*levels) ** 2
        qualities.append(2 * np.linalg.norm(covariance) / (p.var(1).sum() + t.var(1).sum()) * luminance)
        weights.append(t.shape[1])
    return np.average(qualities, weights=weights)


SCORES = {
    "mrae": (metrics.mrae, slow_mrae),
    "uiqi": (metrics.uiqi, slow_uiqi),
    "q2n": (lambda *pair, **options: metrics.q2n(*pair, block=8, **options), slow_q2n),
}
EVERY = pytest.mark.parametrize("name", SCORES)


def test_the_values_of_the_authors_scripts():
    file = np.load(external("references/lrmr.npz"))
    pred, target = (torch.from_numpy(file[key]).float() for key in ("output", "clean"))
    sspsr = {"psnr": 31.2986, "ssim": 0.771187, "sam": 10.2060, "ergas": 6.03197, "cc": 0.975657, "rmse": 0.0381381}
    assert metrics.evaluate(pred, target, protocol="sspsr").to_dict() == pytest.approx(sspsr, rel=5e-6)
    scores = metrics.evaluate(pred, target, protocol="qrnn3d")
    assert [scores.psnr, scores.ssim, scores.sam] == pytest.approx([31.2986, 0.889380, 0.178128], rel=5e-6)
    assert metrics.uiqi(pred, target).item() == pytest.approx(0.464927, abs=1e-6)
    assert metrics.q2n(pred, target).item() == pytest.approx(0.6507, abs=5e-5)


@EVERY
@given(st.integers(1, 17), st.integers(12, 30), st.integers(12, 30), st.booleans())
def test_against_a_slow_twin(name, bands, height, width, masked):
    (ours, slow), (pred, target) = SCORES[name], pair(bands, height, width)
    valid = torch.ones(target.shape, dtype=torch.bool)
    valid[:, :3, :2] = valid[0, 2, 9] = not masked
    expected = slow(pred.numpy(), target.where(valid, torch.nan).numpy())
    assert ours(pred.where(valid, torch.nan), target.where(valid, 1e30), mask=valid).item() == pytest.approx(expected)


@EVERY
def test_in_blocks_in_a_batch_lazily_and_in_stated_units(name, monkeypatch):
    score, (pred, target) = SCORES[name][0], pair(5, 61, 50)
    expected = score(pred, target).item()
    in_small_chunks(monkeypatch, 1)
    batch = score(torch.stack([target, pred]), torch.stack([target, target]), reduction="image")
    assert batch.tolist() == pytest.approx([0 if name == "mrae" else 1, expected])
    lazy = (dask.array.from_array(x.numpy(), 20) for x in (pred, target))
    assert score(*lazy, band_axis=0) == pytest.approx(expected)
    wild = (np.vstack([(x.numpy() + 0.1) * 1e4, np.random.default_rng().random((1, 61, 50))]) for x in (pred, target))
    scenes = (io.Scene(x, scale_factor=1e-4, offset=-0.1, bad_bands=np.arange(6) == 5) for x in wild)
    assert score(*scenes) == pytest.approx(expected)


@EVERY
def test_a_nan_prediction_is_never_left_out(name):
    pred, target = pair(3, 16, 16)
    target[:, :8, :8], pred[1, 0, 0] = 0, torch.nan
    assert SCORES[name][0](pred, target).isnan()


def test_flat_and_zero_parts():
    flat = torch.full((1, 9, 9), 0.1)
    assert metrics.uiqi(3 * flat, flat, window=7).item() == pytest.approx(0.6)
    assert metrics.uiqi(0 * flat, 0 * flat) == 1
    assert metrics.uiqi(torch.rand(1, 9, 9), flat).item() == pytest.approx(0, abs=1e-6)
    pred, target = pair(4, 8, 16)
    expected = metrics.q2n(pred[:3, :, :8], target[:3, :, :8], block=8)
    target[3] = target[:, :, 8:] = 0.1
    assert metrics.q2n(pred, target, block=8).item() == pytest.approx(expected.item())
    with pytest.warns(ScoreWarning, match="MRAE leaves out band 1 "):
        assert metrics.mrae(torch.ones(2, 1, 1), torch.tensor([-2.0, 0]).view(2, 1, 1)) == 1.5


class TestProtocols:
    def test_sspsr(self):
        pred, target = pair(4, 12, 12)
        pred[:, 0], target[:, 1] = 0, 0
        scores = metrics.evaluate(pred, target, protocol="sspsr").to_dict()
        expected = metrics.evaluate(pred, target, scale=4, ssim_window="uniform").to_dict()
        assert scores == pytest.approx(expected | {"sam": metrics.sam(pred[:, 2:], target[:, 2:]).item()})
        assert metrics.evaluate(pred, target, scale=2, protocol="sspsr").ergas == pytest.approx(2 * scores["ergas"])

    def test_qrnn3d(self):
        pred, target = pair(9, 12, 12)
        pred[:, 0, 0], target[:, 0, 0] = 0, 0.9
        p, t = pred.numpy(), target.numpy()
        cosine = ((p * t).sum(0) + 1e-8) / (np.linalg.norm(p, axis=0) + 1e-8) / (np.linalg.norm(t, axis=0) + 1e-8)
        expected = [structural_similarity(p, t, data_range=2, channel_axis=0), np.arccos(cosine).mean()]
        for white in (1, 255):
            scores = metrics.evaluate(white * pred, white * target, data_range=white, protocol="qrnn3d")
            assert [scores.ssim.item(), scores.sam.item()] == pytest.approx(expected)
        assert "radians" in str(scores)
        target[:, 0, 0] = 0
        assert metrics.evaluate(pred, target, protocol="qrnn3d").sam.isnan()

    def test_a_script_leaves_out_no_band(self):
        pred, target = pair(4, 12, 12)
        pred[0] = target[0] = 0
        with pytest.warns(ScoreWarning, match="CC counts, as the protocol does, band 0"):
            scores = metrics.evaluate(pred, target, protocol="sspsr")
        assert (scores.psnr, scores.cc.isnan(), scores.ergas.isnan()) == (math.inf, True, True)

    def test_a_clash_is_refused(self):
        with pytest.raises(ValueError, match="has a uniform SSIM window"):
            metrics.evaluate(*pair(4, 12, 12), ssim_window="gaussian", protocol="sspsr")
