import gzip
import os
import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

from hsirestore import io
from hsirestore.io import raw

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
CUBE = np.arange(7 * 3 * 5, dtype="<i2").reshape(7, 3, 5)
BIL = CUBE.transpose(1, 0, 2).tobytes()
HEADER = """ENVI
samples = 5
lines = 3
bands = 7
data type = 2
interleave = bil
byte order = 0
data ignore value = -1
wavelength units = Micrometers
wavelength = {0.4, 0.5, 0.6,
 0.7, 0.8, 0.9, 1.0}
"""


def envi(header=HEADER, name="a.hdr", data=None):
    Path("a.img").write_bytes(CUBE.transpose(1, 0, 2).tobytes() if data is None else data)
    Path(name).write_bytes(header.encode())
    return name


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (HEADER, "a.hdr"),
        (HEADER, "a.HDR"),
        (HEADER, "a.img.hdr"),
        (HEADER.replace("bil", "Bil"), "a.hdr"),
        (HEADER.upper(), "a.hdr"),
        (re.sub(r"(?m)^[a-z ]+=", lambda key: key[0].title(), HEADER), "a.hdr"),
        (HEADER.replace("\n", "\r\n"), "a.hdr"),
        (HEADER.replace("lines = 3", "; a comment\nlines = 3\n; lines = 1"), "a.hdr"),
        (HEADER.replace("bil", "bil ; by line").replace("-1", "-1 ; fill"), "a.hdr"),
        (HEADER.replace("byte order = 0\n", ""), "a.hdr"),
        (HEADER.replace("wavelength units = Micrometers\n", ""), "a.hdr"),
        (HEADER.replace("1.0}", "1.0, }"), "a.hdr"),
        ("\ufeff" + HEADER, "a.hdr"),
        (HEADER.replace("\n", "\n  "), "a.hdr"),
        (HEADER.replace("wavelength = {", "wavelength =\n{"), "a.hdr"),
        (HEADER.replace("data ignore value", "data  ignore\u00a0value"), "a.hdr"),
        (HEADER.replace("data ignore value = -1", "Data_Ignore_Value: \u22121.0"), "a.hdr"),
        (HEADER.replace("Micrometers", "Micrometers (µm)").replace("wavelength =", "Wavelengths ="), "a.hdr"),
        (HEADER.replace("{", "").replace("}", ""), "a.hdr"),
        (HEADER.replace("0.6,", "0.6, ; red").replace("1.0}", "1.0} ; last"), "a.hdr"),
        (HEADER.replace("\n", "\r").replace("order = 0", "order = Little Endian") + "\x1a", "a.hdr"),
        (HEADER.replace("lines = 3", "# lines = 9\ndescription = {a {b}\nc, lines = 4}\nlines = '3'"), "a.hdr"),
        (HEADER + "major frame offsets = {0, 0}\nlines = 3\ngain = 2\n", "a.hdr"),
        (HEADER.replace("lines = 3", "; old = {\nlines = 3"), "a.hdr"),
        (HEADER.replace("lines = 3", "lines = 3\nsmoothing = {" + "1.0, " * 4000 + "1.0}"), "a.hdr"),
    ],
)
def test_a_header_as_people_spell_it(header, name):
    for path in (envi(header, name), "a.img"):
        scene = io.read(path)
        np.testing.assert_array_equal(scene.data, CUBE)
        assert (scene.wavelengths.tolist(), scene.nodata) == (list(range(400, 1001, 100)), -1)


@pytest.mark.parametrize(
    ("header", "data", "message"),
    [
        (HEADER, bytes(200), "describes 210 bytes, but a.img holds 200"),
        (HEADER + "header offset = 4\n", None, "214 bytes, but a.img holds 210"),
        (HEADER + "file compression = 1\n", gzip.compress(bytes(200), mtime=0), "210 bytes, but a.img holds 200"),
        (HEADER.replace("lines = 3", "lines = 2000000000"), None, "holds 210"),
        (HEADER.replace("bil", "xyz"), None, "interleave must be one of bsq, bil, bip, got 'xyz'"),
        (HEADER.replace("order = 0", "order = 2"), None, "byte order must be"),
        (HEADER.replace("data type = 2\n", ""), None, "no data type"),
        (HEADER.replace("type = 2", "type = 6"), bytes(840), "complex values"),
        (HEADER.replace("0.4, ", ""), None, "7 for wavelength, but gives 6"),
        (HEADER, BIL * 2, "describes 210 bytes, but a.img holds 420"),
        (HEADER.replace("samples = 5", "samples = 4"), None, "describes 168 bytes, but a.img holds 210"),
        (HEADER, BIL + bytes(30), "holds 240"),
        (HEADER + "file compression = 1\n", gzip.compress(BIL * 2, mtime=0), "describes 210 bytes"),
        (HEADER.replace("= 3", "= 3000000") + "file compression = 1\n", gzip.compress(BIL, mtime=0), "absurd"),
        (HEADER + "minor frame offsets = {2, 0}\n", None, "minor frame offsets"),
        (HEADER.replace("bil", "bsq") + "major frame offsets = {2, 0}\n", None, "major frame offsets"),
        (HEADER + "read procedures = {a, b}\n", None, "read procedures"),
        (HEADER + "file type = ENVI Meta File\n", None, "file type"),
        (HEADER + "data gain values = {1, 2}\n", None, "7 for data gain values, but gives 2"),
        (HEADER + "lines = 1\n", None, "lines twice"),
        (HEADER.replace("ignore", "ingore"), None, "'data ingore value'; if that means 'data ignore value'"),
        (HEADER.replace("value =", "value"), None, "has no ="),
        (HEADER.replace("-1", "-1,5"), None, "1 for data ignore value"),
        (HEADER.replace("lines = 3", "lines = 3\nnote = {oops"), None, "never closes the { of note"),
        (HEADER.replace("lines = 3", "lines = 3\nnote = {a} b"), None, "has 'b' after the } of note"),
        (HEADER.replace("Micrometers", "furlongs"), None, "wavelength units must be"),
        (HEADER + "map info = {UTM, 1, 1, 500}\n", None, "map info must give"),
        (HEADER + "coordinate system string = {Paris}\n", None, "coordinate system string"),
        (HEADER.replace("0.4", "blue"), None, "wavelength in its header must be numbers"),
    ],
)
def test_a_bad_envi_scene_is_refused(header, data, message):
    with pytest.raises(ValueError, match=message):
        io.read(envi(header, data=data))


def test_compressed_data_leaves_no_litter():
    scene = io.read(envi(HEADER + "file compression = 1\n", data=gzip.compress(CUBE.transpose(1, 0, 2).tobytes())))
    np.testing.assert_array_equal(scene.data, CUBE)
    assert sorted(os.listdir()) == ["a.hdr", "a.img"]


def test_a_header_with_two_data_files_asks_which():
    envi()
    Path("a.png").touch()
    assert io.read("a.hdr").data.shape == CUBE.shape
    Path("a.bsq").touch()
    with pytest.raises(ValueError, match=r"a\.bsq, a\.img"):
        io.read("a.hdr")


def test_headers_that_differ_only_in_case_keep_their_own_data():
    envi()
    if Path("A.img").exists():
        pytest.skip("this file system ignores case")
    Path("A.img").write_bytes(bytes(70))
    Path("A.hdr").write_text(HEADER.replace("lines = 3", "lines = 1"))
    assert [io.read(name).data.shape[1] for name in ("a.img", "a.hdr", "A.img", "A.hdr")] == [3, 3, 1, 1]


def test_wavenumbers_become_nanometres():
    assert io.read(envi(HEADER.replace("Micrometers", "Wavenumber").replace("0.4,", "20000,"))).wavelengths[0] == 500


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_header_as_windows_saves_it(encoding):
    envi()
    text = "\ufeff" + HEADER.replace("Micrometers", "µm") + "site = Zürich – Süd\n"
    Path("a.hdr").write_bytes(text.encode(encoding, "ignore"))  # cp1252 has no byte order mark
    scene = io.read("a.hdr")
    assert (scene.wavelengths[0], scene.tags) == (400, {"site": "Zürich – Süd"})


def test_the_header_wins_over_gdals_sidecar():
    with rasterio.open(envi().replace("hdr", "img"), "r+") as dataset:
        dataset.nodata = 5
        dataset.update_tags(ns="ENVI", bbl="{0, 0, 0, 0, 0, 0, 1}")
    assert Path("a.img.aux.xml").exists()
    scene = io.read(envi(HEADER.replace("0.4", "0.45")))
    assert (scene.wavelengths[0], scene.nodata, scene.bad_bands) == (450, -1, None)


def test_trailers_frames_and_other_names():
    np.testing.assert_array_equal(io.read(envi(data=BIL + bytes(29))).data, CUBE)
    framed = b"x" + b"".join(b"abc" + line.tobytes() + b"z" for line in CUBE.transpose(1, 0, 2))
    np.testing.assert_array_equal(
        io.read(envi(HEADER + "header offset = 1\nmajor frame offsets = {3, 1}\n", data=framed)).data, CUBE
    )
    os.remove("a.img")
    Path("a.hdr").write_text(HEADER)
    Path("a.qml").write_bytes(bytes(999))
    for name, content in (("a.dat.gz", gzip.compress(BIL)), ("a.cube", BIL)):
        Path(name).write_bytes(content)
        for path in (name, "a.hdr"):
            np.testing.assert_array_equal(io.read(path).data, CUBE)
        os.remove(name)


@pytest.mark.parametrize(
    ("code", "dtype", "text"),
    [(4, "f4", "-3.40282e+38"), (4, "f4", "-3.402824E+38"), (5, "f8", "-1.79769e+308"), (14, "i8", str(-(2**63)))],
)
def test_a_no_data_value_at_the_end_of_the_type(code, dtype, text):
    data = CUBE.transpose(1, 0, 2).astype(dtype)
    data[0, 0, :2] = (np.finfo if "f" in dtype else np.iinfo)(dtype).min
    data[0, 0, 1] = max(data[0, 0, 1].item(), float(text))
    scene = io.read(envi(HEADER.replace("type = 2", f"type = {code}").replace("-1", text), data=data.tobytes()))
    assert np.isnan(scene.values()).sum() == 2


def test_band_numbers_are_no_wavelengths():
    header = HEADER.partition("wavelength")[0] + "wavelength units = Unknown\nwavelength = {1, 2, 3, 4, 5, 6, 7}"
    assert io.read(envi(header)).wavelengths is None


def test_a_turned_grid_keeps_its_tie_point_and_square_axes():
    scene = io.read(envi(HEADER + "map info =\n{UTM, 9, 9, 500000, 4e6, 10, 20, 33, North, WGS-84, rotation=30}"))
    grid = np.reshape(scene.transform, (2, 3))
    np.testing.assert_allclose(grid @ [8, 8, 1], [500000, 4e6], rtol=1e-15)
    np.testing.assert_allclose(grid[:, :2], [[5 * 3**0.5, 10], [5, -10 * 3**0.5]])
    assert rasterio.CRS.from_wkt(scene.crs).to_epsg() == 32633
    with pytest.raises(ValueError, match="a turned one of oblong pixels; write a GeoTIFF"):
        io.write("b.img", scene)


@given(st.floats(-179, 179), st.floats(0.1, 100))
def test_gdal_and_we_agree_on_any_turned_grid_that_we_write(angle, side):
    cos, sin = side * np.cos(np.radians(angle)), side * np.sin(np.radians(angle))
    grid = (cos, sin, 5e5, sin, -cos, 4e6)
    io.write("a.img", io.Scene(CUBE, crs="EPSG:32633", transform=grid), overwrite=True)
    with rasterio.open("a.img") as dataset:
        for found in (dataset.transform, io.read("a.img").transform):
            assert tuple(found)[:6] == pytest.approx(grid, abs=1e-9)


GRID = "1, 1, 500000, 4000000, 2.5, 2.5"


@pytest.mark.parametrize(
    ("map_info", "code"),
    [
        (f"UTM, {GRID}, 33, North, WGS-84, units=Meters", 32633),
        (f"utm,{GRID.replace(' ', '')},33.0,south,WGS 84,Units = metres,", 32733),
        (f"UTM, {GRID}, 15, North, NAD83", 26915),
        (f"UTM, {GRID}, 15, N, North America 1983", 26915),
        (f"UTM, {GRID}, 11, North, NAD-27", 26711),
        (f"UTM, {GRID}, 33, North, ED50", 23033),
        (f"UTM, {GRID}, 33, North, European 1950 Mean", 23033),
        (f"UTM, {GRID}, 33, North, ETRS89", 25833),
        (f"UTM, {GRID}, 55, South, Geocentric Datum of Australia 1994", 28355),
        (f"UTM, {GRID}, 15, T, WGS-84, units  meters", 32615),
        (f"UTM, {GRID}, 56, H, WGS-84", 32756),
        (f"UTM, {GRID}, 18, North, WGS-84, units=Meters, 0", 32618),
        (f"Geographic Lat/Lon, {GRID}, WGS-84, units=Degrees", 4326),
        (f"Geographic Lat/Lon, {GRID}, ETRS89", 4258),
        (f"Geographic Lat/Lon, {GRID}", 4326),
        (f"Arbitrary, {GRID}, 0, North", None),
        (f"Arbitrary, {GRID}, units=Millimeters", None),
        ("UTM, 1,1, 500000, 4000000, 2.5,2.5, 33N, D_WGS_1984, Meters", 32633),
        (f"UTM, {GRID}, 54, North, Tokyo", 3095),
        (f"UTM, {GRID}, 23, South, SIRGAS 2000", 31983),
        (f"Geographic Lat/Lon, {GRID}, 0, North, World Geodetic System 1984, units=Decimal Degrees", 4326),
        (f"UTM_Zone_33N, {GRID}, WGS-84}}\ncoordinate system string = {{{rasterio.CRS.from_epsg(32633).wkt}", 32633),
    ],
)
def test_each_field_of_map_info_is_read(map_info, code):
    scene = io.read(envi(f"{HEADER}map info = {{{map_info}}}"))
    assert scene.transform == (2.5, 0, 5e5, 0, -2.5, 4e6)
    assert (scene.crs and rasterio.CRS.from_wkt(scene.crs).to_epsg(100)) == code


def test_the_units_and_the_datum_of_any_projection_count():
    feet = io.read(envi(f"{HEADER}map info = {{UTM, {GRID}, 15, North, NAD83, units feet}}"))
    assert rasterio.CRS.from_wkt(feet.crs).to_dict().items() >= {"lon_0": -93, "datum": "NAD83", "units": "ft"}.items()
    albers = "projection info = {9, 6378137, 6356752.3, 23, -96, 0, 0, 29.5, 45.5, NAD83, Albers, units=Meters}"
    scene = io.read(envi(f"{HEADER}map info = {{Albers, {GRID}}}\n{albers}"))
    assert rasterio.CRS.from_wkt(scene.crs).to_epsg() == 5070
    assert "Albers" in io.read(envi(f"{HEADER}map info = {{Albers, {GRID}}}\n{albers.replace('NAD83, ', '')}")).crs
    with pytest.warns(UserWarning, match="latitude band"):
        assert "zone 15N" in io.read(envi(f"{HEADER}map info = {{UTM, {GRID}, 15, S, WGS-84}}")).crs
    with pytest.warns(UserWarning, match="no datum"):
        assert "NAD27" in io.read(envi(f"{HEADER}map info = {{UTM, {GRID}, 11, North}}")).crs


@pytest.mark.parametrize(
    ("map_info", "message"),
    [
        ("UTM, 1, 1, 500000, 4000000, 2,5, 2,5, 33, North, WGS-84", "map info must give .* decimal points"),
        ("Albers, 1, 1, 500000,5, 4000000, 2, 2, North America 1983", "map info must give .* decimal points"),
        ("Geographic Lat/Lon, 1, 1, 12,5, 52, 1, 1, WGS-84", "map info must give .* decimal points"),
        ("Geographic Lat/Lon,1,1,12,5,52,1,1,WGS-84", "map info must give a name, six numbers"),
        ("UTM,1,1,500000,4000000,2,5,2,5,33,North,WGS-84", "map info must give a name, six numbers"),
        ("UTM, 1, 1, 500000, 4000000, 0, 2, 33, North, WGS-84", "map info must give a name, six numbers"),
        (f"UTM, {GRID}, North, WGS-84", "zone in map info must be from 1 to 60, got none"),
        (f"UTM, {GRID}, 61, North, WGS-84", "zone in map info must be from 1 to 60"),
        (f"UTM, {GRID}, 33, WGS-84", "North or South after the UTM zone, got 'WGS-84'"),
        (f"UTM, {GRID}, 33, North, Tokyo mean", "unknown datum 'Tokyo mean'"),
        (f"UTM, {GRID}, 33, North, WGS-84, units=furlongs", "unknown field 'furlongs'"),
        (f"UTM, {GRID}, 33, North, WGS-84, Tokyo", "unknown field 'Tokyo'"),
        (f"UTM, {GRID}, 33, North, WGS-84, rot=30", "unknown field 'rot=30'"),
        (f"UTM, {GRID}, 33, North, WGS-84, rotation=12,5", "unknown field '5'"),
    ],
)
def test_no_field_of_map_info_is_guessed(map_info, message):
    with pytest.raises(ValueError, match=message):
        io.read(envi(f"{HEADER}map info = {{{map_info}}}"))


@pytest.mark.parametrize("transform", [(30, 0, 6e5, 0, -20, 4e6), (3, 4, 1e5, 4, -3, 4e6), (2, 0, 5, 0, 3, 7)])
@pytest.mark.parametrize("crs", ["EPSG:32733", "EPSG:4326", "EPSG:3035", "EPSG:2263", "EPSG:3413", None])
def test_gdal_and_we_read_each_others_maps(transform, crs):
    io.write("ours.img", io.Scene(CUBE, crs=crs, transform=transform, nodata=-1))
    with rasterio.open("ours.img") as ours:
        assert tuple(ours.transform)[:6] == pytest.approx(transform)
        with rasterio.open("theirs.img", "w", **ours.meta) as theirs:
            theirs.write(ours.read())
    scene = io.read("theirs.img")
    np.testing.assert_array_equal(scene.data, CUBE)
    assert (scene.transform, scene.nodata) == (pytest.approx(transform), -1)
    assert (scene.crs and rasterio.CRS.from_wkt(io.read("ours.img").crs).to_dict()) == (
        crs and rasterio.CRS.from_string(crs).to_dict()
    )


@pytest.mark.parametrize("layout", ["BIL", "BIP", "BSQ"])
def test_an_esri_header(layout):
    order = {"BIL": (1, 0, 2), "BIP": (1, 2, 0), "BSQ": (0, 1, 2)}[layout]
    Path("a.bil").write_bytes(b"xy" + CUBE.transpose(order).astype(">i2").tobytes())
    Path("a.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    Path("a.hdr").write_text(
        f"BYTEORDER M\nLAYOUT {layout}\nNROWS 3\nNCOLS 5\nNBANDS 7\nNBITS 16\nPIXELTYPE SIGNEDINT\nSKIPBYTES 2\n"
        "ULXMAP 615\nULYMAP 890\nXDIM 30\nYDIM 20\nNODATA -1\n"
        "WAVELENGTHS\n400\n500\n600\n700\n800\n900\n990\nWAVELENGTHS_END"
    )
    scene = io.read("a.bil")
    np.testing.assert_array_equal(scene.data, CUBE)
    assert (scene.transform, scene.nodata, scene.wavelengths[-1]) == ((30, 0, 600, 0, -20, 900), -1, 990)
    assert rasterio.CRS.from_wkt(scene.crs).to_epsg() == 32633


def test_an_esri_header_with_padded_rows():
    rows = np.pad(np.pad(CUBE.transpose(1, 0, 2), [(0, 0), (0, 0), (0, 1)]).reshape(3, -1), [(0, 0), (0, 2)])
    Path("a.bil").write_bytes(rows.tobytes())
    Path("a.hdr").write_text("nrows 3\nncols 5\nnbands 7\nnbits 16\nbandrowbytes 12\ntotalrowbytes 88\n")
    np.testing.assert_array_equal(io.read("a.hdr").data, CUBE)


SPANS = [st.slices(size) for size in CUBE.shape]


@given(st.sampled_from([".bsq", ".bil", ".bip", ".npy"]), st.sampled_from([0, 4096]), *SPANS, st.integers(-7, 6))
def test_any_slice_is_read_and_written_as_numpy_would(suffix, skipped, bands, rows, columns, band):
    plain = tuple(slice(side.start, side.stop) for side in (bands, rows, columns))
    expected = CUBE.copy()
    expected[plain] *= -1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(raw, "_SKIPPED", skipped)
        with io.create(f"a{suffix[1:]}{suffix}", io.Scene(CUBE), overwrite=True) as output:
            output.data[:] = CUBE
            output.data[plain] = expected[plain]
        with io.open(f"a{suffix[1:]}{suffix}") as scene:
            np.testing.assert_array_equal(scene.data[bands, rows, columns], expected[bands, rows, columns])
            np.testing.assert_array_equal(scene.data[band, :, 2], expected[band, :, 2])
