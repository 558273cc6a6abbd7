"""Auto-PGD (Croce and Hein 2020, arXiv 2003.01690; L1 after arXiv 2103.01208)."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from brittle.attacks.base import Attack, best_of
from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.errors import unknown
from brittle.goals import Goal, Loss, log_odds, logit_ratio
from brittle.randomness import fork
from brittle.threats import Ball
from brittle.threats.norms.l0 import strongest


def _cross_entropy(logits: Tensor, goal: Goal) -> Tensor:
    """With a rival, the targeted form."""
    return log_odds(logits, goal if goal.rival is None else Goal(goal.label, goal.rival))


_LOSSES: dict[str, Loss] = {"ce": _cross_entropy, "dlr": logit_ratio}
# In L1 the search begins in larger balls, where it is less easily trapped: (size, share of steps).
_L1_PHASES = ((3, 0.3), (2, 0.3), (1, 0.4))


@dataclass
class _Run(Search):
    gradient: Tensor
    value: Tensor
    previous: Tensor
    pace: Tensor  # the step size, as a share of ε
    peak: Tensor  # the highest loss so far, and below, its point and gradient
    summit: Tensor
    summit_gradient: Tensor
    rises: Tensor  # steps since the last checkpoint that raised the loss
    mark: Tensor  # the peak at that checkpoint or, in L1, how many values a step moves


@dataclass(frozen=True)
class APGD(Attack):
    """PGD that halves its own step size, and returns to its best point, when progress stalls.

    `loss` is "ce" or "dlr". With `rivals`, an untargeted run aims at that many wrong classes in
    turn: `APGD(loss="dlr", rivals=9)` is AutoAttack's APGD-T.
    """

    name = "apgd"
    steps: int = 100
    loss: str = "ce"
    restarts: int = 1
    rivals: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss not in _LOSSES:
            raise unknown("loss", self.loss, _LOSSES)

    @property
    def label(self) -> str:
        return self.name if self.loss == "ce" else f"{self.name}-{self.loss}"

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        aims = enumerate(oracle.aims(rows, self.rivals) * self.restarts)
        return best_of(oracle, rows, [partial(self._ascend, oracle, *aim) for aim in aims])

    def _ascend(self, oracle: Oracle[Ball], attempt: int, rows: Rows, todo: Tensor) -> Tensor:
        rows = rows[todo]
        start = oracle.threat.random(rows.origin, rows.eps, fork(rows.key, "apgd", attempt))
        state = Search(rows, rows.slots(), start)
        for stretch, share in _L1_PHASES if oracle.threat.name == "l1" else ((1, 1.0),):
            if len(state.rows):
                state = self._phase(oracle, state, math.ceil(share * self.steps), stretch)
        return oracle.outcome(rows, state)

    def _phase(self, oracle: Oracle[Ball], start: Search, steps: int, stretch: int) -> Search:
        threat, rows, sparse = oracle.threat, start.rows, oracle.threat.name == "l1"
        loss = _LOSSES[self.loss]
        x = threat.project(rows.origin, start.x, stretch * rows.eps)
        _, value, gradient = oracle.ask(rows, x, loss)
        run = _Run(
            rows,
            start.slot,
            x,
            gradient,
            value,
            previous=x,
            pace=torch.full_like(value, 1 if sparse else 2),
            peak=value,
            summit=x,
            summit_gradient=gradient,
            rises=torch.zeros_like(value),
            mark=torch.full_like(value, 0.2) * x.shape[1] if sparse else value,
        )
        checkpoints = _checkpoints(steps, sparse)
        for step in range(1, steps + 1):
            run = oracle.drop_broken(run)
            if not len(run.rows):
                break
            eps = stretch * run.rows.eps
            x = _sparse_step(threat, run, eps) if sparse else _step(threat, run, eps, step > 1)
            _, value, gradient = oracle.ask(run.rows, x, loss)
            run.rises = run.rises + (value > run.value)
            run.previous, run.x, run.value, run.gradient = run.x, x, value, gradient
            higher = (value > run.peak)[:, None]
            run.summit = torch.where(higher, x, run.summit)
            run.summit_gradient = torch.where(higher, gradient, run.summit_gradient)
            run.peak = run.peak.maximum(value)
            if step in checkpoints:
                back = _adapt_sparsity(run) if sparse else _halve(run, checkpoints[step])
                run.x = torch.where(back[:, None], run.summit, run.x)
                run.gradient = torch.where(back[:, None], run.summit_gradient, run.gradient)
        return Search(run.rows, run.slot, run.summit)


def _checkpoints(steps: int, sparse: bool) -> dict[int, int]:
    """Each step at which progress is reviewed, with the number of steps since the one before."""
    found, step, share = {}, 0, 0.04 if sparse else 0.22
    while step < steps:
        gap = max(1, int(share * steps + 1e-9))
        step += gap
        found[step] = gap
        share = share if sparse else max(share - 0.03, 0.06)
    return found


def _step(threat: Ball, run: _Run, eps: Tensor, with_momentum: bool) -> Tensor:
    origin, way = run.rows.origin, threat.movable(run.x, run.gradient)
    z = threat.project(origin, threat.stride(run.x, way, run.pace * eps), eps)
    if not with_momentum:
        return z
    return threat.project(origin, run.x + 0.75 * (z - run.x) + 0.25 * (run.x - run.previous), eps)


def _halve(run: _Run, gap: int) -> Tensor:
    stalled = (run.rises <= 0.75 * gap) | (run.peak <= run.mark)
    run.pace = torch.where(stalled, run.pace / 2, run.pace)
    # After a halving, a peak that stands still is not held against the new step size.
    run.mark = torch.where(stalled, -torch.inf, run.peak)
    run.rises = torch.zeros_like(run.rises)
    return stalled


def _sparse_step(threat: Ball, run: _Run, eps: Tensor) -> Tensor:
    free = threat.movable(run.x, run.gradient)
    way = free.sign() * strongest(free.abs(), run.mark.clamp_min(1))
    length = run.pace * eps / threat.size(way).clamp_min(1)
    return threat.project(run.rows.origin, run.x + length[:, None] * way, eps)


def _adapt_sparsity(run: _Run) -> Tensor:
    """Move as many values as the best point does; while that number falls, keep steps long."""
    count = (run.summit != run.rows.origin).sum(1) / 1.5
    sparser = count < 0.95 * run.mark
    run.pace = torch.where(sparser, 1.0, (run.pace / 1.5).clamp_min(0.1))
    run.mark = count.to(run.mark.dtype)
    return sparser
