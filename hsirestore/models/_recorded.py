"""Blocks whose `state_dict` records the arithmetic that their weights were trained with."""

from typing import Any

import torch
from torch import Tensor, nn

RECORD = "arithmetic"


class Recorded(nn.Module):
    """The buffer `arithmetic` holds a 1, each switch in `stated`, and any constants that the block adds.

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
