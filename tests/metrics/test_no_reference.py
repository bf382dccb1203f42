"""D_λ, D_s, QNR and HQNR against slow twins in SciPy, which follow the toolboxes' definitions step by step."""

import math
import sys
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import ndimage, signal

from hsirestore import degrade, io, metrics
from hsirestore.metrics import ScoreWarning
from tests.helpers import real_cube
from tests.metrics.test_indices import slow_q2n

pytestmark = pytest.mark.filterwarnings("error::hsirestore.metrics.ScoreWarning")


def fusion(scale=4, side=48):
    truth = real_cube(step=35, side=side).double() + 0.1
    coarse = degrade.downsample(truth, scale, psf=degrade.PSF.gaussian(0.3))
    return (truth + degrade.bicubic_upsample(coarse, scale)) / 2, coarse, truth[:3].mean(0, keepdim=True)


def expanded(image, scale):
    """By the 23-tap interpolator, which doubles the size each time."""
    if scale == 3:
        return degrade.bicubic_upsample(image, 3, band_axis=0)
    side = np.zeros(11)
    side[::2] = [0.305334091185, -0.072698593239, 0.021809577942, -0.005192756653, 0.000807762146, -0.000060081482]
    for first in [1, 0, 0][: round(math.log2(scale))]:
        spaced = np.zeros((len(image), 2 * image.shape[1], 2 * image.shape[2]))
        spaced[:, first::2, first::2] = image
        for axis in (1, 2):
            image = spaced = ndimage.convolve1d(spaced, 2 * np.r_[side[::-1], 0.5, side], axis, mode="wrap")
    return image


def q(x, y, side):
    qualities, weights = [], []
    for top, left in np.ndindex(math.ceil(len(x) / side), math.ceil(x.shape[1] / side)):
        a, b = (each[top * side :, left * side :][:side, :side].ravel() for each in (x, y))
        covariance = np.cov(a, b)
        qualities.append(
            4 * covariance[0, 1] * a.mean() * b.mean() / covariance.trace() / (a.mean() ** 2 + b.mean() ** 2)
        )
        weights.append(len(a))
    return np.average(qualities, weights=weights)


def mtf_kernel(mtf, scale):
    """Sampled in frequency, and under a circular Kaiser window."""
    sigma = 20 / scale / math.sqrt(-2 * math.log(mtf))
    response = np.outer(*[signal.windows.gaussian(41, sigma)] * 2)
    kernel = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(response))).real
    kernel *= np.interp(np.hypot(*np.ogrid[-20:21, -20:21]), np.arange(21), np.kaiser(41, 0.5)[20:], right=0)
    return kernel / kernel.sum()


@pytest.mark.parametrize(("scale", "side", "block"), [(4, 64, 32), (2, 44, 16), (8, 48, 16), (3, 48, 16)])
@pytest.mark.parametrize("in_strips", [False, True])
def test_against_slow_twins(scale, side, block, in_strips, monkeypatch):
    monkeypatch.setattr(sys.modules["hsirestore.metrics.qnr"], "_STRIP", 1 if in_strips else 2**21)
    cubes = fusion(scale, side)
    pred, coarse, guide = (x.numpy() for x in cubes)
    large, soft = expanded(coarse, scale), expanded(degrade.bicubic_downsample(guide, scale, band_axis=0), scale)[0]
    pairs, mtfs = combinations(range(len(pred)), 2), np.linspace(0.25, 0.35, len(pred))
    spectral = np.mean([abs(q(pred[i], pred[j], block) - q(large[i], large[j], block)) for i, j in pairs])
    spatial = np.mean([abs(q(x, guide[0], block) - q(y, soft, block)) for x, y in zip(pred, large, strict=True)])
    blurred = [ndimage.correlate(x, mtf_kernel(mtf, scale), mode="nearest") for x, mtf in zip(pred, mtfs, strict=True)]
    khan = 1 - slow_q2n(np.stack(blurred), large, block)

    assert metrics.d_lambda(*cubes[:2], block=block).item() == pytest.approx(spectral)
    assert metrics.d_s(*cubes, block=block).item() == pytest.approx(spatial)
    assert metrics.qnr(*cubes, block=block).item() == pytest.approx((1 - spectral) * (1 - spatial))
    assert metrics.d_lambda(*cubes[:2], mtf=mtfs, block=block).item() == pytest.approx(khan, abs=2e-6)
    assert metrics.hqnr(*cubes, mtf=mtfs, block=block).item() == pytest.approx((1 - khan) * (1 - spatial), abs=2e-6)


@pytest.mark.parametrize("score", [metrics.d_s, metrics.qnr, metrics.hqnr])
class TestConventions:
    def test_batches_arrays_and_scenes(self, score):
        pred, coarse, guide = cubes = fusion()
        expected, flipped = score(*cubes).item(), score(pred.flip(1), coarse, guide).item()
        batch = torch.stack([pred, pred.flip(1)])[:, None], torch.stack([coarse] * 2), torch.cat([guide] * 2)
        assert score(*batch, reduction="image").tolist() == pytest.approx([expected, flipped])
        assert score(*batch).item() == pytest.approx((expected + flipped) / 2)
        assert score(*(x.numpy() for x in batch), band_axis=-3) == pytest.approx((expected + flipped) / 2)
        arrays = (x.movedim(0, -1).numpy() for x in (pred, coarse))
        assert score(*arrays, guide[0].numpy(), band_axis=-1) == pytest.approx(expected)
        wild, bad = [np.vstack([x, np.full_like(x[:1], np.nan)]) for x in (pred, coarse)], np.arange(6) == 5
        scenes = (
            io.Scene(wild[0] * 10, scale_factor=0.1),
            io.Scene(np.nan_to_num(wild[1]), scale_factor=1, bad_bands=bad),
        )
        assert score(*scenes, io.Scene(guide.numpy() * 2, scale_factor=0.5)) == pytest.approx(expected)
        stored = io.Scene(coarse.numpy() * 1e4, scale_factor=1e-4)
        with pytest.warns(UserWarning, match="only one cube states"):
            assert score(io.Scene(pred.numpy()), stored, io.Scene(guide.numpy())) == pytest.approx(expected)

    def test_what_lies_under_a_mask_does_not_matter(self, score):
        pred, coarse, guide = fusion()
        mask = torch.ones(48, 48, dtype=torch.bool)
        mask[8:16, 20:32] = False
        expected = score(pred, coarse, guide, mask=mask).item()
        assert expected == pytest.approx(score(pred, coarse, guide).item(), abs=0.02)
        spoilt = pred.where(mask, torch.inf), coarse.where(mask[::4, ::4], -9999), guide.where(mask, -9999)
        assert score(*spoilt, mask=mask).item() == pytest.approx(expected)
        gaps = pred.where(mask, torch.nan), coarse.where(mask[::4, ::4], torch.nan), guide.where(mask, torch.nan)
        assert score(*gaps).item() == pytest.approx(expected)

    def test_undefined_parts(self, score):
        pred, coarse, guide = fusion()
        expected = score(pred[:4], coarse[:4], guide).item()
        coarse[4] = 0
        with pytest.warns(ScoreWarning, match="leaves out band 4 "):
            assert score(pred, coarse, guide).item() == pytest.approx(
                expected, abs=0.01 * (score is metrics.hqnr) + 1e-9
            )
        with pytest.warns(ScoreWarning, match="nothing to score"):
            assert score(pred, coarse * torch.nan, guide).isnan()
        pred[0, 9, 9] = torch.nan
        assert score(pred[:4], coarse[:4], guide).isnan()

    def test_bad_input_is_named(self, score):
        pred, coarse, guide = fusion()
        for cubes, error, message in (
            ((coarse, pred, guide), ValueError, "whole multiple"),
            ((pred[:, :47], coarse, guide), ValueError, "whole multiple"),
            ((pred, coarse, guide[:, ::4, ::4]), ValueError, "guide must have"),
            ((pred, coarse, guide.numpy()), TypeError, "all be tensors"),
            ((pred, coarse, guide / 0), ValueError, "finite"),
        ):
            with pytest.raises(error, match=message):
                score(*cubes)
