"""σ-zero, for the fewest changed values (Cinà et al. 2025, arXiv 2402.01879)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.base import MinimalAttack, cosine
from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.goals import rounded_margin
from brittle.threats import Ball
from brittle.threats.norms.ball import rescaled


@dataclass
class _Sparse(Search):
    threshold: Tensor
    unit: Tensor  # of the logits


@dataclass(frozen=True)
class SigmaZero(MinimalAttack):
    """Descend on the margin plus a smooth count of changed values, δ²/(δ² + σ).

    Changes under a threshold are undone; it rises while the point fools and falls while not.
    """

    name = "sigma-zero"
    norms = ("l0",)
    steps: int = 500
    sigma: float = 1e-3

    def minimise(self, oracle: Oracle[Ball], rows: Rows) -> None:
        threat, values = oracle.threat, rows.origin.shape[1]
        # The two terms are added, so the margin is first freed of the logits' scale.
        unit = (oracle.clean_logits[rows.image].std(1) / 3).clamp_min(1e-30).to(rows.eps.dtype)
        state = _Sparse(rows, rows.slots(), rows.origin, torch.full_like(rows.eps, 0.3), unit)
        for step in range(self.steps):
            origin, pace = state.rows.origin, cosine(step, self.steps, 1, 0.1)
            logits, value, gradient = oracle.ask(state.rows, state.x, rounded_margin)
            fools = value > oracle.needed_lead(logits)
            delta = (state.x - origin) / threat.span
            count_slope = 2 * self.sigma * delta / (delta.square() + self.sigma).square() / values
            way = gradient * (threat.span * ~fools / state.unit)[:, None] - count_slope
            x = threat.clip(state.x + pace * threat.span * rescaled(threat.movable(state.x, way)))
            state.threshold = (state.threshold + 0.01 * pace * (2 * fools - 1)).clamp(0, 1)
            small = (x - origin).abs() < state.threshold[:, None] * threat.span
            state.x = torch.where(small, origin, x)
            state = oracle.drop_broken(state)
            if not len(state.rows):
                return
        oracle.score(state.rows, state.x, rounded_margin)  # the last step counts too
