"""Running every method on the same draws."""

import time
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from hsirestore import degrade, metrics
from hsirestore._core.checks import check_choice, check_integer, prefixing_errors
from hsirestore._core.devices import CPU, moved
from hsirestore._core.gaps import fill_every_gap
from hsirestore._core.layout import Array
from hsirestore._core.networks import as_input_of, evaluating
from hsirestore._core.values import check_scale
from hsirestore.comparing.table import FORMATS, Comparison, Trial
from hsirestore.cubes.lazy import in_memory
from hsirestore.cubes.scene import Scene
from hsirestore.cubes.units import physical_units
from hsirestore.cubes.white import white_of
from hsirestore.datasets.scenes import Entry, Scenes, entries_of, seeded
from hsirestore.metrics.protocols import ProtocolName, protocol_named
from hsirestore.metrics.record import USUAL

Step = Callable[[Tensor], Any]


def compare(
    methods: Mapping[str, Step],
    scenes: Scenes,
    degradations: Mapping[str, Step] | Iterable[str | Step] | str | Step,
    seeds: int | Sequence[int] = 3,
    *,
    scores: Sequence[str] = USUAL,
    data_range: float | None = None,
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
        scenes: A folder, files, or cubes of any kind; in a mapping, under their names. Bad bands are left out.
        degradations: Under their names, or in a list: modules, functions of such a tensor, or names of
            `degrade.PRESETS`. They should draw from torch's own generator, which is seeded for them.
        seeds: How many, or which.
        scores: Any of the six of `evaluate`, `"mrae"`, `"uiqi"` and `"q2n"`. ERGAS takes its scale from the shapes.
        data_range: What the scenes are divided by, so that they run from 0 to 1.
        protocol: As for `evaluate`.
        variable: Which array to take from a MAT or `.npz` file that holds several.
        band_axis: Where an array, or one in such a file, has its bands.
        progress: Show a bar if the work takes long.

    Examples:
        >>> table = compare({"Noisy": nn.Identity()}, torch.rand(31, 64, 64), "gaussian-30", scores=["psnr"])
        >>> round(table["Noisy", "gaussian-30"].mean["psnr"], 1)
        18.6
    """
    if not isinstance(methods, Mapping) or not methods or not all(map(callable, methods.values())):
        raise TypeError(f'methods must map names to functions or modules, such as {{"Ours": network}}; got {methods!r}')
    spoilers, entries = _named_degradations(degradations), entries_of(scenes, variable, band_axis)
    seeds = seeds if isinstance(seeds, Iterable) else range(check_integer("seeds", seeds))
    seeds = list(dict.fromkeys(check_integer("seeds", seed, 0) for seed in seeds))
    names = [check_choice("scores", name, list(FORMATS)) for name in ([scores] if isinstance(scores, str) else scores)]
    if not seeds or not names:
        raise ValueError(f"seeds and scores must not be empty, got {seeds} and {names}")
    in_radians = protocol_named(protocol).in_radians
    for entry in entries:  # so that the last scene cannot spoil the work on all the others
        _Truth.of(entry, data_range)

    trials, failures = list[Trial](), dict[tuple[str, str], str]()
    draws = _draws(entries, data_range, spoilers, seeds)
    total = len(entries) * len(spoilers) * len(seeds)
    for entry, truth, degradation, seed, degraded in tqdm(
        draws, "comparing", total, leave=False, disable=not progress, unit="draw", delay=2
    ):
        for name, method in methods.items():
            key = str(name), degradation
            if key in failures:
                continue
            try:
                with seeded(seed):
                    result, seconds = _timed(method, degraded)
                trials.append(Trial(*key, entry.name, seed, truth.scores(result, degraded, names, protocol), seconds))
            except Exception as error:
                failures[key] = f"{type(error).__name__} on scene {entry.name}: {error}"
    for (name, degradation), message in failures.items():
        warnings.warn(f"{name} failed under {degradation}, with {message}", stacklevel=2)
    counts = {str(name): _parameters(method) for name, method in methods.items()}
    return Comparison(counts, list(spoilers), names, trials, failures, in_radians)


class _Truth(NamedTuple):
    cube: Tensor  # (good bands, H, W), from 0 to 1
    units: Array | None  # the gain and offset that make it physical

    @staticmethod
    def of(entry: Entry, data_range: float | None) -> "_Truth":
        with entry.opened() as source, prefixing_errors(f"scene {entry.name}: "):
            white, units = white_of(source, data_range), physical_units(source.describe())
            good = slice(None) if source.bad_bands is None else (~in_memory(source.bad_bands)).nonzero()[0].tolist()
            cube = moved(source.read()[0, good].detach(), CPU, torch.float32)
            check_scale(cube, white)
            return _Truth(cube / white, None if units is None else units[:, good] * [[white], [1]])

    def scores(
        self, result: Tensor, degraded: Tensor, names: Sequence[str], protocol: ProtocolName | None
    ) -> dict[str, float]:
        (height, width), scale = self.cube.shape[1:], max(1, result.shape[-1] / degraded.shape[-1])
        if 0 <= result.shape[-2] - height < scale and 0 <= result.shape[-1] - width < scale:
            result = result[..., :height, :width]  # the reduced size was rounded up
        if result.shape != self.cube.shape:
            raise ValueError(
                f"the result must have the scene's shape, {tuple(self.cube.shape)}; got {tuple(result.shape)}"
            )
        pair: list[Any] = [result, self.cube]
        if self.units is not None:
            pair = [Scene(x.numpy(), scale_factor=self.units[0], offset=self.units[1]) for x in pair]
        scale = protocol_named(protocol).scale or scale
        return metrics.evaluate(*pair, scale=scale, scores=names, data_range=1, protocol=protocol).to_dict()


def _named_degradations(given: Any) -> dict[str, Step]:
    if not isinstance(given, Mapping):
        listed = [given] if isinstance(given, str) or callable(given) else list(given)
        given = {item if isinstance(item, str) else getattr(item, "__name__", repr(item)): item for item in listed}
        if len(given) < len(listed):
            raise ValueError("two degradations have the same name; pass a mapping from names to degradations")
    named = {str(name): degrade.NoisePreset(item) if isinstance(item, str) else item for name, item in given.items()}
    if not named or not all(map(callable, named.values())):
        raise TypeError(f"degradations must be modules, functions or names of degrade.PRESETS, got {given!r}")
    return named


def _draws(
    entries: list[Entry], data_range: float | None, degradations: Mapping[str, Step], seeds: Sequence[int]
) -> Iterator[tuple[Entry, _Truth, str, int, Tensor]]:
    """A draw depends on the seed and the scene's name, so a table keeps its numbers when it gains a row."""
    for entry in entries:
        truth = _Truth.of(entry, data_range)
        for (name, degradation), seed in product(degradations.items(), seeds):
            with seeded(seed, zlib.crc32(ascii(entry.name).encode())), torch.no_grad():
                degraded = degradation(truth.cube.clone())
            yield entry, truth, name, seed, degraded


def _timed(method: Step, degraded: Tensor) -> tuple[Tensor, float]:
    """The result as `(bands, H, W)` on the CPU, and the seconds until it arrived there."""
    x, is_module = degraded.clone(), isinstance(method, nn.Module)
    x = as_input_of(method, fill_every_gap(x[None])) if is_module else x
    with torch.set_grad_enabled(not is_module), evaluating(method):  # a function may optimise, as a deep prior does
        start = time.perf_counter()
        result = moved(torch.as_tensor(method(x)).detach(), CPU, torch.float32)
        seconds = time.perf_counter() - start
    return result[0] if result.ndim == 4 and len(result) == 1 else result, seconds


def _parameters(method: Step) -> int | None:
    return sum(parameter.numel() for parameter in method.parameters()) if isinstance(method, nn.Module) else None
