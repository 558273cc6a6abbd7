"""Steps along the gradient of the cross-entropy. The family differs in steps and start only."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from brittle.attacks.base import Attack, best_of, cosine
from brittle.attacks.oracle import Moving, Oracle, Rows, Search
from brittle.goals import log_odds
from brittle.randomness import fork
from brittle.threats import Ball
from brittle.threats.norms.ball import rescaled, unit_length


@dataclass(frozen=True)
class PGD(Attack):
    """Projected gradient descent from a random start (Madry et al. 2018, arXiv 1706.06083).

    `step_size` is a share of ε. By default it falls from 2, which can cross the whole ball,
    along a cosine; that breaks more images, and sooner, than a fixed size.

    >>> brittle.evaluate(model, data, eps="8/255", attack=PGD(steps=40, restarts=5))
    """

    name = "pgd"
    weak = True
    steps: int = 10
    step_size: float | None = None
    restarts: int = 1
    momentum: float = 0.0
    random_start: bool = True

    @property
    def label(self) -> str:
        steps = "" if self.steps == type(self).steps else f"-{self.steps}"
        return self.name + steps + (f" ×{self.restarts}" if self.restarts > 1 else "")

    @property
    def opens_with_gradient(self) -> bool:
        return not self.random_start

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        starts = [partial(self._descend, oracle, rows, restart) for restart in range(self.restarts)]
        return best_of(oracle, rows, starts)

    def _descend(self, oracle: Oracle[Ball], rows: Rows, restart: int, todo: Tensor) -> Tensor:
        rows = rows[todo] if restart else rows
        threat, at_origin = oracle.threat, not (self.random_start or restart)
        x = rows.origin
        if not at_origin:
            x = threat.random_inside(x, rows.eps, fork(rows.key, "pgd", restart))
        state = Moving(rows, rows.slots(), x, x.new_zeros(len(x), 1))
        for step in range(self.steps):
            first = at_origin and step == 0
            answer = oracle.opening(rows) if first else oracle.ask(state.rows, state.x, log_odds)
            way = answer.gradient
            if self.momentum:
                way = rescaled(way)
                way = way / way.abs().sum(1, keepdim=True).clamp_min(1)
                way = state.velocity = way + self.momentum * state.velocity
            state.x = self._step(threat, state, way, step)
            state = oracle.drop_broken(state)
            if not len(state.rows):
                break
        return oracle.outcome(rows, state)

    def _step(self, threat: Ball, state: Search, way: Tensor, step: int) -> Tensor:
        pace = self.step_size or cosine(step, self.steps, 2, 0.1)
        return threat.advance(state.rows.origin, state.x, way, state.rows.eps, pace)


@dataclass(frozen=True)
class BIM(PGD):
    """The basic iterative method: PGD from the image itself (Kurakin et al., arXiv 1607.02533)."""

    name = "bim"
    random_start: bool = False


@dataclass(frozen=True)
class MIFGSM(BIM):
    """BIM along the running sum of normalised gradients (Dong et al. 2018, arXiv 1710.06081)."""

    name = "mi-fgsm"
    momentum: float = 1.0


@dataclass(frozen=True)
class FGSM(BIM):
    """One steepest step of size ε, x + ε·sign(g) in L∞ (Goodfellow et al., arXiv 1412.6572)."""

    name = "fgsm"
    steps: int = 1

    def _step(self, threat: Ball, state: Search, way: Tensor, step: int) -> Tensor:
        rows = state.rows
        x = self._stride(threat, state.x, way, (self.step_size or 1.0) * rows.eps)
        return threat.project(rows.origin, threat.clip(x), rows.eps)

    def _stride(self, threat: Ball, x: Tensor, way: Tensor, length: Tensor) -> Tensor:
        return threat.stride(x, way, length)


@dataclass(frozen=True)
class NormalizedGradient(FGSM):
    """x + ε·g/‖g‖₂: a step of L2 length ε, whatever norm the run measures in."""

    name = "normalized-gradient"

    def _stride(self, threat: Ball, x: Tensor, way: Tensor, length: Tensor) -> Tensor:
        return x + length[:, None] * unit_length(way)


@dataclass(frozen=True)
class RawGradient(Attack):
    """x + ε·g. Here ε is a step size, and the distance reached is whatever g makes it."""

    name = "gradient"
    weak = True
    bounded = False

    @property
    def opens_with_gradient(self) -> bool:
        return True

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        _, odds, gradient = oracle.opening(rows)
        # The cross-entropy is the softplus of the log-odds, so the gradients differ by a sigmoid.
        slope = torch.sigmoid(-rows.goal.sign * odds).to(gradient.dtype)
        return oracle.threat.clip(rows.origin + (rows.eps * slope)[:, None] * gradient)
