"""Random noise: the control that any real attack has to beat."""

from dataclasses import dataclass

from torch import Tensor

from brittle.attacks.base import Attack
from brittle.attacks.oracle import Oracle, Rows
from brittle.randomness import fork


@dataclass(frozen=True)
class Noise(Attack):
    """One random change that uses the whole budget: random signs in L∞."""

    name = "noise"
    norms = ("linf", "l2", "l1", "l0")
    weak = True

    def craft(self, oracle: Oracle, rows: Rows) -> Tensor:
        return oracle.threat.random(rows.origin, rows.eps, fork(rows.key, "noise"))
