"""Another kind of degradation for each image."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Generator, Tensor, nn

from hsirestore._core.checks import check_number
from hsirestore._core.devices import CPU, is_readable, uploaded
from hsirestore._core.layout import check_shape
from hsirestore.degrade._random import Drawn, checked_generator
from hsirestore.degrade.base import RandomDegradation, draw

Outcome: TypeAlias = tuple[Any, Drawn]


def _one_of(cube: Any, degradations: nn.ModuleList, weights: Sequence[float] | None, generator: Any) -> Any:
    generator, drawn = checked_generator(generator)
    edges = _edges(weights, len(degradations))
    is_tensor, is_batch = isinstance(cube, Tensor), getattr(cube, "ndim", 3) == 4
    if is_tensor:
        check_shape("cube", tuple(cube.shape))
    elif is_batch and not isinstance(cube, np.ndarray):
        raise TypeError(f"RandomChoice takes a batch as a tensor or a NumPy array, got {type(cube).__name__}")
    device = cube.device if is_tensor else CPU
    shares = torch.rand(len(cube) if is_batch else 1, generator=generator, device=getattr(generator, "device", device))
    choice = sum((shares >= edge for edge in edges), torch.zeros_like(shares, dtype=torch.int64))

    def run(number: int, part: Any) -> Outcome:
        return (degradations[number](part), {}) if drawn is None else draw(degradations[number], part)

    if is_tensor and not is_readable(choice):
        result, records = _selected(cube, choice, [run(number, cube) for number in range(len(degradations))])
    else:
        result, records = _gathered(cube, is_batch, choice.tolist(), run, len(degradations), drawn is not None)
    if drawn is not None:
        drawn["choice"] = choice = uploaded(choice, device)
        for number, record in enumerate(records):
            for name, value in record.items():
                blank = torch.nan if value.is_floating_point() else -1 if value.dtype == torch.int64 else False
                drawn[f"{number}.{name}"] = value.masked_fill(_along_images(choice != number, value), blank)
    return result


class RandomChoice(RandomDegradation):
    """Give each image one of these degradations, which must all return one shape.

    `draw` gives each image's `"choice"`, and what the modules drew under names such as `"0.sigma"`. For the images
    that a module did not get, that is NaN, false, or a choice of −1.

    Args:
        degradations: Modules, or functions of a cube or a batch. `nn.Identity()` leaves an image as it is. Each may get
            any part of a batch, so none can have a mask or a σ for each of its images.
        weights: How likely each is; by default, equally.
        generator: For the choice alone.

    Examples:
        >>> from hsirestore.degrade import GaussianNoise, PoissonNoise
        >>> noise = RandomChoice([GaussianNoise(0.1), PoissonNoise(30)], weights=[3, 1])
        >>> list(noise.draw(torch.rand(8, 31, 16, 16))[1])
        ['choice', '0.sigma']
    """

    function = _one_of

    def __init__(
        self,
        degradations: Iterable[Callable[[Any], Any]],
        weights: Sequence[float] | Tensor | None = None,
        *,
        generator: Generator | None = None,
    ) -> None:
        given = list(degradations) if isinstance(degradations, Iterable) else []
        if not given or not all(map(callable, given)):
            raise TypeError(f"degradations must be a list of modules or functions, got {degradations!r}")
        modules = nn.ModuleList(each if isinstance(each, nn.Module) else _Function(each) for each in given)
        weights = weights.tolist() if isinstance(weights, Tensor) else weights
        super().__init__(degradations=modules, weights=weights, generator=generator)


class _Function(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, cube: Any) -> Any:
        return self.function(cube)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


def _selected(cube: Tensor, choice: Tensor, runs: list[Outcome]) -> tuple[Tensor, list[Drawn]]:
    """On a GPU or in a graph, the choice cannot be read. So each degradation has had every image."""
    choice = uploaded(choice, cube.device)

    def select(results: Any) -> Tensor:
        result: Tensor = results[0]
        for number, other in enumerate(results[1:], 1):
            result = torch.where(_along_images(choice == number, other), other, result)
        return result

    return _merged(select, [result for result, _ in runs], False), [record for _, record in runs]


def _gathered(
    cube: Any, is_batch: bool, choice: list[int], run: Callable[[int, Any], Outcome], count: int, has_records: bool
) -> tuple[Any, list[Drawn]]:
    """Each degradation gets just its own images. One that has none still gets one, if it is to fill a record."""
    groups = [[image for image, own in enumerate(choice) if own == number] for number in range(count)]
    runs = {
        n: run(n, cube if len(group) == len(choice) else _at(cube, group)) for n, group in enumerate(groups) if group
    }
    order = np.argsort(np.argsort(choice, kind="stable")).tolist()
    join: Any = torch.cat if isinstance(cube, Tensor) else np.concatenate
    result = _merged(lambda parts: _at(join(parts), order), [result for result, _ in runs.values()], is_batch)
    records = []
    for number, group in enumerate(groups if has_records else []):
        _, record = runs.get(number) or run(number, cube[:1] if is_batch else cube)
        places = [group.index(image) if image in group else 0 for image in range(len(choice))]
        records.append({name: _at(value, places) for name, value in record.items()})
    return result, records


def _edges(weights: Sequence[float] | None, count: int) -> list[float]:
    """Where each degradation's share of [0, 1) ends, but for the last."""
    shares = [1.0] * count if weights is None else [check_number("weights", weight) for weight in weights]
    if len(shares) != count or not any(shares):
        raise ValueError(f"weights must have one for each of {count} degradations, and not all 0; got {weights}")
    return [sum(shares[:number]) / sum(shares) for number in range(1, count)]


def _at(batch: Any, images: list[int]) -> Any:
    if not isinstance(batch, Tensor):
        return batch[images]
    return batch.index_select(0, uploaded(torch.tensor(images, device=CPU), batch.device))


def _along_images(flags: Tensor, like: Tensor) -> Tensor:
    return flags.view(-1, *[1] * (like.ndim - 1))


def _merged(merge: Callable[[Any], Any], results: Sequence[Any], differ_in_count: bool) -> Any:
    """Tuples, such as `(coarse, guide)`, are merged part by part."""
    if len(results) == 1:
        return results[0]
    if all(isinstance(result, tuple) for result in results):
        return tuple(_merged(merge, parts, differ_in_count) for parts in zip(*results, strict=True))
    shapes = [tuple(getattr(x, "shape", ())[differ_in_count:]) for x in results]
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"the degradations of a RandomChoice must return one shape, got {shapes}")
    return merge(results)
