"""A race between (image, wrong class) pairs, in which only those that may still win go on."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.attacks.auto.climb import Schedule, climb
from brittle.attacks.auto.course import Round, Start
from brittle.attacks.auto.rounds import ANY_CHANCE, SCREEN
from brittle.attacks.auto.terrain import Terrain
from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.goals import log_odds
from brittle.randomness import fork, uniform
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

# Rows that climb together. It bounds memory when an image has many rivals.
_BATCHES_PER_GROUP = 2
_OPENING = Round("opening", "summit", Schedule(steps=2, first_pace=1, blur=0.5), ANY_CHANCE)
# An image is unsettled for this many fresh starts after one has cut its distance by this share.
_PATIENCE, _REAL_CUT = 3, 0.005
# A fresh start that ends within this share of a lane's gap from its best has only met that again.
_ECHO = 0.03
_LANES_WHILE_UNBROKEN = 3
_DRAWN = ("random", "blocks", "shaken")
_SHAKEN_SHARE, _BLOCKS_ACROSS = 0.3, 4


class Race:
    """One row of `rows` per image, and one column of `estimate` per lane (rival) of each.

    At a budget the radius is ε. Without one it follows each image's best distance down.
    """

    def __init__(
        self, oracle: Oracle[Ball], rows: Rows, dashed: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """Take a few steps on each image as a whole, and learn how the model behaves there.

        Without a budget, `dashed` holds the point and the radius that `dash` has come to.
        """
        self.oracle, self.rows, self.moving = oracle, rows, dashed is not None
        threat, first = oracle.threat, oracle.opening(rows)
        self.reach = dashed[1] if dashed else rows.eps
        x = threat.advance(rows.origin, rows.origin, first.gradient, self.reach, 4)
        second = oracle.ask(rows, x, log_odds)
        self.terrain = Terrain.between(
            first, second, x - rows.origin, threat.span, only_ramps=oracle.guide.has_only_ramps
        )
        self._seen, self._first_gain = second.logits, second.value - first.value
        self._patience: dict[str, Tensor] = {}  # for each kind of fresh start
        self.estimate, self.summit = (
            self.radius()[:, None].clone(),
            (dashed[0] if dashed else x)[:, None].clone(),
        )
        self.rival: Tensor | None = None
        self.most_echoes = math.inf
        self._is_sharp = torch.zeros_like(self.estimate, dtype=torch.bool)
        self._echoes = torch.zeros_like(self.estimate)  # fresh starts that only met the best again
        if not self.moving:
            self.estimate.fill_(torch.inf)
            way = unit_length(second.gradient) + threat.momentum * unit_length(first.gradient)
            self.summit[:, 0] = threat.advance(rows.origin, x, way, rows.eps, 2)
            self._run(self._alive()[:, None], _OPENING, _OPENING.name)

    def spread(self, rivals: int) -> None:
        """Give each image a lane for each of the wrong classes that stand the best chance."""
        goal, clean = self.rows.goal, self.oracle.clean_logits[self.rows.image]
        if goal.target is not None:
            return
        rising = goal.others(self._seen.nan_to_num()).argmax(1, keepdim=True)
        self.rival = goal.best_rivals(clean.scatter(1, rising, torch.inf), rivals)
        # Until a lane has run, assume that its margin falls as fast as the leader's did.
        deficits = clean.gather(1, goal.label[:, None]) - clean.gather(1, self.rival)
        scale = deficits / deficits.amin(1, keepdim=True).clamp_min(1e-30)
        self.estimate = self.estimate * scale.to(self.estimate.dtype)
        if not self.moving:  # or as the wrong classes together rose, which may be faster
            rate = (self._first_gain / self.radius()).clamp_min(0)[:, None]
            self.estimate = self.estimate.fmin(deficits.to(rate.dtype) / rate)
        self.summit = self.summit.repeat(1, self.rival.shape[1], 1)
        self._is_sharp = self._is_sharp.repeat(1, self.rival.shape[1])
        self._echoes = self._echoes.repeat(1, self.rival.shape[1])

    def play(self, round_: Round, salt: str) -> None:
        if round_.only == "saturating" and self.oracle.guide.has_only_ramps:
            return
        if round_.only == "sparse" and not self._is_sparse:
            return
        enters = self._entrants(round_)
        if self.rows.goal.target is not None:  # one lane, but many classes to get past
            longer = replace(round_.schedule, steps=2 * round_.schedule.steps)
            round_ = replace(round_, schedule=longer)
        if round_.name == SCREEN.name and self.rival is not None:
            self.estimate.masked_fill_(enters, torch.inf)  # a measurement replaces the assumption
        before = self.radius()
        self._run(enters, round_, salt)
        if round_.while_cutting:
            cut = (self.radius() < (1 - _REAL_CUT) * before) | ~self._found()
            self._patience[round_.name] = torch.where(cut, _PATIENCE, self._tries_left(round_) - 1)

    def outcome(self) -> Tensor:
        slots = self.rows.slots()
        best_try = self.summit[slots, self.estimate.argmin(1)]
        return self.oracle.outcome(self.rows, Search(self.rows, slots, best_try))

    def radius(self) -> Tensor:
        if not self.moving:
            return self.rows.eps
        return torch.where(self._found(), self.oracle.best.distance[self.rows.image], self.reach)

    @property
    def _is_sparse(self) -> bool:
        return self.oracle.threat.order < 2

    def _found(self) -> Tensor:
        return self.oracle.best.distance[self.rows.image] < torch.inf

    def _alive(self) -> Tensor:
        can_shrink = (self.oracle.threat.just_under(self.radius()) > 0) | ~self._found()
        return can_shrink & ~self.oracle.broken(self.rows)

    def _entrants(self, round_: Round) -> Tensor:
        (smooth, rough), terrain = round_.gap, self.terrain
        roughness = terrain.cliffs if round_.seeks_cliffs else terrain.roughness
        limit = smooth * (rough / smooth) ** roughness
        enters: Tensor = self.estimate / self.radius()[:, None] - 1 < limit[:, None]
        enters &= self._echoes < self.most_echoes
        place = self.estimate.argsort(dim=1, stable=True).argsort(dim=1)
        enters |= (place < round_.seeded) & terrain.may_hide_cliffs[:, None]
        if round_.name == SCREEN.name:  # where the opening gained nothing, it has told nothing
            enters |= self.estimate.amin(1, keepdim=True).isinf()
        if self.moving:
            enters |= (place < _LANES_WHILE_UNBROKEN) & ~self._found()[:, None]
        enters &= (round_.places.start <= place) & (place < round_.places.stop)
        if round_.only == "cliffs":
            enters &= terrain.may_hide_cliffs[:, None]
        elif round_.only == "uneven":
            enters &= (terrain.is_rough & ~terrain.may_hide_cliffs)[:, None]
        if round_.while_cutting:
            enters &= (self._tries_left(round_) > 0)[:, None]
        return enters & self._alive()[:, None]

    def _tries_left(self, round_: Round) -> Tensor:
        """Rough ground and sparse changes have many local optima, so they start with some."""
        has_many = self.terrain.is_rough | self._is_sparse
        return self._patience.get(round_.name, (has_many | ~self._found()) * (_PATIENCE - 1))

    def _run(self, enters: Tensor, round_: Round, salt: str) -> None:
        # An image's lanes stay in one group, so its result does not depend on its neighbours.
        group_size = _BATCHES_PER_GROUP * self.oracle.guide.batches.size
        entries = enters[..., None].expand(-1, -1, round_.copies).nonzero()
        group = (enters.sum(1).cumsum(0) * round_.copies - 1)[entries[:, 0]] // group_size
        for part in entries.split(group.unique_consecutive(return_counts=True)[1].tolist()):
            image, lane, copy = part.unbind(1)
            self._climb(image, lane, copy, round_, salt)

    def _climb(self, image: Tensor, lane: Tensor, copy: Tensor, round_: Round, salt: str) -> None:
        threat, schedule = self.oracle.threat, round_.schedule
        rows, radius, haze = self.rows[image], self.radius()[image], self.terrain.haze[image]
        if round_.start in _DRAWN or schedule.noise:
            rows = replace(rows, key=fork(rows.key, salt, lane, copy))
        if self.rival is not None and not round_.changes_lanes:
            rows = replace(rows, goal=rows.goal.towards(self.rival[image, lane]))
        if self.moving:
            radius = threat.usable(threat.just_under(radius), rows.origin.shape[1])
        if round_.start == "summit":  # full blur would wash away what was found without any
            haze = torch.where(self._is_sharp[image, lane], haze / 8, haze)
        x = self._start(round_.start, rows, radius, self.summit[image, lane])
        state = climb(self.oracle, rows, x, radius, haze, schedule, moving=self.moving)
        if self.rival is not None and round_.changes_lanes:
            lane = self._leading_lane(rows, self.rival[image], state.summit)
        for number in range(round_.copies):
            known = self.estimate[image, lane]
            is_echo = (state.estimate - known).abs() < _ECHO * (known - radius)
            if round_.start not in ("summit", "shaken"):
                self._echoes[image[copy == number], lane[copy == number]] += is_echo[copy == number]
            better = (copy == number) & (state.estimate < self.estimate[image, lane])
            place = image[better], lane[better]
            self.estimate[place], self.summit[place] = state.estimate[better], state.summit[better]
            if round_.start != "summit":
                self._is_sharp[place] = not schedule.blur

    def _leading_lane(self, rows: Rows, rivals: Tensor, x: Tensor) -> Tensor:
        lane, stands = torch.zeros_like(rows.image), ~self.oracle.broken(rows)
        if stands.any():
            lane[stands] = self.oracle.guide.logits(x[stands]).gather(1, rivals[stands]).argmax(1)
        return lane

    def _start(self, start: Start, rows: Rows, radius: Tensor, summit: Tensor) -> Tensor:
        threat = self.oracle.threat
        channels, *size = threat.image_shape
        if start == "origin":
            return rows.origin
        if start == "summit":
            return threat.project(rows.origin, summit, radius)
        if start == "random":
            return threat.random(rows.origin, radius, rows.key)
        if start in ("dark", "bright"):
            way = torch.full_like(summit, -1.0 if start == "dark" else 1.0)
            return threat.advance(rows.origin, rows.origin, way, radius, 1)
        dice = uniform(fork(rows.key, start), channels * _BLOCKS_ACROSS**2)
        dice = dice.view(-1, channels, _BLOCKS_ACROSS, _BLOCKS_ACROSS)
        blocks = F.interpolate(dice, size).flatten(1).to(summit)
        if start == "blocks":
            return threat.advance(rows.origin, rows.origin, (blocks - 0.5).sign(), radius, 1)
        shaken = torch.where(
            blocks < _SHAKEN_SHARE, threat.random(rows.origin, radius, rows.key), summit
        )
        return threat.project(rows.origin, shaken, radius)
