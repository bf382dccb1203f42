"""Dask arrays: telling one, and getting its values. Dask is imported only by a caller who already holds one."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray


def is_instance(value: object, module: str, name: str) -> TypeGuard[Any]:
    """`isinstance` for a class of an optional package. If that was never imported, nothing can be of its classes."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_lazy(data: object) -> bool:
    return is_instance(data, "dask.array", "Array")


def in_memory(data: Any) -> NDArray[Any]:
    """The values as a NumPy array, which keeps its mask if it has one."""
    values: NDArray[Any] = np.asanyarray(data.compute() if is_lazy(data) else data)
    return values


def stream(data: Any, write: Callable[[tuple[slice, ...], NDArray[Any]], None]) -> None:
    """Compute a Dask array once, and hand each chunk with its index to `write`, in the caller's own thread.

    A cluster's workers would only write to their own copies of a local array or file.
    """
    import dask.array
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    if not is_instance(client, "distributed", "Client"):
        target: Any = _Target(write)
        dask.array.store(data, target, lock=False, scheduler="synchronous")  # torch brings its own threads
        return

    from distributed import as_completed

    indices = product(*([slice(*ends) for ends in pairwise([0, *accumulate(sizes)])] for sizes in data.chunks))
    waiting = dict(zip(client.compute(list(data.to_delayed().flat)), indices, strict=True))
    for future in as_completed(waiting):
        write(waiting.pop(future), future.result())  # and once it is popped, its worker forgets it


@dataclass
class _Target:
    write: Callable[[tuple[slice, ...], NDArray[Any]], None]

    def __setitem__(self, index: tuple[slice, ...], values: NDArray[Any]) -> None:
        self.write(index, values)
