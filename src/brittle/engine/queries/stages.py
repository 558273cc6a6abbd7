"""The control and the pictures, for a few queries and for none."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from brittle.attacks import Noise, Rows
from brittle.engine.control import JUDGED_BY, add_noise_control
from brittle.engine.job import Job
from brittle.engine.journal import Journal
from brittle.engine.pictures import add_pictures, budgets_shown, how_many, thinned, viewable
from brittle.engine.queries.job import QueryJob
from brittle.engine.queries.replay import short_replay
from brittle.engine.queries.sweep import QuerySweep
from brittle.engine.stages import Stage, Stages
from brittle.engine.sweep import Verified
from brittle.engine.verifier import verify
from brittle.goals import Goal
from brittle.models.scorer import Batches
from brittle.randomness import fork
from brittle.runs.curves import Tally, at_most
from brittle.runs.schema import AttackInfo, ImageRecord, Outcome, Picture, Run
from brittle.runs.store import Shown, write_gallery

_KEPT_FOR_PICTURES = 32  # the first images in the order of work


def for_queries(stages: Stages) -> Stages:
    cheaper: dict[Stage, Stage] = {add_noise_control: _add_control, add_pictures: _add_pictures}
    after = [cheaper.get(stage, stage) for stage in stages.after]
    kept = _KEPT_FOR_PICTURES if add_pictures in stages.after else 0
    return replace(stages, after=after, sweep=QuerySweep, replay=short_replay, examples_kept=kept)


def _add_control(job: Job, run: Run) -> None:
    """Only a report needs it."""
    assert isinstance(job, QueryJob)
    if job.config.out is None or not job.control_cost or Noise() in job.attacks:
        return
    budgets = thinned([point.eps for point in run.curve if point.eps > 0])
    positions = job.samples.fair_order()[:JUDGED_BY]
    outcomes: dict[int, list[Outcome]] = {}

    def try_on(some: Sequence[int]) -> None:
        found = _halving(job, job.pixels(some), [run.images[i] for i in some], budgets)
        outcomes.update((i, [outcome]) for i, outcome in zip(some, found, strict=True))

    Batches(job.at_once).over([i for i in positions if run.images[i].is_eligible], try_on)
    images = [run.images[i].model_copy(update={"outcomes": outcomes.get(i, [])}) for i in positions]
    alone = {"attacks": [AttackInfo(label=Noise.name)], "eps": budgets, "pointwise": False}
    run.control = Tally(images, run.settings.model_copy(update=alone)).series([0.0, *budgets])


def _halving(
    job: QueryJob, x: Tensor, images: list[ImageRecord], budgets: list[float]
) -> list[Outcome]:
    """The first budget at which noise meets the goal, found by halving the list."""
    label = x.new_tensor([image.label for image in images], dtype=torch.long)
    targets = [image.target for image in images]
    goal = Goal(
        label, None if None in targets else label.new_tensor(targets), None, job.given.reject
    )
    rows, unchanged = Rows.of(x, goal, job.config.seed), job.threat.unchanged(x)
    hits, errors = Verified(unchanged), Verified(unchanged)
    first, last = torch.zeros_like(label), torch.full_like(label, len(budgets))
    while len(todo := rows[first < last]):
        middle = (first + last)[todo.image] // 2
        todo = todo.at(x.new_tensor(budgets)[middle])
        noise = job.threat.random(todo.origin, todo.eps, fork(todo.key, "noise"))
        for row in todo.image.tolist():
            images[row].queries = (images[row].queries or 0) + job.verdict_cost
        judged = verify(job.scorer, job.threat, todo, noise)
        hits.add(todo.image, noise, judged, judged.success)
        errors.add(todo.image, noise, judged, judged.error)
        last[todo.image[judged.success]] = middle[judged.success]
        first[todo.image[~judged.success]] = middle[~judged.success] + 1
    pairs = zip(hits.examples(), errors.examples(), strict=True)
    return [Outcome(example=example, error=error) for example, error in pairs]


def _add_pictures(job: Job, run: Run) -> None:
    """The examples that the run has verified. Below its distance, an image is shown unchanged."""
    journal, tally = Journal(job.folder), Tally.of(run)
    place = {(image.name, image.digest): position for position, image in enumerate(run.images)}
    kept = [
        (place[image.name, image.digest], part, row)
        for part in journal.parts(range(min(len(job), _KEPT_FOR_PICTURES)))
        for row, image in enumerate(part.images)
        if image.is_eligible
    ]
    if job.shows_weakest:
        kept.sort(key=lambda entry: tally.lost_at(run.images[entry[0]]))
    budgets, shown = budgets_shown(run), []
    for position, part, row in kept[: how_many(job)]:
        image, original = run.images[position], viewable(job, job.pixels([position]))
        example, attacked = tally.closest(image), viewable(job, journal.read_examples(part, [row]))
        for eps in budgets:
            if example and example.distance <= at_most(eps):
                picture = Picture(image=position, eps=eps, success=True, **dict(example))
                shown.append(Shown(picture, original, attacked))
            else:
                answer = image.model_dump(include={"predicted", "confidence"})
                picture = Picture(image=position, eps=eps, success=False, distance=0.0, **answer)
                shown.append(Shown(picture, original, original))
    write_gallery(job.folder, run, sorted(shown, key=lambda item: item.picture.eps))
