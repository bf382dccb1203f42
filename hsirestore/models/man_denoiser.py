"""The memory-augmented denoiser."""

from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore.models._base import Network
from hsirestore.models._layers import conv1x1, conv3x3, cropped_like, pad_to_multiple, per_band, run
from hsirestore.models.dense import DenseConnectedModule
from hsirestore.models.memory_augmented import MemoryAugmentedAttention


class MANDenoiser(Network):
    """Maps a noisy `(N, bands, H, W)` cube, with bands scaled to about [0, 1], to the clean cube. Any size.

    From *Memory Augmentation and Non-Local Spectral Attention for Hyperspectral Denoising* (doi:10.3390/rs16111937).
    Every band passes through a dense module and attends to its neighbours at full, half and quarter scale. The path
    back up merges the scales with the same two steps, and predicts the noise. Each band's features are computed once.

    `dim` is the width at full scale; half scale has twice as much, and quarter scale three times. `layers` goes to each
    `DenseConnectedModule`, and `span`, `heads`, `window` and `slots` to each `MemoryAugmentedAttention`, with `window`
    in full-scale pixels. `dense` and `attention` keep those two.

    >>> MANDenoiser()(torch.rand(1, 50, 17, 23)).shape
    torch.Size([1, 50, 17, 23])
    """

    def __init__(
        self,
        *,
        span: int = 35,
        dim: int = 16,
        layers: int = 2,
        heads: int = 4,
        window: int | None = 16,
        slots: int = 16,
        dense: bool = True,
        attention: bool = True,
        checkpointing: bool = False,
    ) -> None:
        super().__init__(locals())
        if window is not None and check_integer("window", window) % 4:
            raise ValueError(f"window must be a multiple of 4 or None, got {window}")
        self.checkpointing = checkpointing

        def stage(level: int) -> _Stage:
            width, region = dim * (level + 1), None if window is None else window // 2**level
            return _Stage(
                DenseConnectedModule(width, layers=layers) if dense else nn.Identity(),
                MemoryAugmentedAttention(width, span=span, heads=heads, window=region, slots=slots)
                if attention
                else nn.Identity(),
            )

        self.embed = conv3x3(1, dim)
        self.encode = nn.ModuleList(stage(level) for level in (0, 1, 2))
        self.down = nn.ModuleList(nn.Conv2d(dim * level, dim * (level + 1), 2, stride=2) for level in (1, 2))
        self.up = nn.ModuleList(nn.Sequential(conv1x1(dim * (n + 1), 4 * dim * n), nn.PixelShuffle(2)) for n in (1, 2))
        self.decode = nn.ModuleList(stage(level) for level in (0, 1))
        self.noise = conv3x3(dim, 1)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        padded = pad_to_multiple(x, 4)
        scales = [run(self.encode[0], per_band(self.embed, (padded[:, None] - 0.5) * 4), self.checkpointing)]
        for level in (0, 1):
            scales.append(run(self.encode[level + 1], per_band(self.down[level], scales[-1]), self.checkpointing))
        features = scales.pop()
        for level in (1, 0):
            features = run(self.decode[level], scales.pop() + per_band(self.up[level], features), self.checkpointing)
        noise = per_band(self.noise, features)[:, 0] / 4
        return x - cropped_like(noise, x)


class _Stage(nn.Module):
    def __init__(self, dense: nn.Module, attention: nn.Module) -> None:
        super().__init__()
        self.dense, self.attention = dense, attention

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.attention(per_band(self.dense, x))
        return result
