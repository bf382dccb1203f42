"""A draw for each image, the record of it, and lost pixels and bands."""

import dask.array as da
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch import nn

from hsirestore import degrade
from hsirestore.degrade import PSF, RandomChoice
from tests.degrade.test_noise import TWINS, grey, seeded
from tests.helpers import mapped_scene

RANDOM = [(module, arguments) for _, module, arguments in TWINS]
RANDOM += [(degrade.RandomDownsample, [2]), (degrade.DropPixels, [0.3]), (degrade.DropBands, [2])]
WITH_SIGMA = ["GaussianNoise", "CorrelatedNoise", "ResampledNoise", "OffsetStripeNoise", "ClippedNoise"]


@pytest.mark.parametrize(("module", "arguments"), RANDOM)
def test_draw_gives_the_result_of_a_call_and_has_the_images_first(module, arguments):
    for cube, count in ((torch.rand(5, 6, 20, 30), 5), (torch.rand(6, 20, 30), 1)):
        result, drawn = module(*arguments, generator=seeded()).draw(cube)
        torch.testing.assert_close(result, module(*arguments, generator=seeded())(cube), atol=0, rtol=0, equal_nan=True)
        assert all(len(value) == count for value in drawn.values())
        assert drawn or module in (degrade.PoissonNoise, degrade.DropPixels)


@pytest.mark.parametrize("per", ["band", "image"])
@pytest.mark.parametrize("name", [*WITH_SIGMA, "GainStripeNoise"])
def test_the_sigma_on_record_is_the_one_in_the_noise(name, per):
    noisy, drawn = getattr(degrade, name)((0.01, 0.1), per=per).draw(torch.ones(8, 3, 4, 3000))
    assert drawn["sigma"].shape == ((8, 3) if per == "band" else (8,))
    assert drawn["sigma"].std() > 0.01
    torch.testing.assert_close(noisy.std((2, 3)), drawn["sigma"].view(8, -1).expand(8, 3), rtol=0.06, atol=0)


def test_a_sigma_can_be_given_for_each_image_and_a_seed_gives_one_noise_at_every_level():
    levels, cube = torch.tensor([0, 1.0, 30]), torch.zeros(3, 3, 9, 9)
    unit = degrade.gaussian_noise(cube, 1, generator=seeded())
    torch.testing.assert_close(degrade.gaussian_noise(cube, (2, 2), generator=seeded()), 2 * unit)
    noisy = degrade.gaussian_noise(cube, levels, per="image", generator=seeded())
    assert noisy.flatten(1).std(1).tolist() == pytest.approx([0, 1, 30], rel=0.15)


def test_the_defects_on_record_rebuild_the_result():
    cube = grey(4, 9, 30, 40)
    noisy, drawn = degrade.StripeNoise().draw(cube)
    assert noisy.equal(cube + drawn["offsets"][:, :, None])
    noisy, drawn = degrade.GainStripeNoise().draw(cube)
    assert noisy.equal(cube * drawn["gains"][:, :, None])
    for module in (degrade.DeadlineNoise(bands=3), degrade.DeadColumnNoise(), degrade.NoisePreset("deadline")):
        noisy, drawn = module.draw(cube)
        assert (noisy == 0).all(2).equal(drawn["dead_columns"])
    noisy, drawn = degrade.NoisePreset("impulse", data_range=2).draw(cube)
    torch.testing.assert_close(((noisy == 0) | (noisy == 2)).float().mean((2, 3)), drawn["density"], atol=0.05, rtol=0)
    assert set((drawn["sigma"] * 255 / 2).round().unique().tolist()) == {10, 30, 50, 70}


def test_dead_columns_are_plain_zeros_whatever_was_there():
    dead = degrade.dead_column_noise(torch.tensor([[[-3.0, torch.inf, 2]]]), 3)
    assert (dead.tolist(), dead.signbit().any()) == ([[[0, 0, 0]]], False)


@given(st.integers(1, 5), st.booleans(), st.booleans())
def test_each_image_is_reduced_by_the_gaussian_on_record(scale, isotropic, has_offset):
    cube, offset = torch.rand(4, 2, 23, 18, dtype=torch.float64), scale - 1 if has_offset else None
    small, drawn = degrade.RandomDownsample(scale, (0.05, 0.9), isotropic=isotropic, offset=offset).draw(cube)
    assert drawn["mtf"].shape == ((4,) if isotropic else (4, 2))
    assert len(drawn["mtf"].unique()) == drawn["mtf"].numel()
    for image, found, mtf in zip(cube, small, drawn["mtf"], strict=True):
        torch.testing.assert_close(found, degrade.downsample(image, scale, psf=PSF.gaussian(mtf), offset=offset))
        if has_offset:
            sigma = (scale * (-2 * mtf.log()).sqrt() / np.pi).expand(2).tolist()
            np.testing.assert_allclose(
                found, ndimage.gaussian_filter(image, [0, *sigma])[:, offset::scale, offset::scale]
            )


def test_the_blur_is_drawn_evenly_and_a_scene_keeps_its_map():
    mtfs = degrade.RandomDownsample(2, (0.2, 0.4)).draw(torch.zeros(4000, 1, 2, 2))[1]["mtf"]
    assert mtfs.quantile(torch.tensor([0, 0.25, 1])).tolist() == pytest.approx([0.2, 0.25, 0.4], abs=0.005)
    scene = mapped_scene()
    assert degrade.RandomDownsample(2).draw(scene)[0].bounds == degrade.downsample(scene, 2).bounds


def test_each_image_of_a_lazy_batch_has_its_own_draw_and_record():
    cube = np.random.default_rng(0).random((3, 2, 40, 500), "f4")
    lazy = da.from_array(cube, (1, 2, 20, 100))
    for sigma in ((0.01, 0.3), torch.tensor([0.1, 0.2, 0.3])):
        noisy, drawn = degrade.GaussianNoise(sigma, per="image", band_axis=1).draw(lazy)
        noise = (noisy.compute() - cube).reshape(3, -1)
        np.testing.assert_allclose(noise.std(1), drawn["sigma"], rtol=0.02)
        assert np.abs(np.corrcoef(noise) - np.eye(3)).max() < 0.03
    found, expected = (degrade.random_downsample(x, 2, generator=seeded(), band_axis=1) for x in (lazy, cube))
    np.testing.assert_allclose(found.compute(), expected, atol=1e-6)


def test_the_defects_on_record_are_those_of_a_lazy_result():
    noisy, drawn = degrade.NoisePreset("deadline", band_axis=1).draw(da.ones((2, 9, 8, 60), chunks=(1, 9, 4, 20)))
    np.testing.assert_array_equal((noisy == 0).all(2), drawn["dead_columns"])


def test_draw_goes_through_forward_and_its_hooks():
    module = degrade.GaussianNoise(1)
    module.register_forward_hook(lambda _, __, result: result.clamp(0, 1))
    noisy, drawn = module.draw(grey(2, 9, 9))
    assert (noisy.max(), drawn["sigma"].tolist()) == (1, [[1, 1]])


def test_lost_pixels_and_bands():
    cube = torch.rand(6, 10, 60, 60)
    for per in ("image", "band"):
        result = degrade.drop_pixels(cube, 0.3, per=per)
        lost = result.isnan()
        assert result[~lost].equal(cube[~lost])
        assert lost.float().mean((2, 3)).flatten().tolist() == pytest.approx([0.3] * 60, abs=0.03)
        assert (lost.all(1).equal(lost.any(1)), lost[0].equal(lost[1])) == (per == "image", False)
    assert degrade.drop_pixels(cube, 0).equal(cube)
    assert degrade.drop_pixels(cube, 1).isnan().all()
    result, drawn = degrade.DropBands(4).draw(cube)
    assert drawn["bands"].sum(1).tolist() == [4] * 6
    assert len(drawn["bands"].unique(dim=0)) > 1
    torch.testing.assert_close(result, cube.masked_fill(drawn["bands"][..., None, None], torch.nan), equal_nan=True)
    scene = degrade.drop_bands(mapped_scene(), [0, -1])
    assert np.isnan(scene.values()).all((1, 2)).nonzero()[0].tolist() == [0, 16]


@pytest.mark.parametrize("module", [degrade.DropPixels(0.5), degrade.DropBands(1), degrade.PoissonNoise()], ids=repr)
def test_no_gradient_is_spoilt(module):
    cube = torch.rand(3, 6, 6, requires_grad=True)
    module(cube).nan_to_num().sum().backward()
    assert cube.grad.isfinite().all()


class TestRandomChoice:
    @pytest.mark.parametrize("way", ["tensor", "array", "compiled"])
    def test_each_image_gets_one_as_often_as_its_weight_says(self, way):
        module = RandomChoice([nn.Identity(), lambda x: x + 1000, lambda x: x + 2000, lambda x: x + 3000], [1, 0, 6, 3])
        cube = torch.arange(900.0).view(-1, 1, 1, 1)
        draw = torch.compile(module.draw, fullgraph=True, backend="eager") if way == "compiled" else module.draw
        result, drawn = draw(cube.numpy() if way == "array" else cube)
        assert isinstance(result, np.ndarray) == (way == "array")
        assert (torch.as_tensor(result) - cube).flatten().equal(1000.0 * drawn["choice"])
        assert (drawn["choice"].bincount() / 900).tolist() == pytest.approx([0.1, 0, 0.6, 0.3], abs=0.045)
        assert not (drawn["choice"] == 1).any()

    @pytest.mark.parametrize("count", [1, 12])
    def test_its_record_always_has_every_modules_draws(self, count):
        module = RandomChoice([degrade.GaussianNoise((0.1, 1), per="image"), degrade.DeadColumnNoise(), nn.Identity()])
        cube = torch.ones(count, 2, 60, 60)
        for seed in range(5):
            torch.manual_seed(seed)
            result, drawn = module.draw(cube)
            assert list(drawn) == ["choice", "0.sigma", "1.dead_columns"]
            is_first = drawn["choice"] == 0
            assert drawn["0.sigma"].isnan().equal(~is_first)
            torch.testing.assert_close(result.std((1, 2, 3))[is_first], drawn["0.sigma"][is_first], rtol=0.05, atol=0)
            assert (result == 0).all(2).equal(drawn["1.dead_columns"])
            torch.manual_seed(seed)
            assert module(cube).equal(result)

    def test_pipelines_and_tuples(self):
        blind = nn.Sequential(degrade.RandomDownsample(2), degrade.GaussianNoise((0.1, 0.2), per="image"))
        small, drawn = degrade.draw(nn.Sequential(RandomChoice([blind, degrade.Downsample(2)])), grey(12, 2, 8, 8))
        assert list(drawn) == ["0.choice", "0.0.0.mtf", "0.0.1.sigma"]
        assert (small.std((1, 2, 3)) < 0.01).equal(drawn["0.0.1.sigma"].isnan())
        cube = torch.rand(12, 2, 3, 3)
        (first, second), drawn = RandomChoice([lambda x: (x, x[:, :1]), lambda x: (-x, -x[:, :1])]).draw(cube)
        assert first.equal(cube * (1 - 2 * drawn["choice"]).view(-1, 1, 1, 1))
        assert second.equal(first[:, :1])

    def test_one_image_of_any_kind_and_learned_parts(self):
        matrix, scene = nn.Parameter(torch.eye(17)), mapped_scene()
        module = RandomChoice([degrade.SpectralResponse(matrix), degrade.GaussianNoise(1)], generator=seeded())
        assert [*module.parameters()] == [matrix]
        assert {module(scene).bounds for _ in range(6)} == {scene.bounds}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: degrade.GaussianNoise(0.1, per="pixel"), "per must be one of"),
        (lambda: degrade.gaussian_noise(grey(2, 3, 4, 4), torch.ones(3), per="image"), "one value an image"),
        (lambda: degrade.RandomDownsample(4, (0, 0.3)), "mtf must be between 0 and 1"),
        (lambda: degrade.RandomDownsample(4, (0.4, 0.3)), "low <= high"),
        (lambda: degrade.RandomDownsample(4, offset=4), "offset"),
        (lambda: degrade.DropPixels(50), "fraction"),
        (lambda: degrade.drop_bands(grey(3, 4, 4), 4), "bands must be from 0 to 3"),
        (lambda: RandomChoice([]), "a list of modules"),
        (lambda: RandomChoice(degrade.GaussianNoise(1)), "a list of modules"),
        (lambda: RandomChoice([abs, abs], [1]), "one for each of 2"),
        (lambda: RandomChoice([abs], [-1]), "weights"),
        (lambda: RandomChoice([abs], generator=7), "generator"),
        (lambda: RandomChoice([abs, degrade.Downsample(2)])(grey(20, 1, 4, 4)), "must return one shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
