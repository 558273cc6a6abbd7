"""Changes as rays from the image: a direction, and how far along it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import torch
from torch import Tensor

from brittle.rows import Rowwise
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

# In L∞ a direction is scaled by its hardness and cut off at the budget. Were it cut to its signs,
# a small turn would change next to nothing, and an answer would tell nothing of it.
USUAL_HARDNESS = 2.0
_HARDENING = 1.03
_MOST_CERTAINTY = 2.5  # in typical values: one that grew further could never turn back


@dataclass
class Rays(Rowwise):
    way: Tensor  # of length 1
    radius: Tensor
    hardness: Tensor

    @classmethod
    def along(cls, way: Tensor, radius: Tensor, hardness: float = USUAL_HARDNESS) -> Self:
        return cls(unit_length(way), radius.clone(), torch.full_like(radius, hardness))

    @classmethod
    def through(cls, ball: Ball, origin: Tensor, x: Tensor) -> Self:
        way = unit_length(x - origin)
        peak = way.abs().amax(1) * way.shape[1] ** 0.5
        return cls(way, ball.size(x - origin), 1 / peak.clamp_min(1))

    def at(self, radius: Tensor) -> Self:
        return replace(self, radius=radius)

    def point(self, ball: Ball, origin: Tensor, aside: Tensor | float = 0.0) -> Tensor:
        """Within the radius, after `aside` has been added to the direction."""
        way = unit_length(self.way + aside)
        if ball.name == "linf":
            way = way.mul_(self.hardness[:, None] * way.shape[1] ** 0.5).clamp_(-1, 1)
        return ball.clip(torch.addcmul(origin, way, self.radius[:, None]))

    def across(self, proposal: Tensor) -> Tensor:
        """The part of it that turns the ray, at length 1."""
        return unit_length(proposal - (proposal * self.way).sum(1, keepdim=True) * self.way)

    def turn(self, ball: Ball, step: Tensor, hardness: float = USUAL_HARDNESS) -> None:
        self.way = unit_length(self.way + step)
        if ball.name == "linf":
            self.hardness = (self.hardness * _HARDENING).clamp_max(hardness)
            most = (1.3 / self.hardness[:, None]).clamp_min(_MOST_CERTAINTY)
            most = most / self.way.shape[1] ** 0.5
            self.way = unit_length(self.way.clamp(-most, most))

    def take(self, other: Self, chosen: Tensor) -> None:
        self.way = torch.where(chosen[:, None], other.way, self.way)
        self.radius = torch.where(chosen, other.radius, self.radius)
        self.hardness = torch.where(chosen, other.hardness, self.hardness)


@dataclass
class Walk(Rowwise):
    slot: Tensor  # each row's place among those that the search began with
    rays: Rays


def walk[W: Walk](state: W, goes_on: Callable[[], Tensor], step: Callable[[W, int], None]) -> Rays:
    """Step every row for as long as it goes on. Returns where each one's ray has ended."""
    ends = state.rays[state.slot]
    for number in count():
        if (is_done := ~goes_on()[state.slot]).any():
            ends[state.slot[is_done]], state = state.rays[is_done], state[~is_done]
        if not len(state.slot):
            break
        step(state, number)
    return ends
