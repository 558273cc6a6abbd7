"""Keeping a run and the user's program out of each other's way."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from brittle.devices import parse_device
from brittle.models.judge import Judge
from brittle.randomness import private_state


@contextmanager
def isolated(
    model: Judge, device: str | torch.device | None, seed: int, *, exact: bool = True
) -> Iterator[torch.device]:
    """Gradients work inside, whatever the caller has switched off, and nothing leaks out."""
    place = parse_device(device or model.home() or "cpu")
    with (
        torch.inference_mode(False),
        torch.autocast(place.type, enabled=False),
        _full_precision() if exact else nullcontext(),
        repeatable(),
        _uncompiled(),
        private_state(seed, place),
        model.borrowed(place),
        torch.no_grad(),
    ):
        yield place


@contextmanager
def repeatable() -> Iterator[None]:
    """cuDNN would choose its kernels by their speed, and some add up in any order."""
    cudnn = torch.backends.cudnn
    theirs = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = theirs


@contextmanager
def _full_precision() -> Iterator[None]:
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


def _uncompiled() -> AbstractContextManager[Any]:
    """A compiled model would be compiled again for each batch size, and hide its activations."""
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and the import takes seconds
        return nullcontext()
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance
