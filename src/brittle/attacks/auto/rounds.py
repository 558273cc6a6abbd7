"""The rounds of `auto`'s race, for each effort. docs/auto.md gives the reasoning."""

from dataclasses import dataclass, replace
from typing import Literal

from brittle.attacks.auto.climb import Schedule

Start = Literal["origin", "summit", "dark", "bright", "random", "blocks", "shaken"]


@dataclass(frozen=True)
class Round:
    """A row enters while its gap, the share by which it still falls short, is under a limit.

    The limit runs from `smooth` for an image on which the model is linear to `rough` for one
    on which it is not. A negative limit keeps everyone out.
    """

    start: Start
    schedule: Schedule
    smooth: float
    rough: float
    # On rough images, early progress says little, so this many rows enter whatever their gap.
    seeded: int = 0
    most: int = 20  # of one image's rows
    copies: int = 1  # of each row, with different random numbers
    # Only for images whose distance one of the last few fresh starts has still cut.
    unsettled_only: bool = False
    for_any_model: bool = True  # if False, not for those that have only ReLU-like activations


@dataclass(frozen=True)
class Course:
    at_budget: tuple[Round, ...]
    minimal: tuple[Round, ...]
    rivals: int = 9
    least_roughness: float = 0.0
    # Square goes on past each count of queries only while it has gained this share of what
    # gradients did.
    square_gates: tuple[tuple[int, float], ...] = ((30, 0.8), (150, 0.95), (600, 1.0), (5000, 1.0))


def _polish(steps: int) -> Schedule:
    return Schedule(steps, 0.5, 0.03, blur=0.1)


def _restarts(count: int, steps: int, smooth: float, rough: float) -> tuple[Round, ...]:
    """Climbs that differ in their start, blur and stretch, then a fine one from the best point."""
    starts: tuple[Start, ...] = ("random", "dark", "blocks", "random", "bright")
    blurs = (1.0, 0.3, 2.0, 0.1)
    climbs = (
        Round(
            starts[i % 5], Schedule(steps, 4, 0.07, blurs[i % 4], stretch=i % 3 / 2), smooth, rough
        )
        for i in range(count)
    )
    return (*climbs, Round("summit", _polish(steps), smooth, rough))


def _shakes(count: int, steps: int, smooth: float, rough: float) -> tuple[Round, ...]:
    """Climbs from the best point with part of it redrawn, four at once, then a very fine one."""
    shake = Round("shaken", Schedule(steps, 1, 0.02, blur=0.25), smooth, rough, copies=4)
    finish = Round("summit", Schedule(2 * steps, 0.2, 0.004, blur=0), smooth, rough)
    return (*[shake] * count, finish)


# One blurred step tells how fast each rival can gain. The clean logits alone do not.
_SCREEN = Round("origin", Schedule(2, 2, 2, blur=0.5), 12, 100, seeded=9)
# Blur can also mislead, above all where activations saturate, so rough images get both views.
_SHARP = Round("random", Schedule(5, 4, 1, blur=0), 0.2, 3, seeded=9)
# Saturating activations make a landscape of plateaus, where only many fresh starts will do.
_PLATEAUS = tuple(
    Round(
        "random",
        Schedule(steps, 4, 0.15, blur),
        -0.05,
        rough,
        seeded,
        copies=copies,
        for_any_model=False,
    )
    for steps, blur, rough, seeded, copies in (
        (16, 0, 3, 9, 1),
        (16, 0.2, 3, 5, 1),
        (24, 0.05, 0.8, 1, 2),
        (30, 0.3, 0.4, 0, 4),
    )
)
_AT_BUDGET = (
    _SCREEN,
    Round("summit", Schedule(4, 3, 1, blur=0.5, blurred_share=0.8), 0.6, 3, seeded=3),
    _SHARP,
    Round("summit", Schedule(12, 3, 0.2), 0.25, 1.0, seeded=1),
    Round("origin", Schedule(20, 4, 0.12, stretch=1), 0.06, 0.5, seeded=1),
    Round("origin", Schedule(24, 2, 0.05, blur=0), 0.06, 0.5),
    Round("dark", Schedule(20, 4, 0.15, blur=2), 0.02, 0.3),
    Round("random", Schedule(24, 4, 0.1, blur=0.5, stretch=2), 0.02, 0.3),
    Round("blocks", Schedule(24, 4, 0.1, blur=0.2), 0.01, 0.3),
    *_PLATEAUS,
    Round("summit", _polish(30), 0.04, 0.15),
    *_restarts(4, 40, 0.004, 0.07),
    *_restarts(5, 50, -0.005, 0.03),
    *_shakes(2, 50, -0.005, 0.025),
    *_shakes(3, 60, -0.005, 0.012),
)
_MINIMAL = (
    _SCREEN,
    Round("summit", Schedule(5, 3, 1, blur=0.5, blurred_share=0.8), 0.6, 3, seeded=3, most=5),
    replace(_SHARP, smooth=-0.1, most=4),
    Round("summit", Schedule(12, 3, 0.2), 0.15, 0.5, seeded=1, most=3),
    Round("origin", Schedule(16, 4, 0.15, stretch=0.5), -0.05, 0.1, most=2),
    Round("dark", Schedule(16, 4, 0.1, blur=0.2), -0.02, 0.04, most=1),
    *_PLATEAUS[:2],
    *(replace(r, most=2, unsettled_only=True) for r in _restarts(6, 20, 0.05, 0.1)[:-1]),
    Round("summit", _polish(24), 0.02, 0.02, most=1),
)

COURSES = {
    "quick": Course(_AT_BUDGET[:4], _MINIMAL[:4], rivals=3, square_gates=((30, 1.0), (500, 1.0))),
    "standard": Course(_AT_BUDGET, _MINIMAL),
    "thorough": Course(
        (
            *(replace(r, seeded=r.seeded + 1, rough=2 * r.rough) for r in _AT_BUDGET[:14]),
            *_restarts(5, 50, 0.2, 0.2),
            *_restarts(15, 100, 0.06, 0.06),
            *_shakes(12, 80, 0.02, 0.02),
        ),
        (
            *(replace(r, most=20) for r in _MINIMAL),
            *_restarts(10, 50, 0.05, 0.05),
            Round("summit", _polish(100), 0.01, 0.01),
        ),
        rivals=20,
        least_roughness=1.0,
        square_gates=((200, 0.6), (1000, 0.9), (5000, 1.0)),
    ),
}
