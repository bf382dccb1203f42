"""LRMR."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from hsirestore.classical._method import Thresholding
from hsirestore.classical._patches import Patching, sketched_basis

_ROUNDS = 101  # of GoDec, as in the authors' code


@dataclass
class LRMR(Thresholding):
    patching: Patching
    rank: int
    threshold: float
    seed: int

    def solve(self, x: Tensor, fitted: object) -> Tensor:
        generator = Generator().manual_seed(self.seed)
        return self.patching.averaged(x, lambda patches: self._low_rank(patches, generator))

    def _low_rank(self, patches: Tensor, generator: Generator) -> Tensor:
        low_rank, less_sparse = torch.empty_like(patches), patches.clone()
        for _ in range(_ROUNDS):
            basis = sketched_basis(less_sparse, self.rank, 1, generator)
            torch.bmm(less_sparse @ basis, basis.mT, out=low_rank)
            # The sparse part is the soft-thresholded residual, so what it leaves of the residual is clipped.
            torch.sub(patches, low_rank, out=less_sparse).clamp_(-self.threshold, self.threshold).add_(low_rank)
        return low_rank
