import inspect

import dask.array
import numpy as np
import pytest
import torch

from hsirestore import degrade

GREY = torch.full((62, 300, 100), 0.5)


def sigmas(noisy):
    """In 255ths, and unmoved by a few spoilt columns."""
    return 255 * noisy.std(-2).median(-1).values


def to_nearest(values, choices):
    nearest = torch.tensor(choices)[(values[:, None] - torch.tensor(choices)).abs().argmin(1)]
    torch.testing.assert_close(values, nearest.float(), rtol=0.05, atol=0)
    return nearest.unique().tolist()


@pytest.mark.parametrize("sigma", [30, 50, 70])
def test_gaussian(sigma):
    noisy = degrade.noise_preset(GREY * 1000, f"gaussian-{sigma}", data_range=1000)
    assert to_nearest(sigmas(noisy / 1000), [30, 50, 70]) == [sigma]


def test_blind_draws_one_sigma_for_each_image():
    found = 255 * degrade.noise_preset(torch.zeros(300, 2, 60, 60), "blind").std((2, 3))
    torch.testing.assert_close(found[:, 0], found[:, 1], rtol=0.08, atol=0)
    assert found.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([10, 40, 70], abs=5)


@pytest.mark.parametrize("name", degrade.PRESETS[4:])
@pytest.mark.parametrize("lazy", [False, True])
def test_each_defect_has_its_own_third_of_the_bands(name, lazy, monkeypatch):
    monkeypatch.setattr("hsirestore._core.method.WINDOW_VALUES", 64 * 64 * 64)
    seeds = [torch.Generator().manual_seed(1) for _ in range(2)]
    cube = dask.array.from_array(GREY.numpy(), 50) if lazy else GREY
    noisy, plain = (
        torch.from_numpy(np.asarray(degrade.noise_preset(cube, kind, generator=seed, band_axis=0)))
        for kind, seed in zip((name, "non-iid"), seeds, strict=True)
    )
    assert to_nearest(sigmas(plain), [10, 30, 50, 70]) == [10, 30, 50, 70]
    salted, dead = (noisy == 1).sum((1, 2)) > 9, (noisy == 0).all(1)
    shifts = (noisy - plain).mean(1).where(~dead & ~salted[:, None], 0)
    chosen = {"stripe": shifts.any(1), "deadline": dead.any(1), "impulse": salted}
    assert {kind: int(bands.sum()) for kind, bands in chosen.items()} == {
        kind: 20 * (name in (kind, "mixture")) for kind in chosen
    }
    for columns in (shifts != 0, dead):
        assert set(columns.sum(1).tolist()) <= {0, *range(5, 16)}
    if chosen["stripe"].any():
        assert [shifts.min().item(), shifts.max().item()] == pytest.approx([-0.24, 0.24], abs=0.01)
    if salted.any():
        for level in (0, 1):
            assert len(to_nearest(20 * (noisy[salted] == level).float().mean((1, 2)) + 10, [11, 13, 15, 17])) == 4


@pytest.mark.parametrize(
    ("twin", "arguments"),
    [
        ("GaussianNoise", {"sigma": -1}),
        ("GaussianNoise", {"sigma": torch.tensor([0.1, -1])}),
        ("GaussianNoise", {"sigma": 1, "generator": 0}),
        ("ImpulseNoise", {"bands": 20, "density": 2}),
        ("DeadlineNoise", {"bands": [0.5]}),
        ("StripeNoise", {"data_range": 0}),
        ("PoissonNoise", {"peak": 0}),
        ("NoiseCase", {"case": 5}),
        ("NoisePreset", {"name": "pink"}),
        ("ClippedNoise", {"sigma": (2, 1)}),
        ("CorrelatedNoise", {"sigma": 1, "band_blur": -1}),
        ("DeadColumnNoise", {"columns": -1}),
        ("GainStripeNoise", {"sigma": "1"}),
        ("OffsetStripeNoise", {"sigma": 1, "angle": 999}),
        ("ResampledNoise", {"sigma": -1}),
        ("Downsample", {"scale": 2, "offset": 2}),
        ("BicubicDownsample", {"scale": 0.5}),
        ("BicubicUpsample", {"scale": 0}),
        ("Resize", {"size": (4, 0)}),
        ("SpectralResponse", {"centres": [500], "fwhm": -1}),
    ],
)
def test_a_twin_refuses_a_bad_option_at_once_and_shows_its_arguments(twin, arguments):
    twin = getattr(degrade, twin)
    with pytest.raises((TypeError, ValueError), match=[*arguments][-1]):
        twin(**arguments)
    assert [*inspect.signature(twin).parameters.values()] == [*inspect.signature(twin.function).parameters.values()][1:]
