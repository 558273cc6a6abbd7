"""The rounds of `auto`'s race, for each effort.

docs/auto.md gives the reasoning, and benchmarks/ablation.py what each round is worth.
"""

from dataclasses import replace
from itertools import cycle, islice

from brittle.attacks.auto.climb import Schedule
from brittle.attacks.auto.course import Course, Gap, Gate, Round, Start

ANY_CHANCE = Gap(smooth=4, rough=100)
ANY_IF_ROUGH = Gap(smooth=0.001, rough=30)
IN_SIGHT = Gap(smooth=0.5, rough=3)
IN_SIGHT_IF_ROUGH = Gap(smooth=0.005, rough=3)
FAIRLY_NEAR = Gap(smooth=0.08, rough=0.5)
NEAR = Gap(smooth=0.03, rough=0.3)
NEAR_IF_ROUGH = Gap(smooth=0.001, rough=0.3)
VERY_NEAR = Gap(smooth=0.01, rough=0.07)
VERY_NEAR_IF_ROUGH = Gap(smooth=0.0001, rough=0.07)
ALL_BUT = Gap(smooth=0.002, rough=0.025)

BEST_LANE, TWO_LANES, THREE_LANES = range(1), range(2), range(3)
NEXT_LANES, OTHER_LANES = range(1, 3), range(3, 20)
EVERY_LANE = 9

_FOLLOW = Schedule(steps=50, first_pace=2, last_pace=0.04, blur=0.3, follows=True)
# Short steps from the start stay in narrow valleys that long ones jump over.
_CREEP = Schedule(steps=50, first_pace=0.15, last_pace=0.015, blur=0.3, momentum=0.75)
_POLISH = Schedule(steps=40, first_pace=0.3, last_pace=0.008, blur=0.1)
_FINISH = Schedule(steps=100, first_pace=0.2, last_pace=0.004)
_SHAKE = Schedule(steps=50, first_pace=1, last_pace=0.02, blur=0.25)
_RESTART = Schedule(steps=24, last_pace=0.05, momentum=0.4)
_BLURRED = Schedule(steps=12, last_pace=0.2, blur=1)
_PLATEAU = Schedule(steps=20, last_pace=0.15, blur=0.2)
FROM_FAR_OUTSIDE = Schedule(steps=20, stretch=3, blur=0.3)

# One blurred step tells how fast each rival can gain. The clean logits alone do not.
SCREEN = Round("screen", "origin", Schedule(steps=2, blur=0.5), ANY_CHANCE, seeded=EVERY_LANE)

# Lanes take turns, since an image that its best lane breaks needs no other.
_FOLLOW_BEST = Round("follow", "summit", _FOLLOW, IN_SIGHT, places=BEST_LANE, seeded=1)
_FOLLOW_NEXT = Round("follow next", "summit", _FOLLOW, IN_SIGHT, places=NEXT_LANES, seeded=3)
_FOLLOW_OTHERS = Round("follow others", "summit", _FOLLOW, IN_SIGHT, places=OTHER_LANES)
_FOLLOW_AGAIN = Round(
    "follow again", "random", replace(_FOLLOW, blur=0), FAIRLY_NEAR, places=THREE_LANES
)
# On rough ground, long steps tell neither how near an image is nor to which class.
_CREEP_FREELY = Round("creep", "random", _CREEP, ANY_IF_ROUGH, places=BEST_LANE, changes_lanes=True)
_CREEP_NEXT = Round("creep next", "random", _CREEP, NEAR_IF_ROUGH, places=NEXT_LANES)
_CREEP_AGAIN = Round(
    "creep again", "random", _CREEP, VERY_NEAR_IF_ROUGH, places=THREE_LANES, copies=2
)
_FINE = Round("polish", "summit", _POLISH, NEAR, places=THREE_LANES)

_WIDE = Round("wide", "summit", _BLURRED, IN_SIGHT_IF_ROUGH, seeded=3, seeks_cliffs=True)
_OUTSIDE = Round(
    "outside", "origin", Schedule(steps=20, blur=1, stretch=1), NEAR, seeded=1, seeks_cliffs=True
)
# Saturating activations make a landscape of plateaus, where only many fresh starts will do.
# Blur can mislead there too, so they get both views.
_PLATEAU_BLURRED = replace(
    _WIDE, name="plateau blurred", start="random", schedule=_PLATEAU, seeded=5, only="saturating"
)
_PLATEAU_SHARP = replace(
    _PLATEAU_BLURRED, name="plateau sharp", schedule=replace(_PLATEAU, blur=0), seeded=EVERY_LANE
)
_PLATEAU_NEAR = replace(
    _PLATEAU_BLURRED, name="plateau near", gap=NEAR_IF_ROUGH, seeded=0, copies=6
)


def _restarts(name: str, count: int, gap: Gap, steps: int = _RESTART.steps) -> list[Round]:
    """Climbs that differ in their start, blur and stretch."""
    starts: tuple[Start, ...] = ("dark", "random", "blocks", "random", "bright")
    blurs, stretches = (2.0, 0.5, 0.2, 1.0), (0.0, 2.0, 0.0, 0.5, 1.0, 0.0)
    rounds = []
    for start, blur, stretch in islice(zip(cycle(starts), cycle(blurs), cycle(stretches)), count):
        schedule = replace(_RESTART, steps=steps, blur=blur, stretch=stretch)
        rounds.append(Round(name, start, schedule, gap, seeks_cliffs=True))
    return rounds


def _shakes(count: int) -> list[Round]:
    """Climbs from the best point with part of it redrawn, then a very fine one."""
    shake = Round("shake", "shaken", _SHAKE, ALL_BUT, places=THREE_LANES, copies=3)
    return [*[shake] * count, Round("finish", "summit", _FINISH, ALL_BUT, places=THREE_LANES)]


_FIRST_LOOK = [SCREEN, _FOLLOW_BEST, _CREEP_FREELY, _FOLLOW_NEXT]
_SEARCH = [
    *_FIRST_LOOK,
    _FOLLOW_OTHERS,
    _CREEP_NEXT,
    _FOLLOW_AGAIN,
    _CREEP_AGAIN,
    _WIDE,
    _OUTSIDE,
    *_restarts("restart", count=3, gap=NEAR),
    _PLATEAU_SHARP,
    _PLATEAU_BLURRED,
    _PLATEAU_NEAR,
    _FINE,
]
_NEAR_MISSES = [
    _CREEP_AGAIN,
    *_restarts("long restart", count=5, gap=VERY_NEAR, steps=40),
    *_restarts("last restart", count=4, gap=ALL_BUT, steps=50),
    *_shakes(count=4),
]

# Without a budget an image's best lane has no gap, so other rules decide who enters.
_CLOSE_IN = replace(_FOLLOW, steps=20, precision=0.005)
_FINE_BEST = replace(_FINE, places=BEST_LANE)
_SHORT_POLISH = replace(_POLISH, steps=24, first_pace=0.5, last_pace=0.03)
_CONTENDING = Gap(smooth=0.03, rough=0.03)
_CLOSING_IN = [SCREEN, *(replace(r, schedule=_CLOSE_IN) for r in (_FOLLOW_BEST, _FOLLOW_NEXT))]
_MINIMAL = [
    *_CLOSING_IN,
    replace(_FOLLOW_OTHERS, schedule=_CLOSE_IN),
    replace(_WIDE, places=BEST_LANE, only="cliffs"),
    _PLATEAU_SHARP,
    replace(_PLATEAU_BLURRED, places=range(_PLATEAU_BLURRED.seeded)),
    replace(_PLATEAU_NEAR, places=TWO_LANES),
    *[replace(r, only="uneven", while_cutting=True) for r in (_CREEP_FREELY, _FINE_BEST)] * 8,
    *(
        replace(restart, places=TWO_LANES, while_cutting=True)
        for restart in _restarts("restart", count=12, gap=_CONTENDING)
    ),
    Round("outside", "random", FROM_FAR_OUTSIDE, _CONTENDING, places=BEST_LANE, only="sparse"),
    replace(_FINE_BEST, schedule=_SHORT_POLISH),
]

_SQUARE = [
    Gate(queries=30, of_gradients=0.8, of_way=0.01),
    Gate(queries=150, of_gradients=0.95, of_way=0.05),
    Gate(queries=600, of_gradients=1.0, of_way=0.4),
    Gate(queries=2000, of_gradients=1.0, of_way=0.8),
    Gate(queries=5000),
]

QUICK = Course(
    at_budget=_FIRST_LOOK,
    minimal=_CLOSING_IN,
    square=[Gate(queries=30, of_gradients=1.0), Gate(queries=500)],
    rivals=3,
)
STANDARD = Course(at_budget=[*_SEARCH, *_NEAR_MISSES], minimal=_MINIMAL, square=_SQUARE)
THOROUGH = Course(
    at_budget=[
        *(replace(r, seeded=r.seeded + 1, gap=r.gap.times(2)) for r in _SEARCH),
        *_restarts("long restart", count=5, gap=NEAR, steps=50),
        *_restarts("last restart", count=15, gap=VERY_NEAR, steps=100),
        *[_CREEP_AGAIN] * 3,
        *_shakes(count=16),
    ],
    minimal=[
        *_MINIMAL,
        *_restarts("long restart", count=10, gap=VERY_NEAR, steps=50),
        *_shakes(count=6),
    ],
    square=[
        Gate(queries=200, of_gradients=0.6, of_way=0.05),
        Gate(queries=1000, of_gradients=0.9, of_way=0.3),
        Gate(queries=5000),
    ],
    rivals=20,
    most_echoes=12,
    trusts_terrain=False,
)
COURSES = {"quick": QUICK, "standard": STANDARD, "thorough": THOROUGH}

# For a second opinion: where the race has misjudged the terrain, and with another guide.
WARY = Course(at_budget=STANDARD.at_budget, minimal=THOROUGH.minimal, trusts_terrain=False)
GUIDED = Course(
    at_budget=[SCREEN, _FOLLOW_BEST, _FOLLOW_NEXT, _FOLLOW_OTHERS, _FOLLOW_AGAIN, _FINE],
    minimal=_MINIMAL,
)
