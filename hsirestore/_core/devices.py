"""What differs between devices, and moving values among them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import TypeVar, cast

import torch
from torch import Tensor

from hsirestore._core.tracing import is_transformed

Record = TypeVar("Record")
CPU = torch.device("cpu")


def has_float64(device: torch.device) -> bool:
    """Whether `device` can hold float64, as Apple's GPUs cannot."""
    if device.type in ("cpu", "cuda", "mps"):
        return device.type != "mps"
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except (RuntimeError, TypeError):
        return False
    return True


def wide_device(device: torch.device) -> torch.device:
    """Where float64 work for `device` is done."""
    return device if has_float64(device) else CPU


def widened(x: Tensor) -> Tensor:
    """In float64, if its device has that."""
    return x.double() if x.is_cpu or has_float64(x.device) else x.float()


def in_float64(x: Tensor) -> Tensor:
    """On the CPU, if its device has no float64."""
    return x.to(wide_device(x.device)).double()


def has_exact_products() -> bool:
    """Whether products of float32 matrices keep their digits. The user may have allowed TF32 or bfloat16."""
    with suppress(RuntimeError):  # which means that backends have precisions of their own
        return torch.get_float32_matmul_precision() == "highest"
    return False


def is_readable(x: Tensor) -> bool:
    """Whether code may branch on the values of `x`. Elsewhere, asking would stall a device or break a graph."""
    return x.is_cpu and not torch.compiler.is_compiling() and not is_transformed()


def moved(x: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    """`x.to(device, dtype)` in two steps, with the conversion on the CPU's side.

    MPS cannot hold float64, and in one step from there to float64 on the CPU some releases give zeros.
    """
    return x.to(dtype).to(device) if x.is_cpu else x.to(device).to(dtype)


def uploaded(x: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`moved`, for weights and indices. CUDA queues the copy, and does not make the host wait for its other work."""
    dtype = dtype or x.dtype
    if x.device == device:
        return x if x.dtype == dtype else x.to(dtype)
    if not x.is_cpu or device.type == "mps" or torch.compiler.is_compiling():  # MPS may read `x` after it is freed
        return moved(x, device, dtype)
    x = x.to(dtype).contiguous()
    return (x.pin_memory() if device.type == "cuda" and not is_transformed() else x).to(device, non_blocking=True)


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """For products on the device of `x` that must keep their digits."""
    is_on = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return torch.autocast(x.device.type, enabled=False) if is_on else nullcontext()


def usable_device(device: torch.device | str, here: bool = True) -> torch.device:
    """`device`, once it is seen to work. If the work will not be done `here`, only its name is checked."""
    try:
        if not here:
            return torch.device(device)
        probe = torch.zeros(1, device=device)
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:  # torch asserts that it was built for CUDA
        reason = str(error).splitlines()[0].partition(". ")[0]
        raise ValueError(f"device {device!r} cannot be used: {reason}") from error
    return probe.device


def on_device(record: Record, device: torch.device) -> Record:
    """A named tuple with its tensors, and those of the named tuples in it, moved to `device`."""
    if isinstance(record, Tensor):
        return cast(Record, record.to(device))
    if not isinstance(record, tuple):
        return record
    fields = [on_device(field, device) for field in record]
    return cast(Record, record._make(fields) if hasattr(record, "_make") else tuple(fields))


@contextmanager
def plain_settings(device: torch.device = CPU) -> Iterator[None]:
    """Whatever the caller has set: no gradients, full precision here and on `device`, and new tensors on the CPU."""
    with torch.no_grad(), ExitStack() as stack:
        for kind in {"cpu", device.type}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)  # which costs a little on every operation
        yield
