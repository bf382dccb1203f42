"""What blocks and networks are built on: the check of their input, and the records of how they were built."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from hsirestore._core.checks import check_integer
from hsirestore.models._layers import channels_last

RECORD = "arithmetic"
Model = TypeVar("Model", bound=nn.Module)


def check_input(module: nn.Module, x: Tensor, layout: str, channels: int | None) -> None:
    """Check `x` against a layout such as `"N, bands, H, W"`, whose second axis must have `channels` entries."""
    if isinstance(x, Proxy):
        return
    name, axes = type(module).__name__, layout.split(", ")
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} takes a torch.Tensor, got {type(x).__name__}")
    if not x.is_floating_point():
        raise TypeError(f"{name} takes floating-point values, got {x.dtype}")
    if x.ndim != len(axes) or x.numel() == 0:
        raise ValueError(f"{name} takes a non-empty ({layout}) tensor, got shape {tuple(x.shape)}")
    if channels is not None and x.shape[1] != channels:
        found = f"{x.shape[1]} in a ({layout}) tensor of shape {tuple(x.shape)}"
        raise ValueError(f"{name} was built for {axes[1]}={channels}, got {found}")


def check_multiple(dim: int, name: str, parts: int) -> None:
    if check_integer("dim", dim) % check_integer(name, parts):
        raise ValueError(f"dim must be a multiple of {name}, got dim={dim} and {name}={parts}")


class Network(nn.Module):
    """A network that `save` can describe. Its `__init__` hands over its `locals()` first, which become `config`."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self.config = {name: x for name, x in arguments.items() if name != "self" and not name.startswith("_")}
        for name in ("bands", "components", "dim", "depth", "groups"):  # a count, in every network that has it
            if name in arguments:
                self.config[name] = check_integer(name, arguments[name])

    def _check(self, x: Tensor) -> None:
        check_input(self, x, "N, bands, H, W", getattr(self, "bands", None))


def filled(model: Model, tensors: Mapping[str, Tensor]) -> Model:
    """A network from the meta device, with copies of `tensors` that keep their dtype and take its strides."""
    empty = model.state_dict()
    copies = {name: torch.empty_like(empty[name], dtype=x.dtype, device="cpu").copy_(x) for name, x in tensors.items()}
    model.load_state_dict(copies, assign=True)
    return model


class Block(nn.Module):
    """It calls each of its children, and never changes a child's output in place, so that hooks and pruning work."""

    __call__: Callable[..., Tensor]

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = check_integer("dim", dim)

    def _checked(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, dim, H, W", self.dim)
        return channels_last(x)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in vars(self).items() if type(size) is int)


class Recorded(Block):
    """A block whose buffer `arithmetic` holds a 1, each switch in `stated`, and any constants that the block adds.

    A block computes with that buffer, and never branches on it. So the arithmetic goes wherever the weights are copied:
    to other ranks, into a moving average, through a trace. The 1 gives the scale of an average that starts from zero.
    A switch that is `None` follows the weights. Weights without a record are from 0.2.0, and have `paper=True`.
    """

    stated: dict[str, bool | None]
    arithmetic: Tensor

    @property
    def paper(self) -> bool:
        return bool(self.arithmetic[1] > 0.5)

    def reset_parameters(self) -> None:
        self.arithmetic.copy_(self._record({"paper": False}, self.arithmetic))

    def _state(self, **switches: bool | None) -> None:
        self.stated = switches
        self.register_buffer(RECORD, self._record({"paper": False}, torch.empty(0)))

    def _entries(self, switches: dict[str, bool]) -> list[float]:
        """What follows the 1."""
        raise NotImplementedError

    def _record(self, unstated: dict[str, bool], like: Tensor) -> Tensor:
        stated = {name: value for name, value in self.stated.items() if value is not None}
        return like.new_tensor([1, *self._entries(unstated | stated)])

    def _saved(self, state_dict: dict[str, Any], prefix: str) -> list[int]:
        record = state_dict[prefix + RECORD]
        if record.shape != self.arithmetic.shape or not (record.isfinite().all() and record[0] > 0):
            raise ValueError(f"{prefix}{RECORD} is damaged, or from a later release: {record}")
        unit, *entries = record.tolist()
        return [round(entry / unit) for entry in entries]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        first = next((name for name, _ in self.named_parameters() if "weight" in name), "")
        record, weight = state_dict.get(prefix + RECORD), state_dict.get(prefix + first)
        if record is not None and not record.is_meta:
            saved = dict(zip(self.stated, map(bool, self._saved(state_dict, prefix)), strict=False))
            for name, value in self.stated.items():
                if value not in (None, saved[name]):
                    raise RuntimeError(
                        f"{prefix}{RECORD} was saved with {name}={saved[name]}, but this block has {name}={value}; "
                        f"leave {name} unstated, and it follows the weights"
                    )
            state_dict[prefix + RECORD] = self._record(saved, record)
        elif record is None and weight is not None:
            state_dict[prefix + RECORD] = self._record({"paper": True}, weight)
        super()._load_from_state_dict(state_dict, prefix, *rest)
