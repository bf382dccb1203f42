"""`estimate_noise`, and what users do with its result."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from hsirestore import NoiseModel, degrade, denoise, estimate_noise, io, plot
from tests.helpers import ROOT, psnr, smooth_scene

LEVELS = torch.linspace(0.02, 0.06, 82)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: degrade.gaussian_noise(x, LEVELS),
        lambda x: degrade.correlated_noise(x, LEVELS),
        lambda x: degrade.correlated_noise(x, LEVELS, band_blur=1, pixel_blur=0.6),
        lambda x: degrade.correlated_noise(x, LEVELS, band_blur=0, pixel_blur=1),
        lambda x: degrade.correlated_noise(x, LEVELS, band_blur=2),
        lambda x: degrade.resampled_noise(x, LEVELS),
        lambda x: degrade.impulse_noise(degrade.offset_stripe_noise(degrade.gaussian_noise(x, LEVELS), 0.05), 0.05),
        lambda x: x + torch.randn_like(x) * LEVELS[:, None, None] * torch.where(torch.arange(64) < 32, 0.2, 1.4),
    ],
    ids=["white", "spectral", "both", "blurred", "wide", "resampled", "with defects", "mosaic"],
)
def test_sigma_is_right_in_the_cubes_units(spoil):
    noise = estimate_noise(1000 * spoil(smooth_scene()) + 500)
    assert np.median(np.abs(noise.sigma / (1000 * LEVELS.numpy()) - 1)) < 0.07
    np.testing.assert_allclose(noise.mean, 1000 * smooth_scene().mean((1, 2)) + 500, atol=25)
    np.testing.assert_array_equal(noise.snr, noise.mean / noise.sigma)


def test_the_report_names_bad_bands_and_stripes():
    cube = degrade.offset_stripe_noise(degrade.correlated_noise(smooth_scene(), 0.02), 0.03, angle=30)
    cube[3], cube[4], cube[5], cube[9] = 7, torch.nan, torch.randn(64, 64), cube[8]
    scene = io.Scene(cube.numpy(), bad_bands=np.arange(82) == 20, wavelengths=np.arange(82) + 400)
    noise = estimate_noise(scene)
    np.testing.assert_allclose(noise.sigma[[3, 4, 5, 20]], [0, np.nan, 1, np.nan], rtol=0.15)
    assert noise.covariance[8, [8, 9]] == pytest.approx(0.02**2, rel=0.2)
    assert noise.covariance[8, 9] == pytest.approx(noise.covariance[8, 8])
    assert "82, of which 4 are bad: 3-5, 20" in str(noise)
    report = json.loads(json.dumps(noise.to_dict(), allow_nan=False))
    assert report["band_correlation"] == pytest.approx(0.78, abs=0.1)
    assert [family["degrees"] for family in report["stripes"]] == pytest.approx([30], abs=0.2)
    np.testing.assert_array_equal(plot.snr(noise).axes[0].lines[0].get_xydata()[10], [410, noise.snr[10]])


def test_a_saved_model_serves_another_line():
    first, second = smooth_scene(96)[:, :48], smooth_scene(96)[:, 48:]
    first[7] = torch.nan
    estimate_noise(degrade.correlated_noise(first, LEVELS)).save("noise.json")
    noise, noisy = NoiseModel.load("noise.json"), degrade.correlated_noise(second, LEVELS)
    restored, known = denoise(noisy, noise=noise), torch.arange(82) != 7
    assert restored[7].equal(noisy[7])
    assert psnr(restored[known], second[known]) > psnr(denoise(noisy)[known], second[known]) - 1
    with pytest.raises(FileExistsError, match="overwrite"):
        noise.save("noise.json")


def test_a_covariance_that_was_cut_off_after_one_lag_still_serves():
    noisy, beside = degrade.correlated_noise(smooth_scene(), 0.05), np.eye(82, k=1) + np.eye(82, k=-1)
    restored = denoise(noisy, noise=NoiseModel(0.05**2 * (np.eye(82) + 0.78 * beside), mean=0))
    assert psnr(restored, smooth_scene()) > psnr(noisy, smooth_scene())


def test_a_model_of_format_1_still_opens_whole():
    noise = NoiseModel.load(ROOT / "tests/stored/noise-format-1/noise.json")
    np.testing.assert_array_equal(noise.covariance, [[4, 3, 0], [3, 9, 0], [0, 0, np.nan]])
    np.testing.assert_array_equal(noise.snr, [50, 10, np.nan])
    assert (noise.bad_bands.tolist(), noise.wavelengths.tolist()) == ([False, False, True], [450, 550, 650])
    assert noise.findings == {"stripes": [{"degrees": 12.0, "sigmas": 0.5}], "impulse_share": 0.001}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: "[]", "not written by"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "version 2.*upgrade"),
        (lambda text: text.replace("[[4.0", "[[-4.0"), "negative variance"),
        (lambda text: text.replace("3.0", "30.0"), "correlations from -1 to 1"),
        (lambda text: text.replace("450.0, ", ""), "wavelengths must have one value for each of 3"),
        (lambda text: text.replace('"mean"', '"means"'), "fields"),
    ],
)
def test_a_bad_file_is_named(edit, message):
    Path("a.json").write_text(edit((ROOT / "tests/stored/noise-format-1/noise.json").read_text()))
    with pytest.raises(ValueError, match=f"cannot load a.json: .*{message}"):
        NoiseModel.load("a.json")


def test_bad_input_is_named():
    cube, model = torch.rand(3, 9, 9), NoiseModel(np.eye(4), mean=0)
    for call, message in [
        (lambda: denoise(cube, noise=model), "model of 4 bands, but the cube has 3"),
        (lambda: denoise(cube, noise=[0.1, -0.2, 0.1]), "at least 0, got -0.2"),
        (lambda: denoise(cube, noise=np.nan), "must be finite"),
        (lambda: denoise(cube, noise=torch.ones(2)), "one for each of 3 bands"),
        (lambda: denoise(cube, noise="white"), "must be a NoiseModel"),
        (lambda: denoise(cube, strength=1.5), "strength must be from 0 to 1"),
        (lambda: replace(model, covariance=np.ones(4)), r"shape \(bands, bands\)"),
        (lambda: estimate_noise(cube.expand(2, -1, -1, -1)), "one image"),
        (lambda: estimate_noise(0 * cube), "too few pixels"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
