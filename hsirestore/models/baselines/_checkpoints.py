"""How a baseline describes its authors' checkpoints."""

import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from hsirestore.models._base import Network

TRANSFORMER_NAMES = {"attention_norm": "norm1", "mlp_norm": "norm2", "mlp.0": "mlp.fc1", "mlp.2": "mlp.fc2"}


class Checkpoint(dict[str, Tensor]):
    """The authors' tensors, under their keys."""

    def __missing__(self, key: str) -> Tensor:
        raise ValueError(f"it has no {key}")

    def channels(self, key: str) -> tuple[int, int]:
        """The first two axes of a weight, which for a layer are its outputs and its inputs."""
        if len(shape := self[key].shape) < 2 or 0 in shape:
            raise ValueError(f"its {key} cannot have shape {tuple(shape)}")
        return shape[0], shape[1]

    def count(self, prefix: str) -> int:
        """Of the numbered layers under `prefix`."""
        return len({found[0] for key in self if (found := re.match(rf"{re.escape(prefix)}\.\d+", key))})

    def zoom(self, prefix: str) -> int:
        """The factor by which the convolutions and pixel shuffles under `prefix` enlarge."""
        convs = (self.channels(f"{prefix}.{2 * number}.weight") for number in range(self.count(prefix)))
        return math.prod(round(math.sqrt(outputs / inputs)) for outputs, inputs in convs)


class Baseline(Network):
    """`their_names` turns our keys into the authors': each regular expression in it is replaced once, in order."""

    their_names: ClassVar[Mapping[str, str]]
    their_prefix = ""  # a regular expression for what may stand before their keys

    @staticmethod
    def arguments_in(theirs: Checkpoint) -> dict[str, Any]:
        return {}  # those that the shapes tell

    def converted(self, key: str, tensor: Tensor) -> Tensor:
        return tensor  # from their layout to ours; `key` is theirs
