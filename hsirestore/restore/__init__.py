"""Whole cubes in the user's own units."""

from hsirestore.restore.denoising import denoise, filled_mask
from hsirestore.restore.inpainting import inpaint
from hsirestore.restore.sharpening import sharpen
from hsirestore.restore.tiling import tiled
from hsirestore.restore.upscaling import estimate_psf, upscale

__all__ = ["denoise", "estimate_psf", "filled_mask", "inpaint", "sharpen", "tiled", "upscale"]
