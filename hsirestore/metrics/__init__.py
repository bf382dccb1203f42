"""The scores of hyperspectral restoration, for every kind of cube, of any real dtype and any size.

Those with a reference take `(pred, target)`, and:

- `data_range`, where it matters: for PSNR and SSIM the span of possible values, 1 by default, or `"band_max"` for each
  target band's maximum. From a pair such as `(-1, 1)`, both cubes are mapped to [0, 1] for every score but RMSE.
- `mask`: true where valid, per pixel or per value. NaN in `target` counts as masked.
- `band_axis`: where an array has its bands.
- `reduction`: `"mean"` scores each image and averages; `"image"` keeps one score an image; `"band"` and `"pixel"`,
  where they have a meaning, keep more.

Tensors give tensors on their device, without gradients: to train on a score, use its twin in `losses`. Other cubes
give floats or arrays, and lazy ones are scored at once. Bands that either cube marks as bad are left out.
"""

from hsirestore.metrics.cc import cc
from hsirestore.metrics.errors import ergas, mrae, psnr, rmse
from hsirestore.metrics.evaluating import evaluate
from hsirestore.metrics.q2n import q2n
from hsirestore.metrics.qnr import d_lambda, d_s, hqnr, qnr
from hsirestore.metrics.record import Scores, ScoreWarning
from hsirestore.metrics.sam import sam
from hsirestore.metrics.ssim import ssim, uiqi

__all__ = [
    "ScoreWarning",
    "Scores",
    "cc",
    "d_lambda",
    "d_s",
    "ergas",
    "evaluate",
    "hqnr",
    "mrae",
    "psnr",
    "q2n",
    "qnr",
    "rmse",
    "sam",
    "ssim",
    "uiqi",
]
