"""The one way from a job to a run: attack it batch by batch, then sum up, check and gate it."""

from collections import Counter
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from brittle.engine import findings, records
from brittle.engine.audit import Auditor, about_audit
from brittle.engine.estimate import Estimate
from brittle.engine.examples import gather_examples
from brittle.engine.faults import Faults, about_faults
from brittle.engine.job import Clean, Job
from brittle.engine.journal import Journal, Part
from brittle.engine.pace import Clock, Pace, plan_shares
from brittle.engine.queries.stages import for_queries
from brittle.engine.read_ahead import reading_ahead
from brittle.engine.replay import identity
from brittle.engine.stages import Stages
from brittle.invocation import Call
from brittle.models.scorer import Batches
from brittle.randomness import private_state
from brittle.runs.curves import Tally
from brittle.runs.schema import ImageRecord, Run, Stopped
from brittle.runs.store import RESULT, read_run, write_run


def run_job(job: Job, stages: Stages, command: Call, workers: int = 1) -> Run:
    """`workers` is how many processes may come to share the work. None is waited for."""
    stages = for_queries(stages) if job.cap else stages
    journal, shares = Journal(job.folder), plan_shares(job, workers)
    if stages.resumes:
        with job.reporter.task("Replaying a few images", 1, pulse=partial(_passes, job)):
            shares = journal.open(identity(job), lambda: stages.replay(job), shares)
    if journal.is_finished():
        job.reporter.say(f"{job.folder} already holds this run, finished.")
    else:
        job = findings.first_checked(job)
    setup = records.cost_so_far(job)
    for redone in _attack_all(job, stages, journal, shares, workers):
        setup = {key: value + redone.cost[key] for key, value in setup.items()}
    with job.reporter.task("Summing up", 1, pulse=partial(_passes, job)), journal.turn():
        parts = journal.parts(range(len(job)))
        stored = _summed_up_already(job, parts)
        run = job.gates.applied(stored or _sum_up(job, stages, journal, parts, setup))
        if run != stored:  # a finished run may be asked for other verdicts
            run.provenance.command, run.provenance.subject = command.text, command.subject
            run.provenance.keywords = [] if command.subject else command.keywords
            write_run(job.folder, run)
    return run


def _passes(job: Job) -> str:
    return f"{job.scorer.meter.passes:,} passes"


def _summed_up_already(job: Job, parts: list[Part]) -> Run | None:
    """The stored run, unless it was stopped and more has been done since."""
    if not (job.folder / RESULT).exists():
        return None
    stored = read_run(job.folder)
    is_behind = stored.stopped and len(stored.images) != sum(len(part.images) for part in parts)
    return None if is_behind else stored


def _attack_all(
    job: Job, stages: Stages, journal: Journal, shares: list[range], workers: int
) -> list[Part]:
    """Until all is done or the time is up. Returns the parts that were done again."""
    estimate, clock, redone = Estimate(job, journal), Clock(job.deadline), list[Part]()
    for earlier in journal.parts(range(len(job))):
        clock.note(earlier)
    if clock.images:
        job.reporter.say(f"Resuming: {clock.images:,} of {len(job):,} images are done.")
    estimate.catch_up()
    pace = Pace(job, workers, clock)
    at_once = Batches(job.at_once)  # an attack's own tensors can run out of memory too

    def attack(steps: range, is_cut: bool) -> None:
        part, examples = _attack_batch(job, stages, steps)
        part.is_cut = is_cut
        if examples is not None:
            journal.write_examples(part, examples)
        redone.extend(journal.write(part))
        clock.note(part)

    following = dict(zip(shares, shares[workers:], strict=False))
    with (
        reading_ahead(job) as (job, expect),
        job.reporter.task(
            "Attacking",
            len(job),
            estimate.done,
            pulse=partial(_passes, job),
            seconds=clock.seconds_left,
        ) as update,
    ):
        update(estimate.done, str(estimate))
        for share in journal.claim(shares):
            while batch := pace.next_batch(share, journal.parts(share), estimate.passes_per_image):
                if journal.is_finished():
                    break
                if batch.steps.stop == share.stop and share in following:
                    expect(following[share])
                at_once.over(batch.steps, partial(attack, is_cut=batch.is_cut), job.guide.batches)
                estimate.catch_up()
                update(estimate.done, str(estimate))
    return redone


def _attack_batch(job: Job, stages: Stages, steps: range) -> tuple[Part, Tensor | None]:
    """The records and, if they are kept, each image's closest example or else the image itself."""
    before = records.cost_so_far(job)
    positions = job.order[steps.start : steps.stop]
    keeps = job.config.keep_examples or steps.start < stages.examples_kept
    # A random model then draws the same numbers whichever worker has the batch, and when.
    with private_state(hash((job.config.seed, steps.start)), job.scorer.device):
        clean = job.clean(positions, gradient=job.opens_with_gradient)
        images, examples = records.of_clean(job, positions, clean), clean.rows.origin
        records.add_queries(job, images, clean)
        part = Part(start=steps.start, positions=positions, images=images)
        if places := clean.eligible.nonzero()[:, 0].tolist():
            chosen, attacked = clean.only(clean.eligible), [images[i] for i in places]
            job = job.on([positions[i] for i in places])
            closest = _every_attack(job, stages, chosen, attacked, part)
            if stages.save:
                stages.save(job, chosen, [positions[i] for i in places], attacked, closest)
            records.add_queries(job, attacked, chosen)
            if keeps:
                examples = examples.clone()
                examples[places] = job.threat.render(chosen.rows.origin, closest)
    part.cost = records.cost_so_far(job, before)
    return part, examples.view(-1, *job.scorer.shape) if keeps else None


def _every_attack(
    job: Job, stages: Stages, clean: Clean, images: list[ImageRecord], part: Part
) -> Tensor:
    """Give `images` their outcomes and `part` its accounts, and return the closest examples."""
    closest = job.threat.unchanged(clean.rows.origin)
    distance = torch.full_like(clean.rows.eps, torch.inf)
    counted = Tally(images, job.settings).attacks
    for number, attack in enumerate(job.attacks):
        before = job.scorer.meter.passes
        sweep = stages.sweep(job, attack, clean).over(job.budgets)
        part.passes.append(job.scorer.meter.passes - before)
        for image, outcome in zip(images, sweep.outcomes(), strict=True):
            image.outcomes.append(outcome)
        part.troubles = Counter(part.troubles) | sweep.troubles()
        part.faults = Faults.worst([part.faults, sweep.faults])
        if number in counted:
            closest = torch.where((sweep.best.distance < distance)[:, None], sweep.best.x, closest)
            distance = distance.minimum(sweep.best.distance)
    return closest


def _sum_up(
    job: Job, stages: Stages, journal: Journal, parts: list[Part], setup: records.Cost
) -> Run:
    before = records.cost_so_far(job)
    (job.folder / RESULT).unlink(missing_ok=True)  # an earlier stop's, whose files now change
    audit = None
    passes = [sum(part.passes[i] for part in parts if part.passes) for i in range(len(job.attacks))]
    if auditor := Auditor.of(job, journal, stages.save):
        unaudited = job.scorer.meter.passes
        parts, audit, adopted = auditor.review(parts)
        passes[auditor.attack] += job.scorer.meter.passes - unaudited
        job = replace(job, findings=[*job.findings, *about_audit(audit)], adopted=adopted)
    if job.config.keep_examples:
        gather_examples(journal, parts, job.at_once)
    done = {i: image for p in parts for i, image in zip(p.positions, p.images, strict=True)}
    positions, stopped = sorted(done), None
    if len(done) < len(job):
        stopped = Stopped(total=len(job), digest=job.samples.digest(), resumes=stages.resumes)
        stopped.queries = job.queries_beside(done)
        job = job.only(positions)
    run = records.of_run(job, stages.kind, [done[position] for position in positions])
    run.stopped, run.audit = stopped, audit
    for series, count in zip(run.series, passes, strict=True):
        series.passes = count
    troubles = sum((Counter(part.troubles) for part in parts), Counter[str]())
    run.findings += findings.about_troubles(run, troubles)
    faults = Faults.worst(part.faults for part in parts)
    run.findings += about_faults(run, troubles["invalid"], faults)
    for stage in stages.after:
        stage(job, run)
    workers = run.provenance.workers = len({part.worker for part in parts})
    for key, afterwards in records.cost_so_far(job, before).items():
        attacking = sum(part.cost[key] for part in parts)
        if key.endswith("seconds"):  # which workers spend side by side
            attacking /= workers
        setattr(run.provenance, key, setup[key] + attacking + afterwards)
    return run
