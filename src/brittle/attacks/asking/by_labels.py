"""A walk along the boundary, on one bit for each query.

Each query asks about the ray turned a little aside. A yes turns the ray that way and shortens it;
a no does the opposite. So every answer both places the boundary and shows which way it falls.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from brittle.attacks.asking.oracle import QueryOracle
from brittle.attacks.asking.proposals import Bands, Hints, Proposals
from brittle.attacks.asking.rays import Rays, Walk, walk
from brittle.attacks.oracle import Rows
from brittle.threats import Ball


class Gait(NamedTuple):
    probe: float  # how far aside a query is, in radii
    turn: float  # how far its answer turns the ray at first
    pull: float  # the share by which it changes the radius, for each unit of turn


_ON_NOISE = Gait(probe=0.4, turn=0.15, pull=0.07)
_ON_HINTS = Gait(probe=0.25, turn=0.13, pull=0.2)
_FRESH_EVERY = 4
_SETTLING = 50  # steps after which turns have shrunk by √2: the ray is a mean of ever more answers
_FAITH = 0.3  # in a guide's gradient, where an answer counts 1
_HASTE, _STREAK_MEMORY = 3.0, 0.8  # a run of like answers moves the radius faster
_LOST = -0.97  # the streak after some sixteen noes

# As shares of the largest change that there is.
_FIRST_NOISE, _FIRST_HINT = 0.1, 0.012
_BOLD = (0.1, 0.25)
_STAIRS = (0.7, 0.5, 0.35, 0.25, 0.15)  # in logarithms of the radius
_QUERIES_PER_STAIR = 40
_LEAP, _MOST_LEAPS = 2.5, 10
_ROUGHLY, _FINELY = 1.12, 1.003
_LAST_QUERIES = 7
# Labels show no margin, so the example is moved this far past the boundary.
_STEADY_MARGIN, _RANDOM_MARGIN = 1.002, 1.15


@dataclass
class _Walk(Walk):
    streak: Tensor


class LabelSearch:
    def __init__(self, oracle: QueryOracle[Ball], rows: Rows) -> None:
        self.oracle, self.rows, self.ball = oracle, rows, oracle.threat
        self.largest = self.ball.diameter(rows.origin.shape[1])
        self.best = Rays.along(torch.zeros_like(rows.origin), torch.full_like(rows.eps, torch.inf))
        guide = oracle.aids.hints
        self.proposals: Proposals = (
            Hints(guide, self.ball, rows, _FRESH_EVERY) if guide else Bands(self.ball, rows)
        )

    def run(self) -> None:
        self._challenge_with(self.oracle.best.x[self.rows.image])  # an earlier search's
        if isinstance(self.proposals, Hints):
            self._start_on_hints(self.proposals)
        elif isinstance(self.proposals, Bands):
            self._start_on_noise(self.proposals)
        if exemplars := self.oracle.aids.exemplars:
            self._challenge_with(exemplars(self.rows))
        low, high, origin = self.ball.low, self.ball.high, self.rows.origin
        for last_resort in (
            low + high - origin,
            *(torch.full_like(origin, v) for v in (low, high)),
        ):
            self._challenge_with(torch.where(self._found()[:, None], origin, last_resort))
        if isinstance(self.proposals, Hints):
            self._try_boldly(self.proposals)
        slots, found = self.rows.slots(), self._found()
        state = _Walk(slots, self.best[slots], streak=torch.zeros_like(self.rows.eps))
        ends = walk(state, lambda: found & self._goes_on(_LAST_QUERIES), self._step)
        self._close_in(ends, found, _FINELY, _LAST_QUERIES - 1, leap=1.06)
        self._secure()

    def _start_on_hints(self, hints: Hints) -> None:
        usual = torch.full_like(self.rows.eps, _FIRST_HINT * self.largest)
        usual = usual.clamp_max(max(self.oracle.budgets or [self.largest]))
        self._close_in(hints.first(usual), self._goes_on(), _ROUGHLY, _MOST_LEAPS)
        before = self.best.radius.clone()
        self._challenge(hints.direct(usual).at(torch.full_like(usual, self.largest)))
        hints.trust(self.best.radius < before)

    def _try_boldly(self, hints: Hints) -> None:
        for number, share in enumerate(_BOLD):
            if len(slot := self.rows.slots()[~self._found() & self._goes_on(_LAST_QUERIES)]):
                rays = self.best[self.rows.slots()].at(torch.zeros_like(self.rows.eps))
                radius = torch.full_like(self.rows.eps[slot], share * self.largest)
                rays[slot] = hints.bold(slot, radius, number)
                self._challenge(rays)

    def _start_on_noise(self, bands: Bands) -> None:
        """The less of a kind of noise it takes to change the answer, the more it will be used."""
        stairs = _STAIRS[: max(1, self.oracle.allowed // _QUERIES_PER_STAIR)]
        guess = torch.full_like(self.rows.eps, _FIRST_NOISE * self.largest)
        sensitivities: list[Tensor] = []
        for kind in bands.kinds:
            radius = guess
            for number, stair in enumerate(stairs if sensitivities else (1.0, 0.7, *stairs)):
                rays = Rays.along(bands.of_kind(kind, number), radius)
                fools = self._fools(self.rows.slots(), rays)
                radius = (radius * torch.where(fools, -stair, stair).exp()).clamp_max(self.largest)
            guess = guess if sensitivities else (1.35 * radius).clamp_max(self.largest)
            sensitivities.append(1 / radius)
        bands.prefer(sensitivities)
        self._close_in(self.best.at(self.best.radius / 1.4), self._found(), _ROUGHLY, 4, leap=1.4)

    def _challenge_with(self, x: Tensor) -> None:
        self._challenge(Rays.through(self.ball, self.rows.origin, x))

    def _challenge(self, rays: Rays) -> None:
        """One query tells whether a ray, up to its radius, beats the best. Most do not."""
        rays = rays.at(rays.radius.minimum(0.9 * self.best.radius))
        wins = self._fools_where(rays.radius > 0, rays)
        self._close_in(rays.at(rays.radius / 2), wins, _ROUGHLY, _MOST_LEAPS, 2.0, rays.radius)

    def _close_in(
        self,
        rays: Rays,
        chosen: Tensor,
        ratio: float,
        most: int,
        leap: float = _LEAP,
        outside: Tensor | None = None,
    ) -> None:
        """Leap from its radius until the boundary on each ray is bracketed, and then halve."""
        radius, inside = rays.radius, torch.zeros_like(rays.radius)
        outside = torch.full_like(inside, torch.inf) if outside is None else outside
        for _ in range(most):
            chosen = chosen & (outside > ratio * inside) & (inside < self.largest)
            fools = self._fools_where(chosen, rays.at(radius))
            inside, outside = inside.where(fools, radius), radius.where(fools, outside)
            radius = torch.where(inside > 0, (inside * outside).sqrt(), outside / leap)
            radius = radius.where(outside.isfinite(), inside * leap).clamp_max(self.largest)

    def _step(self, state: _Walk, step: int) -> None:
        gait = _ON_HINTS if isinstance(self.proposals, Hints) else _ON_NOISE
        proposal, is_uphill = self.proposals.next(state.slot, state.rays, step)
        aside, turn = state.rays.across(proposal), gait.turn / (1 + step / _SETTLING) ** 0.5
        answer = 2 * self._fools(state.slot, state.rays, gait.probe * aside).to(aside) - 1
        state.rays.turn(self.ball, turn * (answer[:, None] + _FAITH * is_uphill) * aside)
        state.streak = answer.lerp(state.streak, _STREAK_MEMORY)
        cut = gait.pull * turn * (answer + _HASTE * state.streak * state.streak.abs()) + turn**2
        state.rays.radius = (state.rays.radius * (-cut).exp()).clamp_max(self.largest)
        # Farther out is not always more wrong: a target class, above all, has a far side.
        if (is_lost := state.streak < _LOST).any():
            state.rays.take(self.best[state.slot], is_lost)
            state.streak = state.streak * ~is_lost

    def _secure(self) -> None:
        """Give the example a margin, so that its verdict survives another batch size."""
        oracle, rows = self.oracle, self.rows
        if not len(rows := rows[self._found() & self._goes_on()]):
            return
        growth = _RANDOM_MARGIN if oracle.guide.draws > 1 else _STEADY_MARGIN
        x = self.ball.clip(rows.origin.lerp(oracle.best.x[rows.image], growth))
        logits, lead = oracle.query(rows, x)
        holds = lead > oracle.needed_lead(logits)
        image, size = rows.image[holds], self.ball.size(x - rows.origin)[holds]
        oracle.best.x[image], oracle.best.distance[image] = x[holds], size

    def _fools(self, slot: Tensor, rays: Rays, aside: Tensor | float = 0.0) -> Tensor:
        """Ask about the rows at `slot`, and keep each one's best ray."""
        rows, goes_on = self.rows[slot], self._goes_on()[slot]
        fools = torch.zeros_like(goes_on)
        if not goes_on.any():
            return fools
        x = rays.point(self.ball, rows.origin, aside)
        logits, lead = self.oracle.query(rows[goes_on], x[goes_on])
        fools[goes_on] = lead > self.oracle.needed_lead(logits)
        names_rival = logits.argmax(1) != rows.goal.pivot[goes_on]
        self.proposals.hear(slot[goes_on][names_rival], logits[names_rival])
        if (is_best := fools & (rays.radius < self.best.radius[slot])).any():
            turned = Rays.along(rays.way + aside, rays.radius)
            turned.hardness = rays.hardness
            self.best[slot[is_best]] = turned[is_best]
        return fools

    def _fools_where(self, chosen: Tensor, rays: Rays) -> Tensor:
        fools = torch.zeros_like(chosen)
        fools[chosen] = self._fools(self.rows.slots()[chosen], rays[chosen])
        return fools

    def _goes_on(self, kept: int = 0) -> Tensor:
        return (self.oracle.left(self.rows) > kept) & ~self.oracle.broken(self.rows)

    def _found(self) -> Tensor:
        return self.best.radius.isfinite()
