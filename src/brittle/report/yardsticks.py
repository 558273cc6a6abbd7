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
_LOSSES: dict[str, tuple[str, int, int]] = {
    "blur:mild": ("1 px", 1, 20),
    "blur:strong": ("3 px", 22, 70),
    "motion-blur:mild": ("4 px", 3, 17),
    "motion-blur:strong": ("12 px", 18, 63),
    "noise:mild": ("8/255", 4, 18),
    "noise:strong": ("25/255", 11, 45),
    "jpeg:mild": ("quality 50", 1, 10),
    "jpeg:strong": ("quality 15", 4, 22),
    "low-resolution:mild": ("50%", 1, 25),
    "low-resolution:strong": ("75%", 14, 53),
    "darker:mild": ("40%", 1, 6),
    "darker:strong": ("75%", 4, 26),
    "brighter:mild": ("25%", 1, 8),
    "brighter:strong": ("60%", 3, 17),
    "contrast:mild": ("40%", 4, 7),
    "contrast:strong": ("70%", 7, 24),
    "colour-cast:mild": ("10%", 3, 10),
    "colour-cast:strong": ("30%", 4, 14),
    "zoom:mild": ("20%", 0, 10),
    "zoom:strong": ("60%", 7, 20),
    "occlusion:mild": ("5%", 1, 13),
    "occlusion:strong": ("15%", 4, 27),
    "pose:mild": ("5°", 0, 10),
    "pose:strong": ("15°", 1, 18),
    "worst-pose": ("15°", 24, 60),
    "weights:mild": ("1/255", 100, 100),
    "weights:strong": ("4/255", 100, 100),
    "upload": ("2/255", 100, 100),
    "outsider": ("8/255", 100, 100),
}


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
