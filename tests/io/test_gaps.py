"""Each of CF's ways to mark no-data, in a file and in the `DataArray` that xarray makes of it."""

import h5netcdf.legacyapi
import numpy as np
import pytest
import scipy.io
import xarray as xr

from hsirestore import degrade, io, metrics

STORED = [-5, 0, 7, 100, 101]
PACKED = {"scale_factor": 0.01, "add_offset": 3.0}
CASES = {  # the type, the attributes, and which of STORED are valid. A sixth value is never written.
    "float": ("f4", {}, "11111"),
    "double": ("f8", {}, "11111"),
    "short": ("i2", {}, "11111"),
    "int": ("i4", {}, "11111"),
    "packed": ("i2", PACKED, "11111"),
    "missing": ("i2", {"missing_value": np.int16(7)}, "11011"),
    "two missing": ("f4", {"missing_value": np.float32([7, -5])}, "01011"),
    "range": ("i2", {"valid_range": np.int16([0, 100])}, "01110"),
    "least": ("f4", {"valid_min": np.float32(0)}, "01111"),
    "most": ("i2", {"valid_max": np.int16(7), "_FillValue": np.int16(0)}, "10100"),
    "packed range": ("i2", PACKED | {"valid_range": np.int16([0, 100])}, "01110"),
    "physical range": ("i2", PACKED | {"valid_range": np.float32([3, 4])}, "01110"),
    "falling": ("i2", {"scale_factor": -0.5, "valid_min": np.int16(0), "valid_max": np.int16(100)}, "01110"),
    "scaled float": ("f4", {"scale_factor": np.float32(0.01)}, "11111"),
    "bare unsigned": ("i2", {"_Unsigned": "true", "valid_range": np.int16([1, -6])}, "00111"),
    "unsigned": ("i2", {"_Unsigned": "true", "valid_range": np.int16([1, -5]), "_FillValue": np.int16(-1)}, "10111"),
}


def written(kind, dtype, attrs):
    """As the NetCDF library would write it."""
    attrs, unwritten = dict(attrs), {"i2": -32767, "i4": -2147483647}.get(dtype, 9.969209968386869e36)
    values = np.array([[[*STORED, attrs.get("_FillValue", unwritten)]]], dtype)
    with (scipy.io.netcdf_file if kind == "scipy" else h5netcdf.legacyapi.Dataset)("a.nc", "w") as file:
        for name, size in zip(("band", "y", "x"), values.shape, strict=True):
            file.createDimension(name, size)
        fill = {"fill_value": attrs.pop("_FillValue", None)} if kind == "h5netcdf" else {}
        cube = file.createVariable("cube", dtype, ("band", "y", "x"), **fill)
        cube[:] = values
        for name, value in attrs.items():
            setattr(cube, name, value)


@pytest.mark.filterwarnings("ignore:variable 'cube' has multiple fill values")
@pytest.mark.parametrize("kind", ["h5netcdf", "scipy"])
@pytest.mark.parametrize("case", CASES)
def test_every_mark_counts(case, kind):
    dtype, attrs, valid = CASES[case]
    written(kind, dtype, attrs)
    expected, scene = [flag == "1" for flag in valid + "0"], io.read("a.nc")
    io.write("copy.tif", scene)
    found = {"file": scene.values(), "copy": io.read("copy.tif").values()}
    for options in ({}, {"decode_cf": False}, {"chunks": {}}):
        with xr.open_dataarray("a.nc", engine=kind, **options) as array:
            found[f"scene {options}"] = io.Scene.from_xarray(array).values()
            found[f"result {options}"] = degrade.gaussian_noise(array, 0).values
    assert {name: np.isfinite(x).ravel().tolist() for name, x in found.items()} == dict.fromkeys(found, expected)
    assert scene.values()[0, 0, 3 - (case == "most")] == STORED[3 - (case == "most")]
    assert not scene.tags


def test_a_range_in_memory_counts_and_the_callers_values_stay():
    array = xr.DataArray([[[0.5, 2, 9.969209968386869e36]]], dims=("band", "y", "x"), attrs={"valid_range": [0, 1]})
    assert metrics.rmse(xr.zeros_like(array), array) == 0.5
    assert array.values[0, 0, 1] == 2
    assert np.isnan(io.Scene.from_xarray(array.drop_attrs()).values()).tolist() == [[[False, False, True]]]


def test_a_packed_range_does_not_hide_values_that_lost_their_packing():
    written("h5netcdf", "i2", {"scale_factor": 1e-4, "valid_range": np.int16([1, 100])})
    with xr.open_dataarray("a.nc", engine="h5netcdf") as array, pytest.warns(UserWarning, match="valid range"):
        assert io.Scene.from_xarray(array.drop_encoding()).values()[0, 0, 3] == pytest.approx(0.01)


def test_a_range_does_not_hide_values_that_were_rescaled():
    array = xr.DataArray([[[0, 2500.0, 9000]]], dims=("band", "y", "x"), attrs={"valid_range": np.float32([0, 1])})
    with pytest.warns(UserWarning, match="valid range"):
        assert degrade.gaussian_noise(array, 0).values.tolist() == [[[0, 2500, 9000]]]


@pytest.mark.parametrize(("dtype", "value"), [("i2", -32767), ("u2", 65535), ("u1", 255)])
def test_our_own_files_have_no_unwritten_values(dtype, value):
    io.write("a.nc", io.Scene(np.full((2, 3, 3), value, dtype)))
    with xr.open_dataarray("a.nc", engine="h5netcdf") as array:
        for scene in (io.read("a.nc"), io.Scene.from_xarray(array[1:, :2])):
            assert (scene.nodata, scene.values().max()) == (None, value)
