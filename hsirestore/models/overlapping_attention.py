"""Overlapping cross-attention (OCA)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer, check_number
from hsirestore._core.tracing import is_traced, one_fx_node
from hsirestore.models._layers import attend, channels_last, check_input, windows_across

# Keys and values in flight at once: about a CPU's cache, or enough to keep a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 2**20, 2**26
_MAX_WINDOWS = 2**15  # CUDA's fused kernels put the batch on a grid axis of 65,535


class OverlappingCrossAttention(nn.Module):
    """OCA, SSAformer's equation 5: `softmax(Q Kᵀ / √d + B) V` within windows.

    Each `window` × `window` tile of queries attends to the keys and values of a wider window around it, of side
    `window + ⌊overlap · window⌋`. Keys and values beyond the image are zero, and `B` is a learned bias for each
    relative position. Maps `(N, dim, H, W)` to the same shape, at any height and width.

    >>> OverlappingCrossAttention(16, heads=2)(torch.rand(1, 16, 7, 12)).shape
    torch.Size([1, 16, 7, 12])
    """

    def __init__(self, dim: int, *, heads: int = 4, window: int = 5, overlap: float = 0.5) -> None:
        super().__init__()
        self.dim, self.heads = check_integer("dim", dim), check_integer("heads", heads)
        if dim % heads:
            raise ValueError(f"dim must be a multiple of heads, got dim={dim} and heads={heads}")
        self.window = check_integer("window", window, 1, 64)
        self.key_window = self.window + int(check_number("overlap", overlap, 0, 2) * window)
        self.qkv = nn.Conv2d(dim, 3 * dim, 1)
        self.project = nn.Conv2d(dim, dim, 1)
        self.position_table = nn.Parameter(torch.empty((self.window + self.key_window - 1) ** 2, heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.position_table, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, dim, H, W", self.dim)
        bias = _position_bias(self.position_table, self.window, self.key_window)
        result: Tensor = self.project(_within_windows(self.qkv(channels_last(x)), bias, self.window, self.key_window))
        return result

    def extra_repr(self) -> str:
        return f"dim={self.dim}, heads={self.heads}, window={self.window}, key_window={self.key_window}"


@one_fx_node
def _within_windows(qkv: Tensor, bias: Tensor, window: int, key_window: int) -> Tensor:
    """From `(N, 3 · dim, H, W)` to `(N, dim, H, W)`."""
    images, _, height, width = qkv.shape
    dim, heads = int(qkv.shape[1]) // 3, int(bias.shape[1])
    size, bias = dim // heads, bias.to(qkv.dtype)

    # One row for each pixel, and a last row of zeros that stands for every place beyond the image.
    rows = qkv.permute(0, 2, 3, 1).reshape(-1, 3, heads, size)
    # CUDA's fused kernels need a head size that is a multiple of 8, and zeros change no dot product.
    spare = 0 if is_traced() else -size % 8  # but FLOP counters would count them
    q, kv = (F.pad(part, (0, spare, 0, 0, 0, 0, 0, 1)).contiguous() for part in rows.split([1, 2], 1))

    def attended(queries: Tensor, keys: Tensor) -> Tensor:
        """In the windows with these rows of `q` and `kv`, as `(windows, window², heads, head size)`."""
        query = q.index_select(0, queries.flatten())[:, 0].unflatten(0, queries.shape).transpose(1, 2)
        key, value = kv.index_select(0, keys.flatten()).unflatten(0, keys.shape).permute(2, 0, 3, 1, 4).unbind()
        return attend(query, key, value, size**-0.5, bias).transpose(1, 2)[..., :size]

    queries, keys = (_window_pixels(qkv, window, side) for side in (window, key_window))
    # Where every activation is kept, chunks save no memory, so they are as large as a kernel takes.
    training = torch.is_grad_enabled() and qkv.requires_grad
    if torch.compiler.is_compiling() or (training and len(queries) <= _MAX_WINDOWS):  # chunks fix a graph's size
        mixed = attended(queries, keys)
    else:
        fitting = max(1, (_CPU_CHUNK if qkv.is_cpu else _GPU_CHUNK) // (2 * dim * key_window**2))
        step = _MAX_WINDOWS if training else min(fitting, _MAX_WINDOWS)
        mixed = torch.cat([attended(*chunk) for chunk in zip(queries.split(step), keys.split(step), strict=True)])

    mixed = mixed.reshape(-1, dim).index_select(0, _pixel_places(qkv, window))
    return mixed.view(images, height, width, dim).permute(0, 3, 1, 2)


def _window_pixels(x: Tensor, window: int, side: int) -> Tensor:
    """The flat index of each pixel in the square of `side` pixels around each window, as `(windows, side²)`."""
    images, _, height, width = x.shape
    down, across = windows_across(height, window), windows_across(width, window)
    within = torch.arange(side, device=x.device) - (side - window) // 2
    row = (torch.arange(down, device=x.device)[:, None] * window + within)[:, None, :, None]
    column = (torch.arange(across, device=x.device)[:, None] * window + within)[:, None, :]
    image = torch.arange(images, device=x.device)[:, None, None, None, None]
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    pixel = torch.where(inside, (image * height + row) * width + column, images * height * width)
    return pixel.reshape(-1, side * side)


def _pixel_places(x: Tensor, window: int) -> Tensor:
    """Where each pixel of the images lies among the flattened query windows."""
    images, _, height, width = x.shape
    down, across = windows_across(height, window), windows_across(width, window)
    image = torch.arange(images, device=x.device)[:, None, None]
    row, column = torch.arange(height, device=x.device)[:, None], torch.arange(width, device=x.device)
    number = (image * down + row // window) * across + column // window
    return ((number * window + row % window) * window + column % window).flatten()


@one_fx_node
def _position_bias(table: Tensor, window: int, key_window: int) -> Tensor:
    """`(1, heads, window², key_window²)`, gathered from the table by the key's offset from the query."""
    device, side = table.device, window + key_window - 1
    offset = torch.arange(key_window, device=device) + torch.arange(window - 1, -1, -1, device=device)[:, None]
    index = offset[:, None, :, None] * side + offset[:, None, :]
    return table.T.contiguous().index_select(1, index.flatten()).view(1, -1, window**2, key_window**2)
