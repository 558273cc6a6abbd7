"""Whether a network takes an input size. Only running it tells."""

import torch
from torch import nn

from brittle.data.preprocessing import Size
from brittle.errors import BrittleError, gist


def failure_at(net: nn.Module, channels: int, size: Size) -> Exception | None:
    try:
        with torch.no_grad():
            net.eval()(torch.zeros(1, channels, *size))
    except Exception as error:  # assertions, and errors from deep inside a layer
        return error
    return None


def wrong_size(name: str, size: Size, cause: Exception | str) -> BrittleError:
    reason = cause if isinstance(cause, str) else gist(cause)
    return BrittleError(
        f"{name} cannot take {size[0]} × {size[1]} images ({reason}). Leave --size out, or give "
        "the size that it was trained at."
    )
