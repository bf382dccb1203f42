"""Time and peak memory."""

import ctypes
import math
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch

Work = Callable[[], object]
_ROUND = 0.05  # seconds, for which a quick call is repeated


def seconds(*works: Work, device: str = "cpu", rounds: int = 5) -> list[float]:
    """The median time of each, taken by turns so that a busy machine slows them alike. A first round warms up."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, taken in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            if device != "cpu":
                torch.accelerator.synchronize()
            taken.append(time.perf_counter() - start)
    return [median(taken[1:]) for taken in times]


def race(ours: Work, theirs: Work, device: str) -> str:
    """How many times as fast ours is, and its time."""

    def repeat(work: Work, count: int) -> None:
        for _ in range(count):
            work()

    counts = [math.ceil(_ROUND / time) for time in seconds(ours, theirs, device=device, rounds=1)]
    totals = seconds(partial(repeat, ours, counts[0]), partial(repeat, theirs, counts[1]), device=device, rounds=9)
    mine, other = (total / count for total, count in zip(totals, counts, strict=True))
    return f"{speed_up(mine, other)} ({milliseconds(mine)} ms)"


def speed_up(ours: float, theirs: float) -> str:
    return f"{theirs / ours:.{1 if theirs > 1.5 * ours else 2}f}×"


def milliseconds(taken: float) -> str:
    """To three significant digits, and with no exponent."""
    return f"{float(f'{1000 * taken:.3g}'):g}"


def megabytes(work: Work, device: str = "cpu") -> float:
    """The peak memory that `work` adds: allocated on CUDA, resident on Linux, and otherwise NaN."""
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if device != "cpu" or sys.platform != "linux":
        return float("nan")
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_peak()
    work()
    return resident_peak() - before


def resident_peak() -> float:
    """This process's peak resident memory in MB, on Linux."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def row(*cells: object) -> None:
    """Print one line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
