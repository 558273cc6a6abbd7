"""What the rounds of a race are made of."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from brittle.attacks.auto.climb import Schedule

Start = Literal["origin", "summit", "dark", "bright", "random", "blocks", "shaken"]


class Gap(NamedTuple):
    """A lane enters a round while the share by which it still falls short is under a limit.

    That runs geometrically from `smooth`, where the model is linear, to `rough`.
    """

    smooth: float
    rough: float

    def times(self, factor: float) -> Gap:
        return Gap(factor * self.smooth, factor * self.rough)


@dataclass(frozen=True)
class Round:
    name: str
    start: Start
    schedule: Schedule
    gap: Gap
    _: KW_ONLY
    places: range = range(20)  # in the order of an image's lanes, best first
    # Where there may be cliffs, early progress says little: this many enter whatever their gap.
    seeded: int = 0
    copies: int = 1  # of each lane, with different random numbers
    changes_lanes: bool = False  # it climbs for whichever class leads, and counts for that one
    # Its limit follows the chance of cliffs, which is lower where the ground is merely uneven.
    seeks_cliffs: bool = False
    # For one kind of ground alone, for models whose activations may saturate, or for L1 and L0.
    only: Literal["cliffs", "uneven", "saturating", "sparse"] | None = None
    while_cutting: bool = False  # only while rounds of this name keep cutting the image's distance


class Gate(NamedTuple):
    """After `queries`, Square goes on only if it has gained both of these shares."""

    queries: int
    of_gradients: float = 0.0  # of what they gained
    of_way: float = 0.0  # to success


@dataclass(frozen=True, kw_only=True)
class Course:
    at_budget: Sequence[Round]
    minimal: Sequence[Round]
    square: Sequence[Gate] = ()
    rivals: int = 9
    most_echoes: int = 3  # a lane closes once so many fresh starts have only met its best again
    # If not, every image counts as rough, and no distance as too small to matter.
    trusts_terrain: bool = True
