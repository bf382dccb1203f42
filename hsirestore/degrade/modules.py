"""Module twins of the degradations, for `nn.Sequential` and data pipelines.

Each takes its function's arguments after the cube, checks them at once, and degrades in training and evaluation mode
alike.

>>> import torch
>>> pipeline = nn.Sequential(BicubicDownsample(4), GaussianNoise(sigma=(0.01, 0.05)))
>>> pipeline(torch.rand(31, 64, 64)).shape
torch.Size([31, 16, 16])
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import nn
from torch.utils.data import get_worker_info

from hsirestore.cubes.kinds import NotACubeError
from hsirestore.cubes.source import Cube
from hsirestore.degrade import noise, presets, resizing, sensors, spectral


class _PickledGenerator:
    """torch would send a generator's state to a spawned worker in shared memory, which is freed before it starts."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator = generator

    def __getstate__(self) -> tuple[torch.device, bytes]:
        return self.generator.device, self.generator.get_state().numpy().tobytes()

    def __setstate__(self, state: tuple[torch.device, bytes]) -> None:
        self.generator = torch.Generator(state[0]).set_state(torch.frombuffer(bytearray(state[1]), dtype=torch.uint8))


_pickled = WeakValueDictionary[int, _PickledGenerator]()  # so that modules which share a generator still do afterwards


class _Degradation(nn.Module):
    function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        """Give the twin its function's arguments, for `help` and for editors."""
        if "function" not in vars(cls) or "__init__" in vars(cls):
            return

        def __init__(self: "_Degradation", *args: Any, **kwargs: Any) -> None:
            _Degradation.__init__(self, *args, **kwargs)

        cube, *options = inspect.signature(cls.function).parameters.values()
        first = inspect.Parameter("self", cube.kind)
        __init__.__signature__ = inspect.Signature([first, *options])  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.options = dict(inspect.signature(type(self).function).bind(None, *args, **kwargs).arguments)
        del self.options["cube"]
        self._worker_seed: int | None = None
        with suppress(NotACubeError):  # each function checks its options before it looks at the cube
            type(self).function(None, **self.options)

    def forward(self, cube: Cube) -> Cube:
        self._part_from_other_workers()
        result: Cube = type(self).function(cube, **self.options)
        return result

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        if (generator := self.options.get("generator")) is not None:
            state["options"] = self.options | {
                "generator": _pickled.setdefault(id(generator), _PickledGenerator(generator))
            }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if isinstance(pickled := self.options.get("generator"), _PickledGenerator):
            self.options = self.options | {"generator": pickled.generator}

    def _part_from_other_workers(self) -> None:
        """Every DataLoader worker gets a copy of the generator in every epoch, and the copies would repeat."""
        generator = self.options.get("generator")
        if generator is not None and (worker := get_worker_info()) is not None and worker.seed != self._worker_seed:
            self._worker_seed = worker.seed
            own = int(torch.randint(2**62, (), generator=generator, device=generator.device))
            generator.manual_seed(int(np.random.SeedSequence([own, worker.seed]).generate_state(1)[0]))


class Downsample(_Degradation):
    """`downsample` as a module: `Downsample(scale, psf=...)`."""

    function = resizing.downsample


class SpectralResponse(_Degradation):
    """`spectral_response` as a module: `SpectralResponse(matrix)`, or `SpectralResponse(centres=..., fwhm=...)`."""

    function = spectral.spectral_response


class BicubicDownsample(_Degradation):
    """`bicubic_downsample` as a module: `BicubicDownsample(scale)`."""

    function = resizing.bicubic_downsample


class BicubicUpsample(_Degradation):
    """`bicubic_upsample` as a module: `BicubicUpsample(scale)`."""

    function = resizing.bicubic_upsample


class Resize(_Degradation):
    """`resize` as a module: `Resize(size)`."""

    function = resizing.resize


class GaussianNoise(_Degradation):
    """`gaussian_noise` as a module: `GaussianNoise(sigma)`."""

    function = noise.gaussian_noise


class ImpulseNoise(_Degradation):
    """`impulse_noise` as a module: `ImpulseNoise(density=0.2, ...)`."""

    function = noise.impulse_noise


class DeadlineNoise(_Degradation):
    """`deadline_noise` as a module: `DeadlineNoise(...)`."""

    function = noise.deadline_noise


class StripeNoise(_Degradation):
    """`stripe_noise` as a module: `StripeNoise(amplitude=0.25, ...)`."""

    function = noise.stripe_noise


class PoissonNoise(_Degradation):
    """`poisson_noise` as a module: `PoissonNoise(peak=100, ...)`."""

    function = noise.poisson_noise


class NoiseCase(_Degradation):
    """`noise_case` as a module: `NoiseCase(case)`."""

    function = noise.noise_case


class NoisePreset(_Degradation):
    """`noise_preset` as a module: `NoisePreset(name)`."""

    function = presets.noise_preset


class ClippedNoise(_Degradation):
    """`clipped_noise` as a module: `ClippedNoise(sigma, ...)`."""

    function = sensors.clipped_noise


class CorrelatedNoise(_Degradation):
    """`correlated_noise` as a module: `CorrelatedNoise(sigma, ...)`."""

    function = sensors.correlated_noise


class DeadColumnNoise(_Degradation):
    """`dead_column_noise` as a module: `DeadColumnNoise(columns=4)`."""

    function = sensors.dead_column_noise


class GainStripeNoise(_Degradation):
    """`gain_stripe_noise` as a module: `GainStripeNoise(sigma=0.1)`."""

    function = sensors.gain_stripe_noise


class OffsetStripeNoise(_Degradation):
    """`offset_stripe_noise` as a module: `OffsetStripeNoise(sigma, ...)`."""

    function = sensors.offset_stripe_noise


class ResampledNoise(_Degradation):
    """`resampled_noise` as a module: `ResampledNoise(sigma, ...)`."""

    function = sensors.resampled_noise
