"""Carlini and Wagner's L2 attack (2017, arXiv 1608.04644)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.base import MinimalAttack, cosine
from brittle.attacks.oracle import Moving, Oracle, Rows
from brittle.goals import rounded_margin
from brittle.randomness import fork
from brittle.threats import Ball

_MOMENTUM, _MEMORY = 0.9, 0.999  # Adam's
_INSIDE = 0.999  # tanh never reaches the walls of the box, and is flat close to them
_FURTHEST = 0.4  # of the largest change that there is
_FIRST_SURPLUS = 4.0  # over the weight that would just do for a linear model


@dataclass
class _Descent(Moving):
    free: Tensor  # the image is tanh of this
    square: Tensor  # the running mean of the squared gradient
    weight: Tensor
    rate: Tensor


@dataclass(frozen=True)
class CarliniWagner(MinimalAttack):
    """Adam on the squared distance plus a weight times the margin, with a search for that weight.

    The first weight and the learning rate come from the distance that a linear model would have,
    so neither depends on the scale of the logits or on the size of the image.
    """

    name = "carlini-wagner"
    norms = ("l2",)
    steps: int = 100  # in each search
    searches: int = 5
    learning_rate: float = 1.0  # in that distance's root mean square

    @property
    def opens_with_gradient(self) -> bool:
        return True

    def minimise(self, oracle: Oracle[Ball], rows: Rows) -> None:
        ball, values = oracle.threat, rows.origin.shape[1]
        distance = ball.usable(oracle.linear_distance(rows), values)
        deficit = -rows.goal.lead(oracle.clean_logits[rows.image]).to(distance)
        weight = _FIRST_SURPLUS * 2 * distance.square() / deficit.clamp_min(1e-30)
        rate = self.learning_rate * distance / (ball.span / 2 * math.sqrt(values))
        low, high = torch.zeros_like(weight), torch.full_like(weight, torch.inf)
        for search in range(self.searches):
            # On flat ground no weight helps, so an image that has held starts ever further off.
            reach = high.isinf() * ball.diameter(values) * _FURTHEST * search / self.searches
            start = ball.random(rows.origin, reach, fork(rows.key, self.name, search))
            fooled = self._descend(oracle, rows, start, weight, rate.clamp_max(1))
            low, high = low.where(fooled, weight), weight.where(fooled, high)
            between = torch.where(low > 0, (low * high).sqrt(), weight / 10)
            weight = torch.where(high.isinf(), 10 * weight, between)

    def _descend(
        self, oracle: Oracle[Ball], rows: Rows, start: Tensor, weight: Tensor, rate: Tensor
    ) -> Tensor:
        """Whether each row met its goal on the way."""
        ball, zeros = oracle.threat, torch.zeros_like(rows.origin)
        middle, half = (ball.low + ball.high) / 2, ball.span / 2
        free = ((start - middle) / half).clamp(-_INSIDE, _INSIDE).atanh()
        state = _Descent(rows, rows.slots(), rows.origin, zeros, free, zeros, weight, rate)
        fooled = oracle.broken(rows)
        state = state[~fooled]
        for step in range(self.steps):
            if not len(state.rows):
                break
            squashed = state.free.tanh()
            state.x = ball.clip(middle + half * squashed)
            logits, value, gradient = oracle.ask(state.rows, state.x, rounded_margin)
            is_short = value <= oracle.needed_lead(logits)
            fooled[state.slot] |= ~is_short
            pull = (state.weight * is_short)[:, None] * gradient
            slope = (2 * (state.x - state.rows.origin) - pull) * (1 - squashed.square())
            state.velocity = state.velocity.lerp(slope, 1 - _MOMENTUM)
            state.square = state.square.lerp(slope.square(), 1 - _MEMORY)
            unbiased = math.sqrt(1 - _MEMORY ** (step + 1)) / (1 - _MOMENTUM ** (step + 1))
            pace = state.rate[:, None] * (unbiased * cosine(step, self.steps, 1, 0.01))
            state.free = state.free - pace * state.velocity / (state.square.sqrt() + 1e-20)
            state = oracle.drop_broken(state)
        return fooled
