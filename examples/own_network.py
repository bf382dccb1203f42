"""Drop hsirestore's blocks and losses into a network of your own, train it a little, and validate it."""

import torch
from torch import nn

from hsirestore import degrade, io, losses, metrics, models

torch.manual_seed(0)
scene = torch.from_numpy(io.sample().values()[10:90:10]) / 10000
training, validation = scene[None, :, :60], scene[None, :, 60:]  # no size needs to be a multiple of the window
bands, dim = len(scene), 16

network = nn.Sequential(
    nn.Conv2d(bands, dim, 3, padding=1),
    models.SpatialAttentionBlock(dim, heads=2, window=8),
    models.ChannelAttention(dim),
    models.DeformConv2d(dim, 4 * bands, 3),
    nn.PixelShuffle(2),
)
hybrid, dissimilarity = losses.HybridLoss(), losses.SSIMLoss()
optimiser = torch.optim.Adam(network.parameters(), 2e-3)


def restored(sharp: torch.Tensor) -> torch.Tensor:
    small = degrade.bicubic_downsample(sharp, 2)
    return degrade.bicubic_upsample(small, 2) + 0.1 * network(10 * (small - small.mean((2, 3), keepdim=True)))


for step in range(61):
    if step % 20 == 0:
        with torch.no_grad():
            scores = metrics.evaluate(restored(validation), validation, scale=2, scores=("psnr", "ssim", "sam"))
        print(f"step {step:2}: PSNR {scores.psnr:.2f} dB, SSIM {scores.ssim:.4f}, SAM {scores.sam:.3f}°")
    target = training.rot90(step, (2, 3))[..., step % 3 :, step % 5 :][..., :56, :56]
    pred = restored(target)
    loss = hybrid(pred, target) + 0.1 * dissimilarity(pred, target)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
