"""Another kind of degradation for each image."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from hsirestore._core.checks import check_number
from hsirestore._core.devices import CPU, is_readable, uploaded
from hsirestore._core.layout import check_shape
from hsirestore.degrade._random import Drawn, checked_generator
from hsirestore.degrade.base import Degradation, draw


def _one_of(cube: Any, degradations: nn.ModuleList, weights: Any = None, generator: Any = None) -> Any:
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
    records: list[Drawn] = [{} for _ in degradations]

    def run(number: int, part: Any) -> Any:
        if drawn is None:
            return degradations[number](part)
        result, records[number] = draw(degradations[number], part)
        return result

    if is_tensor and not is_readable(choice):  # on a GPU or in a graph, so each degradation gets every image
        choice = uploaded(choice, device)
        result = _merged(partial(_selected, choice), [run(n, cube) for n in range(len(degradations))], False)
    else:
        chosen = choice.tolist()
        groups = [[image for image, own in enumerate(chosen) if own == n] for n in range(len(degradations))]
        parts = [run(n, cube if len(own) == len(chosen) else _at(cube, own)) for n, own in enumerate(groups) if own]
        result = _merged(partial(_in_order, chosen), parts, is_batch)
        for number, own in enumerate(groups if drawn is not None else []):
            if not own:  # it still gets an image, so that the record always has the same names
                run(number, cube[:1] if is_batch else cube)
            places = [own.index(image) if image in own else 0 for image in range(len(chosen))]
            records[number] = {name: _at(value, places) for name, value in records[number].items()}
    if drawn is not None:
        drawn["choice"] = choice = uploaded(choice, device)
        for number, record in enumerate(records):
            for name, value in record.items():
                blank = torch.nan if value.is_floating_point() else -1 if value.dtype == torch.int64 else False
                drawn[f"{number}.{name}"] = value.masked_fill(_along_images(choice != number, value), blank)
    return result


class RandomChoice(Degradation, function=_one_of):
    """Give each image one of these modules or functions, as often as its weight says. They must all return one shape.

    Each may get any part of a batch, so none can have a mask or a σ for each of its images. `nn.Identity()` leaves an
    image as it is, and `generator` serves the choice alone. `draw` gives each image's `"choice"`, and what the modules
    drew. For the images that a module did not get, that is NaN, false, or a choice of −1.

    >>> from hsirestore.degrade import GaussianNoise, PoissonNoise
    >>> list(RandomChoice([GaussianNoise(0.1), PoissonNoise(30)], weights=[3, 1]).draw(torch.rand(8, 31, 16, 16))[1])
    ['choice', '0.sigma']
    """

    degradations: Iterable[Callable[[Any], Any]]
    weights: Sequence[float] | Tensor | None = None
    _: KW_ONLY
    generator: Generator | None = None

    def __post_init__(self) -> None:
        given = list(self.degradations) if isinstance(self.degradations, Iterable) else []
        if not given or not all(map(callable, given)):
            raise TypeError(f"degradations must be a list of modules or functions, got {self.degradations!r}")
        self.degradations = nn.ModuleList(each if isinstance(each, nn.Module) else _Function(each) for each in given)
        self.weights = self.weights.tolist() if isinstance(self.weights, Tensor) else self.weights
        super().__post_init__()


class _Function(nn.Module):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, cube: Any) -> Any:
        return self.function(cube)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


def _edges(weights: Sequence[float] | None, count: int) -> list[float]:
    """Where each degradation's share of [0, 1) ends, but for the last."""
    shares = [1.0] * count if weights is None else [check_number("weights", weight) for weight in weights]
    if len(shares) != count or not any(shares):
        raise ValueError(f"weights must have one for each of {count} degradations, and not all 0; got {weights}")
    return [sum(shares[:number]) / sum(shares) for number in range(1, count)]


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


def _selected(choice: Tensor, results: Sequence[Tensor]) -> Tensor:
    result = results[0]
    for number, other in enumerate(results[1:], 1):
        result = torch.where(_along_images(choice == number, other), other, result)
    return result


def _in_order(choice: list[int], groups: Any) -> Any:
    joined = torch.cat(groups) if isinstance(groups[0], Tensor) else np.concatenate(groups)
    return _at(joined, np.argsort(np.argsort(choice, kind="stable")).tolist())


def _at(batch: Any, images: list[int]) -> Any:
    if not isinstance(batch, Tensor):
        return batch[images]
    return batch.index_select(0, uploaded(torch.tensor(images, device=CPU), batch.device))


def _along_images(flags: Tensor, like: Tensor) -> Tensor:
    return flags.view(-1, *[1] * (like.ndim - 1))
