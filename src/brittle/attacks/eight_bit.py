"""From an example in floating point to one that survives being saved as an 8-bit file."""

import torch
from torch import Tensor

from brittle.attacks.auto.climb import Schedule
from brittle.attacks.oracle import Moving, Oracle, Rows, Search
from brittle.goals import margin, rounded_margin
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

# The first is enough for nearly all images; the others look harder for the rest.
_SCHEDULES = (
    Schedule(steps=8, first_pace=0.5),
    Schedule(steps=40, first_pace=1, last_pace=0.03, blur=0.2),
    Schedule(steps=80, last_pace=0.03, blur=1),
)
# With no budget given, the multiples of the floating-point distance that are tried in turn.
_GROWTH = (1.0, 1.02, 1.05, 1.1, 1.2, 1.4, 2.0, 4.0, 16.0)
_GROWTH_BY_QUERIES = (1.0, 1.05, 1.15, 1.4, 2.0, 4.0)
ROUNDING_TRIES = len(_GROWTH_BY_QUERIES)


def search_eight_bit(oracle: Oracle[Ball], rows: Rows, x: Tensor, *, may_grow: bool) -> None:
    """Leave 8-bit examples near `x` and within `rows.eps` in a fresh `oracle`.

    With `may_grow`, `rows.eps` is only where the search begins.
    """
    threat, first = oracle.threat, rows.eps
    attempts = [(1.0, schedule) for schedule in _SCHEDULES]
    if may_grow:
        first = first.maximum(threat.eight_bit_cost(x - rows.origin))
        # In L∞ a larger budget means a whole level more, so the first one gets every chance.
        attempts = attempts if threat.name == "linf" else []
        attempts += [(growth, _SCHEDULES[growth > 1.1]) for growth in _GROWTH]
    state = Moving(rows, rows.slots(), x, torch.zeros_like(x))
    for growth, schedule in attempts:
        if may_grow:
            # A file cannot change by less than one level, however close the boundary is.
            eps = (first[state.slot] * growth).clamp_min(growth * threat.span / 255)
            state.rows = state.rows.at(threat.eight_bit_budget(eps))
        state = _climb_rounded(oracle, state, schedule)


def round_by_queries(oracle: Oracle[Ball], rows: Rows, x: Tensor, *, may_grow: bool) -> None:
    """The same with no gradient: the change is rounded as it is, and then at growing sizes."""
    threat, state = oracle.threat, Search(rows, rows.slots(), x)
    for growth in _GROWTH_BY_QUERIES:
        if not len(state.rows):
            return
        origin = state.rows.origin
        longer = threat.clip(origin.lerp(state.x, growth))
        if may_grow:
            least = threat.eight_bit_cost(longer - origin).clamp_min(threat.span / 255)
            state.rows = state.rows.at(threat.eight_bit_budget(least))
        inside = threat.project(origin, longer, state.rows.eps)
        oracle.score(state.rows, threat.to_eight_bit(origin, inside, state.rows.eps), margin)
        state = oracle.drop_broken(state)


def _climb_rounded(oracle: Oracle[Ball], state: Moving, schedule: Schedule) -> Moving:
    """Move a floating-point position by the gradient at its rounded version."""
    threat = oracle.threat
    for step in range(schedule.steps):
        if not len(state.rows):
            break
        origin, eps = state.rows.origin, state.rows.eps
        blur = schedule.blur * schedule.fade(step)
        haze = blur * (0.1 + (state.x - origin).abs().amax(1) / threat.span) if blur else None
        rounded = threat.to_eight_bit(origin, state.x, eps)
        answer = oracle.ask(state.rows, rounded, rounded_margin, haze)
        state.velocity = unit_length(answer.gradient).add_(state.velocity, alpha=0.5)
        state.x = threat.advance(origin, state.x, state.velocity, eps, schedule.pace(step))
        state = oracle.drop_broken(state)
    return state
