"""The network behind `estimate_psf`."""

import torch
from torch import Tensor, nn

from hsirestore._core.checks import check_integer
from hsirestore.models._layers import channels_last


class BlurClassifier(nn.Module):
    """Tells from a sample of a cube how likely each blur is, down and across. `estimate_psf` prepares its input.

    Convolutions describe each patch, and attention pools the patches, so that flat ones have little say. A perceptron
    weighs that together with the summary.

    Args:
        components: The images in a patch.
        summary: How many numbers describe the whole sample.
        blurs: How many there are to tell apart.
        dim: Feature channels.
    """

    def __init__(self, components: int, summary: int, blurs: int, *, dim: int = 32) -> None:
        super().__init__()
        given = {"components": components, "summary": summary, "blurs": blurs, "dim": dim}
        self.config = {name: check_integer(name, value) for name, value in given.items()}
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
        values, weights = self.describe(
            torch.cat([features.unflatten(0, contrast.shape[:2]), contrast.log()], 2)
        ).chunk(2, 2)
        pooled = (values * (weights + contrast[..., :1].log()).softmax(1)).sum(1)
        logits: Tensor = self.decide(torch.cat([pooled, self.summarise(summary)], 1))
        return logits.view(len(logits), 2, -1)
