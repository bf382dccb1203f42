"""Scenes in files: ENVI, GeoTIFF, MAT, `.npy` and `.npz`. ENVI, GeoTIFF and MAT need the `io` extra."""

from hsirestore.io.files import create, open, read, sample, write
from hsirestore.io.scene import Scene

__all__ = ["Scene", "create", "open", "read", "sample", "write"]
