"""A score has no gradient, so inside a loss it would be silently without effect. This makes that an error."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

_DETACHING = ("detach", "data", "_base", "grad")  # functions and attributes that give a plain tensor
_SHOWING = (Tensor.__reduce_ex__, Tensor.__repr__, Tensor.__format__)  # which are given a plain tensor
_ASSIGNING = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


def detached(score: Tensor, cubes: Sequence[Tensor], name: str, loss: str | None) -> Tensor:
    """The `score` of these `cubes`, marked if a gradient could be expected of it. In a compiled graph it has one."""
    if not (torch.is_grad_enabled() and any(cube.requires_grad for cube in cubes)) or torch.compiler.is_compiling():
        return score
    with suppress(RuntimeError):  # a subclass that wraps other tensors cannot become a plain one
        score = score.as_subclass(Tensor).clone()
    instead = f"losses.{loss}" if loss else "one of hsirestore.losses, such as losses.SSIMLoss"
    _mark(
        score,
        f"metrics.{name} has no gradient, so it would have no effect on training. To train on it, use {instead}. "
        "To use it as a constant, call .detach() on it.",
    )
    return score


class DetachedScore(Tensor):
    """A plain tensor in all but this: nothing that is computed from it, or assigned it, may enter an autograd graph."""

    advice: str

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _SHOWING:
            return func(args[0].detach(), *args[1:], **kwargs or {})
        inputs = _tensors([*args, *(kwargs or {}).values()])
        if func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            raise RuntimeError(_advice(inputs))
        result = Tensor.__torch_function__(func, (), tuple(args), kwargs or {})  # type: ignore[no-untyped-call]
        if torch.compiler.is_compiling():  # which cannot follow a change of class
            if type(result) is Tensor and result.requires_grad:
                raise RuntimeError(_advice(inputs))
            return result
        name = getattr(getattr(func, "__self__", None), "__name__", "") if func.__name__ == "__get__" else func.__name__
        if name in _DETACHING or not torch.is_grad_enabled():
            return result
        is_in_place = name in (*_ASSIGNING, "__set__") or (name.endswith("_") and not name.endswith("__"))
        for output in inputs[:1] if is_in_place else _tensors(result):
            if is_in_place or not any(output is x for x in inputs):
                if (output.as_subclass(Tensor) if isinstance(output, DetachedScore) else output).requires_grad:
                    raise RuntimeError(_advice(inputs))
                _mark(output, _advice(inputs))
        return result

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()


def _tensors(x: Any) -> list[Tensor]:
    if isinstance(x, (list, tuple)):
        return [leaf for each in x for leaf in _tensors(each)]
    return [x] if isinstance(x, Tensor) else []


def _advice(inputs: list[Tensor]) -> str:
    return next(x.advice for x in inputs if isinstance(x, DetachedScore))


def _mark(x: Any, advice: str) -> None:
    if type(x) is Tensor and x.is_floating_point():
        x.__class__ = DetachedScore
        vars(x)["advice"] = advice
