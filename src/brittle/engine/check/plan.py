"""What a check runs. docs/check.md gives the settings and their reasons."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from brittle.engine import upload
from brittle.engine.job import Job
from brittle.runs.check.card import UNCHANGED, Row
from brittle.runs.wording import is_photo_sized
from brittle.threats.changes import CHANGES, Change, Pose

_SAMPLE = 54  # the fewest on which an unchanged model passes the usual gate against regression
_QUERIES = 100
_UPLOAD = "jpeg:75"
_NO_GRADIENT = "It needs the model's gradients: give a torch or ONNX model."


class Planned(NamedTuple):
    row: Row
    options: dict[str, Any]  # of `evaluate`, beside the budgets
    passes: float  # for an image, roughly, by which a time limit is shared out
    sample: int | None = None


class _Levels(NamedTuple):
    """Attackers' budgets in L∞, beside that of one level."""

    strong: int
    upload: int
    outsider: int


_ON_PHOTOS, _ON_THUMBNAILS, _ON_DIGITS = _Levels(4, 2, 8), _Levels(8, 8, 8), _Levels(26, 26, 26)


def plan_rows(job: Job, sample: int | None) -> list[Planned]:
    """The cheap ones first. `sample` replaces the sizes of the costly rows' own."""
    clean = Row(name=UNCHANGED, title="Unchanged images", group="unchanged", settings={"": 0})
    changes = [kind().within(job.model.bounds, job.scorer.shape) for kind in CHANGES.values()]
    costly = [_worst_pose(job), *_attackers(job)]
    return [
        Planned(clean, {}, passes=2),
        *map(_everyday, changes),
        *(planned._replace(sample=sample or planned.sample) for planned in costly),
    ]


def _everyday(change: Change) -> Planned:
    title = change.title[0].upper() + change.title[1:]
    row = Row(name=change.name, title=title, group="everyday", left_out=change.obstacle())
    if not row.left_out:
        row.settings = {"mild": change.strengths.mild, "strong": change.strengths.strong}
    return Planned(row, {"change": change.name, "pointwise": True}, passes=2)


def _worst_pose(job: Job) -> Planned:
    pose = Pose().within(job.model.bounds, job.scorer.shape)
    row = _search("worst-pose", "The worst pose", {"": pose.strengths.strong}, pose.obstacle())
    return Planned(row, {"change": pose.name}, passes=60, sample=_SAMPLE)


def _attackers(job: Job) -> Iterator[Planned]:
    shape, level = job.scorer.shape, job.threat.span / 255
    is_grey = len(shape) != 3 or shape[0] == 1
    levels = _ON_PHOTOS if is_photo_sized(shape) else _ON_DIGITS if is_grey else _ON_THUMBNAILS
    blind, no_file = None if job.guide.sees_inside else _NO_GRADIENT, upload.obstacle(shape)

    budgets = {"mild": level, "strong": levels.strong * level}
    row = _search("weights", "An attacker with the weights", budgets, blind)
    yield Planned(row, {"save_images": not no_file}, passes=15, sample=_SAMPLE)

    budgets = {"": levels.upload * level}
    row = _search("upload", "The same, through an upload", budgets, blind or no_file)
    yield Planned(row, {"through": _UPLOAD}, passes=15, sample=_SAMPLE)

    row = _search("outsider", "An attacker who can only ask", {"": levels.outsider * level}, None)
    queries = _QUERIES * (10 if job.scorer.draws > 1 else 1)  # each answer then takes many draws
    yield Planned(row, {"queries": queries}, passes=150, sample=16)


def _search(name: str, title: str, budgets: dict[str, float], left_out: str | None) -> Row:
    settings = {} if left_out else budgets
    return Row(name=name, title=title, group="search", settings=settings, left_out=left_out)
