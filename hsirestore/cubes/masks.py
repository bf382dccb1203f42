"""A caller's mask, checked and joined to its source."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsirestore._core.batches import Mask
from hsirestore._core.layout import mask_with_four_axes
from hsirestore.cubes.lazy import in_memory, is_instance, is_lazy
from hsirestore.cubes.source import Source, from_numpy


def with_mask(source: Source, mask: Mask) -> Source:
    """The source with no-data wherever `mask` is false. The mask is per pixel, or per value in the cube's layout."""
    if mask is None:
        return source
    valid: Any = source.align(mask) if is_instance(mask, "xarray", "DataArray") else mask
    if not isinstance(valid, Tensor | np.ndarray) and not is_lazy(valid):
        raise TypeError(f"mask must be a torch.Tensor, a NumPy or Dask array or a DataArray, got {type(mask).__name__}")
    if valid.dtype != (torch.bool if isinstance(valid, Tensor) else np.bool_):
        raise TypeError(f"mask must be boolean and true where valid, such as `mask != 0`; got {valid.dtype}")
    valid = mask_with_four_axes(valid, tuple(source.data.shape), source.axes)
    if source.is_lazy:
        return replace(source, data=_masked_lazily(source, valid))
    valid = valid if isinstance(valid, Tensor) else from_numpy(in_memory(valid), np.bool_)
    return replace(source, mask=valid.to(source.device).expand(source.shape))


def _masked_lazily(source: Source, valid: Any) -> Any:
    import dask.array

    valid = dask.array.asarray(valid.numpy(force=True) if isinstance(valid, Tensor) else valid)
    valid, data = source.turned_back(valid), source.data
    valid = valid.rechunk([chunks if size > 1 else -1 for chunks, size in zip(data.chunks, valid.shape, strict=True)])
    gaps = ~dask.array.broadcast_to(valid, data.shape, data.chunks)
    return dask.array.ma.masked_array(data, gaps, fill_value=0)  # a cluster cannot send 16 bits with the default
