"""A `DataArray` through the library, with rioxarray as the judge of its map."""

from dataclasses import replace

import numpy as np
import pytest
import rioxarray
import xarray as xr
from torch import nn

from hsirestore import degrade, denoise, io, metrics, plot, tiled, upscale
from tests.helpers import enlarged, mapped_scene
from tests.io.test_writing import assert_same, full_scene

pytestmark = pytest.mark.filterwarnings(
    "ignore:(Scales|Offsets) differ", "ignore:Dataset has no geotransform", "ignore:attrs"
)
TURNED = (3, 4, 1e5, 4, -3, 4e6)


def opened(scene, name="a.tif", **options):
    io.write(name, scene, overwrite=True)
    return rioxarray.open_rasterio(name, **options)


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"mask_and_scale": True}, {"chunks": {"band": 5}}])
@pytest.mark.parametrize("name", ["a.tif", "a.img"])
def test_an_array_from_rioxarray_keeps_what_it_holds(name, options):
    scene = mapped_scene(side=12, scale_factor=1e-4)
    array = opened(scene, name, **options)
    result = upscale(array, 2)
    assert (result.dims, result.dtype, result.rio.crs) == (array.dims, "float32", array.rio.crs)
    assert result.rio.bounds() == scene.bounds
    assert result.rio.transform() == result.rio.transform(recalc=True)
    np.testing.assert_array_equal(result.x[:2], [365055.25 + 7.5, 365055.25 + 22.5])
    np.testing.assert_array_equal(result.isnull(), enlarged(scene.data == -9999, 2))

    io.write("ours.tif", result)
    result.rio.to_raster("theirs.tif")
    has_lists = name == "a.img"  # of a GeoTIFF's wavelengths and bad bands, rioxarray keeps the first band's alone
    expected = upscale(scene if has_lists else replace(scene, bad_bands=None), 2).data * 1e-4
    for written in (io.read("ours.tif"), io.read("theirs.tif")):
        assert (written.nodata, written.bounds, written.data.dtype) == (-9999, scene.bounds, "float32")
        gain = 1 if written.scale_factor is None else written.scale_factor[0]
        np.testing.assert_allclose(written.values() * gain, expected, atol=1e-4)
    for field in ("wavelengths", "fwhm", "bad_bands"):
        np.testing.assert_equal(getattr(io.read("ours.tif"), field), getattr(scene, field) if has_lists else None)


def test_a_first_band_that_is_bad_does_not_make_them_all_so():
    array = opened(mapped_scene(bad_bands=np.arange(17) == 0))
    assert array.attrs["bbl"] == 0
    assert np.abs(denoise(array) - array).mean() > 50


def test_a_slice_is_placed_by_its_coordinates_and_keeps_its_own_bands_metadata():
    scene = mapped_scene(scale_factor=np.linspace(1, 2, 17))
    part = opened(scene, "a.img").isel(band=[6, 4], y=slice(8, 20), x=slice(3, 9))
    expected = scene.select([6, 4]).crop(slice(8, 20), slice(3, 9))
    assert_same(replace(io.Scene.from_xarray(part), band_names=None, tags=None), expected)
    small = degrade.bicubic_downsample(part, 3)
    assert small.rio.bounds() == pytest.approx(expected.bounds, rel=1e-12)
    assert degrade.bicubic_upsample(part.isel(x=[0]), 4).rio.resolution(recalc=True) == (7.5, -7.5)


GCPS = [(0, 0, 10, 50, 0), (4, 0, 10, 49, 0), (0, 5, 11, 50, 7)]
RPCS = {"LINE_OFF": "1.5", "SAMP_OFF": "2.0", "LINE_SCALE": "2.0", "SAMP_SCALE": "2.5", "LINE_NUM_COEFF": "0.0 1.0"}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"transform": TURNED},
        {"transform": None, "gcps": GCPS, "rpcs": RPCS},
        {"scale_factor": 1e-4, "offset": -0.1},
    ],
)
def test_a_scene_survives_xarray_and_gives_the_same_result_there(changes):
    scene = replace(full_scene(), **changes)
    assert_same(io.Scene.from_xarray(scene.to_xarray()), scene)
    large = degrade.bicubic_upsample(scene, 2)
    assert_same(io.Scene.from_xarray(large.to_xarray()), large)
    assert_same(io.Scene.from_xarray(degrade.bicubic_upsample(scene.to_xarray(), 2)), large)


def test_rioxarray_understands_our_arrays():
    array = mapped_scene().to_xarray()
    assert (array.rio.nodata, array.rio.crs.to_epsg(), array.rio.bounds()) == (-9999, 32633, mapped_scene().bounds)
    assert (array.wavelength.dims, array.fwhm.dims, array.bbl.values.tolist()) == (
        ("band",),
        ("band",),
        [1] * 4 + [0] + [1] * 12,
    )
    pinned = degrade.bicubic_upsample(opened(replace(full_scene(), transform=None, gcps=GCPS)), 2)
    assert [(point.row, point.col, point.x) for point in pinned.rio.get_gcps()] == [(0, 0, 10), (8, 0, 10), (0, 10, 11)]


@pytest.mark.parametrize("order", [("y", "x", "band"), ("x", "band", "y")])
@pytest.mark.parametrize("name", ["bands", "wavelengths", "channel"])
def test_dimensions_are_found_by_name(order, name):
    array = mapped_scene().crop(slice(0, 24), slice(0, 18)).to_xarray()
    turned = array.transpose(*order).rename(band=name)
    options = {"band_axis": order.index("band")} if name == "channel" else {}
    result = denoise(turned, mask=array.sel(band=1) < 8000, **options)
    expected = denoise(array, mask=array.values[0] < 8000)
    xr.testing.assert_equal(result, expected.transpose(*order).rename(band=name))
    assert metrics.rmse(turned, array, **options) == 0
    np.testing.assert_array_equal(plot.false_colour(turned, **options), plot.false_colour(array))


def test_a_fourth_dimension_counts_images():
    images = [mapped_scene().to_xarray(), 2 * mapped_scene().to_xarray()]
    series = xr.concat(images, "time", join="exact", coords="minimal", compat="equals").transpose("band", "time", ...)
    xr.testing.assert_identical(denoise(series).isel(time=0), denoise(images[0]))


@pytest.mark.parametrize("key", ["_FillValue", "missing_value", "nodata", "set_nodata"])
def test_no_data_is_found_wherever_it_is_stated(key):
    array = xr.DataArray(np.array([[[5, -1]]], "i2"), dims=("band", "y", "x"))
    array = array.rio.set_nodata(-1) if key == "set_nodata" else array.assign_attrs({key: -1})
    result = degrade.gaussian_noise(array, 0)
    np.testing.assert_array_equal(result, [[[5, np.nan]]])
    assert (list(result.attrs), result.encoding) == (["hsirestore history"], {"_FillValue": -1})


def test_an_unpacked_value_that_equals_the_old_fill_stays_valid():
    scene = io.Scene(np.array([[[0, 1000, 3000]]], "u2"), nodata=0, scale_factor=0.5, offset=-500)
    io.write("b.tif", opened(scene, mask_and_scale=True))
    np.testing.assert_array_equal(io.read("b.tif").values(), [[[np.nan, 0, 1000]]])


def test_every_coordinate_follows_the_new_grid():
    coords = {
        "wavelength": ("wavelength", [0.5, 0.6], {"units": "µm"}),
        "line": [0, 1],
        "time": ("line", np.array([0, 4], "datetime64[s]")),
        "label": ("sample", ["a", "b"]),
        "lon": (("sample", "line"), [[179.0, 179], [-179, -179]]),
    }
    array = xr.DataArray(np.ones((2, 2, 2)), coords, ("line", "sample", "wavelength"), "radiance", {"sensor": "mine"})
    result = degrade.bicubic_upsample(array, 2)
    assert (result.name, result.attrs["sensor"], result.label.values.tolist()) == ("radiance", "mine", list("aabb"))
    assert result.line.values.tolist() == [-0.25, 0.25, 0.75, 1.25]
    assert result.time.values.astype("datetime64[s]").astype(int).tolist() == [-1, 1, 3, 5]
    assert result.lon.values[:, 0].tolist() == [178.5, 179.5, 180.5, 181.5]
    assert io.Scene.from_xarray(result).wavelengths.tolist() == [500, 600]
    assert tiled(nn.Conv2d(2, 3, 1), array, tile=2, overlap=0).coords.keys() == coords.keys() - {"wavelength"}


def test_a_mask_for_a_scene_is_read_by_name_and_must_lie_on_it():
    scene = mapped_scene(nodata=None, bad_bands=None)
    array = scene.to_xarray()
    mask = (array.x > array.x[4]) & (array.y > 0)
    assert mask.dims == ("x", "y")
    assert np.isnan(denoise(scene, mask=mask).data).all((0, 1)).tolist() == [True] * 5 + [False] * 19
    with pytest.raises(ValueError, match="mask and cube lie on different grids"):
        denoise(scene, mask=mask.sortby("y"))


@pytest.mark.parametrize("dims", [("along", "across", "band", "time"), ("y", "x", "band", "member")])
def test_the_images_dimension_is_never_enlarged(dims):
    assert degrade.bicubic_upsample(xr.DataArray(np.ones((3, 4, 5, 2)), dims=dims), 2).shape == (6, 8, 5, 2)


def test_numbered_bands_and_pixels_are_no_wavelengths_and_no_map():
    coords = {"band": np.arange(3), "y": np.arange(4), "x": np.arange(4)}
    array = xr.DataArray(np.ones((3, 4, 4)), coords, attrs={"wavelength": [400, 500, 600]})
    assert io.Scene.from_xarray(array).wavelengths.tolist() == [400, 500, 600]
    assert io.Scene.from_xarray(array[1:]).wavelengths is None
    assert io.Scene.from_xarray(degrade.bicubic_upsample(array, 2)).transform is None


@pytest.mark.filterwarnings("ignore:pred and target have different wavelengths")
def test_bad_input_is_named():
    array = mapped_scene().to_xarray()
    uneven = array.assign_coords(x=np.arange(24.0) ** 2)
    for call, message in [
        (lambda: denoise(array.rename(band="time")), "say where its bands are.*or pass band_axis"),
        (lambda: denoise(array.rename(y="wavelengths")), "just one"),
        (lambda: denoise(array.to_dataset(name="radiance")), "got Dataset; pass one of its variables: radiance"),
        (lambda: denoise(array.isel(band=0)), "must have 3 axes"),
        (lambda: denoise(array, mask=array.sel(band=1).rename(x="u") > 0), "mask must have the dimensions"),
        (lambda: denoise(array, mask=array.sel(band=1).sortby("y") > 0), "mask and cube lie on different grids"),
        (lambda: metrics.sam(array.isel(x=slice(3, None)), array.isel(x=slice(-3))), "off by 0 rows and 3 columns"),
        (lambda: metrics.sam(array.sortby("y"), mapped_scene()), "different grids"),
        (lambda: metrics.sam(uneven, uneven.assign_coords(x=uneven.x + 50)), "different grids"),
        (lambda: metrics.sam(array[::-1], array), "band in different orders"),
        (lambda: denoise(array.rename(band="channel"), band_axis=-1), "would take cube's x for its bands"),
        (lambda: denoise(array, out=xr.zeros_like(array, "f4").chunk()), "out must be writable"),
        (lambda: denoise(array, out=xr.zeros_like(array, "f4").transpose("band", "x", "y")), "in the cube's order"),
        (lambda: io.write("a.tif", uneven), "not evenly spaced"),
        (lambda: io.write("a.tif", array.expand_dims(time=2)), "select one along time"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize(
    "numbers", [None, np.arange(8), np.arange(1, 9), np.arange(8) + 0.5, list("zbcdefgh")], ids=str
)
@pytest.mark.parametrize("chosen", [slice(None), slice(2, 6), slice(None, None, -1), slice(4), slice(4, None)], ids=str)
def test_wavelengths_in_attributes_are_the_right_ones_or_none(numbers, chosen):
    centres = np.arange(400.0, 1200, 100)
    array = xr.DataArray(
        np.tile(centres[:, None, None], (2, 2)), dims=("band", "y", "x"), attrs={"wavelength": centres}
    )
    array = array.rio.write_crs(32633).assign_coords({} if numbers is None else {"band": numbers})
    for part in (array.isel(band=chosen), degrade.gaussian_noise(array.isel(band=chosen), 0)):
        scene = io.Scene.from_xarray(part)
        assert scene.wavelengths is not None or chosen != slice(None)
        assert scene.wavelengths is None or scene.wavelengths.tolist() == scene.data[:, 0, 0].tolist()


@pytest.mark.parametrize("chunks", [None, {}])
def test_an_array_gets_the_history_that_a_scene_gets(chunks):
    scene = mapped_scene(side=12)
    array = scene.to_xarray() if chunks is None else scene.to_xarray().chunk(chunks)
    io.write("a.tif", upscale(denoise(array, strength=0.5), 2))
    history = io.read("a.tif").tags["hsirestore history"]
    assert history == upscale(denoise(scene, strength=0.5), 2).tags["hsirestore history"]
    assert "denoise(strength: 0.5" in history
    assert " found psf" in history
    assert "hsirestore history" not in array.attrs
