"""The means of a second opinion. None asks whether an image looks smooth, or near to breaking."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from brittle.attacks.auto import Auto
from brittle.attacks.auto.climb import Schedule, climb
from brittle.attacks.auto.course import Course
from brittle.attacks.auto.rounds import FROM_FAR_OUTSIDE, GUIDED, WARY
from brittle.attacks.auto.terrain import haze_for
from brittle.attacks.base import Attack
from brittle.attacks.oracle import Oracle, Rows
from brittle.models.guide import Guide
from brittle.models.preflight import Inside
from brittle.randomness import fork
from brittle.threats import Ball


@dataclass(frozen=True)
class Probe(Attack):
    """One climb from a random start for whichever class leads, and one for each of `rivals`."""

    name = "second opinion"
    schedule: Schedule
    rivals: int = 0

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        aims = [rows]
        if self.rivals and rows.goal.target is None:
            aims += oracle.aims(rows, self.rivals)
        for number, aim in enumerate(aims):
            if not len(aim := aim[~oracle.broken(aim)]):
                break
            aim = replace(aim, key=fork(aim.key, self.name, number))
            x = oracle.threat.random(aim.origin, aim.eps, aim.key)
            haze = haze_for(x - aim.origin, oracle.threat.span)
            climb(oracle, aim, x, aim.eps, haze, self.schedule, moving=False)
        return oracle.outcome(rows)


@dataclass(frozen=True)
class Wary(Auto):
    """The race again, with other random numbers and no image taken to be smooth."""

    @property
    def course(self) -> Course:
        return WARY

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        return super().craft(oracle, replace(rows, key=fork(rows.key, "wary")))

    def minimise(self, oracle: Oracle[Ball], rows: Rows) -> None:
        super().minimise(oracle, replace(rows, key=fork(rows.key, "wary")))


@dataclass(frozen=True)
class Guided(Auto):
    """The race on another guide. It may not show how near a miss is, so those get no more."""

    @property
    def course(self) -> Course:
        return GUIDED


class Means(NamedTuple):
    name: str  # as a finding words it
    guide: Guide
    probe: Attack  # for the sample, and then for all survivors if it breaks any
    follow_up: Attack | None = None  # for all of them too, unless one break may have been luck
    is_particular: bool = False  # something in this model speaks for it, so it gets a larger sample
    is_inner: bool = False  # few models have such a guide, so even slight distances are worth a try

    @property
    def attacks(self) -> list[Attack]:
        return [self.probe, self.follow_up] if self.follow_up else [self.probe]


_THROUGH_NOISE = Schedule(steps=24, first_pace=2, last_pace=0.3, momentum=0.95, noise=3)
_GUIDED = Schedule(steps=10, last_pace=0.2, blur=0.3)
_SHORT = Schedule(steps=6, last_pace=0.5)


def all_means(guide: Guide, inside: Inside) -> Iterator[Means]:
    """Those that see most come first, so that a finding names the real cause."""
    for name, inner in inside.guides:
        yield Means(name, inner, Probe(_GUIDED), Guided(), is_particular=True, is_inner=True)
    backwards = guide.behind(_reversing, guide.shape)
    yield Means("the reversed gradient", backwards, Probe(_SHORT), Guided())
    from_outside = Probe(FROM_FAR_OUTSIDE, rivals=1)
    yield Means("coming in from outside the budget", guide, from_outside, Wary())
    yield Means(
        "gradients averaged over noise",
        guide,
        Probe(_THROUGH_NOISE),
        Probe(_THROUGH_NOISE, rivals=9),
        is_particular=inside.makes_choices,
    )


def _reversing(x: Tensor) -> Tensor:
    return x.detach() - (x - x.detach())
