"""Random noise: the control that any real attack has to beat."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from brittle.attacks.base import Attack, best_of
from brittle.attacks.oracle import Oracle, Rows
from brittle.randomness import fork
from brittle.threats import Threat


@dataclass(frozen=True)
class Noise(Attack):
    """The best of `restarts` random changes: in L∞, random signs. It suits any threat."""

    name = "noise"
    norms = ("linf", "l2", "l1", "l0")
    weak = True
    needs_gradient = False
    restarts: int = 1

    @property
    def label(self) -> str:
        return self.name + (f" ×{self.restarts}" if self.restarts > 1 else "")

    def suits(self, threat: Threat) -> bool:
        return True

    def craft(self, oracle: Oracle[Threat], rows: Rows) -> Tensor:
        def draw(restart: int, todo: Tensor) -> Tensor:
            some = rows[todo] if restart else rows
            keys = fork(some.key, f"noise {restart}" if restart else "noise")
            return oracle.threat.random(some.origin, some.eps, keys)

        return best_of(oracle, rows, [partial(draw, restart) for restart in range(self.restarts)])
