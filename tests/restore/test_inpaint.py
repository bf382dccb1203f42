"""`inpaint`: what it fills, how well, and what it leaves."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.restoration import inpaint_biharmonic

from hsirestore import inpaint
from hsirestore._core import method
from tests.helpers import mapped_scene, real_cube, smooth_scene

ROWS, COLUMNS = torch.meshgrid(torch.arange(96), torch.arange(96), indexing="ij")


@pytest.mark.parametrize(
    ("gaps", "lead"),
    [
        (lambda: torch.rand(82, 64, 64) < 0.5, 10),
        (lambda: (torch.rand(82, 1, 64) < 0.1) & (torch.rand(82, 1, 1) < 0.3), 10),
        (lambda: (torch.rand(64, 1) < 0.1) & (torch.arange(82) > 40)[:, None, None], 0),
        (lambda: ((ROWS % 13 > 7) & (COLUMNS % 11 > 5))[:64, :64] & (ROWS.maximum(COLUMNS) < 56)[:64, :64], 0),
    ],
    ids=["half of the values", "lines in some bands", "lines in half of the spectrum", "holes"],
)
def test_it_beats_biharmonic_inpainting(gaps, lead):
    cube = smooth_scene() + 0.01 * torch.randn(82, 64, 64) if lead else real_cube()  # whose own noise sets a limit
    lost = gaps().expand_as(cube)
    theirs = np.stack([*map(inpaint_biharmonic, cube.masked_fill(lost, 0).numpy(), lost.numpy())])
    ours, peer = ((filled - cube)[lost].square().mean() for filled in (inpaint(cube, ~lost), torch.from_numpy(theirs)))
    assert 10 * (peer / ours).log10() > lead


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 20), st.integers(1, 20), st.floats(0, 1))
def test_valid_values_stay_and_estimates_lie_among_them(seed, bands, height, width, share):
    torch.manual_seed(seed)
    cube = (torch.randn(bands, height, width) * 3).round() * 10.0 ** (seed % 9 - 4)
    valid = torch.rand(cube.shape) > share
    filled = inpaint(cube.where(valid, -9999), valid)
    assert filled[valid].equal(cube[valid])
    assert not filled[:, valid.any(0)].isnan().any()
    assert not valid.any() or filled.nan_to_num().abs().max() <= cube[valid].abs().max()


@pytest.mark.parametrize("window", [1, method.WINDOW_VALUES])
def test_the_surround_and_wide_holes_stay_and_narrow_gaps_are_filled(window, monkeypatch):
    monkeypatch.setattr(method, "WINDOW_VALUES", window)
    cube = smooth_scene(96, step=8)
    stays = (ROWS + 2 * COLUMNS < 50) | (COLUMNS > 93) | ((ROWS - 65) ** 2 + (COLUMNS - 35) ** 2 < 400)
    narrow = (
        (ROWS == 5) & (COLUMNS > 40) & (COLUMNS < 80)
        | (COLUMNS == 60)
        | ((ROWS - 30).abs() < 12) & ((COLUMNS - 75).abs() < 12)
    )
    assert inpaint(cube, ~(stays | narrow)).isnan().equal(stays.expand_as(cube))


def test_a_plane_is_filled_exactly():
    plane = (2.0 * ROWS + 3 * COLUMNS)[None] * torch.tensor([1, -2, 0.5])[:, None, None] + torch.arange(3)[
        :, None, None
    ]
    valid = ((ROWS - 40).abs() > 8) | ((COLUMNS - 50).abs() > 5)
    torch.testing.assert_close(inpaint(plane, valid), plane, atol=0.5, rtol=0)


def test_lost_bands_are_interpolated_and_constant_ones_keep_their_value():
    cube = real_cube(step=10, side=20)
    cube[8] = 0.25
    valid = torch.ones_like(cube, dtype=torch.bool)
    valid[[0, 4, 5]] = valid[8, :9] = False
    filled = inpaint(cube, valid)
    torch.testing.assert_close(filled[[0, 4, 8]], torch.stack([cube[1], (2 * cube[3] + cube[6]) / 3, cube[8]]))


def test_fill_that_is_not_marked_stays_itself_and_out_of_the_gaps_beside_it():
    cube = smooth_scene()
    cube[:, :, :10] = -9999
    valid = torch.rand(cube.shape) > 0.1
    valid[:, 30:33, 10:13] = False
    filled = inpaint(cube, valid)
    assert filled[:, :, :10].eq(-9999).all()
    assert (filled - cube)[:, 30:33, 10:13].abs().mean() < 0.15


def test_a_dead_column_puts_no_scene_into_unmarked_fill():
    cube = smooth_scene()
    cube[:, :30], cube[:, :, 10] = -9999, torch.nan
    assert inpaint(cube)[0, :, 10].isnan().tolist() == [True] * 30 + [False] * 34


def test_a_single_row_is_filled():
    row = torch.arange(45.0).view(5, 1, 9)
    torch.testing.assert_close(inpaint(row, (torch.arange(9) != 4)[None]), row, atol=0.01, rtol=0)


def test_a_scene_keeps_its_surround_its_bad_bands_and_its_place():
    scene = mapped_scene()
    scene.data[:, 12, 12] = scene.data[7, 15] = -9999
    filled = inpaint(scene)
    is_nodata = np.isnan(filled.values())
    assert is_nodata[:, :4, :6].all()
    assert np.delete(is_nodata, 4, 0).sum() == 16 * 24
    np.testing.assert_array_equal(filled.values()[4], scene.values()[4])
    assert (filled.transform, filled.nodata) == (scene.transform, -9999)
