import hashlib
import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import scipy.io

from hsirestore import io
from tests.helpers import external

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
CUBE = np.arange(7 * 3 * 5, dtype="<i2").reshape(7, 3, 5)


def mat_73(**variables):
    with h5py.File("v73.mat", "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = value.T if isinstance(value, np.ndarray) else value
    with open("v73.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return "v73.mat"


def test_every_real_file_reads_as_expected():
    folder = external("formats")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if "error" in expected:
            with pytest.raises(ValueError, match=expected["error"]):
                io.read(folder / name)
            continue
        for path in [folder / name, *[(folder / name).with_suffix(".hdr")] * name.startswith("envi")]:
            data = io.read(path, variable=expected.get("variable")).data
            digest = hashlib.sha256(np.nan_to_num(data.astype("<f8")).tobytes()).hexdigest()[:16]
            assert (name, list(data.shape), digest, data.dtype.isnative) == (
                name,
                expected["shape"],
                expected["sha256"],
                True,
            )


def test_real_metadata():
    berlin = io.read(external("formats/envi/EnMAP_BerlinUrbanGradient.hdr"))
    assert (berlin.wavelengths[0], berlin.fwhm[0], berlin.nodata, berlin.transform[0]) == (460, 5.8, -99, 30)
    potsdam = io.read(external("formats/tiff/enmap_potsdam_tile_96_96.tif"))
    assert (potsdam.wavelengths[0], potsdam.scale_factor[0], potsdam.bad_bands.any()) == (418.24, 1e-4, True)
    assert io.read(external("formats/mat/salton_sea_roi.mat"), variable="I").wavelengths.shape == (224,)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_planar_and_chunky_tiffs_agree(interleave):
    cube = np.arange(125, dtype="u1").reshape(5, 5, 5)
    with rasterio.open("a.tif", "w", "GTiff", 5, 5, 5, dtype="uint8", interleave=interleave) as dataset:
        dataset.write(cube)
    np.testing.assert_array_equal(io.read("a.tif").data, cube)


def test_a_mask_band_is_no_data():
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open("a.tif", "w", "GTiff", 5, 3, 7, dtype="int16") as file,
    ):
        file.write(CUBE)
        file.write_mask(CUBE[0] > 2)
    np.testing.assert_array_equal(io.read("a.tif").values(), np.where(CUBE[0] > 2, CUBE, np.nan))


def test_both_mat_versions_give_the_same_axes():
    scipy.io.savemat("v5.mat", {"cube": CUBE.transpose(1, 2, 0), "labels": np.ones((3, 5))})
    scipy.io.savemat("struct.mat", {"scene": {"cube": CUBE.transpose(1, 2, 0), "name": "x"}})
    for path in ("v5.mat", "struct.mat", mat_73(cube=CUBE.transpose(1, 2, 0))):
        np.testing.assert_array_equal(io.read(path).data, CUBE)
    assert io.read("v5.mat", band_axis=0).data.shape == (3, 5, 7)


def test_bands_by_pixels_counts_down_the_columns():
    scipy.io.savemat("a.mat", {"Y": CUBE.reshape(7, 15, order="F"), "nRow": 3, "nCol": 5, "nBand": 224})
    np.testing.assert_array_equal(io.read("a.mat").data, CUBE)


def test_ambiguity_lists_the_choices_and_the_option():
    np.savez("two.npz", noisy=CUBE, clean=CUBE + 1)
    with pytest.raises(ValueError, match=r"pass variable .*noisy \(7, 3, 5\), clean \(7, 3, 5\)"):
        io.read("two.npz")
    with pytest.raises(ValueError, match=r"pass band_axis: -1 for \(H, W, bands\), or 0"):
        io.read("two.npz", variable="clean")
    np.testing.assert_array_equal(io.read("two.npz", variable="clean", band_axis=0).data, CUBE + 1)

    np.savez(
        "told.npz", cube=CUBE.transpose(1, 2, 0).astype(">i2"), wavelengths=np.arange(400, 407), notes=np.array({})
    )
    np.testing.assert_array_equal(io.read("told.npz").data, CUBE, strict=True)
    np.savez("square.npz", cube=np.ones((7, 7, 5)), wavelengths=np.arange(400, 407))
    with pytest.raises(ValueError, match="band_axis"):
        io.read("square.npz")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_nothing_is_unpickled():
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", cube=np.array([Trap()]))
    for path in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="cannot read"):
            io.read(path, band_axis=0)
    assert not Path("sprung").exists()


def test_a_file_cannot_point_elsewhere():
    io.write("other.tif", io.Scene(CUBE))
    Path("pointer.tif").write_text(
        '<VRTDataset rasterXSize="5" rasterYSize="3"><VRTRasterBand dataType="Int16" band="1"><SimpleSource>'
        "<SourceFilename>other.tif</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    with rasterio.open("pointer.tif") as dataset:
        assert dataset.read().any()
    with pytest.raises(ValueError, match="does not accept it as GTiff"):
        io.read("pointer.tif")
    with pytest.raises(FileNotFoundError):
        io.read(f"/vsisubfile/0,{Path('other.tif').resolve()}")

    with h5py.File("other.h5", "w") as file:
        file["cube"] = CUBE
    with pytest.raises(ValueError, match="no 3-D array"):
        io.read(mat_73(cube=h5py.ExternalLink("other.h5", "cube")))
    with h5py.File(mat_73(), "a") as file:
        file.create_dataset("cube", (2, 2, 2), "u1", external=[("other.tif", 0, 8)])
    with pytest.raises(ValueError, match="another file"):
        io.read("v73.mat")


@pytest.mark.parametrize("suffix", [".tif", ".img", ".mat", ".npy", ".npz"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_truncated_file_is_refused_by_name(suffix, kept):
    path = Path(f"a{suffix}")
    io.write(path, io.Scene(np.ones((9, 30, 30), "f4")))
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(ValueError, match=path.name):
        io.read(path)


def test_the_sample_is_the_corner_of_indian_pines():
    scene = io.sample()
    assert (scene.data.shape, scene.data.dtype, scene.data[:3, 0, 0].tolist()) == (
        (200, 96, 96),
        "uint16",
        [3172, 4142, 4506],
    )


@pytest.mark.parametrize("version", [5, 7.3])
def test_icvl_names_its_wavelengths_bands_and_has_a_picture_beside_the_cube(version):
    def saved(**variables):
        return mat_73(**variables) if version == 7.3 else scipy.io.savemat("a.mat", variables) or "a.mat"

    cube, centres = CUBE.transpose(1, 2, 0), np.arange(400.0, 470, 10)[None]
    assert io.read(saved(rad=cube, bands=centres, rgb=cube[..., :3])).wavelengths.tolist() == centres[0].tolist()
    assert io.read(saved(rad=cube, bands=np.array([[4, 5, 6, 104, 105, 200, 201]]))).wavelengths is None
    images = np.stack([cube, cube + 1])
    with pytest.raises(ValueError, match=r"gt holds 2 images .* gt\[0\] to gt\[1\]"):
        io.read(saved(gt=images))
    np.testing.assert_array_equal(io.read(saved(gt=images), variable="gt[1]").data, CUBE + 1)


def test_doubles_that_matlab_packed_inside_a_struct():
    scipy.io.savemat("a.mat", {"scene": {"cube": CUBE.astype("u1")}, "z": np.ones((2, 2, 2), complex)})
    uint8, double = (bytes([6, 0, 0, 0, 8, 0, 0, 0, matlab_class]) for matlab_class in (9, 6))
    Path("a.mat").write_bytes(Path("a.mat").read_bytes().replace(uint8, double))
    np.testing.assert_array_equal(
        io.read("a.mat", variable="scene.cube", band_axis=0).data, CUBE.astype(float), strict=True
    )
    with pytest.raises(ValueError, match="complex"):
        io.read("a.mat", variable="z")


def test_our_mat_file_saved_again_as_version_7_3():
    io.write("a.mat", io.Scene(CUBE, nodata=-1, scale_factor=0.5, crs="EPSG:32633", band_names=list("abcdefü")))
    old = scipy.io.loadmat("a.mat")
    text = np.frombuffer(old["hsirestore"].item().encode("utf-16-le"), "<u2")[None]
    with h5py.File(mat_73(cube=old["cube"], hsirestore=text), "a") as file:
        file["hsirestore"].attrs["MATLAB_class"] = np.bytes_("char")
    scene = io.read("v73.mat")
    np.testing.assert_equal(scene.metadata, io.read("a.mat").metadata)
    np.testing.assert_array_equal(scene.data, CUBE)


def test_npy_with_padding_in_fortran_order_and_as_a_set_of_images():
    np.save("a.npy", np.asfortranarray(np.stack([CUBE + 1, CUBE]).astype(">i2")))
    with open("a.npy", "ab") as file:
        file.write(bytes(64))
    np.testing.assert_array_equal(io.read("a.npy", variable="cube[1]", band_axis=1).data, CUBE, strict=True)


def test_the_sample_has_no_hole_among_its_values():
    """Its source had turned every high byte 13 into a 10, and so left pits of 768 in the spectra."""
    cube = io.sample().values()
    counts = np.bincount(cube.astype(int).ravel() >> 8)
    assert 0.5 < counts[13] / counts[[12, 14]].mean() < counts[10] / counts[[9, 11]].mean() * 1.5 < 1.5
    dip = cube[11:31] - (cube[10:30] + cube[12:32]) / 2
    assert np.abs(dip - np.median(dip, (1, 2), keepdims=True)).max() < 600
