"""MSDformer, a super-resolution baseline."""

from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hsirestore._core.checks import check_choice, check_integer
from hsirestore._core.resample import enlarge
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._convolutions import conv1x1, conv3x3
from hsirestore.models._layers import ChannelNorm, at_least_float32, channels_last, check_input, mlp, pixel_shuffles
from hsirestore.models.baselines._checkpoints import TRANSFORMER_RULES, Layout, Rule, Shapes
from hsirestore.models.baselines._grouped import RESIDUAL_RULES, BandGroups, spatial_residual, spectral_residual
from hsirestore.models.deform_conv import OffsetPredictor, deform_conv2d


class MSDformer(nn.Module):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`.

    From *MSDformer: Multiscale Deformable Transformer for Hyperspectral Image Super-Resolution*
    (doi:10.1109/TGRS.2023.3315970). Dilated convolutions work on groups of bands, and then transformer blocks attend
    among the channels, with a deformable convolution for the query.

    As in the authors' code, `mixers.0` and the first third of each `qkv` are never used. They are kept for the
    parameter count, and `mixers.0` is frozen so that `DistributedDataParallel` does not wait for it.

    Args:
        bands: The number of bands.
        scale: 2, 3, 4, 8 or 16.
        dim: Feature channels.
        depth: Transformer blocks.
        heads: Attention heads.
        group_size: Bands in a group.
        overlap: Bands that two groups share; 2 as in the authors' demo.

    Examples:
        >>> MSDformer(31, 4, dim=18, depth=2)(torch.rand(1, 31, 5, 7)).shape
        torch.Size([1, 31, 20, 28])
    """

    def __init__(
        self,
        bands: int,
        scale: int,
        *,
        dim: int = 240,
        depth: int = 4,
        heads: int = 6,
        group_size: int = 8,
        overlap: int = 2,
    ) -> None:
        super().__init__()
        groups = BandGroups(bands, group_size, overlap)
        self.bands, self.scale = bands, check_choice("scale", scale, (2, 3, 4, 8, 16))
        if check_integer("dim", dim) % check_integer("heads", heads):
            raise ValueError(f"dim must be a multiple of heads, got dim={dim} and heads={heads}")
        self.config = {"bands": bands, "scale": self.scale, "dim": dim, "depth": check_integer("depth", depth)}
        self.config |= {"heads": heads, "group_size": group_size, "overlap": overlap}

        self.embed = _GroupedEmbedding(groups, bands, dim)
        self.blocks = nn.ModuleList(_Block(dim, heads) for _ in range(depth))
        self.mixers = nn.ModuleList(conv3x3(dim, dim) for _ in range(depth))
        self.mixers[0].requires_grad_(False)
        self.upsample = pixel_shuffles(dim, self.scale)
        self.skip = conv3x3(bands, dim)
        self.output = conv3x3(dim, bands)

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, bands, H, W", self.bands)
        shallow = self.embed(x)
        deep = self.blocks[0](shallow)
        for number in range(1, len(self.blocks)):
            deep = self.mixers[number](self.blocks[number](deep))
        result: Tensor = self.output(self.upsample(shallow + deep) + self.skip(channels_last(enlarge(x, self.scale))))
        return result.contiguous()


class _GroupedEmbedding(nn.Module):
    """The paper's MSAMG. The spatial layers are shared, and each group has spectral layers of its own."""

    def __init__(self, groups: BandGroups, bands: int, dim: int) -> None:
        super().__init__()
        self.groups = groups
        self.dilated = nn.ModuleList(nn.Conv2d(groups.size, dim, 3, padding=gap, dilation=gap) for gap in (1, 3, 5))
        self.activation = nn.PReLU()
        self.spatial = spatial_residual(dim)
        self.spectral = nn.ModuleList(spectral_residual(dim) for _ in groups.starts)
        self.to_bands = nn.ModuleList(conv1x1(dim, groups.size) for _ in groups.starts)
        self.output = conv1x1(bands, dim)

    def forward(self, x: Tensor) -> Tensor:
        parts = []
        for group, spectral, to_bands in zip(self.groups.split(x), self.spectral, self.to_bands, strict=True):
            near, middle, far = (self.activation(conv(channels_last(group))) for conv in self.dilated)
            parts.append(to_bands(spectral(self.spatial(near + middle + far))))
        result: Tensor = self.output(channels_last(self.groups.summed(parts) / self.groups.cover(x)))
        return result


class _Block(nn.Module):
    """The paper's DCTM."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention_norm = ChannelNorm(dim)
        self.query = _DeformableQuery(dim)
        self.qkv = conv1x1(dim, 3 * dim, bias=False)
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.project = conv1x1(dim, dim, bias=False)
        self.mlp_norm = ChannelNorm(dim)
        self.mlp = mlp(dim, 4)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.temperature)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        _, key, value = self.qkv(normed).chunk(3, 1)
        x = x + self.project(channels_last(_among_channels(self.query(normed), key, value, self.temperature)))
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class _DeformableQuery(nn.Conv2d):
    """A deformable 3×3 convolution without a mask, which starts as a plain one."""

    def __init__(self, dim: int) -> None:
        super().__init__(dim, dim, 3, padding=1, bias=False)
        self.predict = OffsetPredictor(dim, 18, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        return deform_conv2d(input, self.predict(input), self.weight, padding=1)


@one_fx_node
def _among_channels(query: Tensor, key: Tensor, value: Tensor, temperature: Tensor) -> Tensor:
    """Within each head, channels attend to each other by their cosine over the whole image."""
    query, key, values = (x.flatten(2).unflatten(1, (len(temperature), -1)) for x in (query, key, value))
    # An image's sum of squares overflows float16.
    query, key = (F.normalize(at_least_float32(x), dim=-1).to(value.dtype) for x in (query, key))
    weights = (query @ key.mT * temperature).softmax(-1)
    mixed: Tensor = weights.to(value.dtype) @ values
    return mixed.reshape(value.shape)


def _arguments(shapes: Shapes) -> dict[str, Any]:
    bands, size = shapes.size("head.tail.weight", 1), shapes.size("head.IG.dcb.dconv1.weight", 1)
    count = len(shapes.numbers(r"head\.spc\.(\d+)"))
    fitting = [overlap for overlap in range(size) if len(BandGroups(bands, size, overlap).starts) == count]
    return {
        "bands": bands,
        "scale": shapes.zoom("upsample"),
        "dim": shapes.size("head.tail.weight", 0),
        "depth": len(shapes.numbers(r"body\.(\d+)")),
        "heads": shapes.size("body.0.global_attn.temperature", 0),
        "group_size": size,
        "overlap": 2 if 2 in fitting or not fitting else fitting[0],
    }


def _interleaved(offsets: Tensor) -> Tensor:
    """The authors predict nine shifts down, and then nine across."""
    return rearrange(offsets, "(way tap) ... -> (tap way) ...", way=2)


LAYOUT = Layout(
    MSDformer,
    _arguments,
    [
        *(Rule(f"^embed.dilated.{number}", f"head.IG.dcb.dconv{number + 1}") for number in range(3)),
        Rule("^embed.activation", "head.IG.dcb.act"),
        Rule("^embed.spatial", "head.IG.spa"),
        Rule("^embed.spectral", "head.spc"),
        Rule("^embed.to_bands", "head.middle"),
        Rule("^embed.output", "head.tail"),
        Rule("^blocks", "body"),
        Rule("query.predict", "global_attn.deformconv.p_conv", _interleaved),
        Rule("query", "global_attn.deformconv.conv"),
        Rule("(qkv|temperature)", r"global_attn.\1"),
        Rule("project", "global_attn.project_out"),
        Rule("^mixers", "middle"),
        Rule("^skip", "skip_conv"),
        Rule("^output", "tail"),
        *TRANSFORMER_RULES,
        *RESIDUAL_RULES,
    ],
)
