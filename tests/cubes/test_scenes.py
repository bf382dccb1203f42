"""A `Scene` through every function that takes a cube."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st
from rasterio.transform import RPCTransformer
from torch import nn

from hsirestore import degrade, denoise, io, metrics, plot, tiled, upscale
from hsirestore._core import method
from tests.helpers import enlarged, mapped_scene

BLUR = nn.AvgPool2d(3, 1, 1, count_include_pad=False)
restorers = pytest.mark.parametrize(
    ("restore", "scale"),
    [
        (denoise, 1),
        (partial(upscale, scale=2), 2),
        (partial(tiled, nn.Sequential(BLUR, nn.Upsample(scale_factor=3)), tile=10, overlap=4), 3),
    ],
    ids=["denoise", "upscale", "tiled"],
)


@restorers
def test_a_scene_keeps_its_metadata_from_file_to_file(restore, scale):
    scene = mapped_scene()
    io.write("a.img", scene)
    result = restore(io.read("a.hdr"))
    assert (result.data.dtype, result.nodata) == ("float32", -9999)
    np.testing.assert_array_equal(np.isnan(result.data), enlarged(scene.data == -9999, scale))
    io.write("b.tif", result)
    with rasterio.open("b.tif") as file:
        assert (file.nodata, file.crs.to_epsg(), file.res, file.bounds) == (
            -9999,
            32633,
            (30 / scale,) * 2,
            scene.bounds,
        )
        np.testing.assert_array_equal(file.read(), np.nan_to_num(result.data, nan=-9999))
    for name in ("wavelengths", "fwhm", "bad_bands"):
        np.testing.assert_array_equal(getattr(io.read("b.tif"), name), getattr(scene, name))


@restorers
def test_bad_bands_pass_through_and_have_no_say(restore, scale):
    scene = mapped_scene()
    data = scene.values()
    data[4, 9, 9] = np.inf
    result = restore(replace(scene, data=data))
    np.testing.assert_array_equal(result.data[4], enlarged(data[4], scale))
    good = ~scene.bad_bands
    np.testing.assert_allclose(result.data[good], restore(scene.select(good)).data, atol=0.5)


def test_a_network_that_mixes_bands_never_sees_a_bad_one():
    scene, mixing = mapped_scene(), nn.Conv2d(17, 3, 1)
    repeated = scene.values()
    repeated[4] = repeated[3]
    result = tiled(mixing, replace(scene, scale_factor=1e-4), tile=10, overlap=2)
    np.testing.assert_allclose(result.data, mixing(torch.from_numpy(repeated)).detach(), atol=0.01)
    assert result.metadata.keys() == {"nodata", "crs", "transform", "tags"}


def test_an_unmarked_border_passes_through_beside_bad_bands():
    scene = mapped_scene(nodata=None)
    assert (denoise(scene).data[:, :4, :6] == -9999).all()


@restorers
@pytest.mark.parametrize("name", ["out.tif", "out.npy"])
def test_an_open_scene_streams_into_a_file(restore, scale, name, monkeypatch):
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    scene = mapped_scene(side=96).crop(slice(0, 96), slice(0, 8))
    io.write("in.tif", scene)
    with io.open("in.tif") as opened:
        opened.data.read = watched = Mock(wraps=opened.data.read)
        assert restore(opened, out=Path(name)) == Path(name)
    assert (
        max(rows.stop - rows.start for ((_, rows, _),) in (call.args for call in watched.call_args_list)) <= 32 + 2 * 24
    )
    np.testing.assert_array_equal(io.read(name).values(), restore(scene).data)
    assert (io.read(name).bounds, io.read(name).nodata) == (scene.bounds, -9999)


def test_out_takes_a_type_a_created_scene_and_no_file_that_is_there():
    scene = mapped_scene()
    expected = denoise(scene).data
    denoise(scene, out="a.tif", dtype="int16")
    with io.create("b.tif", scene) as output:
        assert denoise(scene, out=output) is output
    for name in ("a.tif", "b.tif"):
        assert io.read(name).data.dtype == "int16"
        np.testing.assert_array_equal(io.read(name).values(), expected.round())
    with pytest.raises(FileExistsError, match="pass overwrite=True"):
        denoise(scene, out="a.tif")
    denoise(torch.from_numpy(scene.values()).permute(1, 0, 2), band_axis=1, out="a.tif", overwrite=True)
    np.testing.assert_array_equal(io.read("a.tif").data, denoise(scene.values(), band_axis=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scene: denoise(scene, out=scene), "share memory"),
        (lambda scene: upscale(scene, 2, out=replace(scene, data=scene.values())), r"shape \(17, 48, 48\)"),
        (lambda scene: denoise(scene, dtype="int16"), "out must be a path"),
        (lambda scene: denoise(torch.rand(2, 3, 9, 9), out="a.tif"), "one image"),
        (lambda scene: denoise(scene, out="a.tif", dtype=bool), "float or integer type"),
        (lambda scene: denoise(replace(scene, data=scene.values() * np.inf), out="a.tif"), "infinity"),
        (lambda scene: io.write("a.tif", replace(scene, data=scene.values() / 1e4), dtype="u2"), "round away"),
        (lambda scene: denoise("scene.tif"), "got str; read a file with io.read"),
        (lambda scene: degrade.resize([[[1.0]]], (2, 2)), "a Scene or an xarray.DataArray, got list"),
        (lambda scene: scene.crop(slice(0, 9, 2), slice(None)), "without a step"),
        (lambda scene: scene.crop(slice(30, 40), slice(None)), "at least one"),
        (lambda scene: scene.select([17]), "for 17 bands"),
        (lambda scene: scene.select([True, False]), "for 17 bands"),
        (lambda scene: scene.select(slice(0, 0)), "at least one"),
        (lambda scene: scene.with_data(scene.values()[:, 8:24, :10]), r"scene\.crop"),
        (lambda scene: scene.with_data(scene.values()[:, :10, :10], zoom=0.5), r"scene\.crop"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(mapped_scene())
    assert not os.listdir()


@pytest.mark.parametrize("name", ["a.tif", "a.img", "a.npy", "a.mat"])
def test_the_data_of_an_open_scene_knows_its_no_data(name):
    scene = mapped_scene(side=12, bad_bands=None)
    io.write(name, scene)
    with io.open(name) as opened:
        np.testing.assert_array_equal(upscale(opened.data, 2), upscale(scene.values(), 2, band_axis=0))
        assert metrics.rmse(np.nan_to_num(scene.values()) + 1, opened.data, band_axis=0) == 1


def test_a_scene_as_out_gets_the_checks_of_a_file():
    scene = mapped_scene()
    io.write("a.tif", scene)
    with pytest.raises(ValueError, match="round away"), io.create("b.tif", scene) as output:
        denoise(replace(scene, data=scene.values() / 1e4), out=output)
    with pytest.raises(ValueError, match="out and the result lie on different grids"):
        upscale(scene, 2, out=replace(scene, data=np.zeros((17, 48, 48))))
    with pytest.raises(ValueError, match="out must be writable"), io.open("a.tif") as opened:
        denoise(scene, out=opened)
    with pytest.raises(ValueError, match="is closed"):
        denoise(opened)


def test_a_valid_result_never_passes_for_no_data():
    scene = io.Scene(np.full((2, 4, 30), 7, "u2"), nodata=0)
    dead = degrade.deadline_noise(scene)
    assert dead.values().min() == pytest.approx(0)
    io.write("a.tif", dead, dtype="u2")
    assert np.unique(io.read("a.tif").data).tolist() == [1, 7]


def test_writing_as_integers_marks_no_data_only_if_there_is_any():
    values = np.array([[[3.4, 255.0, 300.0, 9.6]]])
    with pytest.warns(UserWarning, match="clipped"):
        io.write("whole.tif", io.Scene(values), dtype="u1")
    assert (io.read("whole.tif").data.tolist(), io.read("whole.tif").nodata) == ([[[3, 255, 255, 10]]], None)
    values[0, 0, 2] = 255
    tiled(nn.Identity(), io.Scene(values), tile=4, overlap=0, out="streamed.tif", dtype="u1")
    assert (io.read("streamed.tif").data.max(), io.read("streamed.tif").nodata) == (255, None)
    values[0, 0, 3] = np.nan
    io.write("gappy.tif", io.Scene(values), dtype="u1")
    np.testing.assert_array_equal(io.read("gappy.tif").values(), [[[3, 254, 254, np.nan]]])


def test_degradations_follow_the_grid_and_spare_bad_bands():
    scene = mapped_scene(side=32)
    small = degrade.bicubic_downsample(scene, 3)
    np.testing.assert_array_equal(small.data, degrade.bicubic_downsample(scene.values(), 3, band_axis=0))
    assert small.transform == pytest.approx((90, 0, 365055.25, 0, -90, 5807085.5), rel=1e-15)
    assert degrade.resize(scene, (8, 64)).bounds == scene.bounds

    wild = replace(scene, data=scene.values() * np.where(scene.bad_bands, 1e6, 1)[:, None, None])
    noisy = degrade.noise_case(wild, 4, data_range=1e4, generator=torch.Generator().manual_seed(0)).data
    expected = degrade.noise_case(
        scene.values(), 4, data_range=1e4, generator=torch.Generator().manual_seed(0), band_axis=0
    )
    np.testing.assert_allclose(noisy, np.where(scene.bad_bands[:, None, None], wild.data, expected), atol=0.01)


@given(st.integers(0, 9), st.integers(1, 9), st.integers(0, 9), st.integers(1, 9))
def test_a_crop_stays_in_its_place(top, height, left, width):
    rpcs = {f"{axis}_{kind}": "9" for axis in ("LINE", "SAMP", "LAT", "LONG", "HEIGHT") for kind in ("OFF", "SCALE")}
    for name, term in (("LINE_NUM", 2), ("SAMP_NUM", 1), ("LINE_DEN", 0), ("SAMP_DEN", 0)):
        rpcs[f"{name}_COEFF"] = " ".join(map(str, np.eye(20)[term]))
    turned = rasterio.Affine(3, 4, 1e5, 4, -3, 4e6)
    scene = io.Scene(np.arange(400).reshape(1, 20, 20), transform=turned, gcps=[(12, 13, 1, 2, 3)], rpcs=rpcs)
    crop = scene.crop(slice(top, top + height), slice(left, left + width))
    assert (crop.data[0, 0, 0], crop.data.shape) == (20 * top + left, (1, height, width))
    assert crop.transform == (3, 4, 1e5 + 3 * left + 4 * top, 4, -3, 4e6 + 4 * left - 3 * top)
    assert crop.gcps == ((12 - top, 13 - left, 1, 2, 3),)
    with RPCTransformer(scene.rpcs) as before, RPCTransformer(crop.rpcs) as after:
        assert after.xy(0, 0) == pytest.approx(before.xy(top, left))


@pytest.mark.parametrize("bands", [[5, 4, 3, 9, 10], slice(1, None, 3), np.arange(17) % 4 == 0, -1])
def test_bands_are_selected_with_their_metadata_also_from_a_file(bands):
    scene = mapped_scene()
    io.write("a.tif", scene)
    with io.open("a.tif") as opened:
        chosen, crop = opened.select(bands), opened.crop(slice(2, 5), slice(-3, None))
    np.testing.assert_array_equal(chosen.data, scene.data[bands].reshape(-1, 24, 24))
    np.testing.assert_array_equal(chosen.wavelengths, scene.wavelengths[bands])
    np.testing.assert_array_equal(chosen.bad_bands, scene.bad_bands[bands])
    np.testing.assert_array_equal(crop.data, scene.data[:, 2:5, -3:])


@pytest.mark.parametrize("marked_in", ["pred", "target"])
@pytest.mark.filterwarnings("error")
def test_bad_bands_enter_no_score(marked_in):
    scene = mapped_scene()
    cubes = {
        "target": replace(scene, bad_bands=None),
        "pred": replace(scene, data=scene.values() + 100, bad_bands=None),
    }
    cubes["pred"].data[4] *= -3
    good = {name: cube.values()[~scene.bad_bands] for name, cube in cubes.items()}
    cubes[marked_in] = replace(cubes[marked_in], bad_bands=scene.bad_bands)
    for data_range in (1e4, "band_max"):
        expected = metrics.evaluate(**good, data_range=data_range, scale=1, band_axis=0)
        assert dict(metrics.evaluate(**cubes, data_range=data_range, scale=1)) == pytest.approx(dict(expected))
    np.testing.assert_allclose(
        metrics.psnr(**cubes, data_range=1e4, reduction="band"), np.where(scene.bad_bands, np.nan, 40)
    )
    np.testing.assert_allclose(plot.error_map(**cubes).axes[0].images[0].get_array()[4:], 100)
    with pytest.raises(ValueError, match="every band is marked as bad"):
        metrics.sam(scene, replace(scene, bad_bands=~scene.bad_bands))


@pytest.mark.parametrize(
    ("gain", "offset"), [(1e-4, -0.1), (np.linspace(1e-4, 9e-4, 17), 0), (-2, np.arange(17) * 900)]
)
@pytest.mark.parametrize("stated_in", [("pred", "target"), ("pred",), ("target",)])
def test_sam_and_ergas_are_physical_and_the_rest_stay_in_stored_units(gain, offset, stated_in):
    target = mapped_scene(bad_bands=None)
    cubes = {"pred": degrade.gaussian_noise(target, 50), "target": target}
    stored = metrics.evaluate(**cubes, scale=2, data_range=1e4)
    p, t = ((cube.values().astype(float).T * gain + offset).reshape(-1, 17) for cube in cubes.values())
    cubes |= {name: replace(cubes[name], scale_factor=gain, offset=offset) for name in stated_in}
    cosines = (p * t).sum(1) / np.linalg.norm(p, axis=1) / np.linalg.norm(t, axis=1)
    physical = {
        "sam": np.nanmean(np.degrees(np.arccos(cosines))),
        "ergas": 50 * np.sqrt(np.mean(np.nanmean((p - t) ** 2, 0) / np.nanmean(t, 0) ** 2)),
    }
    assert dict(metrics.evaluate(**cubes, scale=2, data_range=1e4)) == pytest.approx(dict(stored) | physical, rel=1e-5)


def test_a_prediction_in_other_units_is_converted_for_scores_and_pictures():
    target = mapped_scene(scale_factor=1e-4, offset=-0.1)
    pred = replace(target, data=(target.values() - 900) / 10, scale_factor=1e-3, offset=None)
    assert metrics.rmse(pred, target) == pytest.approx(100)
    ours, theirs = (line.get_ydata() for line in plot.report(pred, target, data_range=1e4).axes[2].lines)
    assert np.nanmean(ours - theirs) == pytest.approx(100)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transform": (30, 0, 365055.25 + 90, 0, -30, 5807085.5)}, "off by 0 rows and 3 columns$"),
        ({"transform": (30, 0, 365055.25, 0, -30, 5807085.5 + 15)}, "off by -0.5 rows and 0 columns$"),
        ({"transform": (60, 0, 365055.25, 0, -60, 5807085.5)}, "first corner, and 24 rows and 24 columns at its last"),
        ({"crs": "EPSG:32632"}, "coordinate systems are EPSG:32632 and EPSG:32633"),
    ],
)
def test_scenes_on_different_grids_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        metrics.sam(mapped_scene(**changes), mapped_scene())


@pytest.mark.parametrize(
    ("crs", "step"), [("EPSG:32633", 30), ("EPSG:4326", 1 / 3600), ("EPSG:3035", 10), ("EPSG:2227", 3)]
)
def test_one_grid_in_two_formats_or_on_one_side_only_is_scored(crs, step):
    scene = mapped_scene(crs=crs, transform=(step, 0, 13.1, 0, -step, 52.3))
    for name in ("a.img", "a.tif"):
        io.write(name, scene)
    for pred in (io.read("a.img"), io.read("a.tif"), replace(scene, crs=None, transform=None)):
        assert metrics.rmse(pred, scene) == metrics.rmse(pred, io.read("a.tif")) == 0
    assert metrics.rmse(scene.values().transpose(1, 2, 0), scene, band_axis=-1) == 0
