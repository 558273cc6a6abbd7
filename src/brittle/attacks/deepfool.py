"""DeepFool (Moosavi-Dezfooli et al. 2016, arXiv 1511.04599)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.base import MinimalAttack
from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.goals import margin
from brittle.threats import Ball


@dataclass(frozen=True)
class DeepFool(MinimalAttack):
    """Step just past the nearest linearised decision boundary, until the class changes.

    Only the `candidates` best-scoring wrong classes are tried, so the cost does not grow with
    the number of classes. It never moves back in, so `fmn` and `auto` get closer.
    """

    name = "deepfool"
    norms = ("linf", "l2")
    weak = True
    steps: int = 50
    candidates: int = 9
    overshoot: float = 0.02

    def minimise(self, oracle: Oracle[Ball], rows: Rows) -> None:
        threat = oracle.threat
        state = Search(rows, rows.slots(), rows.origin)
        for _ in range(self.steps):
            length, way = self._nearest_boundary(oracle, state)
            state.x = threat.clip(threat.stride(state.x, way, length * (1 + self.overshoot)))
            oracle.score(state.rows, state.x, margin)
            state = state[oracle.best.distance[state.rows.image].isinf() & (length > 0)]
            if not len(state.rows):
                break

    def _nearest_boundary(self, oracle: Oracle[Ball], state: Search) -> tuple[Tensor, Tensor]:
        rows, threat = state.rows, oracle.threat
        shortest, way = torch.full_like(rows.eps, torch.inf), torch.zeros_like(state.x)
        for aim in oracle.aims(rows, self.candidates):
            logits, value, gradient = oracle.ask(aim, state.x, margin)
            short = (1.5 * oracle.needed_lead(logits) - value).clamp_min(0)
            length = (short / threat.price(rows.origin, state.x, gradient)).to(shortest.dtype)
            nearer = length < shortest
            shortest = torch.where(nearer, length, shortest)
            way = torch.where(nearer[:, None], threat.movable(state.x, gradient), way)
        return shortest.nan_to_num(posinf=0.0), way
