"""A guide suggests where to look. It may be the judged model itself, but gives no verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from brittle.models.scorer import Scorer
from brittle.randomness import image_keys, signs
from brittle.threats.norms.ball import unit_length

# The loss of each row in a slice of the input, from that slice's logits.
SliceLoss = Callable[[Tensor, slice], Tensor]

_ESTIMATE_PAIRS = 12


@dataclass(frozen=True)
class Guide(Scorer):
    """This one has no gradient to offer, as with a model that gives only labels."""

    has_gradient = False
    sees_inside = False  # False if its gradient, too, comes only of asking
    activations: frozenset[str] = frozenset()  # the kinds that it can blur

    @staticmethod
    def asking(judge: Scorer) -> Guide:
        """The judge itself, for a search that needs only its answers."""
        return Guide(**vars(judge.behind(Tensor.detach, judge.shape)))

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


@dataclass(frozen=True)
class Committee(Guide):
    """Several guides, each with the same say."""

    has_gradient = sees_inside = True
    members: tuple[Guide, ...] = ()

    @classmethod
    def of(cls, members: Sequence[Guide]) -> Guide:
        def mean(images: Tensor) -> Tensor:
            return torch.stack([member.draw(images) for member in members]).mean(0)

        first = members[0]
        if len(members) == 1:
            return first
        batches = min((member.batches for member in members), key=lambda batches: batches.size)
        return cls(mean, first.shape, first.device, batches, members=tuple(members))

    def gradient(
        self, x: Tensor, loss: SliceLoss, blur: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        logits, slopes = zip(*(each.gradient(x, loss, blur) for each in self.members), strict=True)
        return torch.stack(logits).mean(0), torch.stack([*map(unit_length, slopes)]).mean(0)

    def behind(self, step: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> Self:
        members = tuple(member.behind(step, shape) for member in self.members)
        return replace(super().behind(step, shape), members=members)
