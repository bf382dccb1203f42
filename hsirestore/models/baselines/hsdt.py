"""HSDT, a denoising baseline."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hsirestore._core.tracing import one_fx_node
from hsirestore.models._layers import Sequential
from hsirestore.models.baselines._checkpoints import Checkpoint
from hsirestore.models.baselines._unet3d import UNET_NAMES, UNet3d, resizing


class HSDT(UNet3d):
    """Maps a noisy `(N, bands, H, W)` cube, from 0 to 1, to the clean cube. Any band count.

    From *Hybrid Spectral Denoising Transformer with Guided Attention* (doi:10.1109/ICCV51070.2023.01201). Each layer of
    a U-Net is a convolution, attention among the bands by their spatial means, and a self-modulated feed-forward step.
    As in the authors' code, the attention is not scaled, and the feed-forward step has no skip.

    A cube with `bands` bands is weighed by a learned query, and any other by self-attention. `learned_query=False`
    is the authors' "flex" mode, which leaves the query out. In training, each layer picks between the two at random.
    The size is halved `levels` times, and `dim` doubled: the defaults are size M, `dim=8` is S, and `levels=3` is L.

    >>> HSDT(dim=4)(torch.rand(1, 9, 5, 7)).shape
    torch.Size([1, 9, 5, 7])
    """

    def __init__(self, *, dim: int = 16, levels: int = 2, bands: int = 31, learned_query: bool = True) -> None:
        super().__init__(locals())

        def layer(_: int, inputs: int, outputs: int) -> nn.Module:
            conv = _Separated(inputs, outputs) if inputs == outputs else resizing(inputs, outputs)
            return _Layer(conv, outputs, bands, learned_query)

        self._assemble(_Layer(_Separated(1, dim), dim, bands, learned_query), layer, nn.Conv3d(dim, 1, 3, padding=1))

    @staticmethod
    def arguments_in(theirs: Checkpoint) -> dict[str, Any]:
        bands, dim = theirs.channels("head.attn.attn.attn_proj.weight")
        return {"dim": dim, "levels": theirs.count("encoder.layers") // 2, "bands": bands}

    their_names: ClassVar = UNET_NAMES | {
        r"conv\.1": "conv",
        "spatial": "dw_conv",
        "spectral": "pw_conv",
        "norm": "bn",
        "query": "attn.attn.attn_proj",
        "value": "attn.attn.value_proj",
        "project": "attn.attn.fc",
        "mlp.0": "attn.ffn.w_1",
        "mlp.2": "attn.ffn.w_2",
        "modulation.0": "attn.ffn.w_3",
        "^embed": "head",
        "^output": "tail",
    }


class _Separated(nn.Module):
    """The paper's S3Conv: two convolutions over the pixels, beside one along the bands."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential()
        for size in (inputs, outputs):
            self.spatial.extend([nn.Conv3d(size, outputs, (1, 3, 3), padding=(0, 1, 1), bias=False), nn.LeakyReLU()])
        self.spectral = nn.Conv3d(inputs, outputs, (3, 1, 1), padding=(1, 0, 0), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.spatial(x), self.spectral(x))


class _Layer(nn.Module):
    def __init__(self, conv: nn.Module, dim: int, bands: int, learned_query: bool) -> None:
        super().__init__()
        self.learned_query = learned_query
        self.conv, self.norm = conv, nn.BatchNorm3d(dim)
        self.query = nn.Linear(dim, bands)
        self.value, self.project = (nn.Linear(dim, dim, bias=False) for _ in range(2))
        self.mlp = Sequential(nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim))
        self.modulation = Sequential(nn.Linear(dim, 2 * dim), nn.GLU())

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x)).movedim(1, -1).contiguous()  # (N, bands, H, W, dim)
        means = x.mean((2, 3))
        weights = _band_weights(means, self.query(means), self.training, self.learned_query)
        x = x + self.project((weights @ self.value(x).flatten(2)).reshape_as(x))
        return (self.mlp(x) + self.modulation(x)).movedim(-1, 1)


@one_fx_node
def _band_weights(means: Tensor, learned: Tensor, training: bool, learned_query: bool) -> Tensor:
    """`(N, bands, bands)`. A choice that is not taken gets a gradient of 0, so that no parameter is ever unused."""
    fits = learned.shape[2] == means.shape[1]
    if fits and learned_query and not training:
        return learned.softmax(-1)
    own = means @ means.mT
    if fits and training:
        return torch.where(torch.rand((), device=own.device) < 0.5, learned, own).softmax(-1)
    return (own + 0 * learned[..., :1]).softmax(-1)
