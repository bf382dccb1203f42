"""The scores and losses of a training loop beside their peers, once both are seen to give the same answer."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import piqa
import pytorch_msssim
import torch
import torch.nn.functional as F
from spandrel.architectures.HAT.__arch.HAT import HAT, OCAB
from torch import Tensor, nn
from torchmetrics.functional import image as peer

from benchmarks.measuring import heading, race, row
from hsirestore import losses, metrics, models

SHAPES = [(1, 31, 32, 32), (16, 31, 64, 64), (1, 102, 224, 224)]
STEP_SHAPES = [(4, 31, 32, 32), (16, 31, 64, 64), (1, 102, 128, 128)]
Function = Callable[[Tensor, Tensor], Tensor]


def inner_ssim(pred: Tensor, target: Tensor) -> Tensor:
    """torchmetrics pads the image, so only the inside of its map is comparable."""
    _, full = peer.structural_similarity_index_measure(pred, target, data_range=1.0, return_full_image=True)
    return full[..., 5:-5, 5:-5].mean(-1).mean()


def plain_hybrid(pred: Tensor, target: Tensor) -> Tensor:
    def steepness(x: Tensor) -> Tensor:
        steps = (x.diff(dim=axis, append=x.narrow(axis, -1, 1)) for axis in (1, 2, 3))
        return (sum(step.square() for step in steps) + 1e-20).sqrt()

    angle = F.cosine_similarity(pred, target).clamp(-1 + 1e-7, 1 - 1e-7).arccos().mean() / math.pi
    return F.l1_loss(pred, target) + 0.5 * angle + 0.1 * F.l1_loss(steepness(pred), steepness(target))


SCORES: dict[str, tuple[Function, Function]] = {
    "sam": (partial(metrics.sam, degrees=False), peer.spectral_angle_mapper),
    "psnr": (metrics.psnr, partial(peer.peak_signal_noise_ratio, data_range=1.0, dim=(2, 3))),
    "ergas": (partial(metrics.ergas, scale=4), partial(peer.error_relative_global_dimensionless_synthesis, ratio=4)),
    "ssim": (metrics.ssim, partial(peer.structural_similarity_index_measure, data_range=1.0)),
}
LOSSES: list[tuple[torch.nn.Module, str, Function]] = [
    (losses.HybridLoss(), "plain torch", plain_hybrid),
    (losses.SSIMLoss(), "piqa", lambda x, y: 1 - piqa.SSIM(n_channels=x.shape[1]).to(x.device)(x, y)),
    (losses.SSIMLoss(), "pytorch-msssim", lambda x, y: 1 - pytorch_msssim.ssim(x, y, data_range=1)),
    (losses.SAMLoss(), "torchmetrics", lambda x, y: peer.spectral_angle_mapper(x, y) / math.pi),
    (losses.ERGASLoss(4), "torchmetrics", SCORES["ergas"][1]),
    (losses.MRAELoss(), "plain torch", lambda x, y: ((x - y).abs() / y.abs()).mean()),
    (losses.ResidualMSELoss(), "`F.mse_loss`", F.mse_loss),
    (losses.TotalVariationLoss(), "plain torch", lambda x, _: sum(x.diff(dim=axis).abs().mean() for axis in (1, 2, 3))),
]


def pair(shape: tuple[int, ...], device: str) -> tuple[Tensor, Tensor]:
    target = 0.1 + 0.8 * torch.rand(shape, device=device)
    return (target + 0.05 * torch.randn_like(target)).clamp(0, 1), target


def gradient(loss: Function, pred: Tensor, target: Tensor) -> Tensor:
    cubes = [pred.detach().requires_grad_(), target][: 1 if isinstance(loss, losses.TotalVariationLoss) else 2]
    return torch.autograd.grad(loss(*cubes), cubes[0])[0]


def saved_cubes(loss: Function, pred: Tensor, target: Tensor) -> float:
    """What the backward pass keeps, the inputs included."""
    sizes = {}

    def note(x: Tensor) -> Tensor:
        sizes[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        gradient(loss, pred, target)
    return sum(sizes.values()) / pred.nbytes


class PeerBlock(nn.Module):
    """spandrel's OCAB on images. Its tokens are a view of a channels-last image, so no copy counts against it."""

    def __init__(self, dim: int, window: int) -> None:
        super().__init__()
        self.block = OCAB(dim, (64, 64), window_size=window, overlap_ratio=0.5, num_heads=6, mlp_ratio=4)
        self.register_buffer("index", HAT.calculate_rpi_oca(SimpleNamespace(window_size=window, overlap_ratio=0.5)))

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.block(x.permute(0, 2, 3, 1).flatten(1, 2), x.shape[2:], self.index)
        return tokens.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


def training_steps(shape: tuple[int, ...], window: int, device: str) -> list[Callable[[], float]]:
    """The README's step, with our block, loss and score, and with those of the peers."""
    noisy, clean = pair(shape, device)

    def step_with(block: nn.Module, loss: Function, score: Function) -> Callable[[], float]:
        network = nn.Sequential(nn.Conv2d(shape[1], 48, 1), block, nn.Conv2d(48, shape[1], 1)).to(device)
        optimiser = torch.optim.Adam(network.parameters())

        def step() -> float:
            pred = noisy + network(noisy)
            loss(pred, clean).backward()
            optimiser.step()
            optimiser.zero_grad()
            return score(pred.detach(), clean).item()

        return step

    ours = models.SpatialAttentionBlock(48, heads=6, window=window), losses.SSIMLoss(), metrics.sam
    return [step_with(*ours), step_with(PeerBlock(48, window), LOSSES[2][2], peer.spectral_angle_mapper)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=["step", "scores", "losses"], nargs="+", default=["step", "scores", "losses"])
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    pairs, sizes = [pair(shape, args.device) for shape in SHAPES], ["×".join(map(str, shape)) for shape in SHAPES]

    if "step" in args.only:
        heading("A training step", *("×".join(map(str, shape)) for shape in STEP_SHAPES))
        for window in (8, 16):
            steps = (training_steps(shape, window, args.device) for shape in STEP_SHAPES)
            row(f"`window={window}`", *(race(*both, args.device) for both in steps))
    if "scores" in args.only:
        heading("Beside torchmetrics", *sizes)
        for name, (ours, theirs) in SCORES.items():
            for cubes in pairs:
                torch.testing.assert_close(ours(*cubes), (inner_ssim if name == "ssim" else theirs)(*cubes))
            row(f"`{name}`", *(race(partial(ours, *cubes), partial(theirs, *cubes), args.device) for cubes in pairs))
    if "losses" in args.only:
        heading("Forward and backward", "Peer", *sizes, "Cubes kept: ours, peer")
        for ours, peer_name, theirs in LOSSES:
            works = [[partial(gradient, loss, *cubes) for loss in (ours, theirs)] for cubes in pairs]
            for mine, other in works:
                assert (mine() - other()).norm() < 0.01 * other().norm()  # a sign can tip where two slopes tie
            kept = ", ".join(f"{saved_cubes(loss, *pairs[1]):.1f}" for loss in (ours, theirs))
            row(f"`{type(ours).__name__}`", peer_name, *(race(*both, args.device) for both in works), kept)


if __name__ == "__main__":
    main()
