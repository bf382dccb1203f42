"""Attention from each band to the bands around it."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore._core.tracing import is_traced, one_fx_node
from hsirestore.models._base import Block, check_input
from hsirestore.models._layers import at_least_float32, branch_gain, conv1x1, per_band, windows_across

_MAX_SCORES = 2**24  # band-to-band scores in flight at once, without gradients


class CrossBandAttention(Block):
    """The denoising paper's equation 4, read band to band. Maps `(N, dim, bands, H, W)` to the same shape.

    `X_b = Σₜ softmaxₜ(τ · cos(Q_b, Kₜ) + log G(t − b)) · Vₜ`, over the `span` bands around band b. The cosine is
    taken over each `window` × `window` region, or over the whole image if `window` is `None`. Each head learns its
    temperature τ and the width of its Gaussian G. Q, K and V have half the feature width.
    Use it as `x + block(x)`: its last layer starts at `init_scale` times the usual size, 0.02 by default.

    >>> CrossBandAttention(16, span=5)(torch.rand(1, 16, 31, 5, 7)).shape
    torch.Size([1, 16, 31, 5, 7])
    """

    def __init__(
        self, dim: int, *, span: int = 35, heads: int = 1, window: int | None = 16, init_scale: float | None = None
    ) -> None:
        super().__init__(dim)
        self.span, self.heads = check_integer("span", span), check_integer("heads", heads)
        self.window = None if window is None else check_integer("window", window, 1, 256)
        half = max(dim // 2, 1)
        if half % heads:
            raise ValueError(f"half of dim must be a multiple of heads, got dim={dim} and heads={heads}")
        self.qkv = conv1x1(dim, 3 * half)
        self.project = conv1x1(half, dim, gain=branch_gain(init_scale=init_scale))
        self.log_temperature = nn.Parameter(torch.empty(heads, 1, 1))
        self.log_width = nn.Parameter(torch.empty(heads, 1, 1))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """The first head starts with most of the span in view, and each further one with a third of the last."""
        head = torch.arange(self.heads, device=self.log_width.device).view(-1, 1, 1)
        self.log_width.copy_(math.log(self.span / 3) - math.log(3) * head)
        self.log_temperature.fill_(math.log(8))

    def forward(self, x: Tensor) -> Tensor:
        check_input(self, x, "N, dim, bands, H, W", self.dim)
        prior = _log_gaussian(self.log_width, x.shape[2], self.span)
        return per_band(self.project, _within_regions(per_band(self.qkv, x), prior, self.log_temperature, self.window))


@one_fx_node
def _within_regions(qkv: Tensor, prior: Tensor, log_temperature: Tensor, window: int | None) -> Tensor:
    """From `(N, 3 · channels, bands, H, W)` to `(N, channels, bands, H, W)`."""
    (height, width), heads = qkv.shape[3:], len(prior)
    tall, wide = (height, width) if window is None else (window, window)
    down, across = (1, 1) if window is None else (windows_across(height, tall), windows_across(width, wide))

    # Zeros fill the last regions, where they change no cosine.
    qkv = F.pad(qkv.permute(0, 2, 3, 4, 1), (0, 0, 0, across * wide - width, 0, down * tall - height))
    sizes = {"i": down, "j": across, "h": tall, "w": wide, "heads": heads}  # i × j regions of h × w pixels
    qkv = rearrange(qkv, "n b (i h) (j w) (qkv heads c) -> qkv (n i j) heads b (h w c)", qkv=3, **sizes)
    if torch.compiler.is_compiling() or is_traced() or qkv.requires_grad:
        mixed = _attend(qkv, prior, log_temperature)
    else:
        step = max(1, _MAX_SCORES // int(prior.numel()))
        mixed = torch.cat([_attend(chunk, prior, log_temperature) for chunk in qkv.split(step, 1)])

    mixed = rearrange(mixed, "(n i j) heads b (h w c) -> n b (i h) (j w) (heads c)", **sizes)
    return F.pad(mixed, (0, 0, 0, width - across * wide, 0, height - down * tall)).permute(0, 4, 1, 2, 3)


def _attend(qkv: Tensor, prior: Tensor, log_temperature: Tensor) -> Tensor:
    query, key, value = qkv.unbind()
    query, key = (_unit(vectors).to(qkv.dtype) for vectors in (query, key))
    scores = torch.addcmul(prior, query @ key.mT, log_temperature.exp())
    return scores.softmax(-1).to(value.dtype) @ value


@one_fx_node
def _log_gaussian(log_width: Tensor, bands: int, span: int) -> Tensor:
    """`log G` as `(heads, bands, bands)`, and −∞ outside the span."""
    band = torch.arange(bands, device=log_width.device)
    offset = band - band[:, None]
    outside = (offset < -(span // 2)) | (offset > (span - 1) // 2)
    # Weights below e⁻³⁰ count for nothing, and would become slow denormal numbers.
    distance = (offset.masked_fill(outside, 0) / log_width.exp()).clamp(-8, 8)
    return (-0.5 * distance.square()).masked_fill(outside, -math.inf)


def _unit(vectors: Tensor) -> Tensor:
    vectors = at_least_float32(vectors)  # a region's sum of squares overflows float16
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-12).rsqrt()
