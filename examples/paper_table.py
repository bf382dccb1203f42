"""Build a network from the blocks, train it beside a baseline, and write a paper's table and figure: [STEPS]"""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import hsirestore
from hsirestore import datasets, degrade, io, losses, models, plot

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 400
BANDS, SCALE, DIM, WHITE = 30, 2, 32, 10000


class Mine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Sequential(
            nn.Conv2d(BANDS, DIM, 3, padding=1),
            models.SpatialSpectralBlock(DIM, heads=2, window=4),
            nn.Conv2d(DIM, BANDS * SCALE**2, 3, padding=1),
            nn.PixelShuffle(SCALE),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        centred = x - x.mean((2, 3), keepdim=True)
        return degrade.bicubic_upsample(x, SCALE) + 0.01 * self.detail(10 * centred)


torch.manual_seed(0)
scene = io.sample().select(slice(10, 10 + BANDS))
train, test = scene.crop(slice(0, 56), slice(None)), scene.crop(slice(56, None), slice(None))
reduce = degrade.BicubicDownsample(SCALE)
patches = datasets.Patches(train, 24, reduce, length=8 * STEPS, data_range=WHITE)

networks = {"GDRRN": models.GDRRN(BANDS, SCALE, dim=DIM, recursions=3), "Mine": Mine()}
nn.init.zeros_(networks["GDRRN"].body.output.weight)  # or so short a run would only switch its ReLUs off
for network in networks.values():
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, STEPS)
    for small, sharp in DataLoader(patches, batch_size=8):
        optimiser.zero_grad()
        losses.hybrid_loss(network(small), sharp).backward()
        optimiser.step()
        schedule.step()

methods = {"Bicubic": degrade.BicubicUpsample(SCALE)} | networks
degradations = {"×2": reduce, "×2, noisy": nn.Sequential(reduce, degrade.GaussianNoise(0.005))}
table = hsirestore.compare(methods, test, degradations, scores=["psnr", "ssim", "sam", "ergas"], data_range=WHITE)
print(table)
table.write("table.tex", overwrite=True)

truth = torch.from_numpy(test.values()) / WHITE
with torch.no_grad():
    results = {name: method(reduce(truth)[None])[0] for name, method in methods.items()}
plot.compare(results | {"Truth": truth}, zoom=np.s_[4:20, 8:40]).savefig("figure.pdf")
plot.error_map(results, truth).savefig("errors.pdf")
