"""A module as something to call, and as a guide by its own gradient."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from brittle.models.guide import Guide, SliceLoss
from brittle.models.torch.surrogate import Surrogate

# What stands in for the gradient where the model's own is dead.
Repair = Literal["none", "switched-on", "straight-through", "bridge"]


@dataclass(frozen=True)
class Feed:
    """Hands a module its input in the form that it needs."""

    module: nn.Module
    dtype: torch.dtype = torch.float32
    differentiable: bool = True  # False if the module cannot even be given a tensor with a graph
    channels_last: bool = False
    autocast: torch.dtype | None = None

    def __call__(self, images: Tensor) -> Any:
        images = (images if self.differentiable else images.detach()).to(self.dtype)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        with torch.autocast(images.device.type, self.autocast) if self.autocast else nullcontext():
            # Always a copy: some models normalise their input in place.
            return self.module(images.clone(memory_format=layout))


@dataclass(frozen=True)
class Autograd(Guide):
    has_gradient = True
    repair: Repair = "none"
    can_blur: bool = True

    def gradient(
        self, x: Tensor, loss: SliceLoss, blur: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        def one_pass(part: slice) -> list[Tensor]:
            pixels = x[part].detach().requires_grad_()
            haze = blur[part] if blur is not None and self.can_blur else None
            bridge = pixels if self.repair == "bridge" else None
            surrogate = Surrogate(haze, bridge, switch_on=self.repair == "switched-on")
            with torch.enable_grad():
                with nullcontext() if haze is None and self.repair == "none" else surrogate:
                    logits = self.draw(pixels)
                if not logits.requires_grad:
                    return [logits, torch.zeros_like(pixels)]
                total = loss(logits, part).sum()
            (gradient,) = torch.autograd.grad(total, pixels, materialize_grads=True)
            self.meter.backwards += len(pixels)
            return [logits.detach(), gradient]

        logits, gradient = self.averaged(len(x), one_pass)
        return logits, gradient

    def first_pass(self, x: Tensor, loss: SliceLoss) -> tuple[Tensor, Tensor]:
        return self.gradient(x, loss)
