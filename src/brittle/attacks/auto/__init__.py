"""The default attack: race the wrong classes, and spend passes where a verdict can change."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from brittle.attacks.auto.course import Course, Round
from brittle.attacks.auto.dash import dash, negligible_distance
from brittle.attacks.auto.race import Race
from brittle.attacks.auto.rounds import COURSES
from brittle.attacks.base import Attack, Automatic
from brittle.attacks.oracle import Oracle, Rows
from brittle.attacks.square import Square
from brittle.threats import Ball

# Where Square has broken an image, the shares of that distance which it tries next.
_SQUARE_CUTS = (0.9, 0.5, 0.8, 0.95)
_UNBLURRED_YARDSTICK = 0.85
# An image within so many negligible changes of an example gets a short race and a short audit.
SLIGHT = 2


@dataclass(frozen=True)
class Auto(Automatic):
    """AutoAttack's strength for a small part of its work; see docs/auto.md.

    Works at given budgets and for the smallest perturbation, in all four norms.
    """

    norms = ("linf", "l2", "l1", "l0")
    uses_budget = True
    needs_gradient = False

    @property
    def opens_with_gradient(self) -> bool:
        return True

    @property
    def scout(self) -> Attack:
        return _Opening()

    @property
    def course(self) -> Course:
        return COURSES[self.effort]

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        race = self._play(Race(oracle, rows), self.course.at_budget)
        doubtful = race.terrain.is_rough & ~oracle.broken(rows)
        self._square(oracle, rows[doubtful], (rows.eps / race.estimate.amin(1))[doubtful])
        return race.outcome()

    def minimise(self, oracle: Oracle[Ball], rows: Rows) -> None:
        negligible = negligible_distance(oracle.threat, rows.origin.shape[1])
        negligible *= self.course.trusts_terrain
        x, radius = dash(oracle, rows, negligible)
        matters = oracle.best.distance[rows.image] >= negligible
        if not len(rows := rows[matters]):
            return
        race = Race(oracle, rows, (x[matters], radius[matters]))
        race.terrain = race.terrain.smooth_where(radius[matters] < SLIGHT * negligible)
        self._play(race, self.course.minimal)
        rows = rows[race.terrain.is_rough & ~oracle.broken(rows)]
        diameter = oracle.threat.diameter(rows.origin.shape[1])
        for cut in _SQUARE_CUTS:
            todo = rows
            while len(todo):
                best = oracle.best.distance[todo.image]
                todo = todo.at(best.clamp_max(diameter) * cut)
                # Gradients that only just succeed at `best` gain about `cut` of the way here.
                self._square(oracle, todo, best.isfinite() * cut)
                todo = todo[oracle.best.distance[todo.image] < best]
            rows = rows[oracle.fell_to_scores[rows.image]]

    def _play(self, race: Race, rounds: Sequence[Round]) -> Race:
        if not self.course.trusts_terrain:
            race.terrain = race.terrain.at_its_worst()
        race.most_echoes = self.course.most_echoes
        race.spread(self.course.rivals)
        played = Counter[str]()  # by name, so that leaving a round out changes no other's dice
        for round_ in rounds:
            played[round_.name] += 1
            race.play(round_, f"{round_.name} {played[round_.name]}")
        return race

    def _square(self, oracle: Oracle[Ball], rows: Rows, progress: Tensor) -> None:
        """Run Square for as long as it keeps up with the gradients' `progress` (1 is success)."""
        square = Square()
        if not len(rows) or oracle.threat.name not in square.norms or not self.course.square:
            return
        deficit = -rows.goal.lead(oracle.clean_logits[rows.image])
        # Without blurring, gradients on a rough model are a poorer yardstick.
        to_match = progress * (1.0 if oracle.guide.activations else _UNBLURRED_YARDSTICK)
        state, done = square.begin(oracle, rows), 0
        for gate in self.course.square:
            state, done = square.walk(oracle, state, range(done, gate.queries)), gate.queries
            gained = 1 + state.value / deficit[state.slot]
            state = state[
                gained > (gate.of_gradients * to_match[state.slot]).clamp_min(gate.of_way)
            ]
        oracle.fell_to_scores[rows.image] |= oracle.broken(rows)


@dataclass(frozen=True)
class _Opening(Attack):
    name = "auto"

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        return Race(oracle, rows).outcome()
