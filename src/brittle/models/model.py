"""A network together with what is needed to feed it and to read it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from brittle.budgets import Bounds
from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError
from brittle.models.outputs import named_output


class Model(nn.Module):
    """A module that takes pixels within `bounds` and normalises them itself.

    `classes` are its class names, if it has any, and `preprocessing` turns a picture into its
    input. `brittle.load_model` and `brittle.train` return one.
    """

    mean: Tensor | None
    std: Tensor | None

    def __init__(
        self,
        net: nn.Module,
        name: str,
        *,
        preprocessing: Preprocessing | None = None,
        classes: Sequence[str] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        bounds: Bounds = (0.0, 1.0),
    ) -> None:
        super().__init__()
        self.net, self.name, self.bounds = net, name, bounds
        self.preprocessing = preprocessing or Preprocessing()
        self.classes = None if classes is None else list(classes)
        self.trained_on: frozenset[str] = frozenset()  # digests, for a model from `train`
        self.recipe: dict[str, Any] | None = None
        self.notes: list[str] = []  # what had to be assumed in loading it
        self.output: str | None = None  # which of the network's outputs it returns
        self.normalised_by_user = False  # and not as its publisher or its training says
        self.training = net.training
        if (mean is None) != (std is None) or (std is not None and min(std) <= 0):
            raise BrittleError("Give both mean and std, or neither, and every std above 0.")
        device = self.placement()[0]
        for key, values in (("mean", mean), ("std", std)):
            column = (
                None
                if values is None
                else torch.tensor(values, device=device).float().view(-1, 1, 1)
            )
            self.register_buffer(key, column, persistent=False)

    def forward(self, x: Tensor) -> Any:
        if self.mean is not None and self.std is not None:
            x = (x - self.mean.to(x)) / self.std.to(x)
        output = self.net(x)
        return output if self.output is None else named_output(output, self.output)

    def statistics(self, bounds: Bounds) -> tuple[list[float] | None, list[float] | None]:
        """The mean and std that make the same network input out of pixels within `bounds`."""
        if self.mean is None or self.std is None:
            if bounds == self.bounds:
                return None, None
            mean, std = [0.0], [1.0]
        else:
            mean, std = self.mean.flatten().tolist(), self.std.flatten().tolist()
        scale = (bounds[1] - bounds[0]) / (self.bounds[1] - self.bounds[0])
        return [bounds[0] + (m - self.bounds[0]) * scale for m in mean], [s * scale for s in std]

    def placement(self) -> tuple[torch.device | None, torch.dtype | None]:
        """Where the weights are, and in what precision."""
        floats = (
            t for t in chain(self.net.parameters(), self.net.buffers()) if t.is_floating_point()
        )
        first = next(floats, None)
        return (None, None) if first is None else (first.device, first.dtype)

    def digest(self) -> str:
        geometry = self.preprocessing.model_dump_json(exclude={"channels"})
        hasher = hashlib.sha256(f"{geometry} {self.statistics(self.bounds)}".encode())
        for name, value in self.net.state_dict().items():
            if isinstance(value, Tensor) and not value.is_quantized:
                hasher.update(name.encode())
                hasher.update(value.detach().cpu().flatten().view(torch.uint8).numpy().data)
        return hasher.hexdigest()[:16]


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def parse_device(device: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError):
        raise BrittleError(
            f"The device {device!r} is not available. Use {best_device().type}, or leave it out."
        ) from None


@contextmanager
def borrowed(model: Model, device: torch.device | None = None) -> Iterator[None]:
    """In evaluation mode, frozen and on `device` inside; exactly as it was afterwards."""
    modes = [(module, module.training) for module in model.modules()]
    trainable = [p for p in model.parameters() if p.requires_grad and not p.is_inference()]
    home = model.placement()[0]
    moves = device is not None and home not in (None, device)
    try:
        for module, _ in modes:
            module.training = False  # an exported graph refuses `eval()`
        for parameter in trainable:
            parameter.requires_grad_(False)
        if moves:
            model.to(device)
        yield
    finally:
        if moves:
            model.to(home)
        for parameter in trainable:
            parameter.requires_grad_(True)
        for module, mode in modes:
            module.training = mode
