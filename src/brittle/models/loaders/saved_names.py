"""The names under which transformers saves weights, which since version 5 are not its layers'."""

import copy
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from brittle.models.loaders.checkpoint import State, under


def as_saved(net: nn.Module, state: State) -> State:
    """`state` as `save_pretrained` writes it, for each transformers model inside `net`."""
    for prefix, model in _transformers_models(net, ""):
        from transformers.core_model_loading import revert_weight_conversion

        twin: Any = copy.copy(model)
        twin._weight_conversions = None  # the usual names, whatever file `model` itself came from
        inside = under(prefix, state)
        state = {key: value for key, value in state.items() if not key.startswith(prefix)}
        state |= {prefix + k: v for k, v in revert_weight_conversion(twin, inside).items()}
    return state


def from_saved(net: nn.Module, saved: State) -> State:
    """The inverse of `as_saved`, for a whole state. Some layers are fused or split on saving."""
    own = net.state_dict()
    tensors = {key: value for key, value in own.items() if isinstance(value, Tensor)}
    # Each value gets a number, and where the numbers land shows where the values came from.
    sizes = [value.numel() for value in tensors.values()]
    counting = torch.int32 if sum(sizes) < 2**31 else torch.int64
    numbers = torch.arange(sum(sizes), dtype=counting).split(sizes)
    places = {k: n.view(v.shape) for (k, v), n in zip(tensors.items(), numbers, strict=True)}
    is_double = any(value.dtype == torch.float64 for value in tensors.values())
    values = torch.zeros(sum(sizes), dtype=torch.float64 if is_double else torch.float32)
    for key, place in as_saved(net, places).items():
        values[place] = saved[key].to(values)
    parts = zip(tensors.items(), values.split(sizes), strict=True)
    return {key: part.view(value.shape) for (key, value), part in parts}


def _transformers_models(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    if "transformers.core_model_loading" not in sys.modules:  # unused, or older than version 5
        return
    if isinstance(module, sys.modules["transformers"].PreTrainedModel):
        yield prefix, module
        return
    for name, child in module.named_children():
        yield from _transformers_models(child, f"{prefix}{name}.")
