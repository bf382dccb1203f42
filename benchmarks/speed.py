"""Each fast path beside its peer, in one process and in float32, once both are seen to give the same answer."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torchvision
from skimage.metrics import structural_similarity
from spandrel.architectures.HAT.__arch.HAT import HAT, OCAB
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measuring import Work, heading, megabytes, milliseconds, row, seconds, speed_up
from benchmarks.training import SCORES, inner_ssim
from hsirestore import degrade, metrics, models


class Race(NamedTuple):
    name: str
    peer_name: str
    ours: Work
    theirs: Work
    tolerance: float = 1e-5
    checked: Work | None = None  # what must equal the peer, if that is not `ours`


def metric_races(device: str) -> Iterator[Race]:
    target = torch.rand(1, 128, 512, 512, device=device)
    pred = target + 0.05 * torch.randn_like(target)

    def skimage_ssim() -> Tensor:
        options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
        return torch.tensor(structural_similarity(pred[0].cpu().numpy(), target[0].cpu().numpy(), **options))

    theirs = {
        name: partial(inner_ssim if name == "ssim" else other, pred, target) for name, (_, other) in SCORES.items()
    }

    def evaluate(function: Callable[..., metrics.Scores[Tensor]]) -> list[Tensor]:
        scores = function(pred, target, scale=4)
        return [scores.sam.deg2rad() if name == "sam" else scores[name] for name in theirs]

    def all_four() -> list[Tensor]:
        return [run() for run in theirs.values()]

    yield Race("`evaluate`, 128×512×512", "torchmetrics' four", partial(evaluate, metrics.evaluate), all_four)
    for name, (ours, _) in SCORES.items():
        yield Race(f"`{name}`", "torchmetrics", partial(ours, pred, target), theirs[name])
    yield Race("`ssim`", "scikit-image", partial(metrics.ssim, pred, target), skimage_ssim)
    compiled = torch.compile(metrics.evaluate, fullgraph=True)
    yield Race("`evaluate`, compiled", "torchmetrics' four", partial(evaluate, compiled), all_four)


def attention_races(device: str) -> Iterator[Race]:
    block = partial(models.SpatialAttentionBlock, 180, heads=6, window=16, overlap=0.5, mlp_ratio=2)
    ours, default = block(paper=True).to(device), block().to(device)
    theirs = OCAB(180, (128, 128), window_size=16, overlap_ratio=0.5, num_heads=6, mlp_ratio=2).to(device)
    index = HAT.calculate_rpi_oca(SimpleNamespace(window_size=16, overlap_ratio=0.5)).to(device)
    twins = {"attention_norm": "norm1", "attention.qkv": "qkv", "attention.project": "proj", "mlp_norm": "norm2"}
    with torch.no_grad():
        for mine, other in (twins | {"mlp.0": "mlp.fc1", "mlp.2": "mlp.fc2"}).items():
            for kind in ("weight", "bias"):
                copy = theirs.get_parameter(f"{other}.{kind}")
                copy.copy_(ours.get_parameter(f"{mine}.{kind}").view_as(copy))
        # HAT's table is ours, rotated: its indices start below zero and wrap round.
        theirs.relative_position_bias_table.copy_(ours.attention.position_table.roll(int(index.min()), 0))
    tokens = torch.randn(1, 128 * 128, 180, device=device, requires_grad=True)

    def run(block: nn.Module) -> Tensor:
        return block(tokens.view(1, 128, 128, 180).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1, 2)

    def races(block: nn.Module) -> Iterator[Race]:
        name, peer = "`SpatialAttentionBlock`, 180×128×128", partial(theirs, tokens, (128, 128), index)
        return forward_and_backward(name, "spandrel's OCAB", partial(run, block), peer, [tokens], [block, theirs])

    # The peer attends to zeros beyond the image. So `paper=True` is checked against it, and the default is timed.
    for timed, checked in zip(races(default), races(ours), strict=True):
        yield timed._replace(checked=checked.ours)


def deform_races(device: str) -> Iterator[Race]:
    def leaf(*shape: int) -> Tensor:
        return torch.randn(shape, device=device, requires_grad=True)

    x, weight, mask = leaf(4, 64, 64, 64), (leaf(64, 64, 3, 3).detach() / 24).requires_grad_(), leaf(4, 9, 64, 64)
    # Fractional offsets, since the gradient has a kink at whole ones.
    offset = (
        leaf(4, 18, 64, 64).detach().round() + 0.1 + 0.8 * torch.rand(4, 18, 64, 64, device=device)
    ).requires_grad_()
    ours, theirs = (
        partial(run, x, offset, weight, padding=1, mask=mask)
        for run in (models.deform_conv2d, torchvision.ops.deform_conv2d)
    )
    yield from forward_and_backward(
        "`deform_conv2d`, 4×64×64×64", "torchvision", ours, theirs, [x, offset, weight, mask], []
    )


def forward_and_backward(
    name: str,
    peer_name: str,
    ours: Callable[[], Tensor],
    theirs: Callable[[], Tensor],
    leaves: list[Tensor],
    modules: list[nn.Module],
) -> Iterator[Race]:
    def backward(forward: Callable[[], Tensor]) -> list[Tensor]:
        for tensor in (*leaves, *nn.ModuleList(modules).parameters()):
            tensor.grad = None
        forward().square().sum().backward()
        return [leaf.grad / leaf.grad.abs().max() for leaf in leaves]

    yield Race(name, peer_name, torch.no_grad()(ours), torch.no_grad()(theirs), 2e-4)
    yield Race("with backward", peer_name, partial(backward, ours), partial(backward, theirs), 2e-4)


def resize_races(device: str) -> Iterator[Race]:
    cube = torch.rand(1, 128, 512, 512, device=device)
    for scale in (2, 4):  # the two differ at the borders
        yield Race(
            f"`bicubic_downsample` by {scale}, 128×512×512",
            "`F.interpolate`",
            lambda scale=scale: degrade.bicubic_downsample(cube, scale)[..., 2:-2, 2:-2],
            lambda scale=scale: F.interpolate(cube, scale_factor=1 / scale, mode="bicubic", antialias=True)[
                ..., 2:-2, 2:-2
            ],
        )


@torch.no_grad()
def flop_rate(device: str) -> None:
    def rates(*pairs: tuple[nn.Module, Tensor]) -> Iterator[tuple[float, float]]:
        times = seconds(*(partial(module.to(device), x.to(device)) for module, x in pairs), device=device)
        for (module, x), time in zip(pairs, times, strict=True):
            with FlopCounterMode(display=False) as counter:
                module.to("meta")(x.to("meta"))
            yield time, counter.get_total_flops() / time / 1e9

    conv = nn.Conv2d(256, 256, 3, padding=1), torch.rand(1, 256, 224, 224).contiguous(memory_format=torch.channels_last)
    (time, ours), (_, peak) = rates((models.SSAformer(102, 4), torch.rand(1, 102, 56, 56)), conv)
    print(
        f"\n`SSAformer(102, 4)` on 56×56: {milliseconds(time)} ms, {ours:.0f} GFLOP/s, "
        f"{ours / peak:.0%} of a large 3×3 convolution's {peak:.0f}."
    )


class Operations(TorchDispatchMode):
    """Counts those that are not views, each of which is about one launch of a kernel on a GPU."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not func.is_view
        return func(*args, **kwargs or {})


def operation_count() -> None:
    heading("Operations in a training step", "Forward", "Backward", "Both")
    for device in ("meta", "cpu"):
        with torch.device(device):
            model, x = models.SSAformer(31, 4, dim=48), torch.rand(2, 31, 16, 16)
        with Operations() as forward:
            loss = model(x).abs().mean()
        with Operations() as backward:
            loss.backward()
        row(f"`SSAformer(31, 4, dim=48)`, {device}", forward.count, backward.count, forward.count + backward.count)


def main() -> None:
    groups = {"metrics": metric_races, "attention": attention_races, "deform": deform_races, "resize": resize_races}
    everything = [*groups, "flops", "operations"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=everything, nargs="+", default=everything)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False

    if groups.keys() & args.only:
        heading("Work", "Peer", "Ours, ms", "Peer, ms", "Speed-up", "Ours, MB", "Peer, MB")
    for race in (race for name in args.only if name in groups for race in groups[name](args.device)):
        both = (race.ours, race.theirs)
        torch.testing.assert_close(
            (race.checked or race.ours)(),
            race.theirs(),
            atol=race.tolerance,
            rtol=race.tolerance,
            check_dtype=False,
            check_device=False,
        )
        ours, theirs = seconds(*both, device=args.device)
        memory = (f"{megabytes(work, args.device):.0f}" for work in both)
        row(race.name, race.peer_name, milliseconds(ours), milliseconds(theirs), speed_up(ours, theirs), *memory)
    if "flops" in args.only:
        flop_rate(args.device)
    if "operations" in args.only:
        operation_count()


if __name__ == "__main__":
    main()
