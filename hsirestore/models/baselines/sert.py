"""SERT, a denoising baseline."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hsirestore._core.checks import check_integer, check_number
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._attend import attend
from hsirestore.models._layers import ChannelNorm, channels_last, conv1x1, conv3x3, cropped_like, mlp
from hsirestore.models.baselines._checkpoints import TRANSFORMER_NAMES, Baseline, Checkpoint
from hsirestore.models.memory_attention import MemoryAttention

_SHUFFLED_GROUPS = 4


class SERT(Baseline):
    """Maps a noisy `(N, bands, H, W)` cube, from 0 to 1, to the clean cube.

    From *Spectral Enhanced Rectangle Transformer for Hyperspectral Image Denoising*
    (doi:10.1109/CVPR52729.2023.00562). Half the channels attend within tall strips and half within wide ones, beside a
    spectral branch that a low-rank memory gates window by window. As in the authors' code, every second block rolls
    the image by half a window without a mask, so that opposite edges see each other.

    Each stage has `depths` blocks, and strips that are `windows` long and `strips` wide. `dim` is a multiple of 4 and
    of `heads`. Each memory holds `slots` vectors of length `rank`, an eighth of `dim` by default. In training, the last
    block's branches are dropped at the rate `drop_path`, to which earlier blocks rise evenly.

    >>> SERT(31, dim=12, depths=(1, 1, 1))(torch.rand(1, 31, 5, 7)).shape
    torch.Size([1, 31, 5, 7])
    """

    def __init__(
        self,
        bands: int,
        *,
        dim: int = 96,
        depths: Sequence[int] = (6, 6, 6),
        windows: Sequence[int] = (16, 32, 32),
        strips: Sequence[int] = (1, 2, 4),
        heads: int = 6,
        slots: int = 128,
        rank: int | None = None,
        drop_path: float = 0.1,
    ) -> None:
        super().__init__(locals())
        self.bands = self.config["bands"]
        if check_integer("heads", heads) % 2 or dim % math.lcm(heads, _SHUFFLED_GROUPS):
            raise ValueError(f"heads must be even, and dim a multiple of it and of 4; got heads={heads} and dim={dim}")
        if not 0 < len(depths) == len(windows) == len(strips) <= 16:
            raise ValueError(f"depths, windows and strips need one value a stage, got {depths}, {windows}, {strips}")
        for depth, window, strip in zip(depths, windows, strips, strict=True):
            check_integer("depths", depth, 1, 64)
            if check_integer("windows", window, 1, 256) % check_integer("strips", strip):
                raise ValueError(f"each window must be a multiple of its strips' width, got {window} and {strip}")
        rank = max(dim // 8, 1) if rank is None else check_integer("rank", rank)
        self.config |= {"depths": [*depths], "windows": [*windows], "strips": [*strips], "rank": rank}

        self.multiple = check_integer("the least common multiple of windows", math.lcm(*windows), 1, 1024)
        step = check_number("drop_path", drop_path, 0, 0.9) / max(sum(depths) - 1, 1)
        drops = (step * number for number in range(sum(depths)))
        self.embed = conv3x3(bands, dim)
        self.stages = nn.ModuleList()
        for depth, window, strip in zip(depths, windows, strips, strict=True):
            rolls = (number % 2 * (window // 2) for number in range(depth))
            blocks = (_Block(dim, heads, window, strip, roll, slots, rank, next(drops)) for roll in rolls)
            self.stages.append(nn.Sequential(*blocks))
        self.mixers = nn.ModuleList(conv3x3(dim, dim) for _ in depths)
        self.output = nn.Sequential(conv3x3(dim, dim, bias=False), conv3x3(dim, bands))

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        features = shallow = self.embed(channels_last(_reflected_to_multiple(x, self.multiple)))
        for stage, mixer in zip(self.stages, self.mixers, strict=True):
            features = features + mixer(stage(features))
        return x + cropped_like(self.output(features + shallow), x)

    @staticmethod
    def arguments_in(theirs: Checkpoint) -> dict[str, Any]:
        dim, bands = theirs.channels("conv_first.weight")
        rank, slots = theirs.channels("layers.0.smsblock.0.attns.c_attns.cab.3.mb")
        depths = [theirs.count(f"layers.{stage}.smsblock") for stage in range(theirs.count("layers"))]
        return {"bands": bands, "dim": dim, "depths": depths, "rank": rank, "slots": slots}

    their_names: ClassVar = {
        "^embed": "conv_first",
        "^output.0": "output",
        "^output.1": "conv_delasta",
        r"^mixers\.(\d+)": r"layers.\1.conv",
        r"^stages\.(\d+)": r"layers.\1.smsblock",
        "spectral.mlp": "attns.c_attns.cab",
        "spectral.memory.query": "attns.c_attns.cab.3.subnet.0",
        "spectral.memory.project": "attns.c_attns.cab.3.upnet.0",
        "spectral.memory.memory": "attns.c_attns.cab.3.mb",
        "qkv": "attns.qkv",
        "project": "attns.proj",
        "tall.position": "attns.attns.0.get_v",
        "wide.position": "attns.attns.1.get_v",
    } | TRANSFORMER_NAMES


class _Block(nn.Module):
    def __init__(
        self, dim: int, heads: int, window: int, strip: int, roll: int, slots: int, rank: int, drop: float
    ) -> None:
        super().__init__()
        self.half_dim, self.roll, self.drop = dim // 2, roll, drop
        self.attention_norm = ChannelNorm(dim)
        self.qkv = conv1x1(dim, 3 * dim)
        self.tall = _StripAttention(dim // 2, heads // 2, (window, strip))
        self.wide = _StripAttention(dim // 2, heads // 2, (strip, window))
        self.spectral = _SpectralEnhancement(dim, window, slots, rank)
        self.project = conv1x1(dim, dim)
        self.mlp_norm = ChannelNorm(dim)
        self.mlp = mlp(dim, 2)

    def forward(self, x: Tensor) -> Tensor:
        normed = channels_last(self.attention_norm(x).roll((-self.roll, -self.roll), (2, 3)))
        parts = self.qkv(normed).split(self.half_dim, 1)
        spatial = torch.cat([self.tall(parts[0], parts[2], parts[4]), self.wide(parts[1], parts[3], parts[5])], 1)
        shuffled = spatial.unflatten(1, (_SHUFFLED_GROUPS, -1)).transpose(1, 2).flatten(1, 2)
        mixed = self.project(channels_last(shuffled.add(self.spectral(normed), alpha=0.1)))
        x = x + self._sometimes(mixed.roll((self.roll, self.roll), (2, 3)))
        return x + self._sometimes(self.mlp(self.mlp_norm(x)))

    def _sometimes(self, branch: Tensor) -> Tensor:
        """Stochastic depth: in training, the branch is dropped for some of the images."""
        if not self.training or not self.drop:
            return branch
        return branch * F.dropout(torch.ones_like(branch[:, :1, :1, :1]), self.drop)


class _StripAttention(nn.Module):
    """Attention within strips, plus a depthwise convolution of the values that is padded within each strip."""

    def __init__(self, dim: int, heads: int, strip: tuple[int, int]) -> None:
        super().__init__()
        self.heads, self.strip = heads, strip
        self.position = conv3x3(dim, dim, groups=dim)

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        strips = [_cut(x, *self.strip) for x in (query, key, value)]
        q, k, v = (x.flatten(2).unflatten(1, (self.heads, -1)).mT for x in strips)
        mixed = attend(q, k, v).mT.reshape_as(strips[2])
        return _joined(mixed + self.position(strips[2]), value)


class _SpectralEnhancement(nn.Module):
    def __init__(self, dim: int, window: int, slots: int, rank: int) -> None:
        super().__init__()
        self.window = window
        self.mlp = mlp(dim, 1 / 4)
        self.memory = MemoryAttention(dim, slots=slots, width=rank, scale=rank**-0.5, init_scale=1)

    def forward(self, x: Tensor) -> Tensor:
        windows = _cut(self.mlp(x), self.window, self.window)
        return _joined(windows * self.memory(windows.mean((2, 3), keepdim=True)).sigmoid(), x)


@one_fx_node
def _cut(x: Tensor, tall: int, wide: int) -> Tensor:
    """Each rectangle as an image of its own, channels-last."""
    return rearrange(x, "n c (i h) (j w) -> (n i j) h w c", h=tall, w=wide).permute(0, 3, 1, 2)


@one_fx_node
def _joined(pieces: Tensor, like: Tensor) -> Tensor:
    down, across = like.shape[2] // pieces.shape[2], like.shape[3] // pieces.shape[3]
    return rearrange(pieces, "(n i j) c h w -> n (i h) (j w) c", i=down, j=across).permute(0, 3, 1, 2)


@one_fx_node
def _reflected_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Padded below and to the right as by `mode="reflect"`, which itself cannot pad by more than an image's size."""
    for axis in (2, 3):
        size = x.shape[axis]
        period = max(2 * size - 2, 1)
        index = torch.arange(size + -size % multiple, device=x.device) % period
        x = x.index_select(axis, index.minimum(period - index))
    return x
