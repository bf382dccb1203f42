"""`upscale` and its steps, on the sample scene, which no network was trained on."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import degrade, metrics, models, sharpen, upscale
from hsirestore.degrade import PSF
from hsirestore.restore import _enlarging
from hsirestore.restore._sensor import Sensor, fit_signal
from tests.helpers import binned, gain, psnr, real_cube, smooth_scene

GAUSSIAN = PSF.gaussian(mtf=0.3)
SLANTED = PSF.from_kernel(np.eye(7) + np.eye(7, k=1) + np.eye(7, k=-1) + 0.2 * np.tri(7))


def pair(scale, psf, cube=None):
    sharp = (real_cube(step=6, side=96) if cube is None else cube)[:, : 96 // scale * scale, : 96 // scale * scale]
    return degrade.downsample(sharp, scale, psf=psf), sharp


@pytest.mark.parametrize(
    ("scale", "psf", "least"),
    [
        *((scale, PSF.bicubic(), least) for scale, least in ((2, 1.0), (4, 0.6), (8, 0.3))),
        *((scale, GAUSSIAN, least) for scale, least in ((2, 2.0), (3, 1.5), (5, 1.0), (7, 0.7), (16, 0.3))),
        (4, PSF.box(), 0.4),
        (3, SLANTED, 1.0),
    ],
    ids=str,
)
def test_it_beats_bicubic_and_reduces_to_its_input(scale, psf, least):
    small, sharp = pair(scale, psf)
    ours, bicubic = upscale(small, scale, psf=psf), degrade.bicubic_upsample(small, scale)
    assert gain(ours, small, sharp) > least
    assert metrics.sam(ours, sharp) < metrics.sam(bicubic, sharp)
    reduced = degrade.downsample(ours, scale, psf=psf)
    assert psnr(reduced, small) > psnr(degrade.downsample(bicubic, scale, psf=psf), small) + 8


@pytest.mark.parametrize("bands", [1, 4, 28])
@pytest.mark.parametrize("sigma", [0.01, 0.05])
def test_noise_is_not_blown_up(bands, sigma):
    small, sharp = pair(2, GAUSSIAN, binned(smooth_scene(96, 6), bands) / 2)
    noisy = degrade.gaussian_noise(small, sigma)
    assert gain(upscale(noisy, 2, psf=GAUSSIAN), noisy, sharp) > (0 if bands > 4 else -0.1)


def test_smoothing_the_noise_leaves_a_rare_spectrum_its_contrast_and_every_band_its_mean():
    small, rare = degrade.gaussian_noise(pair(2, GAUSSIAN, smooth_scene(96, 4))[0], 0.02), torch.zeros(41, 48, 48)
    rare[:, 20, 30] = 0.2 * torch.randn(41).sign()
    with_it, without = (upscale(x, 2, psf=GAUSSIAN) for x in (small + rare, small))
    bicubic = degrade.bicubic_upsample(rare, 2)
    assert ((with_it - without) * bicubic).sum() > 0.9 * bicubic.square().sum()
    torch.testing.assert_close(without.mean((1, 2)), small.mean((1, 2)), atol=5e-4, rtol=0)


@pytest.mark.parametrize("mtf", [0.2, 0.4])
def test_a_misstated_psf_still_beats_bicubic(mtf):
    small, sharp = pair(2, GAUSSIAN)
    assert gain(upscale(small, 2, psf=PSF.gaussian(mtf)), small, sharp) > 0.5


@pytest.mark.parametrize("kind", ["two valid pixels", "a step between patches", "scattered no-data"])
@pytest.mark.parametrize("psf", [None, PSF.bicubic()], ids=str)
def test_a_band_without_measurable_detail_spoils_no_other(kind, psf):
    small = real_cube(step=4, side=16)
    plain = upscale(small, 2, psf=psf)
    small[7] = 0 if kind == "a step between patches" else torch.nan
    if kind == "a step between patches":
        small[7, :, 8:] = 1
    else:
        small[7, 2, 2], small[7, 9, 9] = 0.3, 0.4
    if kind == "scattered no-data":
        small[:, torch.rand(16, 16) < 0.8] = torch.nan
    assert (upscale(small, 2, psf=psf) - plain)[8:].abs().nanmean() < (0.08 if kind == "scattered no-data" else 0.01)


@given(st.integers(2, 7), st.integers(1, 30), st.integers(1, 30), st.sampled_from([GAUSSIAN, PSF.box(), PSF.bicubic()]))
def test_what_is_undone_reduces_to_the_input(scale, height, width, psf):
    sensor, x = Sensor.of(psf, scale), torch.rand(2, height, width)
    torch.testing.assert_close(
        degrade.downsample(sensor.enlarged(sensor.undone(x)), scale, psf=psf), x, atol=2e-3, rtol=0
    )


def test_the_correction_filter_gives_what_bicubic_reduction_would():
    (small, sharp), sensor = pair(4, GAUSSIAN), Sensor.of(GAUSSIAN, 4)
    wanted = degrade.bicubic_downsample(sharp, 4)
    assert psnr(sensor.as_bicubic(small), wanted) > psnr(small, wanted) + 15


def test_the_groups_give_back_bands_that_they_span():
    patches = torch.tensordot(torch.rand(40, 2).cumsum(0).sin(), torch.randn(2, 9, 8, 8), 1)
    spectra = patches.flatten(1)
    of_bands, to_bands = _enlarging.fit_groups(spectra.double().cov(), torch.ones(40), torch.ones(40), None)
    assert (to_bands @ of_bands @ spectra - spectra).norm() < 0.1 * spectra.norm()


@pytest.mark.parametrize("sigma", [0, 0.03])
def test_the_noise_is_told_from_a_blurred_scene(sigma):
    small, sensor = pair(2, GAUSSIAN, smooth_scene(96, 4))[0], Sensor.of(GAUSSIAN, 2)
    noisy = small + sigma * torch.randn_like(small)
    signal = fit_signal(noisy.unfold(1, 8, 8).unfold(2, 8, 8).flatten(1, 2), sensor)
    error = (signal.split(noisy, sensor)[0] if signal else noisy) - small
    assert error.diff().std() < 0.4 * sigma + 1e-3


@pytest.mark.parametrize("scale", [2, 4, 8])
def test_every_shipped_gate_follows_its_input(scale):
    network, gates = models.pretrained(f"ssaformer-x{scale}"), []
    for block in network.modules():
        if isinstance(block, models.DeformableSpectralAttention):
            block.gate.register_forward_hook(lambda _, inputs, gate: gates.append(gate))
    with torch.no_grad():
        network(torch.stack([real_cube(side=24)[:1], torch.rand(1, 24, 24), torch.eye(24)[None]]))
    assert len(gates) == 4
    assert all(gate.std(0).max() > 1e-3 for gate in gates)


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        (1, {}, "from 2 to 16"),
        (17, {}, "from 2 to 16"),
        (2.5, {}, "must be an integer"),
        (2, {"psf": 0.3}, "PSF.gaussian"),
        (3, {"model": models.pretrained("ssaformer-x2")}, "bands=1 and scale=3"),
    ],
)
def test_bad_input_is_named(scale, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        upscale(torch.rand(3, 4, 4), scale, **options)


@pytest.mark.parametrize(
    "others", [PSF.gaussian(0.15), PSF.from_kernel(np.outer([1, 2, 3, 2, 1], [1, 2, 2, 1]))], ids=str
)
def test_each_band_is_restored_under_its_own_psf(others):
    sharp = real_cube(step=6, side=96)
    sharp[3] = 0.5  # which the fit leaves out, so that the bands after it are numbered otherwise
    psf = PSF.per_band([PSF.gaussian(0.5) if band % 3 else others for band in range(len(sharp))])
    small, varies = degrade.downsample(sharp, 2, psf=psf), torch.arange(len(sharp)) != 3
    for restore in (partial(upscale, small, 2), partial(sharpen, small, sharp[4:14].mean(0))):
        told, guessed = restore(psf=psf), restore(psf=PSF.gaussian(0.38))
        assert psnr(told[varies], sharp[varies]) > psnr(guessed[varies], sharp[varies]) + 0.5
        told, guessed = (psnr(degrade.downsample(x, 2, psf=psf)[varies], small[varies]) for x in (told, guessed))
        assert told > guessed + 3
        with pytest.raises(ValueError, match="psf is for 2 bands"):
            restore(psf=PSF.per_band([others] * 2))
