"""What `auto` is with `through=`: 8-bit examples that still fool the model after those steps."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from brittle.attacks.auto import Auto
from brittle.attacks.auto.climb import Schedule
from brittle.attacks.base import Automatic
from brittle.attacks.oracle import Moving, Oracle, Rows
from brittle.goals import Loss, log_odds, margin, rounded_margin
from brittle.randomness import fork
from brittle.threats import Ball, Threat
from brittle.threats.norms.ball import unit_length

_FIRST = Schedule(steps=16, first_pace=1, last_pace=0.25, momentum=0.5)
_LONG = Schedule(steps=40, first_pace=1, last_pace=0.1, momentum=0.8)
# Each later climb: the rival's place (None for any), and the share of the way that an image must
# have come to be worth it.
_LATER = ((0, 0.4), (1, 0.6), (2, 0.6), (None, 0.8), (3, 0.8), (None, 0.9), (None, 0.9))
_CLIMBS = {"quick": 0, "standard": len(_LATER), "thorough": 3 * len(_LATER)}
_PRECISION = 1.1  # without a budget, how close the sizes that work and fail have to come


@dataclass(frozen=True)
class Surviving(Automatic):
    """Every point that it tries is a real 8-bit image that goes through the real steps.

    Steady climbs cope best with a codec's jumps. What they leave goes to the race, which copes
    best with a rough model.
    """

    norms = ("linf", "l2", "l1")
    uses_budget = True
    stops_at_boundary = False

    def suits(self, threat: Threat) -> bool:
        return isinstance(threat, Ball) and threat.is_eight_bit and threat.name in self.norms

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        ball = oracle.threat
        if ball.name == "linf":  # a file cannot use part of a level
            level = ball.span / 255
            rows = rows.at((rows.eps / level + 1e-3).floor() * level)
        deficit = -margin(oracle.clean_logits[rows.image], rows.goal).to(rows.eps)
        todo = rows.slots()[rows.eps > 0]
        lead = _climb(oracle, rows[todo], rows.origin[todo], _FIRST, log_odds)
        for number in range(_CLIMBS[self.effort]):
            place, share = _LATER[number % len(_LATER)]
            share *= self.effort == "standard"
            enters = ~oracle.broken(rows[todo]) & (1 + lead / deficit[todo] >= share)
            if not len(some := rows[todo[enters]]):
                continue
            aims = [some] if place is None else oracle.aims(some, place + 1)
            aim = aims[min(place or 0, len(aims) - 1)]
            start = ball.random_inside(aim.origin, aim.eps, fork(aim.key, "surviving", number))
            lead[enters] = lead[enters].maximum(_climb(oracle, aim, start, _LONG, rounded_margin))
        if len(left := rows[(rows.eps > 0) & ~oracle.broken(rows)]) and self.effort != "quick":
            Auto(self.effort).craft(oracle, left)
        return oracle.outcome(rows)

    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        """Double the size until it works, halve the gap, and then try just under it in earnest."""
        ball: Ball = oracle.threat
        values, brief = rows.origin.shape[1], replace(self, effort="quick")
        fails, works = torch.zeros_like(rows.eps), torch.full_like(rows.eps, torch.inf)
        first = max(ball.faintest(values), ball.span / 255)
        while True:
            eps = torch.where(works.isinf(), (2 * fails).clamp_min(first), (fails + works) / 2)
            eps = ball.eight_bit_budget(eps.clamp_max(ball.diameter(values)))
            is_open = (eps > 1.001 * fails) & (eps < 0.999 * works) & (works > _PRECISION * fails)
            if not (is_open := is_open & (eps >= 0.999 * ball.span / 255)).any():
                break
            brief.craft(oracle, rows.at(eps)[is_open])
            fails = torch.where(is_open & ~oracle.broken(rows.at(eps)), eps, fails)
            works = oracle.best.distance[rows.image]
        rows = rows.at(fails)
        while len(rows := rows[(rows.eps > 0) & (self.effort != "quick")]):
            self.craft(oracle, rows)
            rows = rows[oracle.broken(rows)]
            found = oracle.best.distance[rows.image]
            rows = rows.at((found / _PRECISION) * (found > 1.001 * ball.span / 255))


def _climb(oracle: Oracle[Ball], rows: Rows, x: Tensor, schedule: Schedule, loss: Loss) -> Tensor:
    """Move a floating-point position by the gradient at its file. Returns each row's best lead."""
    ball, best = oracle.threat, torch.full_like(rows.eps, -torch.inf)
    state = Moving(rows, rows.slots(), x, torch.zeros_like(x))
    for step in range(schedule.steps):
        if not len(state.rows):
            break
        origin, eps = state.rows.origin, state.rows.eps
        answer = oracle.ask(state.rows, ball.to_eight_bit(origin, state.x, eps), loss)
        best[state.slot] = best[state.slot].fmax(state.rows.goal.lead(answer.logits).to(best))
        state.velocity = unit_length(answer.gradient).add_(state.velocity, alpha=schedule.momentum)
        state.x = ball.advance(origin, state.x, state.velocity, eps, schedule.pace(step))
        state = oracle.drop_broken(state)
    return best
