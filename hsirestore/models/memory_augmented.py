"""Non-local, memory-augmented spectral attention (MAN)."""

from torch import Tensor

from hsirestore.models._base import Block, check_input
from hsirestore.models._layers import per_band
from hsirestore.models.cross_band_attention import CrossBandAttention
from hsirestore.models.memory_attention import MemoryAttention


class MemoryAugmentedAttention(Block):
    """MAN: `x + conv1×1([cross-band attention, memory attention])`. Maps `(N, dim, bands, H, W)` to the same shape.

    Each branch ends in its own 1×1 convolution, and their sum is that fusion. `slots` goes to
    `MemoryAttention`, and the other options to `CrossBandAttention`.

    >>> MemoryAugmentedAttention(16, span=5)(torch.rand(1, 16, 31, 5, 7)).shape
    torch.Size([1, 16, 31, 5, 7])
    """

    def __init__(self, dim: int, *, span: int = 35, heads: int = 1, window: int | None = 16, slots: int = 16) -> None:
        super().__init__(dim)
        self.cross_band = CrossBandAttention(dim, span=span, heads=heads, window=window)
        self.memory = MemoryAttention(dim, slots=slots)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, dim, bands, H, W", self.dim)
        return per_band(self.memory, x) + self.cross_band(x) + x
