"""A gate on each channel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._base import Recorded
from hsirestore.models._layers import conv1x1
from hsirestore.models.deform_conv import DeformConv2d, deform_conv2d

_LEAK = 0.1
_UNCONFINED = 2.0**14  # so much room that `room · tanh(d / room)` is d to nine digits; float16 can hold it


class ChannelAttention(Recorded):
    """`x · sigmoid(DC(LeakyReLU(DC(mean of x))))`, a gate on each channel. Maps `(N, dim, H, W)` to the same shape.

    Args:
        deformable: Use the paper's 1×1 deformable convolutions (DC), and not plain ones.
        pool: The side of the grid of means. On the paper's single pixel, an offset can only fade the one sample. On a
            larger grid it can move, and the gate is averaged. The parameters are the same.
        confined: Keep each sample on that grid, and its mask from 0.5 to 1.5. Otherwise training often pushes the
            offsets off it, and the gate is a constant 0.5 for good. It is on, unless `paper` is.
        paper: Use the paper's ReLU, whose few units can all die, and its free offsets. Unless you state them, `paper`
            and `confined` follow the weights that you load.

    Examples:
        >>> ChannelAttention(16)(torch.rand(1, 16, 9, 9)).shape
        torch.Size([1, 16, 9, 9])
    """

    def __init__(
        self,
        dim: int,
        *,
        deformable: bool = True,
        pool: int = 1,
        confined: bool | None = None,
        paper: bool | None = None,
    ) -> None:
        super().__init__(dim)
        self.pool = check_integer("pool", pool, 1, 64)
        self.deformable, squeezed = deformable, max(dim // 30, 6)
        pointwise = conv1x1 if not deformable else _OnOnePixel if pool == 1 else _OnGrid
        self.add_module("0", pointwise(dim, squeezed))  # stored weights have these numbers in their keys
        self.add_module("2", pointwise(squeezed, dim))
        self.sigmoid = nn.Sigmoid()
        self._state(paper=paper, confined=confined if deformable else False)

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        squeeze, excite, sigmoid = self.children()
        record = _copied(x, self.arithmetic)
        curves = [record[4:]] if self.deformable else []
        hidden = squeeze(_pooled(x, self.pool), *curves)
        gate: Tensor = sigmoid(excite(F.prelu(hidden, record[3:4].to(hidden.dtype)), *curves))
        return x * (gate if self.pool == 1 else gate.mean((2, 3), keepdim=True))

    def _entries(self, switches: dict[str, bool]) -> list[float]:
        """The switches, the ReLU's leak, and the three rows of `_OnOnePixel`'s curves."""
        paper, confined = switches["paper"], switches.get("confined", not switches["paper"])
        room, spread = (0.5, 0.5) if confined else (_UNCONFINED, 1.0)
        unit, above, below = [room, room, 2], [-room, -room, spread], [room, room, spread]
        return [paper, confined, 0 if paper else _LEAK, *unit, *above, *below]


@one_fx_node
def _copied(x: Tensor, record: Tensor) -> Tensor:
    """For the backward pass, since `DistributedDataParallel` writes to every buffer in every call."""
    return record.to(torch.promote_types(x.dtype, torch.float32), copy=True)


@one_fx_node
def _pooled(x: Tensor, pool: int) -> Tensor:
    """`adaptive_avg_pool2d`, written with products so that it exports with a free height and width."""
    if pool == 1:
        return x.mean((2, 3), keepdim=True)
    cell = torch.arange(pool, device=x.device)
    for _ in range(2):
        size = x.shape[-1]
        pixel = torch.arange(size, device=x.device)[:, None]
        inside = ((pixel + 1) * pool > cell * size) & (pixel * pool < (cell + 1) * size)
        x = (x @ (inside.to(x.dtype) / inside.sum(0))).mT
    return x


class _OnOnePixel(DeformConv2d):
    """A 1×1 DC on a 1×1 map, in closed form.

    Beside that pixel there are only zeros, so an offset d fades it to `1 − room · tanh(|d| / room)`. The mask is
    `1 + spread · tanh(logit / 2)`. So all three factors are `1 + reach · tanh(p / unit)`, with one reach for p ≥ 0 and
    one below. That keeps a slope at zero, where `abs` has none and no offset would learn.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1, bias=False)
        self.predict.padding = 1

    def forward(self, input: Tensor, curves: Tensor) -> Tensor:  # type: ignore[override]
        predicted, (unit, above, below) = self.predict(input), curves.view(3, 3, 1, 1).unbind()
        factors = 1 + torch.where(predicted >= 0, above, below) * (predicted / unit).tanh()
        down, across, mask = factors.relu().to(input.dtype).chunk(3, 1)
        return F.conv2d(input * (down * across * mask), self.weight)


class _OnGrid(DeformConv2d):
    """A 1×1 DC whose samples, if confined, slow down as they near the edge of the map, and never pass it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1, bias=False)

    def forward(self, input: Tensor, curves: Tensor) -> Tensor:  # type: ignore[override]
        offset, mask = self._sampling(input)
        room, is_confined = _room(offset), curves[0] < 1
        offset = torch.where(is_confined, room * (offset / room).tanh(), offset)
        return deform_conv2d(input, offset, self.weight, mask=torch.where(is_confined, (1 + mask) / 2, mask))


@one_fx_node
def _room(offset: Tensor) -> Tensor:
    """From each pixel's centre to the edge that its offset points at."""
    rows, columns = (torch.arange(side, device=offset.device, dtype=offset.dtype) + 0.5 for side in offset.shape[2:])
    before = torch.stack(torch.meshgrid(rows, columns, indexing="ij"))
    return torch.where(offset < 0, before, before.flip(1, 2))
