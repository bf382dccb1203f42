"""Running every method on the same draws, and measuring what it costs."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode
from tqdm.auto import tqdm

from hsirestore import degrade
from hsirestore._core.checks import check_integer, prefixing_errors
from hsirestore._core.devices import CPU, moved
from hsirestore._core.gaps import fill_every_gap
from hsirestore._core.networks import as_input_of, evaluating
from hsirestore._core.seeding import seed_for_scene, seed_from, seeded
from hsirestore._core.values import check_scale
from hsirestore.comparing.scoring import Scorer, Scores
from hsirestore.comparing.table import Comparison, Trial
from hsirestore.datasets import StoredPairs
from hsirestore.datasets.images import Image, Scaling, images_of
from hsirestore.datasets.scenes import Scenes, entries_of
from hsirestore.metrics.protocols import ProtocolName
from hsirestore.metrics.record import USUAL

Step = Callable[[Tensor], Any]


def compare(
    methods: Mapping[str, Callable[..., Any]],
    scenes: Scenes | StoredPairs,
    degradations: Mapping[str, Step] | Iterable[str | Step] | str | Step | None = None,
    seeds: int | Sequence[int] = 3,
    *,
    scores: Scores = USUAL,
    data_range: Scaling = None,
    clamp: bool = False,
    scale: float | None = None,
    protocol: ProtocolName | None = None,
    variable: str | None = None,
    band_axis: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Degrade each scene once for each seed, give that same cube to every method, and score what comes back.

    A method that fails is reported in the table and by a warning, and the others go on.

    Args:
        methods: Under their names. A function gets a `(bands, h, w)` float32 tensor on the CPU, with NaN for no-data.
            A module gets a batch of one without gaps, on its own device and in evaluation mode.
        scenes: As for `Patches`, as are `variable`, `band_axis` and `data_range`; in a mapping, under their names. Bad
            bands are left out. Or a `StoredPairs`, whose whole inputs and guides go to the methods.
        degradations: Under their names, or in a list: modules, functions of such a tensor, or names of
            `degrade.PRESETS`. torch's own generator is seeded for them. If one returns a tuple, such as
            `(coarse, guide)`, each method gets all of it. Stored pairs need none, and any is applied to their inputs.
        seeds: How many, or which.
        scores: Any of the six of `evaluate`, `"mrae"`, `"uiqi"` and `"q2n"`. A mapping may also give functions or
            modules of `(result, truth)`, which are called as the methods are.
        clamp: Clamp each result to [0, 1] before it is scored.
        scale: For ERGAS, if the shapes do not tell it, as with inputs that were already enlarged.
        protocol: As for `evaluate`.
        progress: Show a bar if the work takes long.

    Examples:
        >>> table = compare({"Noisy": nn.Identity()}, torch.rand(31, 64, 64), "gaussian-30", scores=["psnr"])
        >>> round(table["Noisy", "gaussian-30"].mean["psnr"], 1)
        18.6
    """
    if not isinstance(methods, Mapping) or not methods or not all(map(callable, methods.values())):
        raise TypeError(f'methods must map names to functions or modules, such as {{"Ours": network}}; got {methods!r}')
    if degradations is None and isinstance(scenes, StoredPairs):
        degradations = {"stored": nn.Identity()}
    named, scorer = _named_degradations(degradations), Scorer(scores, clamp, scale, protocol)
    seeds = seeds if isinstance(seeds, Iterable) else range(check_integer("seeds", seeds))
    if not (seeds := list(dict.fromkeys(check_integer("seeds", seed, 0) for seed in seeds))):
        raise ValueError("seeds must not be empty")
    groups = _named_images(scenes, data_range, variable, band_axis)

    trials, failures, flops = list[Trial](), dict[tuple[str, str], str](), dict[object, int | None]()
    total, draws = len(groups) * len(named) * len(seeds), _draws(groups, named, seeds)
    bar = tqdm(draws, "comparing", total, leave=False, disable=not progress, unit="draw", delay=2)
    for scene, truth, degradation, seed, inputs in bar:
        for name, method in methods.items():
            key, work = (str(name), degradation), (name, *(getattr(x, "shape", None) for x in inputs))
            if key in failures:
                continue
            try:
                with seeded(seed_from(seed)), evaluating(method):
                    result, seconds = _timed(method, _arguments(method, inputs))
                    figures = scorer.of(result, truth, inputs, groups[scene][-1].physical())
                    if work not in flops:
                        flops[work] = _flops(method, _arguments(method, inputs))
                trials.append(Trial(*key, scene, seed, figures, seconds, flops[work]))
            except Exception as error:
                failures[key] = f"{type(error).__name__} on scene {scene}: {error}"
    for (name, degradation), message in failures.items():
        warnings.warn(f"{name} failed under {degradation}, with {message}", stacklevel=2)
    counts = {
        str(name): sum(map(torch.numel, method.parameters())) if isinstance(method, nn.Module) else None
        for name, method in methods.items()
    }
    return Comparison(trials, counts, list(named), scorer.formats, failures)


def _named_images(
    scenes: Scenes | StoredPairs, data_range: Scaling, variable: str | None, band_axis: int | None
) -> dict[str, Sequence[Image]]:
    """Any stored inputs of each scene, and then its truth. A name that comes again gets a number."""
    groups: Sequence[Sequence[Image]]
    if not isinstance(scenes, StoredPairs):
        groups = [[image] for image in images_of(entries_of(scenes, variable, band_axis), data_range, None)]
    elif (data_range, variable, band_axis) == (None, None, None):
        groups = scenes.images
    else:
        raise ValueError("a StoredPairs has its own data_range, variable and band_axis, so leave those out")
    named, counts = dict[str, Sequence[Image]](), Counter[str]()
    for *inputs, truth in groups:
        with prefixing_errors(f"scene {truth.name}: "):  # now, so that the last cannot spoil the work on all the others
            check_scale(truth.read(), None if isinstance(truth.scaling, str) else truth.scaling or 1.0)
        truth.low_and_span()
        counts[truth.name] += 1
        named[truth.name if counts[truth.name] == 1 else f"{truth.name} ({counts[truth.name]})"] = [*inputs, truth]
    return named


def _named_degradations(given: Any) -> dict[str, Step]:
    if not isinstance(given, Mapping):
        listed = [given] if isinstance(given, str) or callable(given) else list(given or [])
        given = {item if isinstance(item, str) else getattr(item, "__name__", repr(item)): item for item in listed}
        if len(given) < len(listed):
            raise ValueError("two degradations have the same name; pass a mapping from names to degradations")
    named = {str(name): degrade.NoisePreset(item) if isinstance(item, str) else item for name, item in given.items()}
    if not named or not all(map(callable, named.values())):
        raise TypeError(f"degradations must be modules, functions or names of degrade.PRESETS, got {given!r}")
    return named


def _draws(
    groups: Mapping[str, Sequence[Image]], degradations: Mapping[str, Step], seeds: Sequence[int]
) -> Iterator[tuple[str, Tensor, str, int, tuple[Any, ...]]]:
    """A draw depends on the seed and the scene's name, so a table keeps its numbers when it gains a row."""
    for scene, images in groups.items():
        cubes = [image.whole() for image in images]
        for (name, degradation), seed in product(degradations.items(), seeds):
            with seeded(seed_for_scene(seed, scene)), torch.no_grad():
                degraded = degradation(cubes[0].clone())
            inputs = degraded if isinstance(degraded, tuple) else (degraded,)
            yield scene, cubes[-1], name, seed, (*inputs, *cubes[1:-1])


def _arguments(method: object, inputs: Sequence[Any]) -> list[Any]:
    """Copies, and for a module batches of one, without gaps."""

    def argument(x: Tensor) -> Tensor:
        if not isinstance(method, nn.Module):
            return x
        return as_input_of(method, fill_every_gap(x[None]) if x.ndim == 3 else x[None])

    return [argument(x.clone()) if isinstance(x, Tensor) else x for x in inputs]


def _timed(method: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Tensor, float]:
    """The result as `(bands, H, W)` on the CPU, and the seconds until it arrived there."""
    with torch.set_grad_enabled(not isinstance(method, nn.Module)):  # a function may optimise, as a deep prior does
        start = time.perf_counter()
        result = moved(torch.as_tensor(method(*arguments)).detach(), CPU, torch.float32)
        seconds = time.perf_counter() - start
    return result[0] if result.ndim == 4 and len(result) == 1 else result, seconds


def _flops(method: object, arguments: Sequence[Any]) -> int | None:
    """Of the convolutions, products of matrices and attention in one call, at two for each multiply-add."""
    if not isinstance(method, nn.Module):
        return None
    from torch.utils.flop_counter import FlopCounterMode

    missing = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    counter = FlopCounterMode(display=False, custom_mapping=missing)
    with suppress(Exception), warnings.catch_warnings(), torch.no_grad(), torch.compiler.set_stance("force_eager"):
        warnings.simplefilter("ignore")  # the timed call has given the module's own
        with BaseTorchFunctionMode(), counter:  # under any such mode, torch's transformer layers leave their fused path
            method(*arguments)
        return counter.get_total_flops()
    return None  # a module that cannot be counted still has its scores


def _attention_flops(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
