"""The command line on many files, on parts of them, and what travels with a scene."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

import hsirestore
from hsirestore import degrade, io, metrics
from hsirestore.cli import main
from hsirestore.cubes.on_disk import OnDisk
from hsirestore.io.raw import Raw
from tests.helpers import mapped_scene

TAGS = {"acquisition time": "2024-10-06T16:51:48Z", "sun elevation": "41.5", "default stretch": "0 9000 linear"}
TAGS |= {"pixel size": "{30, 30}", "x start": "85", "default bands": "{3, 2, 1}"}
TAGS |= {"solar irradiance": "{" + ", ".join(map(str, range(17))) + "}"}


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        found, output = main(line.split()), capsys.readouterr()
        assert found == status, output.err
        return output.out + output.err

    io.write("a.img", mapped_scene(tags=TAGS))
    return run


def test_many_inputs_go_on_past_a_bad_one_and_skip_what_is_there(run):
    io.write("c.tif", mapped_scene(16))
    Path("b.tif").write_text("damaged")
    (failure,) = run("degrade a.hdr a.img b.tif --scale 2 c.tif --out-dir new/small", 1).splitlines()
    assert failure.startswith("hsirestore: failed: b.tif: ")
    assert sorted(os.listdir("new/small")) == ["a.hdr", "a.img", "c.tif"]
    assert io.read("new/small/c.tif").data.shape == (17, 8, 8)
    assert run("degrade a.img c.tif --scale 4 --out-dir new/small", 1).count("pass --overwrite") == 2
    os.remove("new/small/c.tif")
    run("degrade a.img c.tif --scale 4 --out-dir new/small --skip-existing")
    assert [io.read(f"new/small/{name}").data.shape[1] for name in ("a.img", "c.tif")] == [12, 4]
    assert run("upscale c.tif new/small/c.tif --scale 2 --out-dir large", 1).count("would also be written") == 2
    run("denoise a.hdr c.tif --out-dir clean --suffix nc")
    assert sorted(os.listdir("clean")) == ["a.nc", "c.nc"]


def test_an_output_never_replaces_another_input(run):
    os.mkdir("out")
    io.write("out/a.tif", mapped_scene(12))
    before = Path("out/a.tif").read_bytes()
    run("convert a.img out/a.tif --out-dir out --suffix .tif --overwrite", 1)
    assert Path("out/a.tif").read_bytes() == before


@pytest.mark.parametrize("bands", ["1,3-5", "1,3:6", "500-600nm,0.7-1.1um"])
def test_bands_and_a_window_on_every_command(run, bands):
    part = io.read("a.img").select([1, 3, 4, 5]).crop(slice(2, 18), slice(4, None))
    options = f"--bands {bands} --window 2:18,4:"
    assert "4 bands, 16 rows, 20 columns" in run(f"info a.img {options}")
    assert len(json.loads(run(f"noise a.img --format json {options}"))["sigma"]) == 4
    for line, expected in [("convert", part), ("upscale --scale 2", hsirestore.upscale(part, 2))]:
        run(f"{line} a.img b.tif --overwrite {options}")
        found = io.read("b.tif")
        np.testing.assert_array_equal(found.values(), expected.values())
        assert (found.bounds, found.wavelengths.tolist()) == (part.bounds, part.wavelengths.tolist())
    noisy = degrade.gaussian_noise(io.read("a.img"), (10, 300))
    io.write("noisy.npy", io.Scene(noisy.data))
    expected = metrics.rmse(noisy.view([1, 3, 4, 5], slice(2, 18), slice(4, None)), part)
    scores = json.loads(run(f"evaluate noisy.npy a.img --data-range 9000 --format json {options}"))
    assert scores["rmse"] == pytest.approx(expected)


def test_a_window_follows_to_a_guide_without_a_map(run):
    fine = replace(mapped_scene(64), crs=None, transform=None)
    io.write("small.npy", degrade.downsample(fine, 2))
    io.write("pan.npy", fine.select([5]))
    run("sharpen small.npy pan.npy sharp.npy --window 8:,:24")
    part = io.read("small.npy").crop(slice(8, None), slice(0, 24))
    expected = hsirestore.sharpen(part, io.read("pan.npy").crop(slice(16, None), slice(0, 48)))
    np.testing.assert_array_equal(io.read("sharp.npy").values(), expected.values())


@pytest.mark.parametrize("suffix", [".tif", ".bip", ".nc", ".mat"])
def test_convert_changes_only_the_format(run, suffix):
    run(f"convert a.img b{suffix}")
    found, expected = io.read(f"b{suffix}"), io.read("a.img")
    np.testing.assert_array_equal(found.data, expected.data, strict=True)
    np.testing.assert_equal(found.metadata | {"crs": None}, expected.metadata | {"crs": None})


def test_tags_travel_but_for_those_that_the_work_makes_false(run):
    run("denoise a.img b.tif --strength 0.5")
    run("upscale b.tif c.nc --scale 2 --psf mtf=0.3 --bands 2-3")
    first, second = io.read("b.tif").tags, io.read("c.nc").tags
    assert TAGS.keys() - first.keys() == {"default stretch"}
    steps = second.pop("hsirestore history").split(" | ")
    assert second == {
        "acquisition time": TAGS["acquisition time"],
        "sun elevation": "41.5",
        "solar irradiance": "{2, 3}",
    }
    assert steps[0].startswith(f"hsirestore {hsirestore.__version__} denoise(strength: 0.5, ")
    assert steps[1].endswith("upscale(scale: 2, psf: PSF.gaussian(mtf=0.3))")
    assert "x start" not in io.read("a.img").crop(slice(1, 9), slice(9)).tags
    assert "sun elevation: 41.5" in run("info c.nc")


def test_tags_travel_through_xarray_and_a_bare_array_gets_a_history():
    array = mapped_scene(tags=TAGS).to_xarray()
    assert io.Scene.from_xarray(array).tags == TAGS
    hsirestore.upscale(array, 2, out="a.tif")
    assert io.read("a.tif").tags.keys() & {"sun elevation", "pixel size"} == {"sun elevation"}
    hsirestore.upscale(np.ones((2, 4, 4)), 3, band_axis=0, out="b.tif")
    assert io.read("b.tif").tags["hsirestore history"].endswith("upscale(scale: 3) found psf: PSF.bicubic(), noise: 0")


def test_a_command_says_how_much_of_its_result_it_clipped(run):
    io.write("full.tif", io.Scene(np.full((1, 100, 100), 255, "u1")))
    count = run("degrade full.tif b.tif --gaussian 20 --dtype same").split()[2]
    assert int(count.replace(",", "")) == pytest.approx(4900, abs=200)


def test_degrade_streams(run, monkeypatch):
    scene, sizes, read = mapped_scene(64), [], Raw.read
    io.write("b.bip", scene)
    for name in ("_core.method.WINDOW_VALUES", "degrade._other_cubes.WINDOW_VALUES", "cubes.source._LARGE_FILE"):
        monkeypatch.setattr(f"hsirestore.{name}", 17 * 16 * 16)
    monkeypatch.setattr("hsirestore.io.writing._PART_VALUES", 1)
    monkeypatch.setattr("hsirestore.io.writing.TILE", 16)
    monkeypatch.setattr(Raw, "read", lambda *args: sizes.append(read(*args).size) or read(*args))
    run("degrade b.bip c.tif --scale 2 --gaussian 50")
    assert max(sizes) <= scene.data.size / 4
    found, expected = io.read("c.tif"), degrade.bicubic_downsample(scene, 2)
    assert (found.bounds, np.isnan(found.values()).sum()) == (scene.bounds, np.isnan(expected.data).sum())
    assert metrics.rmse(found, expected) == pytest.approx(50, rel=0.05)
    with io.open("b.bip") as opened:
        result = degrade.bicubic_downsample(opened, 2)
    assert isinstance(result.data, OnDisk)
    np.testing.assert_allclose(result.data, expected.data, rtol=1e-5)


def test_evaluate_scores_a_set_of_images_and_pairs_folders_of_png(run):
    images = np.random.default_rng(0).random((3, 12, 12, 4))
    scipy.io.savemat("test.mat", {"gt": images, "ms": images[:, ::2, ::2]})
    np.save("pred.npy", images + np.reshape([0.1, 0.01, 0.001], (3, 1, 1, 1)))
    scores = json.loads(run("evaluate pred.npy test.mat --target-variable gt --band-axis -1 --format json"))
    assert [row["psnr"] for row in (*scores["scenes"].values(), scores["mean"])] == pytest.approx([20, 40, 60, 40])
    for folder, shift in (("first", 0), ("second", 2)):
        os.mkdir(folder)
        for name in "xy":
            Image.fromarray((images[0, ..., 0] * 200).astype("u1") + shift).save(f"{folder}/{name}.png")
    scores = json.loads(run("evaluate first second --data-range 255 --format json"))["scenes"]
    assert {name: row["rmse"] for name, row in scores.items()} == {"x": 2, "y": 2}
