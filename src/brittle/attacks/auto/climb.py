"""Momentum ascent on a margin: the inner loop of `auto`, at a fixed or a moving radius."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.oracle import Answer, Moving, Oracle, Rows
from brittle.goals import margin, rounded_margin
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length


@dataclass(frozen=True)
class Schedule:
    """The pace falls geometrically; the blur fades out, so the last steps see the true slope.

    With `stretch`, the early steps may go that much beyond the radius. They can then find a
    cliff that lies outside it, and follow the cliff in.
    """

    steps: int
    first_pace: float = 4.0
    last_pace: float = 0.2
    blur: float = 1.0
    blurred_share: float = 0.6
    stretch: float = 0.0

    def pace(self, step: int) -> float:
        done = step / max(1, self.steps - 2)
        return float(self.first_pace * (self.last_pace / self.first_pace) ** min(done, 1))

    def fade(self, step: int) -> float:
        return max(0.0, 1 - step / (self.blurred_share * self.steps))


@dataclass
class Climb(Moving):
    radius: Tensor
    haze: Tensor  # the row's blur at full strength
    deficit: Tensor  # how far behind the margin is on the clean image
    estimate: Tensor  # the distance at which this row would succeed, judging by its best point
    summit: Tensor  # that point


def climb(
    oracle: Oracle[Ball],
    rows: Rows,
    x: Tensor,
    radius: Tensor,
    haze: Tensor,
    schedule: Schedule,
    *,
    moving: bool,
) -> Climb:
    """Climb from `x`, and return the rows that are not yet broken within `rows.eps`.

    With `moving`, each step also moves the radius to where the margin should just be met.
    """
    threat = oracle.threat
    deficit = -margin(oracle.clean_logits[rows.image], rows.goal).to(x.dtype)
    unknown = torch.full_like(radius, torch.inf)
    state = Climb(rows, rows.slots(), x, torch.zeros_like(x), radius, haze, deficit, unknown, x)
    for step in range(schedule.steps):
        if not len(state.rows):
            break
        if step == schedule.steps - 1:
            _note(oracle, state, oracle.score(state.rows, state.x, margin), moving)
            break
        blur = schedule.blur * schedule.fade(step)
        blurs = state.haze * blur if blur else None
        answer = oracle.ask(state.rows, state.x, rounded_margin, blurs)
        if not schedule.stretch * schedule.fade(step):
            _note(oracle, state, answer.value, moving)
            if moving:
                state.radius = next_radius(oracle, state.rows, state.x, state.radius, answer)
        reach = state.radius * (1 + schedule.stretch * schedule.fade(step + 1))
        state.velocity = unit_length(answer.gradient).add_(state.velocity, alpha=threat.momentum)
        pace = schedule.pace(step)
        state.x = threat.advance(state.rows.origin, state.x, state.velocity, reach, pace)
        state = oracle.drop_broken(state)
    return state


def _note(oracle: Oracle[Ball], state: Climb, value: Tensor, moving: bool) -> None:
    """Keep the point whose gain, carried on in a straight line, would succeed soonest."""
    gain = value + state.deficit
    size = oracle.threat.size(state.x - state.rows.origin) if moving else state.radius
    estimate = torch.where((gain > 0) & (size > 0), size * state.deficit / gain, torch.inf)
    better = estimate < state.estimate
    state.estimate = torch.where(better, estimate, state.estimate)
    state.summit = torch.where(better[:, None], state.x, state.summit)


def next_radius(
    oracle: Oracle[Ball], rows: Rows, x: Tensor, radius: Tensor, answer: Answer
) -> Tensor:
    """Newton's rule, kept under the image's best distance, and pushed up until there is one."""
    threat, best = oracle.threat, oracle.best.distance[rows.image]
    short = 1.5 * oracle.needed_lead(answer.logits) - answer.value
    change = (short / threat.price(rows.origin, x, answer.gradient)).nan_to_num(0.0).to(x.dtype)
    growing = radius + change.clamp(0.1 * radius, radius)
    closing = (radius + change.clamp_min(-0.15 * radius)).minimum(threat.just_under(best))
    moved = torch.where(best.isinf(), growing, closing)
    return threat.usable(moved, x.shape[1])
