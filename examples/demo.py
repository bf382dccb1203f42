"""Degrade the sample scene both ways, restore it with the shipped weights, score the results and save a picture."""

import torch

import hsirestore
from hsirestore import degrade, metrics, plot

torch.manual_seed(0)
cube = torch.from_numpy(hsirestore.io.sample().data.astype("float32"))  # (bands, H, W)
low, high = cube.amin((1, 2), keepdim=True), cube.amax((1, 2), keepdim=True)
clean = (cube - low) / (high - low)

noisy = degrade.noise_case(clean, 4)
small = degrade.bicubic_downsample(clean, 4)
results = {
    "Noise Case 4": (noisy, 1),
    "denoise": (hsirestore.denoise(noisy), 1),
    "Bicubic ×4": (degrade.bicubic_upsample(small, 4), 4),
    "upscale ×4": (hsirestore.upscale(small, 4), 4),
}

print(f"{'':14}" + "".join(f"{name:>9}" for name in ("PSNR", "SSIM", "SAM", "ERGAS", "CC", "RMSE")))
for title, (result, scale) in results.items():
    scores = metrics.evaluate(result, clean, scale=scale)
    print(f"{title:14}" + "".join(f"{score:9.3f}" for _, score in scores))

pictures = {title: result for title, (result, _) in results.items()} | {"Original": clean}
plot.compare(pictures, bands=(130, 50, 27)).savefig("demo.png")
print("Saved demo.png")
