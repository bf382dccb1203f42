"""What a network costs. A plain function has neither figure."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.overrides import BaseTorchFunctionMode


def parameters_of(method: object) -> int | None:
    return sum(parameter.numel() for parameter in method.parameters()) if isinstance(method, nn.Module) else None


def flops_of(method: object, arguments: Sequence[Any]) -> int | None:
    """Of the convolutions, products of matrices and attention in one call, at two for each multiply-add."""
    if not isinstance(method, nn.Module):
        return None
    from torch.utils.flop_counter import FlopCounterMode

    missing = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    counter = FlopCounterMode(display=False, custom_mapping=missing)
    with suppress(Exception), warnings.catch_warnings(), torch.no_grad(), torch.compiler.set_stance("force_eager"):
        warnings.simplefilter("ignore")  # the timed call has given the module's own
        with BaseTorchFunctionMode(), counter:  # under any such mode, torch's transformer layers leave their fused path
            method(*arguments)
        return counter.get_total_flops()
    return None  # a module that cannot be counted still has its scores


def _attention(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
