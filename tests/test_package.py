import subprocess
import sys

import pytest

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["rasterio", "h5py", "matplotlib", "torchmetrics", "torchvision", "xarray", "dask"]))
from hsirestore import *
cube = io.sample().data[:20, :16, :16]
print(metrics.rmse(denoise(cube, band_axis=0), cube, band_axis=0) > 0)
uses = ["io.write('a.tif', io.Scene(cube))", "from hsirestore import plot", "import hsirestore.metrics.torchmetrics"]
uses += ["denoise(io.Scene(cube)).to_xarray()"]
for line in uses:
    try:
        exec(line)
    except ImportError as error:
        print(str(error).partition(": ")[2])
"""


def test_the_core_needs_no_extra_and_a_missing_one_gives_its_install_line():
    output = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == [
        "True",
        *(f'pip install "hsirestore[{extra}]"' for extra in ("io", "plot", "torchmetrics", "xarray")),
    ]


def test_installed_extras_are_not_imported_until_they_are_used():
    code = "import sys; from hsirestore import *; denoise(io.sample().select([9])); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "torch" in modules
    assert not {"dask", "distributed", "xarray", "pandas", "rasterio"} & set(modules)


def test_an_unknown_name_is_an_attribute_error():
    import hsirestore

    with pytest.raises(AttributeError, match="train"):
        _ = hsirestore.train


SIDE_EFFECTS = """
import copyreg, multiprocessing.reduction, os, sys, warnings, torch
import sympy  # which adds a warning filter, and which torch 2.6 loads on first use
def state():
    picklers = multiprocessing.reduction.ForkingPickler._extra_reducers
    tables = picklers, copyreg.dispatch_table, os.environ
    return [*map(dict, tables), list(warnings.filters), torch.get_rng_state().tolist()]
before = state()
from hsirestore import losses, metrics
x = torch.rand(3, 12, 12, generator=torch.Generator())
metrics.evaluate(x + 0.1, x), losses.hybrid_loss(x, x)
print(*sys.modules)
from hsirestore import degrade, models
degrade.SpectralResponse(torch.eye(3))(degrade.Downsample(2)(degrade.noise_case(x, 4, generator=torch.Generator())))
print(*sys.modules)
assert state() == before
"""


def test_the_tensor_packages_load_no_file_reader_and_change_nothing():
    done = subprocess.run([sys.executable, "-c", SIDE_EFFECTS], capture_output=True, text=True, check=True)
    scoring, all_four = (set(line.split()) for line in done.stdout.splitlines())
    assert "hsirestore.metrics.sam" in scoring
    assert "torch._dynamo" not in scoring
    assert not {"hsirestore.cubes", "hsirestore.runner", "hsirestore.io", "scipy.io", "rasterio", "h5py"} & all_four
