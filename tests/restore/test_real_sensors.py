"""`denoise` on the noise that sensors have, and the harm that it must not do."""

import numpy as np
import pytest
import scipy.io
import torch

from hsirestore import degrade, denoise, estimate_noise, filled_mask, io
from hsirestore._core import method
from hsirestore.noise import survey
from tests.helpers import binned, external, psnr, real_cube, smooth_scene, stored


def faint(x):
    return degrade.gaussian_noise(x, 0.02)


KINDS = {
    "spectral": (lambda x: degrade.correlated_noise(x, 0.05), 8),
    "widely shared": (lambda x: degrade.correlated_noise(x, 0.05, band_blur=2), 5),
    "duplicates": (lambda x: degrade.gaussian_noise(x, 0.05), 11),
    "resampled": (lambda x: degrade.resampled_noise(x, 0.05, angle=30), 10),
    "blurred": (lambda x: degrade.correlated_noise(x, 0.05, band_blur=0, pixel_blur=0.8), 9),
    "shared stripes": (lambda x: faint(degrade.offset_stripe_noise(x, 0.04, band_blur=3)), 7),
    "rows shared by all bands": (lambda x: faint(x) + 0.1 * torch.randn(x.shape[1], 1), 3),
    "oblique stripes": (lambda x: faint(degrade.offset_stripe_noise(x, 0.04, angle=-25)), 10),
    "gain stripes": (lambda x: faint(degrade.gain_stripe_noise(x)), 9),
    "dead columns": (lambda x: faint(x).index_fill(2, torch.tensor([9, 30, 31]), 0), 14),
    "clipped": (lambda x: degrade.clipped_noise(x, 0.2, floor=0), 13),
    "shot": (lambda x: degrade.poisson_noise(x.clamp(min=0), 30), 12),
    "a mixture": (
        lambda x: degrade.impulse_noise(degrade.offset_stripe_noise(degrade.correlated_noise(x, 0.04), 0.04), 0.02),
        12,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_noise_is_removed_in_any_units(kind):
    (spoil, gain), clean = KINDS[kind], smooth_scene()
    noisy = spoil(clean)
    if kind == "duplicates":
        noisy, clean = (cube.repeat_interleave(2, 0) for cube in (noisy, clean))
    restored = denoise(noisy)
    assert psnr(restored, clean) > psnr(noisy, clean) + gain
    assert psnr((denoise(noisy.double() * 700 - 90) + 90) / 700, restored) > 60


@pytest.mark.parametrize("angle", [0, 20])
def test_stripes_are_found_in_a_scene_that_the_survey_only_samples(angle, monkeypatch):
    clean = smooth_scene(96)
    noisy = faint(degrade.offset_stripe_noise(clean, 0.04, angle=angle))
    whole = psnr(denoise(noisy), clean)
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    monkeypatch.setattr(survey, "_MOST_PATCHES", 50)
    assert psnr(denoise(noisy), clean) > whole - 1


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 6, 10, 13, 30])
@pytest.mark.parametrize("scene", ["sample", "train/enmap_potsdam_a", "train/enmap_potsdam_b"])
def test_few_bands_never_come_back_worse(scene, bands):
    clean = binned(smooth_scene(96) if scene == "sample" else stored(scene), bands)
    noisy = degrade.gaussian_noise(clean, 0.002 * float(clean.max()))
    assert psnr(denoise(noisy), clean) >= psnr(noisy, clean)


@pytest.mark.parametrize("mean", [0.05, 0.2, 1])
def test_photons_are_kept(mean):
    rate = real_cube() / real_cube().mean() * mean
    counts = torch.poisson(rate)
    restored = denoise(counts.to(torch.uint8))
    assert ((restored - counts).mean((1, 2)).abs() < counts.std((1, 2)) / 64).all()
    assert psnr(restored, rate) > psnr(counts, rate) + 9


@pytest.mark.parametrize("sigma", [0.002, 0.02])
def test_a_two_pixel_fire_is_kept(sigma):
    cube, fire = degrade.gaussian_noise(binned(real_cube(), 13), sigma), torch.tensor([[0.3], [1.0]])
    burning = cube.clone()
    burning[-2:, 30, 40:42] += fire
    assert ((denoise(burning) - denoise(cube))[-2:, 30, 40:42] > 0.85 * fire).all()


@pytest.mark.parametrize(
    ("size", "rows", "columns"), [(0.3, 1, 2), (0.08, 3, 3), (0.025, 12, 12), (0.3, 1, 25), (0.3, 50, 2)]
)
def test_a_feature_in_a_single_band_is_kept(size, rows, columns):
    cube, place = faint(smooth_scene()), (40, slice(5, 5 + rows), slice(20, 20 + columns))
    marked = cube.clone()
    marked[place] += size
    assert (denoise(marked) - denoise(cube))[place].mean() > 0.7 * size


@pytest.mark.parametrize("bands", [82, 31, 13])
def test_each_half_of_a_mosaic_gains_as_it_would_alone(bands):
    clean = binned(smooth_scene(96), bands)
    noisy = clean + torch.randn_like(clean) * torch.where(torch.arange(96) < 48, 0.002, 0.02)
    restored = denoise(noisy)
    for half in (np.s_[..., :48], np.s_[..., 48:]):
        assert psnr(restored[half], clean[half]) > max(
            psnr(noisy[half], clean[half]), psnr(denoise(noisy[half]), clean[half]) - 2
        )


def test_saturated_values_stay_and_disturb_nothing():
    clean = smooth_scene()
    noisy = faint(clean)
    capped = noisy.clamp(max=0.8)
    restored, saturated = denoise(capped), capped == 0.8
    assert restored[saturated].eq(0.8).all()
    assert restored.max() == 0.8
    near = (torch.nn.functional.max_pool3d(saturated[None].float(), 3, 1, 1)[0] > 0) & ~saturated
    assert (restored - clean)[near].std() < (noisy - clean)[near].std()


@pytest.mark.parametrize("bands", [2, 5, 82])
def test_an_unmarked_border_stays_beside_empty_bands(bands):
    clean = binned(smooth_scene(), bands)
    noisy = degrade.gaussian_noise(clean, 0.1)
    noisy[:, :, :20] = -9999
    restored = denoise(torch.cat([noisy, torch.full((2, 64, 64), torch.nan)]))[:bands]
    assert (restored[:, :, :20] == -9999).all()
    assert psnr(restored[:, :, 24:], clean[:, :, 24:]) > 23


def test_a_flat_area_stays_flat_and_no_stripe_deepens():
    cube = stored("noisy/hyperion_im1_06")
    restored = denoise(cube)
    assert restored[0, :, 42:].equal(cube[0, :, 42:])
    before, after = (x[5, :, 23].mean() - x[5, :, [21, 25]].mean() for x in (cube, restored))
    assert after.abs() < before.abs() / 2
    before, after = (x.mean(1).diff(n=2).square().mean(1).sqrt() for x in (cube, restored))
    assert (after / before).median() < 0.9
    assert (after / before).quantile(0.97) < 1.02
    assert (after / before).max() < 1.15
    before, after = (x[1:3, :, 40:].diff().std((1, 2)) for x in (cube, restored))  # bands that are half fill
    assert (after < 1.05 * before).all()


def matched_filter(cube, target, background=None):
    spectra = cube.flatten(1).double()
    mean = spectra.mean(1)
    return (
        torch.linalg.solve((cube if background is None else background).flatten(1).double().cov(), target(mean))
        @ (spectra - mean[:, None])
    ).view(cube.shape[1:])


@pytest.mark.parametrize(
    ("scene", "depth"), [("sample", 0.16), ("test/jasper_ridge", 0.04), ("test/jasper_ridge", 0.16)]
)
def test_a_plume_keeps_its_depth_and_its_score(scene, depth):
    cube, band = (torch.from_numpy(io.sample().values()), 60) if scene == "sample" else (stored(scene), 170)
    absorption = (-((torch.arange(len(cube)) - band) ** 2) / 2).exp()
    rows, columns = torch.arange(cube.shape[1])[:, None], torch.arange(cube.shape[2])
    plume = (-((rows - 50) ** 2) / 8 - (columns - 75) ** 2 / 32).exp()
    seen = cube * (-depth * absorption[:, None, None] * plume).exp()
    restored = denoise(seen)
    assert (restored - denoise(cube))[band][plume > 0.5].mean() / (seen - cube)[band][plume > 0.5].mean() > 0.85
    background = seen if scene == "sample" else None  # so clean a scene needs the manual's raw covariance
    raw, after = (matched_filter(x, lambda mean: -mean * absorption, background) for x in (seen, restored))
    raw, after = (score[plume > 0.5].mean() / score[plume < 0.01].std() for score in (raw, after))
    assert after > 0.7 * raw


def test_real_targets_are_not_lost_among_false_alarms():
    file = scipy.io.loadmat(external("formats/mat/an_hsi_img_for_tgt_det_demo.mat"))
    cube, target = torch.from_numpy(file["hsi_sub"]).permute(2, 0, 1), torch.from_numpy(file["tgt_spectra"][:, 0])
    scores = (matched_filter(x, lambda mean: target - mean) for x in (cube, denoise(cube)))
    raw, after = ((score.flatten() > score[file["gtImg_sub"] > 0][:, None]).sum(1) for score in scores)
    assert (after <= 2 * raw).all()


def test_the_noise_can_be_given_and_the_strength_chosen():
    clean = smooth_scene()
    noisy = degrade.gaussian_noise(clean, 0.05)
    full = denoise(noisy)
    assert denoise(noisy, strength=0).equal(noisy)
    torch.testing.assert_close(denoise(noisy, strength=0.25), noisy + (full - noisy) / 4)
    assert psnr(denoise(noisy, noise=0.05), clean) == pytest.approx(psnr(full, clean), abs=0.2)
    assert psnr(denoise(noisy, noise=0.005), noisy) > 45 > psnr(denoise(noisy, noise=0.5), clean) + 10
    some = denoise(noisy, noise=[0] + [0.05] * 81)
    assert (some[0].equal(noisy[0]), some[1].equal(noisy[1])) == (True, False)


def test_each_repair_has_a_switch_and_filled_values_a_mask():
    clean = smooth_scene()
    noisy = faint(degrade.offset_stripe_noise(clean, 0.03, angle=90))
    impulses, lines = torch.zeros(2, *clean.shape, dtype=torch.bool)
    impulses[10] = torch.rand(64, 64) < 0.05
    lines[:, :, 20] = lines[30, :, 40] = True
    impulses &= ~lines
    noisy = noisy.where(~impulses, 2 + torch.rand_like(noisy)).masked_fill(lines, 0)
    assert (denoise(noisy) - clean)[impulses | lines].abs().mean() < 0.04
    for name, kept in (("impulses", impulses), ("dead_lines", lines)):
        restored, filled = denoise(noisy, **{name: False}), filled_mask(noisy, **{name: False})
        assert restored[kept].equal(noisy[kept])
        assert (restored - clean)[(impulses | lines) & ~kept].abs().mean() < 0.04
        assert (filled != (impulses | lines) & ~kept).sum() < 20
    assert (denoise(noisy, stripes=False) - clean).mean(2).std().item() == pytest.approx(0.03, rel=0.1)
    clipped = degrade.clipped_noise(clean, 0.3)
    assert (denoise(clipped) - clean).mean().abs() < 0.005 < 0.015 < (denoise(clipped, clipping=False) - clean).mean()


def test_a_scene_that_repeats_itself_is_not_taken_for_stripes():
    clean = smooth_scene(48).repeat(1, 12, 1)  # a noise of its own would repeat too, and so be a stripe
    noisy = degrade.gaussian_noise(clean, 0.05)
    assert psnr(denoise(noisy), clean) > psnr(denoise(noisy, stripes=False), clean) - 0.2


def test_stripes_are_measured_on_the_valid_part_of_each_line():
    clean = smooth_scene()
    noisy = faint(degrade.offset_stripe_noise(clean, 0.04))
    swath = torch.arange(64)[:, None] + torch.arange(64) // 2 < 64  # which takes more of some columns than of others
    whole, masked = (psnr(denoise(noisy, mask=mask)[:, :32], clean[:, :32]) for mask in (None, swath))
    assert masked > whole - 1


def test_photons_keep_their_sum_beside_no_data():
    counts = torch.poisson(real_cube(step=6) * 2)
    counts[:, :, 32:] = torch.nan
    torch.testing.assert_close(denoise(counts).nansum((1, 2)), counts.nansum((1, 2)), rtol=1e-4, atol=0)


@pytest.mark.parametrize("blur", [1, 1.5])
def test_a_few_bands_that_share_far_more_noise_are_cleaned(blur):
    clean = smooth_scene()
    sigma = torch.full((len(clean),), 0.01)
    sigma[:3] = sigma[40:45] = 0.1
    noisy, loud = degrade.correlated_noise(clean, sigma, band_blur=blur), sigma > 0.05
    assert estimate_noise(noisy).sigma[loud] == pytest.approx(0.1, rel=0.15)
    assert (denoise(noisy) - clean)[loud].std((1, 2)).max() < 0.05


@pytest.mark.parametrize("kind", ["texture", "specks"])
def test_what_a_few_bands_share_stays_if_it_has_structure_or_lies_in_specks(kind):
    pattern = {"texture": 0.3 * real_cube()[30].T, "specks": 0.3 * (torch.rand(64, 64) < 0.03)}[kind]
    clean = smooth_scene()
    clean[20:25] += torch.tensor([0.3, 0.8, 1, 0.8, 0.3])[:, None, None] * pattern
    noisy = degrade.correlated_noise(clean, 0.01)
    assert estimate_noise(noisy).sigma[20:25].max() < 0.02  # the pattern has 0.04 or more
    assert (denoise(noisy) - clean)[22].std() < 0.012


@pytest.mark.parametrize("kind", ["clipped", "photons"])
def test_no_value_leaves_its_bands_range_even_by_rounding(kind):
    dark = (real_cube(step=4) - 0.5).clamp(min=0)
    noisy = degrade.clipped_noise(dark, 0.05) * 0.37 if kind == "clipped" else torch.poisson(3 * dark)
    restored = denoise(noisy)
    assert (restored.amin((1, 2)) >= noisy.amin((1, 2))).all()
    assert (restored.amax((1, 2)) <= noisy.amax((1, 2))).all()
