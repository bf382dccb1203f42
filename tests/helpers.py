import os
from pathlib import Path

import numpy as np
import pytest
import torch

from hsirestore import degrade, io
from hsirestore.metrics import _streaming
from hsirestore.metrics.protocols import scores_named
from hsirestore.metrics.record import NAMES

ROOT = Path(__file__).parent.parent
DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()


def external(relative):
    """A path among the third-party test files, which are not in the repository."""
    if not os.environ.get("HSIRESTORE_TEST_DATA"):
        pytest.skip("HSIRESTORE_TEST_DATA is not set")
    return ROOT / os.environ["HSIRESTORE_TEST_DATA"] / relative


def stored(name):
    return torch.from_numpy(np.load(external(f"data/{name}.npz"))["cube"].astype("f4"))


def real_cube(step=2, side=64):
    """Part of the sample scene without its noisiest bands, each band scaled to [0, 1]."""
    bands = np.r_[5:100, 110:140, 152:190][::step]
    cube = torch.from_numpy(io.sample().data[bands, :side, :side].astype(np.float32))
    low, high = cube.amin((1, 2), keepdim=True), cube.amax((1, 2), keepdim=True)
    return (cube - low) / (high - low)


def psnr(pred, target):
    """The obvious twin of the metric, so that other tests do not lean on it."""
    return float(-10 * (pred - target).double().square().mean((-2, -1)).log10().mean())


def gain(result, small, sharp):
    """Over bicubic enlargement, in dB."""
    return psnr(result, sharp) - psnr(degrade.resize(small, sharp.shape[1:]), sharp)


def shaken(module):
    """Move every parameter off its start, where zeros and identities could hide a fault."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.03 * torch.randn_like(parameter))
    return module


def reach(module, x, index):
    """Which inputs have a say in `module(x)[index]`."""
    x = x.clone().requires_grad_()
    output = module(x)[index]
    (output * torch.randn_like(output)).sum().backward()
    return x.grad != 0


def mapped_scene(side=24, **changes):
    """Int16 with noise, a corner of no-data, one bad band that holds wild values, and a map."""
    clean = real_cube(step=10, side=side).numpy()
    random = np.random.default_rng(0)
    data = (clean * 9000 + random.normal(500, 200, clean.shape)).astype("i2")
    data[4] = random.integers(-9000, 32000, data[4].shape)
    data[:, :4, :6] = -9999
    fields = {
        "wavelengths": np.linspace(420, 2400, len(data)),
        "fwhm": np.linspace(5, 9, len(data)),
        "nodata": -9999,
        "bad_bands": np.arange(len(data)) == 4,
        "crs": "EPSG:32633",
        "transform": (30, 0, 365055.25, 0, -30, 5807085.5),
    }
    return io.Scene(data, **fields | changes)


def enlarged(values, scale):
    return np.asarray(values).repeat(scale, -2).repeat(scale, -1)


def smooth_scene(side=64, step=2):
    """The sample's five strongest components, so that the truth holds no noise of its own."""
    cube = real_cube(step, side)
    mean = cube.mean((1, 2), keepdim=True)
    left, values, right = torch.linalg.svd((cube - mean).flatten(1), full_matrices=False)
    return (left[:, :5] * values[:5] @ right[:5]).view_as(cube) + mean


def binned(cube, bands):
    return torch.stack([part.mean(0) for part in cube.tensor_split(bands)])


def in_small_chunks(monkeypatch, values):
    """Make the scores read, and work on, as little at once as they can."""
    monkeypatch.setattr(_streaming, "_READ", 1)
    for score in scores_named(NAMES, 1, None, False, None):
        monkeypatch.setattr(type(score), "chunk", values)


def pair(*shape):
    target = torch.rand(shape)
    return target + 0.1 * torch.rand(shape), target
