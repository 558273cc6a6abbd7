"""A race between (image, wrong class) pairs, in which only those that may still win go on."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.attacks.auto.climb import Schedule, climb
from brittle.attacks.auto.rounds import Round, Start
from brittle.attacks.oracle import Oracle, Rows, Search
from brittle.goals import log_odds
from brittle.randomness import fork, uniform
from brittle.threats import Ball
from brittle.threats.norms.ball import unit_length

# Rows that climb together. It bounds memory when an image has many rivals.
_BATCHES_PER_GROUP = 2
_OPENING = Round("summit", Schedule(2, 1, 1, blur=0.5), 0, 0)


class Race:
    """One row of `rows` per image, and one column of `estimate` per lane (rival) of each.

    At a budget the radius is ε. With `moving` it follows each image's best distance down.
    """

    def __init__(self, oracle: Oracle[Ball], rows: Rows, *, moving: bool) -> None:
        """Take a few steps on each image as a whole, and learn how the model behaves there."""
        self.oracle, self.rows, self.moving = oracle, rows, moving
        threat = oracle.threat
        first = oracle.opening(rows)
        self.reach = rows.eps
        if self.moving:
            timid = threat.diameter(rows.origin.shape[1]) / 64  # where the gradient is dead
            linear = oracle.linear_distance(rows).nan_to_num(posinf=timid)
            self.reach = threat.usable(linear, rows.origin.shape[1])
        x = threat.advance(rows.origin, rows.origin, first.gradient, self.reach, 4)
        if self.moving:
            self._find_any_example(x)
            x = torch.where(self._found()[:, None], oracle.best.x[rows.image], x)
        second = oracle.ask(rows, x, log_odds)
        delta = x - rows.origin
        largest_change = delta.abs().amax(1) / threat.span
        self.haze = 0.1 + torch.where(largest_change > 0, largest_change, 0.5)
        self.roughness = _roughness(
            agreement=(unit_length(first.gradient) * unit_length(second.gradient)).sum(1),
            delivered=(second.value - first.value) / (first.gradient * delta).sum(1),
            largest_change=largest_change,
        )
        self._seen = second.logits
        # Sparse changes have many more local optima, so they get fresh starts unasked.
        self._patience = torch.full_like(rows.image, 3 if threat.order < 2 else 0)
        self.estimate, self.summit = self.radius()[:, None].clone(), x[:, None].clone()
        self.rival: Tensor | None = None
        self._is_sharp = torch.zeros_like(self.estimate, dtype=torch.bool)
        if not self.moving:
            self.estimate.fill_(torch.inf)
            way = unit_length(second.gradient) + threat.momentum * unit_length(first.gradient)
            self.summit[:, 0] = threat.advance(rows.origin, x, way, rows.eps, 2)
            self._run(self._alive()[:, None], _OPENING, "opening")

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
        self.summit = self.summit.repeat(1, self.rival.shape[1], 1)
        self._is_sharp = self._is_sharp.repeat(1, self.rival.shape[1])

    def play(self, number: int, round_: Round) -> None:
        limit = round_.smooth + (round_.rough - round_.smooth) * self.roughness
        enters = self.estimate / self.radius()[:, None] - 1 < limit[:, None]
        place = self.estimate.argsort(dim=1, stable=True).argsort(dim=1)
        enters |= (place < round_.seeded) & (self.roughness[:, None] > 0.5)
        if self.moving:
            enters |= (place < 3) & ~self._found()[:, None]
        enters &= self._alive()[:, None] & (place < round_.most)
        if round_.unsettled_only:
            enters &= (self._patience > 0)[:, None]
        if self.rows.goal.target is not None:  # one lane, but many classes to get past
            longer = replace(round_.schedule, steps=2 * round_.schedule.steps)
            round_ = replace(round_, schedule=longer)
        if number == 0 and self.rival is not None:  # a measurement replaces the assumption
            self.estimate.masked_fill_(enters, torch.inf)
        before = self.radius()
        self._run(enters, round_, number)
        if round_.schedule.steps > 10 and round_.start != "summit":
            cut = (self.radius() < 0.985 * before) | ~self._found()
            self._patience = torch.where(cut, 3, self._patience - 1)

    def outcome(self) -> Tensor:
        slots = self.rows.slots()
        best_try = self.summit[slots, self.estimate.argmin(1)]
        return self.oracle.outcome(self.rows, Search(self.rows, slots, best_try))

    def radius(self) -> Tensor:
        if not self.moving:
            return self.rows.eps
        return torch.where(self._found(), self.oracle.best.distance[self.rows.image], self.reach)

    def _found(self) -> Tensor:
        return self.oracle.best.distance[self.rows.image].isfinite()

    def _alive(self) -> Tensor:
        can_shrink = (self.oracle.threat.just_under(self.radius()) > 0) | ~self._found()
        return can_shrink & ~self.oracle.broken(self.rows)

    def _find_any_example(self, x: Tensor) -> None:
        """Grow the radius until each image breaks; flat models may take several tries."""
        haze = 0.1 + (x - self.rows.origin).abs().amax(1) / self.oracle.threat.span
        todo = self.rows.slots()
        for steps, blur in ((5, 0.3), (10, 1), (20, 3)):
            schedule = Schedule(steps, 4, 1, blur, blurred_share=1)
            state = climb(
                self.oracle, self.rows[todo], x, self.reach[todo], haze[todo], schedule, moving=True
            )
            todo = todo[state.slot]
            self.reach[todo] = state.radius
            lost = ~self._found()[todo]
            todo, x = todo[lost], state.x[lost]

    def _run(self, enters: Tensor, round_: Round, salt: int | str) -> None:
        # An image's lanes stay in one group, so its result does not depend on its neighbours.
        group_size = _BATCHES_PER_GROUP * self.oracle.guide.batches.size
        entries = enters[..., None].expand(-1, -1, round_.copies).nonzero()
        group = (enters.sum(1).cumsum(0) * round_.copies - 1)[entries[:, 0]] // group_size
        for part in entries.split(group.unique_consecutive(return_counts=True)[1].tolist()):
            image, lane, copy = part.unbind(1)
            self._climb(image, lane, copy, round_, salt)

    def _climb(
        self, image: Tensor, lane: Tensor, copy: Tensor, round_: Round, salt: int | str
    ) -> None:
        threat, schedule = self.oracle.threat, round_.schedule
        rows, radius, haze = self.rows[image], self.radius()[image], self.haze[image]
        rows = replace(rows, key=fork(rows.key, salt, lane, copy))
        if self.rival is not None:
            rows = replace(rows, goal=rows.goal.towards(self.rival[image, lane]))
        if self.moving:
            radius = threat.usable(threat.just_under(radius), rows.origin.shape[1])
        if round_.start == "summit":  # full blur would wash away what was found without any
            haze = torch.where(self._is_sharp[image, lane], haze / 8, haze)
        x = self._start(round_.start, rows, radius, self.summit[image, lane])
        state = climb(self.oracle, rows, x, radius, haze, schedule, moving=self.moving)
        image, lane, copy = image[state.slot], lane[state.slot], copy[state.slot]
        for number in range(round_.copies):
            better = (copy == number) & (state.estimate < self.estimate[image, lane])
            place = image[better], lane[better]
            self.estimate[place], self.summit[place] = state.estimate[better], state.summit[better]
            if round_.start != "summit":
                self._is_sharp[place] = not schedule.blur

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
        dice = uniform(fork(rows.key, start), channels * 16).view(-1, channels, 4, 4)
        blocks = F.interpolate(dice, size).flatten(1).to(summit)
        if start == "blocks":
            return threat.advance(rows.origin, rows.origin, (blocks - 0.5).sign(), radius, 1)
        shaken = torch.where(blocks < 0.3, threat.random(rows.origin, radius, rows.key), summit)
        return threat.project(rows.origin, shaken, radius)


def _roughness(agreement: Tensor, delivered: Tensor, largest_change: Tensor) -> Tensor:
    """From 0 where the model is linear across the budget to 1 where nothing can be assumed.

    `agreement` is the cosine between the gradients at both ends of the first step, `delivered`
    the share of its predicted gain that came true, and `largest_change` how far it moved any
    one value, since units that are off at both ends can still lie within such a move's reach.
    """
    signs_of_trouble = [
        (0.85 - agreement) / 0.4,
        (0.7 - delivered) / 0.4,
        (largest_change - 0.1) / 0.15,
    ]
    return torch.stack(signs_of_trouble).nan_to_num(1.0).amax(0).clamp(0, 1).to(agreement.dtype)
