"""The training loop that every recipe shares."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.recipes.soap import Soap
from hsirestore import models


def options(
    description: str,
    *,
    steps: int,
    lr: float,
    decay: float = 0.02,
    switches: tuple[str, ...] = (),
    output: str = "the .safetensors file; a .checkpoint beside it is resumed",
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of .npz scenes, each with a (bands, H, W) array `cube`")
    parser.add_argument("output", type=Path, help=output)
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the crops")
    parser.add_argument("--steps", type=int, default=steps, help="optimiser steps")
    parser.add_argument("--lr", type=float, default=lr, help="the peak learning rate")
    parser.add_argument("--decay", type=float, default=decay, help="of the weights")
    parser.add_argument("--device", default="cpu", help="where the network runs")
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON", help="other arguments of the network")
    for name in switches:
        parser.add_argument(f"--no-{name}", dest=name, action="store_false", help=f"ablation: {name}=False")
    return parser


def train(
    model: nn.Module,
    loss: Callable[[nn.Module], Tensor],
    validate: Callable[[nn.Module], str],
    args: argparse.Namespace,
) -> None:
    """Minimise `loss`, which draws its own batch. The rate warms up, holds, and falls to zero over the last 60%."""
    torch.set_flush_denormal(True)
    model.to(args.device)
    optimiser, done = Soap(model.parameters(), args.lr, args.decay), 0
    checkpoint = args.output.with_suffix(".checkpoint")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        torch.set_rng_state(state["random"])
        done = state["step"]

    start = time.monotonic()
    for step in range(done + 1, args.steps + 1):
        optimiser.param_groups[0]["lr"] = args.lr * min(step / 50, 1, (args.steps + 1 - step) / (0.6 * args.steps))
        optimiser.zero_grad()
        loss(model).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        optimiser.step()
        if step % 500 == 0 or step == args.steps:
            state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}
            torch.save(state | {"random": torch.get_rng_state()}, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            models.save(model, args.output)
        if step % 2000 == 0 or step == args.steps:
            print(f"step {step}, {time.monotonic() - start:.0f} s: {validate(model)}", flush=True)
