"""Where tensors go, and how much fits there."""

from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

from brittle.errors import BrittleError

_USUAL_ROOM = 2**31  # bytes, on an accelerator that does not say what it has


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def parse_device(device: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except RuntimeError, AssertionError, ImportError:
        raise BrittleError(
            f"The device {device!r} is not available. Use {best_device().type}, or leave it out."
        ) from None


@cache
def has_float64(device: torch.device) -> bool:
    """MPS has not."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def placed(tensor: Tensor, device: torch.device) -> Tensor:
    is_too_fine = tensor.dtype == torch.float64 and not has_float64(device)
    return (tensor.float() if is_too_fine else tensor).to(device)


def room_beside(tensor: Tensor) -> int:
    """The bytes that one part of a run may take on the accelerator that holds `tensor`."""
    with suppress(RuntimeError, AssertionError, ValueError):  # CUDA alone can be asked
        free, _ = torch.cuda.mem_get_info(tensor.device)
        if tensor.device.type == "cuda":  # what torch has kept for reuse is free too
            free += torch.cuda.memory_reserved(tensor.device)
            free -= torch.cuda.memory_allocated(tensor.device)
        # A power of two, so that the next run most likely gets the same batches.
        return int(2 ** (max(1, free // 3).bit_length() - 1))
    return _USUAL_ROOM
