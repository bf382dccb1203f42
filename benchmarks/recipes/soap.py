"""SOAP: Adam in the eigenbasis of each weight matrix's gradient covariances (arXiv:2409.11321).

For networks this small its extra work is slight, and it needs far fewer steps than Adam.
"""

from collections.abc import Iterable

import torch
from torch import Tensor


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.02) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        """Parameters of one shape are stacked, since a GPU's time goes by the number of operations."""
        for group in self.param_groups:
            for shape in dict.fromkeys(parameter.shape for parameter in group["params"]):
                alike, matrix = [x for x in group["params"] if x.shape == shape], len(shape) > 1
                gradient = torch.stack([x.grad for x in alike])
                direction = _direction(gradient.flatten(2) if matrix else gradient, self.state[alike[0]], matrix)
                kept = 1 - matrix * group["lr"] * group["weight_decay"]
                updated = (torch.stack(alike) * kept).sub_(direction.view(-1, *shape), alpha=group["lr"])
                for parameter, value in zip(alike, updated, strict=True):
                    parameter.copy_(value)


def _direction(gradient: Tensor, state: dict, matrix: bool) -> Tensor:
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        if matrix:
            state["covariances"] = [gradient.new_zeros(len(gradient), size, size) for size in gradient.shape[1:]]
    state["step"] += 1
    step = state["step"]
    mean = state["mean"].lerp_(gradient, 0.05)
    if matrix:
        state["covariances"][0].baddbmm_(gradient, gradient.mT, beta=0.99)
        state["covariances"][1].baddbmm_(gradient.mT, gradient, beta=0.99)
        if step % (200 if gradient.is_cuda and step > 400 else 40) == 1 or step in (5, 10, 20):
            state["bases"] = [_eigenvectors(covariance) for covariance in state["covariances"]]
        left, right = state["bases"]
        gradient, mean = left.mT @ gradient @ right, left.mT @ mean @ right
    square = state["square"].lerp_(gradient.square(), 0.01)
    direction = (mean / (1 - 0.95**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-10)).clamp(-2, 2)
    return left @ direction @ right.mT if matrix else direction


def _eigenvectors(covariance: Tensor) -> Tensor:
    scaled = covariance.double() / (covariance.diagonal(0, 1, 2).sum(1).double()[:, None, None] + 1e-30)
    return torch.linalg.eigh(scaled + 1e-9 * torch.eye(scaled.shape[1], device=scaled.device)).eigenvectors.float()
