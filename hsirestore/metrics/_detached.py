"""A score has no gradient, so inside a loss it would be silently without effect. This makes that an error."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def detached(score: Tensor, cubes: Sequence[Tensor], name: str, loss: str | None) -> Tensor:
    """The `score` of these `cubes`, marked if a gradient could be expected of it. In a compiled graph it has one."""
    is_training = torch.is_grad_enabled() and any(cube.requires_grad for cube in cubes)
    if not is_training or torch.compiler.is_compiling() or type(score) is not Tensor:
        return score
    instead = f"losses.{loss}" if loss else "one of hsirestore.losses, such as losses.SSIMLoss"
    marked: Tensor = _marked(
        score,
        f"metrics.{name} has no gradient, so it would have no effect on training. To train on it, use {instead}. "
        "To use it as a constant, call .detach() on it.",
    )
    return marked


class DetachedScore(Tensor):
    """A plain tensor in all but this: neither it nor what is computed from it may enter an autograd graph."""

    advice: str

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        advice = next(x.advice for x in _leaves([*args, *kwargs.values()]) if isinstance(x, DetachedScore))
        if func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            raise RuntimeError(advice)
        result = Tensor.__torch_function__(func, (), tuple(args), kwargs)  # type: ignore[no-untyped-call]
        if func is Tensor.detach:
            return result
        changed = args[:1] if result is None else result  # an assignment gives nothing back
        if any(isinstance(x, Tensor) and _requires_grad(x) for x in _leaves(changed)):
            raise RuntimeError(advice)
        return _marked(result, advice)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.detach())

    def __format__(self, spec: str) -> str:
        return format(self.detach(), spec)


def _requires_grad(x: Tensor) -> bool:
    return (x.as_subclass(Tensor) if isinstance(x, DetachedScore) else x).requires_grad


def _leaves(x: Any) -> list[Any]:
    return [leaf for each in x for leaf in _leaves(each)] if isinstance(x, (list, tuple)) else [x]


def _marked(result: Any, advice: str) -> Any:
    if isinstance(result, (list, tuple)):
        return type(result)([_marked(each, advice) for each in result])
    if type(result) is not Tensor or not result.is_floating_point():
        return result
    marked = result.as_subclass(DetachedScore)
    marked.advice = advice
    return marked
