"""TIFF as other programs write it, PNG, and folders of images."""

import json
import os
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import hsirestore
from hsirestore import datasets, io
from hsirestore.io import _blocks, _gdal

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
CUBE = np.random.default_rng(0).integers(1, 60000, (12, 20, 30), "u2")
PREVIEW = np.zeros((64, 96, 3), "u1")


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"compression": "zlib"}, {"ome": True}, {"byteorder": ">"}])
def test_one_page_a_band(options):
    tifffile.imwrite("a.tif", CUBE, **options)
    np.testing.assert_array_equal(io.read("a.tif").data, CUBE, strict=True)
    with io.open("a.tif") as scene:
        np.testing.assert_array_equal(scene.data[3:9, 5:7, 20:], CUBE[3:9, 5:7, 20:])


@pytest.mark.parametrize("pages", [[PREVIEW, *CUBE], [*CUBE[:5], CUBE[0, :4, :6], *CUBE[5:], PREVIEW]])
def test_other_pages_lie_beside_the_cube(pages):
    with tifffile.TiffWriter("a.tif") as file:
        for page in pages:
            file.write(page, metadata=None)
    np.testing.assert_array_equal(io.read("a.tif").data, CUBE)


def test_a_tiff_that_leaves_a_choice():
    with tifffile.TiffWriter("a.tif") as file:
        for cube in (CUBE, CUBE // 2):
            file.write(cube, photometric="minisblack", planarconfig="separate")
    with pytest.raises(ValueError, match=r"variable as one of 'page 1' \(12, 20, 30\), 'page 2'"):
        io.read("a.tif")
    np.testing.assert_array_equal(io.read("a.tif", variable="page 2").data, CUBE // 2)
    tifffile.imwrite("b.tif", CUBE.transpose(1, 2, 0))
    np.testing.assert_array_equal(io.read("b.tif", band_axis=-1).data, CUBE)


@pytest.mark.parametrize("imagej", [False, True])
def test_a_stack_that_its_pages_do_not_show_is_refused(imagej):
    tifffile.imwrite("a.tif", CUBE, imagej=imagej, truncate=True)
    with pytest.raises(ValueError, match="describes 12 images but has pages for 1"):
        io.read("a.tif")
    tifffile.imwrite("a.tif", CUBE.reshape(2, 6, 20, 30), imagej=imagej)
    with pytest.raises(ValueError, match="a cube has 3 axes"):
        io.read("a.tif")


def with_alpha(alpha):
    with rasterio.open("a.tif", "w", "GTiff", 30, 20, 6, dtype="uint16") as dataset:
        dataset.colorinterp = [rasterio.enums.ColorInterp[name] for name in ["gray", *["undefined"] * 4, "alpha"]]
        dataset.write(np.vstack([CUBE[:5], alpha[None]]))
        for band in range(1, 6):
            dataset.update_tags(band, wavelength=400 + band)
    return io.read("a.tif")


@pytest.mark.parametrize("opaque", [255, 65535])
def test_alpha_is_the_mask_in_and_out(opaque):
    valid = CUBE[5] > 9000
    scene, expected = with_alpha(valid * np.uint16(opaque)), np.where(valid, CUBE[:5], np.nan)
    assert scene.wavelengths.tolist() == [401, 402, 403, 404, 405]
    for name in ("copy.tif", "copy.img", "copy.nc", "copy.npz"):
        io.write(name, scene)
        np.testing.assert_array_equal(io.read(name).values(), expected)
    io.write("clean.tif", hsirestore.denoise(scene))
    for name, dtype in (("copy.tif", "uint16"), ("clean.tif", "float32")):
        with rasterio.open(name) as dataset:
            assert (dataset.dtypes, dataset.dataset_mask().astype(bool).tolist()) == ((dtype,) * 5, valid.tolist())


def test_a_band_of_data_that_is_tagged_as_alpha_stays():
    np.testing.assert_array_equal(with_alpha(CUBE[5]).values(), CUBE[:6])
    assert with_alpha(np.full((20, 30), 255, "u2")).data.shape == (5, 20, 30)


def test_a_header_beside_a_tiff_fills_in_what_that_leaves_out(tmp_path):
    io.write("a.tif", io.Scene(CUBE[:2], nodata=0))
    Path("a.hdr").write_text(
        "ENVI\nfile type = TIFF\nbands = 2\nwavelength = {500, 600}\ndata ignore value = 7\nsensor = X"
    )
    scene = io.read("a.tif")
    assert (scene.wavelengths.tolist(), scene.nodata, scene.tags) == ([500, 600], 0, {"sensor": "X"})
    assert io.reading.scenes_in(tmp_path) == {"a": tmp_path / "a.tif"}
    Path("a.hdr").write_text("ENVI\nbands = 3\nwavelength = {500, 600, 700}")
    with pytest.raises(ValueError, match=r"a\.hdr: it describes"):
        io.read("a.tif")


@pytest.mark.parametrize("layout", [{"tiled": True, "blockxsize": 64, "blockysize": 64}, {"blockysize": 8}])
def test_each_compressed_block_is_decoded_about_once(layout, monkeypatch):
    data = np.random.default_rng(0).integers(9000, size=(6, 128, 256), dtype="i2")
    with rasterio.open("a.tif", "w", "GTiff", 256, 128, 6, dtype="int16", compress="deflate", **layout) as dataset:
        dataset.write(data)
    read, boxes = _gdal.Bands.read, []
    monkeypatch.setattr(_gdal.Bands, "read", lambda self, box: boxes.append(box) or read(self, box))
    monkeypatch.setattr(_blocks, "_LEAST_UNIT", 1)
    with io.open("a.tif") as scene:
        for top, left in np.ndindex(7, 13):
            window = np.s_[1:, 20 * top : 20 * top + 24, 20 * left : 20 * left + 24]
            np.testing.assert_array_equal(scene.data[window], data[window])
    assert sum(data[box].size for box in boxes) == data.size


def test_a_tiff_of_an_absurd_size_is_refused():
    tiles = {"tiled": True, "blockxsize": 16384, "blockysize": 16384, "sparse_ok": True}
    rasterio.open("a.tif", "w", "GTiff", 10**6, 10**6, 1, dtype="uint8", **tiles).close()
    with pytest.raises(ValueError, match="absurd"):
        io.read("a.tif")


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_a_folder_in_natural_order(suffix):
    os.mkdir("toys")
    for number, band in enumerate(CUBE, 1):
        Image.fromarray(band).save(f"toys/toys_ms_{number}{suffix}")
    Image.fromarray(PREVIEW).save("toys/toys_RGB.bmp")
    Path(f"toys/._toys_ms_1{suffix}").touch()
    np.testing.assert_array_equal(io.read("toys").data, CUBE, strict=True)
    for scenes in ("toys", "."):
        assert datasets.Patches(scenes, 4, lambda x: x, data_range="max")[0][1].shape == (12, 4, 4)
    for image, message in ((PREVIEW[:20, :30], "has 3 bands"), (CUBE[0, 1:], "19×30 pixels")):
        Image.fromarray(image).save(f"toys/z{suffix}")
        with pytest.raises(ValueError, match=f"one cube only if .*z{suffix}.*{message}"):
            io.read("toys")


def test_the_images_of_a_folder_bring_their_wavelengths_and_map():
    os.mkdir("bands")
    place = {"crs": "EPSG:32633", "transform": (30, 0, 600, 0, -30, 900), "nodata": 0}
    for band, centre in zip(CUBE, (400.25, 400.5, 1000), strict=False):
        io.write(f"bands/{centre}nm.tif", io.Scene(band[None], wavelengths=[centre], **place))
    scene = io.read("bands")
    assert (scene.wavelengths.tolist(), scene.transform, scene.nodata) == ([400.25, 400.5, 1000], place["transform"], 0)
    io.write("bands/2000nm.tif", io.Scene(CUBE[:1], **place | {"transform": (30, 0, 630, 0, -30, 900)}))
    with pytest.raises(ValueError, match="different grids"):
        io.read("bands")


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("i8", -(2**63)), ("i8", 1 - 2**63), ("i8", 2**63 - 1), ("u8", 2**64 - 1)]
)
def test_a_no_data_value_that_no_float_holds_is_exact(dtype, nodata):
    data = np.array([[[nodata, nodata ^ 1, 5]], [[5, 5, nodata]]], dtype)
    tag = (42113, "s", 0, str(nodata), True)
    tifffile.imwrite("a.tif", data, planarconfig="separate", photometric="minisblack", extratags=[tag])
    assert np.isnan(io.read("a.tif").values()).tolist() == [[[True, False, False]], [[False, False, True]]]


@pytest.mark.parametrize(("compression", "copies"), [(None, 0), ("zlib", 1)])
def test_only_compressed_tiles_are_unpacked_for_thin_strips(compression, copies, monkeypatch):
    data = np.random.default_rng(0).integers(9000, size=(9, 256, 512), dtype="u2")
    tifffile.imwrite("a.tif", data, planarconfig="separate", tile=(128, 128), compression=compression)
    monkeypatch.setattr(_blocks, "scratch", scratch := Mock(wraps=_blocks.scratch))
    with io.open("a.tif") as scene:
        for top in range(0, 256, 32):
            np.testing.assert_array_equal(scene.data[:, top : top + 32], data[:, top : top + 32])
    assert scratch.call_count == copies


CENTRES, WIDTHS = [418.24, 550.5, 2445.53], [6.99, 5.5, 7.16]


def on_each_band(dataset, ns=None, centre="wavelength", good="bbl"):
    for band in dataset.indexes:
        dataset.update_tags(band, ns, **{centre: CENTRES[band - 1], "fwhm": WIDTHS[band - 1]})
    dataset.update_tags(2, ns, **{good: 0})  # the others have no such tag


def as_lists(dataset, ns="ENVI", key="wavelength_units"):
    lists = {"wavelength": np.divide(CENTRES, 1000), "fwhm": np.divide(WIDTHS, 1000), "bbl": [1, 0, 1]}
    dataset.update_tags(ns=ns, **{name: f"{{{', '.join(map(str, x))}}}" for name, x in lists.items()}, **{key: "um"})


def as_python_prints_them(dataset):
    dataset.update_tags(wavelength=list(np.array(CENTRES)), bbl=(True, False, True))
    for band in dataset.indexes:
        dataset.update_tags(band, fwhm=f"{WIDTHS[band - 1]} nm", wavelength="n/a")


def in_a_header(_):
    Path("a.hdr").write_text(f"ENVI\nwavelength = {CENTRES}\nfwhm = {WIDTHS}\nbbl = [1, 0, 1]")


def in_stac(_):
    bands = zip(CENTRES, WIDTHS, [1, 0, 1], strict=True)
    keys = ("center_wavelength", "full_width_half_max", "enmapbox:bad_band_multiplier")
    listed = [dict(zip(keys, (centre / 1000, width / 1000, good), strict=True)) for centre, width, good in bands]
    Path("a.tif.stac.json").write_text(json.dumps({"properties": {"eo:bands": listed}}))


@pytest.mark.parametrize(
    "tag",
    [
        on_each_band,
        partial(on_each_band, ns="ENVI", centre="Wavelength"),
        partial(on_each_band, good="bad band multiplier"),
        as_lists,
        partial(as_lists, ns=None, key="wavelength units"),
        in_a_header,
        in_stac,
        as_python_prints_them,
    ],
)
def test_what_other_tools_say_of_the_bands_wins_over_gdals_rounded_tags(tag):
    with rasterio.open("a.tif", "w", "GTiff", 30, 20, 3, dtype="uint16") as dataset:
        for band, (centre, width) in enumerate(zip(CENTRES, WIDTHS, strict=True), 1):
            dataset.update_tags(
                band, "IMAGERY", CENTRAL_WAVELENGTH_UM=f"{centre / 1e3:.3f}", FWHM_UM=f"{width / 1e3:.3f}"
            )
        tag(dataset)
    scene = io.read("a.tif")
    assert (scene.wavelengths.tolist(), scene.fwhm.tolist(), scene.bad_bands.tolist()) == (CENTRES, WIDTHS, [0, 1, 0])


@pytest.mark.parametrize("name", ["{} Nanometers", "{}nm", "band 1 ({} Nanometers)"])
def test_wavelengths_in_the_names_that_gdal_gives_bands(name):
    with rasterio.open("a.tif", "w", "GTiff", 30, 20, 3, dtype="uint16") as dataset:
        dataset.descriptions = [name.format(centre) for centre in CENTRES]
    assert io.read("a.tif").wavelengths.tolist() == CENTRES
