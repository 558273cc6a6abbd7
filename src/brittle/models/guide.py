"""A guide suggests where to look. It may be the judged model itself, but gives no verdict."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.models.scorer import Scorer
from brittle.randomness import image_keys, signs

# The loss of each row in a slice of the input, from that slice's logits.
SliceLoss = Callable[[Tensor, slice], Tensor]

_ESTIMATE_PAIRS = 12


@dataclass(frozen=True)
class Guide(Scorer):
    """This one has no gradient to offer, as with a model that gives only labels."""

    has_gradient = False
    activations: frozenset[str] = frozenset()  # the kinds that it can blur

    @property
    def has_only_ramps(self) -> bool:
        """Whether its activations can be seen, and are all like ReLU in never saturating."""
        return self.activations == {"ramp"}

    def gradient(
        self, x: Tensor, loss: SliceLoss, blur: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits and the gradient of `loss`, with activations blurred by `blur` per row."""
        return self.logits(x), torch.zeros_like(x)

    def first_pass(self, x: Tensor, loss: SliceLoss) -> tuple[Tensor, Tensor | None]:
        """Logits, and the gradient too if it comes cheaply with them."""
        return self.logits(x), None


@dataclass(frozen=True)
class Estimate(Guide):
    """A gradient from scores alone: central differences along random sign patterns."""

    has_gradient = True
    span: float = 1.0

    def gradient(
        self, x: Tensor, loss: SliceLoss, blur: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        logits, gradient = self.logits(x), torch.zeros_like(x)
        keys, step = image_keys(x, 0), self.span / 32
        for pair in range(_ESTIMATE_PAIRS):
            way = signs(keys + pair, x.shape[1])
            up, down = (loss(self.logits(x + s * way), slice(None)) for s in (step, -step))
            gradient += way * ((up - down) / (2 * step * _ESTIMATE_PAIRS))[:, None]
        return logits, gradient
