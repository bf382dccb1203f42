"""Draws that depend on a few numbers alone."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

from hsirestore._core.devices import CPU

_repeatable = ContextVar("repeatable", default=False)


def next_seed(generator: torch.Generator | None = None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=CPU if generator is None else generator.device))


def seed_from(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def seed_for_scene(seed: int, name: str) -> int:
    return seed_from(seed, zlib.crc32(ascii(name).encode()))


@contextmanager
def seeded(seed: int, repeatable: bool = True) -> Iterator[None]:
    """Within it, torch's generator on the CPU starts from this seed. Afterwards it is as it was.

    If the draws are to be `repeatable`, the modules of `degrade` use that generator in place of any of their own.
    """
    state, token = torch.default_generator.get_state(), _repeatable.set(repeatable)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
        _repeatable.reset(token)


def is_repeatable() -> bool:
    return _repeatable.get()
