"""Overlapping cross-attention (OCA)."""

from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hsirestore._core.checks import check_integer, check_number
from hsirestore._core.tracing import is_traced, one_fx_node
from hsirestore.models._attend import attend
from hsirestore.models._base import RECORD, Recorded, check_multiple
from hsirestore.models._layers import branch_gain, conv1x1, cropped_like, windows_across

# Keys and values in flight at once: about a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 2**20, 2**26


class OverlappingCrossAttention(Recorded):
    """OCA, SSAformer's equation 5: `softmax(Q Kᵀ / √d + B) V` within windows.

    Each `window` × `window` tile of queries attends to the keys and values of a wider window around it, of side
    `window + ⌊overlap · window⌋`, as far as that lies on the image. `B` is a learned bias for each relative position.
    Maps `(N, dim, H, W)` to the same shape, at any height and width. Use it as `x + block(x)`: its last layer starts
    at `init_scale` times the usual size, 0.02 by default.

    With `paper=True` it also attends to zeros beyond the image, and starts at full size. Trained on small patches, it
    then leans on zeros that the inside of a large image lacks. Unless you state `paper`, it follows the weights that
    you load.

    >>> OverlappingCrossAttention(16, heads=2)(torch.rand(1, 16, 7, 12)).shape
    torch.Size([1, 16, 7, 12])
    """

    def __init__(
        self,
        dim: int,
        *,
        heads: int = 4,
        window: int = 5,
        overlap: float = 0.5,
        init_scale: float | None = None,
        paper: bool | None = None,
    ) -> None:
        super().__init__(dim)
        check_multiple(dim, "heads", heads)
        self.heads, self.window = int(heads), check_integer("window", window, 1, 64)
        self.key_window = self.window + int(check_number("overlap", overlap, 0, 2) * window)
        self._state(paper=paper)
        self.qkv = conv1x1(dim, 3 * dim)
        self.project = conv1x1(dim, dim, gain=branch_gain(paper, init_scale))
        self.position_table = nn.Parameter(torch.empty((self.window + self.key_window - 1) ** 2, heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.normal_(self.position_table, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self._checked(x))
        bias = _position_bias(self.position_table, self.window, self.key_window)
        record = None if self.stated["paper"] else self.arithmetic  # the paper hides no key
        return self.project(_within_windows(qkv, bias, self.window, self.key_window, record))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "stated" not in state:  # pickled by 0.2.0
            self._state(paper=True)
            self.arithmetic = self.arithmetic.to(self.position_table)

    def _entries(self, switches: dict[str, bool]) -> list[float]:
        return [switches["paper"], self.window, self.key_window]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (table := state_dict.get(f"{prefix}position_table")) is not None:
            here = f"this block has window={self.window}, keys {self.key_window} wide and heads={self.heads}"
            if prefix + RECORD in state_dict and not table.is_meta:
                _, window, key_window = self._saved(state_dict, prefix)
                if (window, key_window) != (self.window, self.key_window):
                    saved = f"window={window} and an overlap that makes keys {key_window} wide"
                    raise RuntimeError(f"{prefix}position_table was saved with {saved}, but {here}")
            if table.shape != self.position_table.shape:
                saved = f"another window, overlap or number of heads, for its shape is {tuple(table.shape)}"
                raise RuntimeError(f"{prefix}position_table was saved with {saved}; {here}")
        super()._load_from_state_dict(state_dict, prefix, *rest)


@one_fx_node
def _within_windows(qkv: Tensor, bias: Tensor, window: int, key_window: int, record: Tensor | None) -> Tensor:
    """From `(N, 3 · dim, H, W)` to `(N, dim, H, W)`."""
    height, width = qkv.shape[2:]
    dim, heads, bias = int(qkv.shape[1]) // 3, int(bias.shape[1]), bias.to(qkv.dtype)
    down, across = windows_across(height, window), windows_across(width, window)
    below, right = down * window - height, across * window - width
    sizes = {"i": down, "j": across, "h": window, "w": window, "heads": heads}  # i × j windows of h × w pixels

    q, kv = qkv.permute(0, 2, 3, 1).split([dim, 2 * dim], 3)
    queries = F.pad(q, (0, 0, 0, right, 0, below))
    queries = rearrange(queries, "n (i h) (j w) (heads c) -> (n i j) heads (h w) c", **sizes)
    rows = F.pad(kv.flatten(0, 2), (0, 0, 1, 0))  # row 0 stands for every place beyond the image
    keys = _key_rows(qkv, window, key_window, below, right)

    def attended(query: Tensor, keys: Tensor) -> Tensor:
        gathered = rows.index_select(0, keys.flatten()).view(-1, key_window**2, 2, heads, dim // heads)
        key, value = (part.transpose(1, 2) for part in gathered.unbind(2))
        hidden = None if record is None else (keys == 0) & (record[1] < 0.5)
        if hidden is not None and torch.compiler.is_compiling():  # a spare window lies wholly beyond the image
            hidden = hidden & ~hidden.all(1, keepdim=True)
        return attend(query, key, value, bias, hidden)

    # Where every activation is kept, chunks save no memory. In a graph, they would fix its size.
    if torch.compiler.is_compiling() or is_traced() or qkv.requires_grad:
        mixed = attended(queries, keys)
    else:
        step = max(1, (_CPU_CHUNK if qkv.is_cpu else _GPU_CHUNK) // (2 * dim * key_window**2))
        mixed = torch.cat([attended(*chunk) for chunk in zip(queries.split(step), keys.split(step), strict=True)])

    mixed = rearrange(mixed, "(n i j) heads (h w) c -> n (i h) (j w) (heads c)", **sizes)
    return cropped_like(mixed.permute(0, 3, 1, 2), qkv)


def _key_rows(x: Tensor, window: int, key_window: int, below: int, right: int) -> Tensor:
    """The pixels of each key window as `(windows, key_window²)`, counted from 1. Those beyond the image are 0."""
    images, _, height, width = x.shape
    before, after = (key_window - window) // 2, (key_window - window + 1) // 2
    numbers = torch.arange(1, images * height * width + 1, device=x.device).view(images, height, width)
    padded = F.pad(numbers, (before, after + right, before, after + below))
    return padded.unfold(1, key_window, window).unfold(2, key_window, window).reshape(-1, key_window**2)


@one_fx_node
def _position_bias(table: Tensor, window: int, key_window: int) -> Tensor:
    """`(1, heads, window², key_window²)`, gathered from the table by the key's offset from the query."""
    side = window + key_window - 1
    offsets = torch.arange(side**2, device=table.device).view(side, side)
    index = offsets.unfold(0, key_window, 1).unfold(1, key_window, 1).flip(0, 1)
    heads_first = table.flatten().view(side**2, -1).T.contiguous()  # by way of 1-D, its gradient gets its strides
    return heads_first.index_select(1, index.flatten()).view(1, -1, window**2, key_window**2)
