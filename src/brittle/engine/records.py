"""What a job leaves in result.json."""

import math
import platform
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import torch

from brittle.engine.job import Clean, Job
from brittle.engine.whereabouts import shareable_recipe
from brittle.errors import listing
from brittle.models.answers import ANOTHER
from brittle.names import printable
from brittle.paths import shareable
from brittle.runs.curves import Tally
from brittle.runs.schema import DataInfo, ImageRecord, Kind, ModelInfo, Provenance, Run

Cost = dict[str, int | float]  # the passes and seconds of a `Provenance`


def cost_so_far(job: Job, since: Cost | None = None) -> Cost:
    counts = ("forwards", "backwards", "model_seconds")
    now = {name: getattr(job.scorer.meter, name) for name in counts}
    now["seconds"] = time.perf_counter() - job.began
    return {key: value - since[key] for key, value in now.items()} if since else now


def of_clean(job: Job, positions: Sequence[int], clean: Clean) -> list[ImageRecord]:
    goal, answered = clean.rows.goal, clean.answered.tolist()
    labels, targets = goal.label.tolist(), None if goal.target is None else goal.target.tolist()
    predicted = clean.logits.argmax(1).tolist()
    confidence = clean.logits.softmax(1).amax(1).tolist()
    return [
        ImageRecord(
            name=item.name,
            digest=item.digest,
            label=labels[row],
            predicted=predicted[row] if answered[row] else None,
            confidence=confidence[row] if answered[row] else None,
            target=targets[row] if targets else None,
        )
        for row, item in enumerate(job.images(positions).items)
    ]


def add_queries(job: Job, images: list[ImageRecord], clean: Clean) -> None:
    """What a search saw on its way counts only as far as the verifier has borne it out."""
    if (purse := clean.purse) is None:
        return
    tally, marks = Tally(images, job.settings), purse.marks[0].tolist()
    for image, spent, seen in zip(images, purse.spent.tolist(), purse.trail.tolist(), strict=True):
        image.queries, image.trail = spent, []
        if example := tally.closest(image):
            distances = [max(distance, example.distance) for distance in seen]
            steps = zip(marks, distances, [math.inf, *distances], strict=False)
            image.trail = [
                (mark, distance) for mark, distance, before in steps if distance < before
            ]


def of_run(job: Job, kind: Kind, images: list[ImageRecord]) -> Run:
    settings, samples, model = job.settings, job.samples, job.model
    tally = Tally(images, settings)
    budgets = job.budgets or [0.0]
    if job.budgets is None and any(image.is_eligible for image in images):
        found = sorted(d for d in map(tally.distance, images) if 0 < d < math.inf)
        budgets = job.threat.budgets_to_show(found)
    return Run(
        kind=kind,
        curve=tally.curve(budgets),
        summary=tally.summary() if job.budgets is None else None,
        findings=job.findings,
        notes=_notes(job),
        settings=settings,
        words=job.threat.wording(),
        model=ModelInfo(
            name=printable(model.name),
            digest=model.digest(),
            classes=job.classes.short_names,
            input_shape=list(job.scorer.shape),
            recipe=shareable_recipe(model.recipe),
            output=job.scorer.reading.output,
            gives_labels=job.gives_labels,
        ),
        data=DataInfo(
            name=printable(samples.name),
            digest=samples.digest(),
            labelled=samples.labelled,
            path=samples.path and shareable(samples.path),
            skipped=samples.skipped,
            is_training_part=samples.is_training_part,
        ),
        provenance=_provenance(job),
        series=[Tally(images, settings, i).series(budgets) for i in range(len(job.attacks))],
        control=tally.by_chance() if job.by_chance else None,
        repeats=job.repeats or 1,
        images=images,
    )


def _provenance(job: Job) -> Provenance:
    packages = {name: version(name) for name in ("brittle", "torch", "pillow")}
    return Provenance(
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        versions=packages | {"python": platform.python_version()},
        device=hardware(job.scorer.device),
    )


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type}, {torch.get_num_threads()} threads"


def _notes(job: Job) -> list[str]:
    notes = [*job.samples.notes, job.given.note]
    if skipped := job.samples.skipped:
        notes.append(f"{len(skipped)} unreadable files were skipped; the result lists them.")
    notes += [*job.model.notes, *job.notes]
    if job.strangers:
        notes.append(
            f"The model also answered {listing(sorted(map(printable, job.strangers)))}. The data "
            f"has no such class, so that counts as wrong, as {ANOTHER!r}. If it is another name "
            "for one, give --label-map."
        )
    if job.given.reject is not None:
        name = job.classes.short_names[job.given.reject]
        notes.append(f"An attacked image that only ends up as {name!r} does not count as broken.")
    if job.config.effort == "quick" and not job.cap:
        notes.append("Quick effort is for a first look: it leaves more images standing.")
    return [note for note in notes if note]
