"""Reading weight files strictly, and never running code in them unasked."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from brittle.errors import BrittleError, gist, listing

State = dict[str, Tensor]
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")  # DataParallel, torch.compile, Lightning


def read_file(path: Path, allow_pickle: bool) -> Any:
    if not path.is_file():
        raise BrittleError(f"There is no file {path}. Check the path.")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        return torch.load(path, "cpu", weights_only=not allow_pickle)
    except Exception as error:  # unpickling raises all kinds
        is_code = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        if not allow_pickle and (is_code or "TorchScript" in str(error)):
            raise BrittleError(
                f"{path} holds whole Python objects, and loading those can run any code. If you "
                "trust the file, pass --allow-pickle; otherwise ask for a state dict."
            ) from None
        raise BrittleError(
            f"Cannot load {path} ({gist(error)}). Give a safetensors file or a state dict."
        ) from None


def read_state(path: Path, allow_pickle: bool = False) -> State:
    content = read_file(path, allow_pickle)
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPER_KEYS if key in content), content)
    if isinstance(content, nn.Module):
        content = content.state_dict()
    if not isinstance(content, Mapping):
        raise BrittleError(f"{path} holds a {type(content).__name__}. Give a state dict.")
    return dict(content)


def load_strictly(net: nn.Module, state: State, source: Path) -> None:
    wanted = net.state_dict()
    for prefix in _WRAPPER_PREFIXES * 2:
        if state.keys().isdisjoint(wanted) and all(key.startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    shared = [key for key in wanted if key in state and isinstance(wanted[key], Tensor)]
    mismatches = {
        # Old checkpoints lack this counter, which evaluation never reads.
        "missing": [k for k in wanted if k not in state and not k.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in wanted],
        "of another shape": [k for k in shared if getattr(state[k], "shape", 0) != wanted[k].shape],
    }
    if problems := [f"{kind}: {listing(keys)}" for kind, keys in mismatches.items() if keys]:
        raise BrittleError(
            f"The weights in {source} do not fit the model; {'; '.join(problems)}. "
            "Use the architecture that they were saved from."
        )
    net.load_state_dict(wanted | state)
