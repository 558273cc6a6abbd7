"""The images that a reader will want to look at: those that are wrong, and those that soon are."""

import math
from collections import Counter
from collections.abc import Sequence

from brittle.runs.curves import Tally, at_most
from brittle.runs.schema import Run

_FIRST, _OF_EACH_CLASS, _MOST = 24, 3, 60  # images that get a portrait


def clean_errors(run: Run) -> list[int]:
    """Their positions, the surest first."""
    once = run.images[: len(run.images) // run.repeats]
    wrong = (position for position, image in enumerate(once) if not image.is_right)
    return sorted(wrong, key=lambda position: -(once[position].confidence or 0))


def falls_at(run: Run) -> dict[int, float]:
    """For each broken image, the most fragile first, its distance or else its first budget.

    Of images that tie, the one that the model was least sure of comes first.
    """
    tally, found = Tally.of(run), dict[int, float]()
    for position, image in enumerate(run.images):
        if image.is_eligible and math.isfinite(distance := tally.distance(image)):
            budgets = (run.settings.eps or []) if run.settings.eps_is_budget else []
            found[position] = next((eps for eps in budgets if distance <= at_most(eps)), distance)
    ranked = sorted(found, key=lambda i: (found[i], run.images[i].confidence or 0))
    best_placement: dict[int, int] = {}
    for position in ranked:
        best_placement.setdefault(position % (len(run.images) // run.repeats), position)
    return {position: found[position] for position in best_placement.values()}


def worth_a_portrait(run: Run, ranked: Sequence[int]) -> list[int]:
    """The first of `ranked`, and then the first few of each class."""
    seen, chosen = Counter[int](), list[int]()
    for position in ranked:
        seen[label := run.images[position].label] += 1
        if len(chosen) < _FIRST or (seen[label] <= _OF_EACH_CLASS and len(chosen) < _MOST):
            chosen.append(position)
    return chosen
