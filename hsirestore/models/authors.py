"""The baselines, from their authors' checkpoints."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from einops import EinopsError
from torch import Tensor, nn

from hsirestore._core.checks import check_choice, prefixing_errors
from hsirestore.models._base import filled
from hsirestore.models.baselines import fcnn3d, gdrrn, hsdt, msdformer, partial_dnet, qrnn3d, sert, sspsr
from hsirestore.models.baselines._checkpoints import Baseline, Checkpoint

BASELINES: dict[str, type[Baseline]] = {
    "sspsr": sspsr.SSPSR,
    "msdformer": msdformer.MSDformer,
    "gdrrn": gdrrn.GDRRN,
    "fcnn3d": fcnn3d.FCNN3D,
    "sert": sert.SERT,
    "partial_dnet": partial_dnet.PartialDNet,
    "qrnn3d": qrnn3d.QRNN3D,
    "hsdt": hsdt.HSDT,
}
_WRAPPERS = ("net", "model", "state_dict")


def from_authors(name: str, state_dict: Mapping[str, Any], **arguments: Any) -> nn.Module:
    """Our network with its authors' weights, on the CPU, in float32 and in evaluation mode.

    Args:
        name: `"sspsr"`, `"msdformer"`, `"gdrrn"`, `"fcnn3d"`, `"sert"`, `"partial_dnet"`, `"qrnn3d"` or `"hsdt"`.
        state_dict: Their tensors or arrays as they were saved: bare, under `"net"` or `"model"`, or with a `module.`
            prefix. For Partial-DNet, join the two files' dicts with `|`.
        **arguments: The network's arguments that the shapes cannot tell, such as GDRRN's and 3D-FCNN's `scale`.

    Examples:
        >>> shapes = {"input": (16, 31), "conv1": (16, 8), "conv2": (16, 8), "output": (31, 16)}
        >>> theirs = {f"module.{name}.weight": torch.rand(*shape, 3, 3) for name, shape in shapes.items()}
        >>> from_authors("gdrrn", {"model": theirs}, scale=2).config["groups"]
        2
    """
    network = BASELINES[check_choice("name", name, list(BASELINES))]
    theirs = _unwrapped(state_dict, network.their_prefix)
    with prefixing_errors(f"the checkpoint does not fit {network.__name__}: "):
        arguments = network.arguments_in(theirs) | arguments
        for argument in inspect.signature(network).parameters.values():
            if argument.default is argument.empty and argument.name not in arguments:
                raise TypeError(f"a checkpoint of {network.__name__} does not tell its {argument.name}; pass that")
        with torch.device("meta"):
            model = network(**arguments).float()
        return filled(model, _translated(theirs, model)).eval()


def _unwrapped(state: object, prefix: str) -> Checkpoint:
    while isinstance(state, Mapping) and (wrapper := next((key for key in _WRAPPERS if key in state), None)):
        state = state[wrapper]
    if not isinstance(state, Mapping):
        advice = "pass its state_dict()" if isinstance(state, nn.Module) else "read a file with torch.load"
        raise TypeError(f"state_dict must map names to tensors, got {type(state).__name__}; {advice}")
    theirs = Checkpoint()
    for key, value in state.items():
        if isinstance(value, Tensor | np.ndarray):  # beside them may lie an epoch
            tensor = value.detach() if isinstance(value, Tensor) else torch.tensor(value, device="cpu")
            theirs[re.sub(rf"^((module|net|model|_orig_mod)\.|{prefix})+", "", str(key))] = tensor
    return theirs


def _translated(theirs: Checkpoint, model: Baseline) -> dict[str, Tensor]:
    """Their tensors, under our keys and in our layout. Each is taken out of `theirs`."""
    ours = {}
    for key, wanted in model.state_dict().items():
        name = key
        for pattern, replacement in model.their_names.items():
            name = re.sub(pattern, replacement, name, count=1)
        if not wanted.is_floating_point():  # batch norm's count of batches, which the oldest checkpoints lack
            theirs.setdefault(name, torch.zeros((), device="cpu"))
        tensor = saved = theirs[name]
        del theirs[name]
        with suppress(EinopsError, IndexError):  # the shape is then refused below
            tensor = model.converted(name, tensor)
        if (*tensor.shape, 1, 1) == wanted.shape:  # a linear layer, where ours is a 1×1 convolution
            tensor = tensor[..., None, None]
        if tensor.shape != wanted.shape:
            raise ValueError(f"its {name} has shape {tuple(saved.shape)}, and our {key} needs {tuple(wanted.shape)}")
        ours[key] = tensor.cpu().to(wanted.dtype)
    if theirs:
        raise ValueError(f"the network has no place for its {next(iter(theirs))}")
    return ours
