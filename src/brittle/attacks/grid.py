"""From an example in floating point to one that survives being saved as an 8-bit file."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.climb import Schedule
from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.goals import rounded_margin
from brittle.threats.base import unit_length

# The first is enough for nearly all images; the others look harder for the rest.
_SCHEDULES = (Schedule(8, 0.5, 0.1, blur=0), Schedule(40, 1, 0.03, blur=0.2), Schedule(80, 4, 0.03))
# With no budget given, the multiples of the floating-point distance that are tried in turn.
_GROWTH = (1.0, 1.02, 1.05, 1.1, 1.2, 1.4, 2.0, 4.0, 16.0)


@dataclass
class _Rounded(Search):
    velocity: Tensor


def search_grid(oracle: Oracle, rows: Rows, x: Tensor, *, may_grow: bool) -> None:
    """Leave 8-bit examples near `x` and within `rows.eps` in a fresh `oracle`.

    With `may_grow`, `rows.eps` is only where the search begins.
    """
    threat, first = oracle.threat, rows.eps
    attempts = [(1.0, schedule) for schedule in _SCHEDULES]
    if may_grow:
        first = first.maximum(threat.grid_cost(x - rows.origin))
        # In L∞ a larger budget means a whole level more, so the first one gets every chance.
        attempts = attempts if threat.name == "linf" else []
        attempts += [(growth, _SCHEDULES[growth > 1.1]) for growth in _GROWTH]
    state = _Rounded(rows, rows.slots(), x, torch.zeros_like(x))
    for growth, schedule in attempts:
        if may_grow:
            # A file cannot change by less than one level, however close the boundary is.
            eps = (first[state.slot] * growth).clamp_min(growth * threat.span / 255)
            state.rows = state.rows.at(threat.grid_budget(eps))
        state = _climb_rounded(oracle, state, schedule)


def _climb_rounded(oracle: Oracle, state: _Rounded, schedule: Schedule) -> _Rounded:
    """Move a floating-point position by the gradient at its rounded version."""
    threat = oracle.threat
    for step in range(schedule.steps):
        if not len(state.rows):
            break
        origin, eps = state.rows.origin, state.rows.eps
        blur = schedule.blur * schedule.fade(step)
        haze = blur * (0.1 + (state.x - origin).abs().amax(1) / threat.span) if blur else None
        answer = oracle.ask(
            state.rows, threat.onto_grid(origin, state.x, eps), rounded_margin, haze
        )
        state.velocity = unit_length(answer.gradient).add_(state.velocity, alpha=0.5)
        state.x = threat.advance(origin, state.x, state.velocity, eps, schedule.pace(step))
        state = oracle.drop_broken(state)
    return state
