"""What common models do, to say whether a result is usual. docs/benchmarks.md has the runs."""

from typing import NamedTuple

from brittle.runs.schema import Run
from brittle.runs.wording import is_photo_sized

MODELS = "four common photo models"
NONE = (
    "brittle has no yardstick for this test on such images. Your last release is the best one: "
    "run it alike, and use brittle compare."
)


class Losses(NamedTuple):
    """The least and the most of their right answers that those models lost, in percent."""

    setting: str  # at 224 pixels
    least: int
    most: int

    def __str__(self) -> str:
        return f"{self.least}–{self.most}%" if self.least < self.most else f"{self.most}%"


# By the name of a line of a check.
_LOSSES: dict[str, tuple[str, int, int]] = {}


def applies_to(run: Run) -> bool:
    return is_photo_sized(run.model.input_shape)


def losses(run: Run, line: str) -> Losses | None:
    return Losses(*_LOSSES[line]) if line in _LOSSES and applies_to(run) else None


def about_change(run: Run, name: str) -> str | None:
    mild, strong = losses(run, f"{name}:mild"), losses(run, f"{name}:strong")
    if not mild or not strong:
        return None
    return (
        f"By chance, {MODELS} lost {mild} of their right answers at {mild.setting}, and {strong} "
        f"at {strong.setting}."
    )
