"""Switching off, for the length of a run, the shortcuts that a user's program may have on."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """Float32 means float32 inside: TF32's error is larger than the verifier's margin."""
    backends: Any = torch.backends
    switches = [
        backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn,
        backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn,
    ]  # fmt: skip
    with ExitStack() as stack:
        for switch in switches:
            stack.callback(_put_back, switch, switch.fp32_precision)
        # Reading one of the two older switches raises if it disagrees with the newer ones. So
        # they move too, for a model that reads them, unless the user has left them behind.
        with suppress(RuntimeError):
            stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield


def _put_back(switch: Any, precision: str) -> None:
    switch.fp32_precision = "none"  # which follows the backend's own switch
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision


def uncompiled() -> AbstractContextManager[Any]:
    """A compiled model would be compiled again for each batch size, and hide its activations."""
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and the import takes seconds
        return nullcontext()
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance
