"""Scenes in files: ENVI, TIFF, NetCDF, HDF5, MAT, NumPy and folders of images. Most need the `io` extra."""

from hsirestore.cubes.scene import Scene
from hsirestore.io.emit import orthorectify
from hsirestore.io.reading import open, read, sample
from hsirestore.io.writing import create, write

__all__ = ["Scene", "create", "open", "orthorectify", "read", "sample", "write"]
