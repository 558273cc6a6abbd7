"""The linear layer that ends a network, and fitting one to features."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn, optim
from torch.nn import functional as F

DECAY = 3.0  # against the loss summed over images, on features of unit spread


def linear_head(net: Any) -> Any:
    """A timm network's last layer, or None if it has no single linear one."""
    head: Any = net.get_classifier() if hasattr(net, "get_classifier") else None
    is_linear = isinstance(head, nn.Linear | nn.Conv2d) and head.weight[0, 0].numel() == 1
    return head if is_linear and head.bias is not None else None


@contextmanager
def without(model: nn.Module, head: nn.Module) -> Iterator[None]:
    name = next(name for name, layer in model.named_modules() if layer is head)
    model.set_submodule(name, nn.Identity())
    try:
        yield
    finally:
        model.set_submodule(name, head)


def logistic_regression(
    features: Tensor, labels: Tensor, classes: int, decay: float, *, centred: bool = True
) -> tuple[Tensor, Tensor]:
    centre = features.mean(0) * centred
    spread = (features - centre).std().clamp_min(1e-12)
    inputs = (features - centre) / spread
    weight = inputs.new_zeros(classes, inputs.shape[1], requires_grad=True)
    bias = inputs.new_zeros(classes, requires_grad=True)
    solver = optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        solver.zero_grad()
        logits = F.linear(inputs, weight, bias)
        loss = F.cross_entropy(logits, labels) + decay * weight.square().sum()
        loss.backward()
        return loss

    solver.step(objective)
    scaled = weight.detach() / spread
    return scaled, bias.detach() - scaled @ centre
