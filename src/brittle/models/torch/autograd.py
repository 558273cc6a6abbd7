"""A module as something to call, and as a guide by its own gradient."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from brittle.models.guide import Guide, SliceLoss
from brittle.models.torch.choices import SoftChoices
from brittle.models.torch.quantised import FloatTwin
from brittle.models.torch.surrogate import Repair, Surrogate


@dataclass(frozen=True)
class Feed:
    """Hands a module its input in the form that it needs."""

    module: nn.Module
    dtype: torch.dtype = torch.float32
    differentiable: bool = True  # False if the module cannot even be given a tensor with a graph
    channels_last: bool = False
    autocast: torch.dtype | None = None
    twin: FloatTwin | None = None  # for a quantised module
    choices: SoftChoices | None = None  # for one that switches units by comparing them

    def __call__(self, images: Tensor) -> Any:
        images = (images if self.differentiable else images.detach()).to(self.dtype)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        with torch.autocast(images.device.type, self.autocast) if self.autocast else nullcontext():
            # Always a copy: some models normalise their input in place.
            images = images.clone(memory_format=layout)
            with self.twin or nullcontext(), self.choices or nullcontext():
                return self.module(images)


@dataclass(frozen=True)
class Autograd(Guide):
    has_gradient = sees_inside = True
    repair: Repair = "none"
    can_blur: bool = True

    def gradient(
        self, x: Tensor, loss: SliceLoss, blur: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        def one_pass(part: slice) -> list[Tensor]:
            pixels = x[part].detach().requires_grad_()
            haze = blur[part] if blur is not None and self.can_blur else None
            surrogate = Surrogate(self.repair, pixels, haze)
            with torch.enable_grad():
                with nullcontext() if haze is None and self.repair == "none" else surrogate:
                    logits = self.draw(pixels)
                if not logits.requires_grad:
                    return [logits, torch.zeros_like(pixels)]
                total = loss(logits, part).sum()
            if self.repair == "whole-backward":
                gradient = _by_whole_backward(total, pixels, surrogate.leaves)
            else:
                (gradient,) = torch.autograd.grad(total, pixels, materialize_grads=True)
            self.meter.backwards += len(pixels)
            return [logits.detach(), gradient]

        logits, gradient = self.averaged(len(x), one_pass)
        return logits, gradient

    def first_pass(self, x: Tensor, loss: SliceLoss) -> tuple[Tensor, Tensor]:
        return self.gradient(x, loss)


def _by_whole_backward(total: Tensor, pixels: Tensor, leaves: set[Tensor]) -> Tensor:
    """Reentrant checkpointing allows no other kind, so what it adds to `leaves` is taken back."""
    before = {leaf: leaf.grad for leaf in leaves - {pixels}}
    try:
        for leaf in before:
            leaf.grad = None
        torch.autograd.backward(total)
    finally:
        for leaf, gradient in before.items():
            leaf.grad = gradient
    return torch.zeros_like(pixels) if pixels.grad is None else pixels.grad
