"""Denoise every cube in a Zarr store into a new one, on a Dask cluster. Every worker must see both paths."""

import argparse
import os

import xarray as xr
from dask.distributed import Client

import hsirestore


def absolute(store: str) -> str:
    """A worker has a working folder of its own."""
    return store if "://" in store else os.path.abspath(store)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=absolute, help="a store that xarray wrote, with a dimension named band")
    parser.add_argument("destination", type=absolute, help="a store that is not there yet")
    parser.add_argument("--scheduler", help="such as tcp://10.0.0.1:8786; by default, workers start on this machine")
    args = parser.parse_args()

    with Client(args.scheduler):
        dataset = xr.open_zarr(args.source)
        cubes = {name: hsirestore.denoise(cube) for name, cube in dataset.data_vars.items() if cube.ndim >= 3}
        dataset.assign(cubes).to_zarr(args.destination)  # the calls estimated the noise, and this denoises the tiles
