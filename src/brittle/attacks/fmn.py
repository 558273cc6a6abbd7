"""The fast minimum-norm attack (Pintor et al. 2021, arXiv 2102.12827)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.base import MinimalAttack, cosine
from brittle.attacks.oracle import Moving, Oracle, Rows
from brittle.goals import rounded_margin
from brittle.threats import Ball


@dataclass
class _Shrinking(Moving):
    radius: Tensor


@dataclass(frozen=True)
class FMN(MinimalAttack):
    """Take projected steps in a ball that shrinks while the point fools and grows while not.

    Steps are a share of the radius, not a fixed length, so one setting suits every norm.
    """

    name = "fmn"
    norms = ("linf", "l2", "l1", "l0")
    steps: int = 200
    first_change: float = 0.05  # of the radius, each step

    def minimise(self, oracle: Oracle[Ball], rows: Rows) -> None:
        threat, values = oracle.threat, rows.origin.shape[1]
        state = _Shrinking(rows, rows.slots(), rows.origin, 0 * rows.origin, 0 * rows.eps)
        for step in range(self.steps):
            origin = state.rows.origin
            change = cosine(step, self.steps, self.first_change, 0.001)
            logits, value, gradient = oracle.ask(state.rows, state.x, rounded_margin)
            best = oracle.best.distance[state.rows.image]
            short = (oracle.needed_lead(logits) - value).to(best.dtype)
            to_boundary = (short / threat.price(origin, state.x, gradient)).nan_to_num(0, 0, 0)
            seeking = state.radius + to_boundary.maximum(change * state.radius)
            inside = (state.radius * (1 - change)).minimum(threat.just_under(best))
            outside = torch.where(best.isinf(), seeking, state.radius * (1 + change))
            wanted = torch.where(short < 0, inside, outside)
            state.radius = wanted.clamp_max(threat.diameter(values))
            state.velocity = gradient + threat.momentum * state.velocity
            radius, pace = threat.usable(state.radius, values), cosine(step, self.steps, 1, 0.01)
            state.x = threat.advance(origin, state.x, state.velocity, radius, pace)
            state = oracle.drop_broken(state)
            if not len(state.rows):
                return
        oracle.score(state.rows, state.x, rounded_margin)  # the last step counts too
