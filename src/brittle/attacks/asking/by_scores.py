"""A climb on scores. Each query asks about the ray turned aside, and the ray turns by the gain."""

from dataclasses import dataclass

import torch
from torch import Tensor

from brittle.attacks.asking.oracle import QueryOracle
from brittle.attacks.asking.proposals import Bands, Hints, Proposals
from brittle.attacks.asking.rays import USUAL_HARDNESS, Rays, Walk, walk
from brittle.attacks.oracle import Rows
from brittle.threats import Ball

_PROBE, _TURN = 0.3, 0.2  # in radii, at first
_SETTLING = 50  # steps after which both have shrunk by √2
_HARD = 10.0  # in L∞, where a guide makes most signs sure enough to spend the whole budget on
_FAITH = 0.8  # in a guide's gradient, where a typical gain counts 1
_EAGER_STEPS, _FRESH_EVERY = 100, 4  # how long every query gets a gradient, and how often later
_FOLLOWING, _MEMORY = 0.65, 0.85  # of the usual gain, and of its spread
_FIRST_SPREAD = 0.05  # of the deficit
_NEWTON_SHARE, _MOST_GROWTH = 0.3, 3.0
_FIRST_RADIUS = 0.008  # of the largest change that there is
_SAMPLES_PER_KIND, _QUERIES_PER_SAMPLE = 4, 50
_LAST_QUERIES = 3
_MOST_TIES = 3  # rounded or saturated scores give the same lead again and again
_PATIENCE = 0.6  # the share of its queries in which a row without a budget has to succeed


@dataclass
class _Climb(Walk):
    usual: Tensor  # the gain for each unit of radius
    spread: Tensor  # its variance from one query to the next


class ScoreSearch:
    """It leaves a row with queries to spare where scores turn out to be of no use."""

    def __init__(self, oracle: QueryOracle[Ball], rows: Rows) -> None:
        self.oracle, self.rows, self.ball = oracle, rows, oracle.threat
        self.largest = self.ball.diameter(rows.origin.shape[1])
        clean = oracle.clean_logits[rows.image]
        self.lead = rows.goal.lead(clean).to(rows.eps)  # at the latest query
        self.deficit = oracle.needed_lead(clean).to(rows.eps) - self.lead
        self.ties = torch.zeros_like(rows.image)
        guide = oracle.aids.hints
        self.proposals: Proposals = (
            Hints(guide, self.ball, rows, 1) if guide else Bands(self.ball, rows)
        )
        self.proposals.hear(rows.slots(), clean)
        self.hardness = _HARD if guide else USUAL_HARDNESS

    def run(self) -> None:
        slots = self.rows.slots()
        radius = self._ceiling(slots)
        if self.oracle.budgets is None:
            radius = radius * _FIRST_RADIUS
        if isinstance(self.proposals, Hints):
            rays = self._start_on_hints(self.proposals, radius)
        else:
            assert isinstance(self.proposals, Bands)
            rays = self._start_on_noise(self.proposals, radius)
        usual = self._gain(slots, rays) / rays.radius
        rays.radius = self._resized(slots, rays.radius, usual * rays.radius, 1.0)
        state = _Climb(slots, rays, usual, spread=(_FIRST_SPREAD * self.deficit / rays.radius) ** 2)
        ends = walk(state, lambda: self._goes_on(_LAST_QUERIES), self._step)
        for _ in range(_LAST_QUERIES):  # the ray itself is better than any probe beside it
            gain = self._gain(slots, ends)
            ends.radius = self._resized(slots, 1.005 * ends.radius, gain, 1.0)

    def _start_on_hints(self, hints: Hints, radius: Tensor) -> Rays:
        slots, rays, direct = self.rows.slots(), hints.first(radius), hints.direct(radius)
        rays.hardness = direct.hardness = torch.full_like(radius, self.hardness)
        is_like_judge = self._gain(slots, rays) < self._gain(slots, direct)
        hints.trust(is_like_judge)
        rays.take(direct, is_like_judge)
        return rays

    def _start_on_noise(self, bands: Bands, radius: Tensor) -> Rays:
        """The more a kind of noise moves the scores, the more it will be used."""
        samples = min(_SAMPLES_PER_KIND, 1 + self.oracle.allowed // _QUERIES_PER_SAMPLE)
        total, sensitivities = torch.zeros_like(self.rows.origin), []
        for kind in bands.kinds:
            energy = torch.zeros_like(radius)
            for number in range(samples):
                rays = Rays.along(bands.of_kind(kind, number), radius)
                gain = self._gain(self.rows.slots(), rays)
                total, energy = total + gain[:, None] * rays.way, energy + gain**2
            sensitivities.append(energy.sqrt())
        bands.prefer(sensitivities)
        return Rays.along(total, radius)

    def _step(self, state: _Climb, step: int) -> None:
        if step == _EAGER_STEPS and isinstance(self.proposals, Hints):
            self.proposals.fresh_every = _FRESH_EVERY
        rays, fading = state.rays, (1 + step / _SETTLING) ** -0.5
        proposal, is_uphill = self.proposals.next(state.slot, rays, step)
        aside = rays.across(proposal)
        gain = self._gain(state.slot, rays, _PROBE * fading * aside)
        surprise = gain / rays.radius - state.usual
        state.spread = (surprise**2).lerp(state.spread, _MEMORY)
        signal = (surprise / state.spread.sqrt()).nan_to_num(0.0).clamp(-2, 2)
        turn = _TURN * fading * (signal + _FAITH * is_uphill)
        rays.turn(self.ball, turn[:, None] * aside, self.hardness)
        # A turn either way gains, so the next query is expected to do better than this one.
        state.usual = state.usual + surprise * (_FOLLOWING + signal * _TURN / _PROBE / 4)
        rays.radius = self._resized(state.slot, rays.radius, gain, _NEWTON_SHARE)

    def _resized(self, slot: Tensor, radius: Tensor, gain: Tensor, share: float) -> Tensor:
        """Towards where the goal would just be met, if the gain grew in step with the radius."""
        factor = self.deficit[slot] / gain.maximum(self.deficit[slot] / _MOST_GROWTH)
        return (radius * factor.clamp_min(1 / _MOST_GROWTH) ** share).minimum(self._ceiling(slot))

    def _ceiling(self, slot: Tensor) -> Tensor:
        """The largest budget that each row has yet to be broken at."""
        best = self.oracle.best.distance[self.rows.image[slot]]
        if self.oracle.budgets is None:
            return best.clamp_max(self.largest)
        budgets = best.new_tensor([eps for eps in self.oracle.budgets if eps > 0])
        held = (self.ball.allowance(budgets) < best[:, None]).sum(1)
        return budgets[(held - 1).clamp_min(0)]

    def _gain(self, slot: Tensor, rays: Rays, aside: Tensor | float = 0.0) -> Tensor:
        """How much of its deficit each row makes up there. One that is not asked gains nothing."""
        gain, goes_on = torch.zeros_like(rays.radius), self._goes_on()[slot]
        if not goes_on.any():
            return gain
        x = rays.point(self.ball, self.rows.origin[slot], aside)[goes_on]
        logits, lead = self.oracle.query(self.rows[slot := slot[goes_on]], x)
        is_finite = lead.isfinite()
        self.proposals.hear(slot[is_finite], logits[is_finite])
        self.ties[slot] = torch.where(lead == self.lead[slot], self.ties[slot] + 1, 0)
        self.lead[slot] = lead
        clean = self.rows.goal[slot].lead(self.oracle.clean_logits[self.rows.image[slot]])
        gain[goes_on] = (lead - clean.to(lead)).where(is_finite, 0)
        return gain

    def _goes_on(self, kept: int = 0) -> Tensor:
        oracle, left = self.oracle, self.oracle.left(self.rows)
        is_stuck = self.ties >= _MOST_TIES
        if oracle.budgets is None:
            is_late = left < (1 - _PATIENCE) * oracle.allowed
            is_stuck |= is_late & oracle.best.distance[self.rows.image].isinf()
        return (left > kept) & ~oracle.broken(self.rows) & ~is_stuck
