"""What may change: a norm's ball, a patch, a whole photograph, or a threat of the user's own."""

from brittle.budgets import Bounds, parse_norm
from brittle.randomness import uniform
from brittle.runs.wording import Wording
from brittle.threats.base import Threat
from brittle.threats.norms.ball import Ball
from brittle.threats.norms.l0 import L0
from brittle.threats.norms.l1 import L1
from brittle.threats.norms.l2 import L2
from brittle.threats.norms.linf import Linf

__all__ = ["L0", "L1", "L2", "Ball", "Linf", "Threat", "Wording", "make_ball", "uniform"]

_BALLS: dict[str, type[Ball]] = {"linf": Linf, "l2": L2, "l1": L1, "l0": L0}


def make_ball(norm: str, bounds: Bounds = (0.0, 1.0), shape: tuple[int, ...] = ()) -> Ball:
    return _BALLS[parse_norm(norm)]().within(bounds, shape)
