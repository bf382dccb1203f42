"""An evaluation script on (H, W, bands) NumPy arrays, in the sensor's own integer units."""

import numpy as np

from hsirestore import degrade, io, metrics

target = io.sample().data.transpose(1, 2, 0)  # uint16 (H, W, bands)
pred = degrade.bicubic_upsample(degrade.bicubic_downsample(target, 2, band_axis=-1), 2, band_axis=-1)

valid = np.ones(target.shape[:2], bool)
valid[:20, :30] = False  # a cloud, say

print(metrics.evaluate(pred, target, scale=2, data_range=10000, mask=valid, band_axis=-1))
by_band = metrics.psnr(pred, target, data_range=10000, mask=valid, band_axis=-1, reduction="band")
print(f"The worst band is {by_band.argmin()}, at {by_band.min():.2f} dB")
