"""LRMR and NAILRMA, which approximate overlapping patches at a low rank, each as a `(pixels, bands)` matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from hsirestore._core.checks import check_integer
from hsirestore._core.devices import wide_device
from hsirestore._core.layout import Shape
from hsirestore._core.method import Pass
from hsirestore.classical._method import Moments, Thresholding
from hsirestore.noise.survey import Units

_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**26  # values at once: about a CPU's cache, or enough to keep a GPU busy
_GODEC_ROUNDS = 101  # as in the authors' code
_ROUNDS, _TOLERANCE = 50, 1e-3  # NAILRMA's most rounds, and the relative change at which they end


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


def _sketched_basis(patches: Tensor, rank: int, passes: int, generator: Generator) -> Tensor:
    """`(patches, bands, rank)`: a Gaussian sketch, multiplied `passes` times by each patch's Gram matrix.

    It is only close to the leading singular vectors. Averaging over such chance errors scores better than an exact SVD.
    """
    count, _, bands = patches.shape
    basis = torch.randn(count, bands, min(rank, bands), generator=generator, dtype=patches.dtype).to(patches.device)
    for _ in range(passes):
        sketch = ((patches @ basis).mT @ patches).mT
        basis = torch.linalg.qr(sketch.to(wide_device(sketch.device))).Q.to(sketch.device)  # MPS has no QR
    return basis


@dataclass
class LRMR(Thresholding):
    patching: Patching
    seed: int
    rank: int
    threshold: float

    def solve(self, x: Tensor, learned: None) -> Tensor:
        generator = Generator().manual_seed(self.seed)

        def godec(patches: Tensor) -> Tensor:
            low_rank, less_sparse = torch.empty_like(patches), patches.clone()
            for _ in range(_GODEC_ROUNDS):
                basis = _sketched_basis(less_sparse, self.rank, 1, generator)
                torch.bmm(less_sparse @ basis, basis.mT, out=low_rank)
                # The sparse part is the soft-thresholded residual, so what it leaves of the residual is clipped.
                torch.sub(patches, low_rank, out=less_sparse).clamp_(-self.threshold, self.threshold).add_(low_rank)
            return low_rank

        return self.patching.averaged(x, godec)


@dataclass
class NAILRMA(Thresholding):
    patching: Patching
    seed: int
    rank: int | None

    def fit(self, shape: Shape) -> Sequence[Pass]:
        return [*super().fit(shape), Moments(self.device, self._learn)]

    def _learn(self, units: Units, spectra: Tensor, _: Tensor) -> tuple[int, Tensor]:
        """The rank, and the share of its residual that each band gets back: exp(−5σ)."""
        eye = torch.eye(len(units.centre), dtype=torch.float64)
        from_black = torch.column_stack([units.centre.double() / self.white, eye])
        gram = from_black @ spectra @ from_black.T
        precision = torch.linalg.inv(gram + 1e-6 * eye)  # a ridge regression of each band on the others
        to_noise = precision / precision.diagonal()[:, None]
        noise = to_noise @ gram @ to_noise.T
        rank = int((torch.linalg.eigvalsh(gram) >= torch.linalg.eigvalsh(noise)[-1:]).sum())
        sigma = (noise.diagonal().clamp(min=0) / spectra[0, 0].clamp(min=1)).sqrt()
        return self.rank or max(rank, 1), (-5 * sigma).exp().float()[:, None, None]

    def solve(self, x: Tensor, learned: tuple[int, Tensor]) -> Tensor:
        generator, rank, given_back = Generator().manual_seed(self.seed), learned[0], learned[1].to(x.device)

        def low_rank(patches: Tensor) -> Tensor:
            basis = _sketched_basis(patches, rank, 2, generator)
            return patches @ basis @ basis.mT

        for _ in range(_ROUNDS):
            result = self.patching.averaged(x, low_rank)
            if (x - result).norm() <= _TOLERANCE * x.norm():
                break
            x = result.lerp(x, given_back)
        return result
