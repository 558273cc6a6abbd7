"""What the first step shows of the ground around an image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.oracle import Answer
from brittle.rows import Rowwise
from brittle.threats.norms.ball import unit_length

# Each sign of trouble counts from its first value, and in full from its second.
_AGREEMENT = (0.7, 0.3)  # the cosine between the gradients at both ends of the step
_SHORTFALL = (0.65, 0.3)  # the share of the predicted gain that came true
_WINDFALL = (1.5, 2.5)  # the same, where the ground was flatter at the start than on the way
# The largest change of one value. Units that are off at both ends can lie within a long move.
_LONG_MOVE = (0.1, 0.25)
_LEAST_HAZE, _HAZE_IF_STUCK = 0.1, 0.6


@dataclass
class Terrain(Rowwise):
    """Both measures run from 0, where the model is linear, to 1, where nothing can be assumed."""

    roughness: Tensor
    cliffs: Tensor  # how likely it is that the way lies where no nearby gradient points
    haze: Tensor  # the blur that suits changes of this size

    @classmethod
    def between(
        cls, first: Answer, second: Answer, delta: Tensor, span: float, *, only_ramps: bool
    ) -> Terrain:
        """From both ends of the step `delta`. `only_ramps` says that no activation saturates."""
        agreement = (unit_length(first.gradient) * unit_length(second.gradient)).sum(1)
        delivered = (second.value - first.value) / (first.gradient * delta).sum(1)
        move = delta.abs().amax(1) / span
        hidden = _trouble(move, _LONG_MOVE).maximum(_trouble(delivered, _WINDFALL))
        uneven = _trouble(agreement, _AGREEMENT).maximum(_trouble(delivered, _SHORTFALL))
        return cls(
            roughness=hidden.maximum(uneven),
            cliffs=hidden.maximum(uneven / 2 if only_ramps else uneven),
            haze=haze_for(delta, span),
        )

    def at_its_worst(self) -> Terrain:
        return Terrain(torch.ones_like(self.roughness), torch.ones_like(self.cliffs), self.haze)

    def smooth_where(self, chosen: Tensor) -> Terrain:
        return Terrain(self.roughness * ~chosen, self.cliffs * ~chosen, self.haze)

    @property
    def is_rough(self) -> Tensor:
        return self.roughness > 0.5

    @property
    def may_hide_cliffs(self) -> Tensor:
        return self.cliffs > 0.5


def haze_for(delta: Tensor, span: float) -> Tensor:
    """Long moves switch more units, so they get more blur."""
    move = delta.abs().amax(1) / span
    return torch.where(move > 0, _LEAST_HAZE + move, _HAZE_IF_STUCK)


def _trouble(sign: Tensor, ends: tuple[float, float]) -> Tensor:
    none, full = ends
    return ((sign - none) / (full - none)).nan_to_num(1.0, 1.0, 1.0).clamp(0, 1)
