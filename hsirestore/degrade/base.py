"""What the modules of `degrade` share."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, cast
from weakref import WeakValueDictionary

import torch
from torch import Generator, Tensor, nn
from torch.utils.data import get_worker_info
from typing_extensions import Self, dataclass_transform

from hsirestore._core.layout import NotACubeError
from hsirestore._core.seeding import is_repeatable, next_seed, seed_from
from hsirestore.degrade._options import Learnable, snapshot
from hsirestore.degrade._random import Drawn, Recording
from hsirestore.degrade._tensors import Cube


@dataclass_transform(eq_default=False)
class Degradation(Learnable):
    """A subclass that names a `function` is a dataclass of that function's options, which are read in each call."""

    function: ClassVar[Callable[..., Any]]
    _defaults: ClassVar[dict[str, Any]]
    _worker_seed: int | None = None
    _drawn: Drawn | None = None  # during `draw`

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            _, *options = inspect.signature(function).parameters.values()
            cls.function, cls._defaults = function, {option.name: option.default for option in options}
            dataclass(eq=False, repr=False)(cls)
            for name in cls._defaults.keys() & vars(cls).keys():
                delattr(cls, name)  # a default on the class would hide a parameter or a child module

    def __new__(cls, *_: Any, **__: Any) -> Self:
        module = super().__new__(cls)
        nn.Module.__init__(module)  # which a dataclass does not call before it sets its fields
        return module

    def __post_init__(self) -> None:
        options = {name: snapshot(getattr(self, name)) for name in self._defaults}
        with suppress(NotACubeError):  # each function checks its options before it looks at the cube
            type(self).function(torch.empty(0, device="meta"), **options)

    def forward(self, cube: Cube) -> Cube:
        options = {name: getattr(self, name) for name in self._defaults}
        if "generator" in options:
            generator = None if options["generator"] is None else self._for_this_call(options["generator"])
            options["generator"] = generator if self._drawn is None else Recording(generator, self._drawn)
        return cast(Cube, type(self).function(cube, **options))

    def draw(self, cube: Cube) -> tuple[Cube, dict[str, Tensor]]:
        """The result, and what was drawn for it, as `degrade.draw` gives them."""
        return draw(self, cube)

    def _for_this_call(self, generator: Generator) -> Generator | None:
        if is_repeatable():
            return None
        if (worker := get_worker_info()) is not None and worker.seed != self._worker_seed:
            # Every DataLoader worker gets a copy of the generator in every epoch, and the copies would repeat.
            self._worker_seed = worker.seed
            generator.manual_seed(seed_from(next_seed(generator), worker.seed))
        return generator

    def __repr__(self) -> str:
        """On one line, since `compare` names its rows by it."""
        shown = []
        for name, default in self._defaults.items():
            value = getattr(self, name)
            text = " ".join(repr([*value] if isinstance(value, nn.ModuleList) else value).split())
            if text != repr(default):
                shown.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        if (generator := state.get("generator")) is not None:
            state["generator"] = _pickled.setdefault(id(generator), _PickledGenerator(generator))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "options" in state:  # as 0.2.0 pickled those that were given
            state = self._defaults | state.pop("options") | state
        if isinstance(state.get("generator"), _PickledGenerator):
            state["generator"] = state["generator"].generator
        super().__setstate__(state)  # type: ignore[no-untyped-call]


def draw(pipeline: nn.Module, cube: Any) -> tuple[Any, dict[str, Tensor]]:
    """Call a module, such as an `nn.Sequential`, and also return what each random module in it drew, under its path.

    Each entry has the images along its first axis, even for a single cube.

    >>> from hsirestore.degrade import GaussianNoise, RandomDownsample
    >>> list(draw(nn.Sequential(RandomDownsample(2), GaussianNoise((0, 0.1))), torch.rand(8, 31, 16, 16))[1])
    ['0.mtf', '1.sigma']
    """
    parts = _parts(pipeline, "")
    for _, part in parts:
        part._drawn = {}
    try:
        result = pipeline(cube)
        return result, {path + name: value for path, part in parts for name, value in (part._drawn or {}).items()}
    finally:
        for _, part in parts:
            part._drawn = None


def _parts(module: nn.Module, path: str) -> list[tuple[str, Degradation]]:
    if isinstance(module, Degradation):
        return [(path, module)]
    return [part for name, child in module.named_children() for part in _parts(child, f"{path}{name}.")]


@dataclass
class _PickledGenerator:
    """torch would send a generator's state to a spawned worker in shared memory, which is freed before it starts."""

    generator: Generator

    def __getstate__(self) -> tuple[torch.device, bytes]:
        return self.generator.device, self.generator.get_state().numpy().tobytes()

    def __setstate__(self, state: tuple[torch.device, bytes]) -> None:
        self.generator = Generator(state[0]).set_state(torch.frombuffer(bytearray(state[1]), dtype=torch.uint8))


_pickled = WeakValueDictionary[int, _PickledGenerator]()  # so that modules which share a generator still do afterwards
