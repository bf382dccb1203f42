"""Fine-tune the shipped denoising network on your own cube, in plain PyTorch: fine_tune.py [SCENE]"""

import sys

import torch
from tqdm import trange

from hsirestore import degrade, io, losses, metrics, models

STEPS, BANDS, SIDE = 60, 32, 32

torch.manual_seed(0)
scene = io.read(sys.argv[1]) if len(sys.argv) > 1 else io.sample()  # a clean scene, without no-data
cube = torch.from_numpy(scene.values()).float()
low, high = cube.amin((1, 2), keepdim=True), cube.amax((1, 2), keepdim=True)
cube = (cube - low) / (high - low).clamp(min=1e-12)  # the network expects each band from 0 to 1
train, held_out = cube[:, :-SIDE], cube[:, -SIDE:]


def spoil(clean: torch.Tensor) -> torch.Tensor:
    """Your sensor's noise. The shipped weights have never seen stripes."""
    return degrade.stripe_noise(degrade.gaussian_noise(clean, 0.05), fraction=0.3)


def random_crop(cube: torch.Tensor) -> torch.Tensor:
    for axis, size in enumerate((BANDS, SIDE, SIDE)):
        size = min(size, cube.shape[axis])
        cube = cube.narrow(axis, int(torch.randint(cube.shape[axis] - size + 1, ())), size)
    return cube


@torch.no_grad()
def held_out_psnr(model: torch.nn.Module) -> float:
    return metrics.psnr(model(noisy_held_out[None])[0], held_out).item()


noisy_held_out = spoil(held_out)
model = models.pretrained("man-denoiser").train()
print(f"before: {held_out_psnr(model):.2f} dB")

optimiser = torch.optim.Adam(model.parameters(), lr=3e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
for _ in trange(STEPS):
    clean = random_crop(train)[None]
    optimiser.zero_grad()
    losses.residual_mse_loss(model(spoil(clean)), clean).backward()
    optimiser.step()
    schedule.step()

print(f"after: {held_out_psnr(model):.2f} dB")
models.save(model, "fine-tuned.safetensors")
