"""The rounds of `auto`'s race, for each effort.

docs/auto.md gives the reasoning, and benchmarks/ablation.py what each round is worth.
"""

from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Literal, NamedTuple

from brittle.attacks.auto.climb import Schedule

Start = Literal["origin", "summit", "dark", "bright", "random", "blocks", "shaken"]


class Gap(NamedTuple):
    """A lane enters a round while the share by which it still falls short is under a limit.

    That runs geometrically from `smooth`, where the model is linear, to `rough`.
    """

    smooth: float
    rough: float


ANY_CHANCE = Gap(smooth=4, rough=100)
IN_SIGHT = Gap(smooth=0.5, rough=3)
NEAR = Gap(smooth=0.08, rough=0.5)
NEAR_IF_ROUGH = Gap(smooth=0.015, rough=0.3)
VERY_NEAR = Gap(smooth=0.004, rough=0.07)
ALL_BUT = Gap(smooth=0.0001, rough=0.025)


@dataclass(frozen=True)
class Round:
    name: str
    start: Start
    schedule: Schedule
    gap: Gap
    places: range = range(20)  # in the order of an image's lanes, best first
    # Where there may be cliffs, early progress says little: this many enter whatever their gap.
    seeded: int = 0
    copies: int = 1  # of each lane, with different random numbers
    # Long steps find cliffs. Where the ground is only uneven, they count it as half as rough.
    seeks_cliffs: bool = False
    cliffs_only: bool = False
    uneven_only: bool = False
    saturating_only: bool = False  # not for models whose activations are all like ReLU
    unsettled_only: bool = False  # only while fresh starts keep cutting the image's distance


class Gate(NamedTuple):
    """After `queries`, Square goes on only if it has gained both of these shares."""

    queries: int
    of_gradients: float = 0.0  # of what they did
    of_way: float = 0.0  # to success


@dataclass(frozen=True)
class Course:
    at_budget: tuple[Round, ...]
    minimal: tuple[Round, ...]
    rivals: int = 9
    least_roughness: float = 0.0
    skips_negligible: bool = True  # without a budget, no rounds for a change too small to save
    square_gates: tuple[Gate, ...] = (
        Gate(queries=30, of_gradients=0.8, of_way=0.01),
        Gate(queries=150, of_gradients=0.95, of_way=0.05),
        Gate(queries=600, of_gradients=1.0, of_way=0.4),
        Gate(queries=2000, of_gradients=1.0, of_way=0.8),
        Gate(queries=5000),
    )


BEST_LANE, NEXT_LANES, OTHER_LANES = range(1), range(1, 3), range(3, 20)

_FOLLOW = Schedule(steps=50, first_pace=2, last_pace=0.04, blur=0.3, follows=True)
# Short steps from the start stay in narrow valleys that long ones jump over.
_CREEP = Schedule(steps=50, first_pace=0.3, last_pace=0.04, momentum=0.5)
_POLISH = Schedule(steps=30, first_pace=0.5, last_pace=0.03, blur=0.1)

# One blurred step tells how fast each rival can gain. The clean logits alone do not.
SCREEN = Round("screen", "origin", Schedule(steps=2, blur=0.5), ANY_CHANCE, seeded=9)
_BEST = Round("follow best", "summit", _FOLLOW, IN_SIGHT, BEST_LANE, seeded=1)
_NEXT = Round("follow next", "summit", _FOLLOW, IN_SIGHT, NEXT_LANES, seeded=3)
_OTHERS = Round("follow others", "summit", _FOLLOW, IN_SIGHT, OTHER_LANES)
_CREEP_BEST = Round("creep", "random", _CREEP, NEAR_IF_ROUGH, BEST_LANE)
_CREEP_NEXT = Round("creep next", "random", _CREEP, NEAR_IF_ROUGH, NEXT_LANES)
_CREEP_AGAIN = Round("creep again", "random", _CREEP, VERY_NEAR, range(3), copies=2)
_AGAIN = Round("again", "random", replace(_FOLLOW, first_pace=4, blur=0), NEAR, range(3))
_FINE = Round("polish", "summit", _POLISH, Gap(smooth=0.02, rough=0.15), range(3))


def _seeking(name: str, start: Start, schedule: Schedule, gap: Gap, seeded: int = 0) -> Round:
    return Round(name, start, schedule, gap, seeded=seeded, seeks_cliffs=True)


_IN_SIGHT_OF_CLIFFS = Gap(smooth=0.003, rough=3)
# Blur can mislead too, above all where activations saturate, so rough images get both views.
_SHARP = _seeking("sharp", "random", Schedule(steps=5, last_pace=1), _IN_SIGHT_OF_CLIFFS, seeded=9)
_WIDE = _seeking(
    "wide", "summit", Schedule(steps=12, last_pace=0.2, blur=1), Gap(0.01, 1), seeded=1
)
_OUTSIDE = _seeking(
    "outside", "origin", Schedule(steps=20, blur=1, stretch=1), Gap(0.03, 0.5), seeded=1
)
_PLAIN = _seeking(
    "plain", "origin", Schedule(steps=24, first_pace=2, last_pace=0.05), NEAR_IF_ROUGH
)


def _restarts(name: str, count: int, steps: int, gap: Gap) -> tuple[Round, ...]:
    """Climbs that differ in their start, blur and stretch."""
    starts: tuple[Start, ...] = ("dark", "random", "blocks", "random", "bright")
    ways = zip(cycle(starts), cycle((2.0, 0.5, 0.2, 1.0)), cycle((0.0, 2.0, 0.0, 0.5, 1.0, 0.0)))
    return tuple(
        _seeking(
            name,
            start,
            Schedule(steps=steps, blur=blur, stretch=stretch, last_pace=0.05, momentum=0.4),
            gap,
        )
        for start, blur, stretch in islice(ways, count)
    )


def _shakes(count: int, gap: Gap) -> tuple[Round, ...]:
    """Climbs from the best point with part of it redrawn, then a very fine one."""
    shake = Schedule(steps=50, first_pace=1, last_pace=0.02, blur=0.25)
    finish = Schedule(steps=100, first_pace=0.2, last_pace=0.004)
    return (
        *[Round("shake", "shaken", shake, gap, copies=3)] * count,
        Round("finish", "summit", finish, gap),
    )


def _plateau(name: str, blur: float, gap: Gap, seeded: int = 0, copies: int = 1) -> Round:
    """Saturating activations make a landscape of plateaus, where only many fresh starts will do."""
    climb = _seeking(name, "random", Schedule(steps=20, last_pace=0.15, blur=blur), gap, seeded)
    return replace(climb, copies=copies, saturating_only=True)


_PLATEAUS = (
    _plateau("plateau", 0.0, _IN_SIGHT_OF_CLIFFS, seeded=9),
    _plateau("plateau blurred", 0.2, _IN_SIGHT_OF_CLIFFS, seeded=5),
)
_PLATEAU_NEAR = _plateau("plateau near", 0.2, Gap(0.003, 0.5), copies=6)
_FIRST_LOOK = (SCREEN, _BEST, _CREEP_BEST, _NEXT)
_SEARCH = (
    *_FIRST_LOOK,
    _OTHERS,
    _CREEP_NEXT,
    _AGAIN,
    _CREEP_AGAIN,
    _WIDE,
    _SHARP,
    _OUTSIDE,
    _PLAIN,
    *_restarts("restart", 3, 24, NEAR_IF_ROUGH),
    *_PLATEAUS,
    _PLATEAU_NEAR,
    _FINE,
)
_AT_BUDGET = (
    *_SEARCH,
    _CREEP_AGAIN,
    *_restarts("long restart", 5, 40, VERY_NEAR),
    replace(_FINE, name="late polish", gap=VERY_NEAR),
    *_restarts("last restart", 4, 50, ALL_BUT),
    *_shakes(4, ALL_BUT),
)

_CLOSE_IN = replace(_FOLLOW, steps=20, precision=0.005)
_MINIMAL = (
    SCREEN,
    *(replace(r, schedule=_CLOSE_IN) for r in (_BEST, _NEXT, _OTHERS)),
    replace(_WIDE, places=BEST_LANE, cliffs_only=True),
    *(replace(r, places=range(r.seeded)) for r in _PLATEAUS),
    *[replace(_PLATEAU_NEAR, places=range(2))] * 1,
    *[
        Round(
            "creep",
            "random",
            _CREEP,
            Gap(0.3, 0.3),
            range(3),
            unsettled_only=True,
            uneven_only=True,
        )
    ]
    * 8,
    *(
        replace(r, places=range(2), unsettled_only=True)
        for r in _restarts("restart", 12, 24, Gap(0.03, 0.03))
    ),
    replace(_FINE, places=BEST_LANE, schedule=replace(_POLISH, steps=24)),
)

_ANY_NEAR_MISS = Gap(smooth=0.06, rough=0.06)
COURSES = {
    "quick": Course(
        _FIRST_LOOK,
        _MINIMAL[:3],
        rivals=3,
        square_gates=(Gate(queries=30, of_gradients=1.0), Gate(queries=500)),
    ),
    "standard": Course(_AT_BUDGET, _MINIMAL),
    "thorough": Course(
        (
            *(replace(r, seeded=r.seeded + 1, gap=Gap(*(2 * g for g in r.gap))) for r in _SEARCH),
            *_restarts("long restart", 5, 50, NEAR_IF_ROUGH),
            *_restarts("last restart", 15, 100, _ANY_NEAR_MISS),
            *_shakes(18, ALL_BUT),
        ),
        (
            *_MINIMAL,
            *_restarts("long restart", 10, 50, _ANY_NEAR_MISS),
            *_shakes(1, ALL_BUT),
        ),
        rivals=20,
        least_roughness=1.0,
        skips_negligible=False,
        square_gates=(
            Gate(queries=200, of_gradients=0.6, of_way=0.05),
            Gate(queries=1000, of_gradients=0.9, of_way=0.3),
            Gate(queries=5000),
        ),
    ),
}
# For a model on which a second opinion has shown the race's judgement to be wrong.
WARY = Course(_AT_BUDGET, COURSES["thorough"].minimal, least_roughness=1.0, square_gates=())
