"""A whole evaluation: share out the batches, write as it goes, then put the result together."""

import math
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from brittle.budgets import even_grid
from brittle.data.decode import digest
from brittle.evaluation import findings
from brittle.evaluation.exhibits import make_gallery, noise_control, thinned
from brittle.evaluation.job import Job, Part
from brittle.evaluation.journal import Journal, Manifest
from brittle.evaluation.provenance import Cost, provenance
from brittle.progress import Reporter
from brittle.results.curves import Tally
from brittle.results.schema import ModelInfo, Run
from brittle.results.store import RESULT, read_run, write_run
from brittle.workers import Workers

# Images are attacked several model batches at a time, so batches stay full as images drop out.
_BATCHES_AT_ONCE = 4
_MOST_AT_ONCE = 512
_LEAST_CONTROL_SAMPLE = 48
_PICTURES = 6


@dataclass(frozen=True)
class Execution:
    """How a job is carried out. None of this changes a verdict."""

    folder: Path
    workers: Workers
    reporter: Reporter
    command: str
    began: float
    keep_examples: bool
    for_report: bool
    pictures: int | None


def execute(job: Job, how: Execution) -> Run:
    journal, model, total = Journal(how.folder), job.subject.model_info(), len(job.subject.samples)
    manifest = how.workers.from_leader(lambda: journal.open(_manifest(job, model, how)))
    if how.workers.from_leader((how.folder / RESULT).exists):
        how.reporter.say(f"{how.folder} already holds this run, finished.")
        return read_run(how.folder)
    batches = [range(*ends) for ends in pairwise([*manifest.batch_starts, total])]
    round_name = how.workers.from_leader(journal.new_round)
    todo = how.workers.from_leader(lambda: [b for b in batches if not journal.has(b.start)])
    if done := total - sum(map(len, todo)):
        how.reporter.say(f"Resuming: {done:,} of {total:,} images are done.")
    setup = Cost.since(job.subject, how.began)
    with how.reporter.task("Attacking", total, done) as update:
        for batch in todo:
            if journal.claim(round_name, batch.start):
                part, examples = job.work_on(batch, how.folder)
                journal.write(batch.start, part, examples if how.keep_examples else None)
                if batch.start == 0 and len(batches) > 1:
                    _warn_early(job, part, how.reporter)
            update(done := done + len(batch))
    how.workers.wait()
    if how.workers.leads:
        parts = [journal.read(batch.start) for batch in batches]
        write_run(how.folder, run := _assemble(job, model, parts, setup, how))
    how.workers.wait()
    return run if how.workers.leads else read_run(how.folder)


def _manifest(job: Job, model: ModelInfo, how: Execution) -> Manifest:
    total, examined = len(job.subject.samples), job.subject.examined
    count = math.ceil(total / _at_once(job))
    count = min(total, math.ceil(count / how.workers.count) * how.workers.count)
    aims = [aim.tolist() for aim in (job.aim.labels, job.aim.targets) if aim is not None]
    identity = {
        "brittle's version": version("brittle"),
        "model": [
            model.digest,
            digest(repr(model.classes).encode()),
            job.subject.model.code_digest(),
        ],
        "source model": job.source and [job.source.digest(), job.source.code_digest()],
        "data": job.subject.samples.digest(),
        **job.settings.model_dump(mode="json"),
        "labels or targets": digest(repr(aims).encode()),
        "keep_examples": how.keep_examples,
    }
    probe = examined.logits[0].tolist() if examined.trusted.draws == 1 else []
    return Manifest(
        identity=identity,
        probe=[value if math.isfinite(value) else None for value in probe],
        batch_starts=[total * number // count for number in range(count)],
    )


def _at_once(job: Job) -> int:
    batch_size = job.bench.trusted.meter.batch_size
    if job.settings.eps is None:  # no image drops out early, and each is much work to lose
        return batch_size
    return max(batch_size, min(_BATCHES_AT_ONCE * batch_size, _MOST_AT_ONCE))


def _warn_early(job: Job, first: Part, reporter: Reporter) -> None:
    """A wrong label mapping is worth hearing of now, not after hours."""
    for finding in findings.about_data(job.subject, first.images):
        if finding.code == "near-chance":
            reporter.say(f"So far: {finding}")


def _assemble(job: Job, model: ModelInfo, parts: list[Part], setup: Cost, how: Execution) -> Run:
    began, settings, subject = Cost.since(job.subject), job.settings, job.subject
    images = [image for part in parts for image in part.images]
    tally = Tally(images, settings)
    budgets = settings.eps or _budgets_to_show(tally)
    run = Run(
        curve=tally.curve(budgets),
        summary=tally.summary() if settings.eps is None else None,
        findings=[*findings.about_model(subject.examined), *findings.about_data(subject, images)],
        notes=_notes(job, tally),
        settings=settings,
        model=model,
        data=subject.data_info(),
        provenance=provenance(how.command, job.bench.trusted.device, Cost()),
        series=[Tally(images, settings, i).series(budgets) for i in range(len(job.attacks))],
        images=images,
    )
    sample = subject.samples.limited(max(_LEAST_CONTROL_SAMPLE, _at_once(job)), settings.seed)
    place = {key: position for position, key in enumerate(subject.samples.keys)}
    control_positions = [place[key] for key in sample.keys]
    if _wants_control(run, how):
        run.control = noise_control(job, images, control_positions, thinned(budgets))
    pictures = _usual_pictures(run, how) if how.pictures is None else how.pictures
    shown = sorted({*thinned(budgets), tally.halfway() or budgets[0]})
    run.gallery = make_gallery(job, images, pictures, shown, how.folder)
    troubles = sum((Counter(part.troubles) for part in parts), Counter[str]())
    diameter = job.bench.threat.diameter(math.prod(model.input_shape))
    run.findings += findings.about_troubles(run, troubles)
    run.findings += findings.about_attacks(run, control_positions, diameter)
    work = sum((part.cost for part in parts), Cost())
    work.seconds /= how.workers.count
    work.model_seconds /= how.workers.count
    cost = setup + work + (Cost.since(job.subject) - began)
    run.provenance = provenance(how.command, job.bench.trusted.device, cost, how.workers.count)
    return run


def _budgets_to_show(tally: Tally) -> list[float]:
    """For a whole curve: even steps that cover all but the farthest few distances."""
    found = sorted(d for d in map(tally.distance, tally.images) if 0 < d < math.inf)
    if not found:
        return [0.0]
    return even_grid(found[int(0.98 * len(found))], tally.settings.norm, tally.settings.bounds)


def _usual_pictures(run: Run, how: Execution) -> int:
    """Without a report, few enough to add little to a short run.

    A pointwise run has attacked every image at every budget already.
    """
    least = 0 if run.settings.pointwise else 1
    return _PICTURES if how.for_report else max(least, min(_PICTURES, len(run.images) // 64))


def _wants_control(run: Run, how: Execution) -> bool:
    """Always for a report. Otherwise only where it could expose a failing attack."""
    attacked = [point.correct for point in run.curve if point.eps > 0]
    if not attacked or any(attack.label == "noise" for attack in run.settings.attacks):
        return False
    right = sum(image.is_right for image in run.images)
    is_suspect = all(attack.weak for attack in run.settings.attacks)
    return how.for_report or (is_suspect and sum(attacked) > 0.4 * right * len(attacked))


def _notes(job: Job, tally: Tally) -> list[str]:
    samples, settings = job.subject.samples, job.settings
    notes = list(samples.notes)
    if not samples.labelled:
        notes.append("There are no labels, so each clean prediction stands in as the label.")
    if samples.skipped:
        notes.append(
            f"{len(samples.skipped)} unreadable files were skipped; the result lists them."
        )
    if job.bench.trusted.probabilities:
        notes.append("The model returns probabilities; they were turned back into logits.")
    if settings.effort == "quick":
        notes.append("Quick effort is for a first look: it leaves more images standing.")
    return notes
