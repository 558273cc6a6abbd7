"""Each image's first example without a budget. Where the model is nearly linear, also its last."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from brittle.attacks.auto.climb import FULL_PACE, Schedule, climb
from brittle.attacks.auto.terrain import haze_for
from brittle.attacks.oracle import Moving, Oracle, Rows
from brittle.goals import margin, rounded_margin
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

_DASH = Schedule(steps=18, first_pace=2, last_pace=0.12, momentum=0.4)
# At first, classes this share of the clean lead behind the leader are pushed too.
_FIRST_HEAT = 0.08
_TRUSTED_GAIN = 0.2  # of what the gradient promises for a step
_OVERSHOOT = 0.002  # of the clean lead, so that most steps end just past the boundary
_SETTLED = 0.005  # a step that would cut the distance by less is the last
_FLAT = 0.98  # the cosine between a gradient and those before it
_LARGEST_CUT, _LARGEST_GROWTH = 0.7, 2.0
# Flat models may take several tries, each with more blur.
_SEARCHES = tuple(
    Schedule(steps=steps, last_pace=1, blur=blur, blurred_share=1)
    for steps, blur in ((5, 0.3), (10, 1), (20, 3))
)
_TIMID = 1 / 64  # of the whole range: the first radius where the gradient is dead
_PHOTOGRAPH = 3 * 160**2  # values


def negligible_distance(ball: Ball, values: int) -> float:
    """Not worth more than a dash. Passes over small images are cheap, so for them it is less."""
    return ball.faintest(values) * min(1.0, math.sqrt(values / _PHOTOGRAPH))


@dataclass
class _Dash(Moving):
    radius: Tensor
    deficit: Tensor
    heat: Tensor


def dash(oracle: Oracle[Ball], rows: Rows, negligible: float) -> tuple[Tensor, Tensor]:
    """Each row's example or else its last try, and the radius at which that was made.

    One that may turn out `negligible` is taken all the way, as no race would follow.
    """
    threat, values = oracle.threat, rows.origin.shape[1]
    linear = oracle.linear_distance(rows).nan_to_num(posinf=_TIMID * threat.diameter(values))
    radius = threat.usable(linear, values)
    x = threat.advance(rows.origin, rows.origin, oracle.opening(rows).gradient, radius, FULL_PACE)
    is_near = radius < 2 * negligible
    _close_in(oracle, rows[is_near], x[is_near], radius[is_near])
    haze = haze_for(x - rows.origin, threat.span)
    for schedule in _SEARCHES:
        if (todo := oracle.best.distance[rows.image].isinf()).any():
            some = rows[todo]
            reached = climb(oracle, some, x[todo], radius[todo], haze[todo], schedule, moving=True)
            x[todo], radius[todo] = reached.x, reached.radius
    best = oracle.best.distance[rows.image]
    x = torch.where(best.isinf()[:, None], x, oracle.best.x[rows.image])
    return x, torch.where(best.isinf(), radius, best)


def _close_in(oracle: Oracle[Ball], rows: Rows, x: Tensor, radius: Tensor) -> None:
    """Turn the change by a step, then scale it to where the margin should just be met."""
    threat, deficit = oracle.threat, -margin(oracle.clean_logits[rows.image], rows.goal).to(x.dtype)
    way = unit_length(x - rows.origin)
    state = _Dash(rows, rows.slots(), x, way, radius, deficit, heat=_FIRST_HEAT * deficit)
    for step in range(_DASH.steps):
        if not len(state.rows):
            return
        heat = (1 - step / _DASH.steps) * state.heat
        rows, origin = replace(state.rows, goal=state.rows.goal.softened(heat)), state.rows.origin
        answer = oracle.ask(rows, state.x, rounded_margin)
        slope = unit_length(answer.gradient)
        is_flat = (slope * unit_length(state.velocity)).sum(1) > _FLAT
        state.velocity = slope.add_(state.velocity, alpha=_DASH.momentum)
        turned = threat.advance(origin, state.x, state.velocity, state.radius, _DASH.pace(step))

        needed = oracle.needed_lead(answer.logits)
        promised = (answer.gradient * (turned - state.x)).sum(1)
        short = needed + _OVERSHOOT * state.deficit - answer.value - _TRUSTED_GAIN * promised
        worth = (answer.gradient * (turned - origin)).sum(1).clamp_min(1e-30)
        factor = (1 + short / worth).nan_to_num(1.0).clamp(_LARGEST_CUT, _LARGEST_GROWTH)
        best = oracle.best.distance[rows.image]
        radius = (state.radius * factor.to(x.dtype)).minimum(threat.just_under(best))
        radius = threat.usable(radius, x.shape[1])
        scaled = torch.lerp(origin, turned, (radius / state.radius)[:, None])
        state.x, state.radius = threat.project(origin, scaled, radius), radius
        is_settled = (answer.value > needed) & (radius > (1 - _SETTLED) * best) & (step > 0)
        # On flat ground, a last few steps for the leading class alone make the distance exact.
        is_done = is_settled & ((state.heat == 0) | ~is_flat)
        state.velocity = state.velocity * ~is_settled[:, None]
        state.heat = state.heat * ~is_settled
        state = oracle.drop_broken(state[~is_done])
