"""What a model folder records of its training, under `training` in model.json."""

from typing import Any, Literal

from pydantic import BaseModel

from brittle.runs.intervals import paired_interval

Kind = Literal["unchanged", "change", "attack"]
# What was trained: a new network, a head alone, a new head and then the rest, or a given model.
Course = Literal["scratch", "head", "backbone", "own"]


class Score(BaseModel):
    """Held-out images that are right under one condition."""

    kind: Kind
    title: str
    total: int
    after: int
    # Against the model that training began with, if there was one:
    before: int | None = None
    lost: int = 0  # images that only that one gets right

    @property
    def change(self) -> float:
        return (self.after - (self.before or 0)) / self.total

    @property
    def interval(self) -> tuple[float, float]:
        gained = self.after - (self.before or 0) + self.lost
        return paired_interval(gained, self.lost, self.total)


class History(BaseModel):
    epochs: int = 0
    best_epoch: int = 0  # the one that was kept
    overfitted_at: int | None = None  # the epoch after which one-step training had collapsed
    log: list[dict[str, float]] = []  # the checks along the way, never on held-out images


class Training(History):
    course: Course | None = None  # release 0.1.0 stored neither this nor `scores`
    scores: list[Score] = []
    images: int
    held_out: int
    accuracy: float
    attacked_accuracy: float | None = None
    has_collapsed: bool = False  # to guessing, or to a single answer
    notes: list[str] = []
    skipped: list[str] = []
    job: dict[str, Any] = {}
