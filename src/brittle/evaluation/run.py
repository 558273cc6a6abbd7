"""A whole evaluation: share out the batches, write as it goes, then put the result together."""

import math
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from brittle.budgets import even_grid
from brittle.data.decode import digest
from brittle.evaluation import findings
from brittle.evaluation.exhibits import Control, make_gallery, noise_control, thinned
from brittle.evaluation.job import Job, Part
from brittle.evaluation.journal import Journal
from brittle.evaluation.normalisation import about_normalisation
from brittle.evaluation.provenance import Cost, provenance
from brittle.evaluation.replay import replay
from brittle.progress import Reporter
from brittle.results.curves import Tally
from brittle.results.gate import Gates
from brittle.results.schema import Finding, ModelInfo, Run
from brittle.results.store import RESULT, read_run, write_run
from brittle.results.trust import is_auto
from brittle.workers import Workers

# Images are attacked several model batches at a time, so batches stay full as images drop out.
_BATCHES_AT_ONCE = 4
_MOST_AT_ONCE = 512
_CONTROL_SAMPLE = 48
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
    gates: Gates


def execute(job: Job, how: Execution) -> Run:
    journal, model, total = Journal(how.folder), job.subject.model_info(), len(job.subject.samples)
    if how.for_report:  # nobody can come back to a temporary folder
        how.workers.from_leader(
            lambda: journal.open(_identity(job, model, how), lambda: replay(job))
        )
    if how.workers.from_leader((how.folder / RESULT).exists):
        how.reporter.say(f"{how.folder} already holds this run, finished.")
        return how.workers.from_leader(lambda: _gated_anew(how))
    first_findings = [*findings.about_model(job.subject.examined)]
    if any(map(is_auto, job.settings.attacks)) and job.settings.eps != [0]:
        first_findings += findings.about_honesty(job.subject)
    for finding in about_normalisation(job.subject):
        how.reporter.say(f"Finding: {finding}")  # worth hearing of now, not after hours
        first_findings.append(finding)
    round_name = how.workers.from_leader(journal.new_round)
    todo = how.workers.from_leader(lambda: journal.left_to_do(_batches(job, how.workers.count)))
    if done := total - sum(map(len, todo)):
        how.reporter.say(f"Resuming: {done:,} of {total:,} images are done.")
    setup = Cost.since(job.subject, how.began)

    def work_on(batch: range) -> None:
        part, examples = job.work_on(batch, how.folder)
        journal.write(batch.start, part, examples if how.keep_examples else None)
        if batch.start == 0 and len(batch) < total:
            _warn_early(job, part, how.reporter)

    with how.reporter.task("Attacking", total, done) as update:
        for batch in todo:
            if journal.claim(round_name, batch.start):
                job.as_memory_allows(batch, work_on)
            update(done := done + len(batch))
    how.workers.wait()
    if how.workers.leads:
        run = _assemble(job, model, journal.parts(), first_findings, setup, how)
        write_run(how.folder, run := how.gates.applied(run))
    how.workers.wait()
    return run if how.workers.leads else read_run(how.folder)


def _gated_anew(how: Execution) -> Run:
    """A finished run, with the verdicts that this call has asked for."""
    stored = read_run(how.folder)
    if (run := how.gates.applied(stored)) != stored:
        run.provenance = run.provenance.model_copy(update={"command": how.command})
        write_run(how.folder, run)
    return run


def _identity(job: Job, model: ModelInfo, how: Execution) -> dict[str, Any]:
    aims = [aim.tolist() for aim in (job.aim.labels, job.aim.targets) if aim is not None]
    quirks = [finding.code for finding in findings.about_model(job.subject.examined)]
    return {
        "version": version("brittle"),
        "model": [model.digest, digest(repr(model.classes).encode()), model.output, *quirks],
        "source model": job.source and job.source.digest(),
        "data": [job.subject.samples.digest(), len(job.subject.samples.skipped)],
        **job.settings.model_dump(mode="json"),
        "labels or targets": digest(repr(aims).encode()),
        "keep_examples": how.keep_examples,
    }


def _batches(job: Job, workers: int) -> list[range]:
    """Of even size, and the same number for every worker."""
    total = len(job.subject.samples)
    count = min(total, math.ceil(total / _at_once(job) / workers) * workers)
    return [range(total * i // count, total * (i + 1) // count) for i in range(count)]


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


def _assemble(
    job: Job,
    model: ModelInfo,
    parts: list[Part],
    first_findings: list[Finding],
    setup: Cost,
    how: Execution,
) -> Run:
    began, settings, subject = Cost.since(job.subject), job.settings, job.subject
    images = [image for part in parts for image in part.images]
    tally = Tally(images, settings)
    budgets = settings.eps or _budgets_to_show(tally)
    run = Run(
        curve=tally.curve(budgets),
        summary=tally.summary() if settings.eps is None else None,
        findings=[*first_findings, *findings.about_data(subject, images)],
        notes=_notes(job, tally),
        settings=settings,
        model=model,
        data=subject.data_info(),
        provenance=provenance(how.command, job.bench.trusted.device, Cost()),
        series=[Tally(images, settings, i).series(budgets) for i in range(len(job.attacks))],
        images=images,
    )
    control = _control(job, run, how)
    pictures = _usual_pictures(run, how) if how.pictures is None else how.pictures
    shown = sorted({*thinned(budgets), tally.halfway() or budgets[0]})
    run.gallery = make_gallery(job, images, pictures, shown, how.folder)
    troubles = sum((Counter(part.troubles) for part in parts), Counter[str]())
    diameter = job.bench.threat.diameter(math.prod(model.input_shape))
    run.findings += findings.about_troubles(run, troubles)
    run.findings += findings.about_attacks(run, control, diameter)
    work = sum((part.cost for part in parts), Cost())
    work.seconds /= how.workers.count
    work.model_seconds /= how.workers.count
    cost = setup + work + (Cost.since(job.subject) - began)
    run.provenance = provenance(how.command, job.bench.trusted.device, cost, how.workers.count)
    return run


def _budgets_to_show(tally: Tally) -> list[float]:
    """For a whole curve: even steps that cover all but the farthest few distances."""
    found = sorted(d for d in map(tally.distance, tally.images) if 0 < d < math.inf)
    norm, bounds = tally.settings.norm, tally.settings.bounds
    if found:
        return even_grid(found[int(0.98 * len(found))], norm, bounds)
    if any(image.is_eligible for image in tally.images):  # the clean accuracy is not the answer
        return even_grid((bounds[1] - bounds[0]) / 32, norm, bounds)
    return [0.0]


def _usual_pictures(run: Run, how: Execution) -> int:
    """Without a report, few enough to add little to a short run.

    A pointwise run has attacked every image at every budget already.
    """
    least = 0 if run.settings.pointwise else 1
    return _PICTURES if how.for_report else max(least, min(_PICTURES, len(run.images) // 64))


def _control(job: Job, run: Run, how: Execution) -> Control | None:
    """Give a report its noise curve, and return the part of it that findings go by.

    That part is the same with and without a report, and exists only where the attack has left
    enough standing to be suspect.
    """
    attacked = [point.correct for point in run.curve if point.eps > 0]
    if not attacked or any(attack.label == "noise" for attack in run.settings.attacks):
        return None
    is_suspect = sum(attacked) > 0.4 * sum(image.is_right for image in run.images) * len(attacked)
    if not is_suspect and not how.for_report:
        return None
    samples, budgets = job.subject.samples, thinned([point.eps for point in run.curve])
    place = {key: position for position, key in enumerate(samples.keys)}

    def sample(count: int) -> list[int]:
        return [place[key] for key in samples.limited(count, run.settings.seed).keys]

    shown = max(_CONTROL_SAMPLE, _at_once(job)) if how.for_report else _CONTROL_SAMPLE
    control = noise_control(job, run.images, sample(shown), budgets)
    run.control = control.series()
    return control.on(sample(_CONTROL_SAMPLE)) if is_suspect else None


def _notes(job: Job, tally: Tally) -> list[str]:
    samples, settings = job.subject.samples, job.settings
    notes = list(samples.notes)
    if not samples.labelled:
        notes.append("There are no labels, so each clean prediction stands in as the label.")
    if samples.skipped:
        notes.append(
            f"{len(samples.skipped)} unreadable files were skipped; the result lists them."
        )
    notes += findings.notes_on_model(job.subject)
    if settings.reject_class is not None:
        name = job.subject.classes.short_names[settings.reject_class]
        notes.append(f"An attacked image that only ends up as {name!r} does not count as broken.")
    if settings.effort == "quick":
        notes.append("Quick effort is for a first look: it leaves more images standing.")
    return notes
