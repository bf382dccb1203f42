import csv
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import hsirestore
from hsirestore import io, metrics, models
from hsirestore.cli import main
from hsirestore.degrade import PSF
from hsirestore.io.writing import Storing
from tests.helpers import real_cube
from tests.test_stored_pairs import stacks, stored


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        try:
            found = main(line.split())
        except SystemExit as exit:
            found = exit.code
        output = capsys.readouterr()
        assert found == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture
def scene():
    data = (real_cube(step=10, side=32).numpy() * 9000).astype("i2")
    data[2] = data[:, :4, :6] = -32768
    wavelengths = np.linspace(420, 2400, len(data))
    scene = io.Scene(
        data, nodata=-32768, wavelengths=wavelengths, crs="EPSG:32633", transform=(30, 0, 600, 0, -30, 900)
    )
    io.write("in.tif", scene)
    return scene


def test_help_and_info_do_not_load_torch(scene):
    for arguments in (["--help"], ["denoise", "--help"], ["convert", "in.tif", "b.img"], ["info", "in.tif"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "hsirestore", *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0
        assert " torch\n" not in done.stderr
    for fact in ("17 bands, 32 rows, 32 columns", "int16", "420 to 2400 nm", "-32768", "UTM zone 33N", "left 600"):
        assert fact in done.stdout


@pytest.mark.parametrize("output", ["out.tif", "out.bip", "out.mat"])
def test_denoise_gives_the_librarys_result_and_can_keep_the_inputs_type(run, scene, output):
    run(f"denoise in.tif {output} --dtype same --plot picture.png")
    result, expected = io.read(output), hsirestore.denoise(scene.values(), band_axis=0)
    assert (result.data.dtype, result.nodata, result.bounds) == ("int16", -32768, scene.bounds)
    np.testing.assert_allclose(result.values(), expected, atol=0.501)
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command", ["denoise", "upscale --scale 2", "degrade --gaussian 0.3"])
def test_commands_write_floats_so_that_low_counts_survive(run, command):
    counts = np.random.default_rng(0).poisson(3, (9, 12, 12)).astype("u1")
    io.write("counts.tif", io.Scene(counts))
    run(f"{command} counts.tif floats.tif")
    run(f"{command} counts.tif same.tif --dtype same")
    floats, same = io.read("floats.tif"), io.read("same.tif")
    assert (floats.data.dtype, same.data.dtype, same.nodata) == ("float32", "uint8", None)
    assert (floats.data % 1 != 0).mean() > 0.9
    np.testing.assert_array_equal(same.data, floats.data.round().clip(0))


def test_inpaint_fills_the_gaps_and_keeps_every_valid_value(run, scene):
    scene.data[:, 12, 12] = scene.data[7, 15] = -32768
    io.write("gaps.tif", scene)
    run("inpaint gaps.tif out.tif --dtype same")
    filled, valid = io.read("out.tif"), scene.data != -32768
    np.testing.assert_array_equal(filled.data[valid], scene.data[valid])
    np.testing.assert_array_equal(filled.values(), hsirestore.inpaint(scene).values().round())
    assert (filled.data[7] == -32768).sum() == 4 * 6


def test_the_noise_of_one_line_is_reported_saved_and_applied_to_another(run, scene):
    for seed, name in enumerate(("first", "second")):
        run(f"degrade in.tif {name}.tif --gaussian 900 --seed {seed}")
    assert "in the median band" in run("noise first.tif --save noise.json --plot snr.png")
    report = json.loads(run("noise first.tif --format json"), parse_constant=pytest.fail)
    assert (report["sigma"][2], report["wavelengths"][0]) == (None, 420)
    assert np.median(report["sigma"][3:]) == pytest.approx(900, rel=0.15)
    assert Path("snr.png").exists()
    for option, noise in (("noise.json", hsirestore.NoiseModel.load("noise.json")), ("700", 700)):
        run(f"denoise second.tif out.tif --noise {option} --strength 0.5 --no-stripes --overwrite")
        expected = hsirestore.denoise(io.read("second.tif"), noise=noise, strength=0.5, stripes=False)
        np.testing.assert_array_equal(io.read("out.tif").values(), expected.data)
    io.write("few.tif", scene.select(slice(5)))
    assert "--noise is a model of 17 bands, but the cube has 5" in run("denoise few.tif o.tif --noise noise.json", 1)


def test_the_command_writes_which_values_it_filled(run, scene):
    noisy = hsirestore.degrade.gaussian_noise(scene, 100)
    noisy.data[3:, :, 20] = noisy.data[:2, :, 20] = 0
    io.write("noisy.tif", replace(noisy, scale_factor=1e-4))
    run("denoise noisy.tif out.tif --filled filled.img")
    filled = io.read("filled.img")
    assert (filled.data.dtype, filled.nodata, filled.scale_factor, filled.bounds) == ("uint8", None, None, scene.bounds)
    assert filled.data[3:, :, 20].all()
    assert filled.data.mean() < 1.1 / 32


@pytest.mark.parametrize("white", [9000, "band_max"])
def test_apply_runs_a_saved_network_and_no_data_does_not_spread(run, scene, white):
    models.save(models.pretrained("man-denoiser"), "net.safetensors")
    run("degrade in.tif noisy.tif --gaussian 900")
    run(f"apply net.safetensors noisy.tif out.tif --data-range {white} --tile 24 --overlap 8")
    result = io.read("out.tif")
    assert (result.bounds, result.nodata) == (scene.bounds, -32768)
    np.testing.assert_array_equal(np.isnan(result.values()), scene.data == -32768)
    assert metrics.rmse(result, scene) < 600
    assert metrics.rmse(*(cube.crop(slice(0, 6), slice(0, 8)) for cube in (result, scene))) < 700  # beside the gap


def test_apply_asks_for_the_range_unless_the_network_takes_any_units(run, scene):
    for name in ("man-denoiser", "ssaformer-x2"):
        models.save(models.pretrained(name), name)
    io.write("floats.tif", replace(scene, data=scene.values()))
    assert "holds integers (int16), so pass --data-range" in run("apply man-denoiser in.tif out.tif", 1)
    assert "pass its own as --data-range" in run("apply man-denoiser floats.tif out.tif", 1)
    assert "built for bands=1" in run("apply ssaformer-x2 in.tif out.tif", 1)
    io.write("band.tif", scene.select(0))
    run("apply ssaformer-x2 band.tif out.tif")
    assert (io.read("out.tif").data.shape, io.read("out.tif").bounds) == ((1, 64, 64), scene.bounds)


@pytest.mark.parametrize("name", ["my data_range=1.tif", "band_axis (--band-axis)  two.tif"])
def test_a_missing_file_is_reported_under_its_own_name(capsys, name):
    assert main(["info", name]) == 1
    assert capsys.readouterr().err == f"hsirestore: error: cannot read {name}: no such file\n"


def test_upscale_keeps_the_bounds_and_the_no_data(run, scene):
    run("upscale in.tif out.tif --scale 4")
    result = io.read("out.tif")
    assert (result.data.dtype, result.bounds, result.transform[0]) == ("float32", scene.bounds, 7.5)
    np.testing.assert_array_equal(result.wavelengths, scene.wavelengths)
    np.testing.assert_array_equal(result.data == -32768, (scene.data == -32768).repeat(4, 1).repeat(4, 2))


@pytest.mark.parametrize("suffix", ["tif", "hdr", "nc", "mat", "npz", "npy"])
def test_upscale_prints_what_it_found(run, scene, suffix):
    found = f"in.tif: found psf: {hsirestore.estimate_psf(scene, 2)}, noise: "
    assert run(f"upscale in.tif out.{suffix} --scale 2").startswith(found)
    assert not run(f"upscale in.tif told.{suffix} --scale 2 --psf box")


def test_degrade_gives_each_of_many_files_the_noise_that_compare_would(run):
    for name in "ab":
        io.write(f"{name}.tif", io.Scene(np.zeros((2, 8, 8), "f4")))
    run("degrade a.tif b.tif --out-dir both --gaussian 0.1 --seed 7")
    run("degrade b.tif --out-dir alone --suffix .npy --gaussian 0.1 --seed 7")
    seen, noise = [], hsirestore.degrade.GaussianNoise(0.1)
    hsirestore.compare({"m": lambda x: seen.append(x) or x}, ["a.tif", "b.tif"], noise, [7], scores="rmse")
    assert not seen[0].equal(seen[1])
    for path, expected in (("both/a.tif", seen[0]), ("both/b.tif", seen[1]), ("alone/b.npy", seen[1])):
        np.testing.assert_array_equal(io.read(path).data, expected)


@pytest.mark.parametrize("kind", ["h5", "mat"])
def test_evaluate_scores_each_image_of_a_stack(run, kind):
    arrays = stacks(3)
    path = stored(kind, arrays | {"sr": arrays["gt"] + torch.tensor([0.1, 0.01, 0.001]).view(3, 1, 1, 1)})
    io.write("a.npy", io.Scene(arrays["gt"][0].numpy()))
    report = json.loads(run(f"evaluate {path} {path} --pred-variable sr --target-variable gt --format json"))
    assert [scores["psnr"] for scores in report["scenes"].values()] == pytest.approx([20, 40, 60], abs=0.01)
    assert "holds 3 images, but a.npy holds 1" in run(f"evaluate {path} a.npy --variable gt --target-variable cube", 1)


def test_degrade_is_seeded_clips_and_keeps_no_data(run, scene):
    run("degrade in.tif small.img --scale 3")
    assert (io.read("small.img").data.shape, io.read("small.img").transform[0]) == ((17, 11, 11), pytest.approx(90))
    for name in ("a", "b"):
        run(f"degrade in.tif {name}.tif --gaussian 1e6 --dtype same")
    noisy = io.read("a.tif").data
    np.testing.assert_array_equal(noisy, io.read("b.tif").data)
    np.testing.assert_array_equal(noisy == -32768, scene.data == -32768)
    assert (np.abs(noisy[scene.data != -32768]) == 32767).mean() > 0.9
    run("degrade in.tif c.tif --case 4 --data-range 9000 --dtype uint16")
    np.testing.assert_array_equal(np.isnan(io.read("c.tif").values()), scene.data == -32768)


def test_evaluate_agrees_with_the_library(run, scene):
    run("degrade in.tif noisy.npz --gaussian 300")
    expected = metrics.evaluate(io.read("noisy.npz").values(), scene.values(), data_range=9000, scale=1, band_axis=0)
    found = json.loads(run("evaluate noisy.npz in.tif --data-range 9000 --scale 1 --format json --plot report.png"))
    assert found == pytest.approx(dict(expected))
    assert "pass --scale" in run("evaluate noisy.npz in.tif --data-range band_max")
    assert Path("report.png").exists()


def test_evaluate_takes_the_ends_of_a_range_around_zero(run):
    target = np.random.default_rng(0).random((3, 12, 12))
    io.write("target.npy", io.Scene(2 * target - 1))
    io.write("pred.npy", io.Scene(2 * target - 0.98))
    assert "pass --data-range" in run("evaluate pred.npy target.npy", 1)
    found = json.loads(run("evaluate pred.npy target.npy --data-range=-1,1 --format json --plot report.png"))
    assert found == pytest.approx(dict(metrics.evaluate(target + 0.01, target, band_axis=0)) | {"rmse": 0.02})
    assert "--data-range" in run("evaluate pred.npy target.npy --data-range 10,000", 2)


def test_evaluate_minds_the_scale_factors(run, scene):
    io.write("target.tif", replace(scene, scale_factor=1e-4))
    io.write("pred.img", io.Scene((scene.values() + 100) / 10, reflectance_scale=1000))
    assert json.loads(run("evaluate pred.img target.tif --data-range 10000 --format json"))["psnr"] == pytest.approx(
        40, abs=1e-3
    )


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_a_file_without_a_scale_factor_may_hold_stored_or_physical_units(run, scene, unit):
    io.write("target.tif", replace(scene, scale_factor=1e-4))
    io.write("pred.npy", io.Scene((scene.values() + 100) * unit))
    assert json.loads(run("evaluate pred.npy target.tif --data-range 10000 --format json"))["psnr"] == pytest.approx(
        40, abs=1e-3
    )


def test_folders_pair_by_name_and_print_valid_json_and_safe_csv(run):
    cube = np.random.default_rng(0).random((2, 12, 12))
    for folder in ("pred", "target"):
        os.mkdir(folder)
    for name, error in (("=1+1", 0.1), ("same", 0)):
        io.write(f"pred/{name}.img", io.Scene(cube + error))
        np.save(f"target/{name}.npy", cube.transpose(1, 2, 0))
    line = "evaluate pred target --target-band-axis -1 --format"
    found = json.loads(run(f"{line} json"), parse_constant=pytest.fail)
    assert (found["scenes"]["=1+1"]["psnr"], found["scenes"]["same"]["psnr"]) == (pytest.approx(20), "Infinity")
    assert found["mean"]["rmse"] == pytest.approx(0.05)
    assert [row["scene"] for row in csv.DictReader(run(f"{line} csv").splitlines())] == ["'=1+1", "same", "mean"]
    assert "mean" in run(f"{line} table")
    os.remove("target/same.npy")
    assert "same.hdr" in run(f"{line} table", 1)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required"),
        ("upscale in.tif out.tif --scale 2.5", 2, "invalid int value"),
        ("info missing.tif", 1, "no such file"),
        ("info bare.npy", 1, "pass --band-axis: -1"),
        ("evaluate in.tif in.tif", 1, "pass --data-range"),
        ("evaluate in.tif bare.npy --band-axis 0", 1, "same shape"),
        ("degrade in.tif out.tif", 1, "say how"),
        ("degrade in.tif out.tif --case 1", 1, "--data-range"),
        ("denoise in.tif bare.npy", 1, "pass --overwrite"),
        ("denoise in.tif in.tif --overwrite", 1, "would destroy the input"),
        ("denoise a.bsq a.hdr --overwrite", 1, "would destroy the input"),
        ("denoise a.bsq a.img --overwrite", 1, "a.bsq uses the header a.hdr"),
        ("denoise bare.npy out.tif --band-axis 0 --dtype uint16", 1, "would round away"),
        ("denoise in.tif out.tif --dtype uint8", 1, "--dtype uint8 cannot hold the input's own values"),
        ("degrade in.tif out.tif --gaussian 1 --dtype uint8", 1, "cannot hold"),
        ("convert in.tif out.nc --dtype uint8", 1, "cannot hold"),
        ("denoise in.tif a.bsq bare.npy --overwrite", 2, "pass --out-dir"),
        ("denoise in.tif --out-dir . --overwrite", 1, "would destroy the input"),
        ("convert in.tif out.tif --bands 17", 1, "from 0 to 16"),
        ("convert in.tif out.tif --bands 9-3", 2, "must be such as"),
        ("convert in.tif out.tif --bands 100-200nm", 1, "they run from 420 to 2400"),
        ("convert in.tif out.tif --window 0:33,:", 1, "32 rows"),
        ("denoise in.tif out.tif --device meta", 1, "cannot be used"),
        ("denoise in.tif nowhere/out.tif", 1, "no folder"),
        ("denoise in.tif out.tif --device abacus", 1, "abacus"),
        ("evaluate in.tif in.tif --data-range 0", 1, "--data-range must be above 0"),
        ("denoise in.tif out.tif --noise -1", 1, "--noise must be finite and at least 0"),
        ("denoise in.tif out.tif --noise 1e160", 1, "--noise is over 1e30 times the spread"),
        ("denoise in.tif out.tif --noise 1e90", 1, "--noise is over 1e30 times the spread"),
        ("denoise in.tif out.tif --noise in.tif", 1, "not JSON"),
        ("denoise in.tif out.tif --strength 2", 1, "--strength must be from 0 to 1"),
        ("denoise in.tif out.tif --filled out.tif", 1, "would take the place"),
        ("denoise in.tif out.tif --filled in.tif --overwrite", 1, "would destroy the input"),
        ("noise in.tif --save in.tif --overwrite", 1, "must end in .json"),
        ("apply missing in.tif out.tif", 1, "missing"),
        ("apply in.tif in.tif out.tif", 1, "not a safetensors file"),
        ("denoise in.tif out.tif --plot in.tif --overwrite", 1, "--plot must end in"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(run, scene, line, status, message):
    np.save("bare.npy", np.full((2, 3, 4), 0.5))
    io.write("a.bsq", scene)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (error,) = run(line, status).splitlines()
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_nothing(run, scene, stop, monkeypatch):
    monkeypatch.setattr(Storing, "__setitem__", lambda *_: signal.raise_signal(stop))
    previous = signal.signal(stop, signal.default_int_handler if stop == signal.SIGINT else signal.SIG_DFL)
    assert "interrupted" in run("denoise in.tif out.img", 130)
    signal.signal(stop, previous)  # a background job may have started with it ignored
    assert os.listdir() == ["in.tif"]


@pytest.mark.parametrize(
    ("text", "psf"),
    [
        ("mtf=0.3", PSF.gaussian(0.3)),
        ("fwhm=1,1.5", PSF.gaussian(fwhm=(1, 1.5))),
        ("box", PSF.box()),
        ("kernel.npy", PSF.from_kernel(np.tri(3))),
    ],
)
def test_a_psf_serves_degrade_upscale_and_sharpen(run, scene, text, psf):
    np.save("kernel.npy", np.tri(3))
    io.write("pan.tif", scene.select([5]))
    run(f"degrade in.tif small.tif --scale 2 --psf {text}")
    run(f"upscale small.tif large.tif --scale 3 --psf {text}")
    run(f"sharpen small.tif pan.tif sharp.tif --psf {text}")
    small = hsirestore.degrade.downsample(scene, 2, psf=psf)
    results = small, hsirestore.upscale(small, 3, psf=psf), hsirestore.sharpen(small, scene.select([5]), psf=psf)
    for name, expected in zip(("small", "large", "sharp"), results, strict=True):
        found = io.read(f"{name}.tif")
        np.testing.assert_allclose(found.values(), expected.values(), atol=0.5)
        assert found.bounds == scene.bounds


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("upscale in.tif out.tif --scale 2 --psf 0.3", 2, "must be mtf=0.3"),
        ("upscale in.tif out.tif --scale 2 --psf mtf=3", 1, "--psf: mtf must be between 0 and 1"),
        ("upscale in.tif out.tif --scale 2 --psf missing.npy", 1, "missing.npy"),
        ("upscale in.tif out.tif --scale 17", 1, "--scale must be from 2 to 16"),
        ("degrade in.tif out.tif --scale 2.5 --psf box", 1, "needs a whole --scale"),
        ("sharpen in.tif in.tif out.tif", 1, "2 to 16 times as fine"),
        ("sharpen other.tif in.tif in.tif --overwrite", 1, "would destroy the input in.tif"),
    ],
)
def test_a_bad_psf_or_guide_is_named(run, scene, line, status, message):
    assert message in run(line, status)
    assert not Path("out.tif").exists()


@pytest.mark.parametrize("repair", ["stripes", "impulses", "dead-lines", "clipping"])
def test_each_switch_turns_off_its_own_repair(run, scene, repair, monkeypatch):
    given = {}
    monkeypatch.setattr(hsirestore, "denoise", lambda _, **options: given.update(options))
    run(f"denoise in.tif out.tif --no-{repair} --strength 0.25")
    assert {name for name, value in given.items() if value is False} == {repair.replace("-", "_"), "overwrite"}
    assert given["strength"] == 0.25


def every_file():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "line",
    [
        "denoise a clean.tif --filled a/filled.tif",
        "denoise a clean.tif --filled a/band3.tif",
        "denoise a clean.tif --filled link/filled.nc",
        "denoise a far.tif",
        "denoise a --out-dir a/deep/er",
        "denoise a in.tif --out-dir a",
        "info a --plot a/picture.svg",
        "noise a --save a/noise.json",
        "sharpen in.tif a a/sharp.tif",
        "degrade in.tif kernel.npy --scale 2 --psf kernel.npy",
        "degrade sub/kernel.npy --out-dir . --scale 2 --psf kernel.npy",
        "denoise in.tif noise --noise noise",
        "apply net.dat in.tif net.dat",
        "convert esri.bil esri.tif",  # whose world file would go as a stale one
        "convert odd.hdr odd.img",
    ],
)
def test_no_output_lands_on_or_in_an_input(run, scene, line):
    os.mkdir("a"), os.mkdir("sub"), os.symlink("a", "link")
    for band in (1, 3):
        io.write(f"a/band{band}.tif", scene.select(band))
    io.write("far.tif", scene.select(4)), os.symlink("../far.tif", "a/band4.tif")
    np.save("kernel.npy", np.ones((2, 2))), io.write("sub/kernel.npy", scene)
    io.write("odd.img", scene), os.rename("odd.img", "odd.cube")
    texts = {"esri.hdr": "nrows 1\nncols 2", "esri.bil": "ab", "esri.wld": "1 0 0 -1 5 5", "noise": "", "net.dat": ""}
    for name, text in texts.items():
        Path(name).write_text(text)
    before = every_file()
    assert re.search("would destroy the input|uses the header", run(f"{line} --overwrite", 1))
    assert every_file() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("upscale in.tif out.tif --scale 2 --psf empty.npy", "--psf: cannot read empty.npy: it is damaged"),
        ("info loop.tif", "symbolic links: 'loop.tif'"),
        ("convert in.tif loop.tif", "symbolic links: 'loop.tif'"),
        ("convert in.tif loop.img", "symbolic links: 'loop.hdr'"),
        ("convert in.tif loop.tif/out.nc", "symbolic links"),
        ("convert loop.tif --out-dir .", "symbolic links: 'loop.tif'"),
        ("info in.tif --plot loop.png", "symbolic links: 'loop.png'"),
    ],
)
def test_an_unreadable_path_gives_one_line(run, scene, line, message):
    Path("empty.npy").touch()
    for name in ("loop.tif", "loop.hdr", "loop.png"):
        os.symlink(name, name)
    (error,) = run(line, 1).splitlines()
    assert message in error


def test_nohup_keeps_a_command_running(run, scene, monkeypatch):
    monkeypatch.setattr(io, "write", lambda *_, **__: signal.raise_signal(signal.SIGHUP))
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    run("convert in.tif out.tif")
    assert signal.signal(signal.SIGHUP, previous) == signal.SIG_IGN


def test_a_console_that_lacks_a_letter_still_prints(scene):
    io.write("tagged.tif", replace(scene, tags={"site": "東京"}))
    for arguments, expected in ((["denoise", "--help"], b"--noise"), (["info", "tagged.tif"], rb"\u6771\u4eac")):
        command, console = [sys.executable, "-m", "hsirestore", *arguments], {"PYTHONIOENCODING": "cp1252"}
        assert expected in subprocess.run(command, capture_output=True, check=True, env=os.environ | console).stdout


@pytest.mark.parametrize("bands", ["0.65um-900nm", "650nm-0.9µm", ".65-.9um", "650-900nm"])
def test_each_end_of_a_range_of_bands_has_its_own_unit(run, bands):
    io.write("in.tif", io.Scene(np.ones((5, 2, 2)), wavelengths=[400, 649, 650, 900, 901]))
    run(f"convert in.tif out.tif --bands {bands}")
    assert io.read("out.tif").wavelengths.tolist() == [650, 900]


def test_many_files_list_each_folder_once(run, monkeypatch):
    for number in range(9):
        io.write(f"{number}.img", io.Scene(np.full((1, 2, 2), number, "u1")))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(str(folder)) or listdir(folder))
    run(f"convert {' '.join(f'{number}.hdr' for number in range(9))} --out-dir out")
    assert (listed.count("."), listed.count("out"), io.read("out/8.hdr").data.max()) == (1, 1, 8)
