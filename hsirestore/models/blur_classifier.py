"""The network behind `estimate_psf`."""

import torch
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore.models._base import Network
from hsirestore.models._layers import channels_last


class BlurClassifier(Network):
    """Tells how likely each of `blurs` is, down and across, from the sample of a cube that `estimate_psf` prepares.

    Convolutions describe each patch of `components` images, and attention pools the patches, so that flat ones have
    little say. A perceptron weighs that together with `summary` numbers that describe the whole sample.
    """

    def __init__(self, components: int, summary: int, blurs: int, *, dim: int = 32) -> None:
        super().__init__(locals())
        summary, blurs = check_integer("summary", summary), check_integer("blurs", blurs)
        self.convolutions = nn.Sequential()
        for inputs in (components, dim, dim, dim):
            self.convolutions.extend([nn.Conv2d(inputs, dim, 3, padding=1), nn.GELU()])
        self.describe = nn.Sequential(nn.Linear(dim + components, 2 * dim), nn.GELU(), nn.Linear(2 * dim, 2 * dim))
        self.summarise = nn.Sequential(nn.Linear(summary, 4 * dim), nn.GELU(), nn.Linear(4 * dim, 3 * dim))
        self.decide = nn.Sequential(nn.Linear(4 * dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, 2 * blurs))

    def forward(self, patches: Tensor, summary: Tensor) -> Tensor:
        """`(N, 2, blurs)` logits, from `(N, patches, components, h, w)` around zero and `(N, summary)`."""
        contrast = (patches.square().mean((3, 4)) + 1e-3).sqrt()
        features = self.convolutions(channels_last((patches / contrast[..., None, None]).flatten(0, 1))).mean((2, 3))
        described = self.describe(torch.cat([features.unflatten(0, contrast.shape[:2]), contrast.log()], 2))
        values, weights = described.chunk(2, 2)
        pooled = (values * (weights + contrast[..., :1].log()).softmax(1)).sum(1)
        logits: Tensor = self.decide(torch.cat([pooled, self.summarise(summary)], 1))
        return logits.view(len(logits), 2, -1)
