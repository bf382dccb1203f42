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
        for group in self.param_groups:
            for parameter in group["params"]:
                matrix = parameter.ndim > 1
                gradient = parameter.grad.reshape(len(parameter), -1) if matrix else parameter.grad
                direction = _direction(gradient, self.state[parameter], matrix)
                if matrix:
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(direction.reshape(parameter.shape), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict, matrix: bool) -> Tensor:
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        if matrix:
            state["covariances"] = [gradient.new_zeros(size, size) for size in gradient.shape]
    state["step"] += 1
    step = state["step"]
    mean = state["mean"].lerp_(gradient, 0.05)
    if matrix:
        state["covariances"][0].addmm_(gradient, gradient.T, beta=0.99)
        state["covariances"][1].addmm_(gradient.T, gradient, beta=0.99)
        if step % 40 == 1 or step in (5, 10, 20):
            state["bases"] = [_eigenvectors(covariance) for covariance in state["covariances"]]
        left, right = state["bases"]
        gradient, mean = left.T @ gradient @ right, left.T @ mean @ right
    square = state["square"].lerp_(gradient.square(), 0.01)
    direction = (mean / (1 - 0.95**step) / ((square / (1 - 0.99**step)).sqrt() + 1e-10)).clamp(-2, 2)
    return left @ direction @ right.T if matrix else direction


def _eigenvectors(covariance: Tensor) -> Tensor:
    scaled = covariance.double() / (covariance.trace().double() + 1e-30)
    return torch.linalg.eigh(scaled + 1e-9 * torch.eye(len(scaled), device=scaled.device)).eigenvectors.float()
