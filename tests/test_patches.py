import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from hsirestore import datasets, degrade, io
from hsirestore.io import _gdal


def located(height=20, width=30, start=0):
    """Each value says where it lies."""
    return torch.arange(start, start + 3 * height * width, dtype=torch.float32).view(3, height, width)


def same(x):
    return x


@pytest.mark.parametrize("suffix", [".tif", ".hdr", ".npy", ".npz", ".mat"])
def test_files_a_folder_and_cubes_give_the_same_pairs(suffix, tmp_path):
    cubes = [located(), located(9, 12, 5000)]
    for name, cube in zip("ab", cubes, strict=True):
        io.write(name + suffix, io.Scene(cube.numpy().astype("u2")))
    kinds = [cubes, tmp_path, [f"a{suffix}", f"b{suffix}"], {"a": cubes[0].numpy(), "b": io.Scene(cubes[1].numpy())}]
    sets = [
        datasets.Patches(kind, 8, degrade.Downsample(2), seed=1, data_range=2, band_axis=0 if n == 3 else None)
        for n, kind in enumerate(kinds)
    ]
    assert [len(patches) for patches in sets] == [2 * 3 + 1] * 4
    for pairs in zip(*sets, strict=True):
        torch.testing.assert_close(pairs, [(degrade.downsample(pairs[0][1], 2), pairs[0][1])] * 4)


def test_every_place_and_every_turn_is_equally_likely():
    patches = datasets.Patches([located(3, 4), located(2, 2, 100)], 2, same, length=2800, data_range=0.5)
    drawn = torch.stack([clean[0] / 2 for _, clean in patches])
    corners, counts = drawn.amin((1, 2)).unique(return_counts=True)
    assert corners.tolist() == [0, 1, 2, 4, 5, 6, 100]
    assert counts.tolist() == pytest.approx([400] * 7, abs=70)
    assert drawn.flatten(1).argsort().unique(dim=0, return_counts=True)[1].tolist() == pytest.approx([350] * 8, abs=70)
    assert torch.equal(datasets.Patches(located(5, 5), 5, same, augment=False, data_range=1)[0][1], located(5, 5))


def test_only_windows_are_read(monkeypatch):
    io.write("a.tif", io.Scene(located(200, 300).numpy()))
    read, shapes = _gdal.Bands.read, []
    monkeypatch.setattr(_gdal.Bands, "read", lambda *args: shapes.append(read(*args).shape) or read(*args))
    datasets.Patches("a.tif", 8, same, data_range=1)[0]
    assert shapes == [(3, 8, 8)]


@pytest.mark.parametrize("size", [4, 5])
def test_no_data_is_skipped_however_rare_the_rest_is_and_bad_bands_are_dropped(size):
    data = np.full((3, 200, 200), -1, "f4")
    data[:2, 150 : 150 + size, 7 : 8 + size] = np.arange(size + 1)
    scenes = [io.Scene(data, nodata=-1, bad_bands=np.arange(3) == 2), torch.full((3, 9, 9), torch.nan)]
    cleans = [clean for _, clean in datasets.Patches(scenes, size, same, length=20, data_range=1)]
    assert {(clean.shape, clean.min().item()) for clean in cleans} == {((2, size, size), 0), ((2, size, size), 1)}
    with pytest.raises(ValueError, match="is free of no-data"):
        datasets.Patches(scenes, size + 1, same, data_range=1)[0]


def test_a_degradation_in_place_harms_neither_the_target_nor_the_scene():
    cube = located(4, 4)
    degraded, clean = datasets.Patches(cube, 4, torch.Tensor.zero_, augment=False, data_range=1)[0]
    assert not degraded.any()
    assert torch.equal(clean.neg_(), -cube)
    assert torch.equal(cube, located(4, 4))


@pytest.mark.parametrize("loading", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_draws_differ_in_each_worker_and_epoch_and_follow_the_seed(loading):
    io.write("a.tif", io.Scene(located(200, 300).numpy()))

    def two_epochs(**options):
        patches = datasets.Patches("a.tif", 4, degrade.GaussianNoise(1), length=4, data_range=1, **options)
        loader = DataLoader(patches, **loading)
        return [((noisy - clean).sum().item(), clean.min().item()) for _ in range(2) for noisy, clean in loader]

    torch.manual_seed(1)
    draws = two_epochs()
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [8, 8]
    torch.manual_seed(1)
    assert two_epochs() == draws
    fixed = two_epochs(seed=3)
    assert fixed[:4] == fixed[4:]
    assert len(set(fixed)) == 4


def test_spawned_workers_with_a_generator_that_two_noises_share():
    generator = torch.Generator().manual_seed(0)
    noise = torch.nn.Sequential(*(degrade.GaussianNoise(1, generator=generator) for _ in range(2)))
    patches = datasets.Patches(torch.zeros(3, 40, 40), 40, noise, length=4)
    draws = [noisy for noisy, _ in DataLoader(patches, num_workers=2, multiprocessing_context="spawn")]
    assert len({noisy.sum().item() for noisy in draws}) == 4
    assert torch.cat(draws).var().item() == pytest.approx(2, rel=0.05)


def test_bad_input_is_named(tmp_path):
    with pytest.raises(ValueError, match="no scenes in"):
        datasets.Patches(tmp_path, 4, same)
    with pytest.raises(ValueError, match="scene 1 has 3×9 pixels"):
        datasets.Patches([located(), located(3, 9)], 4, same, data_range=1)
    io.write("a.tif", io.Scene(located().numpy()))
    with io.open("a.tif") as scene, pytest.raises(ValueError, match="opened by another process"):
        list(DataLoader(datasets.Patches(scene, 4, same, data_range=1), num_workers=1, multiprocessing_context="fork"))


@pytest.mark.parametrize("cube", [located().numpy().astype("u2"), located().numpy()], ids=["counts", "floats"])
def test_raw_counts_need_a_range(cube):
    with pytest.raises(ValueError, match=r"scene 0: .*data_range"):
        datasets.Patches(cube, 8, degrade.GaussianNoise(0.1), band_axis=0)


@pytest.mark.parametrize("kind", ["file", "held", "scene"])
def test_each_scene_is_scaled_by_its_own_valid_values(kind):
    data = np.array([[[10, 20], [30, 50]], [[7, 7], [7, 7]], [[999, 0], [0, 0]]], "u2")
    data = np.concatenate([data, np.full((3, 2, 1), 65535, "u2")], 2)
    scenes = [
        io.Scene(x, nodata=65535, bad_bands=np.arange(3) == 2) for x in (data, np.where(data < 1000, 3 * data, data))
    ]
    for number, scene in enumerate(scenes):
        io.write(f"{number}.tif", scene)
    for data_range, expected in (
        ("max", [[[0.2, 0.4], [0.6, 1]], [[0.14] * 2] * 2]),
        ("band", [[[0, 0.25], [0.5, 1]], [[0] * 2] * 2]),
    ):
        given = scenes if kind == "scene" else ["0.tif", "1.tif"]
        patches = datasets.Patches(
            given, 2, same, length=9, data_range=data_range, augment=False, in_memory=kind == "held"
        )
        torch.testing.assert_close([clean for _, clean in patches], [torch.tensor(expected)] * 9)


@pytest.mark.parametrize("suffix", [".tif", ".hdr", ".npy", ".mat", ".nc"])
def test_scenes_in_memory_no_longer_need_their_files(suffix, tmp_path):
    io.write(f"a{suffix}", io.Scene(located().numpy().astype("u2"), bad_bands=np.arange(3) == 1))
    on_disk, held = (datasets.Patches(tmp_path, 8, same, data_range="max", seed=0, in_memory=x) for x in (False, True))
    expected = list(on_disk)
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    torch.testing.assert_close(list(held), expected)


@pytest.mark.parametrize("way", ["module", "function"])
def test_a_seed_fixes_the_noise_of_a_module_that_holds_a_generator(way):
    generator = torch.Generator().manual_seed(5)
    noise, state = degrade.GaussianNoise(1, generator=generator), generator.get_state()
    patches = datasets.Patches(
        torch.zeros(1, 4, 4), 4, noise if way == "module" else lambda x: noise(x), length=2, seed=0
    )
    assert patches[0][0].equal(patches[0][0])
    assert not patches[0][0].equal(patches[1][0])
    assert patches[1][0].equal(list(DataLoader(patches, None, num_workers=1, multiprocessing_context="fork"))[1][0])
    assert generator.get_state().equal(state)


def test_scenes_with_other_band_counts_give_runs_of_bands():
    scenes = [torch.arange(count)[:, None, None].expand(-1, 4, 4) + start for count, start in ((4, 0), (6, 10))]
    with pytest.raises(ValueError, match=r"scene 0 has 4 good bands and scene 1 has 6.* pass bands=4"):
        datasets.Patches(scenes, 4, same, data_range=1)
    _, clean = next(iter(DataLoader(datasets.Patches(scenes, 4, same, length=80, data_range=1, bands=3), 80)))
    assert clean[:, 0].unique().tolist() == [0, 1, 10, 11, 12, 13]
    assert (clean.diff(dim=1) == 1).all()
    with pytest.raises(ValueError, match="bands must be from 1 to 4"):
        datasets.Patches(scenes, 4, same, data_range=1, bands=5)


def test_an_empty_band_is_refused_by_every_item_or_by_none():
    cube = torch.ones(6, 4, 4).index_fill(0, torch.tensor(0), torch.nan)
    for index in range(10):
        with pytest.raises(ValueError, match="mark empty bands as bad"):
            datasets.Patches(cube, 4, same, length=10, bands=2)[index]


def test_a_tuple_comes_before_the_target():
    small, guide, clean = datasets.Patches(torch.rand(3, 9, 9), 4, lambda x: (x[:, ::2, ::2], x[:1]))[0]
    assert (small.equal(clean[:, ::2, ::2]), guide.equal(clean[:1])) == (True, True)
    patches = datasets.Patches(torch.rand(3, 9, 9), 4, degrade.RandomDownsample(2).draw)
    small, drawn, clean = next(iter(DataLoader(patches, 4)))
    torch.testing.assert_close(small[3], degrade.downsample(clean[3], 2, psf=degrade.PSF.gaussian(drawn["mtf"][3, 0])))
