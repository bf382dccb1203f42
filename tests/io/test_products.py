"""NetCDF and HDF5: EMIT, NEON and PRISMA, built as their specifications say, and any other."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray

import hsirestore
from hsirestore import degrade, io
from hsirestore.cli import main
from tests.helpers import external, mapped_scene, real_cube

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
CUBE = np.arange(5 * 3 * 4, dtype="i2").reshape(5, 3, 4)
CENTRES = [450.5, 900, 1400, 1800, 2200]


def test_every_real_file_reads_as_expected():
    folder = external("formats/hdf5")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        data = io.read(folder / name).data
        digest = hashlib.sha256(np.nan_to_num(data.astype("<f8")).tobytes()).hexdigest()[:16]
        assert (list(data.shape), digest) == (expected["shape"], expected["sha256"])
    neon = io.read(folder / "neon_sjer_ex.h5")
    assert (neon.crs, neon.bounds) == ("EPSG:32611", (257000, 4111970, 257030, 4112000))
    assert (neon.nodata, neon.reflectance_scale, neon.wavelengths[0].round(2)) == (-9999, 10000, 383.53)


def test_emits_own_longitudes_and_latitudes_land_on_their_place():
    path = external("formats/hdf5/EMIT_L1B_OBS_001_20220827T060753_9999999_999.nc")
    assert (io.read(path).transform, io.read(path).tags["platform"]) == (None, "ISS")
    longitudes, latitudes = (io.orthorectify(io.read(path, variable=name), path) for name in ("lon", "lat"))
    a, _, c, _, e, f = longitudes.transform
    rows, columns = np.indices(longitudes.data.shape[1:]) + 0.5
    assert np.nanmedian(np.abs(longitudes.values() - (a * columns + c))) < 0.5 * a
    assert np.nanmedian(np.abs(latitudes.values() - (e * rows + f))) < 0.5 * a


def test_emit(capsys):
    values = CUBE.astype("f4")
    values[:, 0, 0] = -9999
    with h5netcdf.File("emit.nc", "w") as file:
        file.dimensions = {"downtrack": 3, "crosstrack": 4, "bands": 5, "ortho_y": 2, "ortho_x": 3}
        file.attrs.update(geotransform=[10, 0.5, 0, 50, 0, -0.5], spatial_ref=rasterio.CRS.from_epsg(4326).wkt)
        file.attrs["time_coverage_start"] = "2024-10-06T16:51:48+0000"
        dims = ("downtrack", "crosstrack", "bands")
        file.create_variable("reflectance", dims, data=values.transpose(1, 2, 0), fillvalue=np.float32(-9999))
        for name, data in (("wavelengths", CENTRES), ("fwhm", [8.4] * 5), ("good_wavelengths", [1, 1, 0, 0, 1])):
            file.create_variable(f"sensor_band_parameters/{name}", ("bands",), "f4", data=data).attrs["units"] = "nm"
        for name, data in (("glt_x", [[0, 4, 2], [1, 1, 0]]), ("glt_y", [[0, 1, 3], [1, 2, 0]])):
            file.create_variable(f"location/{name}", ("ortho_y", "ortho_x"), "i4", data=data, fillvalue=0)
    scene = io.read("emit.nc")
    np.testing.assert_array_equal(scene.data, values)
    assert (scene.wavelengths.tolist(), scene.fwhm[0], scene.bad_bands.sum()) == (CENTRES, 8.4, 2)
    assert (scene.nodata, scene.transform, scene.crs) == (-9999, None, None)

    assert main(["convert", "emit.nc", "swath.tif"]) == main(["orthorectify", "swath.tif", "emit.nc", "map.tif"]) == 0
    others = [
        replace(scene, data=x, nodata=None) for x in (scene.values(), np.ma.masked_equal(values.astype("i2"), -9999))
    ]
    for mapped in (io.read("map.tif"), *(io.orthorectify(other, "emit.nc") for other in others)):
        np.testing.assert_array_equal(mapped.values()[0], [[np.nan, 3, 9], [np.nan, 4, np.nan]])
        assert (mapped.bounds, mapped.tags["time_coverage_start"][:4]) == ((10, 49, 11.5, 50), "2024")
    with pytest.raises(ValueError, match="sensor's 3×4 pixels, but the scene has 2×4"):
        io.orthorectify(scene.crop(slice(2), slice(None)), "emit.nc")


def test_neon():
    with h5py.File("neon.h5", "w") as file:
        group = file.create_group("HARV/Reflectance")
        group.attrs.update(Band_Window_1_Nanometers=[1340, 1445], Band_Window_2_Nanometers=[1790, 1955])
        cube = group.create_dataset("Reflectance_Data", data=CUBE.transpose(1, 2, 0), compression="gzip")
        cube.attrs.update(Data_Ignore_Value=-9999.0, Scale_Factor=10000.0, Interleave="BSQ")
        group["Metadata/Ancillary_Imagery/Weather_Quality_Indicator"] = np.zeros((3, 4, 3))
        group["Metadata/Spectral_Data/Wavelength"], group["Metadata/Spectral_Data/FWHM"] = CENTRES, [5.5] * 5
        group["Metadata/Coordinate_System/EPSG Code"], group["Metadata/Logs/Solar_Zenith_Angle"] = "32618", 31.5
        group["Metadata/Coordinate_System/Map_Info"] = "UTM, 1.000, 1.000, 726000.0, 4700000.0, 1.0, 1.0, 18, North, 0"
    scene = io.read("neon.h5")
    np.testing.assert_array_equal(scene.data, CUBE)
    assert (scene.reflectance_scale, scene.scale_factor, scene.nodata, scene.fwhm[0]) == (10000, None, -9999, 5.5)
    assert (scene.bad_bands.nonzero()[0].tolist(), scene.tags["Solar_Zenith_Angle"]) == ([2, 3], "31.5")
    assert (scene.crs, scene.bounds) == ("EPSG:32618", (726000, 4699997, 726004, 4700000))


def prisma(level, vnir, swir, pan):
    """Each spectrometer lists its bands from the longest down, with blank ones among them."""
    with h5py.File("prisma.he5", "w") as file:
        for name, cube, centres in (("Vnir", vnir, [0, 960, 700, 450]), ("Swir", swir, [2200, 1600, 940, 0])):
            path = f"HDFEOS/SWATHS/PRS_L{level}_HCO/Data Fields/{name.upper()}"
            file[f"{path}_Cube"], file[f"{path}_PIXEL_L2_ERR_MATRIX"] = cube.transpose(1, 0, 2), 0 * cube
            file.attrs.update({f"List_Cw_{name}": centres, f"List_Fwhm_{name}": np.divide(centres, 100)})
        file[f"HDFEOS/SWATHS/PRS_L{level}_PCO/Data Fields/Cube"] = pan
        file.attrs.update(ScaleFactor_Vnir=100, Offset_Vnir=1, ScaleFactor_Swir=200, Offset_Swir=0, Sun_zenith_angle=30)
        for name, low, high in (("Vnir", 0, 0.65535), ("Swir", 0.1, 1.4107), ("Pan", 0, 6.5535)):
            file.attrs.update({f"L2Scale{name}Min": low, f"L2Scale{name}Max": high})
        file.attrs.update(Epsg_Code=32632, Product_ULcorner_easting=500015, Product_ULcorner_northing=4999985)
        file.attrs["Product_LRcorner_easting"] = 500015 + 30 * (vnir.shape[2] - 1)
    return "prisma.he5"


@pytest.mark.parametrize(("level", "units"), [("1", [0.01, -1, 0.005, 0]), ("2D", [1e-5, 0, 2e-5, 0.1])])
def test_prisma_is_one_cube_in_wavelength_order_and_physical_units(level, units):
    vnir, swir = np.random.default_rng(0).integers(1, 60000, (2, 4, 3, 5), "u2")
    vnir[:, 0, 0] = swir[:, 0, 0] = vnir[3, 1, 1] = 0
    scene = io.read(prisma(level, vnir, swir, np.ones((18, 30), "u2")))
    first, second = vnir * units[0] + units[1], swir * units[2] + units[3]
    expected = np.stack([first[3], first[2], second[2], first[1], second[1], second[0]])
    expected[:, 0, 0] = np.nan
    np.testing.assert_allclose(scene.values(), expected, rtol=1e-6)
    assert (scene.wavelengths.tolist(), scene.fwhm[2]) == ([450, 700, 940, 960, 1600, 2200], 9.4)
    assert (scene.tags["Sun_zenith_angle"], scene.bounds) == (
        "30",
        (5e5, 4999910, 500150, 5e6) if level == "2D" else None,
    )
    pan = io.read("prisma.he5", variable="pan")
    assert (pan.data.shape, pan.bounds) == ((1, 18, 30), scene.bounds)
    with io.open("prisma.he5") as opened:
        np.testing.assert_array_equal(opened.data[2:4, 1:, 2:], scene.data[2:4, 1:, 2:])


def test_prismas_pan_image_sharpens_its_cube():
    fine = real_cube(20, 96)[:8] * 50000 + 1000
    small = degrade.downsample(fine, 6, psf=degrade.PSF.box()).numpy().astype("u2")
    path = prisma("2D", small[:4], small[4:], fine[1:4].mean(0).numpy().astype("u2"))
    assert main(["sharpen", path, path, "sharp.tif", "--guide-variable", "pan"]) == 0
    errors = [
        np.std(x.data[0] - fine[3].numpy() * 1e-5) for x in (io.read("sharp.tif"), hsirestore.upscale(io.read(path), 6))
    ]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
@pytest.mark.parametrize("order", [("wl", "lat", "lon"), ("lon", "lat", "wl"), ("time", "lat", "wl", "lon")])
def test_what_xarray_writes(engine, order):
    coords = {
        "wl": ("wl", np.divide(CENTRES, 1000), {"units": "um"}),
        "lat": [50.5, 49.5, 48.5],
        "lon": np.arange(4) + 0.5,
    }
    array = xarray.DataArray(np.where(CUBE, CUBE * 0.5 + 3, np.nan), coords, ("wl", "lat", "lon"))
    array = array.expand_dims([dim for dim in order if dim == "time"]).transpose(*order)
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 3, "_FillValue": 0}
    xarray.Dataset({"rho": array, "error": array}, attrs={"sensor": "X"}).to_netcdf(
        "a.nc", engine=engine, encoding={"rho": packing}
    )
    with pytest.raises(ValueError, match=r"several cubes, so pass variable as one of .*rho \("):
        io.read("a.nc")
    scene = io.read("a.nc", variable="rho")
    np.testing.assert_array_equal(scene.data, CUBE)
    assert (scene.nodata, scene.scale_factor[0], scene.offset[0], scene.wavelengths.tolist()) == (0, 0.5, 3, CENTRES)
    assert (scene.crs, scene.bounds, scene.tags) == ("EPSG:4326", (0, 48, 4, 51), {"sensor": "X"})


def test_plain_hdf5():
    with h5py.File("a.h5", "w") as file:
        file["run/cube"] = CUBE.transpose(1, 2, 0).astype("i1") - 9
        file["run/cube"].attrs.update(_Unsigned="true", _FillValue=np.int8(-1), missing_value=np.int8(-2))
    with pytest.raises(ValueError, match="pass band_axis"):
        io.read("a.h5")
    expected = np.where(np.isin(CUBE, [7, 8]), np.nan, (CUBE - 9) % 256)
    np.testing.assert_array_equal(io.read("a.h5", variable="cube", band_axis=-1).values(), expected)
    with h5py.File("a.h5", "a") as file:
        file["Wavelengths"] = CENTRES
    assert io.read("a.h5").wavelengths.tolist() == CENTRES


def test_no_link_leaves_the_file_and_an_absurd_size_is_refused():
    with h5py.File("other.h5", "w") as file:
        file["cube"] = CUBE
    layout = h5py.VirtualLayout(CUBE.shape, CUBE.dtype)
    layout[:] = h5py.VirtualSource("other.h5", "cube", CUBE.shape)
    for make, message in [
        (lambda file: file.update(cube=h5py.ExternalLink("other.h5", "cube")), "no variable"),
        (
            lambda file: file.update(far=h5py.ExternalLink("other.h5", "/"), cube=h5py.SoftLink("/far/cube")),
            "no variable",
        ),
        (lambda file: file.create_virtual_dataset("cube", layout), "another file"),
        (lambda file: file.create_dataset("cube", (200, 10**5, 10**5), "f4", chunks=(1, 9, 9)), "absurd"),
    ]:
        with h5py.File("a.h5", "w") as file:
            make(file)
        with pytest.raises(ValueError, match=message):
            io.read("a.h5", variable="cube", band_axis=0)


@pytest.mark.parametrize(
    "place",
    [
        {},
        {"crs": "EPSG:4326", "transform": (0.01, 0, 12, 0, -0.01, 52)},
        {"crs": "EPSG:3035"},
        {"transform": (3, 4, 1e5, 4, -3, 4e6)},
        {"crs": None, "transform": None},
    ],
)
def test_gdal_and_xarray_open_our_netcdf(place):
    scene = mapped_scene(scale_factor=1e-4, **place)
    io.write("a.nc", scene)
    with rasterio.open("a.nc") as dataset:
        np.testing.assert_array_equal(dataset.read(), scene.data)
        assert (dataset.nodata, dataset.scales[0], dataset.crs) == (-9999, 1e-4, scene.crs)
        assert [float(dataset.tags(n)["NETCDF_DIM_wavelength"]) for n in dataset.indexes] == pytest.approx(
            scene.wavelengths
        )
        assert not scene.transform or tuple(dataset.transform)[:6] == pytest.approx(scene.transform)
    with xarray.open_dataarray("a.nc", engine="h5netcdf") as array:
        np.testing.assert_allclose(array, scene.values() * 1e-4, rtol=1e-6)
        assert (array.wavelength.values.tolist(), array.rio.crs) == (scene.wavelengths.tolist(), scene.crs)
        assert io.Scene.from_xarray(array).transform == io.read("a.nc").transform == scene.transform


@pytest.mark.parametrize(
    ("code", "name", "parameters"),
    [
        (3035, "lambert_azimuthal_equal_area", {"latitude_of_projection_origin": 52, "false_easting": 4321000}),
        (5070, "albers_conical_equal_area", {"standard_parallel": [29.5, 45.5], "longitude_of_central_meridian": -96}),
        (3413, "polar_stereographic", {"standard_parallel": 70, "latitude_of_projection_origin": 90}),
        (32633, "transverse_mercator", {"longitude_of_central_meridian": 15}),
    ],
)
def test_our_netcdf_names_its_projection_as_cf_does(code, name, parameters):
    io.write("a.nc", mapped_scene(crs=f"EPSG:{code}"))
    with h5netcdf.File("a.nc") as file:
        attrs, axes = dict(file["spatial_ref"].attrs), [file[axis].attrs["standard_name"] for axis in "xy"]
    assert (attrs["grid_mapping_name"], axes) == (name, ["projection_x_coordinate", "projection_y_coordinate"])
    np.testing.assert_equal({key: attrs[key] for key in parameters}, parameters)


def tanager(kind, field):
    with h5py.File("tanager.h5", "w") as file:
        group = file.create_group(f"HDFEOS/{kind}/HYP")
        group.attrs.update(strip_id="20250101_1_strip", **({"epsg_code": 32611} if kind == "GRIDS" else {}))
        cube = group.create_dataset(f"Data Fields/{field}", data=np.where(CUBE, CUBE, -9999).astype("f4"))
        cube.attrs.update(wavelengths=np.float32(CENTRES), fwhm=np.float32([5.2] * 5), _FillValue=np.float32(-9999))
        if field == "surface_reflectance":
            cube.attrs["good_wavelengths"] = np.uint8([1, 1, 0, 0, 1])
            group[f"Data Fields/{field}_uncertainty"] = CUBE / 100
        group["Data Fields/nodata_pixels"] = CUBE[0] == 0
        if kind == "SWATHS":
            rows, columns = np.indices((3, 4))
            group["Geolocation Fields/Latitude"], group["Geolocation Fields/Longitude"] = 40.0 - rows, columns - 100.0
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(
            'GROUP=GridStructure\n\tGROUP=GRID_1\n\t\tGridName="HYP"\n\t\tXDim=4\n\t\tYDim=3\n'
            "\t\tUpperLeftPointMtrs=(500010.000000,4000020.000000)\n\t\tLowerRightMtrs=(500130.000000,3999930.000000)\n"
            "\t\tProjection=HE5_GCTP_UTM\n\t\tZoneCode=11\n\t\tSphereCode=12\n\t\tGridOrigin=HE5_HDFE_GD_UL\n"
            "\t\tGROUP=Dimension\n\t\tEND_GROUP=Dimension\n\t\tGROUP=DataField\n\t\t\tOBJECT=DataField_1\n"
            f'\t\t\t\tDataFieldName="{field}"\n\t\t\t\tDimList=("Band","YDim","XDim")\n\t\t\tEND_OBJECT=DataField_1\n'
            "\t\tEND_GROUP=DataField\n\tEND_GROUP=GRID_1\nEND_GROUP=GridStructure\nEND\n"
        )
    return "tanager.h5"


@pytest.mark.parametrize("field", ["surface_reflectance", "toa_radiance"])
@pytest.mark.parametrize("kind", ["GRIDS", "SWATHS"])
def test_tanager(kind, field):
    assert main(["convert", tanager(kind, field), "a.tif"]) == 0
    for scene in (io.read("tanager.h5"), io.read("a.tif"), io.read("tanager.h5", variable=field)):
        np.testing.assert_array_equal(scene.values(), np.where(CUBE, CUBE, np.nan))
        assert (scene.wavelengths.tolist(), scene.fwhm[0], scene.tags["strip_id"][:4]) == (CENTRES, 5.2, "2025")
        assert field == "toa_radiance" or scene.bad_bands.nonzero()[0].tolist() == [2, 3]
        if kind == "GRIDS":
            assert (scene.crs, scene.transform) == (rasterio.CRS.from_epsg(32611), (30, 0, 500010, 0, -30, 4000020))
        else:
            assert (scene.transform, len(scene.gcps), scene.gcps[-1]) == (None, 12, (2.5, 3.5, -97, 38, 0))
    if (kind, field) == ("GRIDS", "surface_reflectance"):
        assert io.read("tanager.h5", variable=f"{field}_uncertainty").bounds == scene.bounds


STEM = "product/ENMAP01-____L2A-DT0000001867_20220724T104526Z_008_V010302_20230628T165614Z"


def enmap(name="METADATA.XML", **images):
    os.makedirs("product", exist_ok=True)
    bands = "".join(
        f'<bandID number="{n + 1}"><wavelengthCenterOfBand>{CENTRES[n]}</wavelengthCenterOfBand><FWHMOfBand>6.99'
        f"</FWHMOfBand><GainOfBand>{n + 1}e-4</GainOfBand><OffsetOfBand>{n / 8}</OffsetOfBand></bandID>"
        for n in range(5)
    )
    means = "".join(f'<bandID number="{n + 1}"><mean>{-1000000 if n == 2 else 9}</mean></bandID>' for n in range(5))
    Path(f"{STEM}-{name}").write_text(
        f"<level_X><base><level>L2A</level></base><product><bandStatistics>{means}</bandStatistics></product>"
        f"<specific><backgroundValue>0</backgroundValue><numberOfVNIRBands>2</numberOfVNIRBands>"
        f"<bandCharacterisation>{bands}</bandCharacterisation></specific></level_X>"
    )
    for ending, data in images.items():
        io.write(f"{STEM}-{ending}", io.Scene(data, crs="EPSG:32633", transform=(30, 0, 600, 0, -30, 900)))
    io.write(f"{STEM}-QL_QUALITY_CLOUD.TIF", io.Scene(CUBE[:1]), overwrite=True)


@pytest.mark.parametrize(
    ("metadata", "image"),
    [
        ("METADATA.XML", "SPECTRAL_IMAGE.TIF"),
        ("METADATA.xml", "SPECTRAL_IMAGE_COG.tiff"),
        ("METADATA.XML", "SPECTRAL_IMAGE.BSQ"),
    ],
)
def test_enmap(metadata, image, capsys):
    enmap(metadata, **{image: CUBE})
    assert main(["convert", f"{STEM}-{metadata}", "--out-dir", "out"]) == 0
    for path in (f"{STEM}-{image}", f"{STEM}-{metadata}", "product", f"{STEM}-{image}".replace("product", "out")):
        scene = io.read(path)
        np.testing.assert_array_equal(scene.data, CUBE)
        assert (scene.wavelengths.tolist(), scene.fwhm[4], scene.bad_bands.nonzero()[0].tolist()) == (
            CENTRES,
            6.99,
            [2],
        )
        assert (scene.scale_factor[1], scene.offset[4], scene.nodata, scene.bounds[0]) == (2e-4, 0.5, 0, 600)
        assert scene.tags["processing level"] == "L2A"
    assert main(["convert", f"{STEM}-{metadata}", f"{STEM}-{image}", "--overwrite"]) == 1
    assert "would destroy the input" in capsys.readouterr().err


def test_enmap_at_level_1b_has_an_image_for_each_detector():
    enmap(**{"SPECTRAL_IMAGE_VNIR.TIF": CUBE[:2], "SPECTRAL_IMAGE_SWIR.TIF": CUBE[2:]})
    with pytest.raises(ValueError, match="variable as vnir or swir"):
        io.read("product")
    assert io.read(f"{STEM}-SPECTRAL_IMAGE_VNIR.TIF").wavelengths.tolist() == CENTRES[:2]
    swir = io.read("product", variable="swir")
    assert (swir.wavelengths.tolist(), swir.scale_factor[0], swir.bad_bands[0]) == (CENTRES[2:], 3e-4, True)


def test_enmaps_metadata_is_not_forced_on_another_image():
    enmap(**{"SPECTRAL_IMAGE.TIF": CUBE[:4], "SPECTRAL_IMAGE.BIL": CUBE / 1e4})
    with pytest.raises(ValueError, match=r"4 bands, which are not those that .*METADATA\.XML describes"):
        io.read(f"{STEM}-SPECTRAL_IMAGE.TIF")
    assert io.read(f"{STEM}-SPECTRAL_IMAGE.BIL").scale_factor is None
    Path(f"{STEM}-METADATA.XML").write_text("<level_X>")
    with pytest.raises(ValueError, match=r"METADATA\.XML is damaged"):
        io.read(f"{STEM}-SPECTRAL_IMAGE.BIL")
    os.remove(f"{STEM}-METADATA.XML")
    with pytest.warns(UserWarning, match="METADATA.XML beside it"):
        io.read(f"{STEM}-SPECTRAL_IMAGE.TIF")
