"""Lazy cubes, on Dask's local schedulers and on a real cluster."""

import os
import re
import runpy
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import torch
import xarray as xr
from dask.callbacks import Callback
from distributed import Client, LocalCluster, get_task_stream, wait
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hsirestore import degrade, denoise, estimate_noise, filled_mask, inpaint, io, metrics, models, plot, tiled, upscale
from hsirestore._core import method
from hsirestore.degrade import _other_cubes
from hsirestore.metrics import _streaming
from hsirestore.noise import survey
from tests.helpers import ROOT, mapped_scene, shaken

CHUNKS = [(-1, -1, -1), (5, 7, 9), (1, -1, -1)]
torch.manual_seed(0)
TINY = {"dim": 4, "groups": 1, "depth": 1, "heads": 1, "upsample_dim": 2, "bicubic_skip": True}
SMALL = shaken(models.SSAformer(1, 2, **TINY))
MIXING = nn.Sequential(nn.Conv2d(17, 17, 3, padding=1), nn.Dropout(), nn.Upsample(scale_factor=2))
FUNCTIONS = {
    "denoise": denoise,
    "inpaint": inpaint,
    "filled_mask": filled_mask,
    "upscale": partial(upscale, scale=2, model=SMALL),
    "tiled": partial(tiled, MIXING, tile=24, overlap=15, data_range="band_max"),
    "downsample": partial(degrade.bicubic_downsample, scale=2.5),
    "upscale with a PSF": partial(
        upscale, scale=3, psf=degrade.PSF.box(), model=shaken(models.SSAformer(1, 3, **TINY))
    ),
    "downsample by a kernel": partial(degrade.downsample, scale=2, psf=degrade.PSF.from_kernel(np.eye(5)), offset=1),
    "resize": partial(degrade.resize, size=(90, 11)),
}


@pytest.fixture
def _small_windows(monkeypatch):
    """Windows of 32 pixels, and a sample too small to hold the image, as in a large scene."""
    monkeypatch.setattr(method, "WINDOW_VALUES", 1)
    monkeypatch.setattr(_other_cubes, "WINDOW_VALUES", 17 * 20**2)
    monkeypatch.setattr(survey, "_MOST_PATCHES", 30)
    monkeypatch.setattr(_streaming, "_READ", 1)


def striped(side=70):
    scene = mapped_scene(side).crop(slice(None), slice(0, 45))
    return degrade.stripe_noise(scene, bands=6, data_range=9000, generator=torch.Generator().manual_seed(0))


class Tasks(Callback):
    """Counts the tasks that a local scheduler runs, by name."""

    def __init__(self):
        self.counts = Counter()

    def _pretask(self, key, *_):
        self.counts[dask.utils.key_split(key)] += 1


@pytest.mark.usefixtures("_small_windows")
@pytest.mark.parametrize("chunks", CHUNKS, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_lazy_result_equals_the_one_in_memory(name, chunks):
    array = striped().to_xarray()
    with Tasks() as tasks:
        lazy = FUNCTIONS[name](array.chunk(dict(zip(array.dims, chunks, strict=True))))
    assert not tasks.counts["hsirestore"]  # the windows of the result
    assert bool(tasks.counts["cutting"]) == (name not in ("downsample", "downsample by a kernel", "resize"))
    assert lazy.data.npartitions > 3
    xr.testing.assert_allclose(lazy.compute(), FUNCTIONS[name](array), atol=0.02)
    assert MIXING.training


@pytest.mark.usefixtures("_small_windows")
@pytest.mark.parametrize("lazy_mask", [False, True])
def test_a_bare_batch_with_its_bands_last_and_a_mask(lazy_mask):
    batch = np.stack([striped(40).data, 2 * striped(40).data]).transpose(0, 2, 3, 1).astype(">f8")
    mask = np.random.default_rng(0).random(batch.shape[:3]) > 0.1
    lazy = denoise(
        da.from_array(batch, (1, 9, 30, 4)), mask=da.from_array(mask, 7) if lazy_mask else mask, band_axis=-1
    )
    assert lazy.dtype == lazy.compute().dtype == np.float64
    np.testing.assert_allclose(lazy, denoise(batch, mask=mask, band_axis=-1), atol=0.02)


@pytest.mark.usefixtures("_small_windows")
@pytest.mark.parametrize("restore", [denoise, inpaint, FUNCTIONS["upscale"]], ids=["denoise", "inpaint", "upscale"])
def test_the_call_fits_and_each_slice_then_reads_only_what_it_needs(restore):
    scene, reads = striped(96), []
    data = da.from_array(scene.data, (-1, 8, -1)).map_blocks(
        lambda x, block_id: reads.append(block_id[1]) or x, meta=scene.data
    )
    lazy, expected = restore(replace(scene, data=data)).data, restore(scene).data
    assert len(set(Counter(reads).values())) == 1  # each pass reads each chunk once
    for rows, unread in ((slice(2), 11), (slice(-2, None), 0)):
        reads.clear()
        with Tasks() as tasks:
            np.testing.assert_allclose(lazy[:, rows, :2], expected[:, rows, :2], atol=0.1)
        assert (len(reads), unread in reads, tasks.counts["concluding"]) == (len(set(reads)), False, 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["module", "lambda", "script"])
def test_a_lazy_result_has_the_weights_of_its_call(kind):
    network, x = nn.Conv2d(2, 2, 1), torch.rand(2, 9, 9)
    model = {"module": network, "lambda": lambda x: network(x), "script": torch.jit.trace(network, x[None])}[kind]
    lazy, expected = tiled(model, da.from_array(x.numpy(), 4), tile=6, overlap=2, band_axis=0), network(x).detach()
    nn.init.zeros_(network.weight)
    np.testing.assert_allclose(lazy, expected, atol=1e-6)


def test_only_public_names_of_dask_are_used():
    source = "".join(path.read_text() for path in (ROOT / "hsirestore").rglob("*.py"))
    assert "from dask.task_spec import" in source
    assert not re.findall(r"\b(?:dask|distributed)[\w.]*(?:\.| import (?:\w+, )*)_\w+", source)


def test_a_model_stays_in_evaluation_mode_until_the_last_thread_is_done():
    class Slow(nn.Module):
        def forward(self, x):
            time.sleep(0.001 * (threading.get_ident() % 7))
            return x + self.training + torch.is_grad_enabled()

    model = Slow()
    lazy = tiled(model, da.zeros((1, 40, 40)), tile=4, overlap=0, band_axis=0)
    assert not lazy.compute(num_workers=6).any()
    assert model.training


@pytest.mark.usefixtures("_small_windows")
@given(
    st.tuples(st.integers(3, 17), st.integers(9, 70), st.integers(9, 45)), st.sampled_from(["both", "pred", "target"])
)
def test_scores_stream_over_any_chunks(chunks, lazy_one):
    cubes = {
        "pred": degrade.gaussian_noise(striped(), 9),
        "target": mapped_scene(70, offset=-300).crop(slice(None), slice(0, 45)),
    }
    lazy = {
        name: replace(cube, data=da.from_array(cube.data, chunks)) if lazy_one in (name, "both") else cube
        for name, cube in cubes.items()
    }
    options = {"scale": 2, "data_range": "band_max", "mask": np.arange(70 * 45).reshape(70, 45) != 999}
    assert dict(metrics.evaluate(**lazy, **options)) == pytest.approx(dict(metrics.evaluate(**cubes, **options)))


@pytest.mark.usefixtures("_small_windows")
def test_maps_pictures_and_files_of_a_lazy_cube():
    array = striped().to_xarray()
    lazy = array.chunk(y=9, band=5)
    np.testing.assert_allclose(
        metrics.sam(lazy + 9, lazy, reduction="pixel"), metrics.sam(array + 9, array, reduction="pixel")
    )
    np.testing.assert_array_equal(plot.false_colour(lazy), plot.false_colour(array))
    for use in (plot.false_colour, partial(metrics.evaluate, target=array, data_range=1e4)):
        with Tasks() as tasks:
            use(upscale(lazy[:, ::2, ::2], 2, model=SMALL)[:, :70, :45].drop_vars(["x", "y", "spatial_ref"]))
        assert tasks.counts["surveying"] == 2  # one pass over the two windows of the small cube
    with Tasks() as tasks:
        io.write("a.bip", denoise(lazy))
    assert tasks.counts["surveying"] == 6 <= tasks.counts["finding-stripes"] <= 12  # each pass has six windows
    np.testing.assert_allclose(estimate_noise(lazy).sigma, estimate_noise(array).sigma, rtol=1e-4)
    denoise(lazy, out="b.tif")
    filled = denoise(lazy, out=np.empty(array.shape, "f4"))
    for values in (io.read("a.bip").values(), io.read("b.tif").values(), filled):
        np.testing.assert_allclose(values, denoise(array), atol=0.02)


@pytest.mark.usefixtures("_small_windows")
class TestNoise:
    GREY = da.full((60, 96, 128), 0.5, chunks=(7, 50, 20), dtype="f4")

    def noisy(self, function, *arguments, **options):
        lazy = function(self.GREY, *arguments, band_axis=0, **options)
        assert lazy.npartitions == 12
        return lazy.compute()

    def test_a_bands_level_is_drawn_once_and_each_value_afresh(self):
        noise = self.noisy(degrade.gaussian_noise, (0.05, 0.2)) - 0.5
        windows = noise.reshape(60, 3, 32, 4, 32).transpose(1, 3, 0, 2, 4).reshape(12, 60, -1)
        np.testing.assert_allclose(windows.std(2) / noise.std((1, 2)), 1, atol=0.1)
        assert noise.std((1, 2)).min() < 0.06 < 0.19 < noise.std((1, 2)).max()
        assert np.abs(np.corrcoef(windows.reshape(12, -1)) - np.eye(12)).max() < 0.03

    def test_stripes_and_dead_lines_run_through_the_whole_image(self):
        shift = self.noisy(degrade.stripe_noise, fraction=0.25, bands=9) - 0.5
        assert (shift == shift[:, :1]).all()
        assert sorted((shift[:, 0] != 0).sum(1)) == [0] * 51 + [32] * 9
        dead = self.noisy(degrade.deadline_noise, lines=1, width=40) == 0
        assert (dead == dead[:, :1]).all()
        assert (dead[:, 0].sum(1) == np.minimum(40, 128 - dead[:, 0].argmax(1))).all()

    def test_the_cases_choose_their_bands_once(self):
        noisy = self.noisy(degrade.noise_case, 4)
        salted, lined = (noisy == 1).mean((1, 2)) > 0.05, (noisy == 0).all(1).any(1)
        assert (salted.sum(), lined.sum(), (salted & lined).sum()) == (20, 20, 10)
        assert self.noisy(degrade.poisson_noise, 50).var() == pytest.approx(0.01, rel=0.02)

    def test_a_sensors_lines_run_through_the_whole_image(self):
        shift = self.noisy(degrade.offset_stripe_noise, 0.1, angle=90, band_blur=2)
        assert (shift == shift[:, :, :1]).all()
        assert len(np.unique(shift[0])) == 96
        gained = self.noisy(degrade.gain_stripe_noise)
        assert (gained == gained[:, :1]).all()
        assert (self.noisy(degrade.dead_column_noise, 5) == 0).all((0, 1)).sum() == 5

    def test_the_draw_belongs_to_the_call(self):
        first, second = (degrade.GaussianNoise(1, band_axis=0)(self.GREY) for _ in range(2))
        np.testing.assert_array_equal(first.compute(), first.compute())
        assert (first != second).mean() > 0.99
        seeded = (self.noisy(degrade.impulse_noise, generator=torch.Generator().manual_seed(1)) for _ in range(2))
        np.testing.assert_array_equal(*seeded)


def test_bad_input_is_named_at_the_call_or_with_the_values():
    cube = da.full((3, 9, 9), 50.0)
    for call, message in [
        (lambda: denoise(cube), "say where its bands are"),
        (lambda: denoise(cube[cube[:, 0, 0] > 0], band_axis=0), "compute_chunk_sizes"),
        (lambda: denoise(cube, band_axis=0, device="abacus"), "abacus"),
        (lambda: degrade.gaussian_noise(cube, -1, band_axis=0), "sigma"),
        (lambda: degrade.impulse_noise(cube, bands=[3], band_axis=0), "an index in bands"),
        (lambda: degrade.impulse_noise(cube, band_axis=0).compute(), "reaches 50"),
        (lambda: denoise(cube * np.inf, band_axis=0), "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


class TestOnACluster:
    """Two worker processes on loopback. The cube is just large enough for two windows and every pass."""

    @pytest.fixture(scope="class")
    @staticmethod
    def client(tmp_path_factory):
        options = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "local_directory": tmp_path_factory.mktemp("workers"),
        }
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            yield client

    @pytest.fixture
    def array(self):
        scene = striped()
        return replace(scene, data=np.pad(scene.data, ((0, 0), (0, 660), (0, 55)), "symmetric")).to_xarray()

    def test_the_fit_runs_once_and_the_windows_anywhere(self, client, array):
        with get_task_stream(client) as stream:
            found = denoise(array.chunk(band=6, y=100, x=20)).compute()
        assert np.abs(found - denoise(array)).mean() < 0.2  # a thousandth of the noise; other threads round otherwise
        assert sum("concluding" in str(task["key"]) for task in stream.data) in (2, 3)  # a survey, and stripes
        assert len({task["worker"] for task in stream.data}) == 2
        assert os.getpid() not in client.run(os.getpid).values()

    def test_no_pass_reads_ahead_of_its_workers(self, client, array):
        """The scheduler holds back only the tasks that it takes for roots. Any others would fill the workers."""

        def are_held_back(dask_scheduler):
            tasks = dask_scheduler.tasks.values()
            reads = [task for task in tasks if any("original-from-zarr" in str(x.key) for x in task.dependencies)]
            return list(map(dask_scheduler.is_rootish, reads))

        store = Path("in.zarr").resolve()
        array.chunk(y=400).data.to_zarr(store)
        held = denoise(da.from_zarr(store), band_axis=0).persist()
        wait(held)
        assert client.run_on_scheduler(are_held_back) == [True] * 2

    @pytest.mark.parametrize(
        "prepare",
        [lambda x: x.persist(), lambda x: (x.persist() + 0)[::-1][::-1], lambda x: x.rechunk((-1, 9, 9), method="p2p")],
        ids=["held", "held and sliced", "shuffled"],
    )
    def test_any_graph_can_be_read_again(self, client, prepare):
        values = striped(20).data
        lazy = upscale(prepare(da.from_array(values, 7)), 2, band_axis=0, model=SMALL)
        np.testing.assert_allclose(lazy.compute(), upscale(values, 2, band_axis=0, model=SMALL), atol=0.1)

    def test_masked_integers_travel_between_workers(self, client):
        scene, mask = mapped_scene(), np.random.default_rng(0).random((24, 24)) > 0.1
        lazy = denoise(replace(scene, data=da.from_array(scene.data, (5, 9, 24))), mask=mask)
        np.testing.assert_allclose(
            client.compute(lazy.data).result(timeout=60), denoise(scene, mask=mask).data, atol=0.1
        )

    def test_a_chain_is_scored_and_written(self, client, array):
        clean = array.isel(y=slice(0, 60)).chunk(y=25)
        blurred = tiled(nn.AvgPool2d(3, 1, 1), degrade.gaussian_noise(clean, 100), tile=32, overlap=8)
        io.write("a.tif", blurred)
        expected = metrics.evaluate(io.read("a.tif"), clean.compute(), data_range=1e4, scale=1)
        assert dict(metrics.evaluate(blurred, clean, data_range=1e4, scale=1)) == pytest.approx(dict(expected))
        with pytest.raises(ValueError, match="pass data_range"):
            metrics.psnr(blurred, clean)

    @pytest.mark.filterwarnings("ignore:Consolidated metadata")
    def test_the_example_goes_from_zarr_to_zarr(self, client, monkeypatch):
        scene = mapped_scene()
        scene.to_xarray().to_dataset(name="radiance").chunk(y=9).to_zarr(Path("in.zarr").resolve())
        monkeypatch.setattr(sys, "argv", ["", "in.zarr", "out.zarr", "--scheduler", client.scheduler.address])
        runpy.run_path(str(ROOT / "examples/zarr_on_a_cluster.py"), run_name="__main__")
        result = io.Scene.from_xarray(xr.open_zarr(Path("out.zarr").resolve())["radiance"])
        np.testing.assert_allclose(result.values(), denoise(scene).data, atol=0.1)
        assert (result.bounds, result.nodata, result.crs) == (scene.bounds, -9999, scene.crs)
        np.testing.assert_array_equal(result.bad_bands, scene.bad_bands)
