"""What the modules of `degrade` share."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import torch
from torch import Generator, Tensor, nn
from torch.utils.data import get_worker_info

from hsirestore._core.layout import NotACubeError
from hsirestore._core.seeding import is_repeatable, next_seed, seed_from
from hsirestore.degrade._numbers import Learnable, snapshot
from hsirestore.degrade._random import Drawn, Recording
from hsirestore.degrade._tensors import Cube


class Degradation(Learnable):
    """A function of a cube with its options, which are attributes and are read in each call."""

    function: ClassVar[Callable[..., Any]]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._names = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)
        with suppress(NotACubeError):  # each function checks its options before it looks at the cube
            type(self).function(torch.empty(0, device="meta"), **{name: snapshot(x) for name, x in options.items()})

    def forward(self, cube: Cube) -> Cube:
        result: Cube = type(self).function(cube, **self._options())
        return result

    def __repr__(self) -> str:
        """On one line, since `compare` names its rows by it."""
        defaults, shown = inspect.signature(type(self)).parameters, []
        for name in self._names:
            value = getattr(self, name)
            text = " ".join(repr([*value] if isinstance(value, nn.ModuleList) else value).split())
            if name not in defaults or text != repr(defaults[name].default):
                shown.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = state.pop("options", {})  # where a network that was pickled by 0.2.0 has them
        super().__setstate__({"_names": tuple(options)} | options | state)  # type: ignore[no-untyped-call]


class RandomDegradation(Degradation):
    """One that draws from its `generator`, or else from torch's own."""

    generator: Generator | None = None
    _worker_seed: int | None = None
    _drawn: Drawn | None = None  # during `draw`

    def draw(self, cube: Cube) -> tuple[Cube, dict[str, Tensor]]:
        """The result, and what was drawn for it. Each of those has the images along its first axis, even for one.

        >>> from hsirestore.degrade import GaussianNoise
        >>> noisy, drawn = GaussianNoise((0.01, 0.1), per="image").draw(torch.zeros(8, 31, 16, 16))
        >>> drawn["sigma"].shape
        torch.Size([8])
        """
        return draw(self, cube)

    def _options(self) -> dict[str, Any]:
        generator = self.generator
        if generator is not None and is_repeatable():
            generator = None
        elif generator is not None and (worker := get_worker_info()) is not None and worker.seed != self._worker_seed:
            # Every DataLoader worker gets a copy of the generator in every epoch, and the copies would repeat.
            self._worker_seed = worker.seed
            generator.manual_seed(seed_from(next_seed(generator), worker.seed))
        options = super()._options()
        options["generator"] = generator if self._drawn is None else Recording(generator, self._drawn)
        return options

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        if self.generator is not None:
            state["generator"] = _pickled.setdefault(id(self.generator), _PickledGenerator(self.generator))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(pickled := state.get("generator"), _PickledGenerator):
            self.generator = pickled.generator


def draw(pipeline: nn.Module, cube: Any) -> tuple[Any, dict[str, Tensor]]:
    """Call a module, such as an `nn.Sequential`, and also return what each random module in it drew, under its path.

    >>> from hsirestore.degrade import GaussianNoise, RandomDownsample
    >>> list(draw(nn.Sequential(RandomDownsample(2), GaussianNoise((0, 0.1))), torch.rand(8, 31, 16, 16))[1])
    ['0.mtf', '1.sigma']
    """
    parts = _random_parts(pipeline, "")
    for _, part in parts:
        part._drawn = {}
    try:
        result = pipeline(cube)
        return result, {path + name: value for path, part in parts for name, value in (part._drawn or {}).items()}
    finally:
        for _, part in parts:
            part._drawn = None


def _random_parts(module: nn.Module, path: str) -> list[tuple[str, RandomDegradation]]:
    if isinstance(module, RandomDegradation):
        return [(path, module)]
    return [part for name, child in module.named_children() for part in _random_parts(child, f"{path}{name}.")]


class _PickledGenerator:
    """torch would send a generator's state to a spawned worker in shared memory, which is freed before it starts."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator

    def __getstate__(self) -> tuple[torch.device, bytes]:
        return self.generator.device, self.generator.get_state().numpy().tobytes()

    def __setstate__(self, state: tuple[torch.device, bytes]) -> None:
        self.generator = Generator(state[0]).set_state(torch.frombuffer(bytearray(state[1]), dtype=torch.uint8))


_pickled = WeakValueDictionary[int, _PickledGenerator]()  # so that modules which share a generator still do afterwards
