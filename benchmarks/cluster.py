"""`denoise` from Zarr to Zarr at Chikusei's size: in one process, and on two workers of one thread. Linux only."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import dask.array
import numpy as np
import zarr
from distributed import Client, LocalCluster

import hsirestore
from benchmarks.measuring import heading, resident_peak, row
from benchmarks.streaming import SHAPE, strips


def write_scene(store: zarr.Array) -> None:
    for rows, _, noisy in strips(256):
        store[:, rows] = noisy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--chunks", type=int, nargs=3, default=(128, 256, 256), help="of the input: bands, rows, columns"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stores = {name: str(Path(folder, f"{name}.zarr")) for name in ("noisy", "plain", "lazy")}
        noisy = zarr.open_array(stores["noisy"], mode="w", shape=SHAPE, chunks=args.chunks, dtype="int16")
        write_scene(noisy)

        heading("`denoise`, Zarr to Zarr", "Seconds", "Peak MB a process")
        plain = zarr.open_array(stores["plain"], mode="w", shape=SHAPE, chunks=(SHAPE[0], 224, 224), dtype="float32")
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        start = time.perf_counter()
        hsirestore.denoise(noisy, band_axis=0, out=plain, progress=False)
        row("The plain call, on two threads", f"{time.perf_counter() - start:.0f}", f"{resident_peak():.0f}")

        options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
        for name, threshold in (("Two workers of one thread", 65536), ("with `MALLOC_TRIM_THRESHOLD_` unset", None)):
            os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)  # which the last cluster left behind
            dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": threshold})
            with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
                start = time.perf_counter()
                lazy = hsirestore.denoise(dask.array.from_zarr(stores["noisy"]), band_axis=0)
                lazy.to_zarr(stores["lazy"], overwrite=True)
                row(name, f"{time.perf_counter() - start:.0f}", f"{max(client.run(resident_peak).values()):.0f}")
        difference = dask.array.from_zarr(stores["lazy"]) - dask.array.from_zarr(stores["plain"])
        print(f"\nThe results differ by {np.sqrt((difference**2).mean().compute()):.2g} of a count (RMS).")


if __name__ == "__main__":
    main()
