"""What the scores take, and what a type checker should expect back."""

from collections.abc import Callable
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

from torch import Tensor

from hsirestore._core.layout import Array, SceneLike, Sliceable

CubeLike: TypeAlias = Tensor | Array | SceneLike | Sliceable
Range: TypeAlias = float | tuple[float, float] | Tensor | Literal["band_max"] | None
Result: TypeAlias = Tensor | float | Array
ByImage: TypeAlias = Literal["mean", "image"]
ByBand: TypeAlias = Literal["mean", "image", "band"]

Arguments = ParamSpec("Arguments")
ForTensors = TypeVar("ForTensors", covariant=True)
Unreduced = TypeVar("Unreduced", covariant=True)
Mean = TypeVar("Mean", covariant=True)


class Overloaded(Protocol[Arguments, ForTensors, Unreduced, Mean]):
    @overload
    def __call__(self, pred: Tensor, *args: Arguments.args, **kwargs: Arguments.kwargs) -> ForTensors: ...

    @overload
    def __call__(
        self, pred: CubeLike, *cubes: CubeLike, reduction: Literal["image", "band", "pixel"], **options: Any
    ) -> Unreduced: ...

    @overload
    def __call__(self, pred: CubeLike, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Mean: ...


def overloaded(
    score: Callable[Concatenate[CubeLike, Arguments], Result],
) -> Overloaded[Arguments, Tensor, Array, float]:
    """For type checkers: a tensor gives a tensor, and any other cube a float, or an array if it is not reduced."""
    return cast(Any, score)  # type: ignore[no-any-return]
