"""Calling a caller's network."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from torch import Tensor, nn

from hsirestore._core.devices import moved


def as_input_of(model: object, x: Tensor) -> Tensor:
    """`x` on the device and in the dtype of a module's weights, if `model` has any."""
    parameters = model.parameters() if isinstance(model, nn.Module) else []
    like = next((parameter for parameter in parameters if parameter.is_floating_point()), x)
    return moved(x, like.device, like.dtype)


_lock, _users, _was_training = Lock(), Counter[int](), dict[int, list[nn.Module]]()


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Put a module in evaluation mode, and each of its parts back as it was when the last of Dask's threads is done."""
    if not isinstance(model, nn.Module):
        yield
        return
    with _lock:
        if not _users[id(model)]:
            _was_training[id(model)] = [part for part in model.modules() if part.training]
            model.eval()
        _users[id(model)] += 1
    try:
        yield
    finally:
        with _lock:
            _users[id(model)] -= 1
            if not _users[id(model)]:
                del _users[id(model)]
                for part in _was_training.pop(id(model)):
                    part.training = True
