import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from hsirestore import datasets, io
from hsirestore.datasets import StoredPairs


def stacks(count=5, bands=8, height=32, width=32):
    """As in PanCollection. The coarse image is the binned truth, and the pan image its first band."""
    gt = torch.rand(count, bands, height, width, generator=torch.Generator().manual_seed(0))
    return {"ms": F.avg_pool2d(gt, 4), "pan": gt[:, :1], "gt": gt}


def stored(kind, arrays):
    first = {name: x.numpy() for name, x in arrays.items()}
    last = {name: np.moveaxis(x, 1, -1) for name, x in first.items()}
    as_in_matlab = last | {"pan": first["pan"][:, 0]}  # which drops a last axis of 1
    path = Path(f"a.{kind.split()[0]}")
    if kind == "npz":
        np.savez(path, **first)
    elif kind == "mat":
        scipy.io.savemat(path, as_in_matlab)
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, x in {"mat 7.3": as_in_matlab, "h5 bands last": last}.get(kind, first).items():
                file.create_dataset(name, data=x.T if kind == "mat 7.3" else x, compression=("gzip" in kind) or None)
        if kind == "mat 7.3":
            with path.open("r+b") as file:
                file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def of(path, **options):
    return StoredPairs((path, "ms"), (str(path), "gt"), guides=(path, "pan"), **options)


def folders(**sides):
    for side, scenes in sides.items():
        Path(side).mkdir()
        for name, cube in scenes.items():
            io.write(f"{side}/{name}", cube if isinstance(cube, io.Scene) else io.Scene(np.asarray(cube)))


@pytest.mark.parametrize("shape", [(5, 8, 32, 32), (1, 8, 32, 32), (20, 4, 8, 12)])
@pytest.mark.parametrize("kind", ["h5", "h5 gzip", "h5 bands last", "mat", "mat 7.3", "npz"])
def test_stacks_as_people_download_them(kind, shape):
    arrays = stacks(*shape)
    path, expected = stored(kind, arrays), list(zip(*arrays.values(), strict=True))
    Path("gt").mkdir()  # which is not the variable
    for pairs in (
        of(path),
        of(path, in_memory=True),
        *pickle.loads(pickle.dumps([of(path), of(path, in_memory=True)])),
    ):
        torch.testing.assert_close(list(pairs), expected, atol=0, rtol=0)
    assert datasets.Patches((path, "gt"), 8, abs)[0][1].shape == (shape[1], 8, 8)


def test_a_cube_beside_a_stack_is_still_one_cube():
    scipy.io.savemat("a.mat", {"clean": np.ones((9, 8, 5)), "results": np.ones((9, 8, 5, 3))})
    assert datasets.Patches("a.mat", 8, abs, variable="clean")[0][1].shape == (5, 8, 8)


def test_a_file_is_closed_once_nothing_needs_it():
    held = of(stored("h5", stacks()), in_memory=True)
    assert len(of(stored("h5", stacks(2)))) == 2
    assert (len(of(stored("h5", stacks(3)))), len(list(held))) == (3, 5)


def test_a_mat_file_is_parsed_once(monkeypatch):
    path, loads = stored("mat", stacks()), [scipy.io.loadmat]
    monkeypatch.setattr(scipy.io, "loadmat", lambda *args, **options: loads.pop()(*args, **options))
    pairs = StoredPairs((path, "ms"), (path, "gt"))
    assert len(list(DataLoader(pairs, num_workers=1, multiprocessing_context="fork"))) == 5


@pytest.mark.parametrize("data_range", ["max", "band", 10000])
def test_an_input_in_other_units_needs_a_range_of_its_own(data_range):
    sharp = torch.rand(2, 8, 8)
    with pytest.raises(ValueError, match="its own white"):
        StoredPairs((10000 * sharp).short(), sharp, data_range=data_range)
    pairs = StoredPairs((10000 * sharp).short(), sharp, data_range={"inputs": 10000})
    torch.testing.assert_close(*pairs[0], atol=1e-4, rtol=0)


def test_a_stack_whose_layout_nothing_tells_needs_band_axis():
    np.save("a.npy", np.ones((2, 3, 4, 5), "f4"))
    with pytest.raises(ValueError, match="band_axis"):
        StoredPairs("a.npy", "a.npy")
    assert [StoredPairs("a.npy", "a.npy", band_axis=axis)[1][0].shape for axis in (1, -1)] == [(3, 4, 5), (5, 3, 4)]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_read_one_file_side_by_side(context):
    arrays = stacks(12)
    pairs = of(stored("h5", arrays))
    pairs[0]
    batches = DataLoader(pairs, 3, num_workers=2, multiprocessing_context=context)
    torch.testing.assert_close([torch.cat(parts) for parts in zip(*batches, strict=True)], list(arrays.values()))


def test_folders_are_matched_by_name_whatever_their_formats():
    ms, pan, gt = stacks(2).values()
    folders(
        lr={"b.npy": ms[1], "a.tif": ms[0]},
        pan={"a.tif": pan[0], "b.tif": pan[1]},
        hr={"a.npz": gt[0], "b.tif": gt[1]},
    )
    pairs = StoredPairs("lr", "hr", guides="pan")
    assert pairs.names == ["a", "b"]
    torch.testing.assert_close(list(pairs), list(zip(ms, pan, gt, strict=True)))
    torch.testing.assert_close(StoredPairs(["lr/b.npy", "lr/a.tif"], "hr")[0], (ms[0], gt[0]))
    torch.testing.assert_close(StoredPairs("lr/b.npy", gt[1])[0], (ms[1], gt[1]))
    torch.testing.assert_close(StoredPairs(ms[1], gt[1], guides=pan[1, 0])[0], (ms[1], pan[1], gt[1]))


def test_a_folder_whose_files_each_hold_a_pair():
    ms, _, gt = (x.movedim(1, -1).numpy() for x in stacks(3).values())
    Path("train").mkdir()
    Path("gt").mkdir()  # which is not the variable
    for number in range(3):
        scipy.io.savemat(f"train/block_{number}.mat", {"ms": ms[number], "gt": gt[number]})
    small, sharp = StoredPairs(("train", "ms"), ("train", "gt"))[2]
    np.testing.assert_array_equal(small.movedim(0, -1), ms[2])
    np.testing.assert_array_equal(sharp.movedim(0, -1), gt[2])


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 9), st.integers(0, 9))
def test_squares_are_cut_and_turned_alike(scale, side, taller, wider):
    gt = torch.rand(3, scale * (side + taller), scale * (side + wider))
    pairs = StoredPairs(F.avg_pool2d(gt, scale), gt, scale * side, gt[:1], length=6)
    for small, guide, sharp in pairs:
        assert sharp.shape == (3, scale * side, scale * side)
        torch.testing.assert_close((small, guide), (F.avg_pool2d(sharp, scale), sharp[:1]))


def test_every_place_and_turn_comes_and_a_seed_repeats_them():
    gt = torch.arange(24.0).view(1, 4, 6)
    pairs = StoredPairs(gt[:, ::2, ::2], gt, 2, data_range=1, length=1000)
    assert len({tuple(sharp.flatten().tolist()) for _, sharp in pairs}) == 6 * 8
    plain = StoredPairs(gt[:, ::2, ::2], gt, 2, data_range=1, length=50, augment=False, seed=4)
    torch.testing.assert_close(list(plain), list(plain))
    assert {(small.item() - sharp[0, 0, 0]).item() for small, sharp in plain} == {0}


def test_no_data_is_avoided_where_it_can_be():
    small, sharp = torch.full((1, 100, 100), torch.nan), torch.ones(1, 200, 200)
    small[:, 70:72, 5:8], sharp[:, 140, 10] = torch.tensor([0, 0.5, 1]), torch.nan
    assert {x.sum().item() for x, _ in StoredPairs(small, sharp, 4, length=10)} == {3}
    assert StoredPairs(small, sharp, 8)[0][0].isnan().any()


def test_scaling_keeps_an_input_in_its_targets_units_and_bad_bands_go_from_both():
    sharp = np.arange(3 * 4 * 4, dtype="u2").reshape(3, 4, 4)
    small, guide = sharp[:, ::2, ::2], np.full((1, 4, 4), 200, "u1")
    target = io.Scene(sharp, bad_bands=np.array([False, False, True]))

    def ends(data_range):
        return [x.amax((1, 2)).tolist() for x in StoredPairs(small, target, None, guide, data_range, 0)[0]]

    assert ends("max") == [pytest.approx([10 / 31, 26 / 31]), [1], pytest.approx([15 / 31, 1])]
    assert ends("band") == [pytest.approx([10 / 15] * 2), [0], [1, 1]]
    assert ends({"inputs": 2, "guides": 400, "targets": 2}) == [[5, 13], [0.5], [7.5, 15.5]]
    with pytest.raises(ValueError, match="data_range"):
        ends(None)


def test_what_does_not_pair_is_named_at_once():
    small, sharp = np.ones((2, 4, 4), "f4"), np.ones((2, 8, 8), "f4")
    folders(
        lr={"a.tif": small, "b.tif": small},
        hr={"a.tif": sharp, "c.tif": sharp},
        odd={"a.tif": sharp, "b.tif": sharp[:, :, :7]},
        mixed={"a.tif": sharp, "b.tif": sharp[:1]},
        one={"x.tif": small},
    )
    path = stored("h5", stacks() | {"few": stacks(3)["gt"]})
    for arguments, message in [
        (("lr", "hr"), r"no partner .*lr.b\.tif, hr.c\.tif"),
        (("one", "hr/a.tif"), r"no partner .*x\.tif"),
        (("lr", "odd"), r"odd.b\.tif, has 8×7 pixels.* 4×4 of lr.b\.tif"),
        (("hr/a.tif", "lr/a.tif"), "in this order"),
        ((["lr", "hr"], "lr"), r"different names, got lr.a\.tif, hr.a\.tif"),
        (("lr", "mixed", 4), r"mixed.b\.tif has 1 bands .* cannot be batched"),
        (("lr", "mixed", 5), "size must be a multiple"),
        (("lr", "mixed", 10), "too few"),
        (((path, "ms"), (path, "few")), r"ms\[3\] in a\.h5.* 5 inputs in a\.h5, 3 targets"),
        (((path, "ms"), (path, "truth")), "no variable 'truth'"),
        ((("missing.h5", "ms"), (path, "gt")), "missing.h5: no such file"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            StoredPairs(*arguments)
