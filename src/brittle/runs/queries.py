"""Success against queries, from the trails of a run under a cap."""

from collections.abc import Sequence

from brittle.runs.curves import Tally, at_most
from brittle.runs.schema import Run

_ROUND_NUMBERS = (1, 1.5, 2, 3, 4, 5, 7)
_MOST_CURVES = 4


def marks_up_to(cap: int) -> list[int]:
    """The numbers of queries at which an image's progress is noted."""
    marks = {int(digit * 10**power) for power in range(len(str(cap))) for digit in _ROUND_NUMBERS}
    return [*sorted(mark for mark in marks if mark < cap), cap]


def successes_by(run: Run, eps: float, queries: int) -> int:
    """How many images had an example within `eps` after so many queries each."""
    return sum(
        any(mark <= queries and distance <= at_most(eps) for mark, distance in image.trail)
        for image in run.images
    )


def telling_budgets(run: Run) -> Sequence[float]:
    """A few of the run's, in rising order. Without budgets, around the one that breaks half."""
    if run.settings.eps is None:
        half = Tally.of(run).halfway() or run.curve[-1].eps
        return [half / 2, half, 2 * half] if half else []
    budgets = [eps for eps in run.settings.eps if eps > 0]
    count = min(len(budgets), _MOST_CURVES)
    return [budgets[-1 - step * (len(budgets) - 1) // max(1, count - 1)] for step in range(count)][
        ::-1
    ]
