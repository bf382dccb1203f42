"""Saving and loading networks, and the weights that ship with the package."""

import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from hsirestore._core.atomic import staged
from hsirestore._core.checks import check_choice
from hsirestore.models._base import RECORD, Network, filled
from hsirestore.models.authors import BASELINES
from hsirestore.models.band_upscaler import BandUpscaler
from hsirestore.models.blur_classifier import BlurClassifier
from hsirestore.models.component_denoiser import ComponentDenoiser
from hsirestore.models.man_denoiser import MANDenoiser
from hsirestore.models.ssaformer import SSAformer

FORMAT_VERSION = 2  # in 1, no block has a record of its arithmetic, which is then the paper's
PRETRAINED = (
    *("man-denoiser", "ssaformer-x2", "ssaformer-x4", "ssaformer-x8"),
    *("component-denoiser", "upscaler-x2", "upscaler-x4", "blur-classifier"),
)
_OURS = (SSAformer, BandUpscaler, BlurClassifier, MANDenoiser, ComponentDenoiser)
_ARCHITECTURES: dict[str, type[Network]] = {cls.__name__: cls for cls in (*_OURS, *BASELINES.values())}


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a network to one safetensors file, with its architecture, its arguments and a format version.

    The file appears whole or not at all. A network inside `torch.compile` or `DistributedDataParallel` is unwrapped.

    >>> save(MANDenoiser(span=9), "denoiser.safetensors")
    >>> load("denoiser.safetensors").config["span"]
    9
    """
    while type(model) not in _ARCHITECTURES.values():
        parallel = isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel)
        inner = getattr(model, "module" if parallel else "_orig_mod", None)
        if inner is None and isinstance(model, Network):
            base = next(cls.__name__ for cls in type(model).__mro__ if cls in _ARCHITECTURES.values())
            raise TypeError(
                f"a file holds no code, so it cannot rebuild {type(model).__name__}, a subclass of {base}. Save its "
                f"state_dict(); or, if it computes the same, load that into {base}(**model.config) and save this"
            )
        if inner is None:
            raise TypeError(
                f"model must be one of {', '.join(_ARCHITECTURES)}, got {type(model).__name__}; "
                "save a network of your own through its state_dict()"
            )
        model = inner
    metadata = {
        "format": "hsirestore",
        "format_version": str(FORMAT_VERSION),
        "architecture": type(model).__name__,
        "arguments": json.dumps(model.config, default=lambda number: number.item()),  # NumPy's numbers
    }
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    try:
        _build(metadata, tensors)
    except ValueError as error:
        raise ValueError(f"model was changed after it was built, so load could not rebuild it: {error}") from error
    with staged(Path(path)) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def load(path: str | os.PathLike[str], *, device: torch.device | str = "cpu") -> Network:
    """Read a network that `save` wrote, in evaluation mode and in the dtype it was saved in.

    No code in the file is run, and no more memory is taken than its tensors need.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if metadata.get("format") != "hsirestore":
                raise ValueError("it was not written by hsirestore.models.save")
            if (version := metadata.get("format_version")) not in ("1", str(FORMAT_VERSION)):
                raise ValueError(f"it has format version {version}; this release reads 1 to {FORMAT_VERSION}: upgrade")
            tensors = {name: file.get_tensor(name) for name in names}
            model = filled(_build(metadata, tensors), tensors)
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot load {path}: it is truncated, or not a safetensors file ({error})") from error
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    return model.to(device).eval()


def pretrained(name: str, *, device: torch.device | str = "cpu") -> Network:
    """Load a network that ships with the package, in float32 and in evaluation mode.

    `name` is `"man-denoiser"`, `"ssaformer-x2"`, `"ssaformer-x4"` or `"ssaformer-x8"`, or one of the networks behind
    the whole-cube functions: `"component-denoiser"`, `"upscaler-x2"`, `"upscaler-x4"` or `"blur-classifier"`. The model
    cards say what input each one expects.

    >>> pretrained("ssaformer-x4").scale
    4
    """
    weights = resources.files("hsirestore.models") / "weights" / f"{check_choice('name', name, PRETRAINED)}.safetensors"
    with resources.as_file(weights) as path:
        return load(path, device=device).float()  # a file may be in float16, to stay small


def _build(metadata: dict[str, str], tensors: dict[str, Tensor]) -> Network:
    """The network that `metadata` describes, without storage, once it is seen to match `tensors`."""
    architecture = _ARCHITECTURES[check_choice("architecture", metadata.get("architecture"), list(_ARCHITECTURES))]
    has_records = metadata["format_version"] != "1"
    try:
        arguments: dict[str, Any] = json.loads(metadata["arguments"])
        if architecture is SSAformer and not has_records:
            arguments["paper"] = True
        # Even without storage, a billion blocks would take for ever to build.
        groups, depth, layers = (int(arguments.get(name, 1)) for name in ("groups", "depth", "layers"))
        if max(groups * depth, layers) > len(tensors):
            raise ValueError(f"its arguments ask for more layers than its {len(tensors)} tensors can fill")
        with torch.device("meta"):
            model = architecture(**arguments)
    except (AttributeError, KeyError, OverflowError, RuntimeError, TypeError) as error:
        raise ValueError(f"its arguments describe no {architecture.__name__}: {str(error).splitlines()[0]}") from error

    expected = {name: x for name, x in model.state_dict().items() if has_records or not name.endswith(RECORD)}
    for name in sorted(expected.keys() | tensors.keys()):
        wanted, found = (_described(state.get(name)) for state in (expected, tensors))
        if wanted != found:
            raise ValueError(f"its arguments ask for {wanted} as {name}, got {found}")
    return model


def _described(tensor: Tensor | None) -> str:
    if tensor is None:
        return "nothing"
    return f"{'floats' if tensor.is_floating_point() else tensor.dtype} of shape {tuple(tensor.shape)}"
