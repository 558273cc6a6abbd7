"""Examples that are meant for another model than the one that they are crafted on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.base import Attack, cosine
from brittle.attacks.oracle import Oracle, Rows
from brittle.attacks.views import Views
from brittle.goals import log_odds
from brittle.randomness import fork
from brittle.threats import Ball

_FIRST_PACE, _LAST_PACE = 1.0, 0.25


@dataclass(frozen=True)
class Transfer(Attack):
    """Momentum along gradients that are taken at random views, with blurred activations.

    It is what `auto` becomes with `source=`. The views follow Xie et al. (arXiv 1803.06978).
    """

    name = "transfer"
    weak = True
    steps: int = 40
    momentum: float = 0.9

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        def loss(logits: Tensor, part: slice) -> Tensor:
            return log_odds(logits, rows.goal[part])

        views = Views.suited_to(oracle.guide, rows.origin, rows.key)
        x, velocity = rows.origin, torch.zeros_like(rows.origin)
        for step in range(self.steps):
            slope = views.slope(oracle.guide, x, loss, fork(rows.key, self.name, step))
            velocity = slope.add_(velocity, alpha=self.momentum)
            pace = cosine(step, self.steps, _FIRST_PACE, _LAST_PACE)
            x = oracle.threat.advance(rows.origin, x, velocity, rows.eps, pace)
        return x
