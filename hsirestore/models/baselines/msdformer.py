"""MSDformer, a super-resolution baseline."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hsirestore._core.checks import check_choice
from hsirestore._core.resample import enlarge
from hsirestore._core.tracing import one_fx_node
from hsirestore.models._base import check_multiple
from hsirestore.models._layers import ChannelNorm, at_least_float32, channels_last, conv1x1, conv3x3, mlp, upsampler
from hsirestore.models.baselines._checkpoints import TRANSFORMER_NAMES, Baseline, Checkpoint
from hsirestore.models.baselines._grouped import BandGroups, spatial_residual, spectral_residual
from hsirestore.models.deform_conv import OffsetPredictor, deform_conv2d


class MSDformer(Baseline):
    """Maps `(N, bands, H, W)` to `(N, bands, scale · H, scale · W)`.

    From *MSDformer: Multiscale Deformable Transformer for Hyperspectral Image Super-Resolution*
    (doi:10.1109/TGRS.2023.3315970). Dilated convolutions work on groups of `group_size` bands, whose `overlap` is 2 as
    in the authors' demo. Then `depth` transformer blocks attend among the channels, with a deformable convolution for
    the query. `scale` is 2, 3, 4, 8 or 16.

    As in the authors' code, `mixers.0` and the first third of each `qkv` are never used. They are kept for the
    parameter count, and `mixers.0` is frozen so that `DistributedDataParallel` does not wait for it.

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
        super().__init__(locals())
        self.bands, self.scale = bands, check_choice("scale", scale, (2, 3, 4, 8, 16))
        check_multiple(dim, "heads", heads)
        self.embed = _GroupedEmbedding(BandGroups(bands, group_size, overlap), bands, dim)
        self.blocks = nn.ModuleList(_Block(dim, heads) for _ in range(depth))
        self.mixers = nn.ModuleList(conv3x3(dim, dim) for _ in range(depth))
        self.mixers[0].requires_grad_(False)
        self.upsample = upsampler(dim, self.scale)
        self.skip = conv3x3(bands, dim)
        self.output = conv3x3(dim, bands)

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        shallow = self.embed(x)
        deep = self.blocks[0](shallow)
        for number in range(1, len(self.blocks)):
            deep = self.mixers[number](self.blocks[number](deep))
        features = self.upsample(shallow + deep) + self.skip(channels_last(enlarge(x, self.scale)))
        return self.output(features).contiguous()

    @staticmethod
    def arguments_in(theirs: Checkpoint) -> dict[str, Any]:
        dim, bands = theirs.channels("head.tail.weight")
        _, size = theirs.channels("head.IG.dcb.dconv1.weight")
        heads, _ = theirs.channels("body.0.global_attn.temperature")
        scale, depth, count = theirs.zoom("upsample"), theirs.count("body"), theirs.count("head.spc")
        fitting = [overlap for overlap in range(size) if len(BandGroups(bands, size, overlap).starts) == count]
        groups = {"group_size": size, "overlap": 2 if 2 in fitting or not fitting else fitting[0]}
        return {"bands": bands, "scale": scale, "dim": dim, "depth": depth, "heads": heads} | groups

    def converted(self, key: str, tensor: Tensor) -> Tensor:
        # The authors predict nine shifts down, and then nine across.
        return rearrange(tensor, "(way tap) ... -> (tap way) ...", way=2) if ".p_conv." in key else tensor

    their_names: ClassVar = TRANSFORMER_NAMES | {
        **{f"^embed.dilated.{number}": f"head.IG.dcb.dconv{number + 1}" for number in range(3)},
        "^embed.activation": "head.IG.dcb.act",
        "^embed.spatial": "head.IG.spa",
        "^embed.spectral": "head.spc",
        "^embed.to_bands": "head.middle",
        "^embed.output": "head.tail",
        "^blocks": "body",
        "query.predict": "global_attn.deformconv.p_conv",
        "query": "global_attn.deformconv.conv",
        "(qkv|temperature)": r"global_attn.\1",
        "project": "global_attn.project_out",
        "^mixers": "middle",
        "^skip": "skip_conv",
        "^output": "tail",
        "gate": "conv_du",
    }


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
        return self.output(channels_last(self.groups.averaged(parts)))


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
        return x + self.mlp(self.mlp_norm(x))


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
    weights = torch.softmax(query @ key.mT * temperature, -1)
    return torch.reshape(weights.to(value.dtype) @ values, value.shape)
