"""Drop hsirestore's blocks and loss into a network of your own."""

import torch
from torch import nn

from hsirestore import degrade, losses, models

bands, dim = 31, 32
network = nn.Sequential(
    nn.Conv2d(bands, dim, 3, padding=1),
    models.SpatialAttentionBlock(dim, heads=4, window=8),
    models.DeformableSpectralAttention(dim),
    models.DeformConv2d(dim, 4 * bands, 3),
    nn.PixelShuffle(2),
)

sharp = torch.rand(2, bands, 36, 44)  # no size needs to be a multiple of the window
loss = losses.HybridLoss()(network(degrade.bicubic_downsample(sharp, 2)), sharp)
loss.backward()
print(f"loss {loss.item():.3f}, with a gradient for {sum(p.grad.numel() for p in network.parameters()):,} parameters")
