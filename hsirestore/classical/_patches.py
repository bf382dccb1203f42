"""Low-rank approximation of overlapping patches, each as a `(pixels, bands)` matrix."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from hsirestore._core.checks import check_integer
from hsirestore._core.devices import wide_device

_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**26  # values at once: about a CPU's cache, or enough to keep a GPU busy


class Patching:
    """Squares of `side` pixels at every `step`, and then, as in the authors' code, at every place after the last."""

    def __init__(self, side: int, step: int) -> None:
        self.side = check_integer("patch", side, 1, 128)
        self.step = check_integer("step", step, 1, side)

    def averaged(self, x: Tensor, restore: Callable[[Tensor], Tensor]) -> Tensor:
        """`(bands, h, w)`, as the mean of what `restore` makes of its `(patches, pixels, bands)`."""
        bands, height, width = x.shape
        rows, columns = (self._places(size).to(x.device) for size in (height, width))
        corner = (rows[:, :1] * width + columns[:, 0]).flatten()
        offset = (rows[0, :, None] * width + columns[0]).flatten()

        spectra = x.flatten(1).T.contiguous()
        total, count = torch.zeros_like(spectra), torch.zeros_like(spectra[:, :1])
        for some in corner.split(max(1, (_CPU_CHUNK if x.is_cpu else _GPU_CHUNK) // (len(offset) * bands))):
            pixels = (some[:, None] + offset).flatten()
            patches = spectra.index_select(0, pixels).view(len(some), -1, bands)
            total.index_add_(0, pixels, restore(patches).flatten(0, 1))
            count.index_add_(0, pixels, count.new_ones(len(pixels), 1))
        return (total / count).T.view_as(x)

    def _places(self, size: int) -> Tensor:
        """`(patches, side)` along one axis. An image that is narrower than a patch is taken whole."""
        side = min(self.side, size)
        last = size - side
        starts = [*range(0, last - last % self.step, self.step), *range(last - last % self.step, last + 1)]
        return torch.tensor(starts)[:, None] + torch.arange(side)


def sketched_basis(patches: Tensor, rank: int, passes: int, generator: Generator) -> Tensor:
    """`(patches, bands, rank)`: a Gaussian sketch, multiplied `passes` times by each patch's Gram matrix.

    It is only close to the leading singular vectors. Averaging over such chance errors scores better than an exact SVD.
    """
    count, _, bands = patches.shape
    basis = torch.randn(count, bands, min(rank, bands), generator=generator, dtype=patches.dtype).to(patches.device)
    for _ in range(passes):
        sketch = ((patches @ basis).mT @ patches).mT
        basis = torch.linalg.qr(sketch.to(wide_device(sketch.device))).Q.to(sketch.device)  # MPS has no QR
    return basis
