"""The contents of check.json, and the lines that are read off its runs."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from brittle.files import write_whole
from brittle.runs.curves import Tally
from brittle.runs.intervals import interval
from brittle.runs.schema import Run, Verdict
from brittle.runs.store import RESULT, read_run, read_stored

FORMAT = 1
CARD = "check.json"
ROWS = "rows"
UNCHANGED = "unchanged"

Group = Literal["unchanged", "everyday", "search"]
Rating = Literal["holds", "weakens", "fails", "unclear"]
# The shares of its right answers from which a model weakens and fails. They are a rule of thumb.
WEAKENS, FAILS = 0.1, 1 / 3
_HARDLY_ANY = 0.02


class Row(BaseModel):
    name: str
    title: str
    group: Group
    settings: dict[str, float] = {}  # its budgets, as "mild" and "strong", or one without a name
    left_out: str | None = None  # why the model cannot support it

    def line_name(self, setting: str) -> str:
        return f"{self.name}:{setting}" if setting else self.name


class Card(BaseModel):
    format: int = FORMAT
    rows: list[Row]
    sample: int | None = None  # for the costly rows, if the user chose it
    command: str = ""
    subject: list[str] = []  # as in a run's provenance
    is_trainable: bool = False  # whether `train` can start from the model
    is_beside_training: bool = False  # whether DATA is the held-out folder of a larger one
    seconds: float = 0.0  # over all calls
    gates: list[Verdict] = []


@dataclass(frozen=True)
class Line:
    """One row at one setting."""

    row: Row
    setting: str
    run: Run

    @property
    def name(self) -> str:
        return self.row.line_name(self.setting)

    @property
    def eps(self) -> float:
        return self.row.settings[self.setting]

    @cached_property
    def stands(self) -> list[bool]:
        return Tally.of(self.run).correct(self.eps)

    @property
    def total(self) -> int:
        return len(self.stands)

    @property
    def correct(self) -> int:
        return sum(self.stands)

    @property
    def right_before(self) -> int:
        return sum(image.is_right for image in self.run.images)

    @property
    def lost(self) -> int:
        return self.right_before - self.correct

    @property
    def share_lost(self) -> float:
        return self.lost / max(1, self.right_before)

    @property
    def rating(self) -> Rating:
        """Few images can neither clear a model nor condemn it."""
        low, high = interval(self.lost, self.right_before)
        if self.share_lost >= FAILS and low >= WEAKENS:
            return "fails"
        if self.share_lost >= WEAKENS:
            return "weakens" if low >= _HARDLY_ANY else "unclear"
        return "holds" if high < FAILS else "unclear"


@dataclass(frozen=True)
class Check:
    card: Card
    runs: dict[str, Run]  # of the rows that have a result

    @property
    def clean(self) -> Run:
        return self.runs[UNCHANGED]

    def lines_of(self, row: Row) -> list[Line]:
        run = self.runs.get(row.name)
        return [Line(row, setting, run) for setting in row.settings] if run else []

    @cached_property
    def lines(self) -> dict[str, Line]:
        return {line.name: line for row in self.card.rows for line in self.lines_of(row)}

    @property
    def unfinished(self) -> list[Row]:
        rows = (row for row in self.card.rows if not row.left_out)
        return [row for row in rows if row.name not in self.runs or self.runs[row.name].stopped]

    def failures(self) -> Counter[int]:
        """For each position in the unchanged row, under how many everyday lines it is lost."""
        place = {(image.name, image.digest): i for i, image in enumerate(self.clean.images)}
        return Counter(
            place[image.name, image.digest]
            for line in self.lines.values()
            if line.row.group == "everyday"
            for image, stands in zip(line.run.images, line.stands, strict=True)
            if image.is_right and not stands and (image.name, image.digest) in place
        )


def is_check(folder: Path) -> bool:
    return (folder / CARD).is_file()


def read_card(folder: Path) -> Card:
    return read_stored(folder / CARD, Card, FORMAT)


def write_card(folder: Path, card: Card) -> None:
    write_whole(folder / CARD, card.model_dump_json(indent=1))


def read_check(folder: Path) -> Check:
    card = read_card(folder)
    stored = (row.name for row in card.rows if (folder / ROWS / row.name / RESULT).is_file())
    # Without its first row there is nothing to show, and reading that says so.
    names = dict.fromkeys([UNCHANGED, *stored])
    return Check(card, {name: read_run(folder / ROWS / name) for name in names})
