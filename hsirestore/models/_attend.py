"""Softmax attention among many small sets of pixels."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hsirestore._core.fused import fused_or_plain
from hsirestore._core.tracing import is_exporting, is_traced, one_fx_node

_FEW_PAIRS = 1024  # of a query and a key; with so few, a CPU's fused attention takes twice the time
_CPU_SCORES = 2**22  # in flight at once in the plain formula: about a CPU's last cache
_MAX_SETS = 65535  # CUDA's fused kernels put the batch on a grid axis of this length


@one_fx_node
def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, hidden: Tensor | None = None
) -> Tensor:
    """`softmax(Q Kᵀ / √d + bias) V`, of `(sets, heads, pixels, d)` tensors.

    `bias` is `(1, heads, queries, keys)`. `hidden`, `(sets, keys)`, is true for the keys to ignore, and never for all.
    """
    is_plain = query.is_cpu and not torch.compiler.is_compiling() and _is_faster_plain(query, key, bias)

    def attended(sets: slice, *inputs: Tensor) -> Tensor:
        ignored = None if hidden is None else hidden[sets]
        plain, fused = partial(_plain, hidden=ignored), partial(_fused, hidden=ignored)
        inputs = inputs if bias is None else (*inputs, bias)
        return plain(*inputs) if is_plain else fused_or_plain(fused, plain, *inputs)

    sets, heads, queries = query.shape[:3]
    step = max(1, _CPU_SCORES // (heads * queries * key.shape[2])) if is_plain else _MAX_SETS
    if is_traced() or is_exporting() or sets <= step:  # the number of parts would fix such a graph's size
        return attended(slice(None), query, key, value)
    parts = zip(query.split(step), key.split(step), value.split(step), strict=True)
    return torch.cat([attended(slice(n * step, (n + 1) * step), *part) for n, part in enumerate(parts)])


def _is_faster_plain(query: Tensor, key: Tensor, bias: Tensor | None) -> bool:
    """On a CPU, whose fused kernel has no gradient for the bias."""
    return query.shape[2] * key.shape[2] <= _FEW_PAIRS or (bias is not None and bias.requires_grad)


def _plain(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, *, hidden: Tensor | None) -> Tensor:
    scores: Tensor = (query * int(query.shape[3]) ** -0.5) @ key.mT
    if bias is not None:
        scores = scores + bias
    if hidden is not None:
        scores = scores + _penalty(hidden, scores)[:, None, None]
    return scores.softmax(-1).to(value.dtype) @ value


def _fused(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, *, hidden: Tensor | None) -> Tensor:
    """CUDA's kernels need a head size that is a multiple of 8, and zeros change no dot product.

    The first spare channel hides keys: it is 1 in each query, and the lowest float in a hidden key. A mask would take
    as much memory as all the scores, which the kernel is there to avoid.
    """
    size = query.shape[3]
    spare = -size % 8 if hidden is None else 8 - size % 8
    if spare:
        extra = key.new_zeros(1) if hidden is None else F.pad(_penalty(hidden, key)[:, None, :, None], (0, spare - 1))
        key = torch.cat([key, extra.expand(*key.shape[:3], spare)], 3)
        query, value = F.pad(query, (0, spare), value=1.0), F.pad(value, (0, spare))
    return F.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=size**-0.5)[..., :size]


def _penalty(hidden: Tensor, like: Tensor) -> Tensor:
    return hidden.to(like.dtype) * torch.finfo(like.dtype).min
