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
from brittle.threats.norms.ball import unit_length

_FIRST_PACE, _LAST_PACE = 1.0, 0.25
_CLEAR_LEAD = 0.25  # of the lead that the right class had
_PLAIN_STEPS = 8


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
        clean, attacked = oracle.clean_logits[rows.image], oracle.guide.logits(x)
        is_short = rows.goal.lead(attacked) < -_CLEAR_LEAD * rows.goal.lead(clean)
        if is_short.any():
            x[is_short] = _head_on(oracle, rows[is_short], x[is_short])
        return x


def _head_on(oracle: Oracle[Ball], rows: Rows, x: Tensor) -> Tensor:
    """Where the budget hardly fools the source itself, none of it can be spared for views."""
    velocity = torch.zeros_like(x)
    for step in range(_PLAIN_STEPS):
        velocity = unit_length(oracle.ask(rows, x, log_odds).gradient).add_(velocity, alpha=0.5)
        pace = cosine(step, _PLAIN_STEPS, 2 * _FIRST_PACE, _LAST_PACE)
        x = oracle.threat.advance(rows.origin, x, velocity, rows.eps, pace)
    return x
