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
from hsirestore.models._convolutions import filled
from hsirestore.models.baselines import fcnn3d, gdrrn, hsdt, msdformer, partial_dnet, qrnn3d, sert, sspsr
from hsirestore.models.baselines._checkpoints import Layout, Shapes

LAYOUTS = {
    "sspsr": sspsr.LAYOUT,
    "msdformer": msdformer.LAYOUT,
    "gdrrn": gdrrn.LAYOUT,
    "fcnn3d": fcnn3d.LAYOUT,
    "sert": sert.LAYOUT,
    "partial_dnet": partial_dnet.LAYOUT,
    "qrnn3d": qrnn3d.LAYOUT,
    "hsdt": hsdt.LAYOUT,
}
Baseline = (
    sspsr.SSPSR
    | msdformer.MSDformer
    | gdrrn.GDRRN
    | fcnn3d.FCNN3D
    | sert.SERT
    | partial_dnet.PartialDNet
    | qrnn3d.QRNN3D
    | hsdt.HSDT
)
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
    layout = LAYOUTS[check_choice("name", name, list(LAYOUTS))]
    state = _unwrapped(state_dict, layout.extra_prefix)
    with prefixing_errors(f"the checkpoint does not fit {layout.network.__name__}: "):
        arguments = layout.arguments(Shapes(state)) | arguments
        for argument in inspect.signature(layout.network).parameters.values():
            if argument.default is argument.empty and argument.name not in arguments:
                raise TypeError(
                    f"a checkpoint of {layout.network.__name__} does not tell its {argument.name}; pass that"
                )
        with torch.device("meta"):
            model = layout.network(**arguments).float()
        return filled(model, _translated(state, layout, model.state_dict())).eval()


def _unwrapped(state: object, extra_prefix: str) -> dict[str, Tensor]:
    while isinstance(state, Mapping) and (wrapper := next((key for key in _WRAPPERS if key in state), None)):
        state = state[wrapper]
    if not isinstance(state, Mapping):
        advice = "pass its state_dict()" if isinstance(state, nn.Module) else "read a file with torch.load"
        raise TypeError(f"state_dict must map names to tensors, got {type(state).__name__}; {advice}")
    return {
        re.sub(rf"^((module|net|model|_orig_mod)\.|{extra_prefix})+", "", str(key)): (
            value.detach() if isinstance(value, Tensor) else torch.tensor(value, device="cpu")
        )
        for key, value in state.items()
        if isinstance(value, Tensor | np.ndarray)  # beside them may lie an epoch
    }


def _translated(state: Mapping[str, Tensor], layout: Layout, expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Their tensors, under our keys and in our layout."""
    ours, left = {}, dict(state)
    for key, wanted in expected.items():
        theirs, conversions = key, []
        for rule in layout.rules:
            theirs, count = re.subn(rule.ours, rule.theirs, theirs, count=1)
            conversions += [rule.convert] if count and rule.convert else []
        if not wanted.is_floating_point():  # batch norm's count of batches, which the oldest checkpoints lack
            left.setdefault(theirs, torch.zeros((), device="cpu"))
        if theirs not in left:
            raise ValueError(f"it has no {theirs}")
        tensor = saved = left.pop(theirs)
        with suppress(EinopsError, IndexError):  # the shape is then refused below
            for convert in conversions:
                tensor = convert(tensor)
        if tensor.shape != wanted.shape:
            raise ValueError(f"its {theirs} has shape {tuple(saved.shape)}, and our {key} needs {tuple(wanted.shape)}")
        ours[key] = tensor.cpu().to(wanted.dtype)
    if left:
        raise ValueError(f"the network has no place for its {next(iter(left))}")
    return ours
