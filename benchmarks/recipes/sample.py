"""Repair the sample scene, in whose source every byte 13 had become a 10, as a transfer in text mode makes it.

A value whose high byte is 10 is either sound or 768 too low. Regression on the other bands tells which, since it errs
by far less than that. A low byte of 10 may be 3 too low, which is under the noise, and stays.

It first turns every high byte 13 back into 10, so it gives the same result on the source and on its own output.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

STEP = (13 - 10) * 256


def repaired(cube: NDArray[np.uint16]) -> tuple[NDArray[np.uint16], NDArray[np.float64]]:
    """The cube; and for each value in doubt, its distance from the regression as a share of `STEP`."""
    damaged = np.where(cube >> 8 == 13, cube - STEP, cube).reshape(len(cube), -1).astype(float)
    in_doubt, values, misfit = damaged // 256 == 10, damaged.copy(), np.zeros_like(damaged)
    trusted = ~in_doubt.any(1)  # at first, only the bands that cannot be damaged predict
    for turn in range(4):
        for band in np.flatnonzero(in_doubt.any(1)):
            others = np.vstack([values[trusted & (np.arange(len(cube)) != band)], np.ones(values.shape[1])]).T
            doubt = in_doubt[band]
            known = ~doubt | (turn > 0)  # the sound values alone miss a part of the band's range
            weights = np.linalg.lstsq(others[known], values[band, known], rcond=None)[0]
            expected = others[doubt] @ weights
            values[band, doubt] = damaged[band, doubt] + STEP * (expected - damaged[band, doubt] > STEP / 2)
            misfit[band, doubt] = np.abs(expected - values[band, doubt]) / STEP
        trusted[:] = True
    return values.reshape(cube.shape).astype(np.uint16), misfit[in_doubt]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="an .npz with `cube` as (bands, H, W), which is rewritten")
    path = parser.parse_args().file
    cube, misfit = repaired(np.load(path)["cube"])
    np.savez_compressed(path, cube=cube)
    raised = cube >> 8 == 13
    print(f"Raised {raised.sum()} of {len(misfit)} values in doubt, or {raised.mean():.2%} of all.")
    print(f"{(misfit > 0.25).sum()} lie over a quarter of the step from their regression.")


if __name__ == "__main__":
    main()
