"""One file per norm."""

from brittle.budgets import Bounds, parse_norm
from brittle.threats.base import Threat
from brittle.threats.l0 import L0
from brittle.threats.l1 import L1
from brittle.threats.l2 import L2
from brittle.threats.linf import Linf

__all__ = ["L0", "L1", "L2", "Linf", "Threat", "make_threat"]

_THREATS: dict[str, type[Threat]] = {"linf": Linf, "l2": L2, "l1": L1, "l0": L0}


def make_threat(norm: str, bounds: Bounds = (0.0, 1.0)) -> Threat:
    return _THREATS[parse_norm(norm)](*bounds)
